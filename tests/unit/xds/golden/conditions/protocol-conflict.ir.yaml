gateway.default.gateway:
  listeners:
  - {name: http, port: 80, protocol: HTTP, hostname: '*', is_accepted: true, is_open: true}
  - {name: plain, port: 443, protocol: HTTP, hostname: '*'}
  - {name: secure, port: 443, protocol: TLS, hostname: '*'}
  conditions:
  - {type: Conflicted, status: 'True', state: warn, reason: ProtocolConflict, message: 'listener plain is closed: the TLS
      listener secure also has port 443; move one of them', listener: plain}
  - {type: Accepted, status: 'False', state: warn, reason: UnsupportedProtocol, message: 'listener secure is closed: the protocol
      TLS is not supported; use HTTP or HTTPS', listener: secure}
  - {type: Conflicted, status: 'True', state: warn, reason: ProtocolConflict, message: 'listener secure is closed: the HTTP
      listener plain also has port 443; move one of them', listener: secure}
