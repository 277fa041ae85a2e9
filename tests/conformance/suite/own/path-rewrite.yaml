name: OwnPathRewrite
features: [HTTPRoutePathRewrite]
objects:
  - apiVersion: gateway.networking.k8s.io/v1
    kind: HTTPRoute
    metadata: {name: path-rewrite, namespace: gateway-conformance-infra}
    spec:
      parentRefs: [{name: same-namespace}]
      rules:
        - matches: [{path: {value: /old}}]
          filters: [{type: URLRewrite, urlRewrite: {path: {type: ReplacePrefixMatch, replacePrefixMatch: /new}}}]
          backendRefs: &backends [{name: infra-backend-v1, port: 8080}]
        - matches: [{path: {value: /strip}}]
          filters: [{type: URLRewrite, urlRewrite: {path: {type: ReplacePrefixMatch, replacePrefixMatch: /}}}]
          backendRefs: *backends
        - matches: [{path: {value: /whole}}]
          filters: [{type: URLRewrite, urlRewrite: {path: {type: ReplaceFullPath, replaceFullPath: /one}}}]
          backendRefs: *backends
steps:
  - &get
    do: http
    gateway: Gateway/gateway-conformance-infra/same-namespace
    port: 80
    request: {method: GET, path: "/old/a?b=c"}
    expect: {status: [200], upstream: {method: GET, path: "/new/a?b=c"}}
  - <<: *get
    request: {method: GET, path: /strip/a}
    expect: {status: [200], upstream: {method: GET, path: /a}}
  - <<: *get
    request: {method: GET, path: /strip}
    expect: {status: [200], upstream: {method: GET, path: /}}
  - <<: *get
    request: {method: GET, path: "/whole/a?b=c"}
    expect: {status: [200], upstream: {method: GET, path: "/one?b=c"}}
