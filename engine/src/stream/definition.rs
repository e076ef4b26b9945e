//! What a save keeps of a derived stream besides its rows and state. The catalog may not have the stream yet.

use std::borrow::Cow;
use std::sync::Arc;

use freshet_catalog::{ContinuousQuery, Derived};
use freshet_dataflow::{PhysicalPlan, Relations};
use freshet_plan::{Aggregate, ContinuousOptions, Expr, Rel, arrival};
use freshet_types::time::zone_data_version;
use freshet_types::{Context, Oid, Result, Type};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct Definition {
    pub(super) derived: Derived,
    /// The index on the query's key. Without one, retracted rows are found by a hash of all their values.
    pub(super) key_index: Option<Oid>,
    pub(super) append_only: bool,
    /// Whether, as a successor, it adds to the stream's rows and does not replace them.
    #[serde(default)]
    pub(super) keeps_history: bool,
    /// Format 1 stored none.
    #[serde(default)]
    physical: Option<PhysicalPlan>,
    /// Its query's inputs, and then the streams further up whose time it watches. Format 1 has only the former.
    #[serde(default)]
    inputs: Option<Vec<Oid>>,
    /// Format 1 noted none.
    #[serde(default)]
    versions: Option<Versions>,
    /// The one that it was made on. The catalog has the one that it is on now.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) cluster: Option<String>,
}

/// Of what a stream's rows were computed by.
#[derive(PartialEq, Serialize, Deserialize)]
struct Versions {
    functions: u32,
    /// Only if its query may use a zone other than UTC.
    zones: Option<String>,
}

/// Why a stream that an earlier release made may hold other rows than it would today.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Doubt {
    /// Its watermark followed other times, so it may have taken rows for late that were not.
    Time,
    /// Its values, or its choice among ties.
    Values,
}

/// The functions whose results have changed since format 1.
const CORRECTED_FUNCTIONS: &[&str] = &["to_char", "timezone"];

/// Whether format 1 planned or computed such a node wrongly in some cases.
fn has_been_corrected(rel: &Rel) -> bool {
    let is_corrected = |part: &Expr| match part {
        Expr::Call { function, args, .. } if function.name == "substring" => {
            args.iter().all(|arg| arg.ty() == Type::TEXT)
        }
        Expr::Call { function, .. } => CORRECTED_FUNCTIONS.contains(&function.name),
        Expr::Cast { input, to, .. } => to.ty == Type::TIMESTAMPTZ && input.ty() == Type::TEXT,
        _ => false,
    };
    let has_loose_ties =
        |plan: &Aggregate| plan.calls.iter().any(|(_, call)| call.is_first_or_last()) && arrival::is_mixed(&plan.input);
    matches!(rel, Rel::SlidingFilter(_) | Rel::TopN(_) | Rel::Over(_))
        || matches!(rel, Rel::Aggregate(plan) if has_loose_ties(plan))
        // A correlated subquery is joined back in this way.
        || matches!(rel, Rel::Join(join) if join.keys.iter().any(|key| key.nulls_equal && !key.left.ty().compares_natively()))
        || rel.exprs().iter().any(|expr| expr.any(is_corrected))
}

impl Versions {
    fn now(plan: &ContinuousQuery) -> Self {
        let may_name_zone = |part: &Expr| match part {
            Expr::Call { args, ty, .. } => ty.is_timestamp() && args.iter().any(|arg| arg.ty() == Type::TEXT),
            Expr::Cast { input, to, .. } => to.ty == Type::TIMESTAMPTZ && !input.ty().is_timestamp(),
            _ => false,
        };
        let uses_zones = |rel: &Rel| {
            matches!(rel, Rel::Aggregate(plan) if plan.window.as_ref().is_some_and(|window| window.zone.is_some()))
                || rel.exprs().iter().any(|expr| expr.any(may_name_zone))
        };
        let zones = (plan.zone != "UTC" || plan.query.rel.any(uses_zones)).then(|| zone_data_version().to_owned());
        Self { functions: freshet_functions::RESULTS_VERSION, zones }
    }
}

impl Definition {
    pub fn new(
        relations: &dyn Relations,
        derived: &Derived,
        key_index: Option<Oid>,
        append_only: bool,
        keeps_history: bool,
    ) -> Result<Self> {
        if derived.is_unfilled {
            // A query that could never run is refused now.
            PhysicalPlan::choose(&derived.plan.query, derived.options, &derived.plan.context()?, relations)?;
            let mut idle = Derived { options: ContinuousOptions::default(), is_unfilled: false, ..derived.clone() };
            let query = Arc::make_mut(&mut idle.plan.query);
            query.columns.iter_mut().for_each(|column| *column = query.ids.column(column.ty));
            query.rel = Rel::Values { columns: query.columns.clone(), rows: Vec::new() };
            idle.plan.inputs.clear();
            return Self::new(relations, &idle, key_index, append_only, false);
        }
        let plan = &derived.plan;
        let physical = PhysicalPlan::choose(&plan.query, derived.options, &plan.context()?, relations)?;
        let versions = Some(Versions::now(plan));
        let inputs = Some([plan.inputs.clone(), physical.gauged_relations()].concat());
        Ok(Self {
            derived: derived.clone(),
            key_index,
            append_only,
            keeps_history,
            physical: Some(physical),
            inputs,
            versions,
            cluster: None,
        })
    }

    /// A stream that is made on a cluster has its state divided.
    pub fn on_cluster(mut self, cluster: Option<String>) -> Self {
        if let (Some(physical), Some(_)) = (&mut self.physical, &cluster) {
            physical.divide();
        }
        Self { cluster, ..self }
    }

    /// Gives its physical plan, from now on divided.
    pub(super) fn divide(&mut self) -> Result<&PhysicalPlan> {
        let mut physical = self.physical_plan(&self.derived.plan.context()?)?.into_owned();
        physical.divide();
        Ok(self.physical.insert(physical))
    }

    pub fn inputs(&self) -> &[Oid] {
        self.inputs.as_ref().unwrap_or(&self.derived.plan.inputs)
    }

    /// Whether it would compute each of its rows as it did then. `None` if that is not known.
    pub(super) fn is_current(&self) -> Option<bool> {
        self.versions.as_ref().map(|versions| *versions == Versions::now(&self.derived.plan))
    }

    /// `has_errors` if rows of it are failing, as some did needlessly.
    pub fn doubt(&self, relations: &dyn Relations, has_errors: bool) -> Result<Option<Doubt>> {
        if let Some(is_current) = self.is_current() {
            return Ok((!is_current).then_some(Doubt::Values));
        }
        let (Derived { plan, options, .. }, context) = (&self.derived, self.derived.plan.context()?);
        let (old, new) =
            (self.physical_plan(&context)?, PhysicalPlan::choose(&plan.query, *options, &context, relations)?);
        if !new.keeps_time_as(&old) {
            return Ok(Some(Doubt::Time));
        }
        Ok((has_errors || !new.orders_as(&old) || plan.query.rel.any(has_been_corrected)).then_some(Doubt::Values))
    }

    /// Whether its windows, if any, would close as today's plan would have them close.
    pub fn keeps_time_under(&self, relations: &dyn Relations) -> Result<bool> {
        let (Derived { plan, options, .. }, context) = (&self.derived, self.derived.plan.context()?);
        Ok(PhysicalPlan::choose(&plan.query, *options, &context, relations)?
            .keeps_time_as(&*self.physical_plan(&context)?))
    }

    /// Whether `successor` could go on where it stands, with no row left out or counted twice.
    pub fn holds_back_as(&self, successor: &Derived, relations: &dyn Relations) -> Result<bool> {
        let context = successor.plan.context()?;
        PhysicalPlan::choose(&successor.plan.query, successor.options, &context, relations)?
            .holds_back_as(&*self.physical_plan(&self.derived.plan.context()?)?, &context)
    }

    pub fn has_idle_timeout(&self) -> Result<bool> {
        Ok(self.physical_plan(&self.derived.plan.context()?)?.has_idle_timeout())
    }

    pub(super) fn physical_plan(&self, context: &Context) -> Result<Cow<'_, PhysicalPlan>> {
        match &self.physical {
            Some(physical) => Ok(Cow::Borrowed(physical)),
            None => PhysicalPlan::of_format_1(&self.derived.plan.query, self.derived.options, context).map(Cow::Owned),
        }
    }
}
