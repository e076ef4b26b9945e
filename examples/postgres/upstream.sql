-- Run this in a PostgreSQL that has wal_level = logical.
CREATE TABLE customers (customer_id int PRIMARY KEY, country text NOT NULL);
CREATE TABLE orders (order_id serial PRIMARY KEY, customer_id int NOT NULL REFERENCES customers, total numeric(10, 2));
INSERT INTO customers VALUES (1, 'Norway'), (2, 'Chile');
INSERT INTO orders (customer_id, total) VALUES (1, 12.50), (2, 8.00), (1, 5.00);
CREATE PUBLICATION everything FOR TABLE customers, orders;
