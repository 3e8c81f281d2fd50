groups:
  - name: oblique
    rules:
      - alert: ObliqueDown
        expr: up{job=~"oblique.*"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The daemon does not answer scrapes.
      - alert: ObliqueCertificateExpiring
        expr: oblique_certificate_expiry_timestamp_seconds - time() < 10 * 86400
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: A certificate is missing, or expires within ten days.
      - alert: ObliqueKeyOverdue
        expr: time() - oblique_key_expiry_timestamp_seconds > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A key has not been replaced on schedule.
      - alert: ObliqueOldKeyGeneration
        expr: oblique_key_generation{state="in_use"} < on (job) group_left max by (job) (oblique_key_generation{state="latest"})
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: This machine is on an old generation of the authority's keys.
      - alert: ObliqueKeyStoreDown
        expr: oblique_key_store_up == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The key store is unreachable, so keys do not rotate.
      - alert: ObliqueKeyRecordRefused
        expr: increase(oblique_key_records_refused_total[1h]) > 0
        labels: {severity: critical}
        annotations:
          summary: The key store holds a forged or rolled-back record.
      - alert: ObliqueKeyPublishedLate
        expr: increase(oblique_key_late_publications_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: A key was published before every live holder had it.
      - alert: ObliqueServfails
        expr: sum by (instance) (rate(oblique_queries_total{rcode="SERVFAIL"}[5m])) / sum by (instance) (rate(oblique_queries_total[5m])) > 0.1
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Over a tenth of queries fail.
      - alert: ObliqueTargetsFailing
        expr: sum by (instance) (rate(oblique_proxy_target_requests_total{status!~"2xx|4xx"}[5m])) / sum by (instance) (rate(oblique_proxy_target_requests_total[5m])) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Most requests to targets fail.
      - alert: ObliqueOverloaded
        expr: sum by (instance) (rate(oblique_shed_total{reason=~"overload.*|full"}[5m])) > 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Clients are being turned away for want of CPU or descriptors.
      - alert: ObliqueDescriptorsLow
        expr: process_open_fds{job=~"oblique.*"} / process_max_fds > 0.75
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Three quarters of the file descriptors are in use.
      - alert: ObliqueConfigRefused
        expr: oblique_config_loaded == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The last reload failed, and so would a restart.
      - alert: ObliqueStubUnencrypted
        expr: rate(oblique_plain_queries_total{reason="fallback"}[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: The stub has fallen back to plain DNS.
