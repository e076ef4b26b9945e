//! What the binder asks of the database.

use std::sync::Arc;

use freshet_types::{ColumnType, Context, Oid, Result};

use freshet_plan::{Expr, Index, Query};

/// A possibly qualified name, with unquoted parts folded to lower case.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Name {
    pub database: Option<String>,
    pub schema: Option<String>,
    pub name: String,
}

impl std::fmt::Display for Name {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        [&self.database, &self.schema].into_iter().flatten().try_for_each(|part| write!(f, "{part}."))?;
        f.write_str(&self.name)
    }
}

pub trait Catalog {
    /// Looks along the search path. Fails with 42P01.
    fn relation(&self, name: &Name) -> Result<Arc<Relation>>;

    /// The session's settings, by which literals are read.
    fn context(&self) -> &Context;
}

#[derive(Clone, Debug)]
pub enum RelationKind {
    Table,
    Stream,
    Derived,
    /// Bound, but not optimised.
    View(Arc<Query>),
    /// Made afresh by the server for each scan.
    System,
}

/// In the expressions of a relation (checks and generated columns), the column in slot `n` has the id `n`.
#[derive(Clone, Debug)]
pub struct Relation {
    pub id: Oid,
    pub schema: String,
    pub name: String,
    pub kind: RelationKind,
    pub append_only: bool,
    /// In the order that `SELECT *` gives.
    pub columns: Vec<RelationColumn>,
    pub indexes: Vec<RelationIndex>,
    pub estimated_rows: u64,
}

#[derive(Clone, Debug)]
pub struct RelationColumn {
    pub name: String,
    pub slot: usize,
    pub ty: ColumnType,
    pub not_null: bool,
    /// Already cast to `ty`.
    pub default: Option<Expr>,
    /// `GENERATED ALWAYS AS IDENTITY`.
    pub is_always_identity: bool,
}

#[derive(Clone, Debug)]
pub struct RelationIndex {
    pub name: String,
    pub index: Index,
    pub is_unique: bool,
    pub is_primary: bool,
}
