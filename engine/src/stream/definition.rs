//! What a save keeps of a derived stream besides its rows and state. The catalog may not have the stream yet.

use std::borrow::Cow;

use freshet_catalog::{ContinuousQuery, Derived};
use freshet_dataflow::{PhysicalPlan, Relations};
use freshet_plan::{Expr, Rel};
use freshet_types::time::zone_data_version;
use freshet_types::{Context, Oid, Result, Type};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct Definition {
    pub(super) derived: Derived,
    /// The index on the query's key. Without one, retracted rows are found by a hash of all their values.
    pub(super) key_index: Option<Oid>,
    pub(super) append_only: bool,
    /// Format 1 stored none.
    #[serde(default)]
    physical: Option<PhysicalPlan>,
    /// Its query's inputs, and then the streams further up whose time it watches. Format 1 has only the former.
    #[serde(default)]
    inputs: Option<Vec<Oid>>,
    /// Format 1 noted none.
    #[serde(default)]
    versions: Option<Versions>,
}

/// Of what a stream's rows were computed by.
#[derive(PartialEq, Serialize, Deserialize)]
struct Versions {
    functions: u32,
    /// Only if its query may use a zone other than UTC.
    zones: Option<String>,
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
    ) -> Result<Self> {
        let plan = &derived.plan;
        let physical = PhysicalPlan::choose(&plan.query, derived.options, &plan.context()?, relations)?;
        let versions = Some(Versions::now(plan));
        let inputs = Some([plan.inputs.clone(), physical.gauged_relations()].concat());
        Ok(Self { derived: derived.clone(), key_index, append_only, physical: Some(physical), inputs, versions })
    }

    pub fn inputs(&self) -> &[Oid] {
        self.inputs.as_ref().unwrap_or(&self.derived.plan.inputs)
    }

    /// Whether it would compute each of its rows as it did then. `None` if that is not known.
    pub(super) fn is_current(&self) -> Option<bool> {
        self.versions.as_ref().map(|versions| *versions == Versions::now(&self.derived.plan))
    }

    pub(super) fn physical_plan(&self, context: &Context) -> Result<Cow<'_, PhysicalPlan>> {
        match &self.physical {
            Some(physical) => Ok(Cow::Borrowed(physical)),
            None => PhysicalPlan::of_format_1(&self.derived.plan.query, self.derived.options, context).map(Cow::Owned),
        }
    }
}
