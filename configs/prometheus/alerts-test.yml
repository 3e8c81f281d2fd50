# For `promtool test rules`. Each alert must fire for the instance `bad`, and not for `good`.
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'oblique_policy_zone_failing{instance="bad",zone="a"}', values: 1x40}
      - {series: 'oblique_policy_zone_failing{instance="good",zone="a"}', values: 1x20 0x5 1x15}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="ObliquePolicyZoneFailing",alertstate="firing"})
        eval_time: 35m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'oblique_policy_zone_failing{instance="bad",zone="a"}', values: 1x30}
      - {series: 'oblique_policy_zone_rules{instance="bad",zone="a"}', values: 0x30}
      - {series: 'oblique_policy_zone_failing{instance="good",zone="stale"}', values: 1x30}
      - {series: 'oblique_policy_zone_rules{instance="good",zone="stale"}', values: 9x30}
      - {series: 'oblique_policy_zone_failing{instance="good",zone="empty"}', values: 0x30}
      - {series: 'oblique_policy_zone_rules{instance="good",zone="empty"}', values: 0x30}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="ObliquePolicyZoneMissing",alertstate="firing"})
        eval_time: 25m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'oblique_cut_off{instance="bad"}', values: 1x30}
      - {series: 'oblique_cut_off{instance="good"}', values: 0x30}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="ObliqueCutOff",alertstate="firing"})
        eval_time: 25m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'oblique_root_negative_anchor{instance="bad"}', values: 1x30}
      - {series: 'oblique_root_negative_anchor{instance="good"}', values: 0x30}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="ObliqueValidationOff",alertstate="firing"})
        eval_time: 25m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'up{job="oblique-proxy",instance="bad"}', values: 0x30}
      - {series: 'up{job="oblique-proxy",instance="good"}', values: 1x30}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="ObliqueDown",alertstate="firing"})
        eval_time: 25m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'oblique_certificate_expiry_timestamp_seconds{instance="bad"}', values: 400000x30}
      - {series: 'oblique_certificate_expiry_timestamp_seconds{instance="good"}', values: 400000x30}
      - {series: 'oblique_certificate_lifetime_seconds{instance="bad"}', values: 7776000x30}
      - {series: 'oblique_certificate_lifetime_seconds{instance="good"}', values: 576000x30}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="ObliqueCertificateExpiring",alertstate="firing"})
        eval_time: 25m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'oblique_key_expiry_timestamp_seconds{instance="bad"}', values: 0x30}
      - {series: 'oblique_key_expiry_timestamp_seconds{instance="good"}', values: 90000x30}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="ObliqueKeyOverdue",alertstate="firing"})
        eval_time: 25m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'oblique_key_generation{job="t",state="in_use",instance="bad"}', values: 1x30}
      - {series: 'oblique_key_generation{job="t",state="in_use",instance="good"}', values: 2x30}
      - {series: 'oblique_key_generation{job="t",state="latest",instance="bad"}', values: 1x30}
      - {series: 'oblique_key_generation{job="t",state="latest",instance="good"}', values: 2x30}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="ObliqueOldKeyGeneration",alertstate="firing"})
        eval_time: 25m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'oblique_key_store_up{instance="bad"}', values: 0x30}
      - {series: 'oblique_key_store_up{instance="good"}', values: 1x30}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="ObliqueKeyStoreDown",alertstate="firing"})
        eval_time: 25m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'oblique_key_records_refused_total{instance="bad"}', values: 0x9 1x20}
      - {series: 'oblique_key_records_refused_total{instance="good"}', values: 0x30}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="ObliqueKeyRecordRefused",alertstate="firing"})
        eval_time: 25m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'oblique_key_late_publications_total{instance="bad"}', values: 0x9 1x20}
      - {series: 'oblique_key_late_publications_total{instance="good"}', values: 0x30}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="ObliqueKeyPublishedLate",alertstate="firing"})
        eval_time: 25m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'oblique_queries_total{rcode="SERVFAIL",instance="bad"}', values: 0+50x30}
      - {series: 'oblique_queries_total{rcode="SERVFAIL",instance="good"}', values: 0+1x30}
      - {series: 'oblique_queries_total{rcode="NOERROR",instance="bad"}', values: 0+99x30}
      - {series: 'oblique_queries_total{rcode="NOERROR",instance="good"}', values: 0+99x30}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="ObliqueServfails",alertstate="firing"})
        eval_time: 25m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'oblique_proxy_target_requests_total{status="dns_error",instance="bad"}', values: 0+500x30}
      - {series: 'oblique_proxy_target_requests_total{status="dns_error",instance="good"}', values: 0+1x30}
      - {series: 'oblique_proxy_target_requests_total{status="2xx",instance="bad"}', values: 0+99x30}
      - {series: 'oblique_proxy_target_requests_total{status="2xx",instance="good"}', values: 0+99x30}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="ObliqueTargetsFailing",alertstate="firing"})
        eval_time: 25m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'oblique_shed_total{reason="overload_query",instance="bad"}', values: 0+600x30}
      - {series: 'oblique_shed_total{reason="overload_query",instance="good"}', values: 0x30}
      - {series: 'oblique_shed_total{reason="client_rate",instance="bad"}', values: 0x30}
      - {series: 'oblique_shed_total{reason="client_rate",instance="good"}', values: 0+600x30}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="ObliqueOverloaded",alertstate="firing"})
        eval_time: 25m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'process_open_fds{job="oblique-target",instance="bad"}', values: 80x30}
      - {series: 'process_open_fds{job="oblique-target",instance="good"}', values: 10x30}
      - {series: 'process_max_fds{job="oblique-target",instance="bad"}', values: 100x30}
      - {series: 'process_max_fds{job="oblique-target",instance="good"}', values: 100x30}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="ObliqueDescriptorsLow",alertstate="firing"})
        eval_time: 25m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'oblique_upgrade_failed{instance="bad"}', values: 1x30}
      - {series: 'oblique_upgrade_failed{instance="good"}', values: 0x30}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="ObliqueUpgradeFailed",alertstate="firing"})
        eval_time: 25m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'oblique_config_loaded{instance="bad"}', values: 0x30}
      - {series: 'oblique_config_loaded{instance="good"}', values: 1x30}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="ObliqueConfigRefused",alertstate="firing"})
        eval_time: 25m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'oblique_plain_queries_total{reason="fallback",instance="bad"}', values: 0+5x30}
      - {series: 'oblique_plain_queries_total{reason="fallback",instance="good"}', values: 0x30}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="ObliqueStubUnencrypted",alertstate="firing"})
        eval_time: 25m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'oblique_ready{instance="bad"}', values: 0x30}
      - {series: 'oblique_ready{instance="good"}', values: 1x30}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="ObliqueNotReady",alertstate="firing"})
        eval_time: 25m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'oblique_proxy_target_up{target="a",instance="bad"}', values: 0x30}
      - {series: 'oblique_proxy_target_up{target="a",instance="good"}', values: 1x30}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="ObliqueTargetDown",alertstate="firing"})
        eval_time: 25m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'oblique_handshake_failures_total{reason="signature",instance="bad"}', values: 0+50x30}
      - {series: 'oblique_handshake_failures_total{reason="protocol",instance="good"}', values: 0+50x30}
      - {series: 'oblique_handshakes_total{instance="bad"}', values: 0x30}
      - {series: 'oblique_handshakes_total{instance="good"}', values: 0+99x30}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="ObliqueHandshakesFailing",alertstate="firing"})
        eval_time: 25m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]
  # `bad` fails once an hour, `limited` is told once to wait, and `good` recovers after 20 minutes.
  - interval: 10m
    input_series:
      - {series: 'oblique_acme_failures_total{reason="validation",instance="bad"}', values: 0 3 4x5 5x5 6x5 7x5}
      - {series: 'oblique_acme_failures_total{reason="rate_limited",instance="limited"}', values: 0 1x24}
      - {series: 'oblique_acme_failures_total{reason="unreachable",instance="good"}', values: 0 3 4x23}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="ObliqueAcmeFailing",alertstate="firing"})
        eval_time: 135m
        exp_samples: [{labels: '{instance="bad"}', value: 1}, {labels: '{instance="limited"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'oblique_flood_refusals_total{instance="bad"}', values: 0+50000x30}
      - {series: 'oblique_flood_refusals_total{instance="good"}', values: 0x5 50000x25}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="ObliqueZoneFlooded",alertstate="firing"})
        eval_time: 25m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]
