# A container's address changes, so Envoy looks the backend up by name.
apiVersion: v1
kind: Service
metadata: {name: web, namespace: shop}
spec:
  type: ExternalName
  externalName: shop-backend
  ports:
    - {name: http, port: 9001, appProtocol: http}
