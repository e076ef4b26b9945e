//! One client's session: its statements, and the transaction that they run in.
//!
//! Every statement runs in a transaction. Outside a block it is implicit, and commits when the protocol says that the
//! client's batch of statements has ended.

mod backfill;
mod command;
mod connect;
mod control;
mod copies;
mod copy_in;
mod data;
mod define;
mod derived;
mod effects;
mod explain;
mod group;
mod precautions;
mod prepared;
mod temporary;
mod variables;
mod waiting;

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use async_trait::async_trait;
use freshet_formats::CopiedRows;
use freshet_planner::command::Command;
use freshet_planner::statement::{Script, Statement, StatementKind};
use freshet_protocol::{
    Description, Mailbox, Named, PushFormat, Response, Session as _, Statements, TransactionStatus,
};
use freshet_state::memory::Reservation;
use freshet_types::{Context, Error, Interrupt, Notices, Result, Type, Value, bail, error, time};
use tracing::Instrument;

pub use self::connect::{Connector, local_session};
pub use self::temporary::discarding;

use self::control::Open;
use self::prepared::Prepared;
use crate::alarms::Alarm;
use crate::backend::Backend;
use crate::caller::Caller;
use crate::database::Database;
use crate::settings::Settings;
use crate::transaction::SessionTransaction;
use crate::write::Copy;

/// Of `--max-connections`, so that an operator can get in when an application has taken all that it can.
const SUPERUSER_CONNECTIONS: usize = 3;

pub struct Session {
    database: Arc<Database>,
    backend: Arc<Backend>,
    open: Option<Open>,
    transaction_number: u64,
    savepoint_count: u64,
    /// The savepoint of a ROLLBACK TO whose portals are still to be dropped.
    rolled_back_to: Option<u64>,
    named: HashMap<String, Named<Prepared>>,
    /// For the last text that was parsed, if it was long.
    parse_memory: Option<Reservation>,
    copy: Option<Copy>,
    /// The settings that the client was last told of.
    reported: Option<Settings>,
    timeout: Option<Alarm>,
    /// Whether it may have temporary objects.
    has_temporary: bool,
}

impl Session {
    pub fn new(database: &Arc<Database>, backend: Arc<Backend>) -> Result<Self> {
        let most = database.config.max_connections;
        let limit = match backend.peer {
            None => usize::MAX,
            Some(_) if database.now()?.1.is_superuser(backend.user) => most,
            Some(_) => most - SUPERUSER_CONNECTIONS.min(most / 2),
        };
        database.backends.list(&backend, limit)?;
        Self::unlisted(database, backend)
    }

    /// One that `pg_stat_activity` does not show, and that nobody waits for to end.
    pub fn unlisted(database: &Arc<Database>, backend: Arc<Backend>) -> Result<Self> {
        let (database, named) = (database.clone(), HashMap::new());
        let session = Self {
            database,
            backend,
            open: None,
            transaction_number: 0,
            savepoint_count: 0,
            rolled_back_to: None,
            named,
            parse_memory: None,
            copy: None,
            reported: None,
            timeout: None,
            has_temporary: false,
        };
        session.become_user(session.backend.user, false)?;
        session.note_role();
        Ok(session)
    }

    /// Runs statements one by one, as psql would, and discards their rows. An error has the position of its cause.
    pub async fn run(&mut self, sql: &str) -> Result<()> {
        for statement in self.parse(sql)? {
            let statement = statement?;
            let start = statement.position;
            self.set_busy(true);
            let outcome = self.run_one(statement).await.inspect_err(|error| self.fail(error));
            self.set_busy(false);
            self.backend.notices.take();
            outcome.map_err(|error| error.clone().at(error.position.unwrap_or(0).max(start)))?;
        }
        if self.status() != TransactionStatus::Idle {
            bail!(ACTIVE_SQL_TRANSACTION, "the script ends inside a transaction");
        }
        Ok(())
    }

    async fn run_one(&mut self, statement: Statement) -> Result<()> {
        let prepared = Rc::new(self.prepare(statement, &[])?.0);
        match self.execute(&prepared, Vec::new(), true).await? {
            Response::Rows(rows) if rows.flow == freshet_protocol::Flow::EndlessPush => {
                return Err(Error::unsupported("an endless push query in a script"));
            }
            Response::Rows(mut rows) => while rows.source.next().await?.is_some() {},
            Response::Done(_) => {}
            _ => return Err(Error::unsupported("COPY or a cursor in a script")),
        }
        self.finish().await
    }

    /// The latest world and catalog, as this session sees them.
    pub fn caller(&self) -> Result<Arc<Caller>> {
        let (world, mut catalog) = self.database.now()?;
        if let Some(open) = &self.open {
            catalog = open.catalog(catalog);
        }
        let transaction = self.open.as_ref().map_or(0, |open| open.work.transaction.id());
        Ok(Caller::new(&self.database, &self.backend, world, catalog, transaction))
    }

    /// The running transaction, which is an implicit one if there was none.
    pub fn work(&mut self) -> &mut SessionTransaction {
        self.note_role();
        &mut self.open().work
    }

    /// Ends whatever is open, and keeps none of it.
    pub fn roll_back(&mut self) {
        self.copy = None;
        self.close();
    }

    /// Between transactions, a session follows its server as that becomes the primary or ceases to be.
    fn note_role(&self) {
        if self.database.group.is_some() && self.open.is_none() {
            let (is_standby, variables) = (!self.database.is_primary(), &mut *self.backend.variables.lock());
            variables.current.settings.set_standby(is_standby);
            variables.lasting.settings.set_standby(is_standby);
        }
    }

    fn settings<T>(&self, read: impl FnOnce(&Settings) -> T) -> T {
        read(&self.backend.variables.lock().current.settings)
    }

    fn refuse_if_failed(&self, statement: &Statement) -> Result<()> {
        use Command::{Commit, Rollback, RollbackTo};
        let ends_failure =
            matches!(statement.kind, StatementKind::Command(Commit { .. } | Rollback { .. } | RollbackTo(_)));
        if self.status() == TransactionStatus::Failed && !ends_failure {
            bail!(
                IN_FAILED_SQL_TRANSACTION,
                "current transaction is aborted, commands ignored until end of transaction block"
            );
        }
        Ok(())
    }

    fn running_copy(&mut self) -> Result<(&mut Copy, &mut Open)> {
        self.copy.as_mut().zip(self.open.as_mut()).ok_or_else(|| Error::internal("no COPY is running"))
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.close();
        if self.has_temporary && self.database.is_primary() {
            self.drop_temporary().unwrap_or_else(|error| tracing::warn!("could not drop temporary tables: {error}"));
        }
        self.database.advisory_locks.end_session(self.backend.pid);
        self.database.backends.remove(self.backend.pid);
    }
}

#[async_trait(?Send)]
impl freshet_protocol::Session for Session {
    type Statement = Statement;
    type Prepared = Prepared;

    fn key(&self) -> (i32, i32) {
        (self.backend.pid, self.backend.secret)
    }

    fn interrupt(&self) -> Arc<Interrupt> {
        self.backend.interrupt.clone()
    }

    fn notices(&self) -> Notices {
        self.backend.notices.clone()
    }

    fn mailbox(&self) -> Option<Arc<Mailbox>> {
        self.backend.channels.mailbox()
    }

    fn context(&self) -> Context {
        let now = self.backend.activity.lock().transaction_start;
        self.caller().map(|caller| caller.context(now)).unwrap_or_default()
    }

    fn changed_parameters(&mut self) -> Vec<(String, String)> {
        let settings = self.settings(Settings::clone);
        let changes = settings.changes_since(self.reported.as_ref());
        self.reported = Some(settings);
        changes
    }

    fn application_name(&self) -> String {
        self.settings(|settings| settings.application_name().to_owned())
    }

    fn push_format(&self) -> PushFormat {
        self.settings(Settings::push_format)
    }

    fn status(&self) -> TransactionStatus {
        self.open.as_ref().map_or(TransactionStatus::Idle, Open::status)
    }

    fn transaction_number(&self) -> u64 {
        self.transaction_number
    }

    fn savepoint_count(&self) -> u64 {
        self.savepoint_count
    }

    fn take_rollback(&mut self) -> Option<u64> {
        self.rolled_back_to.take()
    }

    fn parse<'a>(&mut self, sql: &'a str) -> Result<Statements<'a, Statement>> {
        let script = Script::new(sql);
        self.parse_memory = None;
        if script.is_short() {
            return Ok(Box::new(script.collect::<Result<Vec<_>>>()?.into_iter().map(Ok)));
        }
        self.parse_memory = Some(self.database.statement_memory.account().reserve(script.cost()).ok_or_else(|| {
            error!(OUT_OF_MEMORY, "out of memory")
                .with_detail("The statement is too long to plan within --memory-limit.")
                .with_hint("Send the rows with COPY, a list as an array parameter, or the work as several statements.")
        })?);
        let mut checked = script.peekable();
        let first = checked.next().transpose()?;
        if checked.peek().is_none() {
            return Ok(Box::new(first.into_iter().map(Ok)));
        }
        // Nothing runs unless all of it parses, and only one statement's tree is held at a time.
        checked.try_for_each(|statement| statement.map(drop))?;
        Ok(Box::new(Script::new(sql)))
    }

    fn named(&mut self) -> &mut HashMap<String, Named<Prepared>> {
        &mut self.named
    }

    fn prepare(&mut self, statement: Statement, types: &[Option<Type>]) -> Result<(Prepared, Description)> {
        self.refuse_if_failed(&statement)?;
        self.note_role();
        let prepared = Prepared::new(statement, types);
        let description = self.describe(&prepared)?;
        Ok((prepared, description))
    }

    async fn execute(&mut self, prepared: &Rc<Prepared>, values: Vec<Value>, is_alone: bool) -> Result<Response> {
        self.refuse_if_failed(&prepared.statement)?;
        self.note_role();
        self.backend.activity.lock().query = Some(prepared.shown.clone());
        if !is_alone && self.open.as_ref().is_none_or(|open| !open.is_block()) {
            self.expect_writes();
        }
        let span = tracing::debug_span!("statement", pid = self.backend.pid);
        let response = match &prepared.statement.kind {
            StatementKind::Data(_) => self.execute_data(prepared, &values).instrument(span).await,
            StatementKind::Command(command) => {
                self.execute_command(command, prepared, &values, is_alone).instrument(span).await
            }
        };
        self.backend.notices.retain(|severity| self.settings(|settings| settings.wants(severity)));
        response
    }

    async fn copy_rows(&mut self, rows: CopiedRows) -> Result<()> {
        let (copy, open) = self.running_copy()?;
        copy.write(&mut open.work, &rows).await
    }

    async fn copy_done(&mut self) -> Result<u64> {
        let copy = self.copy.take().ok_or_else(|| Error::internal("no COPY is running"))?;
        copy.finish(&mut self.open().work).await
    }

    fn fail(&mut self, _: &Error) {
        (self.copy, self.parse_memory) = (None, None);
        self.abort();
    }

    async fn finish(&mut self) -> Result<()> {
        self.parse_memory = None;
        if self.status() == TransactionStatus::Idle { self.commit().await } else { Ok(()) }
    }

    fn set_busy(&mut self, is_busy: bool) {
        let (now, status) = (time::now(), self.status());
        let mut activity = self.backend.activity.lock();
        activity.state = match status {
            _ if is_busy => "active",
            TransactionStatus::Idle => "idle",
            TransactionStatus::InTransaction => "idle in transaction",
            TransactionStatus::Failed => "idle in transaction (aborted)",
        };
        activity.state_change = now;
        activity.query_start = if is_busy { Some(now) } else { activity.query_start };
        drop(activity);
        self.timeout = None;
        let limit = match status {
            _ if is_busy => self.settings(Settings::statement_timeout),
            TransactionStatus::Idle => None,
            _ => self.settings(Settings::idle_in_transaction_session_timeout),
        };
        self.timeout = limit.map(|limit| {
            let interrupt = self.backend.interrupt.clone();
            self.database.alarms.set(self.backend.pid, limit, move || match is_busy {
                true => interrupt.cancel(error!(QUERY_CANCELED, "canceling statement due to statement timeout")),
                false => interrupt.terminate(error!(
                    IDLE_IN_TRANSACTION_TIMEOUT,
                    "terminating connection due to idle-in-transaction timeout"
                )),
            })
        });
    }
}
