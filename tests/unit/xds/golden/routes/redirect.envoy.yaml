table 8080/common:
  ignore_port_in_host_matching: true
  name: 8080/common
  request_headers_to_remove:
  - x-holdshort-shard
  virtual_hosts:
  - domains:
    - '*'
    name: '*'
    routes:
    - match:
        path_separated_prefix: /a
      name: default/shop/0
      redirect:
        port_redirect: 8080
        prefix_rewrite: /b
        response_code: FOUND
      typed_per_filter_config:
        envoy.filters.http.ext_authz:
          '@type': type.googleapis.com/envoy.extensions.filters.http.ext_authz.v3.ExtAuthzPerRoute
          disabled: true
