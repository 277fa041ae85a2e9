# Example Prometheus rules, for a job named holdshort that scrapes /metrics of each service.
groups:
  - name: holdshort
    rules:
      - alert: HoldshortHealthUnknown
        expr: absent(holdshort_health_component_ready{component="health-aggregator"} == 1)
        for: 1m
        labels: {severity: page}
        annotations:
          summary: No health-aggregator is ready, so the other alerts on health are blind.
      - alert: HoldshortComponentNotReady
        expr: max by (component) (holdshort_health_component_ready) == 0
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.component }} is not ready; see holdshort status."
      - alert: HoldshortNoProxy
        expr: sum by (gateway) (holdshort_gateway_proxies) == 0
        for: 1m
        labels: {severity: page}
        annotations:
          summary: "The Gateway {{ $labels.gateway }} has routes and no Envoy; start one."
      - alert: HoldshortCertificateExpiring
        expr: min by (secret) (holdshort_certificate_expiry_timestamp_seconds) - time() < 7 * 86400
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: "The certificate in {{ $labels.secret }} has under a week left; renew it."
      - alert: HoldshortCertificateExpired
        expr: min by (secret) (holdshort_certificate_expiry_timestamp_seconds) <= time()
        labels: {severity: page}
        annotations:
          summary: "The certificate in {{ $labels.secret }} has expired, and clients refuse it."
      - alert: HoldshortResourcesNotReady
        expr: sum(max by (state) (holdshort_health_resources{state=~"not_ready|error"})) > 0
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $value }} resources are not ready; holdshort status lists the root causes."
      - alert: HoldshortSlowPropagation
        expr: >
          histogram_quantile(0.9,
            sum by (le, owner) (rate(holdshort_propagation_seconds_bucket[10m]))) > 5
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.owner }} takes over 5 s to put one change in ten into effect."
      - alert: HoldshortOldBundle
        expr: max(holdshort_loader_bundle_age_seconds{state!="ok"}) > 3600
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: A bundle has not been refreshed for an hour; holdshort status says which, and why.
      - alert: HoldshortFallingBehind
        expr: holdshort_stream_lag > 1000 or holdshort_queue_depth > 1000
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.instance }} has had a backlog for five minutes."
      - alert: HoldshortUnreadableMessages
        expr: increase(holdshort_records_unreadable_total[15m]) > 0
        labels: {severity: ticket}
        annotations:
          summary: "Malformed {{ $labels.table }} messages were read; the log has the subjects."
