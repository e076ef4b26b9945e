//! Finds the relations that a statement names, among the system's and the catalog's.

use std::sync::Arc;

use freshet_planner::catalog::{self as planner, Name};
use freshet_types::{Context, Oid, Result};

use crate::caller::Caller;

/// The catalog as the binder asks for it.
pub struct Binding<'a> {
    pub caller: &'a Caller,
    pub context: &'a Context,
}

impl planner::Catalog for Binding<'_> {
    fn relation(&self, name: &Name) -> Result<Arc<planner::Relation>> {
        let Caller { catalog, scope, .. } = self.caller;
        if let Some(relation) = super::lookup(name, self.caller) {
            return Ok(relation);
        }
        let object = catalog.resolve(scope, name)?;
        if object.sequence().is_some() {
            return Ok(Arc::new(super::sequence_relation(object, self.caller)));
        }
        catalog.planner_relation(object, &|id| self.caller.rows(id)).map(Arc::new)
    }

    fn context(&self) -> &Context {
        self.context
    }

    fn user_type(&self, name: &Name) -> Result<planner::ResolvedType> {
        self.caller.catalog.user_type(&self.caller.scope, name)
    }

    fn routines(&self, name: &Name) -> Result<Vec<(Oid, Arc<planner::Routine>)>> {
        self.caller.catalog.routines(&self.caller.scope, name)
    }

    fn extension_schema(&self, extension: &str) -> Option<String> {
        self.caller.catalog.extension_schema(&self.caller.scope, extension).map(|schema| schema.name.clone())
    }
}
