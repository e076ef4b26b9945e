-- Joins
select * from p join q using (k)
select * from p natural join q
select * from p natural full join q
select * from p natural join q join a on a.id = p.k where false
select p.k, q.k, a.id from p left join q join a on a.id = q.k on p.k = q.k
select * from p full join q using (k, g)
select * from p full join q on p.k = q.k and p.w > 10
select * from p full join q on false
select * from p right join q on p.k < q.k where p.w is null
select j.k from (p join q using (k)) j
select * from p cross join nothing
select * from p left join nothing using (k)
select * from p, lateral (select max(w) m from q where q.k <= p.k) l
select * from p left join lateral (select w from q where q.k >= p.k order by w desc nulls last limit 1) l on true
select * from p join q on p.k is not distinct from q.k
select * from p x(a, b) join q y(a) using (a)
select a1.id, a2.id from a a1 join a a2 on a1.n = a2.f
select a1.id, a2.id from a a1 join a a2 on a1.c = a2.v
select a1.id, a2.id from a a1 join a a2 on a1.d = a2.ts
select a1.id, a2.id from a a1 join a a2 on a1.ar = a2.ar and a1.j = a2.j and a1.iv = a2.iv
select * from p join q using (nope)
select k from p join q on true
select * from p join p on true
select count(q) from p left join q using (k)
-- Subqueries
select k, (select count(*) from q where q.k = p.k) from p
select k, (select w from q where q.g = p.g) from p
select k, k in (select k from q), k not in (select k from q), k in (select k from nothing) from p
select k, k > all (select k from q where k is not null), k < any (select k from q) from p
select * from p where (k, g) in (select k, g from q)
select * from p where (k, g) not in (select k, g from q)
select * from p where exists (select from q where q.k = p.k and exists (select from a where a.s > p.w and a.id = q.k))
select * from p where k = 4 or exists (select from q where q.k = p.k and q.w > 1)
select k, array(select w from q where q.k <= p.k order by w desc) from p
select (select k, g from q)
select (select 1 from nothing)
select k, sum(w) from p group by k having sum(w) > (select min(w) from q where q.k = p.k)
select case when k = 4 then (select w from q where q.k = p.k) else 0 end from p
select case when false then (select w from q) end
select (select max(k) from q) + 1 from p group by (select max(k) from q) + 1
select (select 1 / w from q where q.k = p.k) from p where k = 1
select (select 10 / (w - 2) from q where q.k = p.k) from p where k = 1
select k from p order by (select w from q where q.k = p.k) desc, 1
select (select sum(p.w + q.w) from q) from p
select exists (select 1 / 0 from q)
select * from q where (k, g) = (select k, g from q where k = 2)
select * from (select 1)
select sum((select w from q where q.k = p.k)) from p
-- Grouping
select k, g, sum(w), grouping(k, g) from p group by rollup (k, g)
select k, g, count(*) from p group by cube (k, g) having grouping(k) = 0
select k, count(*) from nothing group by grouping sets ((k), (), ())
select count(*) from p group by ()
select k + 1, count(*) from p group by k + 1
select k + 1 from p group by 1 + k
select x, count(*) from a group by id
select count(distinct k), count(distinct g), sum(distinct w), avg(distinct w) from p
select count(distinct (k, g)) from p
select array_agg(distinct w order by w desc), string_agg(distinct g, '-' order by g) from p
select array_agg(distinct w), string_agg(distinct g, ',') from p
select sum(s), sum(k), sum(b), sum(n), sum(f), sum(r), sum(iv) from a
select avg(s), avg(k), avg(b), avg(n), avg(f), avg(r), avg(iv) from a
select min(x), max(v), min(c), max(d), min(t), max(ts), min(tz), max(iv), max(ar), min(n), max(r) from a
select max(o) from a
select max(u) from a
select max(j) from a
select sum(x) from a
select sum(t) from a
select sum(null)
select max(null), count(null), min('a')
select array_agg(null)
select var_pop(k), var_samp(k), stddev(k), stddev_pop(n), variance(b) from a
select stddev(k), var_pop(k), stddev_samp(f) from a where id = 1
select round(corr(k, f)::numeric, 9), round(covar_pop(k, f)::numeric, 9), round(regr_slope(k, f)::numeric, 9), regr_count(k, f), round(regr_r2(k, f)::numeric, 9), round(regr_intercept(k, f)::numeric, 9) from a
select bit_and(k), bit_or(s), bit_xor(b), bool_or(o), every(o) from a
select percentile_cont(0.3) within group (order by n), percentile_disc(0.3) within group (order by x desc), mode() within group (order by k) from a
select percentile_cont(array[0.25, 0.5]) within group (order by k), percentile_disc(array[0, 1]) within group (order by d) from a
select percentile_cont(0.5) within group (order by iv) from a
select percentile_cont(2) within group (order by k) from a
select percentile_cont(k) within group (order by k) from a
select json_agg(k order by id), jsonb_agg(j order by id), json_object_agg(id, x order by id), jsonb_object_agg(id, d) from a
select json_agg(q order by k), jsonb_agg(q.* order by k) from q
select json_object_agg(k, g) from q
select string_agg(y, '\x00' order by id), string_agg(x, null order by id), string_agg(c, '|' order by id) from a
select sum(10 / w) filter (where w <> 0), count(*) filter (where null) from p
select sum(sum(w)) from p
select 1 from p having true
select iv, count(*) from (values (interval '1 day'), ('24 hours')) v(iv) group by 1
select count(*) from a group by j::json
select distinct j, ar from a
select g from p group by 2
select k as w from p group by w
select k from p group by k order by sum(w) desc nulls last, k
-- Window functions
select id, row_number() over w, rank() over w, dense_rank() over w, percent_rank() over w, cume_dist() over w, ntile(4) over w from a window w as (order by k, id)
select id, rank() over (order by k desc), sum(s) over (order by k), count(*) over (partition by o) from a
select id, lag(x) over w, lead(k, 2, -1) over w, lag(k, -1) over w, lag(n, 1, 0) over w, lead(k, k) over w from a window w as (order by id)
select id, first_value(x) over w, last_value(x) over w, nth_value(x, 2) over w from a window w as (order by id rows between 1 preceding and 1 following)
select id, sum(id) over (order by k range between 1 preceding and 1 following), sum(id) over (order by k desc range 1 preceding) from a
select id, count(*) over (order by ts range between interval '2s' preceding and current row), count(*) over (order by d range between '2 months' preceding and '1 day' following) from a
select id, count(*) over (order by n range between 1.25 preceding and 0 following), count(*) over (order by f range 0.5 preceding), count(*) over (order by t range '7 hours' preceding), count(*) over (order by iv range '1 day' preceding) from a
select id, sum(id) over (order by k groups between 1 preceding and 1 following exclude group), sum(id) over (order by k range current row exclude ties), sum(id) over (order by id rows unbounded preceding exclude current row) from a
select id, array_agg(id) over (order by id rows between 2 following and 3 following), string_agg(x, '') over (order by id) from a
select id, avg(n) over (order by id rows 1 preceding), min(x) over (order by id rows 2 preceding), stddev(k) over (order by id), bool_and(o) over (order by id rows 1 preceding) from a
select k, sum(sum(w)) over (order by k), sum(w) * 100.0 / sum(sum(w)) over () from p group by k
select sum(w) filter (where w > 0) over (partition by g) from p
select sum(k) over (rows -1 preceding) from a
select sum(k) over (rows null preceding) from a
select sum(k) over (order by x range 1 preceding) from a
select sum(k) over (order by k, id range 1 preceding) from a
select sum(k) over (rows between current row and 1 preceding) from a
select sum(k) over (groups 1 preceding) from a
select count(distinct k) over () from a
select ntile(0) over () from a
select nth_value(k, 0) over () from a
select 1 from a where rank() over () = 1
select sum(rank() over ()) from a
select rank() over nope from a
select rank() over (w order by k) from a window w as (order by id)
select * from (select id, row_number() over (partition by k order by id desc) n from a) r where n <= 1
select distinct count(*) over (partition by k) from a
select id from a order by row_number() over (order by id desc) limit 2
-- Order and limits
select x from a order by x desc nulls last
select j from a order by j
select ar from a order by ar desc
select iv from a order by iv
select u, y, c, o from a order by 1, 2, 3, 4
select k from q order by k using >
select k from q order by k using < nulls first limit 2 offset 1
select k from p order by k fetch first 1 row with ties
select k from q order by k offset 1 row fetch next 2 rows only
select k from q order by k limit 1.5
select k from q order by k limit (select 2)
select k from q order by k limit (select -1)
select k from q order by k offset (select -1)
select k from q order by k offset 1 limit 1
select k from q limit -1
select k from q offset -1
select k from q limit 0
select k from q order by 'a'
select k as g, g as k from q order by k, g
select k as z from q order by z + 1
select distinct on (k) k, w from p order by k desc, w desc
select distinct on (k % 2) k from q order by k % 2, k
select distinct on (k) k from p order by w
select distinct k + 1 from p order by k + 1
select id from a order by (k, id) desc
select all k from q
-- Set operations
select k from p union select k from q order by 1
select k from p except select k from q
select k, g from p intersect all select k, g from p where w > 10
select 1 union select 2 intersect select 3
select k from p union all select n from a
select null union select null union select 1
select '1' union select 1
select v from a union select c from a
select d from a union select tz from a
select 1.0 union select 1.00
(select k from q order by k limit 1) union all (select k from q order by k desc limit 1)
select k from p union select g from p
select k from p union select k from q order by k + 1
values (1, 'a'), (2.5, null) order by 1 desc
values (1), ('a')
values (1), (true)
table q
-- WITH
with c as (select k from q) select * from c, c d where c.k < d.k
with c(z) as (select 1), d as (select z + 1 from c) select * from d
with q as (select 5 k) select * from q, public.q r where r.k = 1
with recursive r(n) as (select 1 union all select n + 1 from r where n < 5) select sum(n) from r
with recursive r(n) as (select 1 union select (n + 1) % 3 from r) select * from r
with recursive r(n) as (select 1 union all select n + 1 from r) select * from r limit 3
with recursive r(id, path) as (select 1, array[1] union all select a.id, path || a.id from r join a on a.k = r.id where a.id <> all (path)) select * from r
with recursive r(n, s) as (select 1, 'a' union all select n + 1, s || 'b' from r where n < 3) select * from r
with c as (select 1 / 0) select 1
with c as (select random() r) select count(distinct r) from c, q
select (with c as (select p.k) select k from c) from p
-- Functions in FROM and in the select list
select * from generate_series(5, 1, -2) with ordinality
select * from generate_series(1, 2, 0.5)
select * from generate_series(1, 3, 0)
select * from generate_series(timestamp '2024-01-31', '2024-05-01', '1 month') d
select * from generate_series(date '2024-01-01', date '2024-01-03', interval '1 day')
select generate_series(1, 2), generate_series(1, 3)
select generate_series(1, generate_series(1, 3))
select id, unnest(ar) from a
select id, e, n from a left join unnest(ar) with ordinality u(e, n) on true
select * from unnest(array[1, 2], array['a'])
select generate_subscripts(ar, 1) from a
select generate_series(1, 3) order by 1 desc limit 2
select case when true then generate_series(1, 2) end
select coalesce(generate_series(1, 2), 1)
select 1 where generate_series(1, 2) = 1
select * from lower('A'), abs(-1) z
select * from coalesce(1, 2)
select * from regexp_split_to_table('a b  c', '\s+'), string_to_table('x,y', ',') s
-- Rows
select (1, 2) < (1, null), (1, 2) < (2, null), (1, null) <> (2, null), (1, null) is null, (1, null) is not null, (1, 2) is distinct from (1, null)
select (1, 2) = (1, 2, 3)
select (1, 2) in ((1, null), (3, 4)), (1, 2) between (1, 1) and (1, 3)
select row(1, 'a b', null, '', 'q"')::text, row()::text, q::text from q
select x.k, y.k from q x, q y where x = y
select (r).f1 from (select row(w, g) r from p) s order by r
select to_json(r) from (select q r from q) s
with c as (select (k, w + 1) r from q) select (r).f2 from c where r is not null
select (q).k, (q.*).g from q
select q.k.z from q
-- Lexical matters
select 'a' "A", 1 "a b", 2 as select, U&'d\0061t', E'\x41\101\u0041\'', $t$a$$b$t$
select 1 /* a /* b */ c */ + 2 -- d
select 1., .5, 1.e2, 1e-2, 1E+2, 007
select 1 - -1, - - 1, +1, 2 *-3, 5%3, -2 ^ 2, 2 ^ 3 ^ 2
select not true = false, not null is null, 1 < 2 = true
select 1 between 0 and 2 and true, 1 not between symmetric 2 and 0
select 1 +
select * from
select "nope" from q
select nope(1)
select 1 from nope.q
select 1 from other.public.q
select postgres.public.q.k from postgres.public.q
select 1::nope
select $1
select 'a' collate "C" < 'B'
select * from q for update
select * from q for read only
select k into z from q where k < 3 ;; select * from z
with c as (select 1 k) select k into table z from c union select 2 ;; select * from z
select count(*), count(p), count(p.*) from q left join p on p.k is not distinct from q.k and p.w is null
select q.k, p::text, row_to_json(p)::text from q left join p on p.k is not distinct from q.k and p.w is null
select count(p), count(s) from p full join (select null::int n) s on p.k = s.n
select count(p), count(s) from q left join (p left join (select null::int n) s on p.k = 1) on p.k is not distinct from q.k
select count(s) from (select 1) o left join (select p.w from q left join p on false) s on true
select p::text, count(*) from q left join p on p.k is not distinct from q.k and p.w is null group by p::text
select q.k, (select p::text) from q left join p on p.k is not distinct from q.k and p.w is null
select a.id, to_json(a)::text from q left join a on a.id = q.k group by a.id
select k, (select s.f * 1e308::float8 from (values (1, 0.5::float8), (9, 1e300::float8)) s (k, f) where s.k = q.k) from q
select k, (select max(s.t + interval '290000 years') from (values (1, timestamp '2000-01-01'), (9, timestamp '9000-01-01')) s (k, t) where s.k = q.k) is null from q
select k from q where exists (select from (values (1, 0.5::float8), (9, 1e300::float8)) s (k, f) where s.k = q.k and s.f * 1e308::float8 > q.k)
select count(distinct (select string_agg(md5(random()::text), '') from generate_series(1, 2) where p.k is not distinct from p.k)) from p
select count(distinct x), count(distinct y) from (select (select string_agg(r, '') from (select md5(random()::text) r from generate_series(1, 2)) s where a.id = a.id) x, (select max(random()) from q where q.g <> a.id::text) y from a) s
select count(distinct x) > 1 from generate_series(1, 50) g, lateral (select x from generate_series(1, 1000) x where g > 0 order by random() limit 1) s
select count(distinct u), count(*) from p join lateral (select gen_random_uuid() u from q where q.k = p.k) s on true
select count(distinct n) > 1 from generate_series(1, 50) g, lateral (select count(*) n from generate_series(1, 100) x where x % 2 = g % 1 and random() < 0.5) s
select count(distinct case when k > 0 then (select max(random()) from q where q.k = p.k) end) from p
with r as (select random() v) select count(distinct (select max(v) from r where a.id = a.id)) from a
select count(distinct (select max(w + (select random())) from q where q.k = 1 + 0 * a.id)) from a
select i, (select max(g)::date from generate_series(timestamp '2024-01-31', timestamp '2024-01-31' + i, '1 day') g) from (values (interval '1 month'), ('30 days')) s (i)
select j, (select jsonb_object_agg(key, value) from jsonb_each(j)) from (values (jsonb '{"p": 5}'), ('{"p": 5.00}')) s (j)
select n::text, m::text from (values (1.0), (1.00), (null)) s (n), lateral (values (n), (n * 2)) v (m)
select f::text, t from (values (float8 '0'), ('-0')) s (f) left join lateral unnest(array[f::text]) t on true
select n::text, (select string_agg(e::text, ',') from unnest(n) e) from (values (array[1.0]), (array[1.00])) s (n)
select id, e from a left join lateral jsonb_array_elements(j) e on true where jsonb_typeof(j) = 'array'
select id, e from a, lateral (select jsonb_agg(e) e from jsonb_array_elements(j) e) s where id = 2
select id, e from a join lateral (select jsonb_agg(e) e from jsonb_array_elements(j) e) s on id = 2
select id, e from a, q, lateral (select jsonb_agg(e) e from jsonb_array_elements(j) e) s where id = q.k and q.w = 2
select * from (select id, (select count(*) from jsonb_array_elements(j)) n from a) s where id = 2
select id from (select id, (select count(*) from jsonb_array_elements(j)) n from a) s
select * from (select id, (select count(*) from jsonb_array_elements(j)) n from a union all select k, 0 from q) s where id = 2
select k, (select sum(n) from (select id, (select count(*) from jsonb_array_elements(j)) n from a) s where id = 2) from q
with e (k, v) as (values (1, '1'), (9, 'x')), s as materialized (select e.* from e join q using (k)) select * from s where v::int > 0
with e (k, v) as (values (1, '1'), (9, 'x')), s as (select e.* from e join q using (k)) select * from s, s t where s.v::int > 0
select sum(1 / s) filter (where s <> 0) over (), count(6 / s) filter (where s > 0) over (order by id) from a
select count(*) from generate_series(1, 40) o where exists (select from generate_series(1, 40) i, generate_series(1, 60) h where i = o and random() < 0.5)
select a.id, x.k, y.k from a, lateral (select p.k from p where p.k = a.k order by random() limit 1) x, lateral (select q.k from q where q.k = a.k order by random() limit 1) y
select id, (select p.k from p where p.k = a.k order by random() limit 1) from a where random() < 2 order by id
select id, (select p.k from p where p.k = s.k order by random() limit 1) from (select id, k from a order by random() limit 10) s order by id
select k from (select gen_random_uuid() u, g k from generate_series(1, 3) g) s where (select p.k from p where p.k = s.k order by random() limit 1) > 0
select id, (select count(*) from p where p.k = a.k and clock_timestamp() > '2020-01-01') from a where clock_timestamp() > '2020-01-01'
select * from (select v::int i, (select count(*) from p where p.k = e.k) from (values (1, '1'), (9, 'x')) e (k, v) where k < (select max(k) from q)) s where i > 0
select * from (select id, (select count(*) from jsonb_array_elements(j)) n from a order by id) s where id = 2
select s.* from q left join (select id, (select count(*) from jsonb_array_elements(j)) n from a) s on s.id = q.k and s.id = 2
select (select count(*) from p where w > s), (select count(*) from p where w > s + 1), (select count(*) from p where w > s + 2), (select count(*) from p where w > s + 3), (select count(*) from p where w > s + 4), (select count(*) from p where w > s + 5), (select count(*) from p where w > s + 6), (select count(*) from p where w > s + 7), (select count(*) from p where w > s + 8), (select count(*) from p where w > s + 9), (select count(*) from p where w > s + 10), (select count(*) from p where w > s + 11) from a
select id, (select count(*) from jsonb_array_elements(j)) from a where jsonb_typeof(j) = 'array' and random() < 2
