-- One query on each line. Changes are at most five seconds out of order, so none of these has a late row.
SELECT k, count(*), sum(v), window_begin(*) FROM a GROUP BY k TUMBLE(t, INTERVAL '4s') WATERMARK INTERVAL '6s'
SELECT count(DISTINCT v), min(v), array_agg(v ORDER BY v), window_end(*) FROM a TUMBLE(t, INTERVAL '3s') ALLOWED LATENESS INTERVAL '6s'
SELECT g, count(*), avg(f), window_begin(*) FROM a GROUP BY g HOP(t, INTERVAL '7s', INTERVAL '2s') WATERMARK INTERVAL '6s'
SELECT sum(v), window_end(*) FROM a HOP(t, INTERVAL '6s', INTERVAL '2s') WATERMARK INTERVAL '2s' ALLOWED LATENESS INTERVAL '4s'
SELECT max(v), first(v, t), last(v, t), window_end(*) FROM a HOP(t, INTERVAL '5s', INTERVAL '2s') WATERMARK INTERVAL '6s'
SELECT count(*), window_end(*) FROM a HOP(t, INTERVAL '2s', INTERVAL '3s') WATERMARK INTERVAL '6s'
SELECT k, count(*), last(v, t), window_begin(*), window_end(*) FROM a GROUP BY k SESSION(t, INTERVAL '3s') WATERMARK INTERVAL '6s'
SELECT count(DISTINCT g), window_begin(*), window_end(*) FROM a SESSION(t, INTERVAL '2s') ALLOWED LATENESS INTERVAL '6s'
SELECT count(*), window_end(*) FROM (SELECT t FROM a UNION ALL SELECT t - INTERVAL '2s' FROM b) u TUMBLE(t, INTERVAL '5s') WATERMARK INTERVAL '6s'
SELECT sum(n), window_end(*) FROM (SELECT count(*) AS n, window_begin(*) AS b FROM a TUMBLE(t, INTERVAL '2s') ALLOWED LATENESS INTERVAL '6s') w TUMBLE(b, INTERVAL '6s')
SELECT sum(n), window_end(*) FROM (SELECT count(*) AS n, window_begin(*) AS b FROM a GROUP BY k SESSION(t, INTERVAL '2s') WATERMARK INTERVAL '6s') w TUMBLE(b, INTERVAL '6s')
SELECT k, count(*), sum(v), min(g), window_end(*) FROM a GROUP BY k HOP(t, INTERVAL '45s', INTERVAL '1s') WATERMARK INTERVAL '6s'
SELECT g, sum(f), count(*), window_end(*) FROM a GROUP BY g HOP(t, INTERVAL '13s', INTERVAL '400ms') WATERMARK INTERVAL '1s' ALLOWED LATENESS INTERVAL '5s'
SELECT g, count(DISTINCT v), max(k), sum(v), window_begin(*), window_end(*) FROM a GROUP BY g SESSION(t, INTERVAL '3 seconds') WATERMARK INTERVAL '6 seconds'
SELECT * FROM (SELECT *, rank() OVER (PARTITION BY e ORDER BY n DESC) AS r FROM (SELECT k, count(*) AS n, window_end(*) AS e FROM a GROUP BY k HOP(t, INTERVAL '4s', INTERVAL '2s') WATERMARK INTERVAL '6s') w) q WHERE r <= 2
SELECT e, max(n), count(*) FROM (SELECT k, count(*) AS n, window_end(*) AS e FROM a GROUP BY k TUMBLE(t, INTERVAL '3s') ALLOWED LATENESS INTERVAL '6s') w GROUP BY e
SELECT * FROM (SELECT k, sum(v), window_end(*) AS e FROM a GROUP BY k TUMBLE(t, INTERVAL '3s') WATERMARK INTERVAL '6s') x FULL JOIN (SELECT k, count(*), window_end(*) AS e FROM b GROUP BY k TUMBLE(t, INTERVAL '3s') WATERMARK INTERVAL '6s') y USING (k, e)
SELECT k, count(DISTINCT v) FILTER (WHERE g = 'x'), sum(DISTINCT v), window_end(*) FROM a GROUP BY k HOP(t, INTERVAL '4s', INTERVAL '2s') WATERMARK INTERVAL '6s'
SELECT k, count(DISTINCT v), sum(DISTINCT v) FILTER (WHERE g = 'x'), window_end(*) FROM a GROUP BY k SESSION(t, INTERVAL '2s') WATERMARK INTERVAL '6s'
WITH n AS (SELECT k, count(*) c, window_begin(*) b FROM a GROUP BY k HOP(t, INTERVAL '4s', INTERVAL '2s') WATERMARK INTERVAL '6s') SELECT k, c FROM n JOIN (SELECT b, max(c) m FROM n GROUP BY b) x ON n.b = x.b AND c >= m
WITH n AS (SELECT k, count(*) c, window_begin(*) b FROM a GROUP BY k SESSION(t, INTERVAL '2s') WATERMARK INTERVAL '6s') SELECT k, c FROM n UNION ALL SELECT 0, sum(c)::bigint FROM n TUMBLE(b, INTERVAL '5s')
