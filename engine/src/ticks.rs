//! Gives a stream a turn when the clock reaches something that it waits for, such as the end of a window.
//!
//! The turn comes through the log like any other, so replay closes the same windows at the same epochs. A stream that is
//! paused, or waits for its cluster, cannot say what it waits for, so it is ticked at intervals and takes those turns later.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use freshet_storage::{Durability, Op};
use freshet_txn::Sequencer;
use freshet_types::{Micros, Oid, time};

use crate::lineage::{lineage, pause_over};
use crate::worker::Workers;

/// The least time between two ticks, each of which costs a sync.
const TICK_INTERVAL: Duration = Duration::from_millis(10);

/// How finely a stream that has stalled sees the clock.
const STALLED_INTERVAL: Micros = 100_000;

/// How soon a tick is tried again after it has failed, or has been held back with nothing else changed.
const RETRY_INTERVAL: Micros = 1_000_000;

/// The deadlines that have passed, and the holds of open writers.
type Cause = (Vec<(Micros, Oid)>, Vec<(Oid, Micros)>);

pub(crate) fn run(workers: &Arc<Workers>, sequencer: &Sequencer) {
    let mut last = (Cause::default(), 0);
    loop {
        let (passed, stalled) = wait_for_deadlines(workers);
        if passed.is_empty() && stalled.is_empty() {
            continue;
        }
        let ((now, holds), world) = (sequencer.clock(), sequencer.world());
        // One that is merely slow would fall further behind.
        let is_kept_waiting = |id: &Oid| {
            pause_over(&world, *id).is_some() || lineage(&world, *id).iter().any(|own| workers.crews.may_wait(*own))
        };
        let uses_clock = |id: &Oid| world.derivations.get(id).is_some_and(|found| found.uses_clock);
        let mut due: Vec<_> = stalled.into_iter().filter(uses_clock).filter(is_kept_waiting).collect();
        let cause = (passed, holds);
        // A window that an open writer held back last time is held back still.
        if cause.1.is_empty() || cause != last.0 || now - last.1 > RETRY_INTERVAL {
            due.extend(cause.0.iter().map(|(_, id)| *id));
            last = (cause, now);
        }
        // A stream's time may come from the windows of those that it reads.
        let streams: BTreeSet<_> = due.into_iter().flat_map(|id| lineage(&world, id)).filter(uses_clock).collect();
        if sequencer.takes_writes()
            && !streams.is_empty()
            && let Err(error) =
                sequencer.submit(streams.into_iter().map(|id| (id, Op::Tick)).collect(), Durability::Sync)
        {
            tracing::warn!("could not move the clock: {error}");
            std::thread::sleep(Duration::from_micros(RETRY_INTERVAL as u64));
        }
        drop(world);
        std::thread::sleep(TICK_INTERVAL);
    }
}

/// Gives the deadlines that have passed, and the streams that have stalled and are due another tick.
fn wait_for_deadlines(workers: &Arc<Workers>) -> (Vec<(Micros, Oid)>, Vec<Oid>) {
    let (mut board, look_at) = (workers.board(), Instant::now() + Duration::from_micros(STALLED_INTERVAL as u64 / 2));
    loop {
        let now = time::now();
        let earliest = board.deadlines.first().map_or(Micros::MAX, |first| first.0);
        if board.is_stopped {
            workers.deadlines_changed.wait(&mut board.board);
        } else if earliest <= now || (board.may_stall && look_at <= Instant::now()) {
            let passed = board.deadlines.iter().copied().take_while(|(deadline, _)| *deadline <= now);
            let stalled = if board.may_stall { board.stalled(now, STALLED_INTERVAL) } else { Vec::new() };
            return (passed.collect(), stalled);
        } else {
            // The system's clock may be set meanwhile.
            let longest = if board.may_stall { look_at - Instant::now() } else { Duration::from_secs(60) };
            let wait = Duration::from_micros(earliest.saturating_sub(now) as u64).min(longest);
            workers.deadlines_changed.wait_for(&mut board.board, wait);
        }
    }
}
