apiVersion: holdshort.dev/v1
kind: PolicyBundle
metadata: {name: orders, namespace: shop}
spec:
  url: http://127.0.0.1:9002/orders.tar.gz
