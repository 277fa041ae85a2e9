# Nothing here authenticates, so other namespaces reach only the gateway.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: inside}
spec:
  podSelector: {}
  ingress:
    - from:
        - podSelector:
            matchExpressions: [{key: app.kubernetes.io/name, operator: NotIn, values: [envoy]}]
    # A route can name any pod's address, so the proxies reach only xDS and their checks.
    - from:
        - podSelector: {}
      ports: [{port: 18000}, {port: 7081}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: gateway}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: envoy}
  ingress:
    - {}
