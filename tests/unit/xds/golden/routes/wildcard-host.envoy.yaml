table 8080/27:
  ignore_port_in_host_matching: true
  name: 8080/27
  request_headers_to_remove:
  - x-holdshort-shard
  virtual_hosts:
  - domains:
    - shop.example
    name: shop.example
    routes:
    - match:
        path_separated_prefix: /a
      name: default/shop/0
      route:
        cluster: service/default/web/80
        cluster_not_found_response_code: INTERNAL_SERVER_ERROR
      typed_per_filter_config:
        envoy.filters.http.ext_authz:
          '@type': type.googleapis.com/envoy.extensions.filters.http.ext_authz.v3.ExtAuthzPerRoute
          disabled: true
    - match:
        prefix: /
      name: default/any/0
      route:
        cluster: service/default/web/80
        cluster_not_found_response_code: INTERNAL_SERVER_ERROR
      typed_per_filter_config:
        envoy.filters.http.ext_authz:
          '@type': type.googleapis.com/envoy.extensions.filters.http.ext_authz.v3.ExtAuthzPerRoute
          disabled: true
  - domains:
    - '*'
    name: '*'
  - domains:
    - '*.example'
    name: '*.example'
    routes:
    - match:
        prefix: /
      name: default/any/0
      route:
        cluster: service/default/web/80
        cluster_not_found_response_code: INTERNAL_SERVER_ERROR
      typed_per_filter_config:
        envoy.filters.http.ext_authz:
          '@type': type.googleapis.com/envoy.extensions.filters.http.ext_authz.v3.ExtAuthzPerRoute
          disabled: true
table 8080/common:
  ignore_port_in_host_matching: true
  name: 8080/common
  request_headers_to_remove:
  - x-holdshort-shard
  virtual_hosts:
  - domains:
    - '*'
    name: '*'
  - domains:
    - '*.example'
    name: '*.example'
    routes:
    - match:
        prefix: /
      name: default/any/0
      route:
        cluster: service/default/web/80
        cluster_not_found_response_code: INTERNAL_SERVER_ERROR
      typed_per_filter_config:
        envoy.filters.http.ext_authz:
          '@type': type.googleapis.com/envoy.extensions.filters.http.ext_authz.v3.ExtAuthzPerRoute
          disabled: true
