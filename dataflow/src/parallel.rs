//! Spreads the work of a large chunk over the cores.
//!
//! Results are always put back in the order of the input, so nothing that is emitted or stored depends on how many
//! cores there are, or on whether the work was spread at all.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::concat;
use freshet_types::Result;
use parking_lot::Mutex;

use crate::helpers::{CORES, cpu_time, offer};
use crate::state::Cache;

/// Fewer rows than this take less time than waking another thread.
const FORKED_ROWS: usize = if cfg!(test) { 2 } else { 2048 };

/// Expressions that take less for a row gain nothing from being sliced, since their values must be put together again.
const SLICED_ROW_NANOS: u64 = if cfg!(test) { 1 } else { 150 };

/// Copying this much takes about as long as working on a row does.
pub const ROW_BYTES: usize = if cfg!(test) { 1 } else { 256 };

/// Whether work on so many rows would be spread.
pub fn is_forked(rows: usize) -> bool {
    rows >= FORKED_ROWS && *CORES > 1
}

/// Gives what `work` does for each of `parts`, in their order. They run side by side if they have many `rows` in all.
pub fn fork<T: Send, R: Send, C: FromIterator<R>>(
    parts: impl IntoIterator<Item = T>,
    rows: usize,
    work: impl Fn(T) -> R + Sync,
) -> C {
    if rows < FORKED_ROWS {
        return parts.into_iter().map(work).collect();
    }
    let parts: Vec<_> = parts.into_iter().collect();
    let helpers @ 1.. = parts.len().saturating_sub(1) else { return parts.into_iter().map(work).collect() };
    let (waiting, done) = (Mutex::new(parts.into_iter().enumerate()), Mutex::new(Vec::new()));
    // Whoever is free takes the next part, so on a busy machine this thread does them all.
    let take_parts = || {
        for (at, part) in std::iter::from_fn(|| waiting.lock().next()) {
            let result = work(part);
            done.lock().push((at, result));
        }
    };
    offer(helpers, &take_parts, take_parts);
    let mut results = done.into_inner();
    results.sort_unstable_by_key(|(at, _)| *at);
    results.into_iter().map(|(_, result)| result).collect()
}

/// Gives what `here` does on this thread. If it has many `rows`, `aside` may run meanwhile. Otherwise it runs afterwards.
pub fn alongside<R>(rows: usize, aside: impl FnOnce() + Send, here: impl FnOnce() -> R) -> R {
    let aside = Mutex::new(Some(aside));
    let claim = || {
        let unclaimed = aside.lock().take();
        if let Some(aside) = unclaimed {
            aside();
        }
    };
    let both = || {
        let result = here();
        claim();
        result
    };
    if rows < FORKED_ROWS { both() } else { offer(1, &claim, both) }
}

/// Evaluates expressions over a chunk, in slices side by side once that has been seen to take long.
#[derive(Default)]
pub struct Slicer {
    /// What a row took the last time.
    nanos: AtomicU64,
}

impl Slicer {
    /// `evaluate` gives columns with a value for each row.
    pub fn run(
        &self,
        batch: &RecordBatch,
        evaluate: impl Fn(&RecordBatch) -> Result<Vec<ArrayRef>> + Sync,
    ) -> Result<Vec<ArrayRef>> {
        let rows = batch.num_rows();
        if !is_forked(rows) {
            return evaluate(batch);
        }
        let count = if self.nanos.load(Relaxed) < SLICED_ROW_NANOS { 1 } else { *CORES };
        let (each, started) = (rows.div_ceil(count), cpu_time());
        let slices = (0..rows).step_by(each).map(|start| batch.slice(start, each.min(rows - start)));
        let mut parts: Vec<_> = fork::<_, _, Result<_>>(slices, rows, |slice| evaluate(&slice))?;
        self.nanos.store((cpu_time() - started).as_nanos() as u64 / rows as u64, Relaxed);
        if parts.len() == 1 {
            return Ok(parts.remove(0));
        }
        let whole = |column: usize| Ok(concat(&parts.iter().map(|part| &*part[column]).collect::<Vec<_>>())?);
        (0..parts[0].len()).map(whole).collect()
    }
}

/// Flushes or evicts several caches at once.
pub fn for_all<T: Cache + Send>(caches: &mut [T], action: fn(&mut T) -> Result<()>) -> Result<()> {
    let rows = caches.cached_bytes() / ROW_BYTES;
    fork(caches, rows, action)
}
