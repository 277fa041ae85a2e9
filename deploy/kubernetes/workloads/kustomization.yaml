apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: holdshort
resources: [nats.yaml, writers.yaml, loader.yaml, xds.yaml, envoy.yaml, network.yaml]
labels:
  - pairs: {app.kubernetes.io/part-of: holdshort}
    includeTemplates: true
configMapGenerator:
  - name: nats
    files: [nats.conf]
  - name: settings  # of every service
    literals:
      - NATS_URL=nats://nats-0.nats:4222,nats://nats-1.nats:4222,nats://nats-2.nats:4222
      - HOLDSHORT_STREAM_REPLICAS=3
      - HOLDSHORT_HTTP=0.0.0.0:7070
patches:
  - path: every-pod.yaml
    target: {kind: Deployment|StatefulSet}
  - path: every-service.yaml
    target: {kind: Deployment|StatefulSet, name: intake|binder|rules-compiler|health-aggregator|loader|xds}
