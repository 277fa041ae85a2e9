# Writes the Secret's keys as files in <bindings root>/shop/web/db/.
apiVersion: servicebinding.io/v1
kind: ServiceBinding
metadata: {name: db, namespace: shop}
spec:
  service: {apiVersion: v1, kind: Secret, name: db}
  workload: {apiVersion: apps/v1, kind: Deployment, name: web}
