-- Numbers
select 1::int2 + 1::int2, 1::int2 + 1, 1 + 1::int8, 1 + 1.0, 1 + 1::real, 1::real + 1::real, 1.0 + 1::real, 1::real * 1::float8
select (-32768)::int2 / (-1)::int2
select (-2147483648) / -1
select (-2147483648) % -1, (-9223372036854775808) % -1
select -32768::int2
select 5 % 0
select 5.5 % 2, -5.5 % 2, mod(7, -3), div(7.5, 2), 1::int2 % 2::int8
select 5::float8 % 2
select 1 / 3.0, 10 / 4.0, 100000 / 3.0, 1 / 30000.0, 1.000 / 8, 22 / 7::numeric, 0 / 5.0
select 1e20 / 3, 1e-10 * 1e-10, 123456789.123456789 * 987654321.987654321
select 2 ^ 0.5, 2.0 ^ 10, 10 ^ -2, 0 ^ 0, 1.5 ^ 2, power(10.0, 20), power(0.1, 5), (-8) ^ 2.0
select (-8) ^ 0.5
select 0 ^ -1
select exp(1), exp(1.0), ln(10), ln(10.0), log(1000), log(1000.0), log(2, 8), log10(5.0)
select exp(1000::float8)
select exp(-1000::float8)
select log(1, 5)
select round(1234.567, -2), round(-0.5), round(5, 2), round(1.5::float8), trunc(-1.99, 1), trunc(5), ceiling(-0.5), floor(-0.5::float8), ceil(-0.5::float8)
select round(1.5::float8, 1)
select sign(-2), sign(0.0), sign(2::real), abs(-1::int2), abs(-1.50), abs('-1')
select gcd(12, 18), lcm(4::int8, 6), gcd(1.5, 0.5), factorial(20), scale(1.230), min_scale(1.230), trim_scale(1.230)
select pi(), degrees(pi()), radians(180), sin(0), cos(0), atan2(1, 1), sind(30), cosd(60), tand(45), asind(0.5), sinh(0), cot(0)
select asin(2)
select sin('inf')
select width_bucket(5, 0, 10, 5), width_bucket(10.0, 0, 10, 5), width_bucket(-1, 0, 10, 5), width_bucket(3, 10, 0, 5), width_bucket(5, array[1, 5, 9])
select 5 & 3, 5 | 3, 5 # 3, ~5, 1 << 31, 1 << 32, -8 >> 1, 1::int2 << 15, 1::int8 << 40
select 'NaN'::numeric > 1e30, 'NaN'::numeric = 'NaN', 'inf'::numeric + 1, 'inf'::numeric - 'inf', 1 / 'inf'::numeric, 'nan'::float8 > 'inf'
select 'NaN'::numeric::int
select 'NaN'::float8::int
select 'inf'::numeric(5,2)
select 1e15::float8, 1e14::float8, 1e-4::float8, 1e-5::float8, 123456789012345678::float8, 0.1::real, 1e6::real, 1234567::real, 100000::real, '-0'::float8
select 0.1::real::float8, 0.1::real::numeric, (1::float8 / 3)::numeric, 1e20::float8::numeric, 0.1::real = 0.1
select 1e-320::float8, 1.7976931348623157e308::float8
select '1e-400'::float8
select 1e-300::float8 * 1e-300::float8
select 3e38::real + 3e38::real
select 0.5::int, 1.5::int, 0.5::float8::int, 1.5::real::int2, (-2.5)::int8
select 2147483647.5::int
select 9223372036854775807::float8::int8
select 99.995::numeric(4,2)
select 0.001::numeric(2,4), 1234::numeric(2,-2), 1::numeric(38,37), '  1.5e1 '::numeric, '+.5'::numeric
select '1 2'::int
select ''::int
select '99999'::int2
select '1_000'::int
select 1e100::float8 > 1e50
select 1::float8 < 1e308
select 0.12345678901234567890123456789012345678901234567890::numeric(10,3)
select 1::oid, 4294967295::oid, (-1)::oid, 1::oid = 1
select to_char(1234.567, '9,999.99'), to_char(-5, '999'), to_char(5, 'FM000'), to_char(0.5, '0.99'), to_char(12345, '999'), to_char(-5, '999MI'), to_char(-5, '999PR'), to_char(3, '9th'), to_char(5, 'S9'), to_char(1.50, 'FM9.99')
select to_char(1234.5::float8, 'FM9G999D00'), to_char(12, '99V9'), to_char(0, '999'), to_char(0.1, '9.9'), to_char(5, '"n="9'), to_char(5, 'L9'), to_char(50, '999%')
select to_number('1,234.50', '9,999.99'), to_number('-12', 'S99'), to_number('$5', 'L9')
select greatest(1, 2.5, null), least('b', 'a'), greatest(null, null), coalesce(null, 1, 2.5), nullif(1, 1.0), nullif(1.5, 2), num_nulls(1, null)
select coalesce(1, 'a')
select coalesce(1, true)
select case when true then 1 else 'a'::text end
select case 1 when 1.0 then 'a' when '2' then 'b' end, case null when null then 1 else 2 end
select case when true then 1 else 1 / 0 end, coalesce(1, 1 / 0)
select 1 in (1.0, '2'), 'a' in ('a', null), 1 not in (2, 3), null in (1)
-- Booleans
select 't'::bool, 'YES'::bool, ' on '::bool, 'of'::bool, '0'::bool, 'fa'::bool, true::int, 0::bool, true > false, true || 'a'
select 'o'::bool
select 1::int8::bool
select null and false, null or true, null::bool is unknown, null is not true, not null
select 1 and true
select 't' and 'f'
-- Strings
select 'a'::char(3), 'a'::char(3) || 'b', length('a '::char(3)), octet_length('a'::char(3)), 'a'::char(3) = 'a ', 'a '::text = 'a', 'abcd'::varchar(2), 'abc'::char, 'ab'::"char"
select c like 'ab', c like 'ab_', c ~ 'b$', upper(c), concat(c, '|'), c::varchar, format('%s|', c), c = v, c = x, to_json(c) from a
select repeat('x', 70)::name, 'a'::name || 'b', 'a'::name = 'a'::text
select upper('éßa'), lower('ÉA'), initcap('o''neil foo-bar 1st'), reverse('aé'), ascii('é'), ascii(''), chr(233), bit_length('é'), char_length('é')
select chr(0)
select chr(1114112)
select substr('hello', 0, 2), substr('hello', 4, 100), substr('hello', 9), substring('hello' from 2), substring('hello' for 2), substring('hello', 2, 2147483647)
select substr('hello', 1, -1)
select substring('foobar' from 'o.b'), substring('foobar' from 'o(.)b'), substring('foobar' from '%#"o_b#"%' for '#'), substring('foobar' similar '%#"o_b#"%' escape '#'), substring('a' from 'x')
select left('héllo', 2), right('héllo', -1), right('a', 0), lpad('a', 4, 'xy'), rpad('abc', 2), lpad('a', -1), lpad('a', 3, ''), repeat('a', -1)
select trim('  a '), trim(leading 'x' from 'xax'), trim(trailing from ' a '), btrim('xyax', 'xy'), ltrim(E'\ta'), trim(both from 'xax', 'x')
select position('l' in 'héllo'), strpos('a', ''), overlay('hello' placing 'XX' from 2), overlay('hello' placing '' from 2 for 3), translate('abc', 'abx', 'Z'), starts_with('abc', 'ab'), 'abc' ^@ 'b'
select split_part('a,b', ',', 3), split_part('a', '', 1), string_to_array('a,,b', ','), string_to_array('ab', null), string_to_array('', ','), string_to_array('a,b', ',', 'b'), string_to_array('ab', '')
select split_part('a', ',', 0)
select concat_ws('-', 1, null, 'a', true, 1.50, date '2024-01-01'), concat_ws(null, 1), concat(array[1, 2]), 'a' || null, 'a' || 1.5 || date '2024-01-01'
select 1 || 2
select length(1)
select format('%I %L %L %s %%', 'a b', 'it''s', null, null), format('%2$s %1$5s|%-5s|', 'a', 'b'), format('%*s', 3, 'a'), format(null)
select format('%s')
select format('%d', 1)
select quote_ident('select'), quote_ident('a'), quote_ident('A"'), quote_ident('int'), quote_literal(E'a\\b'), quote_literal(1), quote_nullable(null), parse_ident('a."B"')
select md5('a'), sha256('a'), encode(sha512(''), 'base64'), to_hex(255), to_hex(-1::int8), unistr('\0041')
select 'abc' like 'a%c', 'abc' like '_b', 'a%' like 'a!%' escape '!', 'ABC' ilike 'a_c', 'É' ilike 'é', E'a\nb' like 'a%', '' like '', 'a\' like 'a\' escape '', 'a' ~~ 'a', 'a' !~~* 'A'
select 'ab' like 'a\'
select 'a' like 'a' escape 'ab'
select 1 like '1'
select x like any (array['a%', '%a']), x not ilike all (array['b%', null]), x ~ any ('{^a,n}') from a
select 'abc' similar to '(a|b)%', 'a.c' similar to 'a.c', 'abc' similar to 'a.c', 'aab' similar to 'a{2}b', 'a' not similar to '[a-c]+'
select 'abc' ~* 'B', 'abc' !~ '^b', 'a1' ~ '[[:alpha:]]\d', 'foo bar' ~ '\mbar\M', 'foo' ~ '\yfoo\y', 'aa' ~ '(a)\1', 'ab' ~ 'a(?=b)', 'ab' ~ '(?<!a)b', E'a\nb' ~ 'a.b', 'A' ~ '(?i)a'
select 'a' ~ '('
select regexp_replace('aAa', 'a', 'x', 'gi'), regexp_replace('abc', '(b)', '[\&\1\\]'), regexp_replace('abc', '', '-', 'g'), regexp_replace('aaa', 'a', 'x', 2), regexp_replace('aaa', 'a', 'x', 1, 2), regexp_replace('a b', '\s*', '_', 'g')
select regexp_match('ab12', '([a-z]+)(\d+)(x)?'), regexp_match('a', 'b'), regexp_split_to_array('a1b22c', '\d+'), regexp_split_to_array('abc', ''), regexp_count('aaa', 'a', 2), regexp_instr('abab', 'b', 1, 2), regexp_like('A', 'a', 'i'), regexp_substr('a1b2', '\d', 1, 2)
select regexp_matches('a1b2', '([a-z])(\d)', 'g')
select regexp_match('a', 'a', 'g')
select regexp_replace('a', 'a', 'b', 'z')
select substring('abcd' from 'a|ab|abc'), regexp_replace('foobar', 'foo|foobar', 'x')
select to_ascii('a'), normalize('a')
-- Bytes and uuids
select 'a\\b\001'::bytea, '\x 41 42'::bytea, '\x41'::bytea || 'b', length('é'::bytea), substr('abc'::bytea, 2), position('b'::bytea in 'abc'), get_byte('abc', 1), set_byte('abc', 0, 65), get_bit('a'::bytea, 0), btrim('aba'::bytea, 'a'), 'abc'::bytea like 'a%', bit_count('a'::bytea)
select '\x4'::bytea
select 'a\b'::bytea
select get_byte('a', 1)
select encode('a\000\377', 'escape'), encode('abc', 'hex'), decode('YWJj', 'base64'), convert_to('é', 'LATIN1'), convert_from('\xc3a9', 'UTF8'), md5('a'::bytea), 'a'::text::bytea
select convert_from('\xff', 'UTF8')
select decode('zz', 'hex')
select '{A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11}'::uuid, 'a0eebc999c0b4ef8bb6d6bb9bd380a11'::uuid::text, length(gen_random_uuid()::text)
select 'a0ee'::uuid
select id from a where u = 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'::text
-- Arrays
select array[1, 2.5], array['a', null, 'NULL', '', 'b c', 'q"\'], array[true], array[date '2024-01-01'], array[interval '1 day'], array['\x01'::bytea], array['{"a": 1}'::jsonb], array[null]
select '{ 1 , NULL,"3" }'::int[], '{a b, "c,d" , e\,f}'::text[], '{}'::int[], '{1.234}'::numeric(3,1)[], '{abc}'::varchar(2)[], array[1.5]::int[], array['1']::int[], '{1}'::int[]::text[], array[1]::text
select '{1,'::int[]
select '{a}'::int[]
select array[1, 'a']
select ar[1], ar[0], ar[2:], ar[:1], ar[3:2], ar[null], ar[-5:2], ar[1.6] from a
select cardinality(ar), array_length(ar, 1), array_length(ar, 2), array_lower(ar, 1), array_upper(ar, 1), array_ndims(ar), array_dims(ar) from a
select ar || 1, 0 || ar, ar || ar, ar || '{9}', ar || null, array_append(ar, null), array_prepend(1.5, ar), array_cat(ar, null) from a
select array_position(ar, 3), array_position(ar, null), array_position(ar, 3, 2), array_positions(ar, 3), array_remove(ar, 3), array_remove(ar, null), array_replace(ar, null, 0), array_to_string(ar, ','), array_to_string(ar, ',', '*') from a
select ar @> '{1}', ar <@ '{1,2,3,5}', ar && '{5,null}', ar @> '{}', ar = '{null,5}', ar < '{1,3}', 5 = any (ar), 5 <> all (ar), null = any (ar) from a
select array_fill(7, array[2]), trim_array(array[1, 2], 1), array['a'] || 'b'::text
select array['a'] || 'b'
select array[1] = array[1::int8]
select array[1] @> array[1.0]
select array['a'::varchar] @> array['a']
select array_length('{1}', 1)
select unnest(null)
select 1 = any (1)
-- JSON
select '{"b":1,  "a":2, "a":3}'::json, '{"b":1,"aa":2,"b":3}'::jsonb, '1.50e2'::jsonb, '"\u00e9\n\/"'::jsonb, ' [ ] '::jsonb, '-0'::jsonb, '1e-3'::jsonb
select '{a:1}'::json
select '[1,]'::jsonb
select '01'::json
select '"\u0000"'::jsonb
select ''::jsonb
select j -> 'a', j ->> 'a', j -> 0, j ->> -1, j #> '{c,d}', j #>> '{b,1}', j #>> '{}', j['b'][0], jsonb_typeof(j), j::json -> 'c', j::json ->> 1 from a
select j ? 'a', j ?| array['e', 'z'], j ?& array['a', 'b'], j @> '{"b": [2]}', j <@ j, j @> '1', j = '"text"', j > '1' from a
select '{}'::json = '{}'::json
select j || '{"a": 5}', j || '[0]', j || '1' from a
select j - 'a', j - '{a,b}'::text[], j #- '{b,0}' from a where id in (1, 5)
select '[1,2]'::jsonb - 0, '[1,2]'::jsonb - -1, '["a"]'::jsonb - 'a'
select '1'::jsonb - 'a'
select '{}'::jsonb - 0
select jsonb_set('{"a":[1]}', '{a,5}', '2'), jsonb_set('{}', '{a}', '1', false), jsonb_set('{}', '{a,b}', '1'), jsonb_set('{}', '{a}', null), jsonb_insert('[1]', '{0}', '2', true), jsonb_set_lax('{"a":1}', '{a}', null), jsonb_strip_nulls('{"a":null,"b":[null]}'), json_strip_nulls('{"a": null, "b": 1}')
select jsonb_insert('{"a":1}', '{a}', '2')
select jsonb_pretty(j) from a
select to_json(a), to_jsonb(a), row_to_json(a) from a
select to_json('a')
select json_build_object('a', 1, 2, null, 'c', array[1]), jsonb_build_object('b', now() is null, 'a', '{}'::json), json_build_array(), json_build_object(), jsonb_build_array(1, 'a', row(1, 2)), json_object('{a,1}'), jsonb_object('{a}', '{1}')
select json_build_object('a')
select json_build_object(null, 1)
select '1.5'::jsonb::int, '1.5'::jsonb::float8, 'true'::jsonb::bool, '1.50'::jsonb::numeric, '"a"'::jsonb::text, '{"a":1}'::json::jsonb
select '"1"'::jsonb::int
select 'null'::jsonb::int
select 1::jsonb
select * from jsonb_each('{"a":1,"b":"x"}'), json_each_text('{"a":null}') t
select jsonb_array_elements('[1,"a"]'), json_array_elements_text('["a",null]'), jsonb_object_keys('{"b":1,"a":2}')
select e from jsonb_array_elements('[1]') e
select e.value, e ->> 'a' from jsonb_array_elements('[{"a":1}]') e
select jsonb_array_elements('{}')
select jsonb_array_length('{}')
select json_extract_path('{"a":{"b":1}}', 'a', 'b'), jsonb_extract_path_text('{"a":["x"]}', 'a', '0'), json_typeof('null')
select * from jsonb_to_recordset('[{"a":1,"b":"x","c":[1,null],"d":{"e":1}},{"b":2,"d":null}]') as t(a int, b text, c int[], d jsonb, e timestamp with time zone)
select * from json_to_record('{"a":"1.234","b":"x"}') as (a numeric(3,1), b json)
select id, r.* from a, jsonb_to_record(j) r(a int, e boolean) where id in (1, 4, 5)
select * from json_to_record('[1]') t(a int)
select * from json_to_record('{}')
select pg_typeof(1), pg_typeof('a'), pg_typeof(null), pg_typeof(array[1.5]), pg_typeof(now()), pg_typeof('a'::varchar(2))::text
