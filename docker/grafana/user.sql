-- The user as which Grafana reads the demo. Run it with psql, and the variable `password`.
SELECT 'CREATE USER grafana' WHERE NOT EXISTS (SELECT FROM pg_roles WHERE rolname = 'grafana') \gexec
ALTER USER grafana PASSWORD :'password';
GRANT SELECT ON demo_totals, demo_sales TO grafana;
