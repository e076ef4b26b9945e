//! Spreads the work of a large chunk over the cores.
//!
//! Results are always put back in the order of the input, so nothing that is emitted or stored depends on how many
//! cores there are, or on whether the work was spread at all.

use std::cell::Cell;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::concat;
use freshet_types::Result;
use parking_lot::Mutex;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::state::Cache;

/// Fewer rows than this take less time than waking another thread.
const FORKED_ROWS: usize = if cfg!(test) { 2 } else { 2048 };

/// Expressions that take less for a row gain nothing from being sliced, since their values must be put together again.
const SLICED_ROW_NANOS: u64 = if cfg!(test) { 1 } else { 150 };

/// Copying this much takes about as long as working on a row does.
pub const ROW_BYTES: usize = if cfg!(test) { 1 } else { 256 };

thread_local! {
    /// How long other threads have worked for this one.
    static HELPED: Cell<Duration> = const { Cell::new(Duration::ZERO) };

    /// Whether this thread is doing its share of a fork. The helpers are then busy, and would only be waited for.
    static IS_SHARING: Cell<bool> = const { Cell::new(false) };
}

/// The threads that help whoever forks. `None` on one core, or if they could not be started. Each part is short.
static POOL: LazyLock<Option<ThreadPool>> = LazyLock::new(|| {
    let builder = ThreadPoolBuilder::new().num_threads(*CORES - 1).stack_size(freshet_plan::STACK_BYTES);
    (*CORES > 1).then(|| builder.thread_name(|_| "compute".to_owned()).build().ok()).flatten()
});

pub static CORES: LazyLock<usize> =
    LazyLock::new(|| if cfg!(test) { 3 } else { std::thread::available_parallelism().map_or(1, usize::from) });

/// Starts the threads that share large chunks. They inherit the priority of whoever does.
pub fn start_helpers() {
    LazyLock::force(&POOL);
}

fn own_cpu_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a local that outlives the call.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// The processor time that this thread has used, with what other threads have used on its chunks.
pub fn cpu_time() -> Duration {
    own_cpu_time() + HELPED.get()
}

fn pool_for(rows: usize) -> Option<&'static ThreadPool> {
    (rows >= FORKED_ROWS && !IS_SHARING.get()).then(|| POOL.as_ref()).flatten()
}

/// Gives what `work` does for each of `parts`, in their order. They run side by side if they have many `rows` in all.
pub fn fork<T: Send, R: Send, C: FromIterator<R>>(
    parts: impl IntoIterator<Item = T>,
    rows: usize,
    work: impl Fn(T) -> R + Sync,
) -> C {
    let Some(pool) = pool_for(rows) else {
        return parts.into_iter().map(work).collect();
    };
    let parts: Vec<_> = parts.into_iter().collect();
    if parts.len() < 2 {
        return parts.into_iter().map(work).collect();
    }
    let fills_cores = parts.len() >= *CORES;
    let helpers = pool.current_num_threads().min(parts.len() - 1);
    let (waiting, done) = (Mutex::new(parts.into_iter().enumerate()), Mutex::new(Vec::new()));
    let helped = Mutex::new(Duration::ZERO);
    // Whoever is free takes the next part, so on a busy machine this thread does them all and waits for little.
    let take_parts = || {
        for (at, part) in std::iter::from_fn(|| waiting.lock().next()) {
            IS_SHARING.set(fills_cores);
            let result = work(part);
            IS_SHARING.set(false);
            done.lock().push((at, result));
        }
    };
    pool.in_place_scope(|scope| {
        for _ in 0..helpers {
            scope.spawn(|_| {
                let started = own_cpu_time();
                take_parts();
                *helped.lock() += own_cpu_time() - started;
            });
        }
        take_parts();
    });
    HELPED.set(HELPED.get() + helped.into_inner());
    let mut results = done.into_inner();
    results.sort_unstable_by_key(|(at, _)| *at);
    results.into_iter().map(|(_, result)| result).collect()
}

/// Gives what `here` does on this thread. If it has many `rows`, `aside` runs meanwhile, and otherwise first.
pub fn alongside<R>(rows: usize, aside: impl FnOnce() + Send, here: impl FnOnce() -> R) -> R {
    let Some(pool) = pool_for(rows) else {
        aside();
        return here();
    };
    let mut helped = Duration::ZERO;
    let result = pool.in_place_scope(|scope| {
        scope.spawn(|_| {
            let started = own_cpu_time();
            aside();
            helped = own_cpu_time() - started;
        });
        here()
    });
    HELPED.set(HELPED.get() + helped);
    result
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
        if rows < FORKED_ROWS || *CORES == 1 {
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
