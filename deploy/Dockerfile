# From the project's root:  docker build -f deploy/Dockerfile -t daskforest .
FROM python:3.15-slim

# Further packages, such as s3fs or gcsfs for data in object stores.
ARG PACKAGES=""

WORKDIR /source
COPY pyproject.toml README.md ./
COPY daskforest daskforest
RUN pip install --no-cache-dir ".[tls]" $PACKAGES && useradd --create-home --uid 1000 forest
COPY deploy/run deploy/precompile.py /opt/daskforest/

ENV DASKFOREST_CERTS=/certs NUMBA_CACHE_DIR=/var/cache/daskforest
WORKDIR /data
# Numba reads a cache only where it can also write, and Compose runs as the host's user.
RUN python /opt/daskforest/precompile.py && chmod -R a+rwX "$NUMBA_CACHE_DIR"

RUN mkdir --mode=1777 /scratch

USER 1000
ENTRYPOINT ["/opt/daskforest/run"]
