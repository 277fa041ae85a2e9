# Protected. It answers 503 until its bundle can decide.
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: orders, namespace: shop}
spec:
  rules:
    - matches:
        - path: {type: PathPrefix, value: /orders}
      filters:
        - type: ExtensionRef
          extensionRef: {group: holdshort.dev, kind: PolicyBundle, name: orders}
      backendRefs:
        - {name: web, port: 9001}
