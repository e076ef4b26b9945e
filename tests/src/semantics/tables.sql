-- The tables that the probes and the generated queries read.
create table a (id int primary key, k int, s smallint, b bigint, n numeric(10,2), f float8, r real, x text, v varchar(5), c char(3), o boolean, d date, t time, ts timestamp, tz timestamptz, iv interval, j jsonb, ar int[], u uuid, y bytea)
insert into a values (1, 1, 3, 100, 1.25, 0.5, 0.25, 'apple', 'ab', 'ab', true, '2024-02-29', '12:30:00', '2024-02-29 23:59:59.5', '2024-03-10 06:59:00+00', '1 day 02:00', '{"a": 1, "b": [1, 2], "c": {"d": "x"}}', '{1,2,3}', 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', '\x0102')
insert into a values (2, 1, -7, -5000000000, -3.5, -2.25, 8, 'Banana ', 'ab ', 'abc', false, '1999-12-31', '00:00:00', '1969-12-31 23:00:00', '2024-11-03 05:30:00+00', '-1 month 3 days', '[1, "a", null, 2.50]', '{}', '00000000-0000-0000-0000-000000000000', '')
insert into a values (3, 2, 0, 0, 0, 0, -1.5, '', '', '', true, '2024-01-01', '23:59:59.999', '2024-01-01 00:00:00', '2024-01-01 00:00:00+00', '26 hours', '"text"', '{null,5}', null, '\xff00')
insert into a (id) values (4)
insert into a values (5, 3, 12, 7, 99.99, 1024, 2, 'a,b,é', 'é', 'B', null, '2024-12-30', '06:15:30', '2024-06-15 12:00:00', '1999-07-04 16:00:00+00', '0', '{"a": null, "e": true}', '{3,3,1}', 'ffffffff-9c0b-4ef8-bb6d-6bb9bd380a11', 'abc')
insert into a (id, k, s, n, f, x, o, d, ts, iv) values (6, 2, 3, 1.25, 0.5, 'apple', false, '2024-01-01', '2024-01-01 00:00:02', '2 years 1.5 seconds')
create table p (k int, g text, w int)
insert into p values (1, 'x', 10), (1, 'y', 20), (1, 'y', 20), (2, 'x', null), (4, null, -5), (null, 'z', 0), (null, null, null)
create table q (k int unique, g text not null default 'none', w int check (w >= 0))
insert into q values (1, 'x', 1), (2, 'y', 2), (3, 'y', null), (null, 'z', 4)
create table nothing (k int, g text)
create type mood as enum ('sad', 'glad')
alter type mood add value 'calm' before 'glad'
create domain digit as int check (value between 0 and 9)
create function mood_of(n int) returns mood language sql immutable return case n % 3 when 0 then 'sad'::mood when 1 then 'calm'::mood when 2 then 'glad'::mood end
