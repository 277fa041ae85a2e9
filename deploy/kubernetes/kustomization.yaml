# The replicated form: kubectl apply -k deploy/kubernetes
# The cluster needs Gateway API's CRDs. See docs/cluster.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [crds.yaml, rbac.yaml, webhook.yaml, gatewayclass.yaml, workloads]
images:
  - {name: holdshort, newName: holdshort, newTag: local}  # name the one that you have pushed
  - {name: nats, newTag: 2.12.6-alpine}
  - {name: envoyproxy/envoy, newTag: v1.40.2}
