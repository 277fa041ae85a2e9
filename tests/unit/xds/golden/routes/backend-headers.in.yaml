# A backend's header filter wins over its rule's.
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: shop}
spec:
  rules:
    - filters:
        - {type: RequestHeaderModifier, requestHeaderModifier: {set: [{name: a, value: '1'}]}}
      backendRefs:
        - {name: web, port: 80}
        - name: web
          port: 80
          filters: [{type: RequestHeaderModifier, requestHeaderModifier: {remove: [a]}}]
