# /catalog/slow takes two seconds, so with this it ends in 504.
apiVersion: kuma.io/v1alpha1
kind: MeshTimeout
metadata: {name: web, namespace: shop}
spec:
  to:
    - targetRef: {kind: MeshService, name: web}
      default:
        http: {requestTimeout: 1s}
