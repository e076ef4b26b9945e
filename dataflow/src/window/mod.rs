//! Aggregates over windows of event time.
//!
//! A step's changes are judged against the watermark that the last step left. Only when they have all been taken does
//! the watermark move, closing windows and then freeing them.

mod hop;
mod running;
mod session;

use std::sync::Arc;

use arrow::array::BooleanArray;
use freshet_plan::{Column, ColumnId, Window};
use freshet_types::{Delta, Micros, Result, Type, batch_of};
use freshet_window::{Frontier, Observation, Span};
pub use hop::HopAggregate;
pub use session::SessionAggregate;

use crate::aggregate::{Layout, is_first_or_last};
use crate::operator::{Sink, Step};
use crate::outcome::Outcomes;
use crate::progress::Progress;
use crate::rows::{Selection, timestamps, types_of};
use crate::state::caches;

/// What all windowed aggregates have: a watermark, and an output whose rows carry their window.
pub struct Windowing {
    layout: Arc<Layout>,
    input: Vec<Type>,
    /// The columns by which a late row is reported. A row's id, which would mean nothing to a reader, is not among them.
    reported: Selection,
    progress: Progress,
    early_results: bool,
    /// The columns for the bounds, if an operator above or a reader needs their progress.
    watched: [Option<ColumnId>; 2],
    output: Outcomes,
    windows: Vec<(Span, bool)>,
}

caches!(Windowing: progress);

impl Windowing {
    pub fn new(
        layout: Arc<Layout>,
        window: &Window,
        progress: Progress,
        early_results: bool,
        watched: &[ColumnId],
    ) -> Result<Self> {
        let breaks_ties = |column: &Column| {
            let mut calls = layout.calls.iter().filter(|call| is_first_or_last(call));
            !layout.is_append_only
                && *column != window.time
                && calls.any(|call| call.order.last().is_some_and(|key| key.column == *column))
        };
        let reported: Vec<_> = layout.input.iter().copied().filter(|column| !breaks_ties(column)).collect();
        Ok(Self {
            reported: Selection::new(&layout.input, &reported)?,
            input: types_of(&layout.input),
            progress,
            early_results,
            watched: [window.begin.id, window.end.id].map(|bound| watched.contains(&bound).then_some(bound)),
            output: layout.output(),
            windows: Vec::new(),
            layout,
        })
    }

    fn push(
        &mut self,
        step: &mut Step<'_>,
        window: (Span, bool),
        values: &[u8],
        outcome: &[u8],
        weight: i64,
    ) -> Result<()> {
        if self.output.push(step, values, outcome, weight)? {
            self.windows.push(window);
        }
        Ok(())
    }

    fn drain_if_full(&mut self, step: &mut Step<'_>, out: &mut Sink<'_>) -> Result<()> {
        if self.output.rows.is_full() { self.drain(step, out) } else { Ok(()) }
    }

    fn drain(&mut self, step: &mut Step<'_>, out: &mut Sink<'_>) -> Result<()> {
        self.output.rows.drain(|delta| {
            let (windows, at) = (std::mem::take(&mut self.windows), self.layout.keys.types.len());
            let begins = timestamps(windows.iter().map(|(span, _)| span.begin).collect());
            let ends = timestamps(windows.iter().map(|(span, _)| span.end).collect());
            let closed = BooleanArray::from(windows.iter().map(|&(_, is_closed)| is_closed).collect::<Vec<_>>());
            let mut columns = delta.batch.columns().to_vec();
            columns.splice(at..at, [begins, ends, Arc::new(closed)]);
            out(step, Delta { batch: batch_of(columns, windows.len())?, weights: delta.weights })
        })
    }

    fn late(&self, step: &mut Step<'_>, delta: &Delta, rows: &[(usize, Option<Micros>)]) -> Result<()> {
        if !rows.is_empty() {
            step.late(
                &self.reported.types,
                &self.reported.project(delta.clone())?,
                rows,
                self.progress.frontier().closed,
            );
        }
        Ok(())
    }

    /// Tells those above how far the bounds have come. An end has come as far as the watermark.
    fn publish(&self, step: &mut Step<'_>, has_rows: bool, begins: Frontier) {
        for (column, frontier) in self.watched.into_iter().zip([begins, self.progress.frontier()]) {
            let seen = Observation { has_rows, frontier: Some(frontier), ..Observation::default() };
            step.observations.extend(column.map(|column| (column, seen)));
        }
    }
}
