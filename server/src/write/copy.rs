//! COPY FROM, once the protocol has turned its text into columns.

use std::sync::Arc;

use arrow::array::RecordBatch;
use freshet_planner::eval::Evaluator;
use freshet_planner::plan::Expr;
use freshet_types::{Context, Notices, Oid, Result, batch_of};

use super::Target;
use super::conflict::Conflicts;
use crate::catalog::{Catalog, Relation};
use crate::work::Work;

enum Origin {
    Given(usize),
    Default(Evaluator),
}

/// Completes rows that have only some of a relation's columns.
pub struct Defaults(Vec<Origin>);

impl Defaults {
    /// `given` is the slot of each column that the rows have.
    pub fn new(relation: &Relation, given: &[usize], context: &Context) -> Result<Self> {
        let origin = |column: &crate::catalog::Column| match given.iter().position(|slot| *slot == column.slot) {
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
        let reads_clock = |expr: &Expr| matches!(expr, Expr::Call { function, .. } if function.volatility == freshet_functions::Volatility::Clock);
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

pub struct Copy {
    target: Target,
    defaults: Defaults,
    conflicts: Option<Conflicts>,
    stored: u64,
    duplicates: u64,
}

impl Copy {
    pub fn new(
        catalog: &Arc<Catalog>,
        id: Oid,
        slots: &[usize],
        ignores_conflicts: bool,
        context: &Context,
    ) -> Result<Self> {
        let relation = catalog.relation(id)?;
        let target = Target::new(catalog, id, &Defaults::stamped(relation, slots), context)?;
        let conflicts = ignores_conflicts.then(|| Conflicts::ignore_all(&target));
        Ok(Self { target, defaults: Defaults::new(relation, slots, context)?, conflicts, stored: 0, duplicates: 0 })
    }

    pub async fn write(&mut self, work: &mut Work, rows: &RecordBatch, lines: &[u64]) -> Result<()> {
        self.store(work, rows).await.map_err(|mut error| {
            let Some(line) = self.target.culprit.and_then(|row| lines.get(row)) else { return error };
            error.message = format!("{} (line {line})", error.message);
            error.with_context(format!("COPY {}, line {line}", self.target.relation.name))
        })
    }

    async fn store(&mut self, work: &mut Work, given: &RecordBatch) -> Result<()> {
        let mut rows = self.defaults.complete(given)?;
        if let Some(conflicts) = &mut self.conflicts {
            rows = conflicts.resolve(work, &mut self.target, rows).await?;
        }
        self.duplicates += (given.num_rows() - rows.num_rows()) as u64;
        self.stored += rows.num_rows() as u64;
        self.target.add(work, &rows).await
    }

    /// The number of rows stored.
    pub fn finish(self, notices: &Notices) -> u64 {
        match self.duplicates {
            0 => {}
            1 => notices.notice("1 row was skipped due to a duplicate key"),
            rows => notices.notice(format!("{rows} rows were skipped due to duplicate keys")),
        }
        self.stored
    }
}
