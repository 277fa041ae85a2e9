apiVersion: gateway.networking.k8s.io/v1
kind: GatewayClass
metadata:
  name: holdshort
spec:
  controllerName: holdshort.dev/gateway-controller
