# Publishes Envoy's ports 80 and 443 beyond this machine. Nothing listens on them until a Gateway
# with those ports is applied. See docs/tasks/compose.md.

services:
  envoy:
    sysctls: {net.ipv4.ip_unprivileged_port_start: 0}  # Envoy is not root
    ports:
      - ${HOLDSHORT_PUBLIC_ADDRESS:-0.0.0.0}:${HOLDSHORT_HTTP_PORT:-80}:80
      - ${HOLDSHORT_PUBLIC_ADDRESS:-0.0.0.0}:${HOLDSHORT_HTTPS_PORT:-443}:443
