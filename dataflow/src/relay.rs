//! In a large step, runs a part of the tree on a thread of its own, so that it makes its next chunk while the last is being taken.
//!
//! ```text
//! one thread      Scan ─► Join ─► Project ─┐
//! another                                  └─► Top-N ─► Project ─┐
//! the step's own                                                 └─► the result
//! ```
//!
//! Chunks are handed on in their order, each after the failures and late rows that came before it. So nothing that is emitted or stored
//! depends on whether there was a relay. Only the step's own thread asks whether to go on: when that waits or fails, so do the others,
//! as soon as they have something to tell it.

use std::cell::Cell;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::{Duration, Instant};

use freshet_plan::{STACK_BYTES, Scan};
use freshet_types::{Delta, Error, Micros, Offset, Oid, Result};

use crate::apart::Apart;
use crate::helpers::{CORES, cpu_time, credit};
use crate::input::{Input, SourceClock};
use crate::operator::{Handover, Sink, Step};

/// How many messages may wait.
const DEPTH: usize = 4;

/// A thread that has no chunk to hand on says so this often.
const BEAT: Duration = Duration::from_millis(10);

/// How many relays there are, in all streams.
static RUNNING: AtomicUsize = AtomicUsize::new(0);

struct Seat;

impl Seat {
    /// A thread often waits for its neighbours, so there may be more of them than cores.
    fn take() -> Option<Self> {
        let most = if *CORES > 1 { 2 * *CORES } else { 0 };
        RUNNING.fetch_update(Relaxed, Relaxed, |running| (running < most).then_some(running + 1)).ok().map(|_| Self)
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        RUNNING.fetch_sub(1, Relaxed);
    }
}

/// The processor time that has been used since the last.
type Message = (Duration, Option<Handover>);

/// The step, as the other thread sees it.
struct Relayed<'a> {
    input: &'a (dyn Input + Sync),
    sender: SyncSender<Message>,
    /// When it last sent a message, and its processor time then.
    last: Cell<(Instant, Duration)>,
    /// The kernel's number for the thread that it works for.
    taker: libc::id_t,
}

impl Relayed<'_> {
    fn send(&self, handover: Option<Handover>) -> Result<()> {
        // A step that goes on and on is given a lower priority.
        // SAFETY: no pointer is passed, and the taker outlives this thread. If it fails, the thread keeps its priority.
        unsafe { libc::setpriority(libc::PRIO_PROCESS, 0, libc::getpriority(libc::PRIO_PROCESS, self.taker)) };
        let used = cpu_time();
        let sent = self.sender.send((used - self.last.get().1, handover));
        self.last.set((Instant::now(), used));
        sent.map_err(|_| Error::internal("the step has been abandoned"))
    }
}

impl Input for Relayed<'_> {
    fn time(&self) -> Micros {
        self.input.time()
    }

    fn is_first(&self) -> bool {
        self.input.is_first()
    }

    fn downtime(&self) -> Micros {
        self.input.downtime()
    }

    fn changes(&self, scan: &Scan) -> Result<Box<dyn Iterator<Item = Result<Delta>> + '_>> {
        self.input.changes(scan)
    }

    fn clock(&self, relation: Oid) -> SourceClock {
        self.input.clock(relation)
    }

    fn kept(&self, relation: Oid) -> Range<Offset> {
        self.input.kept(relation)
    }

    fn check(&self) -> Result<()> {
        if self.last.get().0.elapsed() < BEAT { Ok(()) } else { self.send(None) }
    }

    fn must_evict(&self) -> bool {
        self.input.must_evict()
    }

    fn if_large(&self) -> Option<&(dyn Input + Sync)> {
        Some(self.input)
    }
}

/// Gives how long it has waited.
fn take_all(receiver: Receiver<Message>, step: &mut Step<'_>, out: &mut Sink<'_>) -> Result<Duration> {
    let (mut waited, mut since) = (Duration::ZERO, Instant::now());
    for (spent, handover) in receiver {
        waited += since.elapsed();
        credit(spent);
        step.input.check()?;
        handover.map_or(Ok(()), |handover| handover.apply(step, out))?;
        since = Instant::now();
    }
    Ok(waited)
}

/// Runs `part` on another thread, and gives how long this one has waited for it. Does nothing if that would not pay.
pub fn relay(
    part: impl FnOnce(&mut Step<'_>, &mut Sink<'_>) -> Result<()> + Send,
    step: &mut Step<'_>,
    out: &mut Sink<'_>,
) -> Result<Option<Duration>> {
    let Some(input) = step.input.if_large() else { return Ok(None) };
    let Some(_seat) = Seat::take() else { return Ok(None) };
    let (sender, receiver) = sync_channel(DEPTH);
    let apart = Apart::of(step)?;
    // SAFETY: it takes no arguments and cannot fail.
    let taker = unsafe { libc::gettid() } as libc::id_t;
    let work = move || {
        let input = &Relayed { input, sender, last: Cell::new((Instant::now(), Duration::ZERO)), taker };
        apart.run(input, &|handover| input.send(Some(handover)), part)
    };
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().name("relay".to_owned()).stack_size(STACK_BYTES);
        let Ok(thread) = thread.spawn_scoped(scope, work) else { return Ok(None) };
        let waited = take_all(receiver, step, out);
        let observations = thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        let waited = waited?;
        step.observations = observations?;
        Ok(Some(waited))
    })
}
