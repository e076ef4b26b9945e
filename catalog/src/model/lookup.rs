//! Finds objects by name, along a session's search path.

use std::sync::Arc;

use freshet_planner::catalog::Name;
use freshet_types::text::quote_ident;
use freshet_types::{Oid, Result, bail, error};

use super::{Catalog, Namespace, Object, Privilege, SYSTEM_SCHEMAS};

/// Who looks a name up, and from where.
#[derive(Clone, Debug)]
pub struct Scope {
    pub database: Oid,
    /// The current role.
    pub role: Oid,
    /// The names in `search_path`, among which `$user` stands for the role's.
    pub search_path: Arc<[String]>,
}

impl Catalog {
    /// Fails with 3D000.
    pub fn database(&self, name: &str) -> Result<&Arc<Object>> {
        self.find(Namespace::Databases, name)
            .ok_or_else(|| error!(INVALID_CATALOG_NAME, "database \"{name}\" does not exist"))
    }

    /// Fails with 42704.
    pub fn role(&self, name: &str) -> Result<&Arc<Object>> {
        self.find(Namespace::Roles, name).ok_or_else(|| error!(UNDEFINED_OBJECT, "role \"{name}\" does not exist"))
    }

    /// Fails with 3F000.
    pub fn schema(&self, database: Oid, name: &str) -> Result<&Arc<Object>> {
        self.find(Namespace::Schemas(database), name)
            .ok_or_else(|| error!(INVALID_SCHEMA_NAME, "schema \"{name}\" does not exist"))
    }

    /// Fails with 42704.
    pub fn subscription(&self, database: Oid, name: &str) -> Result<&Arc<Object>> {
        self.find(Namespace::Subscriptions(database), name)
            .ok_or_else(|| error!(UNDEFINED_OBJECT, "subscription \"{name}\" does not exist"))
    }

    /// The schemas on the search path that exist and that the role may use, leaving out the system's.
    pub fn search_path<'a>(&'a self, scope: &'a Scope) -> impl Iterator<Item = &'a Arc<Object>> {
        let names = scope.search_path.iter().map(|name| if name == "$user" { self.name_of(scope.role) } else { name });
        let schemas = names.filter_map(|name| self.find(Namespace::Schemas(scope.database), name));
        schemas.filter(|schema| self.has_privilege(scope.role, schema, Privilege::Usage))
    }

    /// The relation, index or sequence of this name. It fails only if the name is in another database, or in a schema
    /// that the role may not use. System relations are for the caller to try first.
    pub fn lookup(&self, scope: &Scope, name: &Name) -> Result<Option<&Arc<Object>>> {
        self.check_database(scope, name)?;
        let in_schema = |schema: Oid| self.find(Namespace::Relations(schema), &name.name);
        let Some(schema) = &name.schema else {
            return Ok(self.search_path(scope).find_map(|schema| in_schema(schema.id)));
        };
        let Some(schema) = self.find(Namespace::Schemas(scope.database), schema) else { return Ok(None) };
        self.check_privilege(scope.role, schema.id, Privilege::Usage)?;
        Ok(in_schema(schema.id))
    }

    /// As [`Catalog::lookup`], but fails with 42P01 if there is none.
    pub fn resolve(&self, scope: &Scope, name: &Name) -> Result<&Arc<Object>> {
        self.lookup(scope, name)?.ok_or_else(|| error!(UNDEFINED_TABLE, "relation \"{name}\" does not exist"))
    }

    /// The schema in which an object of this name would be made.
    pub fn creation_schema(&self, scope: &Scope, name: &Name) -> Result<Oid> {
        self.check_database(scope, name)?;
        match name.schema.as_deref() {
            Some("pg_temp") => bail!(FEATURE_NOT_SUPPORTED, "temporary objects are not supported"),
            Some(schema) if SYSTEM_SCHEMAS.contains(&schema) => {
                bail!(INSUFFICIENT_PRIVILEGE, "permission denied to create \"{name}\"")
            }
            Some(schema) => Ok(self.schema(scope.database, schema)?.id),
            None => (self.search_path(scope).next().map(|schema| schema.id))
                .ok_or_else(|| error!(INVALID_SCHEMA_NAME, "no schema has been selected to create in")),
        }
    }

    /// Whether its bare name finds it.
    pub fn is_visible(&self, scope: &Scope, object: &Object) -> bool {
        let found = self.search_path(scope).find_map(|schema| self.find(Namespace::Relations(schema.id), &object.name));
        !object.object_kind().is_in_schema() || found.is_some_and(|found| found.id == object.id)
    }

    /// As a `regclass` prints: quoted, and qualified only if it has to be.
    pub fn display_name(&self, scope: &Scope, object: &Object) -> String {
        if self.is_visible(scope, object) {
            return quote_ident(&object.name);
        }
        format!("{}.{}", quote_ident(self.name_of(object.parent)), quote_ident(&object.name))
    }

    fn check_database(&self, scope: &Scope, name: &Name) -> Result<()> {
        if name.database.as_ref().is_some_and(|database| database != self.name_of(scope.database)) {
            bail!(FEATURE_NOT_SUPPORTED, "cross-database references are not implemented: \"{name}\"");
        }
        Ok(())
    }
}
