# Each parent that says no has a condition of its own.
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: gateway}
spec:
  gatewayClassName: holdshort
  listeners:
    - {name: http, port: 80, protocol: HTTP}
    - {name: other, port: 81, protocol: HTTP, hostname: b.test}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: web}
spec:
  hostnames: [a.test]
  parentRefs:
    - {name: gateway, sectionName: http}
    - {name: gateway, sectionName: other}
    - {name: gateway, port: 9}
    - {name: absent}
  rules: [{backendRefs: [{name: web, port: 80}]}]
