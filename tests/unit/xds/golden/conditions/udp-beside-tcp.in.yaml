# A UDP port is no TCP port, so the two do not conflict.
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: gateway}
spec:
  gatewayClassName: holdshort
  listeners:
    - {name: http, port: 80, protocol: HTTP}
    - {name: quic, port: 80, protocol: UDP}
