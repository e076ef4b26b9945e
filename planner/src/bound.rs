//! Queries and writes, bound to the catalog and ready to be optimised.

use std::sync::Arc;

use freshet_types::{Error, Field, Oid, Type};

use crate::catalog::Relation;
use freshet_plan::{Column, Expr, Query};

#[derive(Clone, Debug)]
pub struct Bound {
    /// The writes within WITH, and the subqueries that lock rows. They run first, in order and on the statement's
    /// snapshot. What the nth returns is the relation [`step_relation(n)`](step_relation).
    pub steps: Vec<Action>,
    pub action: Action,
    /// The type of each `$n`, as given or inferred.
    pub parameters: Vec<Type>,
    /// Every relation that the statement itself names. What a view reads is among that view's own uses.
    pub uses: Vec<Use>,
    /// The indexes of the primary keys by which a GROUP BY may show other columns.
    pub grouped_keys: Vec<Oid>,
    /// If the action may write only one row, what it fails with at a second.
    pub second_row_error: Option<Error>,
}

#[derive(Clone, Debug)]
pub enum Action {
    Pull(Box<Query>),
    /// `SELECT ... FOR UPDATE | SHARE`.
    Lock(Box<Lock>),
    Push(Box<Push>),
    Insert(Box<Insert>),
    Update(Box<Update>),
    Delete(Box<Delete>),
    Merge(Box<Merge>),
}

/// The input of a [`RowExprs::query`]. This id and those of steps are above the system's and below the users'.
pub const GIVEN_ROWS: Oid = Oid(15_999);
pub const MOST_STEPS: usize = 300;

pub fn step_relation(step: usize) -> Oid {
    Oid(GIVEN_ROWS.0 + 1 + step as u32)
}

impl Action {
    /// The query that gives it its rows.
    pub fn source(&self) -> &Query {
        match self {
            Self::Pull(query) => query,
            Self::Lock(lock) => &lock.query,
            Self::Push(push) => &push.query,
            Self::Insert(insert) => &insert.source,
            Self::Update(update) => &update.source,
            Self::Delete(delete) => &delete.source,
            Self::Merge(merge) => &merge.source,
        }
    }

    /// The columns that it returns, unless it is a push query.
    pub fn fields(&self) -> Option<&[Field]> {
        match self {
            Self::Pull(query) => Some(&query.fields),
            Self::Lock(lock) => Some(&lock.query.fields[..lock.visible]),
            Self::Insert(insert) => Some(&insert.returning.as_ref()?.fields),
            Self::Update(update) => Some(&update.returning.as_ref()?.fields),
            Self::Delete(delete) => Some(&delete.returning.as_ref()?.fields),
            Self::Push(_) | Self::Merge(_) => None,
        }
    }

    fn queries_mut(&mut self) -> Vec<&mut Query> {
        let (source, returning, update) = match self {
            Self::Pull(query) => return vec![query],
            Self::Lock(lock) => return vec![&mut lock.query],
            Self::Push(push) => return vec![&mut push.query],
            Self::Merge(merge) => return vec![&mut merge.source],
            Self::Insert(insert) => {
                let update = insert.on_conflict.as_mut().and_then(|clause| clause.update.as_mut());
                (&mut insert.source, &mut insert.returning, update)
            }
            Self::Update(update) => (&mut update.source, &mut update.returning, None),
            Self::Delete(delete) => (&mut delete.source, &mut delete.returning, None),
        };
        let updated = update.into_iter().flat_map(|update| update.condition.iter_mut().chain([&mut update.values]));
        let computed = updated.chain(returning.as_mut().map(|returning| &mut returning.values));
        computed.filter_map(|computed| computed.query.as_mut()).chain([source]).collect()
    }
}

impl Bound {
    pub fn queries_mut(&mut self) -> impl Iterator<Item = &mut Query> {
        self.steps.iter_mut().chain([&mut self.action]).flat_map(Action::queries_mut)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Select,
    Insert,
    Update,
    Delete,
    /// Of a type or a function, which stands in the place of the relation.
    Usage,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Use {
    pub relation: Oid,
    pub access: Access,
    /// The slots that it reads. A view's columns count from 0.
    pub slots: Vec<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum LockStrength {
    Share,
    NoKeyUpdate,
    /// Also keeps other transactions from referring to the row.
    Update,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockWait {
    Wait,
    NoWait,
    SkipLocked,
}

#[derive(Clone, Debug)]
pub struct Lock {
    /// Has the visible columns first, then for each of `targets` its row id and each of its columns, and then `late_reads`.
    /// It leaves out LIMIT and OFFSET, which apply to the rows that were locked.
    pub query: Query,
    pub visible: usize,
    /// The visible columns that are computed only for the rows that are given, by position. The query has NULL in their place.
    pub late: Vec<(usize, Expr)>,
    pub late_reads: Vec<Column>,
    pub targets: Vec<(Arc<Relation>, LockStrength)>,
    /// If the query gives only so many of its first rows, which are nearly always enough. Its topmost top-N has that limit.
    pub page: Option<i64>,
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

/// Values that are computed from each row that a statement writes.
#[derive(Clone, Debug)]
pub struct RowExprs {
    pub row: Vec<Column>,
    pub exprs: Vec<Expr>,
    /// If they hold a subquery, this computes them, in order, from [`GIVEN_ROWS`].
    pub query: Option<Query>,
}

#[derive(Clone, Debug)]
pub struct Returning {
    /// Over one column for each of the target's, then the extra columns of an UPDATE's or DELETE's source.
    pub values: RowExprs,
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

/// Both are over the target's columns for the stored row, then again for `excluded`.
#[derive(Clone, Debug)]
pub struct ConflictUpdate {
    /// One for each column of the target.
    pub values: RowExprs,
    pub condition: Option<RowExprs>,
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

#[derive(Clone, Debug)]
pub struct Merge {
    pub target: Arc<Relation>,
    /// Gives a [`MergeAction`] as an `integer`, and then what an [`Update`]'s source does.
    pub source: Query,
    pub stamped: Vec<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MergeAction {
    Delete,
    Update,
    Insert,
}
