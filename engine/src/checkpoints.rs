//! The thread that takes checkpoints, when it is asked to and when one is due.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use freshet_txn::{Progress, Sequencer};
use freshet_types::{Epoch, Error, Result};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::worker::Workers;

const CONSIDER_INTERVAL: Duration = Duration::from_millis(250);

/// A checkpoint goes on without a stream's new save once that waits for a step that has lasted this long.
const PATIENCE: Duration = Duration::from_millis(200);

const REPLACEMENT_POLL: Duration = Duration::from_millis(20);

/// A checkpoint is due when replaying the log would take a few seconds, by any of these measures.
const REPLAYED_EPOCHS: u64 = 100_000;
const REPLAYED_BYTES: u64 = 128 << 20;
const REPLAYED_INDEX_CHANGES: u64 = 4_000_000;
const REPLAYED_STEPS: Duration = Duration::from_secs(5);

/// Or when this many turns are in memory, each of which takes some 300 bytes.
const HELD_TURNS: u64 = 100_000;

/// Files that only the last checkpoint or the log still holds are freed by the next, which is due this soon, or after
/// this many changes, so that disk use does not grow with the rate of writing.
const FREEING_DELAY: Duration = Duration::from_secs(2);
const FREEING_CHANGES: u64 = 200_000;

/// `None` asks for one only if it is due.
pub(crate) type Request = Option<oneshot::Sender<Result<()>>>;

/// Totals since the server started.
#[derive(Clone, Copy, Default)]
struct Totals {
    progress: Progress,
    turns: u64,
    saves: u64,
    stepping: Duration,
}

pub(crate) struct Checkpoints {
    workers: Arc<Workers>,
    sequencer: Arc<Sequencer>,
    /// Why the last one failed.
    trouble: Arc<Mutex<Option<Error>>>,
    /// As of the last one, and its epoch.
    totals: Totals,
    epoch: Option<Epoch>,
    /// Whether the last one kept turns, and the changes that they read.
    has_turns: bool,
    /// When there was last nothing for a checkpoint to free.
    clean_at: Instant,
}

impl Checkpoints {
    pub fn new(workers: Arc<Workers>, sequencer: Arc<Sequencer>, trouble: Arc<Mutex<Option<Error>>>) -> Self {
        Self {
            workers,
            sequencer,
            trouble,
            totals: Totals::default(),
            epoch: None,
            has_turns: false,
            clean_at: Instant::now(),
        }
    }

    pub fn run(mut self, requests: &Receiver<Request>) {
        loop {
            let requests: Vec<_> = match requests.recv_timeout(CONSIDER_INTERVAL) {
                Ok(first) => std::iter::once(first).chain(requests.try_iter()).flatten().collect(),
                Err(RecvTimeoutError::Timeout) => Vec::new(),
                Err(RecvTimeoutError::Disconnected) => return,
            };
            let asks_for_saves = !requests.is_empty() || self.is_due();
            if !asks_for_saves && !self.has_late_save() {
                continue;
            }
            let outcome = catch_unwind(AssertUnwindSafe(|| self.take(asks_for_saves)))
                .unwrap_or_else(|_| Err(Error::internal("a panic, which the server's log describes")));
            if let Err(error) = &outcome {
                tracing::error!("could not take a checkpoint: {error}");
            }
            *self.trouble.lock() = outcome.clone().err();
            for request in requests {
                // Whoever asked may have been cancelled.
                let _ = request.send(outcome.clone());
            }
        }
    }

    fn totals(&self) -> Totals {
        let (progress, board) = (self.sequencer.progress(), self.workers.board());
        Totals { progress, turns: board.turns_given, saves: board.saves_made, stepping: board.stepping }
    }

    fn is_due(&mut self) -> bool {
        let (totals, before) = (self.totals(), self.totals);
        let (now, then) = (totals.progress, before.progress);
        let has_caught_up = self.has_turns && (totals.saves > before.saves || totals.stepping > before.stepping);
        if now.discards == then.discards && !has_caught_up {
            self.clean_at = Instant::now();
        }
        let is_due = now.epochs - then.epochs >= REPLAYED_EPOCHS
            || now.log_bytes - then.log_bytes >= REPLAYED_BYTES
            || now.index_changes - then.index_changes >= REPLAYED_INDEX_CHANGES
            || totals.stepping - before.stepping >= REPLAYED_STEPS
            || totals.turns - before.turns >= HELD_TURNS
            || (self.clean_at.elapsed() >= FREEING_DELAY
                && (now.discards > then.discards || self.workers.board().lagging().next().is_none()))
            || (now.discards > then.discards && now.changes - then.changes >= FREEING_CHANGES)
            || self.trouble.lock().is_some();
        is_due && !self.workers.board().is_stopped
    }

    /// Whether a stream whose long step the last checkpoint did not wait for has been saved since. Until a checkpoint names that
    /// save, a restart would take all its steps since the one before.
    fn has_late_save(&self) -> bool {
        let board = self.workers.board();
        self.has_turns && board.saves_made > self.totals.saves && !board.is_stopped
    }

    fn save_streams(&self) -> Result<()> {
        let mut asked = self.workers.board().ask_for_saves();
        loop {
            let mut board = self.workers.board();
            asked.retain(|id| !board.is_stopped && board.is_saving_soon(*id, PATIENCE));
            if asked.is_empty() {
                return board.save_failure.take().map_or(Ok(()), Err);
            }
            drop(board);
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    /// Gives up after a while, so that the other streams are saved again and their turns leave memory.
    fn wait_for_replacements(&self) {
        let deadline = Instant::now() + REPLAYED_STEPS;
        loop {
            std::thread::sleep(REPLACEMENT_POLL);
            let board = self.workers.board();
            if board.is_stopping || board.unreached_replacement(None).is_none() || deadline < Instant::now() {
                return;
            }
        }
    }

    fn take(&mut self, mut asks_for_saves: bool) -> Result<()> {
        let (started, storage) = (Instant::now(), &self.workers.storage);
        let (world, totals, snapshot) = loop {
            if asks_for_saves {
                self.save_streams()?;
            }
            let (world, totals, snapshot) =
                self.sequencer.between_epochs(|world| (world, self.totals(), self.workers.board().snapshot()));
            // A stream that is being replaced has two dataflows, and only the log can bring both back.
            match snapshot? {
                Some(snapshot) => break (world, totals, snapshot),
                None if self.workers.board().is_stopping => return self.sequencer.sync(),
                None => self.wait_for_replacements(),
            }
            asks_for_saves = true;
        };
        if self.epoch != Some(world.epoch) || totals.saves != self.totals.saves {
            let mut image = world.image();
            let sealed = snapshot.seal(storage, &mut image)?;
            storage.begin_checkpoint(&image)?;
            self.sequencer.sync()?;
            storage.finish_checkpoint(&image)?;
            self.workers.board().adopt(&sealed);
            (self.epoch, self.has_turns) = (Some(world.epoch), !sealed.is_empty());
            tracing::debug!(epoch = world.epoch.0, elapsed = ?started.elapsed(), "took a checkpoint");
        }
        if asks_for_saves {
            (self.totals, self.clean_at) = (totals, Instant::now());
        }
        self.totals.saves = totals.saves;
        self.sequencer.checkpointed(world.epoch)
    }
}
