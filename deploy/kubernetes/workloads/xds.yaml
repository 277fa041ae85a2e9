apiVersion: apps/v1
kind: Deployment
metadata: {name: xds}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: xds}
  template:
    metadata:
      labels: {app.kubernetes.io/name: xds}
    spec:
      automountServiceAccountToken: false
      containers:
        - name: main
          args: [run, xds, --grpc=0.0.0.0:18000, --listener-address=0.0.0.0]
          ports:
            - {name: grpc, containerPort: 18000}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 1Gi}
      volumes:
        - name: credentials
          secret: {secretName: service-xds}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: xds}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: xds}
---
apiVersion: v1
kind: Service
metadata: {name: xds}
spec:
  clusterIP: None
  # xds listens only once it has a whole configuration, and goes on serving it while the bus is away.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: xds}
  ports:
    - {name: grpc, port: 18000, targetPort: grpc}
