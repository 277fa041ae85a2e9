# holdshort credentials init
# docker compose --env-file credentials/compose.env \
#   -f docker-compose.yml -f deploy/hardened/compose.yml up --wait
# docs/security.md says what this defends, and what it does not.

# Each container is given its own folder and no other, and reads it through the folder's group.
x-holder: &holder
  group_add: ["${HOLDSHORT_KEYRING_GID:?give --env-file the compose.env of holdshort credentials init}"]

x-environment: &environment
  HOLDSHORT_CREDENTIALS: /etc/holdshort

x-service: &service
  <<: *holder
  environment: *environment

services:
  nats:
    <<: *holder
    volumes:
      - ./deploy/hardened/nats.conf:/etc/nats/nats-server.conf:ro
      - ${HOLDSHORT_KEYRING:?}/bus-nats:/etc/nats/credentials:ro

  intake:
    <<: *service
    volumes: ["${HOLDSHORT_KEYRING:?}/service-intake:/etc/holdshort:ro"]

  loader:
    <<: *service
    volumes: ["${HOLDSHORT_KEYRING:?}/service-loader:/etc/holdshort:ro"]

  binder:
    <<: *service
    volumes: ["${HOLDSHORT_KEYRING:?}/service-binder:/etc/holdshort:ro"]

  rules-compiler:
    <<: *service
    volumes: ["${HOLDSHORT_KEYRING:?}/service-rules-compiler:/etc/holdshort:ro"]

  xds:
    <<: *service
    volumes: ["${HOLDSHORT_KEYRING:?}/service-xds:/etc/holdshort:ro"]

  docker-source:
    <<: *service
    volumes: ["${HOLDSHORT_KEYRING:?}/service-docker-source:/etc/holdshort:ro"]

  query-server:
    <<: *service
    profiles: !reset []
    volumes: ["${HOLDSHORT_KEYRING:?}/service-query-server:/etc/holdshort:ro"]

  health-aggregator:
    <<: *holder
    environment:
      <<: *environment
      HOLDSHORT_TOKEN_FILE: /etc/holdshort/token
    volumes: ["${HOLDSHORT_KEYRING:?}/service-health-aggregator:/etc/holdshort:ro"]

  envoy:
    <<: *holder
    volumes:
      - ./deploy/hardened/envoy.yaml:/etc/envoy/envoy.yaml:ro
      - ${HOLDSHORT_KEYRING:?}/gateway-default.gateway:/etc/holdshort:ro
