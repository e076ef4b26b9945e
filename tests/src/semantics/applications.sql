-- Foreign keys
create table pa (a int, b text, primary key (a, b)) ;; create table c (b text, a int, foreign key (b, a) references pa (b, a) on update cascade) ;; insert into pa values (1, 'x') ;; insert into c values ('x', 1), (null, 9) ;; update pa set a = 2 ;; table c
create table pa (a int, b int, unique (a, b)) ;; create table c (a int, b int, foreign key (a, b) references pa (a, b) match full) ;; insert into c values (1, null)
create table pa (a int) ;; create table c (a int references pa (a))
create table pa (a int) ;; create table c (a int references pa)
create table pa (a int primary key) ;; create table c (a text references pa)
create table pa (a bigint primary key) ;; create table c (a smallint references pa) ;; insert into pa values (1), (100000) ;; insert into c values (1) ;; delete from pa where a > 1 ;; delete from pa
create table pa (a int primary key) ;; create table c (a int default 2 references pa on delete set default) ;; insert into pa values (1), (2) ;; insert into c values (1) ;; delete from pa where a = 1 ;; table c
create table pa (a int primary key) ;; create table c (a int default 1 references pa on delete set default) ;; insert into pa values (1) ;; insert into c values (1) ;; delete from pa
create table pa (a int primary key) ;; create table c (a int not null references pa on delete set null) ;; insert into pa values (1) ;; insert into c values (1) ;; delete from pa
create table n (a int primary key, up int references n on delete cascade) ;; insert into n select g, nullif(g - 1, 0) from generate_series(50, 1, -1) g ;; delete from n where a = 3 ;; table n
create table pa (a int primary key) ;; create table c (a int references pa initially deferred) ;; insert into c values (1) ;; insert into pa values (1) ;; set constraints all immediate ;; table c
create table pa (a int primary key) ;; create table c (a int references pa initially deferred) ;; insert into c values (1) ;; set constraints all immediate
create table pa (a int primary key) ;; create table c (a int references pa initially deferred) ;; savepoint s ;; insert into c values (1) ;; rollback to s ;; set constraints all immediate
create table pa (a int primary key) ;; create table c (a int references pa on delete restrict initially deferred) ;; insert into pa values (1) ;; insert into c values (1) ;; delete from pa
create table pa (a int primary key) ;; create table c as select 1 as a ;; alter table c add constraint k foreign key (a) references pa not valid ;; update c set a = a ;; alter table c validate constraint k
create table pa (a int primary key) ;; create table c (a int references pa) ;; truncate pa
create table pa (a int primary key) ;; create table c (a int references pa) ;; insert into pa values (1) ;; insert into c values (1) ;; truncate pa cascade ;; table c
create table pa (a int primary key) ;; create table c (a int references pa) ;; drop table pa
create table pa (a int primary key) ;; create table c (a int references pa) ;; drop table pa cascade ;; insert into c values (1)
create table pa (a int primary key) ;; create table c (a int references pa) ;; alter table pa drop constraint pa_pkey
create table pa (a int primary key) ;; create table c (a int references pa) ;; alter table pa alter a type bigint ;; alter table pa rename a to z ;; insert into c values (1)
create table pa (a int primary key) ;; create table c (a int references pa) ;; insert into pa values (1) ;; insert into c values (1) ;; alter table pa alter a type bigint using a + 1
create table pa (a int primary key) ;; create table c (a int references pa on delete cascade deferrable) ;; select conname, pg_get_constraintdef(oid), conkey, confkey, confdeltype from pg_constraint where conrelid = 'c'::regclass
create table pa (a int primary key) ;; create table c (a int references pa) ;; with made as (insert into c values (5) returning a) insert into pa select a from made ;; table pa
create table pa (a int primary key, b int) ;; create table c (a int references pa) ;; insert into pa values (1) ;; insert into c values (1) ;; insert into pa values (1) on conflict (a) do update set a = 2
create table pa (a int primary key) ;; create table c as select 1 as x ;; alter table c add a int default 4 references pa
-- Enums and domains
create type e as enum ('z', 'a', 'm') ;; select v::text, v > 'a', v = any('{z,m}') from unnest(enum_range(null::e)) v order by v
create type e as enum ('z', 'a') ;; select 'q'::e
create type e as enum ('z') ;; alter type e add value 'z'
create type e as enum ('z') ;; create type f as enum ('z') ;; select 'z'::e = 'z'::f
create type e as enum ('z') ;; select 'z'::e = 'z'::text
create type e as enum ('z') ;; select 'z'::e + 1
create type e as enum ('z') ;; select 'z'::e::bigint
create type e as enum ('z', 'a') ;; create table x (v e, w e[]) ;; insert into x values ('a', '{a,z}') ;; select to_jsonb(x), v || '!', concat(v), array_to_string(w, '-'), format('%s', v), pg_typeof(v)::text from x
create type e as enum ('z', 'a') ;; create table x as select 'a'::text as v ;; alter table x alter v type e using v::e ;; select enum_first(v)::text, enum_last(v)::text from x
create type e as enum ('z', 'a') ;; create table x (v e) ;; insert into x values ('a') ;; drop type e cascade ;; table x
create domain d as text not null check (value ~ '^a') ;; create table x (v d) ;; insert into x default values
create domain d as int default 7 check (value > 0) ;; create table x (v d) ;; insert into x default values ;; update x set v = v - 7
create domain d as int check (value > 0) ;; create domain f as d check (value < 5) ;; select (-1)::f
create domain d as int ;; create table x (v d) ;; insert into x values (1) ;; alter domain d add check (value > 1)
create domain d as varchar(2) ;; select 'abc'::d || 'x'
-- Generated columns and indexes
create table x (a int, b int generated always as (a * 2) stored) ;; insert into x values (1) ;; update x set a = 4 returning b
create table x (a int, b int generated always as (a * 2) stored) ;; insert into x values (1, 2)
create table x (a int, b float8 generated always as (random()) stored)
create table x (a int primary key, c int, b int generated always as (c * 2) stored) ;; insert into x values (1, 1) ;; insert into x values (1, 5) on conflict (a) do update set c = excluded.b returning *
create table x (a text, live bool) ;; create unique index on x (lower(a)) where live ;; insert into x values ('A', false), ('a', true), ('a', null) ;; update x set live = true where a = 'A'
create table x (a text, n int) ;; create unique index on x (lower(a)) ;; insert into x values ('A', 1) ;; insert into x values ('a', 2) on conflict (lower(a)) do update set n = excluded.n returning *
create table x (a int, live bool) ;; create unique index on x (a) where live ;; insert into x values (1, true) on conflict (a) do nothing
create table x (a int, live bool) ;; create index on x (a) where live ;; insert into x values (1, true), (1, false) ;; select * from x where a = 1
create table x (a text, n int) ;; create index i on x (lower(a), n desc) where n > 0 ;; select pg_get_indexdef('i'::regclass)
-- Writes in WITH, and MERGE
create table x as select generate_series(1, 4) as a ;; create table y (a int) ;; with gone as (delete from x where a > 2 returning a) insert into y table gone ;; select (select sum(a) from x), (select sum(a) from y)
create table x as select 1 as a ;; with changed as (update x set a = 2 returning a) select x.a, changed.a from x, changed
create table x (a int) ;; with unread as (insert into x values (1)) select 1 ;; table x
create table x (a int) ;; with silent as (insert into x values (1)) table silent
create table x as select g as k, g as v from generate_series(1, 3) g ;; merge into x using (values (1, 0), (2, 9), (7, 7)) s (k, v) on x.k = s.k when matched and s.v = 0 then delete when matched then update set v = x.v + s.v when not matched then insert values (s.k, s.v) ;; table x
create table x as select 1 as k ;; merge into x using (values (1), (1)) s (k) on x.k = s.k when matched then update set k = 2
create table x as select 1 as k ;; merge into x using (values (1), (2)) s (k) on x.k = s.k when matched then do nothing when not matched then insert default values
-- Functions
create function f(a int, b int default 2) returns bigint language sql as 'select a * $2' ;; select f(3), f(b => 5, a => 1), f(null)
create function f(a int) returns int language sql strict as 'select coalesce(a, 0)' ;; select f(null), f(1)
create function f(n int) returns setof int language sql as 'select generate_series(1, n)' ;; select * from generate_series(1, 2) g, f(g)
create function f(n int) returns int language sql as 'select g from generate_series(1, n) g order by g desc' ;; select f(g) from generate_series(0, 2) g
create function f(a int) returns text language sql return 'int' ;; create function f(a text) returns text language sql return 'text' ;; select f(1), f('x')
create function f(a float8) returns bool language sql as 'select a = a' ;; select f(random())
create function f() returns int language sql as 'select true'
create function f() returns int language sql as 'select missing'
create function f() returns int language sql return 1 ;; create or replace function f() returns text language sql return 'a'
create function f() returns int language sql return 1 ;; create view fv as select f() ;; create or replace function f() returns int language sql return 2 ;; table fv
create extension pgcrypto ;; select encode(digest('a', 'sha1'), 'hex'), encode(hmac('a', 'k', 'sha256'), 'hex'), length(gen_random_bytes(4))
create extension "uuid-ossp" ;; select uuid_generate_v5(uuid_ns_dns(), 'a.test'), uuid_generate_v3(uuid_ns_url(), 'a'), uuid_nil()
select uuid_generate_v4()
-- Addresses
select a, host(a), masklen(a), network(a), broadcast(a), netmask(a), family(a), a::text, abbrev(a) from unnest('{10.1.2.3/8,10.1.2.3,::ffff:1.2.3.4,2001:db8::1/64,9.0.0.0/8}'::inet[]) a order by a
select '10.1.2.3'::inet << '10/8'::cidr, '10/8'::cidr >>= '10.0.0.0/8', '10.0.0.255'::inet + 1, '10.0.1.0'::inet - '10.0.0.0'::inet, '1.2.3.4/8'::inet && '1.9.9.9'
select '10.1.2.3/8'::cidr
select '300.1.2.3'::inet
-- Paths and records
select jsonb_path_query('{"a": [{"n": 1}, {"n": 5, "s": "Ab"}, 3]}', '$.a[*] ? (@.n > $least && @.s like_regex "^a" flag "i")', '{"least": 2}')
select jsonb_path_query_array('[1, [2, 3], {"a": 4}]', '$.**.type()'), jsonb_path_query_first('[1, 2, 3]', '$[last - 1] * 2.5'), '{"a": 1}'::jsonb @@ '$.a == 1', '{}'::jsonb @? 'strict $.a'
select jsonb_path_query('{}', 'strict $.a')
select '$.a[0 to 2]?(@>1||!exists(@.b))'::jsonpath
select '$.a['::jsonpath
create table x (a int, b text[], c jsonb) ;; select * from jsonb_populate_recordset(null::x, '[{"a": "1", "b": ["pa"], "c": {"k": 1}}, {"z": 1}]')
-- Temporary tables
create table x as select 1 as a ;; create temp table x as select 2 as a ;; select x.a, y.a, z.a from x, public.x y, pg_temp.x z
create temp table x (a int primary key) ;; create table y (a int references x)
create temp table public.x (a int)
create temp table x (a int) ;; select table_type::text from information_schema.tables where table_name = 'x'
-- Rows, samples, subscripts and the rest
select row_to_json(row(1, row(2)))
select jsonb_path_query('{}', '$')
select '{}'::jsonb @? '$'
select (1, 2)
select q::text from q
select * from q tablesample system (100)
insert into q (k) values (7) returning (select 1)
insert into q values (1) on conflict ((k + 1)) do nothing
update a set ar[1] = 9 where id = 1 returning ar
update a set j['a'] = '2' where id = 1 returning j
update q set w = 9 where k = (select k from q order by k limit 1 for update skip locked) returning k
with c as (delete from p returning k) select count(*) from c
merge into q using p on p.k = q.k when not matched then do nothing
create table z (i int, j int generated always as (i * 2) stored) ;; insert into z values (1) returning *
create temp table z (i int)
create index on p (lower(g))
create index on p (k) where w > 0
create type z as enum ('a')
create domain z as int
create function z() returns int language sql as 'select 1'
select jsonb_path_exists('{}', '$')
create function f(a int) returns int language sql immutable as 'select a' ;; select routine_name::text, data_type::text, is_deterministic::text from information_schema.routines where routine_schema = 'public'
create sequence s ;; create function f(x bigint) returns bigint language sql as 'select x - x' ;; select f((select nextval('s')))
create table x as select 1 as a ;; create function f() returns int language sql return (select max(a) from x) ;; create temp table x as select 2 as a ;; select f()
set local datestyle = 'iso, dmy' ;; create function f() returns date language sql return date '02/03/2020' ;; reset datestyle ;; select f()
create domain d as int check (value < 10) ;; create domain e as d ;; create table x (v d) ;; create view w as select 50::e + 0 as n ;; alter domain d drop constraint d_check ;; table w
create domain d as int check (value > 0) ;; create table x (v d) ;; create table y as table x ;; insert into y values (-1)
create domain d as int check (value > 0) ;; select * from json_to_record('{"v": -1}') r (v d)
create table x as select generate_series(1, 20000) as a ;; insert into x values (8192), (null), (null) ;; alter table x add unique (a)
create table x as select generate_series(1, 20000) as a ;; insert into x values (8192), (null), (null) ;; delete from x where a = 8192 ;; alter table x add unique (a)
select min('10.1.0.1/32'::cidr), max('10.1.0.0/16'::cidr)
select abbrev(n::cidr) from unnest('{::/0,2000::/3,2001:db8::/32,2001:db8::/48,2001:0:0:5::/64,2001:0:7::/64,::1/128,1:2:3:4:5:6:7:8/128,0:5::/33,::ffff:1.2.3.4/128,10.1.0.0/17}'::text[]) n
select '''(0,1)'''::varchar::tid, ' (7,2) '::tid
select case when (p.*)::text is not null then row(p.k, p.g) end, q.k from q left join p using (k)
select (case when w > 1 then q end).g, (case when w > 1 then row(k, 'a') end)::text, case when w > 1 then (k, w) end is null from q
create materialized view m as select k from q ;; select (select count(*) from information_schema.tables where table_name = 'm'), count(*) from information_schema.columns where table_name = 'm'
create domain d as int not null ;; create table x (v d, w int) ;; select column_name::text, is_nullable::text from information_schema.columns where table_name = 'x'
create function f(a int, b numeric default 1.25) returns table (n bigint, t text) language sql as 'select 1::bigint, ''a''' ;; select proallargtypes, proargmodes::text, proargnames, pg_get_expr(proargdefaults, 0) from pg_proc where proname = 'f'
create role freshet ;; set local role freshet ;; select current_schema()
create table x as select generate_series(1, 30000) as a ;; select count(*) from x where ctid between '(0,0)' and '(40,0)' or ctid > '(40,0)'
set transaction snapshot '00000003-0000001B-1'
set transaction isolation level repeatable read ;; set transaction snapshot '00000003-0000001B-1'
set transaction isolation level repeatable read ;; select 1 ;; set transaction snapshot '00000003-0000001B-1'
select pg_is_in_recovery(), length(pg_export_snapshot()) > 0, (select count(*) from pg_stat_wal_receiver)
select x::text, x is null, (x).k from (select p x from q left join p on p.k = q.k + 1000) s
create table x (a int, b text) ;; insert into x values (2, null), (3, 'c') ;; select a, x in (row(2, null::text), row(4, 'd'::text)), x not in (row(2, null::text)), (a, b) in ((2, null), (3, 'c')) from x
select '::1.2.3.4'::inet, host('::102:304'), '::1:0'::inet, '::ffff'::inet, '::1.2.3.0/120'::cidr, '::ffff:1.2.3.4'::inet
-- An index is meant by ON CONFLICT however its keys and its condition are written
create table x (a int, e varchar(9), b int, act boolean) ;; create unique index on x (lower((e)::text)) ;; insert into x values (1, 'on', 2, true) ;; insert into x values (1, 'on', 2, true) on conflict (lower(e)) do nothing ;; table x
create table x (a int, e varchar(9), b int, act boolean) ;; create unique index on x (lower(e)) ;; insert into x values (1, 'on', 2, true) ;; insert into x values (1, 'on', 2, true) on conflict (lower(e::text)) do nothing ;; table x
create table x (a int, e varchar(9), b int, act boolean) ;; create unique index on x (a) where ((e)::text = 'on'::text) ;; insert into x values (1, 'on', 2, true) ;; insert into x values (1, 'on', 2, true) on conflict (a) where e = 'on' do nothing ;; table x
create table x (a int, e varchar(9), b int, act boolean) ;; create unique index on x (a) where ((e)::text = any ((array['on'::character varying, 'b'::character varying])::text[])) ;; insert into x values (1, 'on', 2, true) ;; insert into x values (1, 'on', 2, true) on conflict (a) where e in ('b', 'on') do nothing ;; table x
create table x (a int, e varchar(9), b int, act boolean) ;; create unique index on x (a) where ((e)::text <> all ((array['x'::character varying, 'y'::character varying])::text[])) ;; insert into x values (1, 'on', 2, true) ;; insert into x values (1, 'on', 2, true) on conflict (a) where e not in ('y', 'x') do nothing ;; table x
create table x (a int, e varchar(9), b int, act boolean) ;; create unique index on x (a) where e in ('on', 'b') ;; insert into x values (1, 'on', 2, true) ;; insert into x values (1, 'on', 2, true) on conflict (a) where 'on' = e do nothing ;; table x
create table x (a int, e varchar(9), b int, act boolean) ;; create unique index on x (a) where e in ('on', 'b') ;; insert into x values (1, 'on', 2, true) ;; insert into x values (1, 'on', 2, true) on conflict (a) where e in ('on', 'c') do nothing ;; table x
create table x (a int, e varchar(9), b int, act boolean) ;; create unique index on x (a) where act = true ;; insert into x values (1, 'on', 2, true) ;; insert into x values (1, 'on', 2, true) on conflict (a) where act do nothing ;; table x
create table x (a int, e varchar(9), b int, act boolean) ;; create unique index on x (a) where act ;; insert into x values (1, 'on', 2, true) ;; insert into x values (1, 'on', 2, true) on conflict (a) where act <> false and b = 1 do nothing ;; table x
create table x (a int, e varchar(9), b int, act boolean) ;; create unique index on x (a) where not act ;; insert into x values (1, 'on', 2, true) ;; insert into x values (1, 'on', 2, true) on conflict (a) where act = false do nothing ;; table x
create table x (a int, e varchar(9), b int, act boolean) ;; create unique index on x (a) where not act ;; insert into x values (1, 'on', 2, true) ;; insert into x values (1, 'on', 2, true) on conflict (a) where act do nothing ;; table x
create table x (a int, e varchar(9), b int, act boolean) ;; create unique index on x (a) where b is not null ;; insert into x values (1, 'on', 2, true) ;; insert into x values (1, 'on', 2, true) on conflict (a) where b > 0 do nothing ;; table x
create table x (a int, e varchar(9), b int, act boolean) ;; create unique index on x (a) where b is not null ;; insert into x values (1, 'on', 2, true) ;; insert into x values (1, 'on', 2, true) on conflict (a) where b is distinct from 0 do nothing ;; table x
create table x (a int, e varchar(9), b int, act boolean) ;; create unique index on x (a) where b > 0 ;; insert into x values (1, 'on', 2, true) ;; insert into x values (1, 'on', 2, true) on conflict (a) where b >= 1 do nothing ;; table x
create table x (a int, e varchar(9), b int, act boolean) ;; create unique index on x (a) where b > 0 ;; insert into x values (1, 'on', 2, true) ;; insert into x values (1, 'on', 2, true) on conflict (a) where b >= 0 do nothing ;; table x
create table x (a int, e varchar(9), b int, act boolean) ;; create unique index on x (a) where b > 0 or act ;; insert into x values (1, 'on', 2, true) ;; insert into x values (1, 'on', 2, true) on conflict (a) where b = 2 do nothing ;; table x
-- A key that the parent's type cannot hold
create table pa (a int primary key) ;; create table c (a bigint references pa) ;; insert into c values (5000000000)
create table pa (a int, b int, primary key (a, b)) ;; create table c (a bigint, b int, foreign key (a, b) references pa) ;; insert into c values (5000000000, null) ;; table c
create table pa as select 1 as a ;; alter table pa add primary key (a) ;; create table c as select 5000000000 as a ;; alter table c add foreign key (a) references pa not valid ;; delete from pa ;; alter table c validate constraint c_a_fkey
-- A VOLATILE function reads the table that is written
create table x (a int) ;; create function f() returns int language sql as 'select coalesce(max(a), 0) + 1 from x' ;; insert into x values (f()) ;; insert into x select f() ;; update x set a = f() where a = 1 ;; table x
create table x (a int) ;; create function f() returns int language sql stable as 'select coalesce(max(a), 0) + 1 from x' ;; insert into x values (f()), (f()) returning a, f()
create function f(a int, text) returns table (n bigint) language sql as 'select 1::bigint' ;; select ordinal_position::int, parameter_mode::text, parameter_name::text, data_type::text, udt_name::text from information_schema.parameters where specific_schema = 'public'
create table x (a int) ;; alter table x disable trigger all ;; insert into x values (1) ;; alter table x enable trigger user ;; table x
