//! A sequencer in a group: taking the primary's epochs, and becoming the primary or ceasing to be.
//!
//! Readers see only committed epochs. So a record is first *staged*, which puts it in the log and no further, and is
//! published once the primary says that the whole in-sync set has it. A staged record may be replaced by a later primary's.

use std::sync::atomic::Ordering::Release;

use freshet_storage::Record;
use freshet_types::{Error, Micros, Oid, Result};

use super::{Head, NO_TERM, Sequencer, not_primary, stop};
use crate::replicas::{LogEnd, Replicas, Term};

impl Sequencer {
    pub fn log_end(&self) -> LogEnd {
        let head = self.head.lock();
        LogEnd { applied: self.world().epoch, staged: head.staged.as_ref().map(|(record, _)| record.term) }
    }

    /// Logs and ships a new record. Any failure ends the term, since the next record could contradict this one.
    pub(super) fn replicate(
        &self,
        head: &mut Head,
        replicas: &dyn Replicas,
        record: &Record,
        bytes: &[u8],
    ) -> Result<()> {
        let outcome = replicas.offer(record, bytes).map_err(|_| not_primary()).and_then(|()| {
            let logged = head.append(record, bytes, true);
            let is_logged = logged.is_ok();
            replicas
                .await_commit(record, logged)
                .inspect_err(|_| head.staged = is_logged.then(|| (record.clone(), bytes.len())))
        });
        outcome.inspect_err(|_| self.end_term(head))
    }

    fn end_term(&self, head: &mut Head) {
        head.term = NO_TERM;
        self.open_term.store(NO_TERM, Release);
        self.holds.borrow(Some(self.world().time), Vec::new());
        self.signals.documents_changed();
    }

    /// Takes no more commits, once the one under way has ended.
    pub fn stand_by(&self) {
        self.end_term(&mut self.head.lock());
        *self.trouble.lock() = None;
    }

    /// Logs the primary's record of the next epoch, in place of any that is staged.
    pub fn stage(&self, record: Record, bytes: &[u8], must_sync: bool) -> Result<()> {
        let mut head = self.head.lock();
        if head.term != NO_TERM || record.epoch != self.world().epoch.next() {
            return Err(Error::internal("a record does not follow the log"));
        }
        let staged = (|| {
            if head.staged.is_some() {
                head.log()?.take_back()?;
                let pins = head.staged.take().map(|(replaced, _)| replaced.pins());
                head.doubtful_files.extend(pins.into_iter().flatten());
            }
            head.append(&record, bytes, must_sync)
        })();
        *self.trouble.lock() = staged.clone().err();
        staged?;
        if let Some(replicas) = self.replicas.get() {
            replicas.remember(&record, bytes);
        }
        head.staged = Some((record, bytes.len()));
        Ok(())
    }

    /// Publishes the staged record, which has been committed.
    pub fn confirm(&self) {
        self.publish_staged(&mut self.head.lock()).unwrap_or_else(|error| stop(&error.message));
    }

    /// Takes the primary's [`clock`](Self::clock), as read before an epoch that has been published here.
    pub fn borrow_clock(&self, time: Micros, holds: Vec<(Oid, Micros)>) {
        self.holds.borrow(Some(time), holds);
    }

    /// Takes what is [submitted](Self::submit), as the primary. Nothing may be staged.
    pub fn begin_term(&self, term: Term) {
        let mut head = self.head.lock();
        assert!(head.staged.is_none(), "a primary has settled its log");
        self.holds.borrow(None, Vec::new());
        self.note_downtime(&mut head);
        head.term = term;
    }

    /// Takes transactions too, unless the term has ended.
    pub fn open_for_writes(&self) {
        let head = self.head.lock();
        self.open_term.store(head.term, Release);
        self.signals.documents_changed();
    }
}
