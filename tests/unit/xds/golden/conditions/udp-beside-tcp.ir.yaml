gateway.default.gateway:
  listeners:
  - {name: http, port: 80, protocol: HTTP, hostname: '*', is_accepted: true, is_open: true}
  - {name: quic, port: 80, protocol: UDP, hostname: '*'}
  conditions:
  - {type: Accepted, status: 'False', state: warn, reason: UnsupportedProtocol, message: 'listener quic is closed: the protocol
      UDP is not supported; use HTTP or HTTPS', listener: quic}
