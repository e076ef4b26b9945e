//! Defaults for rows that come from COPY or a subscription. Those of an INSERT are part of its plan.

use arrow::array::RecordBatch;
use freshet_functions::Volatility;
use freshet_planner::eval::Evaluator;
use freshet_planner::plan::Expr;
use freshet_types::{Context, Result, batch_of};

use crate::catalog::{Column, Relation};

enum Origin {
    Given(usize),
    Default(Evaluator),
}

/// Completes rows that have only some of a relation's columns.
pub struct Defaults(Vec<Origin>);

impl Defaults {
    /// `given` is the slot of each column that the rows have.
    pub fn new(relation: &Relation, given: &[usize], context: &Context) -> Result<Self> {
        let origin = |column: &Column| match given.iter().position(|slot| *slot == column.slot) {
            Some(at) => Ok(Origin::Given(at)),
            None => {
                let null = Expr::null(column.ty.ty);
                Evaluator::new(column.default.as_ref().map_or(&null, |default| &default.expr), &[], &[], context)
                    .map(Origin::Default)
            }
        };
        relation.columns.iter().map(origin).collect::<Result<_>>().map(Self)
    }

    /// The slots whose defaults read the clock.
    pub fn stamped(relation: &Relation, given: &[usize]) -> Vec<usize> {
        let reads_clock =
            |expr: &Expr| matches!(expr, Expr::Call { function, .. } if function.volatility == Volatility::Clock);
        let defaulted = relation.columns.iter().filter(|column| !given.contains(&column.slot));
        defaulted
            .filter(|column| column.default.as_ref().is_some_and(|default| default.expr.any(reads_clock)))
            .map(|column| column.slot)
            .collect()
    }

    pub fn complete(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        let column = |origin: &Origin| match origin {
            Origin::Given(at) => Ok(rows.column(*at).clone()),
            Origin::Default(default) => default.evaluate(rows),
        };
        batch_of(self.0.iter().map(column).collect::<Result<_>>()?, rows.num_rows())
    }
}
