# Freshet with its demo, Prometheus, and Grafana with a dashboard over both. From the root of the repository:
#
#     FRESHET_PASSWORD=secret GRAFANA_PASSWORD=another docker compose -f docker/compose.yaml up --build
#
# Grafana is at http://localhost:3000 (user admin, and its own password). Only this machine can reach the ports.

name: freshet

x-password: &password ${FRESHET_PASSWORD:?choose a password for the user postgres}

x-grafana-password: &grafana-password ${GRAFANA_PASSWORD:?choose a password for Grafana}

services:
  freshet:
    image: freshet
    build:
      context: ..
      dockerfile: docker/Dockerfile
    command: ["--demo"]
    environment:
      FRESHET_PASSWORD: *password
      FRESHET_NODE_NAME: freshet
      # For the console, whose port only this machine can reach.
      FRESHET_ALLOW_PLAINTEXT: "true"
    ports:
      - 127.0.0.1:5477:5477
      - 127.0.0.1:8477:8477
      - 127.0.0.1:9477:9477
    volumes:
      - freshet:/var/lib/freshet
    # Time for the last checkpoint. Cutting it short loses no durable commit, but makes the next start slower.
    stop_grace_period: 1m

  prometheus:
    image: prom/prometheus:v3.5.0
    ports:
      - 127.0.0.1:9090:9090
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - prometheus:/prometheus

  # Runs once, so that Grafana needs neither the superuser nor its password.
  grafana-user:
    image: postgres:17-alpine
    depends_on:
      freshet:
        condition: service_healthy
    entrypoint: ["sh", "-c", 'psql -X -v ON_ERROR_STOP=1 -v password="$$GRAFANA_PASSWORD" -f /user.sql']
    environment:
      PGHOST: freshet
      PGPORT: "5477"
      PGUSER: postgres
      PGPASSWORD: *password
      GRAFANA_PASSWORD: *grafana-password
    volumes:
      - ./grafana/user.sql:/user.sql:ro

  grafana:
    image: grafana/grafana:12.1.0
    depends_on:
      grafana-user:
        condition: service_completed_successfully
      prometheus:
        condition: service_started
    environment:
      GRAFANA_PASSWORD: *grafana-password
      GF_SECURITY_ADMIN_PASSWORD: *grafana-password
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/freshet.json
      GF_DASHBOARDS_MIN_REFRESH_INTERVAL: 1s
    ports:
      - 127.0.0.1:3000:3000
    volumes:
      - ./grafana/datasources.yaml:/etc/grafana/provisioning/datasources/freshet.yaml:ro
      - ./grafana/dashboards.yaml:/etc/grafana/provisioning/dashboards/freshet.yaml:ro
      - ./grafana/dashboard.json:/etc/grafana/dashboards/freshet.json:ro

volumes:
  freshet:
  prometheus:
