-- Nexmark's queries. "-- q5: title" starts one, in Freshet's dialect, and other engines run the same text, with
-- functions respelled, unless "-- flink" or "-- duckdb" gives their own. Where ties or the clock leave the answer open,
-- "-- check" selects the part of `result` that is determined. The first column checked is an integer in large results.

-- q0: pass through
SELECT auction, bidder, price, date_time, extra FROM bid

-- q1: convert currency
SELECT auction, bidder, 0.908 * price AS price, date_time, extra FROM bid

-- q2: filter
SELECT auction, price FROM bid WHERE mod(auction, 123) = 0

-- q3: local sellers
SELECT a.id, p.name, p.city, p.state
FROM auction a JOIN person p ON a.seller = p.id
WHERE a.category = 10 AND p.state IN ('or', 'id', 'ca')

-- q4: mean price by category
SELECT category, avg(winning) AS mean_price
FROM (
    SELECT a.category, max(b.price) AS winning
    FROM auction a JOIN bid b ON a.id = b.auction
    WHERE b.date_time BETWEEN a.date_time AND a.expires
    GROUP BY a.id, a.category
) w
GROUP BY category

-- q5: hot items
WITH counts AS (
    SELECT auction, count(*) AS num, window_begin(*) AS opens FROM bid GROUP BY auction
    HOP(date_time, INTERVAL '10 seconds', INTERVAL '2 seconds') WATERMARK INTERVAL '4 seconds'
)
SELECT c.auction, c.num
FROM counts c JOIN (SELECT opens, max(num) AS most FROM counts GROUP BY opens) m ON c.opens = m.opens AND c.num >= m.most
-- flink
WITH counts AS (
    SELECT auction, count(*) AS num, window_start, window_end
    FROM TABLE(HOP(TABLE bid, DESCRIPTOR(date_time), INTERVAL '2' SECOND, INTERVAL '10' SECOND))
    GROUP BY auction, window_start, window_end
)
SELECT c.auction, c.num
FROM counts c JOIN (SELECT window_start, window_end, max(num) AS most FROM counts GROUP BY window_start, window_end) m
    ON c.window_start = m.window_start AND c.window_end = m.window_end AND c.num >= m.most
-- duckdb
WITH counts AS (
    SELECT auction, count(*) AS num, epoch_ms(date_time) // 2000 - back AS opens FROM bid, range(5) r(back) GROUP BY ALL
)
SELECT auction, num FROM counts QUALIFY num = max(num) OVER (PARTITION BY opens)

-- q6: mean price by seller
SELECT seller,
    avg(price) OVER (PARTITION BY seller ORDER BY date_time, id ROWS BETWEEN 9 PRECEDING AND CURRENT ROW) AS mean_price
FROM (
    SELECT a.id, a.seller, b.price, b.date_time,
        row_number() OVER (PARTITION BY a.id, a.seller ORDER BY b.price DESC, b.date_time) AS place
    FROM auction a JOIN bid b ON a.id = b.auction
    WHERE b.date_time BETWEEN a.date_time AND a.expires
) w
WHERE place <= 1
-- flink
SELECT seller,
    avg(price) OVER (PARTITION BY seller ORDER BY date_time ROWS BETWEEN 9 PRECEDING AND CURRENT ROW) AS mean_price
FROM (
    SELECT a.id, a.seller, b.price, b.date_time,
        row_number() OVER (PARTITION BY a.id, a.seller ORDER BY b.price DESC, b.date_time) AS place
    FROM auction a JOIN bid b ON a.id = b.auction
    WHERE b.date_time BETWEEN a.date_time AND a.expires
) w
WHERE place <= 1

-- q7: highest bid
SELECT b.auction, b.price, b.bidder, b.date_time, b.extra
FROM bid b JOIN (
    SELECT max(price) AS highest, window_end(*) AS closes FROM bid
    TUMBLE(date_time, INTERVAL '10 seconds') WATERMARK INTERVAL '4 seconds'
) m ON b.price = m.highest
WHERE b.date_time BETWEEN m.closes - INTERVAL '10 seconds' AND m.closes
-- flink
SELECT b.auction, b.price, b.bidder, b.date_time, b.extra
FROM bid b JOIN (
    SELECT max(price) AS highest, window_end AS closes
    FROM TABLE(TUMBLE(TABLE bid, DESCRIPTOR(date_time), INTERVAL '10' SECOND)) GROUP BY window_start, window_end
) m ON b.price = m.highest
WHERE b.date_time BETWEEN m.closes - INTERVAL '10' SECOND AND m.closes
-- duckdb
SELECT b.auction, b.price, b.bidder, b.date_time, b.extra
FROM bid b JOIN (
    SELECT max(price) AS highest, time_bucket(INTERVAL '10 seconds', date_time) + INTERVAL '10 seconds' AS closes
    FROM bid GROUP BY closes
) m ON b.price = m.highest
WHERE b.date_time BETWEEN m.closes - INTERVAL '10 seconds' AND m.closes

-- q8: new sellers
SELECT p.id, p.name, p.opens
FROM (
    SELECT id, name, window_begin(*) AS opens FROM person GROUP BY id, name
    TUMBLE(date_time, INTERVAL '10 seconds') WATERMARK INTERVAL '4 seconds'
) p JOIN (
    SELECT seller, window_begin(*) AS opens FROM auction GROUP BY seller
    TUMBLE(date_time, INTERVAL '10 seconds') WATERMARK INTERVAL '4 seconds'
) a ON p.id = a.seller AND p.opens = a.opens
-- flink
SELECT p.id, p.name, p.window_start
FROM (
    SELECT id, name, window_start, window_end
    FROM TABLE(TUMBLE(TABLE person, DESCRIPTOR(date_time), INTERVAL '10' SECOND))
    GROUP BY id, name, window_start, window_end
) p JOIN (
    SELECT seller, window_start, window_end
    FROM TABLE(TUMBLE(TABLE auction, DESCRIPTOR(date_time), INTERVAL '10' SECOND))
    GROUP BY seller, window_start, window_end
) a ON p.id = a.seller AND p.window_start = a.window_start AND p.window_end = a.window_end
-- duckdb
SELECT p.id, p.name, p.opens
FROM (SELECT DISTINCT id, name, time_bucket(INTERVAL '10 seconds', date_time) AS opens FROM person) p
JOIN (SELECT DISTINCT seller, time_bucket(INTERVAL '10 seconds', date_time) AS opens FROM auction) a
    ON p.id = a.seller AND p.opens = a.opens

-- q9: winning bids
SELECT id, item_name, description, initial_bid, reserve, date_time, expires, seller, category, extra,
    auction, bidder, price, bid_time, bid_extra
FROM (
    SELECT a.*, b.auction, b.bidder, b.price, b.date_time AS bid_time, b.extra AS bid_extra,
        row_number() OVER (PARTITION BY a.id ORDER BY b.price DESC, b.date_time) AS place
    FROM auction a JOIN bid b ON a.id = b.auction
    WHERE b.date_time BETWEEN a.date_time AND a.expires
) w
WHERE place <= 1
-- check
SELECT id, item_name, expires, seller, auction, price, bid_time FROM result

-- q10: format for a log
SELECT auction, bidder, price, date_time, extra,
    to_char(date_time, 'YYYY-MM-DD') AS bid_day, to_char(date_time, 'HH24:MI') AS bid_minute
FROM bid

-- q11: user sessions
SELECT bidder, count(*) AS bids, window_begin(*) AS opens, window_end(*) AS closes FROM bid GROUP BY bidder
SESSION(date_time, INTERVAL '10 seconds') WATERMARK INTERVAL '4 seconds'
-- flink
SELECT bidder, count(*) AS bids,
    SESSION_START(date_time, INTERVAL '10' SECOND) AS opens, SESSION_END(date_time, INTERVAL '10' SECOND) AS closes
FROM bid GROUP BY bidder, SESSION(date_time, INTERVAL '10' SECOND)
-- duckdb
WITH marked AS (
    SELECT bidder, date_time,
        coalesce(date_time - lag(date_time) OVER (PARTITION BY bidder ORDER BY date_time) >= INTERVAL '10 seconds', true)
            AS is_first
    FROM bid
), numbered AS (
    SELECT *, sum(is_first::int) OVER (PARTITION BY bidder ORDER BY date_time) AS number FROM marked
)
SELECT bidder, count(*) AS bids, min(date_time) AS opens, max(date_time) + INTERVAL '10 seconds' AS closes
FROM numbered GROUP BY bidder, number

-- q12: processing-time windows
SELECT bidder, count(*) AS bids, window_begin(*) AS opens, window_end(*) AS closes FROM bid GROUP BY bidder
TUMBLE(proc_time(), INTERVAL '10 seconds')
-- flink
WITH stamped AS (SELECT bidder, PROCTIME() AS seen FROM bid)
SELECT bidder, count(*) AS bids, window_start, window_end
FROM TABLE(TUMBLE(TABLE stamped, DESCRIPTOR(seen), INTERVAL '10' SECOND)) GROUP BY bidder, window_start, window_end
-- duckdb
SELECT bidder, count(*) AS bids FROM bid GROUP BY bidder
-- check
SELECT bidder, sum(bids)::bigint AS bids FROM result GROUP BY bidder

-- q13: side input, as a plain join
SELECT b.auction, b.bidder, b.price, b.date_time, s.label FROM bid b JOIN side_input s ON mod(b.auction, 10000) = s.id

-- q14: calculation
SELECT auction, bidder, 0.908 * price AS price,
    CASE
        WHEN extract(HOUR FROM date_time) BETWEEN 8 AND 18 THEN 'day'
        WHEN extract(HOUR FROM date_time) <= 6 OR extract(HOUR FROM date_time) >= 20 THEN 'night'
        ELSE 'other'
    END AS time_of_day,
    date_time, extra, char_length(extra) - char_length(replace(extra, 'c', '')) AS letters
FROM bid
WHERE 0.908 * price > 1000000 AND 0.908 * price < 50000000

-- q15: bidding report
SELECT to_char(date_time, 'YYYY-MM-DD') AS bid_day,
    count(*) AS bids,
    count(*) FILTER (WHERE price < 10000) AS low_bids,
    count(*) FILTER (WHERE price >= 10000 AND price < 1000000) AS middle_bids,
    count(*) FILTER (WHERE price >= 1000000) AS high_bids,
    count(DISTINCT bidder) AS bidders,
    count(DISTINCT bidder) FILTER (WHERE price < 10000) AS low_bidders,
    count(DISTINCT bidder) FILTER (WHERE price >= 10000 AND price < 1000000) AS middle_bidders,
    count(DISTINCT bidder) FILTER (WHERE price >= 1000000) AS high_bidders,
    count(DISTINCT auction) AS auctions,
    count(DISTINCT auction) FILTER (WHERE price < 10000) AS low_auctions,
    count(DISTINCT auction) FILTER (WHERE price >= 10000 AND price < 1000000) AS middle_auctions,
    count(DISTINCT auction) FILTER (WHERE price >= 1000000) AS high_auctions
FROM bid GROUP BY to_char(date_time, 'YYYY-MM-DD')

-- q16: channel report
SELECT channel, to_char(date_time, 'YYYY-MM-DD') AS bid_day, max(to_char(date_time, 'HH24:MI')) AS last_minute,
    count(*) AS bids,
    count(*) FILTER (WHERE price < 10000) AS low_bids,
    count(*) FILTER (WHERE price >= 10000 AND price < 1000000) AS middle_bids,
    count(*) FILTER (WHERE price >= 1000000) AS high_bids,
    count(DISTINCT bidder) AS bidders,
    count(DISTINCT bidder) FILTER (WHERE price < 10000) AS low_bidders,
    count(DISTINCT bidder) FILTER (WHERE price >= 10000 AND price < 1000000) AS middle_bidders,
    count(DISTINCT bidder) FILTER (WHERE price >= 1000000) AS high_bidders,
    count(DISTINCT auction) AS auctions,
    count(DISTINCT auction) FILTER (WHERE price < 10000) AS low_auctions,
    count(DISTINCT auction) FILTER (WHERE price >= 10000 AND price < 1000000) AS middle_auctions,
    count(DISTINCT auction) FILTER (WHERE price >= 1000000) AS high_auctions
FROM bid GROUP BY channel, to_char(date_time, 'YYYY-MM-DD')

-- q17: auction report
SELECT auction, to_char(date_time, 'YYYY-MM-DD') AS bid_day,
    count(*) AS bids,
    count(*) FILTER (WHERE price < 10000) AS low_bids,
    count(*) FILTER (WHERE price >= 10000 AND price < 1000000) AS middle_bids,
    count(*) FILTER (WHERE price >= 1000000) AS high_bids,
    min(price) AS lowest, max(price) AS highest, avg(price) AS mean_price, sum(price) AS total
FROM bid GROUP BY auction, to_char(date_time, 'YYYY-MM-DD')

-- q18: last bid
SELECT auction, bidder, price, channel, url, date_time, extra
FROM (SELECT *, row_number() OVER (PARTITION BY bidder, auction ORDER BY date_time DESC) AS place FROM bid) b
WHERE place <= 1
-- check
SELECT auction, bidder, date_time FROM result

-- q19: top ten bids
SELECT * FROM (SELECT *, row_number() OVER (PARTITION BY auction ORDER BY price DESC) AS place FROM bid) b
WHERE place <= 10
-- check
SELECT auction, price, place FROM result

-- q20: bids with their auction
SELECT b.auction, b.bidder, b.price, b.channel, b.url, b.date_time AS bid_time, b.extra AS bid_extra,
    a.item_name, a.description, a.initial_bid, a.reserve, a.date_time, a.expires, a.seller, a.category, a.extra
FROM bid b JOIN auction a ON b.auction = a.id
WHERE a.category = 10

-- q21: channel ids
SELECT auction, bidder, price, channel,
    CASE lower(channel)
        WHEN 'apple' THEN '0' WHEN 'google' THEN '1' WHEN 'facebook' THEN '2' WHEN 'baidu' THEN '3'
        ELSE substring(url FROM '(?:&|^)channel_id=([^&]*)')
    END AS channel_id
FROM bid
WHERE substring(url FROM '(?:&|^)channel_id=([^&]*)') IS NOT NULL
    OR lower(channel) IN ('apple', 'google', 'facebook', 'baidu')

-- q22: URL directories
SELECT auction, bidder, price, channel,
    split_part(url, '/', 4) AS dir1, split_part(url, '/', 5) AS dir2, split_part(url, '/', 6) AS dir3
FROM bid
