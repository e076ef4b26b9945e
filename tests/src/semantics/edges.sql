-- Edges of typing, naming and syntax, most of them errors
select 1e300::float8, 1e100::float8 > 1e50, 1::float8 < 1e308, 2::float8 * 1e-300, 1e-25, 1e-25 + 1, coalesce(null::float8, -1e300), array[1e300]::float8[], 1e-30::real
update a set f = 7e+40, r = 1e-30 where id = 1 returning f, r
insert into a (id, f) values (8, 1e300), (9, 1e-300) returning f
select regexp_match('1.5', '\d+|\d+\.\d+'), regexp_replace('foobar x', '(?:foo|x|foobar)', '-', 'g'), regexp_match('ab', '(|a|ab)'), 'a|b' ~ '^a[|]b$'
select json_agg(row_to_json(q) order by k), json_agg(row(k) order by k), json_agg(ar order by id) from q, a where id = 1
select p.k, json_agg(q) from p left join q using (k) group by 1
select k from q order by k fetch first (2) rows only
select date_trunc('day', ts) d, count(*) from a group by date_trunc('day', ts) order by date_trunc('day', ts)
select extract(year from d)::int, count(*) from a group by extract(year from d)
select k in (1, 2), count(*) from a group by k in (1, 2)
select k between 1 and 2, count(*) from a group by k between 1 and 2
select k > 1 and o and s > 0 from a group by k > 1 and o, s
select v || 'a', count(*) from a group by v
select k + 0.5, k::text from a group by k
select n::float8 from a group by n::float8 order by 1
select (select g from q where q.k = p.k) z, count(*) from p group by 1
select (select g from q where q.k = p.k) z, count(*) from p group by (select g from q where q.k = p.k)
select distinct (select g from q where q.k = p.k) from p order by (select g from q where q.k = p.k)
select distinct v from a order by v
select distinct on (v) v::text from a order by v
select nullif(k, 1) from a group by nullif(k, 1)
select case k when 1 then 'a' else 'b' end from a group by k
select nullif((random() * 0)::int, 0)
select k, count(*) from p group by k having k > 1 order by count(*), 1
select max(k) from a having max(k) > 100
select count(*) from a where false group by k
select sum(b) from (values (9223372036854775807), (9223372036854775807)) v(b)
select avg(b) from (values (9223372036854775807), (9223372036854775806)) v(b)
select sum(f) from (values (1e308::float8), (1e308)) v(f)
select sum(r), avg(r) from (values (0.1::real), (0.2), (0.3)) v(r)
select stddev(f), variance(f) from a
select sum(n), avg(n), max(n), min(n) from (values ('NaN'::numeric), (1)) v(n)
select max(f), min(f), sum(f) from (values ('NaN'::float8), (1), ('-inf')) v(f)
select 12345678901234567890.123456789012345678 + 1
select power(1.05, 30), exp(10.0), ln(0.5), sqrt(1e20), 1.1 ^ 100, power(2.0, 0.5), power(2.0, -3), log(2.0)
select 2 ^ 1024
select cast('1e-50' as numeric)
select 5 / 2 * 2.0, 5 // 2
select 5 !
select 1 == 1
select 'a' + 'b'
select - 'a'
select '1' + '2'
select '1.5' + 1.0, '1' * 2::float8, abs('1'), round('1.5'), length('abc'), sqrt('4')
select round('1.55', 1)
select date '2024-01-01' + '1 day'::text
select x + 1 from a
select v = 1 from a
select d = '2024-02-29', ts > '2024-01-01', o = 't', u = '00000000-0000-0000-0000-000000000000', iv > '1 day', j = '"text"', ar = '{}' from a
select d = x from a
select d = 20240101 from a
select o = 1 from a
select lower(k) from a
select substr(x, b) from a
select substr(x, s), left(x, 1::int2), round(n, s), repeat(x, k) from a
select round(n, b) from a
select concat()
select trim(k) from a
select k::text like '1%', n::text, f::varchar(3), o::text, o::varchar, iv::char(5), j::text, ar::text, u::varchar, y::text from a
select x::int from a
select 'abc'::text::uuid
select '1'::varchar::int, ' t'::text::bool, '1 day'::text::interval, '{1}'::text::int[], '[1]'::varchar::jsonb, '12 '::char(4)::int
select true::numeric
select 1.5::bool
select now()::int
select interval '1 day'::date
select '\x01'::bytea::int
select 65::"char", 'A'::"char"::int, 'é'::"char", '\303'::"char"::int
select array[1]::int
select 1::int[]
select cast(null as int), null::text[], null + 1, null || null, null = null, -null::int
select null + null
select int4 '1', float8 '1.5', text 'a', varchar(1) 'ab', numeric(3,1) '1.25', bool 't', json '{}', uuid '00000000000000000000000000000000'
select 1::decimal, 1::dec(5,2), 1::float(10), 'a'::character varying(2), 'a'::nchar(2), '12:00'::time without time zone, 1::integer, '{1}'::integer array
select 1::serial
select (1)::text, (k)::text, k::int::text, -k, (-k)::text, (select 1), (select k), k is null, case when true then k end, case when true then 1 else k end, array[k], ar[1], coalesce(k), not o, cast(1 + 1 as int), x collate "C", x like 'a', interval '1' day, true, true::int, 'a'::text, k::numeric(5,1), exists (select), k in (select 1), trim(x), now() at time zone 'utc' from a where false
select sum(k)::int, count(*) + 1, (count(*)), avg(k) over () from a where false group by k
select * from (values (1, 2)) v(a)
select * from (select 1 a, 2 a) v
select a from (select 1 a, 2 a) v
select 1 a, 2 a order by a
select a.* from a where id = 1
select q.*, p.* from q, p where false
select generate_series(2147483646, 2147483647), generate_series(1::int8, 2)
select generate_series(1::int2, 2::int2)
select generate_series(1.0::float8, 2)
select generate_series('2024-01-01', '2024-01-02', interval '1 day')
select generate_series(null, 2)
select sum(x) from unnest(array[1, 2]) x
select x.* from unnest(array[1]) x
select unnest from unnest(array[1])
select t.key from jsonb_each('{"a":1}') t
select key, count(*) from a, jsonb_object_keys(j) key where jsonb_typeof(j) = 'object' group by key
select string_agg(k, ',') from a
select string_agg(x) from a
select count(k, s) from a
select count(1), count(all k), count('a') from a
select lag(k, 1, 'a') over () from a
select lag(k, 1::int8) over () from a
select first_value(k) ignore nulls over () from a
select row_number() from a
select sum(k) over w from a window w as (), w as ()
select (select count(*) from q where q.k = max(p.k)) from p
select (select max(p.k) from q limit 1) from p
select * from p where k in (select k, g from q)
select * from p where k in (select g from q)
select * from p where k in ()
select * from p where (k) = any (array(select k from q))
select * from p where k = any ((select array[1, 2])::int[])
select * from p where k = any (select array[1, 2])
select * from p where g = any (string_to_array('x,y', ','))
select * from p where null
select * from p where 't'
select * from p where k is true
select * from p order by null
select * from p group by true
select k from p union select k from q order by p.k
select k from q order by k limit 1 union select 1
select 1 union all select 2 limit 1
select 1 limit '1'
select 1 limit 'a'
select 1 limit true
select 1 limit k
select
select from q where k = 1
select distinct from q
select 1 where false
select 1 from q q1 join q q2 on q1.k = q3.k, q q3
select length(x), upper(x) = lower(x), x < 'b', x between 'a' and 'z' from a
select 'a' 'b'
select 1a
select 0x10
select "a""b" from (select 1 "a""b") x
select 1 as aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa
select é from (select 1 é, 2 É, 3 a$b) x
select time, date, text, timestamp, interval, position, name, value, key, count, row, rows, range, filter, over, first, set, values from (select 1 as time, 1 as date, 1 as text, 1 as timestamp, 1 as interval, 1 as position, 1 as name, 1 as value, 1 as key, 1 as count, 1 as row, 1 as rows, 1 as range, 1 as filter, 1 as over, 1 as first, 1 as set, 1 as values) x
select extract, trim, substring, exists, escape, at, zone, search, cycle, conflict, operator, grouping, update, delete, insert, between, unknown, cube from (select 1 as extract, 1 as trim, 1 as substring, 1 as exists, 1 as escape, 1 as at, 1 as zone, 1 as search, 1 as cycle, 1 as conflict, 1 as operator, 1 as grouping, 1 as update, 1 as delete, 1 as insert, 1 as between, 1 as unknown, 1 as cube) x
select k from q where k<-1 or k<>-1 or k!=+1
select 2^-1, 1<-1, 3-+-1, 1+-2, 5%-3
select ~1 + 1, -1 ^ 2, not 1 = 2, 1 + 1 is null, 'a' || 'b' like 'ab', 1 < 2 is true, 1 in (1) = true, - 1::int2
select true = not false
select 1 is null is null
select 1 = any (array[1]) = true
select mod(5.5::float8, 2)
select date(ts), "timestamp"(d), timestamptz(d), "time"(ts), "numeric"(k), bool(1), name('a'), "varchar"(x) from a
select to_char(d, 'Mon'), to_char(1, '9'), to_char(1::int2, '9'), to_char(1::real, '9.9') from a
select to_char(1994, 'RN'), to_char(1234.5, '9.9EEEE')
select random() < 1, pg_sleep(0)
select current_setting('nope')
select current_setting('nope', true), set_config('my.a', 'b', true), current_setting('my.a')
select pg_size_pretty(123456789::int8), pg_size_pretty(1024.5), pg_size_bytes('1 MB')
select array_to_string(array[1.50, null], ',', ''), array[1, 2] < array[1, 2, 0], array[null::int] = array[null::int], array['b'] > array['a', 'z']
select '[1,2]'::json -> 1::int8
select '{"a":1}' -> 'a'
select '{"a":1}'::jsonb ->> 'a' = '1', '{"a":1}'::jsonb -> 'a' = '1', ('{"a":1}'::jsonb ->> 'a')::int + 1, '{"a":1}'::jsonb -> 'a' is null
select '1e400'::jsonb is null, '123456789012345678901234567890123456789012345.5'::jsonb
select '"\ud83d"'::jsonb
select '{"a":1}'::jsonb @> '{"a":1.0}', '[[1]]'::jsonb @> '[1]', '1.0'::jsonb = '1', '[]'::jsonb < 'null', 'true'::jsonb > '5'
select distinct '{}'::json
select 1 from a order by j::json
select jsonb_agg(distinct k), jsonb_object_agg('a', k order by id) from a
select interval '1 day' = '1 day'::text
select interval '1 mon' * 1.5, interval '1 year' / 7, interval '1 day' * -0.333, interval '178000000 years', -interval '1 mon -1 day 1 sec'
select interval '2562047788 hours', interval '1 second' * 1e12
select interval '1 second' * 1e14
select interval 'infinity'
select interval '1' day * 2, 3 * interval '1' hour, '1 day'::interval + '1 hour', (1 || ' days')::interval
select interval 1 day
select extract(epoch from interval '1 year 1 mon'), extract(millennium from interval '2000 years'), extract(microseconds from interval '1.5s')
select date '5874897-12-31', date '4714-11-24 BC'
select timestamp '2024-01-01 23:59:60', timestamp '2024-1-1 1:2', timestamp 'January 8 04:05:06 1999 PST', timestamp '1999-01-08 4:05 PM', timestamp '2024-01-01 12:00:00,5'
select timestamptz '2024-07-01 12:00 CEST', timestamptz '2024-07-01 12:00 IST', timestamptz '2024-07-01 12:00 MSK', timestamptz '2024-07-01 12:00 BRT', timestamptz '2024-07-01 12:00 WAT', timestamptz '2024-07-01 12:00 ICT', timestamptz '2024-07-01 12:00 PKT', timestamptz '2024-07-01 12:00 AKST'
select timestamptz '2024-07-01 12:00 NPT'
select timestamptz '2024-07-01 12:00Z' at time zone 'EST5EDT', timestamptz '2024-07-01 12:00Z' at time zone 'Etc/GMT+5', timestamptz '2024-07-01 12:00Z' at time zone 'CET', timestamptz '2024-07-01 12:00Z' at time zone '-3', timestamptz '2024-07-01 12:00Z' at time zone 'US/Pacific'
select timeofday() > '', statement_timestamp() >= now(), date_part('timezone', now())
select now() - now(), now()::date - current_date, age(now(), now())
-- Order of evaluation, and words that are keywords elsewhere
select 1 from a where k = 1 order by 1 fetch first 1 row only for update
insert into a (id, ar) values (9, array[1]) on conflict (id) do update set k = excluded.ar[1], s = a.ar[2] returning k
select ar[1], ar[ar[1]], array[ar[1]] from a
select set, k from (select 1 as set, 2 k) x where k = (array[2])[1]
create table w (set int[], b int[]) ;; select 1 from w order by set[1], b[1]
create table w (search int, cycle int) ;; insert into w (search, cycle) values (1, 2) returning (search) cycle
create table xmlish (a int) ;; insert into xmlish (a) values (1) returning a
select * from p left join q using (k) left join a using (k) where false
select count(*) from p join q on p.k = q.k natural join nothing
select count(*) from p cross join q join a on a.id = q.k
select 1 as into
select q.k from q join (select 1 k) x using (k) union select 2
with c as (select 7 k) insert into q (k) select k from c returning k
select 1 except (select 1 into z)
select length(current_user) > 0, pg_typeof(current_user)
select id from a where (id, k) > (1, 1) order by id
select count(*) from a where ts >= date '2024-01-01' and ts < date '2024-01-01' + 1
select array(select v from a where id = 1) = array['ab']
select array_agg(v) = '{ab}', array_agg(v) @> array['ab']::varchar[] from a where id = 1
create table w (v int[][])
create index on p using hash (k)
create sequence s ;; select case when k > 1 then nextval('s') end from q order by 1
create sequence s ;; select nextval('s') n from q limit 2 ;; select currval('s')
select 10 / (k - 3) from q limit 1
select 10 / (k - 3) from q where k <> 3
select * from (select 10 / (k - 3) z, k from q) s where k = 1
select * from (select k from q where k <> 3) s where 10 / (k - 3) < 0
select x::int from (values ('1'), ('a')) v(x) where x ~ '^\d+$'
select 1 from (values ('1'), ('a')) v(x) where x ~ '^\d+$' and x::int > 0
select 1 from (values ('1'), ('a')) v(x) where x = 'a' or x::int > 0
select 1 from (values ('1'), ('a')) v(x) join q on x ~ '^\d+$' and x::int = q.k
select k, 10 / count(w) from p group by k having count(w) > 0
select 10 / w from p join q using (k) where false
select 10 / p.w from p join q using (k)
select p.k from p join q using (k) where 10 / p.w > 0
select nullif(w, 0), 10 / nullif(w, 0), case when w <> 0 then 10 / w end from p
select k from q where k not in (1, 2) or 1 / (k - k) is null
select max(10 / (k - 3)) from q where k < 3
select count(*) from (select distinct f from (values (0::float8), ('-0'), ('nan'), ('nan')) v(f)) d
select n from (values (1.0), (1.00)) v(n) group by n
select max(n), min(n) from (values (1.0), (1.00)) v(n)
select c, count(*) from (values ('a'::bpchar), ('a  ')) v(c) group by c
select sum(iv), avg(iv) from (values (interval '1 mon'), ('1 day'), ('1 sec')) v(iv)
create sequence s ;; select nextval('s') + k, g from q order by k desc limit 3
create sequence s ;; select nextval('s') n from q order by n desc
-- The clauses of one ALTER run in PostgreSQL's order, and read the rows as they were
alter table p alter k type numeric using w / 4.0, alter w type text using k::text ;; select * from p
alter table p add check (z < w or w <= 0), add column z int default 0, drop column g ;; select * from p
alter table p add column z varchar(3) default 'abc' ;; alter table p alter z type text, alter g type varchar ;; select * from p
alter table p alter k type bigint, alter k type text
create view by_key as select id, x from a group by id ;; alter table a drop constraint a_pkey
create view by_key as select id, x from a group by id ;; alter table a drop constraint a_pkey cascade ;; table by_key
-- Set-returning functions come after DISTINCT ON only under ORDER BY
select distinct on (k) k, generate_series(1, 2) from p order by k, w limit 5
select distinct on (k) k, generate_series(1, 2) n from q order by k, n desc
select (select avg(max(p.w)) from q) from p
select k from q order by k fetch next 2 rows with ties offset 1 row
select substring('xx9y' similar 'x*#"[x9]+#"%' escape '#'), substring('a-b' similar '#"_#"%' escape '#')
select timestamptz '2012-07-01 12:00 MSK', timestamptz '2005-07-01 12:00 MSK', timestamptz '2010-01-01 12:00 VET', timestamp '2024-01-01' at time zone 'fjt'
select to_char(5, '"a\"b"9'), to_char(1234567.0::real, '9999999.9'), to_char('NaN'::float8, '9999'), to_char('NaN'::numeric, '9.9'), decode('YR==', 'base64')
create sequence n start 5 ;; select last_value, is_called from n
create sequence n ;; select nextval('n'), setval('n', 9), lastval() ;; select setval('n', 20, false) ;; select last_value, is_called, lastval() from n
savepoint s ;; set transaction read only ;; release s ;; delete from p returning k
select count(*) from q t0, q t2, q t4, q t6, q t8, q t10, q t12, q t14, q t16, q t18, q t20, q t22, q t24, q t26, q t28, q t30, q t32, q t34, q t1, q t3, q t5, q t7, q t9, q t11, q t13, q t15, q t17, q t19, q t21, q t23, q t25, q t27, q t29, q t31, q t33, q t35 where t0.k = t1.k and t1.k = t2.k and t2.k = t3.k and t3.k = t4.k and t4.k = t5.k and t5.k = t6.k and t6.k = t7.k and t7.k = t8.k and t8.k = t9.k and t9.k = t10.k and t10.k = t11.k and t11.k = t12.k and t12.k = t13.k and t13.k = t14.k and t14.k = t15.k and t15.k = t16.k and t16.k = t17.k and t17.k = t18.k and t18.k = t19.k and t19.k = t20.k and t20.k = t21.k and t21.k = t22.k and t22.k = t23.k and t23.k = t24.k and t24.k = t25.k and t25.k = t26.k and t26.k = t27.k and t27.k = t28.k and t28.k = t29.k and t29.k = t30.k and t30.k = t31.k and t31.k = t32.k and t32.k = t33.k and t33.k = t34.k and t34.k = t35.k
create sequence n ;; alter sequence n restart 7 ;; comment on sequence n is 'x' ;; select nextval('n') ;; drop sequence n
alter table p alter k type int using w, drop w ;; select * from p
select to_char(12, '99.'), to_char(12, 'FM99D'), to_char(1, 'FM9.99'), to_char(123, '99.')
select * from jsonb_to_record('{"a": "{1,2}", "b": "{x,NULL}"}') r (a int[], b text[])
select * from json_to_record('{"a": "x"}') r (a text[])
select (select count(*) from generate_series(1, 5) g where g < octet_length(c)) from (values ('a'::bpchar), ('a  ')) v (c)
select sum(10 / n) filter (where n in (select generate_series(1, 2))), max(10 / n) filter (where n > random() / 2) from generate_series(0, 3) n
select sum(10 / n) filter (where exists (select where n > 0)) over (order by n) from generate_series(0, 3) n
select count(*) filter (where n > (select 0)), sum((select 10 / n)) filter (where n > (select 0)) from generate_series(0, 3) n
create sequence s ;; select sum(nextval('s')) <> sum(nextval('s')), sum(random()) = sum(random()) from generate_series(1, 1)
select sum(random()) over () = sum(random()) over () from generate_series(1, 9)
select row_number() over (order by random()) = row_number() over (order by random()) from generate_series(1, 9)
select array_agg(r) = array_agg(r order by r) from (select distinct sum(random()) r from generate_series(1, 30) n group by n order by sum(random())) sorted
select g, count(n), sum(n) from generate_series(-20, 2100, 50) g left join (select nullif(n, 7) n from generate_series(0, 2000) n) p on n >= g and n < g + 70 group by g
select x, y from (select nullif(x, 3) * 1.5 x from generate_series(-5, 40) x) a left join (select nullif(y, 9)::numeric y from generate_series(40, 1, -1) y) b on y between x - 2 and x + 1.0
select lo, hi, n from (select n * 7 % 50 lo, n * 7 % 50 + nullif(n * 11 % 13, 2) - 2 hi from generate_series(1, 60) n) a right join generate_series(-3, 70) n on n > lo and hi >= n
select lo, hi, n from generate_series(-3, 70) n left join (select n * 7 % 50 lo, n * 7 % 50 + nullif(n * 11 % 13, 2) - 2 hi from generate_series(1, 60) n) a on n > lo and hi >= n
select x, exists (select from generate_series(1, 30) y where y::text > x::text and y < x) from generate_series(1, 40) x
select x, y from generate_series(1, 20) x join generate_series(1, 20) y on y > x
select x, y from generate_series(0, 20) x join generate_series(0, 20) y on x * y > 0 and 100 / x < 20 / y
select n, n = any (array(select nullif(m, 2) from generate_series(1, 3) m)), n <> all (array(select 1 where false)) from (values (1), (2), (null)) v (n)
select j, j = '{}', j <> '{"a": "x"}', j is distinct from 'null', j = '{"a": 1.0}' from (values ('{ }'::jsonb), ('{"a":"\u0078"}'), ('null'), (null), ('{"a": 1}')) v (j)
select 1 = any (array(select 1, 1))
