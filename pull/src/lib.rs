//! Runs an optimised one-off query as a lazy stream of batches. Only long scans and their filters leave the caller's thread.
//!
//! The query is lowered to streams of batches. Groupings are DataFusion's: its physical `planner` chooses their
//! operators, which account for their memory and spill. Every value that they compare or compute comes from our keys,
//! expressions and accumulators. Everything between them is a `stage` of our own. That includes sorts and joins, which
//! must cut their batches by bytes and go on in however little memory is left, and filters: DataFusion's waits for a
//! full batch, and so would evaluate rows that a LIMIT does not need. A query with no grouping is not planned again, and
//! starts in microseconds.

mod access;
mod accumulate;
mod aggregate;
mod arrange;
mod asof;
mod bridge;
mod join;
mod lower;
mod over;
mod parallel;
mod planner;
mod pool;
mod port;
mod recursive;
mod rows;
mod sort;
mod sorter;
mod spill;
mod stage;
#[cfg(test)]
mod tests;
mod way;
mod window;

use std::ops::{Range, RangeInclusive};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arrow::array::RecordBatch;
use freshet_types::{Context, Error, Oid, Result, Value};
use futures::TryStreamExt;

use freshet_plan::{IndexRange, Query, Scan, ScanColumn};
use lower::Run;
use planner::Planner;
use rows::{BatchStream, Rows};

/// The stored rows, as one statement sees them.
pub trait Tables: Send + Sync {
    /// At least the rows that `narrowing` asks for, in stored order. The batches hold `scan.columns`, in order.
    fn scan(&self, scan: &Scan, narrowing: Narrowing) -> Result<Batches>;

    /// How many rows a relation has, about, and how many pieces it can be scanned in. Zeros if that is not known.
    fn size(&self, _relation: Oid) -> (u64, usize) {
        (0, 0)
    }

    /// The rows of `range`, in its order, of which the first `wanted` or so will be read. If a scan turns out to be the
    /// better way, it sets `gave_up` and ends.
    fn walk(
        &self,
        _scan: &Scan,
        _range: IndexRange<Value>,
        _is_backward: bool,
        _wanted: usize,
        gave_up: Arc<AtomicBool>,
    ) -> Result<Batches> {
        gave_up.store(true, Relaxed);
        Ok(Box::new(std::iter::empty()))
    }
}

/// The values of a scan's [`Access`](freshet_plan::Access).
#[derive(Default)]
pub struct Narrowing {
    pub lookup: Option<IndexRange<Value>>,
    pub bounds: Vec<(ScanColumn, RangeInclusive<i64>)>,
    pub pieces: Option<Range<usize>>,
}

pub type Batches = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

/// What all pull queries share: one budget of memory, and a directory for what exceeds it.
#[derive(Clone)]
pub struct Executor {
    planner: Arc<Planner>,
}

impl Executor {
    pub fn new(memory_limit: usize, spill_dir: &Path) -> Result<Self> {
        std::fs::create_dir_all(spill_dir).map_err(|cause| Error::io("create directory", spill_dir, &cause))?;
        Ok(Self { planner: Arc::new(Planner::new(memory_limit, spill_dir)?) })
    }

    /// Opens the query's scans. Rows are read only as the output asks for them.
    pub async fn run(
        &self,
        query: &Query,
        parameters: &[Value],
        context: &Context,
        tables: Arc<dyn Tables>,
    ) -> Result<Output> {
        let rows = self.lower(query, parameters, context, tables)?;
        Ok(Output { batches: self.planner.start(rows).await? })
    }

    fn lower(&self, query: &Query, parameters: &[Value], context: &Context, tables: Arc<dyn Tables>) -> Result<Rows> {
        let run = Run {
            planner: Arc::clone(&self.planner),
            parameters: parameters.into(),
            context: context.clone(),
            tables,
            work_tables: Vec::new(),
            way: way::Way::Plain,
        };
        run.lower(&query.rel)?.select(&query.columns)
    }
}

/// The result of a query. Dropping it frees the query's memory and files.
pub struct Output {
    batches: BatchStream,
}

impl Output {
    /// Gives `error` in place of the batch that has a second row.
    pub fn at_most_one_row(self, error: Error) -> Self {
        let mut rows = 0;
        let count = move |batch: RecordBatch| {
            rows += batch.num_rows();
            std::future::ready(if rows > 1 { Err(error.clone()) } else { Ok(batch) })
        };
        Self { batches: Box::pin(self.batches.and_then(count)) }
    }

    /// The next rows, never none, with `query.columns` in order. It is cancel-safe. After the end or an error it gives
    /// `None`.
    pub async fn next(&mut self) -> Result<Option<RecordBatch>> {
        let next = self.batches.try_next().await;
        if !matches!(next, Ok(Some(_))) {
            self.batches = Box::pin(futures::stream::empty());
        }
        next
    }
}
