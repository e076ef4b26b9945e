apiVersion: 1

datasources:
  # Grafana's own PostgreSQL source. Where others may edit dashboards, give it a user that may only SELECT.
  - name: Freshet
    uid: freshet
    type: grafana-postgresql-datasource
    url: freshet:5477
    user: postgres
    isDefault: true
    jsonData:
      database: postgres
      sslmode: disable
      postgresVersion: 1500
    secureJsonData:
      password: $FRESHET_PASSWORD

  - name: Prometheus
    uid: prometheus
    type: prometheus
    access: proxy
    url: http://prometheus:9090
    jsonData:
      timeInterval: 5s
