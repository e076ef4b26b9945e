//! Aggregates over windows of event time.
//!
//! A step's changes are judged against the watermark that the last step left. Only when they have all been taken does
//! the watermark move, closing windows and then freeing them.

mod hop;
mod mending;
mod session;
mod trial;

use std::sync::Arc;

use arrow::array::BooleanArray;
use freshet_plan::{Column, ColumnId, Window};
use freshet_types::{Delta, Micros, Result, batch_of};
use freshet_window::{Frontier, Observation, Span};
pub use hop::HopAggregate;
pub use session::SessionAggregate;

use self::trial::Trial;
use crate::aggregate::Layout;
use crate::operator::{Sink, Step};
use crate::outcome::Outcomes;
use crate::progress::Progress;
use crate::rows::{Selection, timestamps};
use crate::sequel::Sequel;
use crate::state::caches;

/// What all windowed aggregates have: a watermark, and an output whose rows carry their window.
pub struct Windowing {
    layout: Arc<Layout>,
    /// The columns by which a late row is reported. A row's id, which would mean nothing to a reader, is not among them.
    reported: Selection,
    progress: Progress,
    trial: Arc<Trial>,
    /// Whether a sliding filter takes rows out of the input.
    slides: bool,
    early_results: bool,
    /// The columns for the bounds, if an operator above or a reader needs their progress.
    watched: [Option<ColumnId>; 2],
    output: Outcomes,
    windows: Vec<(Span, bool)>,
}

caches!(Windowing: progress);

/// Puts the columns of each row's window after the first `at`, which are its group's.
fn with_windows(delta: Delta, at: usize, windows: &[(Span, bool)]) -> Result<Delta> {
    let begins = timestamps(windows.iter().map(|(span, _)| span.begin).collect());
    let ends = timestamps(windows.iter().map(|(span, _)| span.end).collect());
    let closed = BooleanArray::from(windows.iter().map(|&(_, is_closed)| is_closed).collect::<Vec<_>>());
    let mut columns = delta.batch.columns().to_vec();
    columns.splice(at..at, [begins, ends, Arc::new(closed)]);
    Ok(Delta { batch: batch_of(columns, windows.len())?, weights: delta.weights })
}

impl Windowing {
    pub fn new(
        layout: Arc<Layout>,
        window: &Window,
        progress: Progress,
        sequel: Sequel,
        slides: bool,
        early_results: bool,
        watched: &[ColumnId],
    ) -> Result<Self> {
        let breaks_ties = |column: &Column| {
            let mut calls = layout.calls.iter().filter(|call| call.is_first_or_last() || call.collects());
            !layout.is_append_only
                && *column != window.time
                && layout.calls.iter().all(|call| !call.args.contains(column))
                && calls.any(|call| call.order.last().is_some_and(|key| key.column == *column))
        };
        let reported: Vec<_> = layout.input.iter().copied().filter(|column| !breaks_ties(column)).collect();
        Ok(Self {
            reported: Selection::new(&layout.input, &reported)?,
            progress,
            trial: Arc::new(Trial { layout: layout.clone(), sequel }),
            slides,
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
        let at = self.layout.keys.types.len();
        self.output.rows.drain(|delta| out(step, with_windows(delta, at, &std::mem::take(&mut self.windows))?))
    }

    fn late(&self, step: &mut Step<'_>, delta: &Delta, rows: &[(usize, Option<Micros>)]) -> Result<()> {
        let rows: Vec<_> = rows.iter().copied().filter(|&(row, _)| !self.slides || delta.weight(row) > 0).collect();
        if !rows.is_empty() {
            step.late(
                &self.reported.types,
                &self.reported.project(delta.clone())?,
                &rows,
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
