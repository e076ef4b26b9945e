-- Runs at every start with --demo, so each statement must be harmless the second time.
-- Every stream forgets, so that the example runs for ever in bounded space.

CREATE TABLE IF NOT EXISTS demo_shops (id integer PRIMARY KEY, city text NOT NULL);

INSERT INTO demo_shops VALUES (1, 'Lisbon'), (2, 'Nairobi'), (3, 'Osaka'), (4, 'Quito') ON CONFLICT DO NOTHING;

CREATE STREAM IF NOT EXISTS demo_orders (
    shop integer NOT NULL,
    amount numeric(8, 2) NOT NULL,
    at timestamptz NOT NULL DEFAULT now()
) APPEND ONLY WITH (durability = 'async', retention = '10 minutes', retention_rows = 1000000);

-- A row for each shop, which changes with every order. Renaming a city corrects it.
CREATE STREAM IF NOT EXISTS demo_totals WITH (history = '1 minute') AS
SELECT s.city, t.orders, t.revenue
FROM (SELECT shop, count(*) AS orders, sum(amount) AS revenue FROM demo_orders GROUP BY shop) t
JOIN demo_shops s ON s.id = t.shop;

-- A new row for each city every five seconds.
CREATE STREAM IF NOT EXISTS demo_sales WITH (retention = '1 hour') AS
SELECT window_end(*), s.city, count(*) AS orders, sum(o.amount) AS revenue
FROM demo_orders o
JOIN demo_shops FOR SYSTEM_TIME AS OF proc_time() AS s ON s.id = o.shop
GROUP BY s.city
TUMBLE(at, INTERVAL '5 seconds');
