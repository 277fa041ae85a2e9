# A policy that is not enforced protects nothing, so there is no path-bypass guard.
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: shop, annotations: {holdshort.dev/dry-run: 'true', holdshort.dev/max-body-bytes: '10'}}
spec:
  rules:
    - matches: [{path: {value: /a}}]
      filters:
        - {type: ExtensionRef, extensionRef: {group: holdshort.dev, kind: PolicyBundle, name: orders}}
      backendRefs: [{name: web, port: 80}]
