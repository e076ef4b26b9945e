//! Fills a new dataflow for the statement that makes it, on a thread of its own. It can be cancelled and holds up no
//! other stream, and the session is free to tell its client how far it has got.

use std::sync::Arc;
use std::time::{Duration, Instant};

use freshet_catalog::Derived;
use freshet_engine::{Definition, Moment, SeenBy, Stream};
use freshet_storage::{IndexSpec, Slot, Storage};
use freshet_types::{Error, Micros, Oid, Result, bail};
use tokio::sync::oneshot;

use super::{precautions, waiting};
use crate::backfills::Filling;
use crate::caller::Caller;
use freshet_engine::threads::spawn_blocking;

/// A backfill goes on privately until it is this close to the latest commit, so that attaching it holds up nobody.
const CLOSE_ENOUGH: Duration = Duration::from_millis(20);

/// Or for this many rounds, if writers keep ahead of it.
const MOST_ROUNDS: usize = 8;

/// The client hears of its progress after the first of these, and then at doubling intervals up to the second.
const NOTICE_INTERVALS: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(30)];

const CANCEL_POLL: Duration = Duration::from_millis(50);

/// A stream with no rows and no dataflow yet.
pub fn unfilled(caller: &Caller, id: Oid, derived: &Derived, keeps_history: bool) -> Result<Stream> {
    let (relation, storage) = (caller.catalog.relation(id)?, &caller.database.sequencer.storage);
    let mut version = storage.derived_relation(id, relation.slots.iter().copied().map(Slot::from).collect());
    version.layout_mut().compression = relation.options.compression;
    let key = caller.catalog.indexes(id).find(|(_, index)| index.is_implicit);
    let key = key.map(|(object, index)| IndexSpec::plain(object.id, index.slots.clone()));
    let (key_index, relations) =
        (key.as_ref().map(|key| key.id), SeenBy(&caller.catalog, caller.catalog.object(id)?.owner));
    let definition = Definition::new(&relations, derived, key_index, relation.append_only, keeps_history)?;
    let definition = definition.on_cluster(relation.options.cluster.clone());
    Stream::unfilled(version, definition, key, storage, caller.database.clusters.clone())
}

pub struct Backfill<'a> {
    caller: &'a Caller,
    derived: &'a Derived,
    filling: Arc<Filling>,
    next_notice: Instant,
    notice_interval: Duration,
}

impl<'a> Backfill<'a> {
    pub fn new(caller: &'a Caller, id: Oid, derived: &'a Derived) -> Result<Self> {
        let filling = caller.database.backfills.add(caller.catalog.object(id)?.clone());
        let notice_interval = NOTICE_INTERVALS[0];
        Ok(Self { caller, derived, filling, next_notice: Instant::now() + notice_interval, notice_interval })
    }

    /// Gives a stream that is ready to be attached, or to take over.
    pub async fn run(mut self, keeps_history: bool) -> Result<Stream> {
        let stream = unfilled(self.caller, self.filling.stream.id, self.derived, keeps_history)?;
        // This keeps a table's history until the backfill has read it.
        let _reader = self.caller.backend.add_reader(stream.inputs().to_vec(), None);
        let closed_until = if keeps_history { Some(self.predecessor_closed_until().await?) } else { None };
        let (mut started, progress) = (Instant::now(), self.filling.progress.clone());
        let fill = move |stream: &mut Stream, storage: &Storage, now: &Moment| match closed_until {
            Some(closed_until) => stream.backfill_after(closed_until, storage, now, &progress),
            None => stream.backfill(storage, now, &progress),
        };
        let mut stream = self.at_latest(stream, fill).await?;
        for _ in 1..MOST_ROUNDS {
            if std::mem::replace(&mut started, Instant::now()).elapsed() < CLOSE_ENOUGH {
                break;
            }
            stream = self.at_latest(stream, |stream, _, now| stream.catch_up(now)).await?;
        }
        Ok(stream)
    }

    /// How far the running query has emitted its results, if it holds rows back.
    async fn predecessor_closed_until(&self) -> Result<Option<Micros>> {
        let (Caller { database, backend, .. }, id) = (self.caller, self.filling.stream.id);
        precautions::check_no_failing_row(self.caller, id).await?;
        loop {
            let look = |dataflow: &mut freshet_dataflow::Dataflow| Some(dataflow.closer()?.closed_until());
            match database.engine.inspect(id, Instant::now() + CANCEL_POLL, look) {
                Ok(Some(closed_until)) => return Ok(closed_until),
                Ok(None) => {
                    bail!(OBJECT_NOT_IN_PREREQUISITE_STATE, "a stream that has stopped cannot keep its history")
                }
                Err(_) => backend.interrupt.check()?,
            }
        }
    }

    /// Runs `work` at the latest commit, once the stream's inputs have reached it.
    async fn at_latest(
        &mut self,
        mut stream: Stream,
        work: impl FnOnce(&mut Stream, &Storage, &Moment) -> Result<()> + Send + 'static,
    ) -> Result<Stream> {
        let Caller { catalog, database, backend, .. } = self.caller;
        let ((time, holds), world) = (database.sequencer.clock(), database.sequencer.world());
        waiting::catch_up(self.caller, &world, &self.derived.plan.inputs).await?;
        let (catalog, storage, interrupt) =
            (catalog.clone(), database.sequencer.storage.clone(), backend.interrupt.clone());
        let (done, mut outcome) = oneshot::channel();
        spawn_blocking("backfill", move || {
            let moment = Moment { world: &world, catalog: &catalog, time, holds: &holds, interrupt: &interrupt };
            done.send(work(&mut stream, &storage, &moment).map(|()| stream)).ok();
        })?;
        loop {
            match tokio::time::timeout_at(self.next_notice.into(), &mut outcome).await {
                Ok(outcome) => {
                    return outcome.map_err(|_| Error::internal("a panic, which the server's log describes"))?;
                }
                Err(_) => self.tell_progress(),
            }
        }
    }

    fn tell_progress(&mut self) {
        let (backend, (read, total)) = (&self.caller.backend, self.filling.rows());
        let (name, percent) = (&self.filling.stream.name, (self.filling.fraction() * 100.0).floor());
        backend.tell_now(format!("filling stream \"{name}\": {read} of {total} rows read ({percent}%)"));
        self.next_notice = Instant::now() + self.notice_interval;
        self.notice_interval = NOTICE_INTERVALS[1].min(2 * self.notice_interval);
    }
}
