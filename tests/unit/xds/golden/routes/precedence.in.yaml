# Exact, then a regular expression, then the longest prefix, whatever the order written.
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: shop}
spec:
  rules:
    - matches:
        - path: {value: /}
        - path: {value: /a/}
        - {path: {value: /a}, method: POST}
        - path: {type: RegularExpression, value: /a.*}
        - path: {type: Exact, value: /a}
      backendRefs: [{name: web, port: 80}]
