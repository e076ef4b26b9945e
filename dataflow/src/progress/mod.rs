//! How far a time has come.
//!
//! A watermark follows the time as its streams have it, before WHERE and joins. So when a plan is chosen, `trace` follows
//! the time down to its suppliers: scans, other windows' bounds, and a `gauge` where there is neither. In each step
//! those publish what they saw, and [`Progress`] reads it.

mod bounds;
mod gauge;
mod joins;
mod named;
mod trace;
mod tracer;

use freshet_plan::{Column, ColumnId, Rel};
use freshet_state::Space;
use freshet_types::{Delta, Micros, Oid, Result, Type};
use freshet_window::{Frontier, Observation, Rules, Watermark};
pub use gauge::{Gauge, GaugeReader, Newest};
pub use trace::Supplier;
pub use tracer::{Provenance, Relations, Tracer};

use crate::operator::Step;
use crate::source::observe;
use crate::state::{Stored, caches};

/// A watched column or a gauge, and what is added to its times on the way up.
pub type Origin = (ColumnId, Micros);

/// Freeing rows emits nothing, so a step of its own is taken only for this much time's worth of them.
pub const FREEING_PATIENCE: Micros = 1_000_000;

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
    /// As in [`Closer::pin`](crate::operator::Closer::pin).
    pub pin: Option<Micros>,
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
            pin: None,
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
            let advanced_to = self.relations.iter().filter_map(|&relation| step.clock(relation).advanced_to).max();
            let has_backlog = self.relations.iter().any(|&relation| step.tick.now < step.clock(relation).held_until);
            (Observation { advanced_to, has_backlog, ..std::mem::take(&mut self.arrived) }, 0)
        });
        let traced = self.origins.iter().map(|&(column, by)| (step.observation(column), by));
        self.watermark.advance(self.rules, step.tick, traced.chain(untraced));
        if let Some(at) = self.pin {
            self.watermark.set(at);
        }
        self.frontier()
    }

    /// When the clock may close a window that ends at `to_close`, or free one that ends at `to_free`.
    pub fn deadline(&self, to_close: Option<Micros>, to_free: Option<Micros>) -> Option<Micros> {
        let close = to_close.and_then(|end| self.watermark.deadline(self.rules, end));
        close.into_iter().chain(to_free.and_then(|end| self.watermark.deadline_to_free(self.rules, end))).min()
    }
}
