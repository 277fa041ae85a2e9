# A mirror whose backend is missing is left out.
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: shop}
spec:
  rules:
    - filters:
        - {type: RequestMirror, requestMirror: {backendRef: {name: web, port: 80}, fraction: {numerator: 1, denominator: 3}}}
        - {type: RequestMirror, requestMirror: {backendRef: {name: missing, port: 80}}}
      backendRefs: [{name: web, port: 80}]
