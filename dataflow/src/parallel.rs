//! Spreads the work of a large chunk over the cores.
//!
//! Results are always put back in the order of the input, so nothing that is emitted or stored depends on how many
//! cores there are, or on whether the work was spread at all.

use std::hash::BuildHasher;
use std::sync::LazyLock;

use foldhash::fast::FixedState;
use freshet_types::Result;
use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::state::Cache;

/// Fewer rows than this take less time than waking another thread.
const FORKED_ROWS: usize = if cfg!(test) { 2 } else { 2048 };

/// What a cached row is taken to weigh, to judge whether a flush is worth spreading.
const ROW_BYTES: usize = 256;

/// With more, a shard's part of a chunk would be too small to pay for itself.
const MOST_SHARDS: usize = 8;

/// `None` on one core, or if its threads could not be started.
type Pool = LazyLock<Option<ThreadPool>>;

/// A step may take very long, and would keep the parts of other queries' chunks waiting if they shared threads.
static FOR_CHUNKS: Pool = LazyLock::new(|| start_pool("compute"));
static FOR_STEPS: Pool = LazyLock::new(|| start_pool("step"));

static CORES: LazyLock<usize> =
    LazyLock::new(|| if cfg!(test) { 3 } else { std::thread::available_parallelism().map_or(1, usize::from) });

fn start_pool(name: &'static str) -> Option<ThreadPool> {
    let builder = ThreadPoolBuilder::new().num_threads(*CORES).stack_size(freshet_plan::STACK_BYTES);
    (*CORES > 1).then(|| builder.thread_name(move |_| name.to_owned()).build().ok()).flatten()
}

/// Gives what `work` does for each of `parts`, in their order. They run side by side if they have many `rows` in all.
pub fn fork<T: Send, R: Send, C: FromIterator<R>>(
    parts: impl IntoIterator<Item = T>,
    rows: usize,
    work: impl Fn(T) -> R + Sync,
) -> C {
    fork_on(&FOR_CHUNKS, parts, rows, work)
}

/// Gives what `step` does for each of `dataflows`, in their order. They run side by side if the epoch has many `rows`.
pub fn step_together<T: Sync, R: Send>(dataflows: &[T], rows: usize, step: impl Fn(&T) -> R + Sync) -> Vec<R> {
    fork_on(&FOR_STEPS, dataflows, rows, step)
}

fn fork_on<T: Send, R: Send, C: FromIterator<R>>(
    pool: &Pool,
    parts: impl IntoIterator<Item = T>,
    rows: usize,
    work: impl Fn(T) -> R + Sync,
) -> C {
    let Some(pool) = (rows >= FORKED_ROWS).then(|| pool.as_ref()).flatten() else {
        return parts.into_iter().map(work).collect();
    };
    let parts: Vec<_> = parts.into_iter().collect();
    if parts.len() < 2 {
        return parts.into_iter().map(work).collect();
    }
    pool.install(|| parts.into_par_iter().map(&work).collect::<Vec<_>>()).into_iter().collect()
}

/// Caches over one space, each of the keys that hash to it. The store does not know how they were divided.
pub struct Shards<T>(Vec<T>);

impl<T: Send> Shards<T> {
    pub fn new(make: impl FnMut() -> T) -> Self {
        Self(std::iter::repeat_with(make).take(MOST_SHARDS.min(*CORES)).collect())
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

/// Flushes or evicts several caches at once.
pub fn for_all<T: Cache + Send>(caches: &mut [T], action: fn(&mut T) -> Result<()>) -> Result<()> {
    let rows = caches.cached_bytes() / ROW_BYTES;
    fork(caches, rows, action)
}

impl<T: Cache + Send> Cache for Shards<T> {
    fn flush(&mut self) -> Result<()> {
        for_all(&mut self.0, T::flush)
    }

    fn evict(&mut self) -> Result<()> {
        for_all(&mut self.0, T::evict)
    }

    fn cached_bytes(&self) -> usize {
        self.0.cached_bytes()
    }
}
