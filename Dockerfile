# One image for both roles: `api` (the default) and `worker`.
ARG BASE=debian:bookworm-slim
FROM ${BASE}

RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates python3 python3-venv tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home stanserve \
    && install --directory --owner stanserve --group stanserve /data /cache

COPY . /source
RUN python3 -m venv /opt/stanserve \
    && /opt/stanserve/bin/pip install --no-cache-dir --constraint /source/constraints.txt /source

# An image runs on other processors than its builder's. Every x86-64 server since 2009 has v2;
# x86-64-v3 adds AVX2, and is faster wherever all hosts have it. `portable` is v2, or any arm64.
ARG CPU=portable
ENV PATH=/opt/stanserve/bin:${PATH} \
    STANSERVE_CPU=${CPU} \
    STANSERVE_CACHE_DIR=/cache \
    STANSERVE_DATA_DIR=/data \
    STANSERVE_HOST=0.0.0.0

USER 10001
WORKDIR /data
RUN stanserve setup && rm -rf /data/*

EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=8s --start-period=30s CMD ["stanserve", "health"]
ENTRYPOINT ["tini", "--", "stanserve"]
CMD ["api"]
