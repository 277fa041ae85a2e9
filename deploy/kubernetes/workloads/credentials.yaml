# Makes the authority and a Secret for each identity, and renews them. The other pods wait for
# their Secrets. No Secret is among these manifests, so applying them again changes none.
apiVersion: apps/v1
kind: Deployment
metadata: {name: credentials}
spec:
  replicas: 1
  strategy: {type: Recreate}  # two versions would undo each other's NATS permissions
  selector:
    matchLabels: {app.kubernetes.io/name: credentials}
  template:
    metadata:
      labels: {app.kubernetes.io/name: credentials}
    spec:
      serviceAccountName: credentials
      containers:
        - name: main
          image: holdshort
          args:
            - credentials
            - keep
            - --in-cluster
            - --namespace=$(NAMESPACE)
            - --nats-host=nats-0.nats
            - --nats-host=nats-1.nats
            - --nats-host=nats-2.nats
            - --nats-host=nats.$(NAMESPACE).svc
            - --nats-host=nats.$(NAMESPACE).svc.cluster.local
            - --authz-host=loader.$(NAMESPACE).svc
            - --authz-host=loader.$(NAMESPACE).svc.cluster.local
          env:
            - name: NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
          envFrom:
            - configMapRef: {name: settings}
            - configMapRef: {name: credentials}
          resources:
            requests: {cpu: 10m, memory: 64Mi}
            limits: {memory: 256Mi}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: credentials}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: credentials}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: credentials}
subjects:
  - {kind: ServiceAccount, name: credentials}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: credentials}
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, create, patch, delete]
  # To restart those that read their credentials only once.
  - apiGroups: [apps]
    resources: [statefulsets]
    resourceNames: [loader, nats]
    verbs: [get, patch]
  - apiGroups: [apps]
    resources: [deployments]
    resourceNames: [envoy, health-aggregator, xds]
    verbs: [get, patch]
