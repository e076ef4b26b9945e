//! Where a time column's progress comes from.
//!
//! A watermark follows the column as its stream has it, before WHERE and joins, so the column is traced down the plan
//! to scans and to other windows' bounds. Those operators publish what they saw in each step, and [`Progress`] reads it.

use arrow::array::Array;
use freshet_plan::{Column, ColumnId, Expr, Rel};
use freshet_state::Space;
use freshet_types::{Context, Delta, Micros, Oid, Result, Type};
use freshet_window::{Frontier, Observation, Rules, Watermark, is_finite};

use crate::band::{Band, HOUR, Shifted};
use crate::operator::Step;
use crate::rows::integers;
use crate::state::{Stored, caches};

/// How far ahead of UTC a `timestamp`, whose zone is unknown, may honestly be.
const FURTHEST_ZONE: Micros = 14 * HOUR;

/// A watched column, and what is added to its times on the way up.
pub type Origin = (ColumnId, Micros);

/// Notes a chunk's new rows. Times after `limit` do not count.
pub fn observe(seen: &mut Observation, delta: &Delta, column: usize, ty: Type, limit: Micros) -> Result<()> {
    let limit = if ty == Type::TIMESTAMP { limit.saturating_add(FURTHEST_ZONE) } else { limit };
    let array = delta.batch.column(column);
    let (times, nulls) = (integers(array)?, array.nulls());
    let mut newest = Micros::MIN;
    for (row, &time) in times.iter().enumerate().filter(|&(row, _)| delta.weight(row) > 0) {
        seen.has_rows = true;
        if time <= limit && is_finite(time) && nulls.is_none_or(|nulls| nulls.is_valid(row)) {
            newest = newest.max(time);
        }
    }
    seen.newest = seen.newest.max(is_finite(newest).then_some(newest));
    Ok(())
}

fn shifted(origins: Vec<Origin>, by: Micros) -> Vec<Origin> {
    origins.into_iter().map(|(column, shift)| (column, shift.saturating_add(by))).collect()
}

fn all(parts: impl IntoIterator<Item = Option<Vec<Origin>>>) -> Option<Vec<Origin>> {
    let mut origins = parts.into_iter().collect::<Option<Vec<_>>>()?.concat();
    origins.sort_unstable();
    origins.dedup_by_key(|(column, _)| *column);
    Some(origins)
}

fn trace_expr(input: &Rel, expr: &Expr, context: &Context) -> Option<Vec<Origin>> {
    match expr {
        Expr::Literal(..) => Some(Vec::new()),
        Expr::Coalesce(choices) => all(choices.iter().map(|choice| trace_expr(input, choice, context))),
        _ => Shifted::of(expr, context).and_then(|time| Some(shifted(trace(input, time.column, context)?, time.least))),
    }
}

/// The columns whose lowest progress is that of `column`. `None` if some of its values are computed in another way.
pub fn trace(rel: &Rel, column: Column, context: &Context) -> Option<Vec<Origin>> {
    let has = |rel: &Rel| rel.columns().iter().any(|other| other.id == column.id);
    match rel {
        Rel::Scan(_) => Some(vec![(column.id, 0)]),
        Rel::Values { .. } => Some(Vec::new()),
        Rel::Project { input, columns } => {
            trace_expr(input, &columns.iter().find(|(other, _)| other.id == column.id)?.1, context)
        }
        Rel::Union { columns, inputs } => {
            let at = columns.iter().position(|other| other.id == column.id)?;
            all(inputs.iter().map(|(input, columns)| trace(input, *columns.get(at)?, context)))
        }
        Rel::Aggregate(aggregate) => match &aggregate.window {
            Some(window) if [window.begin.id, window.end.id].contains(&column.id) => Some(vec![(column.id, 0)]),
            _ if aggregate.groups.contains(&column) => trace(&aggregate.input, column, context),
            _ => None,
        },
        Rel::Join(join) => {
            let sides = [&join.left, &join.right];
            let side = sides.into_iter().position(has)?;
            let own = trace(sides[side], column, context)?;
            // A row that has already come may yet be joined to one that the other side has still to send.
            let band =
                Band::all(join, context).into_iter().find(|band| band.columns[side] == column && band.holds_back);
            let other = band.and_then(|band| {
                let reach = band.partners(side).1?;
                Some(shifted(trace(sides[1 - side], band.columns[1 - side], context)?, reach.saturating_neg()))
            });
            all([Some(own), Some(other.unwrap_or_default())])
        }
        _ => trace(rel.inputs().into_iter().find(|input| has(input))?, column, context),
    }
}

/// The watermark of one column of an operator's input.
pub struct Progress {
    /// Empty if the column could not be traced: then the times that reach the operator are all there is to go by.
    origins: Vec<Origin>,
    relations: Vec<Oid>,
    arrived: Observation,
    position: usize,
    ty: Type,
    rules: Rules,
    watermark: Stored<Watermark>,
}

caches!(Progress: watermark);

impl Progress {
    pub fn open(input: &Rel, column: Column, rules: Rules, origins: Vec<Origin>, space: Space) -> Result<Self> {
        Ok(Self {
            origins,
            relations: input.scans().iter().map(|scan| scan.relation).collect(),
            arrived: Observation::default(),
            position: crate::rows::position(&input.columns(), column)?,
            ty: column.ty,
            rules,
            watermark: Stored::open(space)?,
        })
    }

    pub fn position(&self) -> usize {
        self.position
    }

    /// As of the end of the last step.
    pub fn frontier(&self) -> Frontier {
        self.watermark.frontier()
    }

    pub fn watermark(&self) -> Option<Micros> {
        Some(self.frontier().closed).filter(|&closed| closed != Micros::MIN)
    }

    /// Must be shown every chunk of the input.
    pub fn see(&mut self, step: &Step<'_>, delta: &Delta) -> Result<()> {
        if !self.origins.is_empty() {
            return Ok(());
        }
        let max_future = self.relations.iter().map(|&relation| step.input.clock(relation).max_future).max();
        let limit = step.tick.now.saturating_add(max_future.unwrap_or(Micros::MAX));
        observe(&mut self.arrived, delta, self.position, self.ty, limit)
    }

    /// Ends the step. The input must have run.
    pub fn advance(&mut self, step: &Step<'_>) -> Frontier {
        let untraced = self.origins.is_empty().then(|| {
            let advanced_to =
                self.relations.iter().filter_map(|&relation| step.input.clock(relation).advanced_to).max();
            (Observation { advanced_to, ..std::mem::take(&mut self.arrived) }, 0)
        });
        let traced = self.origins.iter().map(|&(column, by)| (step.observation(column), by));
        self.watermark.advance(self.rules, step.tick, traced.chain(untraced));
        self.frontier()
    }

    /// When the clock may close a window that ends at `to_close`, or free one that ends at `to_free`.
    pub fn deadline(&self, to_close: Option<Micros>, to_free: Option<Micros>) -> Option<Micros> {
        let close = to_close.and_then(|end| self.watermark.deadline(self.rules, end));
        close.into_iter().chain(to_free.and_then(|end| self.watermark.deadline_to_free(self.rules, end))).min()
    }
}
