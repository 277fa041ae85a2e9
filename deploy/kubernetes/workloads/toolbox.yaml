# Where an operator runs commands: kubectl -n holdshort exec deploy/toolbox -- holdshort status
apiVersion: apps/v1
kind: Deployment
metadata: {name: toolbox}
spec:
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: toolbox}
  template:
    metadata:
      labels: {app.kubernetes.io/name: toolbox}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 1  # as the first process, sleep ignores SIGTERM
      containers:
        - name: main
          image: holdshort
          command: [sleep, 3650d]
          envFrom:
            - configMapRef: {name: settings}
          volumeMounts:
            - {name: credentials, mountPath: /etc/holdshort}
          resources:
            requests: {cpu: 10m, memory: 16Mi}
            limits: {memory: 1Gi}
      volumes:
        - name: credentials
          secret: {secretName: operator-admin, defaultMode: 0440}
