-- One-minute price bars from a stream of trades, and a moving average over the bars.

CREATE STREAM trades (symbol text, price numeric(10, 2), shares integer, at timestamptz) APPEND ONLY;

-- A bar appears once a trade two seconds past its end has arrived, so trades may be that far out of order.
CREATE STREAM bars AS
SELECT symbol, window_begin(*) AS minute,
       first(price, at) AS open, max(price) AS high, min(price) AS low, last(price, at) AS close,
       sum(shares) AS volume
FROM trades
GROUP BY symbol
TUMBLE(at, INTERVAL '1 minute') WATERMARK INTERVAL '2 seconds';

-- A derived stream can be built on like any other.
CREATE STREAM trend AS
SELECT symbol, minute, close,
       round(avg(close) OVER (PARTITION BY symbol ORDER BY minute ROWS 2 PRECEDING), 2) AS average_of_3
FROM bars;

INSERT INTO trades VALUES
    ('ACME', 100.00, 10, '2025-03-03 09:30:05Z'),
    ('ACME', 101.50, 25, '2025-03-03 09:30:20Z'),
    ('ACME',  99.75,  5, '2025-03-03 09:30:58Z'),
    ('ACME', 100.25, 40, '2025-03-03 09:31:10Z'),
    ('ACME', 102.00, 15, '2025-03-03 09:31:45Z'),
    ('ACME', 104.50, 30, '2025-03-03 09:32:30Z');

-- The bar of 09:32 is still open.
SELECT * FROM bars ORDER BY minute;

-- A later trade closes it. So would the end of the trading day:
ALTER STREAM trades ADVANCE TO '2025-03-03 16:00:00Z';

SELECT * FROM trend ORDER BY minute;

-- To follow it live, run this in a second psql while you insert trades:
--     SELECT * FROM trend EMIT CHANGES;
