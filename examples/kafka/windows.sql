-- Clicks come in as the topic clicks, and their counts leave as the topic clicks_by_page.
CREATE STREAM clicks (page text, at timestamptz NOT NULL DEFAULT now()) APPEND ONLY;
CREATE STREAM clicks_by_page AS
  SELECT page, count(*) AS clicks, window_end(*) FROM clicks GROUP BY page TUMBLE(at, INTERVAL '1 second');
