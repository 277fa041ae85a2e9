# A default port is left out.
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: shop}
spec:
  rules:
    - filters:
        - {type: RequestRedirect, requestRedirect: {scheme: https, hostname: b.example, statusCode: 308}}
