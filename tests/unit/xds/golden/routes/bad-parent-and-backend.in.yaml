# Each problem is a condition of its own.
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: shop}
spec:
  parentRefs: [{name: gateway}, {name: gateway, sectionName: absent}]
  rules:
    - backendRefs: [{name: missing, port: 80}]
