# A service outranks a method, and an exact name a regular expression.
apiVersion: gateway.networking.k8s.io/v1
kind: GRPCRoute
metadata: {name: web}
spec:
  rules:
    - matches:
        - {method: {method: Get}}
        - {method: {type: RegularExpression, service: '^shop\..+$'}}
        - {method: {service: .shop.Orders}}
        - {method: {service: shop.Orders, method: Get}, headers: [{name: x-beta, value: "1"}]}
      backendRefs: [{name: web, port: 80}]
