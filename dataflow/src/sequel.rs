//! Finds out which of an operator's rows fail in the filters and projections above it.

use arrow::array::RecordBatch;
use freshet_plan::Rel;
use freshet_plan::eval::Evaluator;
use freshet_types::{Context, Result, batch_of};

use crate::sift::{bisect, evaluate_all};

enum Stage {
    Filter(Evaluator),
    Project(Vec<Evaluator>),
}

/// The filters and projections that an operator's rows go through next.
pub struct Sequel {
    stages: Vec<Stage>,
    /// Whether they do more than pass columns on.
    pub computes: bool,
}

impl Sequel {
    /// `above` has the nearest last.
    pub fn new(above: &[&Rel], context: &Context) -> Result<Self> {
        let stage = |rel: &&Rel| match rel {
            Rel::Filter { input, predicate } => {
                Some(Evaluator::new(predicate, &input.columns(), &[], context).map(Stage::Filter))
            }
            Rel::Project { input, columns } => {
                let exprs = columns.iter().map(|(_, expr)| Evaluator::new(expr, &input.columns(), &[], context));
                Some(exprs.collect::<Result<_>>().map(Stage::Project))
            }
            _ => None,
        };
        let stages: Vec<_> = above.iter().rev().map_while(stage).collect::<Result<_>>()?;
        let mut exprs = above.iter().rev().take(stages.len()).flat_map(|rel| rel.exprs());
        Ok(Self { computes: exprs.any(|expr| expr.as_column().is_none()), stages })
    }

    /// The rows on which it fails.
    pub fn failing(&self, rows: &RecordBatch) -> Result<Vec<usize>> {
        let parts = bisect(0..rows.num_rows(), |part| {
            self.stages.iter().try_fold(rows.slice(part.start, part.len()), |rows, stage| match stage {
                Stage::Filter(predicate) => Ok(arrow::compute::filter_record_batch(&rows, &predicate.test(&rows)?)?),
                Stage::Project(exprs) => batch_of(evaluate_all(exprs, &rows)?, rows.num_rows()),
            })
        })?;
        Ok(parts.into_iter().filter(|(_, outcome)| outcome.is_err()).map(|(part, _)| part.start).collect())
    }
}
