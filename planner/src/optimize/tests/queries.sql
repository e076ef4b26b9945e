-- One query on each line. a, b and c are (k int, v int, g text) with NULLs and duplicates; p is the same with k unique.
SELECT * FROM a WHERE k IN (SELECT k FROM b WHERE v > 1)
SELECT * FROM a WHERE v NOT IN (SELECT v FROM b WHERE k = 1)
SELECT k, v IN (SELECT v FROM b WHERE b.k = a.k), v > ALL (SELECT v FROM c WHERE c.k < a.k) FROM a
SELECT k, v, (k, v) NOT IN (SELECT k, v FROM b) FROM a
SELECT * FROM a WHERE NOT EXISTS (SELECT 1 FROM c WHERE c.k = a.k AND c.g <> a.g) OR k IN (SELECT v + a.v FROM b)
SELECT * FROM a WHERE v > (SELECT avg(v) FROM a)
SELECT k, (SELECT count(*) + 1 FROM b WHERE b.k + 1 = a.k), (SELECT count(*) FROM b WHERE b.k < a.k OR a.k IS NULL) FROM a
SELECT k, (SELECT count(*) FROM b WHERE b.k = a.k HAVING count(*) < 2) FROM a
SELECT k, (SELECT v FROM b WHERE b.k = a.k AND b.v = a.v) FROM a
SELECT k FROM a WHERE k = 1 AND v = (SELECT v FROM b WHERE b.k = a.k)
SELECT k, (SELECT coalesce(v, a.v, 7) FROM p WHERE p.k = a.k), (SELECT a.v), (SELECT a.v FROM p WHERE p.k = a.v) FROM a
SELECT k, (SELECT v FROM b WHERE b.k = a.k ORDER BY v DESC LIMIT 1), (SELECT v FROM b WHERE b.k > a.k ORDER BY v OFFSET 1 LIMIT 1) FROM a
SELECT k, CASE WHEN v <> 0 THEN (SELECT sum(b.v / a.v) FROM b) ELSE -1 END FROM a
SELECT k, CASE WHEN v = 0 THEN false ELSE EXISTS (SELECT 1 FROM b WHERE b.v = 6 / a.v) END FROM a
SELECT CASE WHEN k > 9 THEN (SELECT v / 0 FROM b) ELSE 1 END, coalesce(1, 1 / 0), v = 0 OR 1 / v > 0 FROM a
SELECT k, ARRAY(SELECT v FROM b WHERE b.k = a.k ORDER BY v DESC) FROM a
SELECT * FROM a WHERE EXISTS (SELECT 1 FROM b WHERE b.k = a.k AND b.v IN (SELECT v FROM c WHERE c.g = a.g))
SELECT k, (SELECT max((SELECT count(*) FROM c WHERE c.k = b.k AND c.v < a.v)) FROM b WHERE b.g = a.g) FROM a
SELECT * FROM a, LATERAL (SELECT v FROM b WHERE b.k = a.k UNION SELECT a.v) t
SELECT * FROM a LEFT JOIN LATERAL (SELECT b.v + a.v AS s FROM b WHERE b.k = a.k) t ON s > 1
SELECT * FROM a, LATERAL (SELECT x.v, y.k FROM (SELECT v FROM b WHERE k = a.k) x FULL JOIN (SELECT k FROM c WHERE v < a.v) y ON x.v = y.k) t
SELECT * FROM a, LATERAL (SELECT x.v, c.k FROM (SELECT v FROM b WHERE k = a.k) x RIGHT JOIN c ON x.v = c.k + a.v) t
SELECT * FROM a, LATERAL (SELECT v, rank() OVER (ORDER BY v) FROM b WHERE b.k <= a.k) t
SELECT * FROM a, LATERAL (VALUES (a.k), (a.v)) t, generate_series(1, a.k) n
SELECT * FROM a LEFT JOIN LATERAL generate_series(1, a.k) n ON true
SELECT k, (WITH RECURSIVE r(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM r WHERE n < a.k) SELECT sum(n) FROM r) FROM a
SELECT v FROM a ORDER BY v LIMIT (SELECT min(k) FROM b)
SELECT * FROM a LEFT JOIN b ON a.k = b.k AND b.v = (SELECT max(v) FROM c WHERE c.k = a.k AND c.g = b.g)
SELECT * FROM a FULL JOIN b ON a.k = b.k AND b.v IN (SELECT v FROM c) WHERE a.v > 0 OR b.v IS NULL
VALUES (1, (SELECT max(k) FROM a)), ((SELECT min(k) FROM b), 2)
SELECT * FROM a FULL JOIN b USING (k) LEFT JOIN c ON c.k = b.v WHERE c.v > 0
SELECT * FROM a LEFT JOIN b ON a.k = b.k AND a.v = 1 AND b.v = 2 WHERE a.k IN (1, 2) AND coalesce(b.v, 0) < 3
SELECT * FROM a RIGHT JOIN b ON a.k = b.k WHERE b.k = 1 AND a.v IS NULL
SELECT * FROM a, b, c, p WHERE a.k = p.k AND b.k = p.k AND c.v = p.v AND a.v = b.k AND b.v < c.k
SELECT * FROM a, b WHERE (a.k = b.k AND a.v = 1 AND b.v = 2) OR (a.k = b.k AND a.v = 2 AND b.g = 'x')
SELECT * FROM a, b WHERE a.k = b.k AND a.v IN (SELECT v FROM c) AND NOT EXISTS (SELECT 1 FROM c WHERE c.k = b.v)
SELECT * FROM (SELECT k, count(*) n FROM a GROUP BY ROLLUP (k)) t WHERE k = 1 OR n > 2
SELECT 1 FROM (SELECT count(*) FROM a WHERE k > 9) t
SELECT * FROM (SELECT k, v, row_number() OVER (PARTITION BY k ORDER BY v DESC) r FROM a) t WHERE r <= 2 AND v > 0
SELECT * FROM (SELECT k, v, row_number() OVER (PARTITION BY k ORDER BY v) r FROM a) t WHERE r = 1
SELECT * FROM (SELECT k, v, rank() OVER (ORDER BY v) r FROM a) t WHERE 3 > r AND k > 0
SELECT * FROM (SELECT k FROM a EXCEPT ALL SELECT k FROM b) t WHERE k > 0
