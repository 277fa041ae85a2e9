# A StatefulSet, so that a new pod finds its cache and needs no bundle server to start.
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: loader}
spec:
  serviceName: loader
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: loader}
  template:
    metadata:
      labels: {app.kubernetes.io/name: loader}
    spec:
      automountServiceAccountToken: false
      containers:
        - name: main
          args:
            - run
            - loader
            - --authz=0.0.0.0:7080
            - --envoy-authz=0.0.0.0:7081
            - --cache-dir=/cache/bundles
            - --memory-budget-mib=2048  # raise the limit below with it
            - --quota-policy-mib=1024  # under the budget, so that one namespace leaves others room
            - --startup-seconds=120  # a roll moves on once this pod is ready
          ports:
            - {name: authz, containerPort: 7080}
            - {name: envoy-authz, containerPort: 7081}
          volumeMounts:
            - {name: cache, mountPath: /cache}
          resources:
            requests: {cpu: 100m, memory: 512Mi}
            limits: {memory: 3Gi}
      volumes:
        - name: credentials
          secret: {secretName: service-loader}
  volumeClaimTemplates:
    - metadata: {name: cache}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 2Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: loader}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: loader}
---
# For nginx and Traefik. Envoy is given the pods' own addresses.
apiVersion: v1
kind: Service
metadata: {name: loader}
spec:
  selector: {app.kubernetes.io/name: loader}
  ports:
    - {name: authz, port: 7080, targetPort: authz}
