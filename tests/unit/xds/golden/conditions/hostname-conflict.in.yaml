# A handshake for this name could belong to either listener.
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: gateway}
spec:
  gatewayClassName: holdshort
  listeners:
    - {name: a, port: 443, protocol: HTTPS, hostname: a.test, tls: {certificateRefs: [{name: absent}]}}
    - {name: b, port: 443, protocol: TLS, hostname: a.test, tls: {mode: Passthrough}}
