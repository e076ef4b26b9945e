//! Queries and writes, bound to the catalog and ready to be optimised.

use std::sync::Arc;

use freshet_types::{Field, Oid, Type};

use crate::catalog::Relation;
use freshet_plan::{Column, Expr, Query};

#[derive(Clone, Debug)]
pub struct Bound {
    pub action: Action,
    /// The type of each `$n`, as given or inferred.
    pub parameters: Vec<Type>,
    /// Every relation that the statement itself names. What a view reads is among that view's own uses.
    pub uses: Vec<Use>,
    /// The indexes of the primary keys by which a GROUP BY may show other columns.
    pub grouped_keys: Vec<Oid>,
}

#[derive(Clone, Debug)]
pub enum Action {
    Pull(Query),
    /// `SELECT ... FOR UPDATE | SHARE`.
    Lock(Box<Lock>),
    Push(Box<Push>),
    Insert(Box<Insert>),
    Update(Box<Update>),
    Delete(Box<Delete>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Select,
    Insert,
    Update,
    Delete,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Use {
    pub relation: Oid,
    pub access: Access,
    /// The slots that it reads. A view's columns count from 0.
    pub slots: Vec<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockWait {
    Wait,
    NoWait,
    SkipLocked,
}

#[derive(Clone, Debug)]
pub struct Lock {
    /// Has the visible columns first, then for each of `targets` its row id and each of its columns. It leaves out
    /// LIMIT and OFFSET, which apply to the rows that were locked.
    pub query: Query,
    pub visible: usize,
    pub targets: Vec<Arc<Relation>>,
    pub is_shared: bool,
    pub wait: LockWait,
    pub limit: Option<Expr>,
    pub offset: Option<Expr>,
}

/// Where a reader of a stream starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    /// With the current result.
    Snapshot,
    Now,
    Offset(i64),
}

#[derive(Clone, Debug)]
pub struct Push {
    /// Without the `pg_state(xmax)` columns.
    pub query: Query,
    /// Where they stand in the result, ascending, and their names.
    pub state_columns: Vec<(usize, String)>,
    pub emit: Emit,
}

/// All that follows `EMIT CHANGES`.
#[derive(Clone, Debug, Default)]
pub struct Emit {
    pub start: Option<EmitStart>,
    /// `WITH (name = value)`: the names in lower case, the values as text. Whoever runs the statement checks them.
    pub options: Vec<(String, String)>,
    /// A `bigint` with no input.
    pub limit: Option<Expr>,
}

#[derive(Clone, Debug)]
pub enum EmitStart {
    Snapshot,
    Now,
    /// A `bigint` with no input.
    Offset(Expr),
}

/// RETURNING. Its expressions hold no subquery, and their input is `row`: one column for each of the target's, then
/// the extra columns of an UPDATE's or DELETE's source.
#[derive(Clone, Debug)]
pub struct Returning {
    pub row: Vec<Column>,
    pub exprs: Vec<Expr>,
    pub fields: Vec<Field>,
}

#[derive(Clone, Debug)]
pub struct Insert {
    pub target: Arc<Relation>,
    /// Gives every column of the target, in its order, defaults filled in and cast for assignment.
    pub source: Query,
    /// The slots to which every row gives `now()` or a synonym, by default or in so many words.
    pub stamped: Vec<usize>,
    pub on_conflict: Option<OnConflict>,
    pub returning: Option<Returning>,
}

#[derive(Clone, Debug)]
pub struct OnConflict {
    /// The unique indexes whose conflicts it handles.
    pub indexes: Vec<Oid>,
    /// `None` is DO NOTHING.
    pub update: Option<ConflictUpdate>,
}

/// Its expressions hold no subquery.
#[derive(Clone, Debug)]
pub struct ConflictUpdate {
    /// The target's columns for the stored row, then again for `excluded`.
    pub row: Vec<Column>,
    /// One for each column of the target.
    pub values: Vec<Expr>,
    pub condition: Option<Expr>,
}

#[derive(Clone, Debug)]
pub struct Update {
    pub target: Arc<Relation>,
    /// Gives the row id, the target's columns as they are, the same as they will be, then any that RETURNING needs
    /// from other relations. A row id may come twice; the first counts.
    pub source: Query,
    pub stamped: Vec<usize>,
    pub returning: Option<Returning>,
}

#[derive(Clone, Debug)]
pub struct Delete {
    pub target: Arc<Relation>,
    /// Gives the row id, the target's columns, then any that RETURNING needs from other relations.
    pub source: Query,
    pub returning: Option<Returning>,
}
