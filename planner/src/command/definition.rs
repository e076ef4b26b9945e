//! The statements that define objects, as they were written: no name in them has been looked up.

use std::fmt;

use freshet_types::ColumnType;
use serde::{Deserialize, Serialize};

use super::Options;
use crate::bound::Start;
use crate::catalog::{Name, Stability, WrittenType};
use crate::sql::{Data, Expression};

#[derive(Clone, Debug)]
pub enum Ddl {
    CreateDatabase {
        name: String,
        owner: Option<RoleName>,
    },
    /// With no name, the schema is named after its owner.
    CreateSchema {
        name: Option<String>,
        owner: Option<RoleName>,
        if_not_exists: bool,
    },
    CreateTable(CreateTable),
    CreateAs(CreateAs),
    CreateIndex(CreateIndex),
    CreateSequence {
        name: Name,
        if_not_exists: bool,
        options: Vec<SequenceOption>,
    },
    CreateRole {
        name: String,
        options: Vec<RoleOption>,
    },
    CreateSubscription(CreateSubscription),
    /// CREATE SUBSCRIPTION ... PUBLICATION.
    FollowPublication {
        name: String,
        connection: Secret,
        publications: Vec<String>,
        options: Options,
    },
    CreateSource(CreateSource),
    CreateSink(CreateSink),
    CreateEnum {
        name: Name,
        labels: Vec<String>,
    },
    /// The column has the domain's type, default and NOT NULL.
    CreateDomain {
        name: Name,
        column: ColumnDefinition,
        constraints: Vec<Constraint>,
    },
    CreateFunction(CreateFunction),
    CreateCluster {
        name: String,
        if_not_exists: bool,
        options: Options,
    },
    CreateExtension {
        name: String,
        schema: Option<String>,
        if_not_exists: bool,
    },
    /// ALTER DEFAULT PRIVILEGES. The target of `grant` has only a kind.
    AlterDefaults {
        roles: Vec<RoleName>,
        schemas: Vec<String>,
        grant: Grant,
    },
    /// SET or RESET for a role, a database, or a role in a database. With no `name` it is RESET ALL.
    AlterSettings {
        role: Option<RoleName>,
        database: Option<String>,
        name: Option<String>,
        value: Option<String>,
    },
    Alter {
        kind: ObjectKind,
        name: ObjectName,
        if_exists: bool,
        actions: Vec<Alteration>,
    },
    AlterRole {
        role: RoleName,
        options: Vec<RoleOption>,
    },
    /// For a database, `cascade` is `WITH (FORCE)`.
    Drop {
        kind: ObjectKind,
        names: Vec<ObjectName>,
        if_exists: bool,
        cascade: bool,
    },
    Truncate {
        names: Vec<Name>,
        restart_identity: bool,
        cascade: bool,
    },
    Comment {
        target: CommentTarget,
        text: Option<String>,
    },
    Grant(Grant),
    GrantRole {
        is_revoke: bool,
        roles: Vec<String>,
        members: Vec<RoleName>,
        admin_option: bool,
    },
}

/// A name, and for a function perhaps the types of its parameters.
#[derive(Clone, Debug)]
pub struct ObjectName {
    pub name: Name,
    pub parameters: Option<Vec<WrittenType>>,
}

impl From<Name> for ObjectName {
    fn from(name: Name) -> Self {
        Self { name, parameters: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ObjectKind {
    Database,
    Schema,
    Role,
    Table,
    /// Base or derived.
    Stream,
    MaterializedView,
    View,
    Index,
    Sequence,
    /// Sources and sinks are ones too.
    Subscription,
    Source,
    Sink,
    /// An enum or a domain.
    Type,
    Domain,
    Function,
    Extension,
    ForeignKey,
    DefaultPrivileges,
    Cluster,
}

impl ObjectKind {
    /// As messages name it.
    pub fn noun(self) -> &'static str {
        match self {
            Self::Database => "database",
            Self::Schema => "schema",
            Self::Role => "role",
            Self::Table => "table",
            Self::Stream => "stream",
            Self::MaterializedView => "materialized view",
            Self::View => "view",
            Self::Index => "index",
            Self::Sequence => "sequence",
            Self::Subscription => "subscription",
            Self::Source => "source",
            Self::Sink => "sink",
            Self::Type => "type",
            Self::Domain => "domain",
            Self::Function => "function",
            Self::Extension => "extension",
            Self::Cluster => "cluster",
            Self::ForeignKey => "constraint",
            Self::DefaultPrivileges => "default privileges",
        }
    }

    /// Whether objects of this kind live in a schema.
    pub fn is_in_schema(self) -> bool {
        !matches!(
            self,
            Self::Database
                | Self::Schema
                | Self::Role
                | Self::Subscription
                | Self::Source
                | Self::Sink
                | Self::Extension
                | Self::Cluster
                | Self::ForeignKey
                | Self::DefaultPrivileges
        )
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RoleName {
    Named(String),
    Public,
    CurrentUser,
    SessionUser,
}

/// CREATE TABLE or CREATE STREAM, with columns.
#[derive(Clone, Debug)]
pub struct CreateTable {
    pub name: Name,
    pub is_stream: bool,
    pub if_not_exists: bool,
    pub elements: Vec<TableElement>,
    pub append_only: bool,
    pub options: Options,
    pub on_commit: OnCommit,
}

/// The schema that stands for the session's own.
pub const TEMPORARY_SCHEMA: &str = "pg_temp";

/// What becomes of a temporary table.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum OnCommit {
    #[default]
    PreserveRows,
    DeleteRows,
    Drop,
}

/// A column's own keys and checks follow it as constraints.
#[derive(Clone, Debug)]
pub enum TableElement {
    Column(ColumnDefinition),
    Constraint(Constraint),
    Like { source: Name, including: Including },
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Including {
    pub defaults: bool,
    pub constraints: bool,
    pub indexes: bool,
    pub identity: bool,
    pub comments: bool,
    pub generated: bool,
}

#[derive(Clone, Debug)]
pub struct ColumnDefinition {
    pub name: String,
    pub ty: WrittenType,
    pub not_null: bool,
    pub default: Option<ColumnDefault>,
}

#[derive(Clone, Debug)]
pub enum ColumnDefault {
    Expression(Expression),
    Serial,
    Generated(Expression),
    Identity(Identity, Vec<SequenceOption>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Identity {
    Always,
    ByDefault,
}

#[derive(Clone, Debug)]
pub struct Constraint {
    pub name: Option<String>,
    pub kind: ConstraintKind,
    /// Unless NOT VALID leaves the rows that there are unchecked.
    pub is_valid: bool,
}

#[derive(Clone, Debug)]
pub enum ConstraintKind {
    Check(Expression),
    Key { columns: Vec<String>, is_primary: bool },
    ForeignKey(Reference),
}

#[derive(Clone, Debug)]
pub struct Reference {
    pub columns: Vec<String>,
    pub parent: Name,
    /// Empty for its primary key.
    pub parent_columns: Vec<String>,
    pub rules: ReferenceRules,
    /// The columns that ON DELETE sets, if not all.
    pub cleared: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReferenceRules {
    pub on_delete: ReferenceAction,
    pub on_update: ReferenceAction,
    pub is_match_full: bool,
    pub timing: Timing,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ReferenceAction {
    #[default]
    NoAction,
    Restrict,
    Cascade,
    SetNull,
    SetDefault,
}

impl ReferenceAction {
    /// Each with its words, and its letter in `pg_constraint`.
    pub(super) const ALL: [(Self, &'static str, &'static str); 5] = [
        (Self::NoAction, "no action", "a"),
        (Self::Restrict, "restrict", "r"),
        (Self::Cascade, "cascade", "c"),
        (Self::SetNull, "set null", "n"),
        (Self::SetDefault, "set default", "d"),
    ];

    pub fn keywords(self) -> String {
        Self::ALL[self as usize].1.to_ascii_uppercase()
    }

    pub fn letter(self) -> &'static str {
        Self::ALL[self as usize].2
    }

    /// Whether it changes the rows that refer.
    pub fn writes(self) -> bool {
        !matches!(self, Self::NoAction | Self::Restrict)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Timing {
    #[default]
    NotDeferrable,
    InitiallyImmediate,
    InitiallyDeferred,
}

#[derive(Clone, Debug)]
pub struct CreateFunction {
    pub name: Name,
    pub or_replace: bool,
    /// Each with its name, which may be empty, and the text of its default.
    pub parameters: Vec<(String, WrittenType, Option<String>)>,
    /// One with no name, unless it returns a table.
    pub result: Vec<(String, WrittenType)>,
    pub returns_set: bool,
    pub body: String,
    /// Written with RETURN, so that its names mean what they do now.
    pub is_bound_now: bool,
    pub stability: Stability,
    pub is_strict: bool,
}

/// A table, view or derived stream defined by a query.
#[derive(Clone, Debug)]
pub struct CreateAs {
    pub kind: ObjectKind,
    pub name: Name,
    pub if_not_exists: bool,
    pub or_replace: bool,
    pub columns: Vec<String>,
    pub options: Options,
    pub query: Data,
    pub with_data: bool,
    pub on_commit: OnCommit,
}

#[derive(Clone, Debug)]
pub struct CreateIndex {
    pub name: Option<String>,
    pub relation: Name,
    pub if_not_exists: bool,
    pub is_unique: bool,
    /// `None` is `btree`.
    pub method: Option<String>,
    pub columns: Vec<IndexColumn>,
    pub predicate: Option<Expression>,
}

#[derive(Clone, Debug)]
pub struct IndexColumn {
    pub key: Expression,
    pub class: Option<String>,
    pub descending: bool,
    pub nulls_first: bool,
}

#[derive(Clone, Debug)]
pub enum SequenceOption {
    As(ColumnType),
    Increment(i64),
    /// `None` is NO MINVALUE.
    Min(Option<i64>),
    Max(Option<i64>),
    Start(i64),
    Restart(Option<i64>),
    Cache(i64),
    Cycle(bool),
    /// A relation and its column, or NONE.
    OwnedBy(Option<(Name, String)>),
    /// `SEQUENCE NAME`, of an identity column.
    Name(Name),
}

/// Text that holds a password, and so prints as nothing.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Secret(pub String);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<hidden>")
    }
}

#[derive(Clone, Debug)]
pub enum RoleOption {
    Superuser(bool),
    CreateDatabase(bool),
    CreateRole(bool),
    Inherit(bool),
    Login(bool),
    Password(Option<Secret>),
    InRole(Vec<String>),
    Members { members: Vec<RoleName>, admin_option: bool },
}

#[derive(Clone, Debug)]
pub struct CreateSubscription {
    pub name: String,
    pub connection: Option<Secret>,
    pub target: Option<Name>,
    /// Only the server gives one, for a consumer group of Kafka clients.
    pub group: Option<String>,
    pub query: Data,
}

#[derive(Clone, Debug)]
pub struct CreateSource {
    pub name: String,
    pub target: Name,
    /// The word after FROM.
    pub kind: String,
    /// What follows it in parentheses, and in WITH.
    pub settings: Vec<(String, Secret)>,
}

#[derive(Clone, Debug)]
pub struct CreateSink {
    pub name: String,
    pub stream: Name,
    /// The word after INTO.
    pub kind: String,
    /// What follows it in parentheses.
    pub settings: Vec<(String, Secret)>,
    pub start: Start,
    pub options: Options,
}

#[derive(Clone, Debug)]
pub enum Alteration {
    Rename(String),
    Owner(RoleName),
    SetSchema(String),
    SetOptions(Options),
    ResetOptions(Vec<String>),
    AddColumn {
        column: ColumnDefinition,
        constraints: Vec<Constraint>,
        if_not_exists: bool,
    },
    DropColumn {
        name: String,
        if_exists: bool,
        cascade: bool,
    },
    RenameColumn {
        from: String,
        to: String,
    },
    Column {
        name: String,
        change: ColumnChange,
    },
    AddConstraint(Constraint),
    DropConstraint {
        name: String,
        if_exists: bool,
        cascade: bool,
    },
    RenameConstraint {
        from: String,
        to: String,
    },
    ValidateConstraint(String),
    AlterConstraint(String, Timing),
    /// `beside` is a label, and whether the new one comes after it.
    AddLabel {
        label: String,
        if_not_exists: bool,
        beside: Option<(String, bool)>,
    },
    RenameLabel {
        from: String,
        to: String,
    },
    /// The first REFRESH of a derived stream that was made WITH NO DATA.
    Fill,
    Advance(Expression),
    Rebuild(Options),
    /// PAUSE, or with `false` RESUME.
    Pause(bool),
    Sequence(Vec<SequenceOption>),
    Enable(bool),
    Restart(Start),
    Connection(Secret),
    Publications(Vec<String>),
}

#[derive(Clone, Debug)]
pub enum ColumnChange {
    Type { ty: WrittenType, using: Option<Expression> },
    Default(Option<Expression>),
    NotNull(bool),
    AddIdentity(Identity, Vec<SequenceOption>),
    SetIdentity(Option<Identity>, Vec<SequenceOption>),
    DropIdentity { if_exists: bool },
    DropExpression { if_exists: bool },
}

#[derive(Clone, Debug)]
pub enum CommentTarget {
    Object(ObjectKind, ObjectName),
    Column(Name, String),
    Constraint(Name, String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Privilege {
    Insert,
    Select,
    Update,
    Delete,
    Truncate,
    References,
    Trigger,
    Usage,
    Create,
    Temporary,
    Connect,
    Execute,
}

impl Privilege {
    /// Each with its keyword and its letter in an ACL, in the order of an ACL.
    const ALL: [(Self, &'static str, char); 12] = [
        (Self::Insert, "INSERT", 'a'),
        (Self::Select, "SELECT", 'r'),
        (Self::Update, "UPDATE", 'w'),
        (Self::Delete, "DELETE", 'd'),
        (Self::Truncate, "TRUNCATE", 'D'),
        (Self::References, "REFERENCES", 'x'),
        (Self::Trigger, "TRIGGER", 't'),
        (Self::Usage, "USAGE", 'U'),
        (Self::Create, "CREATE", 'C'),
        (Self::Temporary, "TEMPORARY", 'T'),
        (Self::Connect, "CONNECT", 'c'),
        (Self::Execute, "EXECUTE", 'X'),
    ];

    pub fn parse(word: &str) -> Option<Self> {
        let word = if word.eq_ignore_ascii_case("temp") { "temporary" } else { word };
        Self::ALL.iter().find(|(_, keyword, _)| keyword.eq_ignore_ascii_case(word)).map(|found| found.0)
    }

    pub fn keyword(self) -> &'static str {
        Self::ALL[self as usize].1
    }

    pub fn letter(self) -> char {
        Self::ALL[self as usize].2
    }
}

/// GRANT or REVOKE of privileges.
#[derive(Clone, Debug)]
pub struct Grant {
    pub is_revoke: bool,
    /// `None` is ALL.
    pub privileges: Option<Vec<Privilege>>,
    pub target: GrantTarget,
    pub grantees: Vec<RoleName>,
    /// WITH GRANT OPTION, or GRANT OPTION FOR.
    pub grant_option: bool,
    pub cascade: bool,
}

#[derive(Clone, Debug)]
pub enum GrantTarget {
    /// `Table` stands for any relation.
    Objects(ObjectKind, Vec<ObjectName>),
    AllInSchemas(ObjectKind, Vec<String>),
}
