//! What a save keeps of a derived stream besides its rows and state. The catalog may not have the stream yet.

use std::borrow::Cow;

use freshet_catalog::Derived;
use freshet_dataflow::PhysicalPlan;
use freshet_types::{Context, Oid, Result};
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
}

impl Definition {
    pub fn new(derived: &Derived, key_index: Option<Oid>, append_only: bool) -> Result<Self> {
        let physical = PhysicalPlan::choose(&derived.plan.query, derived.options, &derived.plan.context()?)?;
        Ok(Self { derived: derived.clone(), key_index, append_only, physical: Some(physical) })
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
