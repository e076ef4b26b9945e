//! What following a time down a plan has to hand.

use std::cell::Cell;
use std::sync::Arc;

use freshet_plan::{ContinuousOptions, Query};
use freshet_types::{Context, Oid};

/// Views and derived streams that each use the last twice would double the work at every level. Past this many parts of
/// expressions, a time goes by the rows that arrive.
pub(super) const MOST_WORK: usize = 200_000;

/// Where a relation's rows come from.
pub enum Provenance {
    Table,
    Stream,
    /// An optimised query, what it is evaluated in, and its options.
    Derived(Arc<Query>, Context, ContinuousOptions),
}

/// What choosing a plan needs to know of the catalog.
pub trait Relations {
    fn provenance(&self, relation: Oid) -> Provenance;

    /// Whether the query's owner may read it whole. A watermark is shown to that role, so one that is computed from rows
    /// which a view or a derived stream hides would tell of them.
    fn is_readable(&self, relation: Oid) -> bool;
}

#[derive(Clone, Copy)]
pub struct Tracer<'a> {
    pub context: &'a Context,
    pub options: ContinuousOptions,
    pub relations: &'a dyn Relations,
    /// Format 1's sessions do not list their beginnings, unless `window_begin` itself is followed.
    pub is_format_1: bool,
    /// Whether the plan is that of a derived stream further up, whose scans are not ours.
    pub is_upstream: bool,
    pub work: &'a Cell<usize>,
}
