//! Guesses at sizes, from nothing but the number of rows in each relation. They need only rank plans sensibly.

use crate::properties::integer;
use crate::tree::conjuncts;
use crate::tree::{Comparison, Expr, JoinKind, Rel};

/// An empty relation is usually one that is yet to be filled, as when a derived stream is created before the load.
const UNKNOWN_ROWS: f64 = 1000.0;

/// About how many rows `rel` gives; at least one.
pub fn rows(rel: &Rel) -> f64 {
    let guess = match rel {
        Rel::Scan(scan) => match scan.access.as_ref().and_then(|access| access.lookup.as_ref()) {
            Some(lookup) if lookup.bounds == [None, None] => lookup.prefixes.len() as f64,
            _ if scan.estimated_rows == 0 => UNKNOWN_ROWS,
            _ => scan.estimated_rows as f64,
        },
        Rel::Values { rows, .. } => rows.len() as f64,
        Rel::Filter { input, predicate } => rows(input) * selectivity(predicate),
        Rel::Project { input, .. } => rows(input),
        Rel::Join(join) => {
            let (left, right) = (rows(&join.left), rows(&join.right));
            let terms = join.condition.as_ref().map_or(&[][..], conjuncts);
            let matches = if join.keys.is_empty() && !terms.iter().any(is_equality) {
                left * right * terms.iter().map(selectivity).product::<f64>()
            } else {
                left * right / unfiltered_rows(&join.left).min(unfiltered_rows(&join.right))
            };
            match join.kind {
                JoinKind::Inner => matches,
                JoinKind::Left => matches.max(left),
                JoinKind::Right => matches.max(right),
                JoinKind::Full => matches.max(left + right),
                JoinKind::Semi => matches.min(left / 2.0),
                JoinKind::Anti => left / 2.0,
                JoinKind::Mark(_) => left,
            }
        }
        Rel::Aggregate(aggregate) if aggregate.groups.is_empty() && aggregate.window.is_none() => 1.0,
        Rel::Aggregate(aggregate) => rows(&aggregate.input) / 10.0,
        Rel::AsOf(join) => rows(&join.left),
        Rel::Over(over) => rows(&over.input),
        Rel::TopN(top) => match top.limit.as_ref().and_then(integer) {
            Some(limit) if top.partition.is_empty() => rows(&top.input).min(limit as f64),
            _ => rows(&top.input),
        },
        Rel::Union { inputs, .. } => inputs.iter().map(|(input, _)| rows(input)).sum(),
        Rel::Expand { input, .. } => rows(input) * 100.0,
        Rel::Recursive(recursive) => rows(&recursive.seed.0) * 100.0,
        Rel::WorkTable { .. } => 10.0,
        Rel::SlidingFilter(filter) => rows(&filter.input) / 3.0,
    };
    guess.clamp(1.0, 1e30)
}

/// The rows of the largest relation behind `rel`, which bounds how many values a key of it is drawn from.
pub fn unfiltered_rows(rel: &Rel) -> f64 {
    match rel {
        Rel::Scan(_) | Rel::Values { .. } | Rel::WorkTable { .. } | Rel::Expand { .. } | Rel::Union { .. } => rows(rel),
        Rel::Join(join) if matches!(join.kind, JoinKind::Semi | JoinKind::Anti | JoinKind::Mark(_)) => {
            unfiltered_rows(&join.left)
        }
        Rel::Aggregate(aggregate) => (unfiltered_rows(&aggregate.input) / 10.0).max(1.0),
        _ => rel.inputs().into_iter().map(unfiltered_rows).fold(1.0, f64::max),
    }
}

pub fn is_equality(predicate: &Expr) -> bool {
    matches!(predicate, Expr::Compare { op: Comparison::Eq | Comparison::IsNotDistinct, .. })
}

/// The share of rows that pass.
pub fn selectivity(predicate: &Expr) -> f64 {
    const EQUAL: f64 = 0.1;
    match predicate {
        Expr::And(terms) => terms.iter().map(selectivity).product(),
        Expr::Or(terms) => 1.0 - terms.iter().map(|term| 1.0 - selectivity(term)).product::<f64>(),
        Expr::Not(input) => 1.0 - selectivity(input),
        Expr::Compare { op: Comparison::Eq | Comparison::IsNotDistinct, .. } | Expr::IsNull(_) => EQUAL,
        Expr::Compare { op: Comparison::NotEq | Comparison::IsDistinct, .. } => 1.0 - EQUAL,
        Expr::InList { list, .. } => (list.len() as f64 * EQUAL).min(0.5),
        Expr::Call { .. } | Expr::CompareArray { .. } => 0.2,
        _ => 0.4,
    }
}
