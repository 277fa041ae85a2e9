apiVersion: v1
kind: Secret
metadata: {name: shop}
stringData: {tls.crt: CERTIFICATE, tls.key: KEY}
---
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: gateway}
spec:
  gatewayClassName: holdshort
  listeners:
    - {name: shop, port: 8443, protocol: HTTPS, hostname: shop.example, tls: {certificateRefs: [{name: shop}]}}
    - {name: blog, port: 8443, protocol: HTTPS, hostname: blog.example, tls: {certificateRefs: [{name: absent}]}}
