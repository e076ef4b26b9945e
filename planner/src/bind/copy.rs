//! Copies of plans and expressions. A copy defines columns of its own, and all of a statement's copies share one budget.

use freshet_types::Result;

use super::Binder;
use crate::sql;
use freshet_plan::{ColumnIds, Expr, Rel, Renaming, Subquery};

/// How many plan nodes one statement may copy. Views, CTEs and BETWEEN can each double a plan at every level.
const COPY_BUDGET: usize = 1_000_000;

/// How deep a view or a CTE may be where it is copied in. Plans are walked by recursion.
const MAX_PLAN_DEPTH: usize = 1_200;

impl Binder<'_> {
    pub(super) fn spend(&mut self, nodes: usize) -> Result<()> {
        self.copied += nodes;
        if self.copied > COPY_BUDGET { Err(sql::too_complex()) } else { Ok(()) }
    }

    /// A copy that can stand in one plan with its original.
    pub(super) fn copy_rel(&mut self, rel: &Rel) -> Result<(Rel, Renaming)> {
        let (nodes, depth) = measure(rel);
        if depth > MAX_PLAN_DEPTH {
            return Err(sql::too_complex());
        }
        self.spend(nodes)?;
        let mut copy = rel.clone();
        let renaming = copy.renumber(&mut self.ids);
        Ok((copy, renaming))
    }

    pub(super) fn copy_expr(&mut self, expr: &Expr) -> Result<Expr> {
        self.spend(measure_expr(expr).0)?;
        let mut copy = expr.clone();
        renumber_subqueries(&mut copy, &mut self.ids);
        Ok(copy)
    }
}

fn renumber_subqueries(expr: &mut Expr, ids: &mut ColumnIds) {
    expr.transform(&mut |part| {
        let Expr::Subquery(subquery) = part else { return };
        let renaming = subquery.rel_mut().renumber(ids);
        match &mut **subquery {
            Subquery::Exists(_) => {}
            Subquery::Scalar { column, .. } => *column = renaming.get(*column),
            Subquery::Any { test, .. } => {
                test.rename(&renaming);
                renumber_subqueries(test, ids);
            }
        }
    });
}

/// The number of nodes, and the depth.
fn measure(rel: &Rel) -> (usize, usize) {
    let parts = rel.inputs().into_iter().map(measure).chain(rel.exprs().into_iter().map(measure_expr));
    parts.fold((1, 1), |(nodes, depth), part| (nodes + part.0, depth.max(part.1 + 1)))
}

fn measure_expr(expr: &Expr) -> (usize, usize) {
    let (mut nodes, mut depth) = (1, 1);
    let mut add = |part: (usize, usize)| (nodes, depth) = (nodes + part.0, depth.max(part.1 + 1));
    expr.for_each_operand(|operand| add(measure_expr(operand)));
    if let Expr::Subquery(subquery) = expr {
        add(measure(subquery.rel()));
        if let Subquery::Any { test, .. } = &**subquery {
            add(measure_expr(test));
        }
    }
    (nodes, depth)
}
