//! A sink's stream, read from its stored place.
//!
//! The sink's counters are the first change that it lacks, which keeps the stream's history; while it is sending the
//! rows, the first of those that it lacks; and a note of its own. Until it first runs, the second is where the stream ended
//! when the sink was made.

use std::sync::Arc;
use std::time::Duration;

use freshet_engine::{check_health, pause_over, resume_offset};
use freshet_storage::Version;
use freshet_txn::{Interest, Watch};
use freshet_types::{Error, Micros, Offset, Result};

use super::run::Run;
use crate::cursor::{Chunk, Cursor, Place};
use crate::database::LAST_BACKUP;
use crate::subscription::AT_SNAPSHOT;
use crate::subscription::ends::Sent;
use crate::transaction::SessionTransaction;

/// How long an idle sink goes without looking at its connection.
const IDLE_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Outflow<'a> {
    run: &'a Run,
    pub sent: Sent,
    pub cursor: Cursor,
    pub note: Option<i64>,
    /// The latest that [`refresh`](Self::refresh) has found.
    pub version: Arc<Version>,
    stream_name: String,
    watch: Watch,
}

async fn latest(run: &Run, sent: &Sent) -> Result<Arc<Version>> {
    let (world, catalog) = run.database.now()?;
    run.database.engine.catch_up(&world, &[sent.stream]).await?;
    check_health(&world, &catalog, sent.stream, run.object.owner)?;
    world.version(sent.stream).cloned().ok_or_else(|| Error::internal("a sink has no stream"))
}

impl<'a> Outflow<'a> {
    /// `first_note` is stored if it starts from a snapshot.
    pub async fn open(run: &'a Run, first_note: Option<i64>) -> Result<Self> {
        let catalog = run.database.now()?.1;
        let sent = Sent::of(&catalog, &run.object)?;
        let watch = run.database.sequencer.watch(vec![Interest::Object(sent.stream), Interest::Object(LAST_BACKUP)]);
        let (version, [change, row, note]) = (latest(run, &sent).await?, run.counters());
        let (place, note) = match change.unwrap_or(AT_SNAPSHOT) {
            AT_SNAPSHOT => {
                let is_kept =
                    |base: &Offset| *base <= version.next_offset() && resume_offset(&version, "", *base).is_ok();
                let as_made = row.map(|base| base as Offset).filter(is_kept).map(|base| Place { base, next: 0 });
                (as_made.unwrap_or(Place::before_rows(&version)), first_note)
            }
            base => (Place { base: base as Offset, next: row.unwrap_or(base) as Offset }, note),
        };
        let cursor = Cursor::new(place, sent.parts());
        let stream_name = catalog.name_of(sent.stream).to_owned();
        let mut outflow = Self { run, sent, cursor, note, version, stream_name, watch };
        outflow.store(place, note).map(|()| outflow)
    }

    /// Takes the stream's latest version, and gives whether that has anything more to send.
    pub async fn refresh(&mut self) -> Result<bool> {
        if pause_over(&self.run.database.sequencer.world(), self.sent.stream).is_none() {
            // The catalog comes first, so that the version has every column of it.
            let sent = Sent::of(&self.run.database.now()?.1, &self.run.object)?;
            self.version = latest(self.run, &sent).await?;
            if sent.parts() != self.sent.parts() {
                self.cursor = Cursor::new(self.cursor.place(), sent.parts());
            }
            self.sent = sent;
        }
        let next = self.cursor.place().next;
        Ok(next < self.version.next_offset()
            && (self.cursor.place().is_in_rows() || self.version.changes_from(next) > 0))
    }

    /// Waits until there may be more, or for a while.
    pub async fn idle(&self) {
        self.run.succeed(0, None);
        tokio::time::timeout(IDLE_INTERVAL, self.watch.changed()).await.ok();
    }

    pub fn read(&mut self, most: usize, until: Offset) -> Result<Option<Chunk>> {
        self.run.backend.interrupt.check()?;
        self.cursor.read(&self.version, &self.stream_name, most, until)
    }

    /// When the change before `next` was committed, if it is still kept.
    pub fn time_before(&self, next: Offset) -> Result<Option<Micros>> {
        let last = next.checked_sub(1).filter(|last| *last >= self.version.kept_from());
        Ok(last.map(|last| self.version.stamp(last)).transpose()?.flatten().map(|stamp| stamp.time))
    }

    /// Durably says that the other side has all before `place`. Whatever has been read is then durable too.
    pub fn store(&mut self, place: Place, note: Option<i64>) -> Result<()> {
        let mut work = SessionTransaction::begin(&self.run.database, &self.run.backend);
        self.run
            .record(&mut work, [Some(place.change() as i64), place.is_in_rows().then_some(place.next as i64), note])?;
        work.transaction.commit()?;
        self.note = note;
        self.run.database.sequencer.sync()
    }
}
