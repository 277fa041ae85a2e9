# docker compose -f docker-compose.yml -f deploy/cluster/compose.yml up --wait
# Three NATS nodes and two of each service. See docs/cluster.md.

x-node: &node
  extends: {file: docker-compose.yml, service: nats}

# A node's /healthz fails at any instant when a consumer is being made on it, and starting services
# make hundreds. Only a minute of failures means that it is unwell.
x-patient: &patient {retries: 12}

x-twice: &twice
  deploy: {replicas: 2}
  environment:
    NATS_URL: nats://nats:4222,nats://nats-2:4222,nats://nats-3:4222
    HOLDSHORT_STREAM_REPLICAS: "3"
    HOLDSHORT_INSTANCE: ""  # each copy takes its container's host name

services:
  # Volumes of their own: a server that joins a cluster discards the streams that it had alone.
  # GOMAXPROCS is passed on for NATS 2.10.27; see docs/cluster.md.
  nats:
    environment: {NODE: nats-1, GOMAXPROCS: null}
    volumes: ["nats-1:/data", &settings "./deploy/cluster/nats.conf:/etc/nats/cluster.conf:ro"]
    command: &clustered [nats-server, --config, /etc/nats/cluster.conf]
    healthcheck: *patient

  nats-2:
    <<: *node
    environment: {NODE: nats-2, GOMAXPROCS: null}
    volumes: ["nats-2:/data", *settings]
    command: *clustered
    healthcheck: *patient
    ports: !override ["127.0.0.1:${HOLDSHORT_NATS_2_PORT:-4223}:4222"]

  nats-3:
    <<: *node
    environment: {NODE: nats-3, GOMAXPROCS: null}
    volumes: ["nats-3:/data", *settings]
    command: *clustered
    healthcheck: *patient
    ports: !override ["127.0.0.1:${HOLDSHORT_NATS_3_PORT:-4224}:4222"]

  intake: *twice
  binder: *twice
  rules-compiler: *twice
  docker-source: *twice
  query-server: *twice
  xds: *twice  # the name resolves to both, so Envoy knows both

  loader:
    <<: *twice
    ports: !override ["127.0.0.1:${HOLDSHORT_AUTHZ_PORTS:-7080-7081}:7080"]

  health-aggregator:
    <<: *twice
    ports: !override ["127.0.0.1:${HOLDSHORT_HEALTH_PORTS:-7070-7071}:7070"]

volumes:
  nats-1:
  nats-2:
  nats-3:
