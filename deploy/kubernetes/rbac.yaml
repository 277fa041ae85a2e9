apiVersion: v1
kind: Namespace
metadata:
  name: holdshort
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: binder
  namespace: holdshort
---
# The specification's aggregated role. To let the binder use another kind, add a ClusterRole with
# this label: get, list and watch for a service, and patch as well for a workload.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: holdshort-binder
aggregationRule:
  clusterRoleSelectors:
    - matchLabels: {servicebinding.io/controller: "true"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: holdshort-binder
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: holdshort-binder}
subjects:
  - {kind: ServiceAccount, name: binder, namespace: holdshort}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: holdshort-binder-core
  labels: {servicebinding.io/controller: "true"}
rules:
  - apiGroups: [servicebinding.io, binding.operators.coreos.com]
    resources: [servicebindings]
    verbs: [get, list, watch, patch]
  - apiGroups: [servicebinding.io, binding.operators.coreos.com]
    resources: [servicebindings/status]
    verbs: [patch]
  - apiGroups: [servicebinding.io]
    resources: [clusterworkloadresourcemappings]
    verbs: [list, watch]
  # To see that a binding's Secret exists, and has the entries that the binding needs.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch]
  # To notice a kind that is installed later, and to read its service.binding annotations.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: holdshort-binder-workloads
  labels: {servicebinding.io/controller: "true"}
rules:
  - apiGroups: [apps]
    resources: [daemonsets, deployments, replicasets, statefulsets]
    verbs: [get, list, watch, patch]
  - apiGroups: [batch]
    resources: [cronjobs]
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [replicationcontrollers]
    verbs: [get, list, watch, patch]
  # These cannot change, so the webhook binds them, and the binder only checks that it did.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch]
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: kubernetes-source
  namespace: holdshort
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: holdshort-kubernetes-source
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: holdshort-kubernetes-source}
subjects:
  - {kind: ServiceAccount, name: kubernetes-source, namespace: holdshort}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: holdshort-kubernetes-source
rules:
  - apiGroups: [gateway.networking.k8s.io]
    resources:
      - backendtlspolicies
      - gatewayclasses
      - gateways
      - grpcroutes
      - httproutes
      - listenersets
      - referencegrants
      - tcproutes
      - tlsroutes
    verbs: [list, watch]
  - apiGroups: [gateway.networking.k8s.io]
    resources:
      - backendtlspolicies/status
      - gatewayclasses/status
      - gateways/status
      - grpcroutes/status
      - httproutes/status
      - listenersets/status
      - tcproutes/status
      - tlsroutes/status
    verbs: [patch]
  - apiGroups: [holdshort.dev]
    resources: [edgepolicies, policybundles, ratelimits]
    verbs: [list, watch]
  - apiGroups: [holdshort.dev]
    resources: [edgepolicies/status, policybundles/status, ratelimits/status]
    verbs: [patch]
  - apiGroups: [kuma.io]
    resources:
      - meshaccesslogs
      - meshcircuitbreakers
      - meshes
      - meshfaultinjections
      - meshhealthchecks
      - meshhttproutes
      - meshloadbalancingstrategies
      - meshmetrics
      - meshpassthroughs
      - meshproxypatches
      - meshratelimits
      - meshretries
      - meshtcproutes
      - meshtimeouts
      - meshtlses
      - meshtraces
      - meshtrafficpermissions
    verbs: [list, watch]
  # Only those that something above names are read, but RBAC cannot say so.
  - apiGroups: [""]
    resources: [configmaps, namespaces, secrets, services]
    verbs: [get, list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [get, list, watch]
---
# To run proxies in each Gateway's namespace. Not needed where the source has no --proxy-image.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: holdshort-proxies
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: holdshort-proxies}
subjects:
  - {kind: ServiceAccount, name: kubernetes-source, namespace: holdshort}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: holdshort-proxies
rules:
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [secrets, services]
    verbs: [create, patch, delete]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [get, list, watch, create, patch, delete]
