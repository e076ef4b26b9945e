//! What all connectors share: retrying, showing their status, skipping records, and committing their position.

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use freshet_catalog::{Object, OnError, Publisher, Subscription, SubscriptionOptions};
use freshet_storage::Op;
use freshet_txn::{Key, Mode};
use freshet_types::{Error, Micros, Oid, Result, bail};
use futures::FutureExt;

use crate::backend::Backend;
use crate::consumers::ConsumerState;
use crate::database::Database;
use crate::skipped::Skipped;
use crate::subscription::{ends, registers};
use crate::transaction::SessionTransaction;

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// An attempt that fails on its data waits as long as it worked in vain, up to this.
const LONGEST_REST: Duration = Duration::from_secs(300);

/// How much of a record an error shows, in bytes.
const SHOWN_BYTES: usize = 500;

/// A position, and two more numbers whose meaning depends on the kind of connector.
pub(super) type Counters = [Option<i64>; 3];

/// What a connector must start again for when it changes. It keeps its list of tables itself.
pub(super) fn terms(object: &Object) -> Option<(Subscription, Oid)> {
    let mut subscription = object.subscription().filter(|own| own.is_connector() && own.is_enabled)?.clone();
    if let Publisher::Postgres(upstream) = &mut subscription.source {
        upstream.tables.clear();
    }
    Some((subscription, object.owner))
}

pub(super) fn is_data_error(error: &Error) -> bool {
    error.state.is_caused_by_data() || error.state.as_str().starts_with("23")
}

pub(super) fn clipped(record: &str) -> String {
    let end = record.floor_char_boundary(SHOWN_BYTES);
    format!("{}{}", &record[..end], if end < record.len() { "..." } else { "" })
}

/// One connector, from its start until it is altered or dropped.
pub(super) struct Run {
    pub database: Arc<Database>,
    pub backend: Arc<Backend>,
    pub object: Arc<Object>,
    pub options: SubscriptionOptions,
    /// What the other side knows it by.
    pub name: String,
    /// The position at which it last failed on a record. Up to there each commit is taken alone, so that all before the
    /// culprit get through.
    pub careful_until: Cell<u64>,
    /// The latest form of the object that is known to have the same terms.
    checked: RefCell<Arc<Object>>,
    pause: Cell<Duration>,
    last_success: Cell<Instant>,
    /// Since the last commit.
    skipped: RefCell<Skipped>,
    /// How many have been skipped since the last success, and why the last was.
    skip_count: Cell<Option<(u64, String)>>,
}

impl Run {
    pub fn new(database: Arc<Database>, backend: Arc<Backend>, object: Arc<Object>) -> Self {
        Self {
            name: ends::name(&database, object.id),
            options: object.subscription().map(|own| own.options.clone()).unwrap_or_default(),
            checked: RefCell::new(object.clone()),
            careful_until: Cell::new(0),
            pause: Cell::new(FIRST_PAUSE),
            last_success: Cell::new(Instant::now()),
            skipped: RefCell::default(),
            skip_count: Cell::default(),
            database,
            backend,
            object,
        }
    }

    /// Calls `work` again after each failure, until the backend is terminated.
    pub async fn repeat(&self, work: impl AsyncFn(&Self) -> Result<Infallible>) {
        let attempt = async || {
            // A statement that is altering the connector goes first.
            let mut waiting = SessionTransaction::begin(&self.database, &self.backend);
            waiting.lock(&[Key::object(self.object.id)], Mode::Shared, "subscription").await?;
            drop(waiting);
            self.current()?;
            self.last_success.set(Instant::now());
            work(self).await
        };
        let attempts = async {
            let _turn = self.database.consumers.take_turn(self.object.id).await;
            self.update(|state| (state.error, state.phase, state.is_connected) = (None, None, false));
            while !self.database.is_stopping() {
                let outcome = AssertUnwindSafe(attempt()).catch_unwind().await;
                let Err(error) =
                    outcome.unwrap_or_else(|_| Err(Error::internal("a panic, which the server's log describes")));
                if self.current().is_err() || self.database.is_stopping() {
                    std::future::pending::<()>().await;
                }
                self.skipped.take();
                self.skip_count.take();
                let rest = if is_data_error(&error) {
                    self.last_success.get().elapsed().min(LONGEST_REST)
                } else {
                    Duration::ZERO
                };
                self.back_off(error, rest).await;
            }
        };
        tokio::select! { biased; _ = self.backend.interrupt.raised() => {}, () = attempts => {} }
    }

    /// Shows a failure, and waits at least `least`: longer each time, until something succeeds.
    pub async fn back_off(&self, error: Error, least: Duration) {
        self.update(|state| {
            (state.is_connected, state.phase, state.behind) = (false, None, None);
            state.fail(&self.object.name, error);
        });
        let pause = self.pause.replace((self.pause.get() * 2).min(LONGEST_PAUSE));
        tokio::time::sleep(pause.max(least)).await;
    }

    pub fn update(&self, change: impl FnOnce(&mut ConsumerState)) {
        self.database.consumers.update(self.object.id, change);
    }

    /// Says what it is doing before its steady work. An error that trying again may not mend stays until a success.
    pub fn show(&self, phase: String) {
        self.update(|state| {
            state.error.take_if(|error| !is_data_error(error));
            (state.phase, state.is_connected) = (Some(phase), true);
        });
    }

    /// It has moved `changes`, or found that there are none. The last was first committed at `committed_at`.
    pub fn succeed(&self, changes: u64, committed_at: Option<Micros>) {
        self.pause.set(FIRST_PAUSE);
        self.last_success.set(Instant::now());
        self.update(|state| {
            if let Some((count, message)) = self.skip_count.take() {
                (state.failed, state.last_error) = (state.failed + count, Some(message));
            }
            (state.error, state.phase, state.is_connected) = (None, None, true);
            state.count(changes, committed_at);
        });
    }

    pub fn skips(&self) -> bool {
        self.options.on_error == OnError::Skip
    }

    /// Passes over a record that is to blame for `error`, if the connector skips those. If not, the error names it.
    pub fn skip(&self, mut error: Error, record: &str) -> Result<()> {
        if !is_data_error(&error) {
            return Err(error);
        }
        error.message = clipped(&error.message);
        if !self.skips() {
            error.message = format!("{error}, in {}", clipped(record));
            let is_source = self.object.subscription().is_some_and(|own| own.intake().is_some());
            let remedy = match is_source {
                true => "alter the target so that it takes the record",
                false => "mend the row where it comes from and RESTART FROM SNAPSHOT",
            };
            let own = error.hint.take().filter(|_| is_source).map(|hint| hint + " ").unwrap_or_default();
            return Err(error.with_hint(format!("{own}Set on_error = 'skip', or {remedy}.")));
        }
        self.skipped.borrow_mut().add(&error, &clipped(record));
        self.skip_count.set(Some((self.skip_count.take().map_or(1, |(count, _)| count + 1), error.message.clone())));
        Ok(())
    }

    /// The object as it is committed now. Fails if it has been dropped, or has other terms.
    pub fn current(&self) -> Result<Arc<Object>> {
        let mut checked = self.checked.borrow_mut();
        match self.database.now()?.1.get(self.object.id) {
            Some(now) if Arc::ptr_eq(now, &checked) || terms(now) == terms(&checked) => *checked = now.clone(),
            _ => bail!(OBJECT_NOT_IN_PREREQUISITE_STATE, "the subscription has been changed"),
        }
        Ok(checked.clone())
    }

    pub fn counters(&self) -> Counters {
        let world = self.database.sequencer.world();
        registers(self.object.id).map(|id| world.registers.get(&id).copied())
    }

    /// Has a transaction set the counters, and list what has been skipped, when it commits.
    pub fn record(&self, work: &mut SessionTransaction, counters: Counters) -> Result<()> {
        // Whoever holds it may be waiting for the tables that this transaction has.
        if work.transaction.try_lock(&[Key::object(self.object.id)], Mode::Shared) == 0 {
            bail!(LOCK_NOT_AVAILABLE, "the subscription is being changed");
        }
        self.current()?;
        for ((id, value), stored) in registers(self.object.id).into_iter().zip(counters).zip(self.counters()) {
            if value != stored {
                work.transaction.push(id, Op::Register(value));
            }
        }
        self.skipped.take().store(&self.database, &mut work.transaction, self.object.id)
    }
}
