apiVersion: apps/v1
kind: Deployment
metadata:
  name: stanserve-api
spec:
  replicas: 2
  selector:
    matchLabels: { app.kubernetes.io/name: stanserve, app.kubernetes.io/component: api }
  template:
    metadata:
      labels: { app.kubernetes.io/name: stanserve, app.kubernetes.io/component: api }
    spec:
      terminationGracePeriodSeconds: 30
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: { type: RuntimeDefault } # It must allow seccomp and the landlock_* calls.
      containers:
        - name: api
          image: stanserve
          args: [api]
          envFrom:
            - configMapRef: { name: stanserve }
            - secretRef: { name: stanserve }
          env:
            - { name: STANSERVE_ACCOUNTS, value: /accounts/accounts.toml }
            - name: STANSERVE_API_KEYS
              valueFrom:
                secretKeyRef: { name: stanserve-scaler, key: key }
          ports:
            - { name: http, containerPort: 8000 }
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe: # Not /readyz, which needs a worker: with none, no job could arrive to start one.
            httpGet: { path: /readyz/api, port: http }
            timeoutSeconds: 8
          lifecycle:
            preStop: # Requests still arrive until every node has dropped this pod from the Service.
              exec: { command: [sleep, "5"] }
          resources:
            requests: { cpu: 500m, memory: 1Gi }
            limits: { memory: 8Gi }
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /data }
            - { name: accounts, mountPath: /accounts, readOnly: true } # With subPath, it would never be updated.
      volumes:
        - { name: data, emptyDir: {} }
        - name: accounts
          secret: { secretName: stanserve-accounts }
---
apiVersion: v1
kind: Service
metadata:
  name: stanserve
spec:
  selector: { app.kubernetes.io/name: stanserve, app.kubernetes.io/component: api }
  ports:
    - { name: http, port: 8000, targetPort: http }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: stanserve-api
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: stanserve, app.kubernetes.io/component: api }
