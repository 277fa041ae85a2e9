# A Location without a port also shows that the proxy's own port stays hidden.
name: OwnPathRedirect
features: [HTTPRoutePathRedirect]
objects:
  - apiVersion: gateway.networking.k8s.io/v1
    kind: HTTPRoute
    metadata: {name: path-redirect, namespace: gateway-conformance-infra}
    spec:
      parentRefs: [{name: same-namespace}, {name: same-namespace-with-https-listener}]
      rules:
        - matches: [{path: {value: /old}}]
          filters: [{type: RequestRedirect, requestRedirect: {path: {type: ReplacePrefixMatch, replacePrefixMatch: /new}}}]
        - matches: [{path: {value: /whole}}]
          filters: [{type: RequestRedirect, requestRedirect: {path: {type: ReplaceFullPath, replaceFullPath: /one}}}]
steps:
  - &get
    do: http
    gateway: Gateway/gateway-conformance-infra/same-namespace
    port: 80
    request: {method: GET, host: example.org, path: /old/a}
    expect: {status: [302], redirect: {scheme: http, host: example.org, path: /new/a}}
  - <<: *get
    gateway: Gateway/gateway-conformance-infra/same-namespace-with-https-listener
    port: 443
    tls: {sni: example.org, trust: Secret/gateway-conformance-infra/tls-validity-checks-certificate}
    request: {method: GET, host: example.org, path: /whole/a}
    expect: {status: [302], redirect: {scheme: https, host: example.org, path: /one}}
