# docker compose -f docker-compose.yml -f deploy/examples/bindings.compose.yml up --wait
# Gives the workload shop/web a volume of its own, so that it sees no other's bindings.

services:
  binder:
    volumes: ["shop-web:/var/lib/holdshort/bindings/shop/web"]

  shop-backend:
    group_add: ["10001"]
    environment: {SERVICE_BINDING_ROOT: /bindings}
    volumes: ["shop-web:/bindings:ro"]

volumes:
  # In memory, which also lets it belong to the binder's user. The binder fills it as it starts.
  shop-web:
    driver_opts: {type: tmpfs, device: tmpfs, o: "uid=10001,gid=10001,mode=0750"}
