# Public. With no parentRefs, a route attaches to the default Gateway.
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: catalog, namespace: shop}
spec:
  rules:
    - matches:
        - path: {type: PathPrefix, value: /catalog}
      backendRefs:
        - {name: web, port: 9001}
