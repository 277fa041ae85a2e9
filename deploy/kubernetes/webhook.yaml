# The binder's admission webhook. The binder fills in `webhooks`, so applying this again changes
# nothing. See docs/binding-webhook.md.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: holdshort-binder-webhook
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: holdshort-binder-webhook
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [holdshort-binder-webhook]
    verbs: [list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: holdshort-binder-webhook
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: holdshort-binder-webhook}
subjects:
  - {kind: ServiceAccount, name: binder, namespace: holdshort}
---
# For the Secret that holds its certificate. RBAC cannot limit `create` to one name.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: binder-webhook
  namespace: holdshort
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [binder-webhook]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: binder-webhook
  namespace: holdshort
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: binder-webhook}
subjects:
  - {kind: ServiceAccount, name: binder, namespace: holdshort}
