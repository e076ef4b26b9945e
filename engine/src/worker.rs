//! Carries out the board's tasks: opens a stream, takes its turns, and saves it.

use std::ops::{Deref, DerefMut};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use freshet_dataflow::cpu_time;
use freshet_storage::{Capture, Save, Storage, Version};
use freshet_txn::Sequencer;
use freshet_types::{Epoch, Error, Oid, Result};
use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::board::{Board, Desk, ReadyTurn, Standing, Task};
use crate::crews::Crews;
use crate::pool::Pool;
use crate::stream::Stream;
use crate::threads::spawn_blocking;
use crate::turn::{Turn, TurnKind};

/// After this long with one stream, a worker lets those that are waiting go first.
const SLICE: Duration = Duration::from_millis(2);

/// How many changes to its state a stream writes between two turns, while a checkpoint waits for it.
const CLEANED_AT_ONCE: usize = 2048;

/// What the engine's threads share.
pub(crate) struct Workers {
    pub storage: Arc<Storage>,
    pub crews: Arc<dyn Crews>,
    /// Set before any stream has a worker.
    pub sequencer: OnceLock<Arc<Sequencer>>,
    board: Mutex<Board>,
    pub pool: Arc<Pool>,
    /// Whether any stream is behind, so that writers need not take the lock to find that none is.
    pub is_any_behind: AtomicBool,
    pub deadlines_changed: Condvar,
}

/// The locked board. When it is let go, the streams that it has given workers get them.
pub(crate) struct LockedBoard<'a> {
    workers: &'a Arc<Workers>,
    pub board: MutexGuard<'a, Board>,
}

impl Deref for LockedBoard<'_> {
    type Target = Board;

    fn deref(&self) -> &Board {
        &self.board
    }
}

impl DerefMut for LockedBoard<'_> {
    fn deref_mut(&mut self) -> &mut Board {
        &mut self.board
    }
}

impl LockedBoard<'_> {
    pub fn start_workers(&mut self, may_wait: bool) {
        if !self.is_replaying {
            self.board.started.drain(..).for_each(|id| self.workers.start(id, may_wait));
        }
    }
}

impl Drop for LockedBoard<'_> {
    fn drop(&mut self) {
        let workers = self.workers;
        workers.is_any_behind.store(!self.behind.is_empty(), Relaxed);
        self.start_workers(false);
        if !self.dropped.is_empty() {
            let dropped = std::mem::take(&mut self.dropped);
            workers.pool.spawn(false, move || drop(dropped));
        }
    }
}

/// Charges a stream for the processor time of its worker.
struct Meter<'a> {
    desk: &'a Desk,
    last: Mutex<(Instant, Duration)>,
}

impl Meter<'_> {
    fn charge(&self) {
        let now = cpu_time();
        let (_, before) = std::mem::replace(&mut *self.last.lock(), (Instant::now(), now));
        self.desk.cpu_nanos.fetch_add((now - before).as_nanos() as u64, Relaxed);
    }

    /// `epoch` is that of the step, if there is a dataflow for a pause to hold.
    fn check(&self, epoch: Option<Epoch>, is_done: bool) -> Result<()> {
        if self.last.lock().0.elapsed() > SLICE {
            self.charge();
        }
        let Desk { gate, interrupt, .. } = self.desk;
        epoch.map_or_else(|| interrupt.check(), |epoch| gate.pass(epoch, is_done, interrupt))
    }
}

fn panicked() -> Error {
    Error::internal("a panic, which the server's log describes")
}

impl Workers {
    pub fn new(storage: Arc<Storage>, most_backlog: u64, crews: Arc<dyn Crews>) -> Result<Arc<Self>> {
        freshet_dataflow::start_helpers();
        let mut board = Board::default();
        (board.most_backlog, board.is_replaying) = (most_backlog, true);
        let (sequencer, is_any_behind, deadlines_changed) = Default::default();
        Ok(Arc::new(Self {
            storage,
            crews,
            sequencer,
            board: Mutex::new(board),
            pool: Pool::start()?,
            is_any_behind,
            deadlines_changed,
        }))
    }

    pub fn board(self: &Arc<Self>) -> LockedBoard<'_> {
        LockedBoard { workers: self, board: self.board.lock() }
    }

    fn start(self: &Arc<Self>, id: Oid, may_wait: bool) {
        let workers = self.clone();
        self.pool.spawn(may_wait, move || {
            // Without its worker, every reader of the stream would wait for ever.
            if catch_unwind(AssertUnwindSafe(|| workers.serve(id))).is_err() {
                tracing::error!("stopping, because derived streams can no longer be kept current");
                std::process::abort();
            }
        });
    }

    /// Does a stream's tasks, and then goes straight on to a stream that reads it, which spares waking a thread.
    fn serve(self: &Arc<Self>, mut id: Oid) {
        let (started, mut board) = (Instant::now(), self.board());
        loop {
            let Some((task, desk)) = board.next_task(id) else {
                let Some(next) = board.started.pop() else { return };
                id = next;
                continue;
            };
            drop(board);
            let meter = Meter { desk: &desk, last: Mutex::new((Instant::now(), cpu_time())) };
            board = match task {
                Task::Open(save) => self.open(id, &desk, &save),
                Task::Turn(ready, versions) => self.take_turn(id, &meter, &ready, versions),
                Task::Save { at_once } => self.save(id, &desk, at_once),
                Task::GiveUp(error) => {
                    let mut board = self.board();
                    board.give_up(id, &error);
                    board
                }
            };
            meter.charge();
            // The last reference to a dropped stream frees its state, which may take long.
            if let Some(desk) = Arc::into_inner(desk) {
                board.dropped.push(Box::new(desk));
            }
            // A thread that has been at work for long may have a lower priority, which the next task should not get.
            if started.elapsed() > SLICE && (self.pool.has_waiting_jobs() || started.elapsed() > 50 * SLICE) {
                return board.started.push(id);
            }
        }
    }

    fn open(self: &Arc<Self>, id: Oid, desk: &Desk, save: &Save) -> LockedBoard<'_> {
        let mut stream = desk.stream.lock();
        let stream = stream.insert(Stream::open(&self.storage, save, &desk.interrupt, &self.crews));
        self.publish(id, None, standing(stream), None)
    }

    fn take_turn(
        self: &Arc<Self>,
        id: Oid,
        meter: &Meter<'_>,
        ready: &ReadyTurn,
        versions: Vec<Option<Arc<Version>>>,
    ) -> LockedBoard<'_> {
        let ReadyTurn { turn, reports } = ready;
        let _span = tracing::debug_span!("step", stream = id.0, epoch = turn.epoch.0).entered();
        let mut stream = meter.desk.stream.lock();
        let stream = stream.as_mut().expect("a stream is opened before its first turn");
        let before = stream.version().clone();
        let epoch = (before.status.failure.is_none() || turn.kind != TurnKind::Step).then_some(turn.epoch);
        let indexes = turn.successor.as_ref().map(|_| stream.user_indexes());
        let step = || {
            stream.take_turn(&self.storage, turn, reports, versions, &|| meter.check(epoch, false))?;
            meter.check(epoch, true)
        };
        let mut final_save = None;
        if let Err(error) = catch_unwind(AssertUnwindSafe(step)).unwrap_or_else(|_| Err(panicked())) {
            stream.fail_in(&self.storage, turn, before.clone(), indexes, error);
            // Replay need not fail as this did, so no reader may be saved past the failure before the stream is.
            final_save = stream.capture().and_then(Capture::finish).ok().filter(|_| !stream.is_provisional());
        }
        // Checkpoints wait for this save, and its next step may wait for a worker.
        if turn.successor.is_some() && !stream.is_provisional() && stream.dataflow().is_some_and(|own| own.is_spread())
        {
            final_save = stream.capture().and_then(Capture::finish).ok();
        }
        let standing = standing(stream);
        let after = standing.version.clone();
        let mut board = self.publish(id, Some(turn), standing, final_save);
        board.stepping += std::mem::take(&mut stream.spared);
        if let Some(sequencer) = self.sequencer.get() {
            let added = before.next_offset()..after.next_offset();
            MutexGuard::unlocked(&mut board.board, || {
                if before.status != after.status || (turn.is_news && added.is_empty()) {
                    sequencer.announce(id, None);
                }
                if !added.is_empty() {
                    sequencer.announce(id, Some((&after, added)));
                }
            });
        }
        board
    }

    fn publish(
        self: &Arc<Self>,
        id: Oid,
        turn: Option<&Turn>,
        standing: Standing,
        save: Option<Arc<Save>>,
    ) -> LockedBoard<'_> {
        let mut board = self.board();
        let earliest = board.deadlines.first().copied();
        board.publish(id, turn, standing);
        save.into_iter().for_each(|save| board.keep_save(id, save));
        if board.deadlines.first().copied() != earliest {
            self.deadlines_changed.notify_one();
        }
        board
    }

    /// Writes a little of the stream's state, or the rest of it and captures it.
    fn save(self: &Arc<Self>, id: Oid, desk: &Desk, at_once: bool) -> LockedBoard<'_> {
        let mut stream = desk.stream.lock();
        let stream = stream.as_mut().expect("a stream is opened before it is saved");
        let capture = match if at_once { Ok(true) } else { stream.clean(CLEANED_AT_ONCE) } {
            Ok(false) => return self.board(),
            cleaned => cleaned.and_then(|_| stream.capture()),
        };
        let save = match capture {
            Ok(capture) if capture.is_large() => {
                self.board().captured(id);
                let workers = self.clone();
                let copy = move || {
                    let save = capture.finish();
                    workers.board().saved(id, save);
                };
                let Err(error) = spawn_blocking("save", copy) else { return self.board() };
                Err(error)
            }
            capture => capture.and_then(Capture::finish),
        };
        let mut board = self.board();
        board.saved(id, save);
        board
    }
}

fn standing(stream: &mut Stream) -> Standing {
    let dataflow = stream.dataflow();
    let (deadline, cached_bytes) =
        dataflow.map_or((None, 0), |dataflow| (dataflow.next_deadline(), dataflow.cached_bytes()));
    Standing {
        version: Arc::new(stream.version().clone()),
        deadline,
        cursors: stream.position().inputs.iter().map(|input| input.end).collect(),
        cached_bytes: cached_bytes as u64,
        plan: stream.plan(),
        is_provisional: stream.is_provisional(),
        fault: stream.fault(),
    }
}
