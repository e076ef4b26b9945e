//! Every statement that is not a query or a write, and its parser.
//!
//! Parsing looks nothing up. A statement that PostgreSQL has and Freshet lacks is 0A000; anything else that cannot be
//! read is 42601.

mod access;
mod alter;
mod copy;
mod create;
mod definition;
mod function;
mod session;
mod statement;
mod subscription;
mod table;
#[cfg(test)]
mod tests;
mod user_type;
mod words;

use std::time::Duration;

pub use self::copy::{CopyCommand, CopySource};
pub use self::definition::*;
pub(crate) use self::statement::parse;
pub use self::words::{parse_bool, parse_duration, take_flag, unknown_option};
use crate::catalog::{Name, WrittenType};
use crate::sql::{Data, Expression};

/// What ALTER SYSTEM does to a node of the group.
#[derive(Clone, Debug)]
pub enum GroupChange {
    Switch(String),
    Add { name: String, address: String },
    Drop(String),
}

/// `name = value` pairs: the names in lower case, the values as text.
pub type Options = Vec<(String, String)>;

#[derive(Clone, Debug)]
pub enum Command {
    /// `tag` is `BEGIN` or `START TRANSACTION`.
    Begin {
        modes: TransactionModes,
        tag: &'static str,
    },
    Commit {
        chain: bool,
    },
    Rollback {
        chain: bool,
    },
    Savepoint(String),
    Release(String),
    RollbackTo(String),
    SetTransaction(TransactionModes),
    SetSnapshot(String),
    SetSessionCharacteristics(TransactionModes),
    /// The name is in lower case. A `value` of `None` is DEFAULT; a list is joined by `, `.
    Set {
        name: String,
        value: Option<String>,
        is_local: bool,
    },
    /// SET ROLE, and with `None` RESET ROLE or SET ROLE NONE.
    SetRole {
        role: Option<String>,
        is_local: bool,
        tag: &'static str,
    },
    /// `None` is DEFAULT or RESET.
    SetSessionAuthorization {
        role: Option<String>,
        is_local: bool,
        tag: &'static str,
    },
    /// `None` is ALL.
    Reset(Option<String>),
    /// `None` is ALL.
    Show(Option<String>),
    ShowStreams,
    ShowCreate(ObjectKind, Name),
    DiscardAll,
    DiscardSequences,
    DiscardTemporary,
    /// No names means ALL.
    SetConstraints {
        names: Vec<Name>,
        is_deferred: bool,
    },
    Listen(String),
    /// `None` is `*`.
    Unlisten(Option<String>),
    Notify {
        channel: String,
        payload: String,
    },
    Prepare {
        name: String,
        types: Vec<WrittenType>,
        data: Box<Data>,
    },
    Execute {
        name: String,
        args: Vec<Expression>,
    },
    /// `None` is ALL.
    Deallocate(Option<String>),
    Declare {
        name: String,
        query: Box<Data>,
        is_binary: bool,
        with_hold: bool,
    },
    /// A `count` of `None` is ALL.
    Fetch {
        name: String,
        count: Option<u64>,
        timeout: Option<Duration>,
        is_move: bool,
    },
    /// `None` is ALL.
    Close(Option<String>),
    Copy(Box<CopyCommand>),
    Explain {
        target: ExplainTarget,
        analyze: bool,
    },
    /// `is_exclusive` is set for the modes that keep writers out.
    Lock {
        relations: Vec<Name>,
        is_exclusive: bool,
        no_wait: bool,
    },
    Vacuum(Vec<Name>),
    Analyze(Vec<Name>),
    Checkpoint,
    Flush,
    Refresh(Name),
    Backup(String),
    AlterSystem(GroupChange),
    /// A statement whose work is always done already, such as DISCARD PLANS. Holds its tag.
    Nothing(&'static str),
    /// A `count` of `None` is ALL.
    FetchSubscription {
        name: String,
        count: Option<u64>,
        timeout: Duration,
        whole_commits: bool,
    },
    /// `options` and `limit` are those of a push query.
    Subscribe {
        name: String,
        options: Options,
        limit: Option<u64>,
    },
    /// `offset` is to be bound as a `bigint`, and may be a parameter.
    Ack {
        name: String,
        offset: Expression,
    },
    Ddl(Box<Ddl>),
}

/// READ UNCOMMITTED is read as READ COMMITTED, and SERIALIZABLE is refused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Isolation {
    #[default]
    ReadCommitted,
    RepeatableRead,
}

impl Isolation {
    /// As SHOW prints it.
    pub fn name(self) -> &'static str {
        match self {
            Self::ReadCommitted => "read committed",
            Self::RepeatableRead => "repeatable read",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TransactionModes {
    pub isolation: Option<Isolation>,
    pub read_only: Option<bool>,
}

#[derive(Clone, Debug)]
pub enum ExplainTarget {
    Data(Box<Data>),
    /// `EXPLAIN EXECUTE name (args)`.
    Prepared {
        name: String,
        args: Vec<Expression>,
    },
    /// A derived stream that exists.
    Stream(Name),
    /// The query of `CREATE STREAM ... AS`, to be explained as a continuous one, and its options.
    Continuous(Box<Data>, Options),
}

/// Whether it is a host and a port, such as `host1:5490`.
pub fn is_address(text: &str) -> bool {
    let is_host =
        |host: &str| !host.is_empty() && host.chars().all(|own| own.is_ascii_alphanumeric() || "._-[]:".contains(own));
    text.len() <= 300
        && text
            .rsplit_once(':')
            .is_some_and(|(host, port)| is_host(host) && port.parse::<u16>().is_ok_and(|port| port > 0))
}
