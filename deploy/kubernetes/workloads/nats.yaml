apiVersion: apps/v1
kind: StatefulSet
metadata: {name: nats}
spec:
  replicas: 3
  serviceName: nats
  podManagementPolicy: Parallel  # no node is ready alone
  selector:
    matchLabels: {app.kubernetes.io/name: nats}
  template:
    metadata:
      labels: {app.kubernetes.io/name: nats}
    spec:
      automountServiceAccountToken: false
      containers:
        - name: main
          image: nats
          args: [--config, /etc/nats/nats.conf]
          env:
            - name: NODE
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
          ports:
            - {name: clients, containerPort: 4222}
            - {name: routes, containerPort: 6222}
          volumeMounts:
            - {name: settings, mountPath: /etc/nats}
            - {name: credentials, mountPath: /etc/holdshort}
            - {name: data, mountPath: /data}
          # The monitoring port has no authentication, so it is on loopback.
          startupProbe:
            exec: &running
              command: [wget, -qO-, "http://127.0.0.1:8222/healthz?js-enabled-only=true"]
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 300
          livenessProbe:
            exec: *running
            timeoutSeconds: 5
          # Ready only once its streams have caught up, so that a roll never costs the quorum.
          readinessProbe:
            exec:
              command: [wget, -qO-, "http://127.0.0.1:8222/healthz"]
            timeoutSeconds: 5
            failureThreshold: 6  # it also fails at any instant when a consumer is being made
          resources:
            requests: {cpu: 100m, memory: 512Mi}
            limits: {memory: 2Gi}
      volumes:
        - name: settings
          configMap: {name: nats-config}
        - name: credentials
          secret: {secretName: bus-nats, defaultMode: 0440}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 5Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: nats}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: nats}
---
apiVersion: v1
kind: Service
metadata: {name: nats}
spec:
  clusterIP: None
  publishNotReadyAddresses: true  # the nodes must find each other to become ready
  selector: {app.kubernetes.io/name: nats}
  ports:
    - {name: clients, port: 4222, targetPort: clients}
    - {name: routes, port: 6222, targetPort: routes}
