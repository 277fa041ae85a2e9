# A bundle's cluster has the loaders that serve it.
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: shop}
spec:
  rules:
    - filters:
        - {type: ExtensionRef, extensionRef: {group: holdshort.dev, kind: PolicyBundle, name: orders}}
      backendRefs: [{name: web, port: 80}]
