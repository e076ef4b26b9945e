//! Drops the columns that nothing reads, and merges projections.
//!
//! A node may still give more than was asked of it, such as the columns of its own predicate. Those are cut off below
//! every node that stores its input, so that they stay out of state.

use std::collections::BTreeSet;

use freshet_types::Result;

use super::{aggregate_call, substitute};
use freshet_plan::{Column, ColumnIds, Expr, Rel};

type Needed = BTreeSet<Column>;

pub(super) fn prune(rel: &mut Rel, mut needed: Needed, ids: &mut ColumnIds) -> Result<()> {
    drop_outputs(rel, &needed, ids)?;
    if let Rel::Over(over) = rel
        && over.calls.is_empty()
    {
        *rel = over.input.take();
        return prune(rel, needed, ids);
    }
    let asked = needed.clone();
    if matches!(rel, Rel::Project { .. } | Rel::Aggregate(_) | Rel::Union { .. } | Rel::Recursive(_)) {
        needed.clear();
    }
    needed.extend(rel.read_columns());
    let stores_input = matches!(
        rel,
        Rel::Join(_) | Rel::AsOf(_) | Rel::Over(_) | Rel::TopN(_) | Rel::SlidingFilter(_) | Rel::Expand { .. }
    );
    for input in rel.inputs_mut() {
        prune(input, needed.clone(), ids)?;
        if stores_input {
            let given = input.columns();
            if !given.iter().all(|column| needed.contains(column)) {
                *input = input.take().select(given.into_iter().filter(|column| needed.contains(column)));
                merge(input);
            }
        }
    }
    merge(rel);
    if let Rel::Expand { input, .. } = rel
        && input.columns().iter().any(|column| column.ty.arrow().primitive_width().is_none() && !asked.contains(column))
    {
        let kept: Vec<_> = rel.columns().into_iter().filter(|column| asked.contains(column)).collect();
        *rel = rel.take().select(kept);
    }
    Ok(())
}

fn drop_outputs(rel: &mut Rel, needed: &Needed, ids: &mut ColumnIds) -> Result<()> {
    match rel {
        Rel::Scan(scan) => scan.columns.retain(|(column, _)| needed.contains(column)),
        Rel::Project { columns, .. } => columns.retain(|(column, expr)| needed.contains(column) || expr.is_volatile()),
        Rel::Aggregate(aggregate) => {
            aggregate.calls.retain(|(column, _)| needed.contains(column));
            // With nothing to group by and nothing to compute, it would pass for a DISTINCT, which may give no row.
            if aggregate.calls.is_empty() && aggregate.groups.is_empty() && aggregate.window.is_none() {
                aggregate.calls.push(aggregate_call("count", Vec::new(), ids)?);
            }
        }
        Rel::Over(over) => over.calls.retain(|(column, _)| needed.contains(column)),
        Rel::Union { columns, inputs } => {
            let kept: Vec<_> = columns.iter().map(|column| needed.contains(column)).collect();
            for list in inputs.iter_mut().map(|(_, list)| list).chain([columns]) {
                *list = list.iter().zip(&kept).filter(|(_, is_kept)| **is_kept).map(|(column, _)| *column).collect();
            }
        }
        _ => {}
    }
    Ok(())
}

/// Folds a projection into the one below it, unless that would repeat work, and drops one that changes nothing.
fn merge(rel: &mut Rel) {
    let Rel::Project { input, columns } = rel else { return };
    if input.selected_from_expansion().is_none()
        && let Rel::Project { input: source, columns: below } = &mut **input
        && below.iter().all(|(column, expr)| may_inline(*column, expr, columns))
    {
        columns.iter_mut().for_each(|(_, expr)| substitute(expr, below));
        **input = source.take();
    }
    let passes_all = columns.iter().all(|(column, expr)| expr.as_column() == Some(*column));
    if passes_all && columns.iter().map(|(column, _)| *column).eq(input.columns()) {
        *rel = input.take();
    }
}

fn may_inline(column: Column, expr: &Expr, above: &[(Column, Expr)]) -> bool {
    if matches!(expr, Expr::Column(_) | Expr::Literal(..) | Expr::Parameter(..)) {
        return true;
    }
    let mut uses = 0;
    above.iter().for_each(|(_, user)| user.visit(&mut |part| uses += usize::from(part.as_column() == Some(column))));
    uses <= 1 && !expr.is_volatile()
}
