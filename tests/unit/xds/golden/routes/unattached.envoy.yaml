table 8080/common:
  ignore_port_in_host_matching: true
  name: 8080/common
  request_headers_to_remove:
  - x-holdshort-shard
  virtual_hosts:
  - domains:
    - '*'
    name: '*'
