# Leave this file out if Grafana already has your Prometheus. Each dashboard lets you choose it.
apiVersion: 1
datasources:
  - name: Oblique Prometheus
    uid: oblique-prometheus
    type: prometheus
    access: proxy
    url: http://127.0.0.1:9090
