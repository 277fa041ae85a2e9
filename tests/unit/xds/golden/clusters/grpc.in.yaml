# The Service is spoken to in HTTP/2, although its port does not say so.
apiVersion: gateway.networking.k8s.io/v1
kind: GRPCRoute
metadata: {name: web}
spec:
  rules: [{backendRefs: [{name: web, port: 80}]}]
