# A route can name any pod's address, so no proxy counts as being inside. The proxies of a Gateway
# in this namespace are left as open as those in any other.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: inside}
spec:
  podSelector:
    matchExpressions: [{key: holdshort.dev/proxies, operator: DoesNotExist}]
  ingress:
    - from:
        - podSelector:
            matchExpressions:
              - {key: holdshort.dev/proxies, operator: DoesNotExist}
              - {key: app.kubernetes.io/name, operator: NotIn, values: [envoy]}
---
# Proxies reach xDS and their checks from every namespace. Both ports demand a certificate.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: proxies}
spec:
  podSelector:
    matchExpressions:
      - {key: holdshort.dev/proxies, operator: DoesNotExist}
      - {key: app.kubernetes.io/name, operator: In, values: [loader, xds]}
  ingress:
    - from:
        - namespaceSelector: {}
          podSelector:
            matchExpressions: [{key: holdshort.dev/proxies, operator: Exists}]
        - podSelector:
            matchLabels: {app.kubernetes.io/name: envoy}
      ports: [{port: 18000}, {port: 7081}]
---
# No selector can name the API server. The webhook answers only at a secret path.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: webhook}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: binder}
    matchExpressions: [{key: holdshort.dev/proxies, operator: DoesNotExist}]
  ingress:
    - ports: [{port: 9443}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: gateway}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: envoy}
  ingress:
    - ports: [{port: 1, endPort: 60999}]  # not its metrics, which name every backend
