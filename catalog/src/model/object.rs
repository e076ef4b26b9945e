//! The things that the catalog holds. Each is stored as JSON, so these types are part of the storage format.

use std::sync::Arc;

use freshet_plan::ContinuousOptions;
use freshet_plan::{Expr, Query};
use freshet_planner::command::{Identity, ObjectKind, Privilege, Secret};
use freshet_types::time::Zone;
use freshet_types::{ColumnType, Context, DateStyle, Oid, Result, Type};
use serde::{Deserialize, Serialize};

use super::{StreamOptions, SubscriptionOptions};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Object {
    pub id: Oid,
    pub name: String,
    /// The database of a schema or subscription, the schema of a relation, index or sequence, and otherwise 0.
    pub parent: Oid,
    /// 0 for a role. An index has its relation's owner.
    pub owner: Oid,
    /// What others than the owner may do, and what the owner has kept. `None` means the kind's defaults.
    pub grants: Option<Vec<Grant>>,
    pub comment: Option<String>,
    /// What a view, derived stream or subscription names, and the indexes whose uniqueness its plan may rely on.
    pub dependencies: Vec<Dependency>,
    pub kind: Kind,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    Database,
    Schema,
    Role(Role),
    Relation(Relation),
    Index(Index),
    Sequence(Sequence),
    Subscription(Subscription),
}

/// A set of objects among which a name is unique.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Namespace {
    Databases,
    Roles,
    /// Of this database.
    Schemas(Oid),
    /// The relations, indexes and sequences of this schema.
    Relations(Oid),
    /// Of this database.
    Subscriptions(Oid),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    /// A role, or [`PUBLIC`](super::PUBLIC).
    pub grantee: Oid,
    pub grantor: Oid,
    pub privilege: Privilege,
    pub is_grantable: bool,
    /// The counter that holds the time of the grant, where that limits what of a table's past it shows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub since: Option<Oid>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dependency {
    pub object: Oid,
    /// The slots that are read, if `object` is a relation.
    pub slots: Vec<usize>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Role {
    pub is_superuser: bool,
    pub can_login: bool,
    pub can_create_database: bool,
    pub can_create_role: bool,
    pub inherits: bool,
    /// `SCRAM-SHA-256$...`
    pub verifier: Option<Secret>,
    /// A hash of the password that the operator last gave at start.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_given: Option<Secret>,
    pub member_of: Vec<Membership>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Membership {
    pub role: Oid,
    pub is_admin: bool,
    /// As in a [`Grant`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub since: Option<Oid>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Relation {
    pub kind: RelationKind,
    /// In the order of their slots. A column's `attnum` is its slot plus one.
    pub columns: Vec<Column>,
    /// The type of every slot ever made, those of dropped columns too.
    pub slots: Vec<Type>,
    pub checks: Vec<Check>,
    pub append_only: bool,
    pub options: StreamOptions,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum RelationKind {
    Table,
    Stream,
    Derived(Derived),
    View(View),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    pub slot: usize,
    pub ty: ColumnType,
    pub not_null: bool,
    /// Cast to `ty`. An identity column has one too, which clients are not shown.
    pub default: Option<StoredExpr>,
    pub identity: Option<Identity>,
    pub comment: Option<String>,
}

/// An expression over one row, in which the column in slot `n` has the id `n`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredExpr {
    pub expr: Expr,
    /// As `pg_get_expr` prints it.
    pub text: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Check {
    /// Its row in `pg_constraint`.
    pub id: Oid,
    pub name: String,
    pub condition: StoredExpr,
    pub slots: Vec<usize>,
    pub comment: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct View {
    /// Bound, but not optimised.
    pub query: Arc<Query>,
    pub sql: String,
}

/// A query that is kept current, with the settings of its creator.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ContinuousQuery {
    /// Optimised.
    pub query: Arc<Query>,
    pub zone: String,
    pub date_style: DateStyle,
    /// The tables and streams that it scans, through views too, each once.
    pub inputs: Vec<Oid>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Derived {
    /// Its nth column fills slot n.
    pub plan: ContinuousQuery,
    pub options: ContinuousOptions,
    pub sql: String,
    /// Whether it was made by CREATE MATERIALIZED VIEW.
    pub is_materialized_view: bool,
    /// Raised whenever it, or a stream that it derives from, is replaced or rebuilt.
    #[serde(default)]
    pub generation: u64,
    /// Raised with it, unless `keep_history = true` left the rows alone.
    #[serde(default)]
    pub recomputations: u64,
    /// Whether `keep_history = true` has left it rows of another query.
    #[serde(default)]
    pub has_kept_rows: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Index {
    pub relation: Oid,
    pub slots: Vec<usize>,
    /// For each slot. It is only ever printed.
    pub descending: Vec<bool>,
    pub is_unique: bool,
    pub is_primary: bool,
    /// The row in `pg_constraint` of the PRIMARY KEY or UNIQUE constraint that it serves, which has its name.
    pub constraint: Option<Oid>,
    /// Made with a derived stream, on the key that its query gives it. It is not marked unique: rows derived from
    /// ones that retention has forgotten may share a key with later ones.
    pub is_implicit: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sequence {
    pub ty: Type,
    pub start: i64,
    pub increment: i64,
    pub min: i64,
    pub max: i64,
    pub cache: i64,
    pub cycles: bool,
    /// The relation and slot with which it is dropped.
    pub owned_by: Option<(Oid, usize)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Subscription {
    pub source: Publisher,
    /// `None` if clients read it.
    pub target: Option<Target>,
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
    Local { stream: Oid, plan: ContinuousQuery },
    /// `select` is the query without `EMIT CHANGES` and what follows. Only the publisher can bind it.
    Remote {
        connection: Secret,
        select: String,
        #[serde(default)]
        locale: Locale,
    },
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

impl Object {
    pub fn new(id: Oid, name: impl Into<String>, parent: Oid, owner: Oid, kind: Kind) -> Self {
        Self { id, name: name.into(), parent, owner, grants: None, comment: None, dependencies: Vec::new(), kind }
    }

    pub fn namespace(&self) -> Namespace {
        match self.kind {
            Kind::Database => Namespace::Databases,
            Kind::Role(_) => Namespace::Roles,
            Kind::Schema => Namespace::Schemas(self.parent),
            Kind::Subscription(_) => Namespace::Subscriptions(self.parent),
            Kind::Relation(_) | Kind::Index(_) | Kind::Sequence(_) => Namespace::Relations(self.parent),
        }
    }

    pub fn object_kind(&self) -> ObjectKind {
        match &self.kind {
            Kind::Database => ObjectKind::Database,
            Kind::Schema => ObjectKind::Schema,
            Kind::Role(_) => ObjectKind::Role,
            Kind::Index(_) => ObjectKind::Index,
            Kind::Sequence(_) => ObjectKind::Sequence,
            Kind::Subscription(_) => ObjectKind::Subscription,
            Kind::Relation(relation) => match &relation.kind {
                RelationKind::Table => ObjectKind::Table,
                RelationKind::View(_) => ObjectKind::View,
                RelationKind::Derived(derived) if derived.is_materialized_view => ObjectKind::MaterializedView,
                RelationKind::Stream | RelationKind::Derived(_) => ObjectKind::Stream,
            },
        }
    }

    /// As messages name its kind.
    pub fn noun(&self) -> &'static str {
        self.object_kind().noun()
    }

    pub fn role(&self) -> Option<&Role> {
        if let Kind::Role(role) = &self.kind { Some(role) } else { None }
    }

    pub fn relation(&self) -> Option<&Relation> {
        if let Kind::Relation(relation) = &self.kind { Some(relation) } else { None }
    }

    pub fn derived(&self) -> Option<&Derived> {
        if let RelationKind::Derived(derived) = &self.relation()?.kind { Some(derived) } else { None }
    }

    pub fn view(&self) -> Option<&View> {
        if let RelationKind::View(view) = &self.relation()?.kind { Some(view) } else { None }
    }

    pub fn index(&self) -> Option<&Index> {
        if let Kind::Index(index) = &self.kind { Some(index) } else { None }
    }

    pub fn sequence(&self) -> Option<&Sequence> {
        if let Kind::Sequence(sequence) = &self.kind { Some(sequence) } else { None }
    }

    pub fn subscription(&self) -> Option<&Subscription> {
        if let Kind::Subscription(subscription) = &self.kind { Some(subscription) } else { None }
    }
}

impl Relation {
    /// One with no columns yet.
    pub fn new(kind: RelationKind) -> Self {
        let options = StreamOptions::default();
        Self { kind, columns: Vec::new(), slots: Vec::new(), checks: Vec::new(), append_only: false, options }
    }

    /// Whether it takes writes.
    pub fn is_base(&self) -> bool {
        matches!(self.kind, RelationKind::Table | RelationKind::Stream)
    }

    /// Whether it holds rows, as all but views do.
    pub fn is_stored(&self) -> bool {
        !matches!(self.kind, RelationKind::View(_))
    }

    pub fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name == name)
    }

    pub fn column_at(&self, slot: usize) -> Option<&Column> {
        self.columns.iter().find(|column| column.slot == slot)
    }
}

impl Subscription {
    /// Whether it runs in one group with the others on its worker, in commit order across their streams.
    pub fn is_pinned(&self) -> bool {
        self.options.worker.is_some() && matches!(self.source, Publisher::Local { .. })
    }
}

impl ContinuousQuery {
    /// What it is evaluated in: the creator's settings and no session.
    pub fn context(&self) -> Result<Context> {
        Ok(Context { zone: Zone::parse(&self.zone)?, date_style: self.date_style, ..Context::default() })
    }
}
