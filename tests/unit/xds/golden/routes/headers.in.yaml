# Header filters of a rule.
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: shop}
spec:
  rules:
    - filters:
        - {type: RequestHeaderModifier, requestHeaderModifier: {add: [{name: a, value: '1'}], remove: [b]}}
        - {type: ResponseHeaderModifier, responseHeaderModifier: {set: [{name: c, value: '2'}]}}
      backendRefs: [{name: web, port: 80}]
