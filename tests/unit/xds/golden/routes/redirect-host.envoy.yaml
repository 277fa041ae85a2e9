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
        prefix: /
      name: default/shop/0
      redirect:
        host_redirect: b.example
        response_code: PERMANENT_REDIRECT
        scheme_redirect: https
      typed_per_filter_config:
        envoy.filters.http.ext_authz:
          '@type': type.googleapis.com/envoy.extensions.filters.http.ext_authz.v3.ExtAuthzPerRoute
          disabled: true
