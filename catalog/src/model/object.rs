//! The things that the catalog holds. Each is stored as JSON, so these types are part of the storage format.

use std::sync::Arc;

use freshet_plan::ContinuousOptions;
use freshet_plan::{ColumnId, Expr, Formula, Query};
use freshet_planner::catalog::Routine;
use freshet_planner::command::{Identity, ObjectKind, OnCommit, Privilege, ReferenceRules, Secret};
use freshet_types::time::Zone;
use freshet_types::{ColumnType, Context, DateStyle, Oid, Result, Type};
use serde::{Deserialize, Serialize};

use super::{Domain, Enumeration, StreamOptions, Subscription, signature};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Object {
    pub id: Oid,
    pub name: String,
    /// What its name is unique within: a database, a schema, or the table of a foreign key. Otherwise 0.
    pub parent: Oid,
    /// 0 for a role. An index has its relation's owner.
    pub owner: Oid,
    /// What others than the owner may do, and what the owner has kept. `None` means the kind's defaults.
    pub grants: Option<Vec<Grant>>,
    pub comment: Option<String>,
    /// What a view, derived stream or subscription names, and the indexes whose uniqueness its plan may rely on.
    pub dependencies: Vec<Dependency>,
    /// Of a role or a database.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub settings: Vec<Setting>,
    pub kind: Kind,
}

/// What a session starts with.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Setting {
    /// The one database in which a role has it, or 0.
    pub database: Oid,
    pub name: String,
    pub value: String,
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
    ForeignKey(ForeignKey),
    Enum(Enumeration),
    Domain(Domain),
    Function(Arc<Routine>),
    /// With its schema.
    Extension(Oid),
    /// Its grants are those that its owner's new objects of this kind get, in its schema or database.
    DefaultPrivileges(ObjectKind),
    /// With its workers' addresses.
    Cluster(Vec<String>),
}

/// A set of objects among which a name is unique.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Namespace {
    Databases,
    Roles,
    Clusters,
    /// Of this database.
    Schemas(Oid),
    /// The relations, indexes and sequences of this schema.
    Relations(Oid),
    /// Of this database.
    Subscriptions(Oid),
    /// Of this table.
    ForeignKeys(Oid),
    /// Of this schema.
    Types(Oid),
    /// Of this schema, with this [`signature`].
    Functions(Oid, u64),
    /// Of this database.
    Extensions(Oid),
    /// Of this schema or database.
    DefaultPrivileges(Oid),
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
    #[serde(default)]
    pub on_commit: OnCommit,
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
    /// It reads no other generated column.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub generated: Option<StoredExpr>,
    /// Then `ty` is the type of the domain's values.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub domain: Option<Oid>,
    pub comment: Option<String>,
}

/// An expression over one row, in which the column in slot `n` has the id `n`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredExpr {
    pub expr: Expr,
    /// As `pg_get_expr` prints it.
    pub text: String,
    /// The users' functions whose bodies it holds, and the domains whose constraints it does.
    #[serde(default, rename = "functions", skip_serializing_if = "Vec::is_empty")]
    pub inlined: Vec<Oid>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Check {
    /// Its row in `pg_constraint`.
    pub id: Oid,
    pub name: String,
    pub condition: StoredExpr,
    pub slots: Vec<usize>,
    pub comment: Option<String>,
    /// NOT VALID.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_unvalidated: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct View {
    /// Bound, but not optimised.
    pub query: Arc<Query>,
    pub sql: String,
    /// The counter with the time of its last REPLACE. It may have shown less before.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replaced: Option<Oid>,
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
    /// WITH NO DATA: until its first REFRESH it runs a query that gives nothing.
    #[serde(default)]
    pub is_unfilled: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Index {
    pub relation: Oid,
    /// Its keys; or if it has `keys`, the slots that those and `predicate` read.
    pub slots: Vec<usize>,
    /// Only if it is partial, or on an expression.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub keys: Vec<StoredExpr>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub predicate: Option<StoredExpr>,
    /// For each key. This and the next three are only ever printed.
    pub descending: Vec<bool>,
    /// Whether NULLs come at the other end than by default.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub moves_nulls: Vec<bool>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub classes: Vec<Option<String>>,
    /// `None` is `btree`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub method: Option<String>,
    /// It has no entries.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_only_recorded: bool,
    /// Of a derived stream, it is only printed.
    pub is_unique: bool,
    pub is_primary: bool,
    /// The row in `pg_constraint` of the PRIMARY KEY or UNIQUE constraint that it serves, which has its name.
    pub constraint: Option<Oid>,
    /// Made with a derived stream, on the key that its query gives it. It is not marked unique: rows derived from
    /// ones that retention has forgotten may share a key with later ones.
    pub is_implicit: bool,
}

/// Its object's parent is the table that refers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ForeignKey {
    pub slots: Vec<usize>,
    pub parent: Oid,
    /// For each of `slots`.
    pub parent_slots: Vec<usize>,
    /// The unique index on those, perhaps in another order.
    pub index: Oid,
    pub rules: ReferenceRules,
    /// Those of `slots` that ON DELETE sets, if not all.
    pub cleared: Vec<usize>,
    pub is_valid: bool,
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

impl Object {
    pub fn new(id: Oid, name: impl Into<String>, parent: Oid, owner: Oid, kind: Kind) -> Self {
        Self {
            id,
            name: name.into(),
            parent,
            owner,
            grants: None,
            comment: None,
            dependencies: Vec::new(),
            settings: Vec::new(),
            kind,
        }
    }

    pub fn namespace(&self) -> Namespace {
        match &self.kind {
            Kind::ForeignKey(_) => Namespace::ForeignKeys(self.parent),
            Kind::Enum(_) | Kind::Domain(_) => Namespace::Types(self.parent),
            Kind::Function(routine) => {
                Namespace::Functions(self.parent, signature(routine.parameters.iter().map(|own| own.ty)))
            }
            Kind::Extension(_) => Namespace::Extensions(self.parent),
            Kind::DefaultPrivileges(_) => Namespace::DefaultPrivileges(self.parent),
            Kind::Database => Namespace::Databases,
            Kind::Role(_) => Namespace::Roles,
            Kind::Cluster(_) => Namespace::Clusters,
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
            Kind::Cluster(_) => ObjectKind::Cluster,
            Kind::Index(_) => ObjectKind::Index,
            Kind::Sequence(_) => ObjectKind::Sequence,
            Kind::Subscription(Subscription { sink: Some(_), .. }) => ObjectKind::Sink,
            Kind::Subscription(found) if found.intake().is_some() => ObjectKind::Source,
            Kind::Subscription(_) => ObjectKind::Subscription,
            Kind::ForeignKey(_) => ObjectKind::ForeignKey,
            Kind::Enum(_) => ObjectKind::Type,
            Kind::Domain(_) => ObjectKind::Domain,
            Kind::Function(_) => ObjectKind::Function,
            Kind::Extension(_) => ObjectKind::Extension,
            Kind::DefaultPrivileges(_) => ObjectKind::DefaultPrivileges,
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

    /// If it is a cluster.
    pub fn workers(&self) -> Option<&[String]> {
        if let Kind::Cluster(workers) = &self.kind { Some(workers) } else { None }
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

    pub fn foreign_key(&self) -> Option<&ForeignKey> {
        if let Kind::ForeignKey(own) = &self.kind { Some(own) } else { None }
    }

    pub fn enumeration(&self) -> Option<&Enumeration> {
        if let Kind::Enum(own) = &self.kind { Some(own) } else { None }
    }

    pub fn domain(&self) -> Option<&Domain> {
        if let Kind::Domain(own) = &self.kind { Some(own) } else { None }
    }

    pub fn routine(&self) -> Option<&Arc<Routine>> {
        if let Kind::Function(own) = &self.kind { Some(own) } else { None }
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
        Self {
            kind,
            columns: Vec::new(),
            slots: Vec::new(),
            checks: Vec::new(),
            append_only: false,
            options,
            on_commit: OnCommit::default(),
        }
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

impl Index {
    pub fn formula(&self) -> Option<Arc<Formula>> {
        let (keys, predicate) = (self.keys.iter().map(|key| key.expr.clone()), self.predicate.as_ref());
        (!self.keys.is_empty())
            .then(|| Formula { keys: keys.collect(), predicate: predicate.map(|own| own.expr.clone()) }.into())
    }

    /// Its keys, whichever way it holds them. `relation` is its table.
    pub fn key_exprs(&self, relation: &Relation) -> Vec<Expr> {
        match self.keys.is_empty() {
            true => self.slots.iter().map(|&slot| slot_expr(slot, relation.slots[slot])).collect(),
            false => self.keys.iter().map(|key| key.expr.clone()).collect(),
        }
    }
}

impl StoredExpr {
    pub fn slots(&self) -> Vec<usize> {
        self.expr.columns().iter().map(|column| column.id.0 as usize).collect()
    }
}

pub fn slot_expr(slot: usize, ty: Type) -> Expr {
    Expr::Column(freshet_plan::Column { id: ColumnId(slot as u32), ty })
}

impl ContinuousQuery {
    /// What it is evaluated in: the creator's settings and no session.
    pub fn context(&self) -> Result<Context> {
        Ok(Context { zone: Zone::parse(&self.zone)?, date_style: self.date_style, ..Context::default() })
    }
}
