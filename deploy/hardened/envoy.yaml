# holdshort bootstrap --xds xds:18000 --credentials /etc/holdshort; a test keeps the two equal.
node:
  id: gateway.default.gateway
  cluster: holdshort
  metadata:
    admin_port: 9901
admin:
  address:
    socket_address:
      address: 127.0.0.1
      port_value: 9901
  allow_paths:
  - exact: /ready
  - exact: /stats/prometheus
layered_runtime:
  layers:
  - name: holdshort
    static_layer:
      re2.max_program_size.error_level: 2000
dynamic_resources:
  ads_config:
    api_type: DELTA_GRPC
    transport_api_version: V3
    set_node_on_first_message_only: true
    grpc_services:
    - envoy_grpc:
        cluster_name: xds
        retry_policy:
          retry_back_off:
            base_interval: 0.1s
            max_interval: 1s
  cds_config:
    ads: {}
    resource_api_version: V3
    initial_fetch_timeout: 0s
  lds_config:
    ads: {}
    resource_api_version: V3
    initial_fetch_timeout: 0s
static_resources:
  clusters:
  - name: xds
    type: STRICT_DNS
    dns_lookup_family: V4_PREFERRED
    connect_timeout: 2s
    typed_extension_protocol_options:
      envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
        '@type': type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
        explicit_http_config:
          http2_protocol_options:
            connection_keepalive:
              interval: 10s
              timeout: 10s
    load_assignment:
      cluster_name: xds
      endpoints:
      - lb_endpoints:
        - endpoint:
            address:
              socket_address:
                address: xds
                port_value: 18000
    transport_socket:
      name: envoy.transport_sockets.tls
      typed_config:
        '@type': type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext
        common_tls_context:
          alpn_protocols:
          - h2
          tls_params:
            tls_maximum_protocol_version: TLSv1_3
          tls_certificate_sds_secret_configs:
          - name: holdshort-identity
          validation_context_sds_secret_config:
            name: holdshort-xds
  secrets:
  - name: holdshort-identity
    tls_certificate:
      certificate_chain:
        filename: /etc/holdshort/tls.crt
      private_key:
        filename: /etc/holdshort/tls.key
  - name: holdshort-xds
    validation_context:
      trusted_ca:
        filename: /etc/holdshort/ca.crt
      match_typed_subject_alt_names:
      - san_type: URI
        matcher:
          exact: spiffe://holdshort/service/xds
  - name: holdshort-loader
    validation_context:
      trusted_ca:
        filename: /etc/holdshort/ca.crt
      match_typed_subject_alt_names:
      - san_type: URI
        matcher:
          exact: spiffe://holdshort/service/loader
