-- Alerts from sensors whose readings arrive out of order, and the spells during which a sensor ran hot.

CREATE STREAM readings (sensor text, celsius numeric(4, 1), at timestamptz) APPEND ONLY;

-- A minute is judged ten seconds after its end, and can be corrected for five minutes more.
CREATE STREAM alerts AS
SELECT sensor, window_begin(*) AS minute, round(avg(celsius), 1) AS celsius, count(*) AS readings
FROM readings
GROUP BY sensor
HAVING avg(celsius) > 80
TUMBLE(at, INTERVAL '1 minute') WATERMARK INTERVAL '10 seconds' ALLOWED LATENESS INTERVAL '5 minutes';

-- A spell is over when two minutes pass with no hot reading.
CREATE STREAM hot_spells AS
SELECT sensor, min(at) AS began, max(at) AS ended, max(celsius) AS peak
FROM readings
WHERE celsius > 80
GROUP BY sensor
SESSION(at, INTERVAL '2 minutes');

INSERT INTO readings VALUES
    ('boiler', 84.0, '2025-03-03 12:00:10Z'),
    ('boiler', 88.0, '2025-03-03 12:00:40Z'),
    ('pump',   41.5, '2025-03-03 12:00:45Z'),
    ('boiler', 81.0, '2025-03-03 12:01:30Z');

SELECT * FROM alerts ORDER BY minute;

-- A delayed reading corrects the alert.
INSERT INTO readings VALUES ('boiler', 95.0, '2025-03-03 12:00:25Z');

SELECT * FROM alerts ORDER BY minute;

-- Ten minutes on, the spell has ended and 12:00 is final. A reading for it is now late: kept and reported, not counted.
INSERT INTO readings VALUES ('boiler', 60.0, '2025-03-03 12:10:00Z');
INSERT INTO readings VALUES ('boiler', 20.0, '2025-03-03 12:00:55Z');

SELECT * FROM hot_spells;

SELECT stream, event_time, watermark FROM freshet.late_rows WHERE stream = 'alerts';

-- Everything that a follower of the alerts was told.
SELECT pg_state(xmax), * FROM alerts EMIT CHANGES FROM OFFSET 0 LIMIT 4;
