# holdshort bootstrap --xds xds:18000 --metrics 0.0.0.0:19001; a test keeps the two equal.
# The node id names the Gateway that this Envoy serves. All the rest comes from xds.
node:
  id: gateway.default.gateway
  cluster: holdshort
  metadata:
    admin_port: 9901
    probe_socket: '@holdshort-probes-9901'
admin:
  address:
    socket_address:
      address: 127.0.0.1
      port_value: 9901
layered_runtime:
  layers:
  - name: holdshort
    static_layer:
      re2.max_program_size.error_level: 2000
dynamic_resources:
  ads_config:
    api_type: DELTA_GRPC
    transport_api_version: V3
    grpc_services:
    - envoy_grpc:
        cluster_name: xds
        retry_policy:
          retry_back_off:
            base_interval: 0.1s
            max_interval: 1s
    set_node_on_first_message_only: true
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
  - name: admin
    load_assignment:
      cluster_name: admin
      endpoints:
      - lb_endpoints:
        - endpoint:
            address:
              socket_address:
                address: 127.0.0.1
                port_value: 9901
  listeners:
  - name: probes
    address:
      pipe:
        path: '@holdshort-probes-9901'
    filter_chains:
    - filters:
      - name: envoy.filters.network.http_connection_manager
        typed_config:
          '@type': type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
          stat_prefix: probes
          route_config:
            virtual_hosts:
            - name: probes
              domains:
              - '*'
              routes:
              - match:
                  connect_matcher: {}
                  headers:
                  - name: holdshort-cluster
                    string_match:
                      safe_regex:
                        regex: (probe|service|servicebinding)/.*
                route:
                  cluster_header: holdshort-cluster
                  priority: HIGH
                  upgrade_configs:
                  - upgrade_type: CONNECT
                    connect_config: {}
                  retry_policy:
                    retry_on: connect-failure
                    num_retries: 4
                    host_selection_retry_max_attempts: 5
                    retry_host_predicate:
                    - name: envoy.retry_host_predicates.previous_hosts
                      typed_config:
                        '@type': type.googleapis.com/envoy.extensions.retry.host.previous_hosts.v3.PreviousHostsPredicate
          http_filters:
          - name: holdshort.drop_body
            typed_config:
              '@type': type.googleapis.com/envoy.extensions.filters.http.lua.v3.Lua
              default_source_code:
                inline_string: |
                  function envoy_on_request(handle)
                    for chunk in handle:bodyChunks() do chunk:setBytes("") end
                  end
          - name: envoy.filters.http.router
            typed_config:
              '@type': type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
          local_reply_config:
            body_format:
              text_format_source:
                inline_string: <%RESPONSE_FLAGS%> %UPSTREAM_TRANSPORT_FAILURE_REASON%
  - name: metrics
    address:
      socket_address:
        address: 0.0.0.0
        port_value: 19001
    filter_chains:
    - filters:
      - name: envoy.filters.network.http_connection_manager
        typed_config:
          '@type': type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
          stat_prefix: metrics
          route_config:
            virtual_hosts:
            - name: metrics
              domains:
              - '*'
              routes:
              - match:
                  path: /stats/prometheus
                  headers:
                  - name: :method
                    string_match:
                      exact: GET
                  - name: holdshort-hops
                    present_match: false
                route:
                  cluster: admin
          http_filters:
          - name: envoy.filters.http.router
            typed_config:
              '@type': type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
hds_config:
  api_type: GRPC
  transport_api_version: V3
  grpc_services:
  - envoy_grpc:
      cluster_name: xds
cluster_manager:
  load_stats_config:
    api_type: GRPC
    transport_api_version: V3
    grpc_services:
    - envoy_grpc:
        cluster_name: xds
