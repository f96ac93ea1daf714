# Needs STANSERVE_API_KEYS and REDIS_PASSWORD, in the environment or in .env. See docs/deployment.md.
name: stanserve

x-stanserve: &stanserve
  image: stanserve
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  stop_grace_period: 30s
  volumes: ["data:/data"]
  depends_on:
    redis: { condition: service_healthy }

x-redis-url: &redis-url
  STANSERVE_REDIS_URL: redis://:${REDIS_PASSWORD:?Set REDIS_PASSWORD to letters and digits}@redis:6379/0

services:
  redis:
    image: redis:8
    user: redis
    restart: unless-stopped
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    command:
      - redis-server
      - --requirepass
      - ${REDIS_PASSWORD}
      - --appendonly
      - "yes"
      - --appendfsync
      - always
      - --maxmemory-policy
      - noeviction
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD}
    healthcheck:
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]
      interval: 2s
      retries: 30
    volumes: ["redis:/data"]
    networks: [inside]

  api:
    <<: *stanserve
    build: . # Only here, since two services that build one tag can collide.
    command: [api]
    environment:
      <<: *redis-url
      STANSERVE_API_KEYS: ${STANSERVE_API_KEYS:?Set STANSERVE_API_KEYS to one or more secrets, separated by commas}
      STANSERVE_WEBHOOK_HOSTS: ${STANSERVE_WEBHOOK_HOSTS:-}
      STANSERVE_ROOT_PATH: ${STANSERVE_ROOT_PATH:-}
    ports: ["127.0.0.1:${STANSERVE_PORT:-8000}:8000"]
    networks: [inside, outside]

  worker:
    <<: *stanserve
    pull_policy: never
    command: [worker]
    environment: *redis-url
    networks: [inside]

networks:
  inside: { internal: true }
  outside: {}

volumes:
  data: {}
  redis: {}
