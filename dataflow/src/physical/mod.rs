//! The physical plan: for each node of a query, which operator runs it and how that lays out its state.
//!
//! It is chosen once, when a stream is made, and stored with it. Opening a dataflow decides nothing, so the rules in
//! `choose` may be tuned at will: state is always read as it was written. These types are part of the storage format.
//!
//! A node keeps its state in the child space of its `id`, which never changes.

mod choose;
mod row_ids;
mod spellings;

use freshet_plan::{Column, ColumnId, Rel};
use freshet_types::Oid;
use freshet_window::Rules;
use serde::{Deserialize, Serialize};

use crate::aggregate::Grouping;
use crate::join::{Comparand, JoinForm};
use crate::mapping::Mapping;
use crate::over::OverForm;
use crate::progress::{Gauge, Origin};
use crate::top_n::Limits;

#[derive(Clone, Serialize, Deserialize)]
pub struct PhysicalPlan {
    /// The query's plan, with the row ids that operators need.
    pub(crate) rel: Rel,
    pub(crate) columns: Vec<Column>,
    pub(crate) root: PhysicalNode,
    /// The columns whose progress some operator, or a reader of the result, needs.
    pub(crate) watched: Vec<ColumnId>,
    pub(crate) gauges: Vec<(ColumnId, Gauge)>,
    pub(crate) mappings: Vec<(ColumnId, Mapping)>,
    /// The result's columns whose progress it passes on, by position.
    pub(crate) times: Vec<(usize, Vec<Origin>)>,
    pub(crate) is_append_only: bool,
    pub(crate) is_stateless: bool,
    pub(crate) early_results: bool,
}

impl PhysicalPlan {
    /// The streams further up whose time it watches. They are inputs too, besides those that its query scans.
    pub fn gauged_relations(&self) -> Vec<Oid> {
        let mut relations: Vec<_> = self.gauges.iter().map(|(_, gauge)| gauge.scan.relation).collect();
        relations.retain(|&relation| self.rel.scans().iter().all(|scan| scan.relation != relation));
        relations.sort_unstable();
        relations.dedup();
        relations
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct PhysicalNode {
    pub id: u16,
    pub form: Form,
    /// Whether equal `-` and `+` rows that it gives are cancelled, because what reads them is costly.
    pub cancels: bool,
    /// One for each of [`inputs_of`].
    pub inputs: Vec<PhysicalNode>,
}

/// Where a watermark comes from.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Pace {
    pub time: Column,
    pub rules: Rules,
    /// Empty if the column could not be traced: then the times that reach the operator are all there is to go by.
    pub origins: Vec<Origin>,
    /// Whether a sliding filter takes rows out of the input. Their leaving is not late.
    pub slides: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Form {
    /// A sort with no limit, which changes nothing. It has no id of its own.
    Passed,
    Scan {
        remembers_proc_times: bool,
    },
    /// VALUES, a filter, a projection or UNION ALL.
    Stateless,
    /// `carried` has the input's columns that are passed on, if not all are.
    Expand {
        carried: Option<Vec<bool>>,
    },
    /// `generate_series(1, n)` whose numbers nobody reads.
    Repeat,
    SlidingFilter,
    Aggregate(Grouping),
    Hop {
        grouping: Grouping,
        pace: Pace,
        uses_ranges: bool,
    },
    Session {
        grouping: Grouping,
        pace: Pace,
        keeps_rows: bool,
    },
    Over(OverForm),
    /// Only `rank()` and `dense_rank()`.
    Ranks,
    /// With `is_numbered` it also does the work of the `row_number()` above its limit.
    Leaders {
        limits: Limits,
        is_numbered: bool,
    },
    Ordered(Limits),
    /// `paces` if it frees its rows as time passes.
    Join {
        form: JoinForm,
        paces: Option<Box<[Pace; 2]>>,
    },
    LookupJoin {
        remembers: bool,
    },
    ThresholdJoin(Comparand),
}

/// The nodes that the operator for `rel` reads.
pub(crate) fn inputs_of<'a>(rel: &'a Rel, form: &Form) -> Vec<&'a Rel> {
    match (rel, form) {
        (Rel::Over(over), Form::Leaders { is_numbered: true, .. }) => over.input.inputs(),
        (Rel::Join(join), _) => vec![&join.left, &join.right],
        _ => rel.inputs(),
    }
}

impl PhysicalNode {
    pub fn any(&self, test: &impl Fn(&Form) -> bool) -> bool {
        test(&self.form) || self.inputs.iter().any(|input| input.any(test))
    }
}
