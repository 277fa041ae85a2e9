# Neither listener on port 443 wins.
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: gateway}
spec:
  gatewayClassName: holdshort
  listeners:
    - {name: http, port: 80, protocol: HTTP}
    - {name: plain, port: 443, protocol: HTTP}
    - {name: secure, port: 443, protocol: TLS, tls: {mode: Passthrough}}
