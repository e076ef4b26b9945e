//! Relational plans. Pull queries and continuous queries are both run from these nodes.
//!
//! Views and derived streams keep their plans in the catalog, so the serialised form is part of the storage format.

use freshet_functions::SetFunctionRef;
use freshet_functions::aggregate::AggregateFunction;
use freshet_functions::over::{Frame, OverFunction};
use freshet_types::{Field, Micros, Oid};
use serde::{Deserialize, Serialize};

use super::access::{Access, Index};
use super::{Column, ColumnIds, Expr, SortKey};

/// A whole SELECT.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Query {
    pub rel: Rel,
    /// The columns of `rel` that make the result, in order. One may appear twice.
    pub columns: Vec<Column>,
    /// One for each of `columns`.
    pub fields: Vec<Field>,
    pub ids: ColumnIds,
    /// Of a query that is bound as a statement of its own, as a view's is.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub volatile_reads: Vec<VolatileRead>,
    /// Of an optimised query: whether some of its joins stand for subqueries or outer joins that give each row one value.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub looks_up_values: bool,
}

impl Query {
    pub fn new(rel: Rel, columns: Vec<Column>, fields: Vec<Field>, ids: ColumnIds) -> Self {
        Self { rel, columns, fields, ids, volatile_reads: Vec::new(), looks_up_values: false }
    }
}

/// A relation that is read by a VOLATILE function, whose body has been copied into a plan.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct VolatileRead {
    pub function: String,
    pub relation: Oid,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Rel {
    Scan(Scan),
    /// Rows of expressions that have no input. `SELECT 1` projects one row of no columns.
    Values {
        columns: Vec<Column>,
        rows: Vec<Vec<Expr>>,
    },
    Filter {
        input: Box<Rel>,
        predicate: Expr,
    },
    /// Gives exactly these columns. `(c, Expr::Column(c))` passes one on.
    Project {
        input: Box<Rel>,
        columns: Vec<(Column, Expr)>,
    },
    Join(Box<Join>),
    AsOf(Box<AsOf>),
    Aggregate(Box<Aggregate>),
    /// The input's columns, then one for each call.
    Over(Box<Over>),
    /// ORDER BY, LIMIT and OFFSET, DISTINCT ON, and `row_number() <= n`.
    TopN(Box<TopN>),
    /// UNION ALL. Each input lists which of its columns become `columns`. INTERSECT and EXCEPT count over a union.
    Union {
        columns: Vec<Column>,
        inputs: Vec<(Rel, Vec<Column>)>,
    },
    /// The input's columns, then those of set-returning functions, which advance side by side.
    Expand {
        input: Box<Rel>,
        calls: Vec<SetCall>,
        ordinality: Option<Column>,
    },
    Recursive(Box<Recursive>),
    /// The rows that the last round of the enclosing [`Recursive`] with this `id` gave.
    WorkTable {
        id: u32,
        columns: Vec<Column>,
    },
    /// Keeps a row while `time <op> bound` holds as the clock moves. Made by the optimiser, for continuous queries.
    SlidingFilter(Box<SlidingFilter>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Scan {
    pub relation: Oid,
    /// For EXPLAIN.
    pub name: String,
    /// For EXPLAIN too, by slot.
    pub column_names: Box<[(usize, String)]>,
    pub columns: Vec<(Column, ScanColumn)>,
    pub append_only: bool,
    /// Sets of slots that are unique and NOT NULL.
    pub keys: Vec<Vec<usize>>,
    /// Every index, for the optimiser to choose from.
    pub indexes: Vec<Index>,
    pub estimated_rows: u64,
    /// How a pull query may read fewer rows.
    #[serde(skip)]
    pub access: Option<Box<Access>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ScanColumn {
    /// A stored column. A slot keeps its number when other columns are dropped.
    Slot(usize),
    /// `bigint`: the row's permanent id.
    RowId,
    /// `ingest_time()`: when the row was committed. A retraction carries the time of the row that it retracts.
    IngestTime,
    /// `proc_time()`: when the query took the row in.
    ProcTime,
    /// `stream_offset()`, a `bigint`.
    Offset,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum JoinKind {
    Inner,
    Left,
    Right,
    Full,
    /// The left rows that have a match.
    Semi,
    /// The left rows that have none.
    Anti,
    /// Every left row, and a boolean that is never NULL: whether it has a match.
    Mark(Column),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Join {
    pub kind: JoinKind,
    pub left: Rel,
    /// Until the optimiser has run it may refer to the columns of `left` (LATERAL).
    pub right: Rel,
    /// Equalities, which the optimiser takes out of `condition`.
    pub keys: Vec<JoinKey>,
    pub condition: Option<Expr>,
    /// `FOR SYSTEM_TIME AS OF proc_time()`. Inner or left.
    pub is_lookup: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JoinKey {
    pub left: Expr,
    pub right: Expr,
    pub nulls_equal: bool,
}

/// `ASOF JOIN`: each left row, beside the nearest of the right rows that have its keys. Of equally near ones, it gets
/// the last to arrive.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AsOf {
    pub left: Rel,
    pub right: Rel,
    /// Whether a left row that has no such row is kept, beside NULLs.
    pub is_outer: bool,
    /// A column of each side. NULL equals nothing.
    pub keys: Vec<[Column; 2]>,
    pub times: [Column; 2],
    /// One of the four inequalities. It holds between the left time and the right.
    pub op: super::Comparison,
}

impl AsOf {
    /// Whether the right row is an earlier one.
    pub fn looks_back(&self) -> bool {
        matches!(self.op, super::Comparison::Gt | super::Comparison::GtEq)
    }

    pub fn allows_equal_times(&self) -> bool {
        matches!(self.op, super::Comparison::LtEq | super::Comparison::GtEq)
    }

    /// The key columns of the left side (0) or of the right (1).
    pub fn keys_of(&self, side: usize) -> Vec<Column> {
        self.keys.iter().map(|key| key[side]).collect()
    }
}

/// Gives the group columns (under their own ids), the window's columns, then one column for each call. With neither
/// groups nor a window it gives exactly one row. DISTINCT is an aggregate with no calls.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Aggregate {
    pub input: Rel,
    pub groups: Vec<Column>,
    pub calls: Vec<(Column, AggregateCall)>,
    pub window: Option<Window>,
}

/// Its arguments are columns of the input: expressions are evaluated before any state is touched.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AggregateCall {
    pub function: AggregateFunction,
    pub args: Vec<Column>,
    pub is_distinct: bool,
    pub filter: Option<Column>,
    pub order: Vec<SortKey>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum WindowShape {
    /// TUMBLE is a hop whose slide equals its size.
    Hop {
        size: Micros,
        slide: Micros,
    },
    Session {
        gap: Micros,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Window {
    pub shape: WindowShape,
    pub time: Column,
    pub delay: Micros,
    pub allowed_lateness: Micros,
    pub idle_timeout: Option<Micros>,
    pub zone: Option<String>,
    pub begin: Column,
    pub end: Column,
    /// `window_closed(*)`.
    pub closed: Column,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Over {
    pub input: Rel,
    pub partition: Vec<Column>,
    pub order: Vec<SortKey>,
    /// The order of rows among their peers, if the input's own depends on how it is run.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ties: Vec<SortKey>,
    pub calls: Vec<(Column, OverCall)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OverCall {
    pub function: OverFunction,
    pub args: Vec<Column>,
    pub filter: Option<Column>,
    pub frame: Frame,
}

/// Of each partition, in `order`, skips `offset` rows and gives `limit`. With no partition, a pull query's rows come
/// out in that order, and stay in it through projections and filters.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TopN {
    pub input: Rel,
    pub partition: Vec<Column>,
    pub order: Vec<SortKey>,
    /// Both are `bigint` expressions with no input; NULL is as if absent.
    pub limit: Option<Expr>,
    pub offset: Option<Expr>,
    pub with_ties: bool,
    /// Whether it gives the rows that come first, so that a new row never takes the place of an old one. The optimiser
    /// finds that out, for continuous queries.
    #[serde(default)]
    pub keeps_first: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SetCall {
    pub function: SetFunctionRef,
    pub args: Vec<Expr>,
    pub columns: Vec<Column>,
}

/// WITH RECURSIVE, for pull queries. Each side lists which of its columns become `columns`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Recursive {
    pub id: u32,
    pub columns: Vec<Column>,
    pub seed: (Rel, Vec<Column>),
    pub step: (Rel, Vec<Column>),
    pub is_distinct: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SlidingFilter {
    pub input: Rel,
    /// A `date` or either timestamp.
    pub time: Column,
    /// One of the four inequalities, or `Eq`.
    pub op: super::Comparison,
    /// Of the type of `time`. Its only input is the `timestamptz` column `clock`, and it grows with it.
    pub bound: Expr,
    pub clock: Column,
    /// Whether the bound steps back now and then, at a month's end or when the clocks change.
    #[serde(default)]
    pub may_fall: bool,
}

impl SlidingFilter {
    pub fn lets_rows_leave(&self) -> bool {
        self.may_fall || !matches!(self.op, super::Comparison::Lt | super::Comparison::LtEq)
    }
}
