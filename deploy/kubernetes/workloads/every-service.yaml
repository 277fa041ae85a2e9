# Kustomize adds this to each service. A copy's name in the health view is its pod's.
apiVersion: apps/v1
kind: Deployment
metadata: {name: any}
spec:
  replicas: 2
  template:
    spec:
      containers:
        - name: main
          image: holdshort
          envFrom:
            - configMapRef: {name: settings}
          volumeMounts:
            - {name: credentials, mountPath: /etc/holdshort}
          ports:
            - {name: http, containerPort: 7070}
          # /livez does not depend on the bus, so an outage of that restarts nothing.
          livenessProbe:
            httpGet: {port: http, path: /livez}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {port: http, path: /readyz}
            periodSeconds: 2
            timeoutSeconds: 2
      volumes:
        - name: credentials
          secret: {defaultMode: 0440}
