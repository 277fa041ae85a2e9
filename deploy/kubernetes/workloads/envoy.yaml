# The proxies of the default Gateway.
apiVersion: apps/v1
kind: Deployment
metadata: {name: envoy}
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: envoy}
  template:
    metadata:
      labels: {app.kubernetes.io/name: envoy}
    spec:
      automountServiceAccountToken: false
      initContainers:
        - name: bootstrap
          image: holdshort
          command: [sh, -c, holdshort bootstrap --xds xds:18000 > /tmp/envoy.json]
          envFrom:
            - configMapRef: {name: settings}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: 50m, memory: 64Mi}
            limits: {memory: 256Mi}
      containers:
        - name: main
          image: envoyproxy/envoy
          command: [envoy, -c, /tmp/envoy.json, --disable-hot-restart, --concurrency, "2"]
          ports:
            - {name: http, containerPort: 8080}
          # The admin pages are on loopback, out of the kubelet's reach, and the image has no curl.
          livenessProbe:
            exec:
              command: [bash, -c, "exec 3<>/dev/tcp/127.0.0.1/9901"]
            timeoutSeconds: 5
          readinessProbe:
            exec:
              command:
                - bash
                - -c
                - >-
                  exec 3<>/dev/tcp/127.0.0.1/9901 &&
                  printf 'GET /ready HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n' >&3 &&
                  read -r -u 3 reply && [[ $reply == *' 200 '* ]]
            periodSeconds: 5
            timeoutSeconds: 5
          lifecycle:
            preStop:  # until the Service has stopped sending connections
              exec: {command: [sleep, "10"]}
          resources:
            requests: {cpu: 250m, memory: 128Mi}
            limits: {memory: 1Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: envoy}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: envoy}
---
apiVersion: v1
kind: Service
metadata: {name: gateway}
spec:
  selector: {app.kubernetes.io/name: envoy}
  ports:
    - {name: http, port: 80, targetPort: http}
