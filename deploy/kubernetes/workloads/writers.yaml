# The services of which one copy holds a lease while the other stands by.
apiVersion: apps/v1
kind: Deployment
metadata: {name: intake}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: intake}
  template:
    metadata:
      labels: {app.kubernetes.io/name: intake}
    spec:
      automountServiceAccountToken: false
      containers:
        - name: main
          args: [run, intake]
          resources:
            requests: {cpu: 50m, memory: 128Mi}
            limits: {memory: 1Gi}
      volumes:
        - name: credentials
          secret: {secretName: service-intake}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: intake}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: intake}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: binder}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: binder}
  template:
    metadata:
      labels: {app.kubernetes.io/name: binder}
    spec:
      serviceAccountName: binder
      containers:
        - name: main
          args: [run, binder, --in-cluster, --bindings-root=/tmp/bindings, --webhook=0.0.0.0:9443]
          ports:
            - {name: webhook, containerPort: 9443}
          lifecycle:
            preStop:  # the API server calls the webhook until the Service has dropped this pod
              exec: {command: [sleep, "5"]}
          resources:
            requests: {cpu: 50m, memory: 128Mi}
            limits: {memory: 512Mi}
      volumes:
        - name: credentials
          secret: {secretName: service-binder}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: binder}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: binder}
---
apiVersion: v1
kind: Service
metadata: {name: binder}
spec:
  selector: {app.kubernetes.io/name: binder}
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: rules-compiler}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: rules-compiler}
  template:
    metadata:
      labels: {app.kubernetes.io/name: rules-compiler}
    spec:
      automountServiceAccountToken: false
      containers:
        - name: main
          args: [run, rules-compiler]
          resources:
            requests: {cpu: 50m, memory: 128Mi}
            limits: {memory: 512Mi}
      volumes:
        - name: credentials
          secret: {secretName: service-rules-compiler}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: rules-compiler}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: rules-compiler}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: query-server}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: query-server}
  template:
    metadata:
      labels: {app.kubernetes.io/name: query-server}
    spec:
      automountServiceAccountToken: false
      containers:
        - name: main
          args: [run, query-server]
          resources:
            requests: {cpu: 10m, memory: 64Mi}  # so that it yields to the others
            limits: {memory: 3Gi}  # one namespace's plan and read, each at --query-mib, and more
      volumes:
        - name: credentials
          secret: {secretName: service-query-server}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: query-server}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: query-server}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: health-aggregator}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: health-aggregator}
  template:
    metadata:
      labels: {app.kubernetes.io/name: health-aggregator}
    spec:
      automountServiceAccountToken: false
      containers:
        - name: main
          args: [run, health-aggregator, --token-file=/etc/holdshort/token]
          resources:
            requests: {cpu: 50m, memory: 128Mi}
            limits: {memory: 512Mi}
      volumes:
        - name: credentials
          secret: {secretName: service-health-aggregator}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: health-aggregator}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: health-aggregator}
---
apiVersion: v1
kind: Service
metadata: {name: health-aggregator}
spec:
  selector: {app.kubernetes.io/name: health-aggregator}
  ports:
    - {name: http, port: 7070, targetPort: http}
