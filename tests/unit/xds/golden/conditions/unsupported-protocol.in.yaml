# The HTTP listener serves, and so does the route that names both.
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: gateway}
spec:
  gatewayClassName: holdshort
  listeners:
    - {name: http, port: 80, protocol: HTTP}
    - {name: db, port: 5432, protocol: TCP}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: web}
spec:
  parentRefs: [{name: gateway, sectionName: http}, {name: gateway, sectionName: db}]
  rules: [{backendRefs: [{name: web, port: 80}]}]
