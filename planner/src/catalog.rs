//! What the binder asks of the database.

use std::sync::Arc;

use freshet_types::{ColumnType, Context, Error, Field, Oid, Result, Type, error};
use serde::{Deserialize, Serialize};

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

    /// An enum or a domain. Fails with 42704.
    fn user_type(&self, name: &Name) -> Result<ResolvedType> {
        Err(no_type(name))
    }

    /// Is told of each of the users' functions that a call turns out to mean.
    fn note_call(&self, _function: Oid) {}

    /// The users' functions of this name, from the first schema of the search path on.
    fn routines(&self, _name: &Name) -> Result<Vec<(Oid, Arc<Routine>)>> {
        Ok(Vec::new())
    }

    /// The schema of an extension that has been created.
    fn extension_schema(&self, _extension: &str) -> Option<String> {
        None
    }
}

pub fn no_type(name: &Name) -> Error {
    let kinds = ["element", "array", "nonarray", "enum", "compatible", "compatiblearray", "compatiblenonarray"];
    if name.name.strip_prefix("any").is_some_and(|kind| kinds.contains(&kind)) {
        return Error::unsupported(format_args!("the polymorphic type {}", name.name))
            .with_hint("Write a function for each type.");
    }
    error!(UNDEFINED_OBJECT, "type \"{name}\" does not exist")
}

/// A type as a statement names it.
#[derive(Clone, Debug)]
pub struct WrittenType {
    /// If `name` is given, it only says whether an array is meant.
    pub ty: ColumnType,
    /// Of a type that is not built in.
    pub name: Option<Name>,
}

pub struct ResolvedType {
    /// For a domain, the type of its values.
    pub ty: ColumnType,
    /// Of an enum or a domain.
    pub id: Option<Oid>,
    pub domain: Option<Domain>,
}

#[derive(Clone, Debug)]
pub struct Domain {
    pub name: String,
    /// Each with its name, which is empty for NOT NULL. `VALUE` is the one column.
    pub conditions: Vec<(String, Expr)>,
}

impl From<Type> for WrittenType {
    fn from(ty: Type) -> Self {
        Self { ty: ty.into(), name: None }
    }
}

impl WrittenType {
    pub fn resolve(&self, catalog: &dyn Catalog) -> Result<ResolvedType> {
        let Some(name) = &self.name else { return Ok(ResolvedType { ty: self.ty, id: None, domain: None }) };
        match catalog.user_type(name)? {
            found if !self.ty.ty.is_array => Ok(found),
            ResolvedType { domain: Some(_), .. } => Err(Error::unsupported("an array of a domain")),
            found => Ok(ResolvedType { ty: found.ty.ty.array().into(), ..found }),
        }
    }
}

impl Domain {
    /// `value`, unless it breaks a constraint. That is evaluated once more for each.
    pub fn checked(&self, value: &Expr) -> Result<Expr> {
        self.conditions.iter().try_fold(value.clone(), |checked, (name, condition)| {
            let mut condition = condition.clone();
            condition.transform(&mut |part| {
                if let Expr::Column(_) = part {
                    *part = value.clone();
                }
            });
            let text = |text: &str| Expr::Literal(text.into(), Type::TEXT);
            let ty = value.ty();
            let function =
                freshet_functions::resolve("domain_check", &[ty, Type::BOOL, Type::TEXT, Type::TEXT])?.function;
            Ok(Expr::Call { function, args: vec![checked, condition, text(&self.name), text(name)], ty })
        })
    }
}

/// A function written in SQL. A call is replaced by its body. Part of the storage format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Routine {
    pub parameters: Vec<Parameter>,
    /// One with no name, unless it returns a table.
    pub result: Vec<Field>,
    pub returns_set: bool,
    /// One query.
    pub body: String,
    pub stability: Stability,
    pub is_strict: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Parameter {
    /// Empty if it has none.
    pub name: String,
    pub ty: Type,
    pub default: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stability {
    Immutable,
    Stable,
    Volatile,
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
    pub is_generated: bool,
}

impl Name {
    pub fn bare(name: &str) -> Self {
        Self { name: name.to_owned(), ..Self::default() }
    }
}

impl RelationColumn {
    pub fn plain(name: &str, slot: usize, ty: impl Into<ColumnType>) -> Self {
        let (name, ty) = (name.to_owned(), ty.into());
        Self { name, slot, ty, not_null: false, default: None, is_always_identity: false, is_generated: false }
    }
}

#[derive(Clone, Debug)]
pub struct RelationIndex {
    pub name: String,
    pub index: Index,
    pub is_unique: bool,
    pub is_primary: bool,
}
