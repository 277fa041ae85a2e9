# With no listener open, the Gateway is in error.
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: gateway}
spec:
  gatewayClassName: holdshort
  listeners:
    - {name: a, port: 443, protocol: HTTPS, tls: {options: {example.test/min: "1.3"}}}
    - {name: b, port: 8443, protocol: HTTPS}
