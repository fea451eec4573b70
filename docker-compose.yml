# A Dask cluster for distclass on one machine, with mutual TLS.
#
#   docker compose build
#   docker compose up -d --scale worker=4
#   docker compose run --rm --no-deps job distclass demo /srv/data/demo
#   docker compose run --rm --no-deps job           runs /srv/data/job.toml
#
# Without --no-deps, `run` starts the cluster itself, and sets it back to two workers.
# DISTCLASS_DATA=/some/folder puts that folder in place of the volume `data`. User 10001 must be able to write it.
# WORKER_THREADS, WORKER_MEMORY and CONTAINER_MEMORY size each worker.
name: distclass

x-tls: &tls
  DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION: "True"
  DASK_DISTRIBUTED__COMM__TLS__CA_FILE: /srv/keys/ca.pem
  DASK_DISTRIBUTED__COMM__TLS__SCHEDULER__CERT: /srv/keys/scheduler.pem
  DASK_DISTRIBUTED__COMM__TLS__WORKER__CERT: /srv/keys/worker.pem
  DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT: /srv/keys/client.pem

x-container: &container
  image: distclass:0.2.0
  pull_policy: never
  user: "10001:10001"
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-node: &node
  <<: *container
  environment: *tls
  volumes:
    - keys:/srv/keys:ro
    - ${DISTCLASS_DATA:-data}:/srv/data

x-health: &health
  test: [CMD, python, /srv/deploy/health.py, "8787"]
  interval: 10s
  timeout: 10s
  retries: 6
  start_period: 60s

services:
  keys:
    <<: *container
    build:
      context: .
      dockerfile: deploy/Dockerfile
    command: [sh, /srv/deploy/make-keys.sh, /srv/keys]
    network_mode: none
    volumes:
      - keys:/srv/keys

  # Dask's HTTP port has no authentication, so it stays on each container's own loopback, for the health check.
  scheduler:
    <<: *node
    command: [dask, scheduler, --protocol, tls, --host, scheduler, --port, "8786",
              --no-dashboard, --dashboard-address, "127.0.0.1:8787"]
    ports:
      - "127.0.0.1:8786:8786"
    healthcheck: *health
    restart: unless-stopped
    depends_on:
      keys: { condition: service_completed_successfully }

  worker:
    <<: *node
    command: [dask, worker, "tls://scheduler:8786", --nworkers, "1", --nthreads, "${WORKER_THREADS:-2}",
              --memory-limit, "${WORKER_MEMORY:-4GB}", --no-dashboard, --dashboard-address, "127.0.0.1:8787"]
    # It holds WORKER_MEMORY, 70% more for the image decoders, and the nanny. Change both together.
    mem_limit: ${CONTAINER_MEMORY:-7g}
    scale: 2
    healthcheck: *health
    restart: unless-stopped # a worker ends when it loses the scheduler
    depends_on:
      scheduler: { condition: service_healthy }

  job:
    <<: *node
    profiles: [job]
    command: [distclass, run, /srv/data/job.toml]
    environment:
      <<: *tls
      DASK_SCHEDULER_ADDRESS: tls://scheduler:8786
    depends_on:
      worker: { condition: service_healthy }

volumes:
  data:
  keys:
