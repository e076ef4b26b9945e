//! Plans run from end to end over made-up tables, against results worked out directly.

use std::sync::Arc;

use arrow::array::{Int64Array, RecordBatch};
use datafusion::physical_plan::displayable;
use freshet_functions::{aggregate, over};
use freshet_types::{Context, Oid, Result, SqlState, Type, Value, batch_of, error};

use crate::{Batches, Executor, Tables};
use freshet_plan::{Aggregate, Query, Recursive, Rel, Scan, ScanColumn, TopN, Window, WindowShape};
use freshet_plan::{AggregateCall, Column, ColumnId, ColumnIds, Comparison, Expr, JoinKey, JoinKind, Over, OverCall};

const PLENTY: usize = 256 << 20;

/// A table has as many rows as its estimate. Row `n` has `n % m` in slot `m`.
struct Remainders;

struct Reader {
    moduli: Vec<i64>,
    rows: std::ops::Range<i64>,
}

impl Tables for Remainders {
    fn scan(&self, scan: &Scan, _: crate::Narrowing) -> Result<Batches> {
        let modulus =
            |(_, slot): &(Column, ScanColumn)| if let ScanColumn::Slot(m) = slot { *m as i64 } else { i64::MAX };
        Ok(Box::new(Reader { moduli: scan.columns.iter().map(modulus).collect(), rows: 0..scan.estimated_rows as i64 }))
    }
}

impl Iterator for Reader {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        let rows: Vec<_> = self.rows.by_ref().take(1000).collect();
        let columns = self.moduli.iter().map(|m| Arc::new(rows.iter().map(|n| n % m).collect::<Int64Array>()) as _);
        (!rows.is_empty()).then(|| batch_of(columns.collect(), rows.len()))
    }
}

fn column(id: u32, ty: Type) -> Column {
    Column { id: ColumnId(id), ty }
}

fn int(id: u32) -> Column {
    column(id, Type::INT8)
}

/// Each column is given by its id and its modulus.
fn table(rows: u64, columns: &[(u32, usize)]) -> Rel {
    Rel::Scan(Scan {
        column_names: Box::default(),
        relation: Oid(1),
        name: String::new(),
        columns: columns.iter().map(|&(id, modulus)| (int(id), ScanColumn::Slot(modulus))).collect(),
        append_only: false,
        keys: Vec::new(),
        indexes: Vec::new(),
        estimated_rows: rows,
        access: None,
    })
}

fn call(id: u32, name: &str, args: &[Column]) -> (Column, AggregateCall) {
    let (function, _) = aggregate::resolve(name, &args.iter().map(|arg| arg.ty).collect::<Vec<_>>()).unwrap();
    let result = column(id, function.result());
    (result, AggregateCall { function, args: args.to_vec(), is_distinct: false, filter: None, order: Vec::new() })
}

fn top(input: Rel, partition: &[Column], order: Column, limit: Option<i64>, with_ties: bool) -> Rel {
    let (partition, order, limit) =
        (partition.to_vec(), vec![freshet_plan::SortKey::ascending(order)], limit.map(Expr::bigint));
    Rel::TopN(Box::new(TopN { with_ties, ..TopN::new(input, partition, order, limit) }))
}

async fn run_in(rel: Rel, memory: usize, context: &Context) -> Result<Vec<Vec<Value>>> {
    let spill = tempfile::tempdir().unwrap();
    let query = Query::new(rel.clone(), rel.columns(), Vec::new(), ColumnIds::default());
    let mut output = Executor::new(memory, spill.path())?.run(&query, &[], context, Arc::new(Remainders)).await?;
    let mut rows = Vec::new();
    while let Some(batch) = output.next().await? {
        rows.extend(
            (0..batch.num_rows()).map(|row| batch.columns().iter().map(|array| Value::at(array, row)).collect()),
        );
    }
    Ok(rows)
}

async fn run(rel: Rel) -> Vec<Vec<Value>> {
    run_in(rel, PLENTY, &Context::default()).await.unwrap()
}

fn ints<const N: usize>(rows: impl IntoIterator<Item = [i64; N]>) -> Vec<Vec<Value>> {
    rows.into_iter().map(|row| row.map(Value::Int).to_vec()).collect()
}

/// The operators that DataFusion chooses, one to a line.
async fn operators(rel: Rel) -> String {
    let spill = tempfile::tempdir().unwrap();
    let engine = Executor::new(PLENTY, spill.path()).unwrap();
    let query = Query::new(rel.clone(), rel.columns(), Vec::new(), ColumnIds::default());
    let mut text = String::new();
    for input in engine.lower(&query, &[], &Context::default(), Arc::new(Remainders)).unwrap().inputs {
        text += &displayable(engine.planner.plan(&input.plan).await.unwrap().as_ref()).indent(false).to_string();
    }
    text
}

#[tokio::test]
async fn only_a_grouping_is_planned_by_datafusion() {
    assert_eq!(operators(top(table(5, &[(0, 2)]), &[], int(0), None, false)).await, "");
    let plan = operators(table(5, &[(0, 2)]).aggregate(vec![int(0)], vec![call(2, "count", &[])])).await;
    assert!(plan.contains("AggregateExec: mode=Single"), "{plan}");
}

#[tokio::test]
async fn a_sort_is_stable_in_any_amount_of_memory() {
    let mut expected: Vec<_> = (0..70_000).map(|n| [n % 101, n]).collect();
    expected.sort();
    for (memory, limit) in [(PLENTY, 70_000), (1, 70_000), (PLENTY, 700), (100 << 10, 700), (1, 3)] {
        let rel = top(table(70_000, &[(0, 101), (1, 1 << 30)]), &[], int(0), Some(limit), false);
        let rows = run_in(rel, memory, &Context::default()).await.unwrap();
        assert!(rows == ints(expected[..limit as usize].iter().copied()), "{memory} bytes, {limit} rows");
    }
}

#[tokio::test]
async fn grouping_and_sorting_spill_and_keep_the_order_of_rows() {
    const GROUPS: i64 = 60_000;
    let mut distinct = call(4, "count", &[int(2)]);
    distinct.1.is_distinct = true;
    let calls = vec![call(3, "count", &[]), distinct, call(5, "last", &[int(1), int(2)])];
    let grouped =
        table(3 * GROUPS as u64, &[(0, GROUPS as usize), (1, 1 << 30), (2, 2)]).aggregate(vec![int(0)], calls);
    let rows = run_in(top(grouped, &[], int(0), None, false), 8 << 20, &Context::default()).await.unwrap();
    assert!(rows == ints((0..GROUPS).map(|n| [n, 3, 1, n + 2 * GROUPS])));
}

#[tokio::test]
async fn joins_agree_whichever_side_is_held_and_with_or_without_keys() {
    let mark = column(9, Type::BOOL);
    let kinds = [JoinKind::Inner, JoinKind::Left, JoinKind::Right, JoinKind::Full, JoinKind::Semi, JoinKind::Anti];
    for (estimate, has_keys) in [(5, true), (5, false), (2000, true), (2000, false)] {
        for (kind, count) in kinds.into_iter().chain([JoinKind::Mark(mark)]).zip([2, 4, 5, 7, 2, 2, 4]) {
            // 0 to 3 on the left, and 2 to 6 on the right.
            let plus_two = Expr::call("+", vec![Expr::Column(int(1)), Expr::bigint(2)]).unwrap();
            let is_small = Expr::compare(Comparison::Lt, Expr::Column(int(1)), Expr::bigint(5));
            let right = table(estimate * 10, &[(1, 1 << 30)]).filter(is_small).project(vec![(int(2), plus_two)]);
            let key = JoinKey { left: Expr::Column(int(0)), right: Expr::Column(int(2)), nulls_equal: false };
            let mut rel = table(4, &[(0, 10)]).join(kind, right, (!has_keys).then(|| key.clone().into_condition()));
            if let (Rel::Join(join), true) = (&mut rel, has_keys) {
                join.keys.push(key);
            }
            let rows = run(rel).await;
            assert_eq!(rows.len(), count, "{kind:?}");
            let matched = match kind {
                JoinKind::Semi => vec![Value::Int(3)],
                JoinKind::Anti => vec![Value::Int(1)],
                JoinKind::Mark(_) => vec![Value::Int(3), Value::Bool(true)],
                _ => vec![Value::Int(3), Value::Int(3)],
            };
            assert!(rows.contains(&matched), "{kind:?}: {rows:?}");
        }
    }
}

#[tokio::test]
async fn joins_take_sides_that_have_no_columns_or_no_rows() {
    let mark = JoinKind::Mark(column(9, Type::BOOL));
    let kinds = [JoinKind::Inner, JoinKind::Left, JoinKind::Full, JoinKind::Semi, JoinKind::Anti, mark];
    for (right, counts) in [(0, [0, 2, 2, 0, 2, 2]), (3, [6, 6, 6, 2, 0, 2]), (1500, [3000, 3000, 3000, 2, 0, 2])] {
        for (kind, count) in kinds.into_iter().zip(counts) {
            assert_eq!(run(table(2, &[]).join(kind, table(right, &[]), None)).await.len(), count, "{kind:?} {right}");
        }
    }
}

#[tokio::test]
async fn a_join_gives_what_two_loops_would_in_any_amount_of_memory() {
    use JoinKind::{Anti, Full, Inner, Left, Mark, Right, Semi};
    // Keys that are all different, that repeat, and that are all the same. The smaller side is held.
    for (sizes, modulus) in [([1100, 1200], 2300), ([1200, 1100], 700), ([1010, 1020], 1), ([1020, 1010], 1)] {
        let [lefts, rights] = sizes.map(|rows| (0..rows).map(|n| [n % modulus, n]).collect::<Vec<_>>());
        let matches = |left: &[i64; 2], right: &[i64; 2]| {
            left[0] == right[0] && left[1] >= right[1] + 1000 * i64::from(modulus < 2300)
        };
        for kind in [Inner, Left, Right, Full, Semi, Anti, Mark(column(9, Type::BOOL))] {
            let (mut expected, mut right_matched) = (Vec::new(), vec![false; rights.len()]);
            let (values, nulls) = (|row: &[i64; 2]| row.map(Value::Int).to_vec(), vec![Value::Null; 2]);
            for left in &lefts {
                let partners: Vec<_> = rights.iter().filter(|right| matches(left, right)).collect();
                partners.iter().for_each(|right| right_matched[right[1] as usize] = true);
                match kind {
                    Semi | Anti => expected.extend((partners.is_empty() == (kind == Anti)).then(|| values(left))),
                    Mark(_) => expected.push([values(left), vec![Value::Bool(!partners.is_empty())]].concat()),
                    Left | Full if partners.is_empty() => expected.push([values(left), nulls.clone()].concat()),
                    _ => expected.extend(partners.iter().map(|right| [values(left), values(right)].concat())),
                }
            }
            let alone = rights.iter().filter(|right| matches!(kind, Right | Full) && !right_matched[right[1] as usize]);
            expected.extend(alone.map(|right| [nulls.clone(), values(right)].concat()));
            let sorted = |mut rows: Vec<Vec<Value>>| {
                rows.sort_by_cached_key(|row| row.iter().map(Value::as_int).collect::<Vec<_>>());
                rows
            };
            let expected = sorted(expected);
            for memory in [PLENTY, 1] {
                let side = |rows: i64, id: u32| table(rows as u64, &[(id, modulus as usize), (id + 1, 1 << 30)]);
                let least = Expr::call("+", vec![Expr::Column(int(3)), Expr::bigint(1000 * i64::from(modulus < 2300))])
                    .unwrap();
                let condition = Expr::compare(Comparison::GtEq, Expr::Column(int(1)), least);
                let mut rel = side(sizes[0], 0).join(kind, side(sizes[1], 2), Some(condition));
                if let Rel::Join(join) = &mut rel {
                    join.keys.push(JoinKey {
                        left: Expr::Column(int(0)),
                        right: Expr::Column(int(2)),
                        nulls_equal: false,
                    });
                }
                let rows = sorted(run_in(rel, memory, &Context::default()).await.unwrap());
                assert!(rows == expected, "{kind:?} of {sizes:?} in {memory} bytes");
            }
        }
    }
}

#[tokio::test]
async fn an_interrupt_ends_a_join_that_gives_no_rows() {
    let never = Expr::compare(Comparison::Gt, Expr::Column(int(0)), Expr::Column(int(1)));
    let rel = table(1 << 40, &[(0, 1)]).join(JoinKind::Inner, table(100_000, &[(1, 7)]), Some(never));
    let context = Context::default();
    let interrupt = Arc::clone(&context.interrupt);
    std::thread::spawn(move || {
        std::thread::sleep(std::time::Duration::from_millis(50));
        interrupt.cancel(error!(QUERY_CANCELED, "canceled"));
    });
    assert_eq!(run_in(rel, PLENTY, &context).await.unwrap_err().state, SqlState::QUERY_CANCELED);
}

#[tokio::test]
async fn limits_go_by_partition_and_keep_ties() {
    let rows = || table(12, &[(0, 2), (1, 3), (2, 100)]);
    assert_eq!(run(top(rows(), &[], int(1), Some(2), false)).await, ints([[0, 0, 0], [1, 0, 3]]));
    assert_eq!(run(top(rows(), &[], int(1), Some(2), true)).await.len(), 4);
    assert_eq!(run(top(rows(), &[int(0)], int(1), Some(1), false)).await, ints([[0, 0, 0], [1, 0, 3]]));
}

#[tokio::test]
async fn partitions_may_span_batches() {
    for partitions in [2, 4096, 20_480] {
        let (function, ..) = over::resolve("count", &[]).unwrap();
        let calls = vec![(int(1), OverCall { function, args: Vec::new(), filter: None, frame: Default::default() })];
        let input = table(20_480, &[(0, partitions as usize)]);
        let rows = run(Rel::Over(Box::new(Over {
            input,
            partition: vec![int(0)],
            order: Vec::new(),
            ties: Vec::new(),
            calls,
        })))
        .await;
        let size = 20_480 / partitions;
        assert!(rows == ints((0..20_480).map(|n| [n / size, size])));
    }
}

#[tokio::test]
async fn a_limit_ends_an_endless_recursion() {
    let next = Expr::call("+", vec![Expr::Column(int(2)), Expr::bigint(1)]).unwrap();
    let step = (Rel::WorkTable { id: 0, columns: vec![int(2)] }.project(vec![(int(3), next)]), vec![int(3)]);
    let seed = (table(2, &[(1, 1)]), vec![int(1)]);
    let input = Rel::Recursive(Box::new(Recursive { id: 0, columns: vec![int(0)], seed, step, is_distinct: true }));
    let limit = Some(Expr::bigint(3));
    let first = TopN::new(input, Vec::new(), Vec::new(), limit);
    assert_eq!(run(Rel::TopN(Box::new(first))).await, ints([[0], [1], [2]]));
}

#[tokio::test]
async fn time_windows_cover_every_finite_time() {
    let [time, begin, end] = [0, 1, 2].map(|id| column(id, Type::TIMESTAMP));
    let hop = (WindowShape::Hop { size: 10, slide: 5 }, vec![[-5, 5, 2], [0, 10, 2], [5, 15, 1], [10, 20, 1]]);
    for (shape, expected) in [hop, (WindowShape::Session { gap: 5 }, vec![[1, 9, 2], [12, 17, 1]])] {
        let times = [Value::Int(12), Value::Null, Value::Int(1), Value::Int(i64::MAX), Value::Int(4)];
        let input =
            Rel::Values { columns: vec![time], rows: times.map(|at| vec![Expr::Literal(at, time.ty)]).to_vec() };
        let (delay, allowed_lateness, closed) = (0, 0, column(3, Type::BOOL));
        let window =
            Window { shape, time, delay, allowed_lateness, idle_timeout: None, zone: None, begin, end, closed };
        let counts = Aggregate { input, groups: Vec::new(), calls: vec![call(4, "count", &[])], window: Some(window) };
        let rel = Rel::Aggregate(Box::new(counts)).select([begin, end, int(4)]);
        assert_eq!(run(top(rel, &[], begin, None, false)).await, ints(expected));
    }
}

#[tokio::test]
async fn equal_values_that_differ_in_form_make_one_group() {
    let key = column(0, Type::FLOAT8);
    let values = [0.0, -0.0, f64::NAN, -f64::NAN].map(Value::Float).into_iter().chain([Value::Null]);
    let input =
        Rel::Values { columns: vec![key], rows: values.map(|value| vec![Expr::Literal(value, key.ty)]).collect() };
    let counts = top(input.clone().aggregate(vec![key], vec![call(1, "count", &[])]), &[], key, None, false);
    assert_eq!(run(counts.select([int(1)])).await, ints([[2], [2], [1]]));
    let mut distinct = call(1, "count", &[key]);
    distinct.1.is_distinct = true;
    assert_eq!(run(input.aggregate(Vec::new(), vec![distinct])).await, ints([[2]]));
}
