# The route serves b.test. Its other host belongs to the closed listener.
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: gateway}
spec:
  gatewayClassName: holdshort
  listeners:
    - {name: http, port: 80, protocol: HTTP}
    - {name: rpc, port: 80, protocol: GRPC, hostname: a.test}
---
apiVersion: gateway.networking.k8s.io/v1
kind: GRPCRoute
metadata: {name: web}
spec:
  hostnames: [a.test, b.test]
  rules: [{backendRefs: [{name: web, port: 80}]}]
