//! The threads that help with large chunks, one for each core but the first.
//!
//! All streams share them, and a slow one may keep them for long. So work is only *offered*: whoever offers it must be able to do it
//! all alone, and never waits for a helper that has not begun.

use std::any::Any;
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use rayon::{ThreadPool, ThreadPoolBuilder};

pub static CORES: LazyLock<usize> =
    LazyLock::new(|| if cfg!(test) { 3 } else { std::thread::available_parallelism().map_or(1, usize::from) });

/// `None` on one core, or if they could not be started.
static POOL: LazyLock<Option<ThreadPool>> = LazyLock::new(|| {
    let builder = ThreadPoolBuilder::new().num_threads(*CORES - 1).stack_size(freshet_plan::STACK_BYTES);
    (*CORES > 1).then(|| builder.thread_name(|_| "compute".to_owned()).build().ok()).flatten()
});

/// How many offers no helper has looked at yet. No more are made while that is this many for each core.
static UNSEEN: AtomicUsize = AtomicUsize::new(0);
const MOST_UNSEEN: usize = 16;

thread_local! {
    /// How long other threads have worked for this one.
    static HELPED: Cell<Duration> = const { Cell::new(Duration::ZERO) };
}

/// Starts them. They inherit the priority of whoever does.
pub fn start_helpers() {
    LazyLock::force(&POOL);
}

/// The processor time that this thread has used, with what helpers have used for it.
pub fn cpu_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a local that outlives the call.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32) + HELPED.get()
}

/// Counts what another thread has used for this one.
pub fn credit(spent: Duration) {
    HELPED.set(HELPED.get() + spent);
}

type Work<'a> = &'a (dyn Fn() + Sync);

#[derive(Default)]
struct Offer {
    /// A helper holds it while it works. `None` once the offer has been withdrawn.
    work: RwLock<Option<Work<'static>>>,
    spent: Mutex<Duration>,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

impl Offer {
    fn take_up(&self) {
        UNSEEN.fetch_sub(1, Relaxed);
        let Some(held) = self.work.try_read() else { return };
        let Some(work) = *held else { return };
        let started = cpu_time();
        if let Err(panic) = catch_unwind(AssertUnwindSafe(work)) {
            *self.panic.lock() = Some(panic);
        }
        *self.spent.lock() += cpu_time() - started;
    }
}

/// Dropping it withdraws the offer, and waits for the helpers that are at work.
struct Standing<'a>(&'a Offer);

impl Drop for Standing<'_> {
    fn drop(&mut self) {
        *self.0.work.write() = None;
    }
}

/// Gives what `here` does on this thread. Meanwhile, up to `most` helpers may each do `work`.
pub fn offer<R>(most: usize, work: Work<'_>, here: impl FnOnce() -> R) -> R {
    let Some(pool) = POOL.as_ref().filter(|_| UNSEEN.load(Relaxed) < MOST_UNSEEN * *CORES) else { return here() };
    let offer = Arc::<Offer>::default();
    let standing = Standing(&offer);
    // SAFETY: helpers use it only while they hold the lock, and `standing` takes it back before this function returns or unwinds.
    *offer.work.write() = Some(unsafe { std::mem::transmute::<Work<'_>, Work<'static>>(work) });
    for offer in std::iter::repeat_n(offer.clone(), most.min(pool.current_num_threads())) {
        UNSEEN.fetch_add(1, Relaxed);
        pool.spawn(move || offer.take_up());
    }
    let result = here();
    drop(standing);
    credit(*offer.spent.lock());
    let panic = offer.panic.lock().take();
    if let Some(panic) = panic {
        resume_unwind(panic);
    }
    result
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    #[test]
    fn an_offer_does_not_wait_for_helpers_that_another_keeps() {
        let (begun, released, taken_up) = (Barrier::new(*CORES), Barrier::new(*CORES), AtomicUsize::new(0));
        let keep = || _ = (begun.wait(), released.wait());
        std::thread::scope(|scope| {
            for _ in 1..*CORES {
                scope.spawn(|| POOL.as_ref().unwrap().install(keep));
            }
            begun.wait();
            assert_eq!(offer(*CORES, &|| _ = taken_up.fetch_add(1, Relaxed), || 7), 7);
            released.wait();
        });
        assert_eq!(taken_up.load(Relaxed), 0);
    }
}
