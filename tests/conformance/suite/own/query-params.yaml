name: OwnQueryParams
features: [HTTPRouteQueryParamMatching]
objects:
  - apiVersion: gateway.networking.k8s.io/v1
    kind: HTTPRoute
    metadata: {name: query-params, namespace: gateway-conformance-infra}
    spec:
      parentRefs: [{name: same-namespace}]
      rules:
        - matches: [{queryParams: [{name: size, value: large}]}]
          backendRefs: [{name: infra-backend-v1, port: 8080}]
        - matches: [{queryParams: [{name: size, value: large}, {name: tint, value: red}]}]
          backendRefs: [{name: infra-backend-v2, port: 8080}]
        - matches: [{headers: [{name: tier, value: gold}]}]
          backendRefs: [{name: infra-backend-v3, port: 8080}]
steps:
  - &get
    do: http
    gateway: Gateway/gateway-conformance-infra/same-namespace
    port: 80
    request: {method: GET, path: "/?other=1&size=large"}
    expect: {status: [200], backend: {podPrefix: infra-backend-v1}}
  - <<: *get  # more parameters win
    request: {method: GET, path: "/?tint=red&size=large"}
    expect: {status: [200], backend: {podPrefix: infra-backend-v2}}
  - <<: *get  # a header wins over any number of them
    request: {method: GET, path: "/?tint=red&size=large", headers: {tier: gold}}
    expect: {status: [200], backend: {podPrefix: infra-backend-v3}}
  - {<<: *get, request: {method: GET, path: "/?size=larger"}, expect: {status: [404]}}
  - {<<: *get, request: {method: GET, path: "/?Size=large"}, expect: {status: [404]}}
