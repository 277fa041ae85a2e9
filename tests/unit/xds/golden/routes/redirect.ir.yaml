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
      - path: {type: PathPrefix, value: /a}
      action:
        Redirect:
          change:
            path: {type: ReplacePrefixMatch, replace_prefix_match: /b}
            status_code: 302
          port: 8080
      filter_names: [RequestRedirect]
  has_working_rule: true
