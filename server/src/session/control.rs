//! Beginning and ending transactions, and savepoints.

use std::cell::RefCell;
use std::sync::Arc;

use freshet_planner::command::{Isolation, TransactionModes};
use freshet_protocol::{Response, TransactionStatus};
use freshet_storage::{Durability, Op};
use freshet_txn::World;
use freshet_types::{Error, Oid, Result, Severity, bail, error};

use super::Session;
use super::precautions::{self, Precaution};
use crate::backend::Variables;
use crate::sequences;
use crate::transaction::SessionTransaction;
use crate::write::Integrity;
use freshet_catalog::{Catalog, Edit, Object, Timing};
use freshet_planner::catalog::Name;

/// What a rollback must take back, of the things that a transaction does outside its own writes.
pub(super) enum Undo {
    /// A derived stream is kept current from its CREATE on.
    Detach(Oid),
    /// PAUSE and RESUME act at once.
    SetPaused(Oid, bool),
    Restart(Oid, Option<sequences::Restart>),
}

pub(super) struct Open {
    pub work: SessionTransaction,
    /// Whether BEGIN opened it.
    is_block: bool,
    is_failed: bool,
    /// Whether a statement has read or written, after which the isolation level is fixed.
    has_queried: bool,
    edits: Vec<Edit>,
    /// The last committed catalog that was asked for, and the same with `edits`.
    edited: RefCell<Option<(Arc<Catalog>, Arc<Catalog>)>>,
    pub undo: Vec<Undo>,
    /// The connectors that it has dropped, unless a savepoint has taken that back.
    pub dropped: Vec<Arc<Object>>,
    /// Whether the log alone could not bring back what the transaction has made.
    pub needs_checkpoint: bool,
    /// For the streams that it replaces.
    pub precautions: Vec<(Oid, Precaution)>,
    variables: Variables,
    savepoints: Vec<Savepoint>,
}

struct Savepoint {
    name: String,
    /// Counts the session's savepoints.
    number: u64,
    writes: freshet_txn::Savepoint,
    edits: usize,
    undo: usize,
    timings: usize,
    signals: usize,
    variables: Variables,
}

impl Open {
    pub fn status(&self) -> TransactionStatus {
        match (self.is_failed, self.is_block) {
            (true, _) => TransactionStatus::Failed,
            (false, true) => TransactionStatus::InTransaction,
            (false, false) => TransactionStatus::Idle,
        }
    }

    pub fn is_block(&self) -> bool {
        self.is_block
    }

    pub fn catalog(&self, committed: Arc<Catalog>) -> Arc<Catalog> {
        if self.edits.is_empty() {
            return committed;
        }
        let mut edited = self.edited.borrow_mut();
        edited.take_if(|(base, _)| !Arc::ptr_eq(base, &committed));
        edited.get_or_insert_with(|| (committed.clone(), Arc::new(committed.apply(&self.edits)))).1.clone()
    }

    pub fn edit(&mut self, edits: Vec<Edit>) -> Result<()> {
        for edit in &edits {
            let (id, op) = freshet_catalog::documents::op(edit)?;
            self.work.transaction.push(id, op);
        }
        if let Some((_, catalog)) = self.edited.get_mut() {
            *catalog = Arc::new(catalog.apply(&edits));
        }
        self.edits.extend(edits);
        self.publish_edits();
        Ok(())
    }

    fn read_from(&mut self, snapshot: Arc<World>) {
        self.work.backend.snapshots.lock().own = Some(snapshot.clone());
        self.work.snapshot = Some(snapshot);
    }

    fn publish_edits(&self) {
        // A change to an enum that others can see is published by its commit.
        let committed = self.work.database.sequencer.world();
        let own = self.edits.iter().filter(|edit| !committed.documents.contains_key(&edit.0));
        own.filter_map(|edit| edit.1.as_ref()).for_each(|object| object.publish_labels(true));
        let last = |id: Oid| self.edits.iter().rfind(|edit| edit.0 == id).is_some_and(|edit| edit.1.is_some());
        *self.work.backend.uncommitted.lock() = self.edits.iter().map(|edit| edit.0).filter(|id| last(*id)).collect();
    }

    fn undo_to(&mut self, kept: usize) {
        let database = &self.work.database;
        // In another term, the next primary has cleared up already.
        for undo in self.undo.drain(kept..).rev().filter(|_| self.work.transaction.may_write()) {
            let undone = match undo {
                Undo::Detach(stream) => database.sequencer.submit(vec![(stream, Op::Drop)], Durability::Async),
                Undo::SetPaused(stream, is_paused) => database.engine.set_paused(stream, is_paused),
                Undo::Restart(sequence, before) => {
                    self.work.backend.restarts.restore(sequence, before);
                    Ok(())
                }
            };
            // Start-up drops a stream that the catalog lacks.
            undone.unwrap_or_else(|error| tracing::warn!("could not undo part of a transaction: {error}"));
        }
    }

    fn roll_back_to(&mut self, at: usize) -> Result<()> {
        self.savepoints.truncate(at + 1);
        let savepoint = &self.savepoints[at];
        *self.work.backend.variables.lock() = savepoint.variables.clone();
        self.edits.truncate(savepoint.edits);
        self.work.duties.timings.truncate(savepoint.timings);
        self.work.backend.channels.keep_first(savepoint.signals);
        self.edited.take();
        self.publish_edits();
        self.undo_to(self.savepoints[at].undo);
        self.work.transaction.roll_back_to(&self.savepoints[at].writes)
    }

    fn savepoint(&self, name: &str) -> Result<usize> {
        let found = self.savepoints.iter().rposition(|savepoint| savepoint.name == name);
        found.ok_or_else(|| error!(INVALID_SAVEPOINT, "savepoint \"{name}\" does not exist"))
    }
}

fn done(tag: &str) -> Result<Response> {
    Ok(Response::Done(tag.to_owned()))
}

impl Session {
    /// The running transaction, which is an implicit one if there was none.
    pub(super) fn open(&mut self) -> &mut Open {
        self.open.get_or_insert_with(|| Open {
            work: SessionTransaction::begin(&self.database, &self.backend),
            is_block: false,
            is_failed: false,
            has_queried: false,
            edits: Vec::new(),
            edited: RefCell::default(),
            undo: Vec::new(),
            dropped: Vec::new(),
            needs_checkpoint: false,
            precautions: Vec::new(),
            variables: self.backend.variables.lock().clone(),
            savepoints: Vec::new(),
        })
    }

    /// Fixes `now()`, and under REPEATABLE READ the snapshot, for a statement that is about to read or write.
    pub(super) fn start_query(&mut self) -> freshet_types::Micros {
        let is_repeatable = self.settings(|settings| settings.isolation() == Isolation::RepeatableRead);
        let open = self.open();
        if !std::mem::replace(&mut open.has_queried, true) && is_repeatable {
            open.read_from(open.work.database.sequencer.world());
        }
        let start = open.work.transaction.start();
        self.backend.activity.lock().transaction_start = Some(start);
        start
    }

    pub(super) fn block(&mut self, statement: &str) -> Result<&mut Open> {
        let block = self.open.as_mut().filter(|open| open.is_block);
        block.ok_or_else(|| error!(NO_ACTIVE_SQL_TRANSACTION, "{statement} can only be used in transaction blocks"))
    }

    pub(super) fn refuse_in_block(&self, statement: &str, is_alone: bool) -> Result<()> {
        if !is_alone || self.open.as_ref().is_some_and(|open| open.is_block) {
            bail!(ACTIVE_SQL_TRANSACTION, "{statement} cannot run inside a transaction block");
        }
        Ok(())
    }

    pub(super) fn warn(&self, warning: Error) {
        self.backend.notices.push(Severity::Warning, warning);
    }

    pub(super) fn begin(&mut self, modes: TransactionModes, tag: &str) -> Result<Response> {
        if std::mem::replace(&mut self.open().is_block, true) {
            self.warn(error!(ACTIVE_SQL_TRANSACTION, "there is already a transaction in progress"));
        }
        self.set_transaction(modes)?;
        self.expect_writes();
        self.backend.activity.lock().transaction_start = Some(self.open().work.transaction.start());
        done(tag)
    }

    /// For a transaction that may go on to other statements: rows that it stamps with `now()` will not be late.
    pub(super) fn expect_writes(&mut self) {
        if !self.settings(|settings| settings.is_read_only()) {
            self.open().work.transaction.hold_all();
        }
    }

    pub(super) fn set_transaction(&mut self, modes: TransactionModes) -> Result<()> {
        let (isolation, is_read_only) = self.settings(|settings| (settings.isolation(), settings.is_read_only()));
        if self.open().has_queried && modes.isolation.is_some_and(|wanted| wanted != isolation) {
            bail!(ACTIVE_SQL_TRANSACTION, "SET TRANSACTION ISOLATION LEVEL must be called before any query");
        }
        if self.open().has_queried && is_read_only && modes.read_only == Some(false) {
            bail!(ACTIVE_SQL_TRANSACTION, "transaction read-write mode must be set before any query");
        }
        self.backend.variables.lock().current.settings.set_transaction(modes);
        Ok(())
    }

    pub(super) fn import_snapshot(&mut self, name: &str) -> Result<()> {
        if self.open().has_queried || !self.open().savepoints.is_empty() {
            bail!(ACTIVE_SQL_TRANSACTION, "SET TRANSACTION SNAPSHOT must be called before any query");
        }
        if self.settings(|settings| settings.isolation() != Isolation::RepeatableRead) {
            bail!(FEATURE_NOT_SUPPORTED, "a snapshot-importing transaction must have isolation level REPEATABLE READ");
        }
        let pid = name.split('-').next().and_then(|pid| i32::from_str_radix(pid, 16).ok());
        let exporter =
            pid.and_then(|pid| self.database.backends.get(pid)).filter(|own| own.database == self.backend.database);
        let Some(snapshot) = exporter.and_then(|exporter| exporter.snapshots.lock().exported.get(name).cloned()) else {
            bail!(INVALID_PARAMETER_VALUE, "invalid snapshot identifier: \"{name}\"");
        };
        self.open().read_from(snapshot);
        self.open().has_queried = true;
        Ok(())
    }

    /// COMMIT or ROLLBACK.
    pub(super) async fn end(&mut self, is_commit: bool, chain: bool) -> Result<Response> {
        let verb = if is_commit { "COMMIT" } else { "ROLLBACK" };
        match self.block(&format!("{verb} AND CHAIN")).map(drop) {
            Err(error) if chain => return Err(error),
            Err(_) => self.warn(error!(NO_ACTIVE_SQL_TRANSACTION, "there is no transaction in progress")),
            Ok(()) => {}
        }
        let modes = self.settings(|settings| TransactionModes {
            isolation: Some(settings.isolation()),
            read_only: Some(settings.is_read_only()),
        });
        let commits = is_commit && !self.open().is_failed;
        if commits {
            self.commit().await?
        } else {
            self.close()
        }
        let tag = if commits { "COMMIT" } else { "ROLLBACK" };
        if chain { self.begin(modes, tag) } else { done(tag) }
    }

    /// Checks what has been deferred for the foreign keys that `is_due`.
    pub(crate) async fn check_deferred(&mut self, is_due: impl Fn(Oid) -> bool) -> Result<()> {
        if self.open().work.duties.deferred.is_empty() {
            return Ok(());
        }
        let (caller, work) = (self.caller()?, &mut self.open().work);
        let context = caller.context(Some(work.transaction.start()));
        Box::pin(Integrity { catalog: &caller.catalog, context: &context }.check_deferred(work, is_due)).await
    }

    /// No `names` means all.
    pub(super) async fn set_constraints(&mut self, names: &[Name], is_deferred: bool) -> Result<()> {
        let (caller, mut keys) = (self.caller()?, Vec::from_iter(names.is_empty().then_some(None)));
        for name in names {
            let found = caller.catalog.foreign_keys_named(&caller.scope, name)?;
            if found.iter().any(|(_, key)| key.rules.timing == Timing::NotDeferrable) {
                bail!(WRONG_OBJECT_TYPE, "constraint \"{name}\" is not deferrable");
            }
            keys.extend(found.iter().map(|(object, _)| Some(object.id)));
        }
        self.open().work.duties.timings.extend(keys.iter().map(|key| (*key, is_deferred)));
        self.check_deferred(|key| !is_deferred && (names.is_empty() || keys.contains(&Some(key)))).await
    }

    pub(super) async fn commit(&mut self) -> Result<()> {
        if self.open.is_none() {
            return Ok(());
        }
        let mut outcome = self.check_deferred(|_| true).await;
        if outcome.is_ok() && self.has_temporary {
            outcome = Box::pin(self.end_temporary_tables()).await;
        }
        if outcome.is_ok() && self.open.as_ref().is_some_and(|open| !open.precautions.is_empty()) {
            outcome = Box::pin(async { precautions::take(&*self.caller()?, self.open()).await }).await;
        }
        let Some(open) = &mut self.open else { return outcome };
        if outcome.is_ok() && open.needs_checkpoint {
            outcome = self.backend.wait(("IO", "Checkpoint"), self.database.engine.checkpoint()).await.flatten();
        }
        if outcome.is_ok() {
            outcome = self.database.sequences.commit(&self.backend.restarts, &mut open.work.transaction);
        }
        if outcome.is_ok() {
            open.undo.clear();
            self.backend
                .cursors
                .lock()
                .values_mut()
                .filter(|held| held.with_hold)
                .for_each(|held| held.savepoints = None);
            self.database.backends.signal(&self.backend);
            let variables = self.backend.variables.lock();
            open.variables = Variables { current: variables.lasting.clone(), lasting: variables.lasting.clone() };
        }
        let dropped = std::mem::take(&mut open.dropped);
        self.close();
        for connector in dropped {
            if self.database.now()?.1.get(connector.id).is_none() {
                Box::pin(crate::subscription::ends::part(&self.database, &connector, &self.backend.notices)).await;
            }
        }
        outcome
    }

    /// Ends the transaction, taking back all that a commit has not made lasting.
    pub(super) fn close(&mut self) {
        let Some(mut open) = self.open.take() else { return };
        open.undo_to(0);
        self.backend.restarts.clear();
        self.backend.channels.keep_first(0);
        if !open.edits.is_empty() {
            self.backend.uncommitted.lock().clear();
        }
        drop(std::mem::take(&mut *self.backend.snapshots.lock()));
        open.variables.current.settings.end_transaction();
        open.variables.lasting.settings.end_transaction();
        *self.backend.variables.lock() = open.variables;
        self.backend.activity.lock().transaction_start = None;
        self.database.advisory_locks.end_transaction(self.backend.pid);
        self.backend.cursors.lock().retain(|_, cursor| cursor.savepoints.is_none());
        self.transaction_number += 1;
    }

    /// After an error: ends an implicit transaction, and leaves a block failed, holding only what a savepoint covers.
    pub(super) fn abort(&mut self) {
        let Some(open) = self.open.as_mut().filter(|open| open.is_block) else { return self.close() };
        open.work.duties.due.clear();
        if std::mem::replace(&mut open.is_failed, true) {
            return;
        }
        if open.savepoints.len().checked_sub(1).is_none_or(|last| open.roll_back_to(last).is_err()) {
            open.savepoints.clear();
            open.undo_to(0);
            open.work = SessionTransaction::begin(&self.database, &self.backend);
            self.database.advisory_locks.end_transaction(self.backend.pid);
        }
    }

    pub(super) fn savepoint(&mut self, name: &str) -> Result<Response> {
        let variables = self.backend.variables.lock().clone();
        self.savepoint_count += 1;
        let number = self.savepoint_count;
        let open = self.block("SAVEPOINT")?;
        let (writes, edits, undo) = (open.work.transaction.savepoint(), open.edits.len(), open.undo.len());
        let (timings, signals) = (open.work.duties.timings.len(), open.work.backend.channels.pending());
        open.savepoints.push(Savepoint {
            name: name.to_owned(),
            number,
            writes,
            edits,
            undo,
            timings,
            signals,
            variables,
        });
        done("SAVEPOINT")
    }

    pub(super) fn release(&mut self, name: &str) -> Result<Response> {
        let open = self.block("RELEASE SAVEPOINT")?;
        let at = open.savepoint(name)?;
        // READ ONLY, unlike other settings, does not outlast the savepoint under which it was set.
        let read_only = Some(open.savepoints[at].variables.current.settings.is_read_only());
        open.savepoints.truncate(at);
        self.backend.variables.lock().current.settings.set_transaction(TransactionModes { read_only, isolation: None });
        done("RELEASE")
    }

    pub(super) fn roll_back_to(&mut self, name: &str) -> Result<Response> {
        let open = self.block("ROLLBACK TO SAVEPOINT")?;
        let at = open.savepoint(name)?;
        open.roll_back_to(at)?;
        open.is_failed = false;
        let number = open.savepoints[at].number;
        self.backend.cursors.lock().retain(|_, cursor| cursor.savepoints.is_none_or(|count| count < number));
        self.rolled_back_to = Some(number);
        done("ROLLBACK")
    }
}
