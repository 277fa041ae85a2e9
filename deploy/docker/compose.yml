# DOCKER_GID=$(stat -c %g /var/run/docker.sock) \
#   docker compose -f docker-compose.yml -f deploy/docker/compose.yml up --wait
# Serves the containers that have the label holdshort.dev/port. See docs/docker.md.

x-example: &example
  profiles: [shop]

services:
  # Whoever holds the socket is root on the host, read-only or not. No other service is given it.
  docker-source:
    profiles: !reset []
    group_add: ["${DOCKER_GID:?give the group of the socket, as stat -c %g prints it}"]
    environment:
      HOLDSHORT_NETWORKS: ${COMPOSE_PROJECT_NAME}_default
      HOLDSHORT_PROJECTS: ${HOLDSHORT_PROJECTS:-}
      HOLDSHORT_LINGER_SECONDS: ${HOLDSHORT_LINGER_SECONDS:-}
      HOLDSHORT_HOST_ADDRESS: ${HOLDSHORT_HOST_ADDRESS:-}
    volumes:
      - type: bind
        source: ${DOCKER_SOCKET:-/var/run/docker.sock}
        target: /run/docker.sock
        read_only: true

  health-aggregator:
    environment:
      HOLDSHORT_OPTIONAL: docker-source  # so that it is Missing if it never starts

  shop-backend: *example
  shop-bundles: *example
