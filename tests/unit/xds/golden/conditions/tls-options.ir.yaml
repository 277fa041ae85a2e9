gateway.default.gateway:
  listeners:
  - {name: a, port: 443, protocol: HTTPS, hostname: '*'}
  - {name: b, port: 8443, protocol: HTTPS, hostname: '*'}
  conditions:
  - {type: Accepted, status: 'False', state: error, reason: UnsupportedValue, message: 'listener a is closed: tls.options
      is not supported; remove it', listener: a}
  - {type: ResolvedRefs, status: 'False', state: error, reason: InvalidCertificateRef, message: 'listener b is closed: HTTPS
      needs tls.certificateRefs', listener: b}
