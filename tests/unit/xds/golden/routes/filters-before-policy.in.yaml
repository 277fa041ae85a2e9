# What stands before the policy changes its input.
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: shop}
spec:
  rules:
    - matches: [{path: {value: /a}}]
      filters:
        - {type: RequestHeaderModifier, requestHeaderModifier: {remove: [x-user]}}
        - {type: URLRewrite, urlRewrite: {path: {type: ReplacePrefixMatch, replacePrefixMatch: /b}}}
        - {type: ExtensionRef, extensionRef: {group: holdshort.dev, kind: PolicyBundle, name: orders}}
      backendRefs: [{name: web, port: 80}]
