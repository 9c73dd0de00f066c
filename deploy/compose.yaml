# A scheduler and workers on one Docker host. No port is published: jobs run inside the network.
#
#   daskforest certificates deploy/certs
#   export DATA=/path/to/data OWNER="$(id -u):$(id -g)"
#   docker compose -f deploy/compose.yaml up --build --detach --scale worker=4
#   docker compose -f deploy/compose.yaml run --rm job train rows.parquet --target y --output model.forest
name: daskforest

x-node: &node
  image: daskforest
  pull_policy: never
  user: ${OWNER:?set OWNER to the uid:gid that owns the certificates and the data}
  environment: &environment
    HOME: /tmp
  volumes:
    - &certs ./certs:/certs:ro
    - &data ${DATA:?set DATA to the folder that holds your tables}:/data

services:
  scheduler:
    <<: *node
    pull_policy: build
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    command: [scheduler, --port, "8786"]

  worker:
    <<: *node
    command:
      - worker
      - tls://scheduler:8786
      - --nthreads=${WORKER_THREADS:-2}
      - --memory-limit=${WORKER_GIB:-4}GiB  # Dask's default is only its threads' share of the limit
      - --local-directory=/scratch
    mem_limit: ${WORKER_GIB:-4}g
    volumes: [*certs, *data, /scratch]  # each worker spills to a volume of its own
    restart: unless-stopped
    depends_on: [scheduler]

  job:
    <<: *node
    profiles: [job]
    entrypoint: [/opt/daskforest/run, daskforest]
    environment:
      <<: *environment
      DASK_SCHEDULER_ADDRESS: tls://scheduler:8786
    depends_on: [scheduler]
