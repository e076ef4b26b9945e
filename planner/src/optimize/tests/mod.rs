//! An optimised plan gives the rows of the plan that it came from, and has the shape that makes it fast.

mod oracle;

use std::collections::BTreeMap;
use std::sync::Arc;

use freshet_types::{Context, Oid, Result, SqlState, Type, Value, batch_of};

use self::oracle::{Oracle, Row};
use crate::bind;
use crate::bound::Action;
use crate::catalog::{Catalog, Name, Relation, RelationColumn, RelationIndex, RelationKind};
use crate::statement::StatementKind;
use freshet_plan::{Column, Index, Query, Rel};
use freshet_plan::{eval, explain};

struct Tables(Context);

impl Catalog for Tables {
    fn relation(&self, name: &Name) -> Result<Arc<Relation>> {
        let column = |(slot, (column, ty)): (usize, (&str, Type))| RelationColumn {
            name: column.to_owned(),
            slot,
            ty: ty.into(),
            not_null: name.name == "p" && slot == 0,
            default: None,
            is_always_identity: false,
            is_generated: false,
        };
        let mut columns = vec![("k", Type::INT4), ("v", Type::INT4), ("g", Type::TEXT)];
        columns.extend((name.name == "s").then_some(("at", Type::TIMESTAMPTZ)));
        let index = Index::plain(Oid(2), vec![0]);
        let key = RelationIndex { name: "p_pkey".to_owned(), index, is_unique: true, is_primary: true };
        Ok(Arc::new(Relation {
            id: Oid(1),
            schema: "public".to_owned(),
            name: name.name.clone(),
            kind: RelationKind::Table,
            append_only: false,
            columns: columns.into_iter().enumerate().map(column).collect(),
            indexes: (name.name == "p").then_some(key).into_iter().collect(),
            estimated_rows: 0,
        }))
    }

    fn context(&self) -> &Context {
        &self.0
    }
}

fn bound(text: &str) -> Query {
    let StatementKind::Data(data) = crate::statement::parse(text).unwrap().remove(0).kind else {
        panic!("not a query: {text}")
    };
    match bind::statement(&data, &Tables(Context::default()), &[]).map(|bound| bound.action) {
        Ok(Action::Pull(query)) => *query,
        other => panic!("{text}: {other:?}"),
    }
}

fn random_tables(mut seed: u64) -> BTreeMap<String, Vec<Vec<Value>>> {
    let mut below = |bound: u64| {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        ((seed >> 33) % bound) as i64
    };
    let mut table = |name: &str| {
        let rows = (0..below(7)).map(|at| {
            let [k, v] = [below(5), below(5)].map(|number| Value::from((number < 4).then_some(number)));
            vec![if name == "p" { at.into() } else { k }, v, [Some("x"), Some("y"), None][below(3) as usize].into()]
        });
        (name.to_owned(), rows.collect())
    };
    ["a", "b", "c", "p"].into_iter().map(&mut table).collect()
}

#[test]
fn optimising_changes_no_result() {
    for text in include_str!("queries.sql").lines().filter(|line| !line.starts_with("--")) {
        let query = bound(text);
        let optimised = super::pull(query.clone()).unwrap_or_else(|error| panic!("{text}: {error}"));
        let plan = explain::pull(&optimised).join("\n");
        optimised.rel.visit(&mut |rel| assert!(rel.outer_columns().is_empty(), "{text}\n{plan}"));
        assert!(!plan.contains("(subquery"), "{text}\n{plan}");
        for seed in 0..20 {
            let tables = random_tables(seed);
            let result = |query: &Query| {
                let rows = Oracle { tables: &tables, work_table: Vec::new() }.rows(&query.rel, &Row::new()).ok()?;
                let mut rows: Vec<_> =
                    rows.iter().map(|row| format!("{:?}", oracle::values(row, &query.columns))).collect();
                rows.sort();
                Some(rows)
            };
            // An error may be avoided, by never evaluating what raises it, but never added.
            if let Some(expected) = result(&query) {
                assert_eq!(result(&optimised), Some(expected), "seed {seed}: {text}\n{plan}");
            }
        }
    }
}

#[test]
fn plain_shapes_read_each_relation_once_and_join_on_keys() {
    for text in [
        "SELECT * FROM a WHERE k IN (SELECT k FROM b) AND NOT EXISTS (SELECT 1 FROM c WHERE c.k = a.k AND c.v > a.v)",
        "SELECT k, (SELECT count(*) FROM b WHERE b.k = a.k), (SELECT v FROM c WHERE c.k = a.k ORDER BY g LIMIT 1) FROM a",
        "SELECT * FROM a, b, c, p WHERE a.k = p.k AND b.v = p.v AND (c.k = b.k AND c.v = 1 OR c.k = b.k AND b.v = 2)",
    ] {
        let query = bound(text);
        let optimised = super::continuous(query.clone(), &Default::default()).unwrap();
        assert_eq!(optimised.rel.scans().len(), query.rel.scans().len(), "{text}");
        assert!(!optimised.rel.any(|rel| matches!(rel, Rel::Join(join) if join.keys.is_empty())), "{text}");
    }
}

#[test]
fn equalities_reach_indexes() {
    for filter in ["p.k = 1", "p.k IN (1, 2)", "p.k = 5000000000", "a.k = 1", "p.k = 1 OR p.k = 2"] {
        let optimised = super::pull(bound(&format!("SELECT p.v FROM a JOIN p ON a.k = p.k WHERE {filter}"))).unwrap();
        assert!(
            optimised
                .rel
                .scans()
                .iter()
                .any(|scan| scan.access.as_ref().is_some_and(|access| access.lookup.is_some())
                    && scan.columns.len() == 2),
            "{filter}"
        );
    }
}

#[test]
fn the_clock_slides_or_is_refused() {
    for filter in [
        "at > now() - INTERVAL '5 minutes'",
        "at + INTERVAL '1 hour' BETWEEN date_trunc('day', now()) AND now()",
        "at::date = current_date - 1",
        "now() - at < INTERVAL '1 day'",
    ] {
        let optimised =
            super::continuous(bound(&format!("SELECT k FROM s WHERE {filter}")), &Default::default()).unwrap();
        assert!(optimised.rel.any(|rel| matches!(rel, Rel::SlidingFilter(_))), "{filter}");
    }
    for text in ["SELECT now() FROM s", "SELECT k FROM s WHERE at > now() OR k = 1", "SELECT random() FROM s"] {
        assert_eq!(
            super::continuous(bound(text), &Default::default()).unwrap_err().state,
            SqlState::FEATURE_NOT_SUPPORTED,
            "{text}"
        );
    }
}

#[test]
fn a_batch_evaluates_as_its_rows_do() {
    let rows: Vec<_> = (0..20).flat_map(|seed| random_tables(seed).remove("a").unwrap()).collect();
    for text in [
        "v <> 0 AND 6 / v > k",
        "v = 0 OR k IS NULL OR 6 / v > k",
        "coalesce(k, CASE WHEN v > 0 THEN 6 / v END, 7, 1 / 0)",
        "CASE WHEN k > 9 THEN 1 / 0 WHEN v = 0 THEN 1 + 1 WHEN g = 'x' THEN 6 / v END",
        "CASE WHEN k > 1 THEN ARRAY[k, v] ELSE coalesce(NULL, ARRAY[1]) END",
        "CASE WHEN k > 1 THEN 1.50 ELSE v * 0.5 END IN (1.5, 0, NULL)",
        "k * 0.5 >= v OR k::float8 IN (v, 2)",
        "k = ANY (ARRAY[1, NULL]) OR v > ALL (ARRAY[k, 1])",
        "g <> ALL ('{x}') AND ARRAY[k] IS DISTINCT FROM ARRAY[v]",
        "try_cast(coalesce(g, k::text) AS int)",
    ] {
        let query = super::pull(bound(&format!("SELECT {text}, k, v, g FROM a"))).unwrap();
        let Rel::Project { input, columns } = &query.rel else { panic!("{text}") };
        let (input, expr) = (input.columns(), &columns[0].1);
        let evaluator = eval::Evaluator::new(expr, &input, &[], &Context::default()).unwrap();
        let array = |(at, column): (usize, &Column)| {
            Value::array_of(column.ty, &rows.iter().map(|row| row[at].clone()).collect::<Vec<_>>()).unwrap()
        };
        let batch = batch_of(input.iter().enumerate().map(array).collect(), rows.len()).unwrap();
        let results = evaluator.evaluate(&batch).unwrap_or_else(|error| panic!("{text}: {error}"));
        assert_eq!(results.data_type(), &expr.ty().arrow(), "{text}");
        let oracle = Oracle { tables: &BTreeMap::new(), work_table: Vec::new() };
        for (at, row) in rows.iter().enumerate() {
            let alone = oracle.value(expr, &input.iter().copied().zip(row.clone()).collect()).unwrap();
            assert_eq!(Value::at(&results, at), alone, "{text} for {row:?}");
        }
    }
}
