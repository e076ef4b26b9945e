//! Temporary objects. Each session has a schema for them, made with the first, that no other session can look into.
//! Nothing lasting may depend on them, so they can go without notice when the session ends, or at the next start.

use std::sync::Arc;

use freshet_planner::command::TEMPORARY_SCHEMA;
use freshet_types::Oid;

use super::{Catalog, Kind, Namespace, Object, Scope};

impl Scope {
    pub fn temporary_schema(&self) -> String {
        format!("{TEMPORARY_SCHEMA}_{}", self.session)
    }
}

impl Catalog {
    pub fn temporary_schema(&self, scope: &Scope) -> Option<&Arc<Object>> {
        self.find(Namespace::Schemas(scope.database), &scope.temporary_schema())
    }

    /// Whether it is some session's schema, or is in one.
    pub fn is_temporary(&self, id: Oid) -> bool {
        self.get(id).is_some_and(|object| match object.kind {
            Kind::Schema => object.name.starts_with(TEMPORARY_SCHEMA),
            _ => self.is_temporary(object.parent),
        })
    }

    /// A schema of temporary objects, after all that is in it.
    pub fn temporary_objects<'a>(&'a self, schema: &'a Arc<Object>) -> impl Iterator<Item = &'a Arc<Object>> {
        let members = self.members(Namespace::Relations(schema.id));
        members.flat_map(|member| self.members(Namespace::ForeignKeys(member.id)).chain([member])).chain([schema])
    }
}
