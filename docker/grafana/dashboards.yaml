apiVersion: 1

providers:
  - name: Freshet
    type: file
    options:
      path: /etc/grafana/dashboards
