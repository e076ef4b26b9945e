//! What a save keeps of a derived stream besides its rows and state. The catalog may not have the stream yet.

use std::borrow::Cow;

use freshet_catalog::{Catalog, Derived};
use freshet_dataflow::PhysicalPlan;
use freshet_types::{Context, Oid, Result};
use serde::{Deserialize, Serialize};

use crate::lineage::provenance;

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
}

impl Definition {
    pub fn new(catalog: &Catalog, derived: &Derived, key_index: Option<Oid>, append_only: bool) -> Result<Self> {
        let plan = &derived.plan;
        let physical =
            PhysicalPlan::choose(&plan.query, derived.options, &plan.context()?, &|id| provenance(catalog, id))?;
        let inputs = Some([plan.inputs.clone(), physical.gauged_relations()].concat());
        Ok(Self { derived: derived.clone(), key_index, append_only, physical: Some(physical), inputs })
    }

    pub fn inputs(&self) -> &[Oid] {
        self.inputs.as_ref().unwrap_or(&self.derived.plan.inputs)
    }

    pub(super) fn is_of_format_1(&self) -> bool {
        self.physical.is_none()
    }

    pub(super) fn physical_plan(&self, context: &Context) -> Result<Cow<'_, PhysicalPlan>> {
        match &self.physical {
            Some(physical) => Ok(Cow::Borrowed(physical)),
            None => PhysicalPlan::of_format_1(&self.derived.plan.query, self.derived.options, context).map(Cow::Owned),
        }
    }
}
