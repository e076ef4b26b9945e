-- Input
select date '20240229', date 'Feb 29, 2024', date '29-Feb-2024', date '2/29/24', date '2024.060', date 'J2460370', date '2024-02-29 12:00', date '0044-03-15 BC', date '2024/2/9', date 'epoch', date '-infinity'
select date '2023-02-29'
select date '13/13/2024'
select date 'soon'
select date '0000-01-01'
select time '4:05 pm', time '12:00 am', time '040506', time '24:00', time '23:59:60', time 'allballs', time '04:05:06.789+02', time(1) '00:00:00.96', time '2024-01-01 04:05'
select time '25:00'
select timestamptz '2024-01-01T12:00:00Z', timestamptz '2024-01-01 12:00 America/New_York', timestamptz '2024-01-01 12:00 PST', timestamptz '2024-01-01 12:00-0330', timestamptz 'Mon Jan 1 12:00:00 2024 UTC', timestamptz '20240101T120000', timestamptz 'Mon, 01 Jan 2024 12:00:00 GMT', timestamptz '2024-01-01 12:00 UTC+3'
select timestamptz '2024-01-01 12:00 Mars/Olympus'
select timestamptz '2024-01-01 12:00+16'
select timestamp '1700000000'
select timestamp '12345-01-01', timestamp '0001-01-01 BC', timestamp 'infinity', date 'today' = current_date, timestamptz 'now' = now(), date 'tomorrow' - date 'yesterday'
select interval '1 year 2 mons 3 days 04:05:06.7', interval '1-2', interval '3 4:05', interval 'P1Y2M3DT4H5M6S', interval 'P0001-02-03T04:05:06', interval '@ 1 hour ago', interval '1.5 weeks', interval '-1 day +2 hours', interval '1 decade 1 century', interval '0.5 years', interval '-1 2:03', interval '100:00', interval 'PT0.5S'
select interval '1' year, interval '1.9' hour, interval '1 2:03:04' day to minute, interval '1-2' year to month, interval '1.234' second(1), interval(0) '1.6 s', '90 minutes'::interval hour
select interval '1 day 1 day'
select interval 'fast'
select interval '3000000000 days'
select interval ''
-- Arithmetic
select d + 1, 1 + d, d - 1, d - date '2024-01-01', d + iv, d - iv, d + t, t + d, d - ts from a
select ts + iv, iv + ts, ts - iv, ts - timestamp '2000-01-01', tz - ts, t - time '12:00', t + iv, t - iv from a
select -iv, iv * 1.5, 2 * iv, iv / 7, iv + iv, justify_hours(iv), justify_days(iv * 20), justify_interval(iv) from a
select date '2024-01-31' + interval '1 month', timestamp '2024-02-29' - interval '1 year', timestamp 'infinity' + '1 day', date 'infinity' + 1
select date '2024-01-01' + '1'
select date '2024-01-01' - '2023-01-01', timestamp '2024-01-01' - '2023-01-01'
select timestamp '2024-01-01' - '1 day'
select date '2024-01-01' + 1::int8
select date '2024-01-01' + 1.5
select timestamp '2024-01-01' + 1
select timestamp 'infinity' - timestamp '2024-01-01'
select interval '1 day' / 0
select interval '1 day' / interval '1 hour'
select timestamp '2024-01-01' + interval '300000 years'
select date '2024-01-01' + 2147483647
select age(ts, timestamp '2001-04-10 01:00'), age(timestamp '2001-04-30', ts), age(tz, d), age(d, date '2024-03-31') from a
select (d, d + 2) overlaps (date '2024-01-02', date '2024-03-01'), (ts, iv) overlaps (ts, ts), (t, t) overlaps (time '00:00', interval '13 hours') from a
select d < ts, d = tz, ts < tz, t < iv, d between '2024-01-01' and '2024-02-29', d in (ts, tz), coalesce(d, ts), greatest(d, tz) from a
select ts::date, ts::time, tz::time, d::timestamptz, t::interval, iv::time, ts::timestamp(0), iv::interval(0), tz::text from a
select time '12:00'::timestamp
-- Fields
select extract(century from ts), extract(decade from ts), extract(dow from ts), extract(isodow from ts), extract(doy from ts), extract(week from ts), extract(isoyear from ts), extract(quarter from ts), extract(millennium from ts), extract(milliseconds from ts), extract(microseconds from ts), extract(epoch from ts) from a
select extract(epoch from d), extract(julian from d), extract(week from d), extract(epoch from t), extract(second from t), extract('minute' from t), extract(timezone from tz), extract(EPOCH from tz), date_part('epoch', tz), date_part('hour', d) from a
select extract(epoch from iv), extract(year from iv), extract(month from iv), extract(day from iv), extract(hour from iv), extract(second from iv), extract(quarter from iv), date_part('days', iv) from a
select extract(julian from ts) from a
select extract(hour from date '2024-01-01')
select extract(day from time '12:00')
select extract(fortnight from now())
select extract(dow from interval '1 day')
select extract(year from timestamp 'infinity'), extract(month from timestamp 'infinity'), extract(year from date '0001-01-01 BC'), isfinite(date 'infinity')
select extract(year from '2024-01-01')
select date_trunc('quarter', ts), date_trunc('week', tz), date_trunc('century', d), date_trunc('milliseconds', ts), date_trunc('hour', iv), date_trunc('year', iv), date_trunc('day', tz, 'Asia/Kolkata'), date_trunc('minute', t), date_trunc('DAY', ts) from a
select date_trunc('fortnight', now())
select date_trunc('week', interval '10 days')
select date_bin('15 minutes', ts, '2001-01-01 00:02'), date_bin('7 days', tz, '2030-01-01') from a
select date_bin('1 month', now(), now())
select date_bin('0', now(), now())
select make_date(2024, 2, 29), make_date(-44, 3, 15), make_time(1, 2, 3.5), make_timestamp(2024, 1, 1, 1, 1, 1.5), make_timestamptz(2024, 1, 1, 0, 0, 0, 'Asia/Tokyo'), make_interval(1, 2, 3, 4), make_interval(mins => 90, secs := 1.5), to_timestamp(1700000000.5), to_timestamp(-1)
select make_date(2023, 2, 29)
select to_timestamp('nan'::float8)
select to_timestamp(1e18)
-- Pictures
select to_char(ts, 'YYYY-MM-DD"T"HH24:MI:SS.MS US'), to_char(ts, 'Day, DD Mon YY HH12 am'), to_char(ts, 'FMDay FMMonth FMDDth'), to_char(d, 'IYYY-IW-ID Q DDD WW W D J CC'), to_char(tz, 'TZ OF TZH:TZM'), to_char(ts, 'MONTH dy RM Y,YYY BC SSSS FF3') from a
select to_char(iv, 'YYYY MM DD HH24:MI:SS'), to_char(t, 'HH12:MI PM'), to_char(ts, '') from a
select to_date('05 Dec 2000', 'DD Mon YYYY'), to_date('20240229', 'YYYYMMDD'), to_date('2024', 'YYYY'), to_date('1/2/69', 'MM/DD/YY'), to_date('2024-10-3', 'IYYY-IW-ID'), to_date('2024 060', 'YYYY DDD'), to_timestamp('2024-01-01 1:02:03.45 PM +02', 'YYYY-MM-DD HH:MI:SS.MS AM TZH'), to_timestamp('2024-01-01T10:00', 'YYYY-MM-DD"T"HH24:MI')
select to_date('2024-02-30', 'YYYY-MM-DD')
select to_date('abc', 'YYYY')
select to_timestamp('13', 'HH12')
-- Zones and styles
select ts at time zone 'Europe/London', tz at time zone 'EST', tz at time zone 'utc', tz at time zone interval '-08:00', d at time zone 'Asia/Tokyo', timezone('UTC+3', tz), ts at time zone 'UTC' at time zone 'Australia/Lord_Howe' from a
select now() at time zone 'Nowhere'
select '2024-01-01 12:00' at time zone 'Asia/Tokyo'
set local time zone 'America/New_York' ;; select tz, tz + '1 day', tz + '24 hours', tz::date, tz::timestamp, ts::timestamptz, date_trunc('day', tz), date_trunc('hour', tz), extract(timezone_hour from tz), to_char(tz, 'HH24 TZ OF'), to_json(tz), d < tz, array[tz], age(tz, '2024-01-01') from a
set local time zone 'America/New_York' ;; select timestamptz '2024-11-03 01:30', timestamptz '2024-03-10 02:30', timestamptz '1800-01-01', timestamptz '2100-07-01'
set local time zone 'America/New_York' ;; select generate_series(timestamptz '2024-03-09', '2024-03-11', '1 day')
set local time zone 'Asia/Kathmandu' ;; select tz, extract(timezone_minute from tz) from a
set local time zone -7 ;; select timestamptz '2024-01-01 00:00Z', current_setting('timezone')
set local time zone interval '+05:30' hour to minute ;; select timestamptz '2024-01-01 00:00Z', current_setting('TimeZone')
set local timezone = '+02' ;; select timestamptz '2024-01-01 00:00Z', current_setting('TimeZone')
set local timezone = 'europe/paris' ;; show timezone
set local timezone = 'CET-1CEST,M3.5.0,M10.5.0/3' ;; select timestamptz '2024-07-01 00:00Z'
set local timezone = 'Nowhere'
set local datestyle = 'SQL, DMY' ;; select d, ts, tz, date '01/02/2024', d::text, iv from a
set local datestyle = 'Postgres, MDY' ;; select d, ts, tz, to_json(ts) from a
set local datestyle = German ;; select d, ts, tz, current_setting('datestyle') from a
set local datestyle = ymd ;; select date '01/02/03', current_setting('datestyle')
set local datestyle = 'nope'
select current_date = now()::date, localtimestamp = now()::timestamp, current_timestamp = transaction_timestamp(), clock_timestamp() >= now(), localtime(0) is null, age(current_date)
select current_date, current_timestamp, localtime, localtimestamp(2), current_user, session_user, user, current_schema, current_catalog, current_role from nothing
