-- A fraud pipeline whose state is bounded, and the changes that its second day asks for.

CREATE STREAM raw_payments (body jsonb) APPEND ONLY WITH (retention = '1 day');
CREATE TABLE rates (currency text PRIMARY KEY, in_euros numeric(8, 4));
INSERT INTO rates VALUES ('EUR', 1), ('USD', 0.9);

CREATE STREAM parsed WITH (retention = '1 day') AS
SELECT (body ->> 'id')::bigint AS id, body ->> 'card' AS card, (body ->> 'amount')::numeric(10, 2) AS amount,
    body ->> 'currency' AS currency, to_timestamp((body ->> 'at')::float) AS at
FROM raw_payments;

-- The sender may repeat a payment for up to an hour.
CREATE STREAM payments WITH (state_ttl = '1 hour', retention = '1 day') AS
SELECT DISTINCT ON (id) * FROM parsed;

-- Each payment keeps the rate of its own moment.
CREATE STREAM priced WITH (retention = '1 day') AS
SELECT id, card, round(amount * in_euros, 2) AS euros, at
FROM payments JOIN rates FOR SYSTEM_TIME AS OF proc_time() r USING (currency);

CREATE STREAM velocity WITH (retention = '1 day') AS
SELECT card, window_end(*), count(*) AS payments, sum(euros) AS euros
FROM priced GROUP BY card HOP(at, INTERVAL '2 minutes', INTERVAL '1 minute');

-- Its state is keyed by the window's end, and goes with the window.
CREATE STREAM top_cards WITH (retention = '1 day') AS
SELECT * FROM (
    SELECT window_end, card, euros, row_number() OVER (PARTITION BY window_end ORDER BY euros DESC) AS place FROM velocity
) AS ranked
WHERE place <= 3;

CREATE STREAM bursts WITH (retention = '1 day') AS
SELECT card, window_end AS at, 'burst' AS reason FROM velocity WHERE payments >= 3;

CREATE STREAM large WITH (retention = '1 day') AS
SELECT card, at, 'large' AS reason FROM priced WHERE euros > 5000;

CREATE STREAM alerts WITH (retention = '1 day') AS TABLE bursts UNION ALL TABLE large;

CREATE SUBSCRIPTION reviewers AS SELECT card, reason FROM alerts EMIT CHANGES;

-- The first day. Payment 2 comes twice.
INSERT INTO raw_payments VALUES
    ('{"id": 1, "card": "A", "amount": 20, "currency": "USD", "at": 1741000020}'),
    ('{"id": 2, "card": "A", "amount": 30, "currency": "USD", "at": 1741000030}'),
    ('{"id": 2, "card": "A", "amount": 30, "currency": "USD", "at": 1741000030}'),
    ('{"id": 3, "card": "B", "amount": 9000, "currency": "EUR", "at": 1741000040}'),
    ('{"id": 4, "card": "A", "amount": 50, "currency": "EUR", "at": 1741000090}');

SELECT * FROM top_cards ORDER BY window_end, place;

-- The second day: the dollar has moved, and the reviewers want to see the currency. Old payments keep their prices.
UPDATE rates SET in_euros = 0.8 WHERE currency = 'USD';

CREATE OR REPLACE STREAM priced WITH (keep_history = true) AS
SELECT id, card, round(amount * in_euros, 2) AS euros, at, currency
FROM payments JOIN rates FOR SYSTEM_TIME AS OF proc_time() r USING (currency);

-- They also lower the limit, for past payments too. The subscription gets only the difference.
CREATE OR REPLACE STREAM large AS
SELECT card, at, 'large' AS reason FROM priced WHERE euros > 40;

INSERT INTO raw_payments VALUES ('{"id": 5, "card": "C", "amount": 10, "currency": "USD", "at": 1741000150}');

SELECT id, euros, currency FROM priced ORDER BY id;

FETCH 10 FROM SUBSCRIPTION reviewers;
