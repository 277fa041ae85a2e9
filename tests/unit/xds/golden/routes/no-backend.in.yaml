# A rule whose backends all have weight 0 answers 500.
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: shop}
spec:
  rules:
    - backendRefs: [{name: web, port: 80, weight: 0}]
