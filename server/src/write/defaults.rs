//! Defaults for rows that come from COPY or a subscription. Those of an INSERT are part of its plan.

use arrow::array::RecordBatch;
use freshet_functions::Volatility;
use freshet_plan::Expr;
use freshet_plan::eval::Evaluator;
use freshet_types::{Context, Result, batch_of};

use freshet_catalog::{Catalog, Column, Relation};

enum Origin {
    /// With the column's default, for the rows that leave it out.
    Given(usize, Option<Evaluator>),
    Default(Evaluator),
}

/// Completes rows that have only some of a relation's columns.
pub struct Defaults(Vec<Origin>);

impl Defaults {
    /// `given` is the slot of each column that the rows have.
    pub fn new(catalog: &Catalog, relation: &Relation, given: &[usize], context: &Context) -> Result<Self> {
        let origin = |column: &Column| match given.iter().position(|slot| *slot == column.slot) {
            Some(at) => {
                let default =
                    catalog.default_of(column).map(|default| Evaluator::new(&default.expr, &[], &[], context));
                Ok(Origin::Given(at, default.transpose()?))
            }
            None => {
                let null = Expr::null(column.ty.ty);
                Evaluator::new(catalog.default_of(column).map_or(&null, |default| &default.expr), &[], &[], context)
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

    /// `absent` has, for each given column, the rows that leave it out.
    pub fn complete(&self, rows: &RecordBatch, absent: &[Vec<usize>]) -> Result<RecordBatch> {
        let column = |origin: &Origin| match origin {
            Origin::Given(at, Some(default)) if let Some(absent @ [_, ..]) = absent.get(*at).map(Vec::as_slice) => {
                let mut places: Vec<_> = (0..rows.num_rows()).map(|row| (0, row)).collect();
                for (number, &row) in absent.iter().enumerate() {
                    places[row] = (1, number);
                }
                let defaults = default.evaluate(&batch_of(Vec::new(), absent.len())?)?;
                Ok(arrow::compute::interleave(&[rows.column(*at), &defaults], &places)?)
            }
            Origin::Given(at, _) => Ok(rows.column(*at).clone()),
            Origin::Default(default) => default.evaluate(rows),
        };
        batch_of(self.0.iter().map(column).collect::<Result<_>>()?, rows.num_rows())
    }
}
