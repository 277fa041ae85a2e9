httproute.default.shop:
  attachments:
  - parent: {kind: Gateway, namespace: default, name: gateway}
    at: default/gateway:8080
    listener: http
    binding: ['*', '*', '*']
  rules:
    default/gateway:8080:
    - index: 0
      protocol: http
      matches:
      - path: {type: PathPrefix, value: /}
      action:
        Redirect:
          change: {scheme: https, hostname: b.example, status_code: 308}
          port: 443
          is_default_port: true
      filter_names: [RequestRedirect]
  has_working_rule: true
