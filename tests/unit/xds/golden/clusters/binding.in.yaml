# A binding's host name is looked up, and verified by TLS.
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: shop}
spec:
  rules:
    - backendRefs: [{group: servicebinding.io, kind: ServiceBinding, name: api}]
