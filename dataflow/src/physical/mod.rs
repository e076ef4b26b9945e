//! The physical plan: for each node of a query, which operator runs it and how that lays out its state.
//!
//! It is chosen once, when a stream is made, and stored with it. Opening a dataflow decides nothing, so the rules in
//! `choose` may be tuned at will: state is always read as it was written. These types are part of the storage format.
//!
//! A node keeps its state in the child space of its `id`, which never changes.

mod choose;
mod copies;
mod history;
mod row_ids;
mod spellings;
mod stages;

use freshet_plan::{Column, ColumnId, Rel, SortKey};
use freshet_types::Oid;
use freshet_window::Rules;
pub use history::Influence;
use serde::{Deserialize, Serialize};

pub(crate) use self::copies::Duplicate;
pub(crate) use self::stages::{dividing_keys, is_clocked};
use crate::aggregate::Grouping;
use crate::join::{Comparand, JoinForm};
use crate::lifetime::Lifespan;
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
    /// In the order in which they run. They have no operators or state of their own, unless it is divided.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) copies: Vec<Duplicate>,
    /// Whether its state is laid out in [shards](crate::spread), so that workers can share an operator.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_divided: bool,
}

impl PhysicalPlan {
    pub fn divide(&mut self) {
        self.is_divided = !self.is_stateless;
        stages::fuse(&self.rel, &mut self.root);
    }

    /// The streams further up whose time it watches. They are inputs too, besides those that its query scans.
    pub fn gauged_relations(&self) -> Vec<Oid> {
        let mut relations: Vec<_> = self.gauges.iter().map(|(_, gauge)| gauge.scan.relation).collect();
        relations.retain(|&relation| self.rel.scans().iter().all(|scan| scan.relation != relation));
        relations.sort_unstable();
        relations.dedup();
        relations
    }

    /// Whether it could not take just any change to its inputs, having freed state or counted on no retractions.
    pub fn lets_go(&self, is_derived: impl Fn(Oid) -> bool) -> bool {
        let trusts_input = self.rel.scans().iter().any(|scan| scan.append_only && is_derived(scan.relation));
        !self.is_stateless
            && (trusts_input || self.root.any(&|node| !node.paces().is_empty() || node.lifespan.is_some()))
    }

    /// Whether a window of it closes because no row has come.
    pub fn has_idle_timeout(&self) -> bool {
        self.root.any(&|node| node.paces().iter().any(|pace| pace.rules.idle_timeout.is_some()))
    }

    /// Whether its watermarks follow the same times as those of `other`, a plan of the same query.
    pub fn keeps_time_as(&self, other: &Self) -> bool {
        fn origins(node: &PhysicalNode) -> Vec<&[Origin]> {
            let paces = if matches!(node.form, Form::Over { .. }) { &[] } else { node.paces() };
            let own = paces.iter().map(|pace| &pace.origins[..]);
            own.chain(node.inputs.iter().flat_map(origins)).collect()
        }
        let offsets = |plan: &Self| -> Vec<Vec<_>> {
            origins(&plan.root).into_iter().map(|all| all.iter().map(|origin| origin.1).collect()).collect()
        };
        offsets(self) == offsets(other)
            && self.gauges.iter().map(|gauge| &gauge.1).eq(other.gauges.iter().map(|gauge| &gauge.1))
            && self.mappings.len() == other.mappings.len()
    }

    /// Whether it settles ties and follows spellings as `other`, a plan of the same query, does.
    pub fn orders_as(&self, other: &Self) -> bool {
        self.rel == other.rel
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct PhysicalNode {
    pub id: u16,
    pub form: Form,
    /// Whether equal `-` and `+` rows that it gives are cancelled, because what reads them is costly.
    pub cancels: bool,
    /// Whether, once the plan is divided, it runs in the [stage](stages) of its input.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_fused: bool,
    /// When it forgets a key, if it does.
    pub lifespan: Option<Lifespan>,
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

/// How a join frees its rows as time passes.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Freeing {
    pub paces: [Pace; 2],
    /// Whether a row's results wait until then.
    pub is_final: bool,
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
    /// `pace` if it frees its rows as time passes.
    Over {
        form: OverForm,
        pace: Option<Pace>,
    },
    /// Only `rank()` and `dense_rank()`.
    Ranks,
    /// With `is_numbered` it also does the work of the `row_number()` above its limit.
    Leaders {
        limits: Limits,
        is_numbered: bool,
    },
    /// `shared` has the positions of the columns that are kept once for the rows that repeat them.
    Ordered {
        #[serde(flatten)]
        limits: Limits,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        shared: Vec<usize>,
    },
    /// Keeps this many rows of each partition, by arrival.
    FirstRows(i64),
    Join {
        form: JoinForm,
        freeing: Option<Box<Freeing>>,
    },
    /// `ties` orders the right rows of one time.
    AsOf {
        ties: Vec<SortKey>,
        freeing: Option<Box<Freeing>>,
    },
    LookupJoin {
        remembers: bool,
    },
    ThresholdJoin(Comparand),
}

impl Form {
    /// Whether its operator keeps something of the rows that it is given.
    pub fn keeps_state(&self) -> bool {
        !matches!(self, Self::Passed | Self::Scan { .. } | Self::Stateless | Self::Expand { .. } | Self::Repeat)
    }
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
    pub fn any(&self, test: &impl Fn(&Self) -> bool) -> bool {
        test(self) || self.inputs.iter().any(|input| input.any(test))
    }

    /// The watermarks that it goes by.
    pub fn paces(&self) -> &[Pace] {
        match &self.form {
            Form::Hop { pace, .. } | Form::Session { pace, .. } => std::slice::from_ref(pace),
            Form::Over { pace, .. } => pace.as_slice(),
            Form::Join { freeing, .. } | Form::AsOf { freeing, .. } => freeing.as_ref().map_or(&[], |own| &own.paces),
            _ => &[],
        }
    }

    pub fn has_ttl(&self) -> bool {
        matches!(self.lifespan, Some(Lifespan::Idle { .. }))
    }
}
