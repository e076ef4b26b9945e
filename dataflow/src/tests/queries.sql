-- One query on each line. Their ties go by arrival.
SELECT k, g, v * 2 FROM a WHERE v > 0 OR g IS NULL
SELECT k, generate_series(1, v) FROM a UNION ALL SELECT 1, 2
-- Aggregates
SELECT count(*), count(v), sum(v), avg(v), min(v), max(g), sum(f) FROM a
SELECT g, count(*), min(f), max(v) FILTER (WHERE k > 1), bool_and(v > 0), bit_or(v) FROM a GROUP BY g
SELECT k, count(DISTINCT g), sum(DISTINCT v), sum(DISTINCT f), sum(v) FILTER (WHERE g = 'x') FROM a GROUP BY k HAVING count(*) > 1
SELECT k, string_agg(g, ',' ORDER BY g DESC), array_agg(DISTINCT v), percentile_cont(0.5) WITHIN GROUP (ORDER BY f) FROM a GROUP BY k
SELECT k, min(v), max(v), max(g) FILTER (WHERE v > 2), min(g), min(g) FILTER (WHERE v > 2), max(g) FROM a GROUP BY k
SELECT k, first(v, t), last(v, t) FROM a GROUP BY k
SELECT k, bit_and(v - 2), bit_or(DISTINCT v::bigint - 1), bit_and(v) FILTER (WHERE g = 'x'), any_value(v ORDER BY v DESC) FROM a GROUP BY k
SELECT k, any_value(CASE WHEN v > 1 THEN k END), any_value(DISTINCT g) FILTER (WHERE g = 'x') FROM a GROUP BY k
SELECT k, g, count(*) FROM a GROUP BY ROLLUP (k, g)
SELECT k, count(DISTINCT v) FILTER (WHERE g = 'x'), count(DISTINCT g), sum(DISTINCT v), avg(DISTINCT v) FILTER (WHERE f > 1) FROM a GROUP BY k
SELECT count(DISTINCT v) FILTER (WHERE g = 'x'), sum(DISTINCT v) FILTER (WHERE k < 2) FROM a
SELECT DISTINCT k, g, v FROM a
SELECT k FROM a EXCEPT ALL SELECT k FROM b
-- Joins
SELECT a.k, a.v, c.g FROM a JOIN c ON a.k = c.k
SELECT a.k, a.v, b.v FROM a LEFT JOIN b ON a.k = b.k AND a.v < b.v
SELECT k, a.g, b.v FROM a FULL JOIN b USING (k)
SELECT a.v, b.v FROM a FULL JOIN b ON a.k = b.k AND a.v > b.v + 2
SELECT x.k, x.v, y.v FROM a x JOIN a y ON x.k = y.k AND x.g = y.g
SELECT c.g, count(b.v) FROM a JOIN b ON a.k = b.k RIGHT JOIN c ON b.g = c.g GROUP BY c.g
SELECT a.v, b.v FROM a JOIN b ON a.v > b.v + 5
SELECT k, v FROM a WHERE k IN (SELECT k FROM b WHERE v > 5)
SELECT k, v FROM a WHERE v NOT IN (SELECT v FROM b WHERE k = 1)
SELECT k, v FROM a WHERE NOT EXISTS (SELECT 1 FROM c WHERE c.k = a.k AND c.v > a.v)
SELECT k, v IN (SELECT v FROM b), EXISTS (SELECT 1 FROM c WHERE c.v > a.v) FROM a
SELECT k, v FROM a WHERE v > (SELECT avg(v) FROM a)
SELECT k, f FROM a WHERE f <= (SELECT max(f) FROM b WHERE b.k = a.k)
SELECT b.g FROM a JOIN b ON a.k = b.k AND a.v >= b.v
SELECT count(*) FROM a JOIN b ON b.g < a.g
SELECT k, (SELECT count(*) FROM b WHERE b.k = a.k) FROM a
SELECT a.t, b.t FROM a JOIN b ON a.k = b.k AND b.t BETWEEN a.t - INTERVAL '1 second' AND a.t + INTERVAL '3 seconds'
SELECT a.v, b.v FROM a LEFT JOIN b ON b.v BETWEEN a.v - 1 AND 2 + a.v
SELECT a.v, b.v FROM a JOIN b ON a.v > b.v + 3
SELECT a.t, b.t FROM a FULL JOIN b ON a.k = b.k AND b.t > a.t AND b.t < a.t + INTERVAL '4 seconds'
SELECT a.t, b.v FROM a LEFT JOIN b ON a.t = b.t
SELECT a.t, a.v, b.t FROM a JOIN b ON a.k = b.k
SELECT a.t, b.t FROM a FULL JOIN b ON a.k = b.k AND a.g = b.g
SELECT a.t, b.t FROM a LEFT JOIN b ON a.k = b.k AND a.v < b.v
SELECT t, v FROM a WHERE NOT EXISTS (SELECT FROM b WHERE b.k = a.k AND b.g = a.g)
-- Top-N
SELECT * FROM (SELECT g, v, row_number() OVER (PARTITION BY g ORDER BY v) AS r FROM a) t WHERE r = 3
SELECT v FROM a ORDER BY v LIMIT 33
SELECT DISTINCT ON (k) k, v FROM a ORDER BY k, v DESC
SELECT v, k FROM a ORDER BY v DESC NULLS LAST, k LIMIT 3
SELECT v FROM a ORDER BY v LIMIT 3 OFFSET 2
SELECT v FROM a ORDER BY v OFFSET 3
SELECT v, g FROM a ORDER BY v FETCH FIRST 3 ROWS WITH TIES
SELECT v FROM a ORDER BY v DESC OFFSET 2 FETCH FIRST 2 ROWS WITH TIES
SELECT * FROM (SELECT k, v, row_number() OVER (PARTITION BY k ORDER BY v DESC) AS r FROM a) t WHERE r <= 2
SELECT * FROM (SELECT k, v, g, rank() OVER (PARTITION BY k ORDER BY v) AS r FROM a) t WHERE r <= 2
-- OVER
SELECT k, v, rank() OVER w, dense_rank() OVER w, sum(v) OVER w, max(f) OVER w, lag(v) OVER w FROM a WINDOW w AS (PARTITION BY k ORDER BY v)
SELECT t, v, lag(v, 2) OVER w, lead(v) OVER w FROM a WINDOW w AS (ORDER BY t, v)
SELECT t, v, sum(v) OVER (ORDER BY t, v ROWS BETWEEN 1 PRECEDING AND 2 FOLLOWING) FROM a
SELECT t, v, count(v) OVER (ORDER BY t, v ROWS UNBOUNDED PRECEDING), lead(v, 2) OVER (ORDER BY t, v) FROM a
SELECT t, sum(v) OVER (ORDER BY t RANGE (INTERVAL '2 seconds') PRECEDING) FROM a
SELECT v, count(*) OVER (ORDER BY v DESC RANGE BETWEEN 3 PRECEDING AND 1 PRECEDING) FROM a
SELECT v, avg(v) OVER (PARTITION BY g), cume_dist() OVER (ORDER BY v), first_value(v) OVER (ORDER BY v DESC) FROM a
SELECT t, v, first_value(v) OVER w, last_value(v) OVER w, rank() OVER w FROM a WINDOW w AS (PARTITION BY g ORDER BY t, v)
-- Failing rows
SELECT 100 / v FROM a WHERE 10 / (k + v) > 0
SELECT k, (SELECT v FROM b WHERE b.k = 1 AND b.g = 'x') FROM (SELECT 1 AS k) one
SELECT 10 / sum(v) FROM a GROUP BY k, g
SELECT v, count(*) OVER (ORDER BY v RANGE 1 PRECEDING), lead(v, 2) OVER (ORDER BY v), lag(v) OVER (ORDER BY v) FROM a
SELECT percentile_disc(0.9) WITHIN GROUP (ORDER BY g DESC), percentile_cont(0.3) WITHIN GROUP (ORDER BY v) FROM a
SELECT a.t, b.t FROM a JOIN b ON INTERVAL '1 second' < b.t - a.t AND b.t - a.t <= INTERVAL '3 seconds'
-- Extremes
SELECT k, v FROM a WHERE NOT EXISTS (SELECT FROM b WHERE b.k = a.k AND b.v > a.v) OR v <= ALL (SELECT v FROM b)
SELECT k, v, max(v) OVER (PARTITION BY k), min(g) FILTER (WHERE v > 1) OVER (PARTITION BY k) FROM a
SELECT * FROM (SELECT k, v, dense_rank() OVER (PARTITION BY k ORDER BY v DESC) AS r FROM a) ranked WHERE r <= 2
SELECT k, v, rank() OVER (PARTITION BY g ORDER BY k DESC), dense_rank() OVER (PARTITION BY g ORDER BY k DESC) FROM a
SELECT v, dense_rank() OVER (ORDER BY k, g) FROM a
SELECT k, rank() OVER () FROM a
SELECT * FROM (SELECT v, rank() OVER (ORDER BY k) AS r FROM a) q WHERE r <= 3
SELECT g, count(*) FROM (SELECT k, g FROM a EXCEPT ALL SELECT k, g FROM b) q GROUP BY g
SELECT k FROM a, generate_series(1, v::bigint - 2)
SELECT a.k, b.g FROM a LEFT JOIN (SELECT k, g FROM b WHERE v > 1) b USING (k)
-- ASOF
SELECT a.t, a.v, b.t, b.v FROM a ASOF JOIN b ON a.k = b.k AND a.t >= b.t
SELECT a.t, b.g FROM a ASOF LEFT JOIN b ON a.g = b.g AND b.t < a.t
SELECT a.v, b.v, b.f FROM a ASOF LEFT JOIN b ON a.v <= b.v
SELECT a.k, b.t FROM a ASOF JOIN (SELECT k, max(t) AS t FROM b GROUP BY k, g) b ON a.k + 1 = b.k AND a.t < b.t
-- Ties over joins and groupings
SELECT a.g, b.g FROM a JOIN b USING (k) ORDER BY a.v LIMIT 3
SELECT DISTINCT ON (k) k, g FROM (SELECT k, g, count(*) FROM a GROUP BY k, g) q
SELECT DISTINCT ON (k) k, v FROM a
SELECT a.v, b.g FROM a JOIN b USING (k) ORDER BY a.f OFFSET 2 FETCH FIRST 2 ROWS WITH TIES
SELECT a.v, rank() OVER w, lag(a.v) OVER w FROM a ASOF JOIN b ON a.t >= b.t WINDOW w AS (ORDER BY a.k)
SELECT k, g, sum(n) OVER w, lead(k) OVER w FROM (SELECT k, g, count(*) n FROM a GROUP BY k, g) q WINDOW w AS (ORDER BY n)
SELECT k, first(a.v, b.t), last(b.v, a.t) FROM a JOIN b USING (k) GROUP BY k
SELECT k, first(v, t), last(v, t) FROM (TABLE a UNION ALL TABLE b) q GROUP BY k
SELECT v, lag(g) OVER (ORDER BY v) FROM (SELECT a.v, b.g FROM a JOIN b USING (k) UNION ALL (SELECT v, g FROM a ORDER BY f DESC)) q
SELECT * FROM (SELECT k, max(v) FROM a GROUP BY k, g UNION ALL (SELECT k, v FROM b UNION ALL SELECT v, k FROM a)) q ORDER BY k LIMIT 4
SELECT v FROM (SELECT * FROM (SELECT g, v, lag(f) OVER (ORDER BY v DESC) AS l FROM a) x ORDER BY g LIMIT 3) y ORDER BY l
-- The rows of a partition repeat `b.g`.
SELECT DISTINCT ON (k) k, b.g, a.g, a.v FROM a JOIN b USING (k) ORDER BY k, a.v
SELECT * FROM (SELECT b.g || '!', a.v, rank() OVER (PARTITION BY b.k ORDER BY a.v + 1) r FROM b LEFT JOIN a USING (k)) x WHERE r <= 3
SELECT b.g, a.v FROM a, b WHERE a.f > b.f + 1 ORDER BY a.v DESC LIMIT 4 OFFSET 1
-- Parts that are there twice.
WITH n AS (SELECT k, count(*) c FROM a GROUP BY k) SELECT k FROM n WHERE c = (SELECT max(c) FROM n)
WITH n AS (SELECT k, 10 / sum(v) s FROM a GROUP BY k) SELECT x.k, y.s FROM n x JOIN n y ON x.s = y.k UNION ALL SELECT * FROM n
WITH j AS (SELECT a.k, b.v FROM a JOIN b ON a.g = b.g AND 8 / a.v > b.k), d AS (SELECT DISTINCT k, v FROM j) SELECT * FROM d UNION ALL SELECT * FROM j UNION ALL SELECT * FROM d
WITH n AS (SELECT DISTINCT v FROM a) SELECT x.v FROM n x JOIN n y ON x.v > y.v
SELECT sum(v * 1.0) FROM a UNION ALL SELECT sum(v * 1.00) FROM a
-- Operators that need no exchange between them, and some that only seem not to.
SELECT b.k, a.g, max(a.v), count(DISTINCT b.v) FROM a JOIN b ON a.k = b.k GROUP BY 1, 2
SELECT b.k, count(*) FROM a LEFT JOIN b ON a.k = b.k GROUP BY 1
SELECT a.k, count(*) FROM a FULL JOIN b ON a.k = b.k GROUP BY 1
SELECT a.g, a.k, count(*) FROM a JOIN b ON a.k = b.k GROUP BY 1, 2
SELECT k, n, rank() OVER (PARTITION BY k ORDER BY n) FROM (SELECT a.k, count(b.v) n FROM a LEFT JOIN b ON a.k = b.k GROUP BY 1) x
SELECT a.k, b.v, sum(a.v) OVER (PARTITION BY a.k) FROM a JOIN b ON a.k = b.k
