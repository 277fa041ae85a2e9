# The last of four files for a hardened cluster. See docs/security.md.

x-node: &node
  volumes:
    - ./deploy/hardened/nats.conf:/etc/nats/nats-server.conf:ro
    - ./deploy/hardened/cluster.conf:/etc/nats/cluster.conf:ro
    - ${HOLDSHORT_KEYRING:?}/bus-nats:/etc/nats/credentials:ro

services:
  nats: *node
  nats-2: &further
    <<: *node
    group_add: ["${HOLDSHORT_KEYRING_GID:?}"]
  nats-3: *further
