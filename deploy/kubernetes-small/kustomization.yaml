# One pod of each part, which fits two cores: kubectl apply -k deploy/kubernetes-small
# It takes its images from ../kubernetes/kustomization.yaml. See docs/cluster.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../kubernetes]
configMapGenerator:
  - name: nats-config
    behavior: merge
    literals: ["cluster.conf=# A single server."]
  - name: settings
    behavior: merge
    literals: ["NATS_URL=nats://nats-0.nats:4222", HOLDSHORT_STREAM_REPLICAS=1]
  - name: proxies
    behavior: merge
    literals: [HOLDSHORT_PROXY_REPLICAS=1]
patches:
  - target: {kind: Deployment|StatefulSet}
    patch: |
      - {op: replace, path: /spec/replicas, value: 1}
