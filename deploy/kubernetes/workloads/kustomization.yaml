apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: holdshort
resources:
  - credentials.yaml
  - nats.yaml
  - writers.yaml
  - kubernetes-source.yaml
  - loader.yaml
  - xds.yaml
  - envoy.yaml
  - toolbox.yaml
  - network.yaml
configurations: [proxy-images.yaml]
labels:
  - pairs: {app.kubernetes.io/part-of: holdshort}
    includeTemplates: true
configMapGenerator:
  - name: nats-config  # named `nats`, its hash would be added in the Role of credentials.yaml too
    files: [nats.conf, cluster.conf]
  - name: settings  # of every service
    literals:
      - NATS_URL=nats://nats-0.nats:4222,nats://nats-1.nats:4222,nats://nats-2.nats:4222
      - HOLDSHORT_STREAM_REPLICAS=3
      - HOLDSHORT_CREDENTIALS=/etc/holdshort
      - HOLDSHORT_HTTP=0.0.0.0:7070
      - HOLDSHORT_GATEWAY_PORT=80  # the Service's own, since a redirect names the listener's
      - HOLDSHORT_REQUIRE=kubernetes-source
      - HOLDSHORT_OPTIONAL=query-server
      - HOLDSHORT_RESERVED_PORTS=4222,9901,61000  # the last is the admin port of the proxies
  - name: proxies  # of the kubernetes-source alone
    literals:
      - HOLDSHORT_PROXY_REPLICAS=2
  - name: credentials
    literals:
      - HOLDSHORT_USERS=  # each gets a Secret, as in publisher/shop,forward-auth/nginx
patches:
  - path: every-pod.yaml
    target: {kind: Deployment|StatefulSet}
  - path: every-service.yaml
    target:
      kind: Deployment|StatefulSet
      name: intake|binder|rules-compiler|health-aggregator|query-server|kubernetes-source|loader|xds
  # After the patch above, which replaces the whole list.
  - target: {kind: Deployment, name: kubernetes-source}
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/envFrom/-
        value: {configMapRef: {name: proxies}}
