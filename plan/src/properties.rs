//! Facts that follow from a plan's shape. Each may fail to see that something holds, but never claims what does not.

use freshet_functions::over::{Exclude, OverFunction, Units};
use freshet_types::{Micros, Oid, Value};

use crate::tree::{Column, ColumnId, Comparison, Expr, Join, JoinKind, Over, Rel, Scan, ScanColumn};

/// The options that change what a continuous query computes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct ContinuousOptions {
    pub early_results: bool,
    /// How far behind the newest time a join that is bounded in time, or a window function, frees its rows.
    #[serde(rename = "join_watermark")]
    pub watermark: Option<Micros>,
    /// Whether an outer, anti or ASOF join holds each row back until it can no longer change.
    #[serde(default)]
    pub final_only: bool,
    /// How long a key is kept after its last row.
    #[serde(default)]
    pub state_ttl: Option<Micros>,
}

/// Whether a continuous query never retracts a row, whatever its scans that are not append-only may be.
pub fn append_only(rel: &Rel, options: ContinuousOptions) -> bool {
    append_only_given(rel, options, &|_| true)
}

/// As [`append_only`], given which relations are derived streams. A window over the bounds of a derived stream that
/// revises its own windows inherits that one's lateness; over any other input, a window ignores late changes.
pub fn append_only_given(rel: &Rel, options: ContinuousOptions, is_derived: &dyn Fn(Oid) -> bool) -> bool {
    let holds = |input| append_only_given(input, options, is_derived);
    match rel {
        Rel::Scan(scan) => scan.append_only,
        Rel::Values { .. } | Rel::Filter { .. } | Rel::Project { .. } | Rel::Expand { .. } | Rel::Union { .. } => {
            rel.inputs().into_iter().all(holds)
        }
        Rel::Join(join) if join.is_lookup => holds(&join.left),
        Rel::Join(join) => {
            let only_adds = options.final_only || matches!(join.kind, JoinKind::Inner | JoinKind::Semi);
            only_adds && holds(&join.left) && holds(&join.right)
        }
        Rel::AsOf(join) => options.final_only && holds(&join.left) && holds(&join.right),
        Rel::Aggregate(aggregate) => match &aggregate.window {
            Some(window) => {
                !options.early_results
                    && window.allowed_lateness == 0
                    && !may_inherit_lateness(&aggregate.input, window.time, is_derived)
            }
            None => aggregate.calls.is_empty() && holds(&aggregate.input),
        },
        Rel::TopN(top) => (top.limit.is_none() || top.keeps_first) && top.offset.is_none() && holds(&top.input),
        Rel::SlidingFilter(filter) => !filter.lets_rows_leave() && holds(&filter.input),
        Rel::Over(_) | Rel::Recursive(_) | Rel::WorkTable { .. } => false,
    }
}

/// Whether `time` may come from the bounds of a window that takes changes after it has been emitted.
fn may_inherit_lateness(rel: &Rel, time: Column, is_derived: &dyn Fn(Oid) -> bool) -> bool {
    let from = |input, column| may_inherit_lateness(input, column, is_derived);
    match rel {
        Rel::Scan(scan) => {
            let is_stored = scan.columns.iter().any(|pair| pair.0 == time && matches!(pair.1, ScanColumn::Slot(_)));
            is_stored && !scan.append_only && is_derived(scan.relation)
        }
        Rel::Project { input, columns } => {
            let sources = columns.iter().filter(|(column, _)| *column == time).flat_map(|(_, expr)| expr.columns());
            sources.into_iter().any(|source| from(input, source))
        }
        Rel::Union { columns, inputs } => columns.iter().position(|&column| column == time).is_some_and(|at| {
            inputs.iter().any(|(input, sources)| sources.get(at).is_some_and(|&source| from(input, source)))
        }),
        Rel::Aggregate(aggregate) => match &aggregate.window {
            Some(window) if window.allowed_lateness > 0 => true,
            Some(window) if time == window.begin || time == window.end => from(&aggregate.input, window.time),
            _ => match aggregate.calls.iter().find(|(column, _)| *column == time) {
                Some((_, call)) => call.args.iter().any(|&arg| from(&aggregate.input, arg)),
                None => from(&aggregate.input, time),
            },
        },
        _ => rel.inputs().into_iter().any(|input| input.columns().contains(&time) && from(input, time)),
    }
}

/// Sets of columns on which no two rows agree, NULLs counting as equal. An empty set means at most one row.
pub fn keys(rel: &Rel) -> Vec<Vec<ColumnId>> {
    let ids = |columns: &[Column]| columns.iter().map(|column| column.id).collect::<Vec<_>>();
    match rel {
        Rel::Scan(scan) => {
            let find = |wanted| scan.columns.iter().find(|(_, source)| *source == wanted).map(|(column, _)| column.id);
            let declared =
                scan.keys.iter().filter_map(|slots| slots.iter().map(|&slot| find(ScanColumn::Slot(slot))).collect());
            declared.chain(find(ScanColumn::RowId).map(|id| vec![id])).collect()
        }
        Rel::Values { rows, .. } if rows.len() <= 1 => vec![Vec::new()],
        Rel::Filter { input, predicate } => {
            let mut keys = keys(input);
            if !keys.is_empty() {
                let pinned = pinned_columns(predicate, &input.columns());
                keys.iter_mut().for_each(|key| key.retain(|id| !pinned.contains(id)));
            }
            keys
        }
        Rel::Project { input, columns } => {
            let renamed = |id| {
                let found = columns.iter().find(|(_, expr)| expr.as_column().is_some_and(|source| source.id == id));
                found.map(|(column, _)| column.id)
            };
            keys(input).into_iter().filter_map(|key| key.into_iter().map(renamed).collect()).collect()
        }
        Rel::Join(join) => join_keys(join),
        Rel::AsOf(join) => keys(&join.left),
        Rel::Aggregate(aggregate) => {
            let bounds = aggregate.window.iter().map(|window| window.begin.id);
            vec![ids(&aggregate.groups).into_iter().chain(bounds).collect()]
        }
        Rel::Over(over) => keys(&over.input),
        Rel::SlidingFilter(filter) => keys(&filter.input),
        Rel::TopN(top) => {
            let mut keys = keys(&top.input);
            if !top.with_ties && top.limit.as_ref().and_then(integer).is_some_and(|limit| limit <= 1) {
                keys.push(ids(&top.partition));
            }
            keys
        }
        _ => Vec::new(),
    }
}

/// Whether its calls go by the places of rows alone, so that more sort keys would only settle ties.
pub fn ignores_peers(over: &Over) -> bool {
    use OverFunction::{CumeDist, DenseRank, Lag, Lead, Ntile, PercentRank, Rank, RowNumber};
    over.calls.iter().all(|(_, call)| match call.function {
        RowNumber | Ntile | Lag | Lead => true,
        Rank | DenseRank | PercentRank | CumeDist => false,
        _ => call.frame.units == Units::Rows && matches!(call.frame.exclude, Exclude::NoOthers | Exclude::CurrentRow),
    })
}

/// Whether a result may depend on which of two peers comes first.
pub fn sees_order_of_peers(over: &Over) -> bool {
    use OverFunction::{Aggregate, CumeDist, DenseRank, PercentRank, Rank};
    over.calls.iter().any(|(_, call)| match &call.function {
        Rank | DenseRank | PercentRank | CumeDist => false,
        Aggregate(function) => function.is_order_sensitive() || call.frame.units == Units::Rows,
        _ => true,
    })
}

/// The value of an integer literal, perhaps widened.
pub fn integer(expr: &Expr) -> Option<i64> {
    use freshet_types::Type;
    match expr {
        Expr::Literal(Value::Int(value), Type::INT2 | Type::INT4 | Type::INT8) => Some(*value),
        Expr::Cast { input, to, .. } if to.ty == Type::INT8 => integer(input),
        _ => None,
    }
}

/// The columns of `input` that `predicate` holds to one value.
fn pinned_columns(predicate: &Expr, input: &[Column]) -> Vec<ColumnId> {
    match predicate {
        Expr::And(terms) => terms.iter().flat_map(|term| pinned_columns(term, input)).collect(),
        Expr::Compare { op: Comparison::Eq, left, right } => {
            let is_fixed =
                |expr: &Expr| !expr.is_volatile() && !expr.columns().iter().any(|column| input.contains(column));
            let pinned =
                |(one, other): (&Expr, &Expr)| one.as_column().filter(|_| is_fixed(other)).map(|column| column.id);
            [(&**left, &**right), (&**right, &**left)].into_iter().filter_map(pinned).collect()
        }
        _ => Vec::new(),
    }
}

fn join_keys(join: &Join) -> Vec<Vec<ColumnId>> {
    let left = keys(&join.left);
    match join.kind {
        JoinKind::Semi | JoinKind::Anti | JoinKind::Mark(_) => left,
        JoinKind::Inner | JoinKind::Left if !left.is_empty() => {
            let is_matched = |id: &ColumnId| {
                join.keys.iter().any(|key| key.right.as_column().is_some_and(|column| column.id == *id))
            };
            if keys(&join.right).iter().any(|key| key.iter().all(is_matched)) { left } else { Vec::new() }
        }
        _ => Vec::new(),
    }
}

/// Whether a left row has at most one partner, by the join's keys or by the equalities of its condition.
pub fn has_one_partner(join: &Join) -> bool {
    let right = join.right.columns();
    let keyed = join.keys.iter().filter_map(|key| Some(key.right.as_column()?.id));
    let pinned: Vec<_> = keyed.chain(join.condition.iter().flat_map(|test| pinned_columns(test, &right))).collect();
    keys(&join.right).iter().any(|key| key.iter().all(|id| pinned.contains(id)))
}

/// The scan, if the plan does nothing but filter and project one.
pub fn filter_and_project(rel: &Rel) -> Option<&Scan> {
    match rel {
        Rel::Scan(scan) => Some(scan),
        Rel::Filter { input, .. } | Rel::Project { input, .. } if !rel.exprs().into_iter().any(Expr::has_subquery) => {
            filter_and_project(input)
        }
        _ => None,
    }
}
