# A rule without a backend answers 503, which gRPC reads as UNAVAILABLE.
apiVersion: gateway.networking.k8s.io/v1
kind: GRPCRoute
metadata: {name: web}
spec:
  rules:
    - matches: [{method: {service: shop.Orders, method: Delete}}]
      filters:
        - type: ExtensionRef
          extensionRef: {group: holdshort.dev, kind: PolicyBundle, name: orders}
      backendRefs: [{name: web, port: 80}]
    - matches: [{method: {service: shop.Retired}}]
