global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

# The overview dashboard groups machines by their `site` label.
scrape_configs:
  - job_name: oblique-client
    static_configs:
      - targets: ["127.0.0.1:9530"]
        labels: {site: main}
  - job_name: oblique-proxy
    static_configs:
      - targets: ["127.0.0.1:9531"]
        labels: {site: main}
  - job_name: oblique-target
    static_configs:
      - targets: ["127.0.0.1:9532"]
        labels: {site: main}
