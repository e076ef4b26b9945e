//! Subscriptions, sources and sinks among them, as the catalog stores them.

use freshet_planner::command::Secret;
use freshet_types::{ColumnType, DateStyle, Oid, Result, error};
use serde::{Deserialize, Serialize};

use super::{Catalog, ContinuousQuery, Object, SubscriptionOptions, Topic};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Subscription {
    pub source: Publisher,
    /// Clients read a local subscription that has neither a target nor a sink.
    pub target: Option<Target>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sink: Option<Sink>,
    /// The consumer group of Kafka clients whose offset in its stream this is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    pub options: SubscriptionOptions,
    pub is_enabled: bool,
    /// Raised by RESTART. A position that was stored under an earlier generation is void.
    pub generation: u64,
    /// The query as it was written, which never holds the connection string.
    pub sql: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Publisher {
    /// `plan` filters and projects `stream`. With a target, its columns are cast for assignment to the target's.
    Local {
        stream: Oid,
        plan: ContinuousQuery,
    },
    /// `select` is the query without `EMIT CHANGES` and what follows. Only the publisher can bind it.
    Remote {
        connection: Secret,
        select: String,
        #[serde(default)]
        locale: Locale,
    },
    Postgres(Upstream),
    /// Of a source, whose position is kept with its target.
    Kafka(Box<Topic>),
}

/// The publications of a PostgreSQL. Each of their tables has a copy here, which is a dependency of the subscription.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Upstream {
    pub connection: Secret,
    pub publications: Vec<String>,
    /// Where the copies are made. `None` is the schema of the same name.
    pub schema: Option<String>,
    pub tables: Vec<FollowedTable>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FollowedTable {
    pub relation: Oid,
    /// As it was when the rows were copied.
    pub published: PublishedTable,
}

/// A table as PostgreSQL's catalog describes it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PublishedTable {
    pub oid: u32,
    pub schema: String,
    pub name: String,
    pub columns: Vec<PublishedColumn>,
    /// The columns of its primary key, or else of its replica identity's index.
    pub key: Vec<String>,
    /// The columns by which changes name their rows, if those are not the key or the whole row.
    pub identity: Vec<String>,
    /// The condition that published rows meet.
    pub filter: Option<String>,
    pub is_partitioned: bool,
    /// Changes with all else that can alter the published rows without a message.
    pub marks: String,
    /// Changes when the table is rewritten, which TRUNCATE does too.
    pub file: u32,
    /// The transaction that last changed its entry in the catalog.
    pub changed_by: u32,
    /// Changes when a column is altered in any way.
    pub column_versions: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PublishedColumn {
    pub number: i16,
    pub name: String,
    pub type_oid: u32,
    pub modifier: i32,
    /// The type that holds its values here.
    pub ty: ColumnType,
}

/// Where a sink sends its stream's changes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Sink {
    Postgres {
        connection: Secret,
        table: String,
    },
    /// A URL often holds a token.
    Http {
        url: Secret,
        secret: Option<Secret>,
    },
    Kafka(Box<Topic>),
}

/// The settings of a subscription's creator, by which its query reads and prints times.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Locale {
    pub zone: String,
    pub date_style: DateStyle,
}

impl Default for Locale {
    fn default() -> Self {
        Self { zone: "UTC".to_owned(), date_style: DateStyle::default() }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Target {
    pub relation: Oid,
    /// The slot that each of the query's columns fills; the others take their defaults. For a remote source these are
    /// all that the target had at first, of which the query may fill only the leading ones.
    pub slots: Vec<usize>,
}

impl Subscription {
    pub fn new(source: Publisher, options: SubscriptionOptions, sql: String) -> Self {
        Self { source, target: None, sink: None, group: None, options, is_enabled: true, generation: 0, sql }
    }

    /// Its query, if it reads a stream of this server.
    pub fn plan(&self) -> Option<&ContinuousQuery> {
        if let Publisher::Local { plan, .. } = &self.source { Some(plan) } else { None }
    }

    pub fn upstream(&self) -> Option<&Upstream> {
        if let Publisher::Postgres(upstream) = &self.source { Some(upstream) } else { None }
    }

    /// What a source reads, and the relation that it fills.
    pub fn intake(&self) -> Option<(&Topic, Oid)> {
        if let Publisher::Kafka(topic) = &self.source { Some((topic, self.target.as_ref()?.relation)) } else { None }
    }

    /// Whether it moves rows to or from another kind of system.
    pub fn is_connector(&self) -> bool {
        self.sink.is_some() || matches!(self.source, Publisher::Postgres(_) | Publisher::Kafka(_))
    }

    /// Whether it makes the server open connections, which only a superuser may ask for.
    pub fn connects(&self) -> bool {
        self.sink.is_some() || !matches!(self.source, Publisher::Local { .. })
    }

    /// Whether it runs in one group with the others on its worker, in commit order across their streams.
    pub fn is_pinned(&self) -> bool {
        self.options.worker.is_some() && matches!(self.source, Publisher::Local { .. })
    }
}

impl Catalog {
    /// The subscription that keeps a table equal to one of PostgreSQL's.
    pub fn follower(&self, table: Oid) -> Option<&Object> {
        let follows = |object: &&Object| object.subscription().is_some_and(|found| found.upstream().is_some());
        self.subscriptions().next()?;
        self.dependents(table).map(|object| &**object).find(follows)
    }

    pub fn check_not_followed(&self, table: Oid) -> Result<()> {
        let Some(follower) = self.follower(table) else { return Ok(()) };
        let (table, follower) = (self.name_of(table), &follower.name);
        Err(error!(
            WRONG_OBJECT_TYPE,
            "cannot change \"{table}\", which subscription \"{follower}\" copies from PostgreSQL"
        )
        .with_hint("Make the change there, or drop the subscription."))
    }
}
