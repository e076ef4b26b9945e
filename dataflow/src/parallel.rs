//! Spreads the work of a large chunk over the cores.
//!
//! Results are always put back in the order of the input, so nothing that is emitted or stored depends on how many
//! cores there are, or on whether the work was spread at all.

use std::cell::Cell;
use std::hash::BuildHasher;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::concat;
use foldhash::fast::FixedState;
use freshet_state::Table;
use freshet_types::Result;
use parking_lot::Mutex;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::state::Cache;

/// Fewer rows than this take less time than waking another thread.
const FORKED_ROWS: usize = if cfg!(test) { 2 } else { 2048 };

/// Expressions that take less for a row gain nothing from being sliced, since their values must be put together again.
const SLICED_ROW_NANOS: u64 = if cfg!(test) { 1 } else { 150 };

/// What a cached row is taken to weigh, to judge whether a flush is worth spreading.
const ROW_BYTES: usize = 256;

thread_local! {
    /// How long other threads have worked for this one.
    static HELPED: Cell<Duration> = const { Cell::new(Duration::ZERO) };
}

/// The threads that help whoever forks. `None` on one core, or if they could not be started. Each part is short.
static POOL: LazyLock<Option<ThreadPool>> = LazyLock::new(|| {
    let builder = ThreadPoolBuilder::new().num_threads(*CORES - 1).stack_size(freshet_plan::STACK_BYTES);
    (*CORES > 1).then(|| builder.thread_name(|_| "compute".to_owned()).build().ok()).flatten()
});

static CORES: LazyLock<usize> =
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

/// Gives what `work` does for each of `parts`, in their order. They run side by side if they have many `rows` in all.
pub fn fork<T: Send, R: Send, C: FromIterator<R>>(
    parts: impl IntoIterator<Item = T>,
    rows: usize,
    work: impl Fn(T) -> R + Sync,
) -> C {
    let Some(pool) = (rows >= FORKED_ROWS).then(|| POOL.as_ref()).flatten() else {
        return parts.into_iter().map(work).collect();
    };
    let parts: Vec<_> = parts.into_iter().collect();
    if parts.len() < 2 {
        return parts.into_iter().map(work).collect();
    }
    let helpers = pool.current_num_threads().min(parts.len() - 1);
    let (waiting, done) = (Mutex::new(parts.into_iter().enumerate()), Mutex::new(Vec::new()));
    let helped = Mutex::new(Duration::ZERO);
    // Whoever is free takes the next part, so on a busy machine this thread does them all and waits for little.
    let take_parts = || {
        for (at, part) in std::iter::from_fn(|| waiting.lock().next()) {
            let result = work(part);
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

/// Caches over one space, each of the keys that hash to it. The store does not know how they were divided.
pub struct Shards<T>(Vec<T>);

impl<T: Send> Shards<T> {
    pub fn new(make: impl FnMut() -> T) -> Self {
        Self(std::iter::repeat_with(make).take(*CORES).collect())
    }

    #[inline]
    pub fn number(&self, key: &[u8]) -> usize {
        (((FixedState::default().hash_one(key) >> 32) * self.0.len() as u64) >> 32) as usize
    }

    #[inline]
    pub fn of(&mut self, key: &[u8]) -> &mut T {
        let number = self.number(key);
        &mut self.0[number]
    }

    /// Gives each shard its own `items`, in their order. The results are by [`number`](Self::number).
    pub fn fork<'a, I: Send, R: Default + Send>(
        &mut self,
        items: impl IntoIterator<Item = (&'a [u8], I)>,
        rows: usize,
        work: impl Fn(&mut T, Vec<I>) -> Result<R> + Sync,
    ) -> Result<Vec<R>> {
        let mut dealt: Vec<_> = self.0.iter().map(|_| Vec::new()).collect();
        items.into_iter().for_each(|(key, item)| dealt[self.number(key)].push(item));
        let is_spread = dealt.iter().filter(|items| !items.is_empty()).count() > 1;
        fork(self.0.iter_mut().zip(dealt), if is_spread { rows } else { 0 }, |(shard, items)| {
            if items.is_empty() { Ok(R::default()) } else { work(shard, items) }
        })
    }
}

impl Shards<Table> {
    /// As [`Table::look_ahead`].
    pub fn look_ahead<'a>(&self, keys: impl Iterator<Item = &'a [u8]> + Clone) {
        for (number, table) in self.0.iter().enumerate() {
            table.look_ahead(keys.clone().filter(|key| self.number(key) == number));
        }
    }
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

impl<T: Cache + Send> Cache for Shards<T> {
    fn flush(&mut self) -> Result<()> {
        for_all(&mut self.0, T::flush)
    }

    fn flush_some(&mut self, allowance: &mut usize) -> Result<()> {
        self.0.flush_some(allowance)
    }

    fn evict(&mut self) -> Result<()> {
        for_all(&mut self.0, T::evict)
    }

    fn cached_bytes(&self) -> usize {
        self.0.cached_bytes()
    }
}
