# A host's table also holds the routes of the wildcards that cover it.
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: any}
spec:
  hostnames: ['*.example']
  rules:
    - backendRefs: [{name: web, port: 80}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: shop}
spec:
  hostnames: [shop.example]
  rules:
    - matches: [{path: {value: /a}}]
      backendRefs: [{name: web, port: 80}]
