# The demo with Prometheus and Grafana. Load the image, run `docker compose up`, and open
# http://127.0.0.1:3000. All four share the demo's network, since it listens only on loopback.
name: oblique

x-oblique: &oblique
  image: localhost/oblique:0.2.0
  pull_policy: never
  read_only: true
  cap_drop: [ALL]

services:
  demo:
    <<: *oblique
    # That puts the metrics on the ports that prometheus.yml names.
    command: [oblique, demo, --dir, /var/lib/oblique, --port-base, "9526"]
    healthcheck:
      test: [CMD, oblique, ctl, --role, client, status]
    ports: ["127.0.0.1:3000:3000", "127.0.0.1:9090:9090"]

  # It gives the dashboards something to show. Its names are the demo's own, and stay on the machine.
  load:
    <<: *oblique
    command: [oblique-loadtest, run, --server, "udp://127.0.0.1:9526", --rate, "20", --hit-ratio, 50%, --duration, 8h]
    healthcheck:
      disable: true
    network_mode: service:demo
    depends_on:
      demo: {condition: service_healthy}

  prometheus:
    image: prom/prometheus:v2.53.0
    network_mode: service:demo
    volumes: ["./prometheus:/etc/prometheus:ro,z"]

  grafana:
    image: grafana/grafana:11.1.0
    network_mode: service:demo
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /usr/share/oblique/grafana/dashboards/overview.json
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro,z
      - ./grafana/dashboards:/usr/share/oblique/grafana/dashboards:ro,z
