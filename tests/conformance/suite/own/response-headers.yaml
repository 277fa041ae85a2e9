name: OwnResponseHeaders
features: [HTTPRouteResponseHeaderModification]
objects:
  - apiVersion: gateway.networking.k8s.io/v1
    kind: HTTPRoute
    metadata: {name: response-headers, namespace: gateway-conformance-infra}
    spec:
      parentRefs: [{name: same-namespace}]
      rules:
        - filters:
            - type: ResponseHeaderModifier
              responseHeaderModifier:
                set: [{name: X-Set, value: ours}, {name: X-New, value: ours}]
                add: [{name: X-Add, value: ours}]
                remove: [X-Remove]
          backendRefs: [{name: infra-backend-v1, port: 8080}]
steps:
  - do: http
    gateway: Gateway/gateway-conformance-infra/same-namespace
    port: 80
    request:
      method: GET
      path: /
      headers: {X-Echo-Set-Header: "x-set:theirs,x-add:theirs,x-remove:theirs,x-keep:theirs"}
    expect:
      status: [200]
      headers: {X-Set: [ours], X-New: [ours], X-Add: ["theirs,ours"], X-Keep: [theirs]}
      absentHeaders: [X-Remove]
