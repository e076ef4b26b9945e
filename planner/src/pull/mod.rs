//! Runs an optimised one-off query, on the caller's thread, as a lazy stream of batches.
//!
//! Each node of the plan becomes a stream over those of its inputs. Sorts, joins and groupings are DataFusion's
//! physical operators, which account for their memory and spill; every value that they compare or compute comes from
//! our own keys, expressions and accumulators. No planner runs after ours, so nothing reorders rows behind our back,
//! and a query with none of those three starts in microseconds.

mod accumulate;
mod aggregate;
mod arrange;
mod bridge;
mod join;
mod lower;
mod over;
mod recursive;
mod rows;
mod sort;
#[cfg(test)]
mod tests;
mod window;

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::execution::TaskContext;
use datafusion::execution::config::SessionConfig;
use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use freshet_types::{Context, Error, Result, Value};
use futures::TryStreamExt;

use crate::eval::from_datafusion;
use crate::plan::{Query, Scan};
use lower::Run;
use rows::BatchStream;

/// The stored rows, as one statement sees them.
pub trait Tables: Send + Sync {
    /// `keys` holds the values of `scan.lookup`. The batches hold `scan.columns`, in order.
    fn scan(&self, scan: &Scan, keys: Option<Vec<Vec<Value>>>) -> Result<Box<dyn Batches>>;
}

pub trait Batches: Send {
    fn next(&mut self) -> Result<Option<RecordBatch>>;
}

/// What all pull queries share: one budget of memory, and a directory for what exceeds it.
#[derive(Clone)]
pub struct Engine {
    task: Arc<TaskContext>,
}

impl Engine {
    pub fn new(memory_limit: usize, spill_dir: &Path) -> Result<Self> {
        std::fs::create_dir_all(spill_dir).map_err(|cause| Error::io("create directory", spill_dir, &cause))?;
        let runtime = RuntimeEnvBuilder::new()
            .with_memory_pool(Arc::new(FairSpillPool::new(memory_limit)))
            .with_temp_file_path(spill_dir)
            .build_arc()
            .map_err(from_datafusion)?;
        // Every sort sets this much aside for merging, however few its rows, so it must let many run at once.
        let merge_bytes = (memory_limit / 256).min(1 << 20);
        let config = SessionConfig::new().with_target_partitions(1).with_sort_spill_reservation_bytes(merge_bytes);
        let (scalar, higher_order, aggregate, window) =
            (HashMap::new(), HashMap::new(), HashMap::new(), HashMap::new());
        let task = TaskContext::new(None, String::new(), config, scalar, higher_order, aggregate, window, runtime);
        Ok(Self { task: Arc::new(task) })
    }

    /// Opens the query's scans. Rows are read only as the output asks for them.
    pub async fn run(
        &self,
        query: &Query,
        parameters: &[Value],
        context: &Context,
        tables: Arc<dyn Tables>,
    ) -> Result<Output> {
        let run = Run {
            task: Arc::clone(&self.task),
            parameters: parameters.into(),
            context: context.clone(),
            tables,
            work_tables: Vec::new(),
        };
        Ok(Output { batches: run.lower(&query.rel)?.select(&query.columns)?.batches })
    }
}

/// The result of a query. Dropping it frees the query's memory and files.
pub struct Output {
    batches: BatchStream,
}

impl Output {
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
