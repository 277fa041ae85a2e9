# A CronJob keeps its pod template one level deeper than other workloads do.
apiVersion: servicebinding.io/v1
kind: ClusterWorkloadResourceMapping
metadata:
  name: cronjobs.batch
spec:
  versions:
    - version: "*"
      annotations: .spec.jobTemplate.spec.template.metadata.annotations
      volumes: .spec.jobTemplate.spec.template.spec.volumes
      containers:
        - {path: ".spec.jobTemplate.spec.template.spec.initContainers[*]", name: .name}
        - {path: ".spec.jobTemplate.spec.template.spec.containers[*]", name: .name}
