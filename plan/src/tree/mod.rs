//! The plan that the binder makes, the optimiser rewrites and both engines run.

mod access;
mod build;
mod expr;
mod rel;
mod walk;

pub use access::{Access, Bounds, Formula, Index, IndexRange, Probe, Walk};
pub use expr::{Column, ColumnId, ColumnIds, Comparison, Expr, SortKey, Subquery, conjuncts};
pub use rel::{
    Aggregate, AggregateCall, AsOf, Join, JoinKey, JoinKind, Over, OverCall, Query, Recursive, Rel, Scan, ScanColumn,
    SetCall, SlidingFilter, TopN, VolatileRead, Window, WindowShape,
};
pub use walk::Renaming;
