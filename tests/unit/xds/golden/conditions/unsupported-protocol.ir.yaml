gateway.default.gateway:
  listeners:
  - {name: http, port: 80, protocol: HTTP, hostname: '*', is_accepted: true, is_open: true}
  - {name: db, port: 5432, protocol: TCP, hostname: '*'}
  conditions:
  - {type: Accepted, status: 'False', state: warn, reason: UnsupportedProtocol, message: 'listener db is closed: the protocol
      TCP is not supported; use HTTP or HTTPS', listener: db}
httproute.default.web:
  attachments:
  - parent: {kind: Gateway, namespace: default, name: gateway, section_name: http}
    at: default/gateway:80
    listener: http
    binding: ['*', '*', '*']
  rules:
    default/gateway:80:
    - index: 0
      protocol: http
      matches:
      - path: {type: PathPrefix, value: /}
      action:
        Forward:
          backends:
          - ref: {kind: Service, name: web, key: service.default.web, port: 80, weight: 1}
            cluster: service/default/web/80
            section: '80'
            protocol: http
  clusters: [service/default/web/80]
  conditions:
  - type: Accepted
    status: 'False'
    state: warn
    reason: NotAllowedByListeners
    message: the listener db of the Gateway default/gateway is closed, as the protocol TCP is not supported
    parent: {kind: Gateway, namespace: default, name: gateway, section_name: db}
    listener: db
    cause: gateway.default.gateway
  has_working_rule: true
