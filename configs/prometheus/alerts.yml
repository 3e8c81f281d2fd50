# Each runbook_url is relative to /usr/share/doc/oblique/, or to a clone of the project.
groups:
  - name: oblique
    rules:
      - alert: ObliqueDown
        expr: up{job=~"oblique.*"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The daemon does not answer scrapes.
          runbook_url: docs/on-call.md#obliquedown
      - alert: ObliqueNotReady
        expr: oblique_ready == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The daemon runs, but cannot do its job.
          runbook_url: docs/on-call.md#obliquenotready
      - alert: ObliqueCutOff
        expr: oblique_cut_off == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The target reaches no root server or forwarder.
          runbook_url: docs/on-call.md#obliquecutoff
      - alert: ObliqueValidationOff
        expr: oblique_root_negative_anchor == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A negative trust anchor at the root has switched DNSSEC off for every name.
          runbook_url: docs/on-call.md#obliquevalidationoff
      - alert: ObliqueHandshakesFailing
        expr: >-
          sum by (instance) (rate(oblique_handshake_failures_total{reason!~"closed|shed"}[5m])) > 0.05
          and sum by (instance) (rate(oblique_handshake_failures_total{reason!~"closed|shed"}[5m]))
          > 4 * sum by (instance) (rate(oblique_handshakes_total[5m]))
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Over four fifths of TLS handshakes fail.
          runbook_url: docs/on-call.md#obliquehandshakesfailing
      - alert: ObliqueCertificateExpiring
        expr: >-
          oblique_certificate_expiry_timestamp_seconds - time()
          < clamp_max(oblique_certificate_lifetime_seconds / 5, 10 * 86400)
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: A certificate is missing, or is within ten days and a fifth of its life from expiry.
          runbook_url: docs/on-call.md#obliquecertificateexpiring
      # Orders are retried at least hourly, so failures that end within half an hour raise nothing.
      # After a rate limit, the next order may wait for days, so one such failure is enough.
      - alert: ObliqueAcmeFailing
        expr: >-
          sum by (instance) (increase(oblique_acme_failures_total[90m])) > 0
          or sum by (instance) (increase(oblique_acme_failures_total{reason="rate_limited"}[6h])) > 0
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: Orders for a certificate keep failing, or have met the CA's rate limit.
          runbook_url: docs/on-call.md#obliqueacmefailing
      - alert: ObliqueKeyOverdue
        expr: time() - oblique_key_expiry_timestamp_seconds > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A key has not been replaced on schedule.
          runbook_url: docs/on-call.md#obliquekeyoverdue
      - alert: ObliqueOldKeyGeneration
        expr: oblique_key_generation{state="in_use"} < on (job) group_left max by (job) (oblique_key_generation{state="latest"})
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: This machine is on an old generation of the authority's keys.
          runbook_url: docs/on-call.md#obliqueoldkeygeneration
      - alert: ObliqueKeyStoreDown
        expr: oblique_key_store_up == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The key store is unreachable, so keys do not rotate.
          runbook_url: docs/on-call.md#obliquekeystoredown
      - alert: ObliqueKeyRecordRefused
        expr: increase(oblique_key_records_refused_total[1h]) > 0
        labels: {severity: critical}
        annotations:
          summary: The key store holds a forged or rolled-back record.
          runbook_url: docs/on-call.md#obliquekeyrecordrefused
      - alert: ObliqueKeyPublishedLate
        expr: increase(oblique_key_late_publications_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: A key was published before every live holder had it.
          runbook_url: docs/on-call.md#obliquekeypublishedlate
      - alert: ObliqueServfails
        expr: >-
          sum by (instance) (rate(oblique_queries_total{rcode="SERVFAIL"}[5m]))
          / (sum by (instance) (rate(oblique_queries_total[5m])) > 1) > 0.1
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Over a tenth of queries fail, at more than one query a second.
          runbook_url: docs/on-call.md#obliqueservfails
      - alert: ObliqueTargetDown
        expr: oblique_proxy_target_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The proxy cannot reach {{ $labels.target }}.
          runbook_url: docs/on-call.md#obliquetargetdown
      - alert: ObliqueTargetsFailing
        expr: >-
          sum by (instance, target) (rate(oblique_proxy_target_requests_total{status!~"2xx|4xx"}[5m]))
          / (sum by (instance, target) (rate(oblique_proxy_target_requests_total[5m])) > 0.1) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Most requests to {{ $labels.target }} fail.
          runbook_url: docs/on-call.md#obliquetargetsfailing
      - alert: ObliqueZoneFlooded
        expr: rate(oblique_flood_refusals_total[5m]) > 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A zone's servers time out under a flood, and its heaviest sources are limited.
          runbook_url: docs/on-call.md#obliquezoneflooded
      - alert: ObliqueOverloaded
        expr: sum by (instance) (rate(oblique_shed_total{reason=~"overload.*|full"}[5m])) > 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Clients are being turned away for want of CPU, memory or descriptors.
          runbook_url: docs/on-call.md#obliqueoverloaded
      - alert: ObliqueDescriptorsLow
        expr: process_open_fds{job=~"oblique.*"} / process_max_fds > 0.75
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Three quarters of the file descriptors are in use.
          runbook_url: docs/on-call.md#obliquedescriptorslow
      - alert: ObliqueConfigRefused
        expr: oblique_config_loaded == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The last reload failed, and so would a restart.
          runbook_url: docs/on-call.md#obliqueconfigrefused
      - alert: ObliqueUpgradeFailed
        expr: oblique_upgrade_failed == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The last upgrade failed, so the old program still runs.
          runbook_url: docs/on-call.md#obliqueupgradefailed
      - alert: ObliquePolicyZoneFailing
        expr: oblique_policy_zone_failing == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The policy zone {{ $labels.zone }} is not being kept current.
          runbook_url: docs/on-call.md#obliquepolicyzonefailing
      - alert: ObliquePolicyZoneMissing
        expr: oblique_policy_zone_failing == 1 and oblique_policy_zone_rules == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The policy zone {{ $labels.zone }} is not in force.
          runbook_url: docs/on-call.md#obliquepolicyzonemissing
      - alert: ObliqueStubUnencrypted
        expr: rate(oblique_plain_queries_total{reason="fallback"}[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: The stub has fallen back to plain DNS.
          runbook_url: docs/on-call.md#obliquestubunencrypted
