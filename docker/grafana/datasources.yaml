apiVersion: 1

datasources:
  # Grafana's own PostgreSQL source. Whoever may edit a dashboard can run SQL as this user, which user.sql makes.
  - name: Freshet
    uid: freshet
    type: grafana-postgresql-datasource
    url: freshet:5477
    user: grafana
    isDefault: true
    jsonData:
      database: postgres
      sslmode: disable
      postgresVersion: 1500
    secureJsonData:
      password: $GRAFANA_PASSWORD

  - name: Prometheus
    uid: prometheus
    type: prometheus
    access: proxy
    url: http://prometheus:9090
    jsonData:
      timeInterval: 5s
