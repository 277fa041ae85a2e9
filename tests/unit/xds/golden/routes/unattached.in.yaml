# A route without a parent still says what else it lacks.
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: shop}
spec:
  parentRefs: [{name: absent}]
  rules:
    - backendRefs: [{name: a, kind: Bucket}]
