gateway.default.gateway:
  listeners:
  - {name: a, port: 80, protocol: HTTP, hostname: a.example, is_accepted: true, is_open: true}
  - {name: b, port: 80, protocol: HTTP, hostname: '*', is_accepted: true, is_open: true}
