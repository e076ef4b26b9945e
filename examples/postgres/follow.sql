-- Run this in Freshet, with the variable upstream set to PostgreSQL's connection string.
CREATE SUBSCRIPTION shop CONNECTION :'upstream' PUBLICATION everything;
CREATE STREAM revenue AS
  SELECT country, count(*) AS orders, sum(total) AS total FROM orders JOIN customers USING (customer_id) GROUP BY country;
