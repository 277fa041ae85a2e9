# A limit above Envoy's idle time-out raises that too.
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: shop}
spec:
  rules:
    - matches: [{path: {value: /a}}]
      timeouts: {request: 10m}
      backendRefs: [{name: web, port: 80}]
    - timeouts: {request: 5s, backendRequest: 2s}
      backendRefs: [{name: web, port: 80}]
