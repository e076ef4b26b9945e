//! The names, types and errors that binding gives, which are PostgreSQL's.

use std::sync::Arc;

use freshet_types::Context;

use super::*;
use crate::catalog::{RelationColumn, RelationIndex, RelationKind};
use crate::statement::StatementKind;
use freshet_plan::Index;

/// Has `t`, a table, and `s`, an APPEND ONLY stream, with the same columns.
struct TwoRelations(Context);

impl Catalog for TwoRelations {
    fn relation(&self, name: &Name) -> Result<Arc<Relation>> {
        let (id, kind) = match name.name.as_str() {
            "t" => (1, RelationKind::Table),
            "s" => (2, RelationKind::Stream),
            _ => bail!(UNDEFINED_TABLE, "relation \"{name}\" does not exist"),
        };
        let columns =
            [("k", "int"), ("g", "varchar(3)"), ("n", "numeric(10,2)"), ("at", "timestamptz"), ("a", "int[]")];
        let column = |(slot, (name, ty)): (usize, (&str, &str))| RelationColumn {
            name: name.to_owned(),
            slot,
            ty: sql::parse_type(ty).unwrap().ty,
            not_null: slot == 0,
            default: None,
            is_always_identity: false,
            is_generated: false,
        };
        let index = Index::plain(Oid(id + 10), vec![0]);
        Ok(Arc::new(Relation {
            id: Oid(id),
            schema: "public".to_owned(),
            name: name.name.clone(),
            kind,
            append_only: id == 2,
            columns: columns.into_iter().enumerate().map(column).collect(),
            indexes: vec![RelationIndex { name: "pkey".to_owned(), index, is_unique: true, is_primary: true }],
            estimated_rows: 10,
        }))
    }

    fn context(&self) -> &Context {
        &self.0
    }
}

/// The result's columns and then the parameters' types, or else the SQLSTATE. Also checks that the plan is closed.
fn outcome(text: &str) -> String {
    let bound = crate::statement::parse(text).and_then(|mut statements| match statements.remove(0).kind {
        StatementKind::Data(data) => statement(&data, &TwoRelations(Context::default()), &[]),
        StatementKind::Command(_) => panic!("{text} is a command"),
    });
    let Bound { action, parameters, .. } = match bound {
        Ok(bound) => bound,
        Err(error) => return format!("{:?} {error}", error.state),
    };
    let (query, fields) = match action {
        Action::Pull(query) => (*query.clone(), query.fields),
        Action::Push(push) => (push.query.clone(), push.query.fields),
        Action::Lock(lock) => (lock.query.clone(), lock.query.fields[..lock.visible].to_vec()),
        Action::Insert(write) => (write.source, write.returning.map_or(Vec::new(), |returning| returning.fields)),
        Action::Update(write) => (write.source, write.returning.map_or(Vec::new(), |returning| returning.fields)),
        Action::Merge(merge) => (merge.source, Vec::new()),
        Action::Delete(write) => (write.source, write.returning.map_or(Vec::new(), |returning| returning.fields)),
    };
    assert_eq!(query.rel.outer_columns(), [], "{text}");
    assert!(query.columns.iter().all(|column| query.rel.columns().contains(column)), "{text}");
    let fields = fields.iter().map(|field| format!("{} {}", field.name, field.ty));
    format!("({})", fields.chain(parameters.iter().map(|ty| format!("$ {ty}"))).collect::<Vec<_>>().join(", "))
}

/// Each line is a statement, ` => `, and how its outcome starts.
fn check(cases: &str) {
    let cases = cases.trim().lines().map(|line| line.trim().rsplit_once(" => ").unwrap());
    let outcomes = cases.map(|(text, expected)| (text, expected, outcome(text)));
    let wrong: Vec<_> = outcomes.filter(|(_, expected, found)| !found.starts_with(expected)).collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn expressions() {
    check(
        "select -2147483648 a, 2147483648 b, 1.5 c, 'x' d, null => (a integer, b bigint, c numeric, d text, ?column? text)
        select k::bigint, 1::int2, cast('a' as char(2)), g from t => (k bigint, int2 smallint, bpchar character(2), g character varying(3))
        select date '2024-01-01', interval '5' second, case when true then 1 end => (date date, interval interval, case integer)
        select trim(both from g), substring(g from 2 for 1), position('a' in g) from t => (btrim text, substring text, position integer)
        select extract(year from at), a[1], a[:2], array[]::int[] from t => (extract numeric, a integer, a integer[], array integer[])
        select k from t where g = $1 and k = any($2) and ($3 is null or n > $3) limit $4 => (k integer, $ text, $ integer[], $ numeric, $ bigint)
        select k from t where g like any (array['a%']) and g not ilike 'a' escape '!' and k between symmetric 2 and 1 => (k integer)
        select k from t where (k, g) in ((1, 'a'), (2, 'b')) and (k, n) < (select 1, 2) and k in ((select 1), 2) => (k integer)
        select (select max(k) from s), exists (table s), array(select 1), row_to_json(t) from t => (max integer, exists boolean, array integer[], row_to_json json)
        select try_cast(g as int), nullif(k, 1), make_interval(days => k) from t => (g integer, nullif integer, make_interval interval)
        select k operator(pg_catalog.+) 1 as from, k value, left(g, 1) from t => (from integer, value integer, left text)
        select k from t where g = 1 => 42883
        select k from t where k = '1.5' => 22P02
        select k from t where k => 42804
        select at::int from t => 42846
        select $2::int => 42P18",
    );
}

#[test]
fn relations() {
    check(
        "select k from t full join s using (k) => (k integer)
        select from t => ()
        select * from generate_series(1, 2) g, lateral (select g + 1 h) x => (g integer, h integer)
        select u.* from t, unnest(a) with ordinality u => (u integer, ordinality bigint)
        select (x.e).key from (select json_each('{}') e) x => (key text)
        select 1 k union select '2' except all select 3.0 order by k => (k numeric)
        with recursive r(i) as (values (1) union all select i + 1 from r) select * from r, r q => (i integer, i integer)
        select k from t for update skip locked limit 1 => (k integer)
        select k from t order by n offset 1 rows fetch first 2 rows with ties => (k integer)
        select distinct on (k) 'a' b, (json_each('{}')).* from t => (b text, key text, value json)
        ((select 1 a) union (select ((select 1) except (select 2)))) order by a => (a integer)
        select * from where k => 42601
        select k from t, s => 42702
        select t.k from t x => 42P01
        select 1 from t, (select t.k) x => 42P01
        select 1 from t, t => 42712
        select 1 from t join s => 42601
        with c as (select random()) select * from c, c d => 0A000",
    );
}

#[test]
fn grouping() {
    check(
        "select k + 1 j, count(*) from t group by j having sum(k) > 0 order by k + 1 => (j integer, count bigint)
        select n from t group by k => (n numeric(10,2))
        select k, grouping(k, g), (select t.k) from t group by grouping sets (rollup (k, g), ()) => (k integer, grouping integer, k integer)
        select unnest(a), count(*) from t group by 1 => (unnest integer, count bigint)
        select (select max(t.k)) from t => (max integer)
        select percentile_cont(0.5) within group (order by k) from t => (percentile_cont double precision)
        select sum(sum(k)) over (w rows 1 preceding exclude ties) from t group by g window w as (order by g) => (sum numeric)
        select count(*) over (order by at range between '1 day' preceding and current row exclude group) from t => (count bigint)
        select count(*) over (order by at range between interval '2s' preceding and '1s'::interval following) from t => (count bigint)
        select distinct on (g) k from t order by g, n desc => (k integer)
        select k from t group by g => 42803
        select (select t.k) from t group by g => 42803
        select 1 from t where count(*) > 0 => 42803
        select distinct k from t order by g => 42P10
        select rank() from t => 42809",
    );
}

#[test]
fn writes() {
    check(
        "insert into t values ($1, default), (2, $2) returning g => (g character varying(3), $ integer, $ character varying)
        insert into t default values => ()
        insert into t as x (k, at) select 1, '2024-01-01' on conflict (k) do update set n = x.n + excluded.n => ()
        update t set (g, n) = ('a', default), k = s.k from s where s.n = t.n returning s.k => (k integer)
        with c as (select 1 k) delete from t using c where t.k = c.k returning c.* => (k integer)
        insert into t (k, g) values (1) => 42601
        insert into t (k) values (true) => 42804
        insert into t (k) values (1) on conflict (g) do nothing => 42P10
        delete from s => 42809
        with c as (delete from t returning k) select 1 => (?column? integer)",
    );
}

#[test]
fn streaming() {
    check(
        "select pg_state(xmax), k, stream_offset() from s emit changes from offset $1 => (k integer, stream_offset bigint, $ bigint)
        select g, window_closed(*) from s group by g tumble('at', interval '1s') watermark interval '1s' emit changes => (g character varying(3), window_closed boolean)
        select count(*) from (select k from s) x session(ingest_time(), '1s') order by 1 => (count bigint)
        select s.k from s left join t for system_time as of proc_time() as x on x.k = s.k emit changes => (k integer)
        select count(*) from s tumble(at, interval '1 month') => 22023
        select count(*) from s hop(at, interval '2 days', interval '1s') => 54000
        select k from s where pg_state(xmax) = '+' emit changes => 0A000",
    );
}

#[test]
fn plans_that_double_at_every_level_are_refused() {
    let nested = (0..40).fold("k".to_owned(), |inner, _| format!("nullif({inner}, 1)"));
    assert!(outcome(&format!("select {nested} from t")).starts_with("54001"));
}

#[test]
fn the_deepest_statements_fit_the_stack_of_a_session() {
    let nest =
        |open: &str, core: &str, close: &str, depth| format!("{}{core}{}", open.repeat(depth), close.repeat(depth));
    let accepted = [
        format!("select 1{}", " + 1".repeat(1_000)),
        format!("select {}", nest("abs(", "1", ")", 1_000)),
        format!("select {}", nest("case when true then ", "1", " end", 1_000)),
        format!("select {}", nest("(select ", "1", ")", 250)),
        format!("select 1 from {}", nest("(select 1 from ", "t", ") x", 250)),
        format!("select 1{}", " union select 1".repeat(1_000)),
        format!("select 1 from t where k = 0{}", " or k = 1".repeat(20_000)),
        nest("(", "select 1", ")", 1_000),
    ];
    let run = move || accepted.iter().for_each(|text| assert!(outcome(text).starts_with('('), "{}", &text[..40]));
    std::thread::Builder::new().stack_size(freshet_plan::STACK_BYTES).spawn(run).unwrap().join().unwrap();
}

#[test]
fn spellings_that_clients_use() {
    check(
        r#"SELECT T.K AS "K", 'a'::pg_catalog.text, "char" 'x', E'a\n', $$b$$ FROM ONLY public.t WHERE public.t.k=-1 => (K
        select k from t where g operator(pg_catalog.~) '^(a)$' collate pg_catalog.default and g !~ 'x' order by g collate "C" => (k
        select k from (t left join (s cross join (values (1)) v(z)) using (k)) where z notnull and k isnull => (k
        select 1 as first, k last, k as row, (g), count(*) over () "rows" from t range order by first nulls first => (first
        select timestamp(3) with time zone '2024-01-01' at time zone 'UTC', double precision '1', current_timestamp(0) => (timezone
        select interval '1 2' day to hour, interval '1:30' minute to second, '1'::interval(2), 1::numeric(5) => (interval
        select '{}'::jsonb->-1, '{}'::jsonb ?| array['a'], '{}'::jsonb#>>'{a}', ('{}'::jsonb)['a'], @ -1, |/ 4.0, ~1, 1<>-1, 2*-1 => (?
        select substring(g for 2), substring(g similar 'a' escape '#'), overlay(g placing 'x' from 1), trim(g, 'a') from t => (substring
        select (at, at) overlaps (at, interval '1 day'), g similar to 'a%', not k = 1 is true, not exists (select) from t => (overlaps
        select count(t.*), count(distinct (k, g)), json_agg(t order by k desc) filter (where k > 0), first(k, at) from t => (count
        select k from t where k <> all ('{1}') and k = some (select 1) and k not in (values (1)) and 1 = any (a::int2[]) => (k
        with a as materialized (select 1), b as not materialized (table a) select * from a natural join b limit all offset null => (?
        select int4(1.5), text(k), date(at), float8(k), pg_typeof(k), pg_catalog.lower(g) from t => (int4 integer, text text, date date
        select case (random() * 3)::int when 0 then 'a' else g end from t => (g character varying)
        insert into t (select * from s) on conflict on constraint pkey do nothing returning * => (k
        insert into t (k) overriding system value values (generate_series(1, 3)) => ()
        insert into t (k) with c as (select 1) select * from c union all values (2) => ()
        update t x set k = x.k + 1, (g, n) = (select g, n from s where s.k = x.k) => ()
        delete from t as x where k in (select k from t order by k fetch next row only) => ()
        select 1 from t left join lateral unnest(a) u(e) on true, lateral (values (k)) v group by cube (k, (g, n)) => (?
        select top 1 k from t => 42601
        select k == 1 from t => 42883
        select k from t limit 1, 2 => 42601
        select k from t, => 42601
        select (1 => 42601
        select 1) => 42601
        select k from t as 'x' => 42601
        select 1 as => 42601"#,
    );
}
