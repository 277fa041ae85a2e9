apiVersion: holdshort.dev/v1
kind: PolicyBundle
metadata: {name: orders, namespace: shop}
spec:
  url: http://shop-bundles:9002/orders.tar.gz
