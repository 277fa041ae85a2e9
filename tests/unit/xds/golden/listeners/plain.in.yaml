# Listeners on one port become one Envoy listener.
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: gateway}
spec:
  gatewayClassName: holdshort
  listeners:
    - {name: a, port: 80, protocol: HTTP, hostname: a.example}
    - {name: b, port: 80, protocol: HTTP}
