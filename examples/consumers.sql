-- What the consumers in java/ and python/ read. Each kind has a subscription, and so a position, of its own.

CREATE STREAM payments (id bigint, amount numeric(10, 2)) APPEND ONLY;

CREATE SUBSCRIPTION billing AS SELECT id, amount FROM payments EMIT CHANGES;
CREATE TABLE receipts (payment bigint, amount numeric(10, 2));

CREATE SUBSCRIPTION notifier AS SELECT id, amount FROM payments EMIT CHANGES;

INSERT INTO payments VALUES (1, 9.99), (2, 25.00), (3, 4.50);
