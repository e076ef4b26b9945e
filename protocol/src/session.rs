//! The seam between the wire and the database. A connection has a thread to itself, so nothing here need be `Send`,
//! and an implementation may compute or touch the disk without yielding.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use freshet_types::copy::CopyOptions;
use freshet_types::{Context, Error, Field, Interrupt, Notices, Result, Type, Value};

use freshet_formats::CopiedRows;

/// What a client says when it connects.
#[derive(Clone, Debug)]
pub struct Startup {
    pub user: String,
    pub database: String,
    /// The other start-up parameters, with those inside `options` unpacked.
    pub parameters: Vec<(String, String)>,
    pub peer: Peer,
}

/// The other end of a connection.
#[derive(Clone, Copy, Debug)]
pub struct Peer {
    pub address: SocketAddr,
    /// Open for as long as the session is. It lets another thread see a hang-up while this one computes.
    pub socket: std::os::fd::RawFd,
}

pub enum Credential {
    Trust,
    /// A verifier in PostgreSQL's `SCRAM-SHA-256$...` form. `None` goes through the exchange and then fails, so that
    /// a client cannot tell which users exist.
    Scram(Option<String>),
}

pub trait Database: Send + Sync + 'static {
    type Session: Session;

    fn credential(&self, user: &str) -> Credential;

    /// Called once the client is authenticated. Dropping the session rolls back its transaction.
    fn connect(&self, startup: Startup) -> Result<Self::Session>;

    /// A CancelRequest.
    fn cancel(&self, pid: i32, secret: i32);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TransactionStatus {
    Idle,
    InTransaction,
    Failed,
}

/// `freshet.push_format`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PushFormat {
    #[default]
    Auto,
    Rows,
    Copy,
}

#[derive(Clone, Debug)]
pub struct Description {
    pub parameters: Vec<Type>,
    pub result: ResultShape,
}

#[derive(Clone, Debug)]
pub enum ResultShape {
    NoRows,
    Rows(Arc<[Field]>),
    /// FETCH: the columns of this cursor.
    Cursor(String),
}

/// A statement that Parse or PREPARE has named.
pub struct Named<P> {
    /// `None` if the text held no statement.
    pub prepared: Option<Rc<P>>,
    pub description: Description,
}

/// The statements of a text, each parsed when it is asked for.
pub type Statements<'a, S> = Box<dyn Iterator<Item = Result<S>> + 'a>;

/// The protocol never drops a future of this trait: if the client leaves, it raises the interrupt and waits.
#[async_trait(?Send)]
pub trait Session {
    type Statement;
    type Prepared;

    /// The process id and secret of BackendKeyData.
    fn key(&self) -> (i32, i32);

    fn interrupt(&self) -> Arc<Interrupt>;

    fn notices(&self) -> Notices;

    /// `None` unless it has listened to a channel.
    fn mailbox(&self) -> Option<Arc<crate::mailbox::Mailbox>> {
        None
    }

    /// The settings by which values are read and printed now.
    fn context(&self) -> Context;

    /// The ParameterStatus messages that are due: all at first, then those that changed.
    fn changed_parameters(&mut self) -> Vec<(String, String)>;

    fn application_name(&self) -> String;

    fn push_format(&self) -> PushFormat;

    fn status(&self) -> TransactionStatus;

    /// Changes whenever a transaction ends. Portals that were opened under another number are dropped.
    fn transaction_number(&self) -> u64;

    /// How many savepoints it has ever made.
    fn savepoint_count(&self) -> u64 {
        0
    }

    /// After ROLLBACK TO, once: what that count was when the savepoint had been made.
    fn take_rollback(&mut self) -> Option<u64> {
        None
    }

    /// Fails if any of the statements has a mistake of syntax.
    fn parse<'a>(&mut self, sql: &'a str) -> Result<Statements<'a, Self::Statement>>;

    /// The prepared statements, which the protocol and SQL share. The unnamed one has the empty name.
    fn named(&mut self) -> &mut HashMap<String, Named<Self::Prepared>>;

    /// A type of `None` is inferred.
    fn prepare(&mut self, statement: Self::Statement, types: &[Option<Type>]) -> Result<(Self::Prepared, Description)>;

    /// `is_alone` is false if other statements came in the same Query message.
    async fn execute(&mut self, prepared: &Rc<Self::Prepared>, values: Vec<Value>, is_alone: bool) -> Result<Response>;

    /// Takes rows of the running COPY FROM.
    async fn copy_rows(&mut self, rows: CopiedRows) -> Result<()>;

    /// Ends the running COPY FROM, and gives the number of rows stored.
    async fn copy_done(&mut self) -> Result<u64>;

    /// Called for every error that the client is sent, wherever it arose: fails or rolls back the transaction.
    fn fail(&mut self, error: &Error);

    /// Commits the implicit transaction, if there is one. Called at Sync, and before the last CommandComplete of a
    /// Query message.
    async fn finish(&mut self) -> Result<()>;

    /// Called when the connection starts, and stops, working on the client's behalf: around each statement of a Query
    /// message and each Execute, the sending of rows included. The statement timeout runs in between.
    fn set_busy(&mut self, is_busy: bool);
}

pub enum Response {
    /// The command tag.
    Done(String),
    Rows(Rows),
    CopyIn {
        relation: String,
        fields: Arc<[Field]>,
        options: CopyOptions,
    },
    CopyOut {
        rows: Rows,
        options: CopyOptions,
    },
    /// `with_hold` keeps it after its transaction commits.
    Declare {
        name: String,
        rows: Rows,
        is_binary: bool,
        with_hold: bool,
    },
    /// A `count` of `None` is ALL. MOVE discards the rows.
    Fetch {
        name: String,
        count: Option<u64>,
        timeout: Option<Duration>,
        is_move: bool,
    },
    /// `None` is ALL.
    Close(Option<String>),
    /// DISCARD ALL: forgets every portal.
    DiscardAll,
}

pub struct Rows {
    pub fields: Arc<[Field]>,
    pub source: Box<dyn RowSource>,
    pub flow: Flow,
    /// The command tag, which the number of rows completes: `SELECT`, `INSERT 0`, ... `SHOW` and `EXPLAIN` take none.
    pub tag: &'static str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Pull,
    /// A push query that ends by itself, by LIMIT or `timeout`.
    Push,
    EndlessPush,
}

#[async_trait(?Send)]
pub trait RowSource {
    /// The next rows, or `None` at the end. An empty batch means that notices are waiting.
    ///
    /// Dropping the future loses nothing, so the caller may race it against a timeout, the socket and the interrupt.
    /// A push query's rows must be flushed whenever this would wait.
    async fn next(&mut self) -> Result<Option<RecordBatch>>;
}
