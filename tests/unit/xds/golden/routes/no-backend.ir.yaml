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
        Respond: {status: 500}
  clusters: [service/default/web/80]
  conditions:
  - {type: holdshort.dev/Healthy, status: 'False', state: warn, reason: NoBackend, message: 'a rule has no backend and no
      redirect, and answers 500; give it backendRefs'}
  has_working_rule: true
