gateway.default.gateway:
  listeners:
  - {name: a, port: 443, protocol: HTTPS, hostname: a.test}
  - {name: b, port: 443, protocol: TLS, hostname: a.test}
  conditions:
  - {type: Conflicted, status: 'True', state: error, reason: HostnameConflict, message: 'listener a is closed: the TLS listener
      b also has port 443 and this hostname; change one', listener: a}
  - {type: Accepted, status: 'False', state: error, reason: UnsupportedProtocol, message: 'listener b is closed: the protocol
      TLS is not supported; use HTTP or HTTPS', listener: b}
  - {type: Conflicted, status: 'True', state: error, reason: HostnameConflict, message: 'listener b is closed: the HTTPS listener
      a also has port 443 and this hostname; change one', listener: b}
