//! Gives each row the bounds of its time windows. A pull query has no watermark: every row with a finite time counts.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch, TimestampMicrosecondArray, UInt32Array};
use arrow::compute::{filter_record_batch, take_arrays};
use freshet_types::{BATCH_ROWS, Error, Micros, Result, batch_of};
use freshet_window::{Hop, Pane, Span, is_finite, sessions};
use futures::{TryStreamExt, stream};

use crate::lower::Run;
use crate::over::Partitions;
use crate::rows::{Rows, appended};
use freshet_plan::{Column, Window, WindowShape};

fn times_of(batch: &RecordBatch, position: usize) -> Result<&TimestampMicrosecondArray> {
    batch.column(position).as_primitive_opt().ok_or_else(|| Error::internal("a window's time is not a timestamp"))
}

fn bounds(spans: &[Span]) -> [ArrayRef; 2] {
    let array = |bound: fn(&Span) -> Micros| TimestampMicrosecondArray::from_iter_values(spans.iter().map(bound));
    [Arc::new(array(|span| span.begin)), Arc::new(array(|span| span.end))]
}

impl Run {
    /// Adds the columns `window.begin` and `window.end`. A row comes once for each window that it is in.
    pub fn assign_windows(&self, input: Rows, groups: &[Column], window: &Window) -> Result<Rows> {
        let (time, input_columns) = (input.position(window.time)?, input.columns.clone());
        let columns = [input_columns.as_slice(), &[window.begin, window.end]].concat();
        let timed = input.map(input_columns, move |batch| {
            let times = times_of(&batch, time)?;
            Ok(filter_record_batch(&batch, &BooleanArray::from_unary(times, is_finite))?)
        });
        match window.shape {
            WindowShape::Hop { size, slide } => {
                let hop = Arc::new(Hop::new(size, slide, window.zone.as_deref())?);
                let hops = move |batch| {
                    let mut hops = Hops { hop: Arc::clone(&hop), batch, time, row: 0, pane: None, spans: Vec::new() };
                    stream::iter(std::iter::from_fn(move || (hops.row < hops.batch.num_rows()).then(|| hops.chunk())))
                };
                Ok(timed.pipe(columns, |batches| batches.map_ok(hops).try_flatten()))
            }
            WindowShape::Session { gap } => {
                let sorted = self.sort(timed, groups, &[freshet_plan::SortKey::ascending(window.time)], usize::MAX)?;
                let assign = move |(batch, partitions): Partitions| {
                    let times = times_of(&batch, time)?;
                    let mut spans = Vec::with_capacity(times.len());
                    for (span, rows) in partitions.into_iter().flat_map(|rows| sessions(&times.values()[rows], gap)) {
                        spans.extend(std::iter::repeat_n(span, rows.len()));
                    }
                    appended(&batch, bounds(&spans))
                };
                self.map_partitions(sorted, groups, columns, assign)
            }
        }
    }
}

/// Works through one batch in chunks, since each row may be in thousands of windows.
struct Hops {
    hop: Arc<Hop>,
    batch: RecordBatch,
    time: usize,
    row: usize,
    /// That of the last row, which the next is likely to share, and its windows.
    pane: Option<Pane>,
    spans: Vec<Span>,
}

impl Hops {
    fn chunk(&mut self) -> Result<RecordBatch> {
        let times = times_of(&self.batch, self.time)?.values();
        let (mut rows, mut spans) = (Vec::new(), Vec::new());
        while self.row < times.len() && rows.len() < BATCH_ROWS {
            let time = times[self.row];
            if !self.pane.is_some_and(|pane| pane.span.contains(time)) {
                self.pane = self.hop.pane(time);
                self.spans.clear();
                let ends = self.pane.iter().flat_map(|pane| self.hop.ends(pane.first, pane.windows));
                self.spans.extend(ends.map(|end| self.hop.span(end)));
            }
            rows.extend(std::iter::repeat_n(self.row as u32, self.spans.len()));
            spans.extend_from_slice(&self.spans);
            self.row += 1;
        }
        let mut arrays = take_arrays(self.batch.columns(), &UInt32Array::from(rows), None)?;
        arrays.extend(bounds(&spans));
        batch_of(arrays, spans.len())
    }
}
