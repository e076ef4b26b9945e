//! Gives a stream a turn when the clock reaches something that it waits for, such as the end of a window.
//!
//! The turn comes through the log like any other, so replay closes the same windows at the same epochs. Only a stream
//! with no turns is ticked: one that is behind would gain nothing but a longer list.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use freshet_storage::{Durability, Op};
use freshet_txn::Sequencer;
use freshet_types::{Micros, Oid, time};

use crate::lineage::lineage;
use crate::worker::Workers;

/// The least time between two ticks, each of which costs a sync.
const TICK_INTERVAL: Duration = Duration::from_millis(10);

/// How soon a tick is tried again after it has failed, or has been held back with nothing else changed.
const RETRY_INTERVAL: Micros = 1_000_000;

/// The deadlines that have passed, and the holds of open writers.
type Cause = (Vec<(Micros, Oid)>, Vec<(Oid, Micros)>);

pub(crate) fn run(workers: &Arc<Workers>, sequencer: &Sequencer) {
    let mut last = (Cause::default(), 0);
    loop {
        let passed = wait_for_deadlines(workers);
        let (now, holds) = sequencer.clock();
        let cause = (passed, holds);
        // A window that an open writer held back last time is held back still.
        if sequencer.takes_writes() && (cause.1.is_empty() || cause != last.0 || now - last.1 > RETRY_INTERVAL) {
            let world = sequencer.world();
            // A stream's time may come from the windows of those that it reads.
            let streams: BTreeSet<_> = cause.0.iter().flat_map(|(_, id)| lineage(&world, *id)).collect();
            let clocked =
                streams.into_iter().filter(|id| world.derivations.get(id).is_some_and(|found| found.uses_clock));
            if let Err(error) = sequencer.submit(clocked.map(|id| (id, Op::Tick)).collect(), Durability::Sync) {
                tracing::warn!("could not move the clock: {error}");
                std::thread::sleep(Duration::from_micros(RETRY_INTERVAL as u64));
            }
            last = (cause, now);
        }
        std::thread::sleep(TICK_INTERVAL);
    }
}

fn wait_for_deadlines(workers: &Arc<Workers>) -> Vec<(Micros, Oid)> {
    let mut board = workers.board();
    loop {
        let now = time::now();
        let earliest = board.deadlines.first().filter(|_| !board.is_stopped).map_or(Micros::MAX, |first| first.0);
        if earliest <= now {
            return board.deadlines.iter().copied().take_while(|(deadline, _)| *deadline <= now).collect();
        }
        // The system's clock may be set meanwhile.
        let wait = Duration::from_micros(earliest.saturating_sub(now) as u64).min(Duration::from_secs(60));
        workers.deadlines_changed.wait_for(&mut board.board, wait);
    }
}
