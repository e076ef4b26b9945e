//! The progress of a time that is computed from a window's bound, such as `date_trunc('hour', window_begin)`.

use freshet_plan::eval::Evaluator;
use freshet_plan::{Column, ColumnId, Expr};
use freshet_types::{Context, Micros, Result, Value, batch_of};
use freshet_window::{Frontier, Observation};
use serde::{Deserialize, Serialize};

use crate::rows::timestamps;

/// Of a time that rises, these do too.
const RISING: [&str; 7] = ["+", "-", "timezone", "date_trunc", "date_bin", "least", "greatest"];

/// Whether `time` rises with the times that it reads.
pub fn rises(time: &Expr) -> bool {
    !time.any(|part| match part {
        _ if part.is_constant() => false,
        Expr::Call { function, ty, .. } => !RISING.contains(&function.name) || !ty.is_timestamp(),
        other => !matches!(other, Expr::Column(_) | Expr::Cast { .. } | Expr::Coalesce(_)),
    })
}

/// Part of the storage format.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Mapping {
    /// `column` has come as far as this plus `by`.
    pub source: ColumnId,
    pub by: Micros,
    /// All that `time` reads.
    pub column: Column,
    pub time: Expr,
}

pub struct Mapper {
    pub id: ColumnId,
    pub source: ColumnId,
    by: Micros,
    time: Evaluator,
}

impl Mapper {
    pub fn open(id: ColumnId, mapping: &Mapping, context: &Context) -> Result<Self> {
        let time = Evaluator::new(&mapping.time, &[mapping.column], &[], context)?;
        Ok(Self { id, source: mapping.source, by: mapping.by, time })
    }

    /// `None` if it fails, as it may at the ends of time.
    fn at(&self, time: Micros) -> Option<Micros> {
        Value::at(&self.time.evaluate(&batch_of(vec![timestamps(vec![time])], 1).ok()?).ok()?, 0).as_int()
    }

    pub fn map(&self, seen: Observation) -> Observation {
        let map = |frontier: Frontier| {
            let frontier = frontier.shifted(self.by);
            let [closed, freed] = [frontier.closed, frontier.freed].map(|time| self.at(time).unwrap_or(Micros::MIN));
            Frontier { closed, freed, ..frontier.shifted(closed.saturating_sub(frontier.closed)) }
        };
        let newest = seen.newest.and_then(|time| self.at(time));
        Observation { frontier: seen.frontier.map(map), newest, stamp_offset: None, ..seen }
    }
}
