apiVersion: v1
kind: Service
metadata: {name: web}
spec: {ports: [{port: 80}]}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: fallback}
spec:
  rules:
    - filters:
        - {type: RequestRedirect, requestRedirect: {scheme: https, statusCode: 301}}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: shop}
spec:
  hostnames: [shop.example]
  rules:
    - name: orders
      matches: [{path: {value: /orders}}]
      filters:
        - type: ExtensionRef
          extensionRef: {group: holdshort.dev, kind: PolicyBundle, name: orders}
      backendRefs: [{name: web, port: 80}]
      timeouts: {request: 2s}
    - matches:
        - path: {value: /v1}
          method: GET
          headers: [{name: Version, type: RegularExpression, value: "[12]"}]
          queryParams: [{name: page, value: "1"}]
      filters:
        - type: URLRewrite
          urlRewrite: {path: {type: ReplacePrefixMatch, replacePrefixMatch: /}}
        - type: RequestHeaderModifier
          requestHeaderModifier: {set: [{name: Discount, value: 5%}], remove: [Cookie]}
        - type: CORS
          cors: {allowOrigins: ["https://*.example"], allowMethods: [GET]}
      backendRefs: [{name: web, port: 80}]
