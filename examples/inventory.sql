-- Orders joined to inventory, changed in transactions, with a consumer that acts on each shortage exactly once.

CREATE TABLE inventory (sku text PRIMARY KEY, on_hand integer NOT NULL CHECK (on_hand >= 0));
CREATE STREAM orders (id bigint PRIMARY KEY, sku text NOT NULL, quantity integer NOT NULL);

-- Both sides of the join are live: a new order can cause a shortage, and a delivery can end one.
CREATE STREAM shortages AS
SELECT i.sku, sum(o.quantity) - i.on_hand AS missing
FROM orders o
JOIN inventory i ON i.sku = o.sku
GROUP BY i.sku, i.on_hand
HAVING sum(o.quantity) > i.on_hand;

-- The purchasing service's place in that stream. It survives a restart of either of them.
CREATE SUBSCRIPTION purchasing AS SELECT sku, missing FROM shortages EMIT CHANGES;
CREATE TABLE purchases (sku text, quantity bigint);

INSERT INTO inventory VALUES ('bolt', 100), ('gear', 5);
INSERT INTO orders VALUES (1, 'bolt', 60), (2, 'gear', 3), (3, 'bolt', 30);

-- Ship order 1. Between these two statements bolts are short, but nobody sees half a transaction.
BEGIN;
UPDATE inventory SET on_hand = on_hand - 60 WHERE sku = 'bolt';
DELETE FROM orders WHERE id = 1;
COMMIT;

INSERT INTO orders VALUES (4, 'gear', 6);

SELECT * FROM shortages;

-- The consumer's write and its acknowledgement commit together. After a crash it would be given the same change again.
BEGIN;
FETCH 1 FROM SUBSCRIPTION purchasing \gset
INSERT INTO purchases VALUES (:'sku', :missing);
ACK SUBSCRIPTION purchasing :stream_offset;
COMMIT;

SELECT * FROM purchases;

-- The gears arrive, and the consumer's next change says that the shortage is over.
UPDATE inventory SET on_hand = on_hand + 4 WHERE sku = 'gear';

FETCH 10 FROM SUBSCRIPTION purchasing;
