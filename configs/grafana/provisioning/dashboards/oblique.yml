apiVersion: 1
providers:
  - name: Oblique
    folder: Oblique
    type: file
    options:
      path: /usr/share/oblique/grafana/dashboards
