apiVersion: apps/v1
kind: Deployment
metadata: {name: kubernetes-source}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: kubernetes-source}
  template:
    metadata:
      labels: {app.kubernetes.io/name: kubernetes-source}
      annotations:  # see proxy-images.yaml
        holdshort.dev/proxy-image: envoyproxy/envoy
        holdshort.dev/bootstrap-image: holdshort
    spec:
      serviceAccountName: kubernetes-source
      containers:
        - name: main
          args:
            - run
            - kubernetes-source
            - --in-cluster
            - --authority=/etc/authority
            - --proxy-xds=xds.$(NAMESPACE).svc:18000
          env:
            - name: NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
            - name: HOLDSHORT_PROXY_IMAGE
              valueFrom:
                fieldRef: {fieldPath: "metadata.annotations['holdshort.dev/proxy-image']"}
            - name: HOLDSHORT_BOOTSTRAP_IMAGE
              valueFrom:
                fieldRef: {fieldPath: "metadata.annotations['holdshort.dev/bootstrap-image']"}
          volumeMounts:
            - {name: authority, mountPath: /etc/authority}
          resources:
            requests: {cpu: 50m, memory: 128Mi}
            limits: {memory: 1Gi}
      volumes:
        - name: credentials
          secret: {secretName: service-kubernetes-source}
        - name: authority
          secret:
            secretName: authority
            defaultMode: 0440
            items: [{key: ca.crt, path: ca.crt}, {key: ca.key, path: ca.key}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: kubernetes-source}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: kubernetes-source}
