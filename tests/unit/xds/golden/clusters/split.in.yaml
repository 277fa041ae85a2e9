apiVersion: v1
kind: Service
metadata: {name: web}
spec: {ports: [{name: rpc, port: 80, appProtocol: kubernetes.io/h2c}]}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: web-1, labels: {kubernetes.io/service-name: web}}
addressType: IPv4
ports: [{name: rpc, port: 8080}, {name: metrics, port: 9090}]
endpoints:
  - addresses: [192.0.2.1]
  - {addresses: [192.0.2.2], conditions: {ready: false}}
---
apiVersion: v1
kind: Service
metadata: {name: outside}
spec: {type: ExternalName, externalName: api.example}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: split}
spec:
  rules:
    - filters:
        - type: RequestMirror
          requestMirror: {backendRef: {name: outside, port: 80}, percent: 10}
      backendRefs:
        - {name: web, port: 80, weight: 8}
        - {name: missing, port: 80}
        - {group: servicebinding.io, kind: ServiceBinding, name: db}
