httproute.default.shop:
  conditions:
  - type: Accepted
    status: 'False'
    state: error
    reason: NoMatchingParent
    message: the Gateway default/absent does not exist; apply it, or correct parentRefs
    parent: {kind: Gateway, namespace: default, name: absent}
    cause: gateway.default.absent
  - {type: ResolvedRefs, status: 'False', state: error, reason: InvalidKind, message: a is a Bucket; a backend is a Service
      or a ServiceBinding}
