gateway.default.gateway:
  listeners:
  - {name: http, port: 80, protocol: HTTP, hostname: '*', is_accepted: true, is_open: true}
  conditions:
  - {type: ResolvedRefs, status: 'False', state: warn, reason: InvalidRouteKinds, message: listener http admits TCPRoute;
      it can serve HTTPRoute and GRPCRoute, listener: http}
httproute.default.web:
  clusters: [service/default/web/80]
  conditions:
  - type: Accepted
    status: 'False'
    state: error
    reason: NotAllowedByListeners
    message: allowedRoutes of the Gateway default/gateway admits no HTTPRoute from default on an HTTP or HTTPS listener
    parent: {kind: Gateway, namespace: default, name: gateway}
