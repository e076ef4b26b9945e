//! The statements that define objects, as they were written: no name in them has been looked up.

use std::fmt;

use freshet_types::ColumnType;
use serde::{Deserialize, Serialize};

use super::Options;
use crate::bound::Start;
use crate::catalog::Name;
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
    Alter {
        kind: ObjectKind,
        name: Name,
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
        names: Vec<Name>,
        if_exists: bool,
        cascade: bool,
    },
    Truncate {
        names: Vec<Name>,
        restart_identity: bool,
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
    Subscription,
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
        }
    }

    /// Whether objects of this kind live in a schema.
    pub fn is_in_schema(self) -> bool {
        !matches!(self, Self::Database | Self::Schema | Self::Role | Self::Subscription)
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
}

#[derive(Clone, Debug)]
pub struct ColumnDefinition {
    pub name: String,
    pub ty: ColumnType,
    pub not_null: bool,
    pub default: Option<ColumnDefault>,
}

#[derive(Clone, Debug)]
pub enum ColumnDefault {
    Expression(Expression),
    Serial,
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
}

#[derive(Clone, Debug)]
pub enum ConstraintKind {
    Check(Expression),
    Key { columns: Vec<String>, is_primary: bool },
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
}

#[derive(Clone, Debug)]
pub struct CreateIndex {
    pub name: Option<String>,
    pub relation: Name,
    pub if_not_exists: bool,
    pub is_unique: bool,
    pub columns: Vec<IndexColumn>,
}

#[derive(Clone, Debug)]
pub struct IndexColumn {
    pub name: String,
    pub descending: bool,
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
    pub query: Data,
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
    Advance(Expression),
    Rebuild(Options),
    /// PAUSE, or with `false` RESUME.
    Pause(bool),
    Sequence(Vec<SequenceOption>),
    Enable(bool),
    Restart(Start),
    Connection(Secret),
}

#[derive(Clone, Debug)]
pub enum ColumnChange {
    Type { ty: ColumnType, using: Option<Expression> },
    Default(Option<Expression>),
    NotNull(bool),
    AddIdentity(Identity, Vec<SequenceOption>),
    SetIdentity(Option<Identity>, Vec<SequenceOption>),
    DropIdentity { if_exists: bool },
}

#[derive(Clone, Debug)]
pub enum CommentTarget {
    Object(ObjectKind, Name),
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
}

impl Privilege {
    /// Each with its keyword and its letter in an ACL, in the order of an ACL.
    const ALL: [(Self, &'static str, char); 11] = [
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
    Objects(ObjectKind, Vec<Name>),
    AllInSchemas(ObjectKind, Vec<String>),
}
