//! Finds objects by name, along a session's search path.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use freshet_planner::catalog::Name;
use freshet_planner::command::TEMPORARY_SCHEMA;
use freshet_types::text::quote_ident;
use freshet_types::{Oid, Result, Type, bail, error};

use super::{Catalog, Namespace, Object, Privilege, SYSTEM_SCHEMAS};

/// Who looks a name up, and from where.
#[derive(Clone, Debug)]
pub struct Scope {
    pub database: Oid,
    /// The current role.
    pub role: Oid,
    /// The names in `search_path`, among which `$user` stands for the role's.
    pub search_path: Arc<[String]>,
    /// Its process id.
    pub session: i32,
}

/// Tells apart the functions of one name.
pub fn signature(parameters: impl Iterator<Item = Type>) -> u64 {
    let mut hasher = DefaultHasher::new();
    parameters.for_each(|ty| ty.hash(&mut hasher));
    hasher.finish()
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
        let schemas = names
            .filter(|name| !name.starts_with(TEMPORARY_SCHEMA))
            .filter_map(|name| self.find(Namespace::Schemas(scope.database), name));
        schemas.filter(|schema| self.has_privilege(scope.role, schema, Privilege::Usage))
    }

    /// The relation, index or sequence of this name. It fails only if the name is in another database, or in a schema
    /// that the role may not use. System relations are for the caller to try first.
    pub fn lookup(&self, scope: &Scope, name: &Name) -> Result<Option<&Arc<Object>>> {
        self.lookup_in(scope, name, Namespace::Relations)
    }

    pub(super) fn lookup_in(
        &self,
        scope: &Scope,
        name: &Name,
        within: impl Fn(Oid) -> Namespace,
    ) -> Result<Option<&Arc<Object>>> {
        Ok(self.schemas_for(scope, name)?.into_iter().find_map(|schema| self.find(within(schema), &name.name)))
    }

    /// The schemas in which a name is looked for, in order.
    fn schemas_for(&self, scope: &Scope, name: &Name) -> Result<Vec<Oid>> {
        self.check_database(scope, name)?;
        let own = self.temporary_schema(scope).into_iter();
        match name.schema.as_deref() {
            None => Ok(own.chain(self.search_path(scope)).map(|schema| schema.id).collect()),
            Some(schema) if is_own_temporary(scope, schema)? => Ok(own.map(|schema| schema.id).collect()),
            Some(schema) => {
                let found = self.find(Namespace::Schemas(scope.database), schema).into_iter();
                found
                    .map(|schema| self.check_privilege(scope.role, schema.id, Privilege::Usage).map(|()| schema.id))
                    .collect()
            }
        }
    }

    /// The functions of a schema, by their signature and name.
    fn signatures(&self, schema: Oid) -> impl Iterator<Item = Namespace> {
        self.names.range(Namespace::Functions(schema, 0)..=Namespace::Functions(schema, u64::MAX)).map(|found| *found.0)
    }

    pub fn functions_in(&self, schema: Oid) -> impl Iterator<Item = &Arc<Object>> {
        self.signatures(schema).flat_map(|namespace| self.members(namespace))
    }

    /// The users' functions of this name, from the first schema of the search path on.
    pub fn functions(&self, scope: &Scope, name: &Name) -> Result<Vec<&Arc<Object>>> {
        let namespaces = self.schemas_for(scope, name)?.into_iter().flat_map(|schema| self.signatures(schema));
        Ok(namespaces.filter_map(|namespace| self.find(namespace, &name.name)).collect())
    }

    /// Those of the first schema that has any of this name. Fails with 42704.
    pub fn foreign_keys_named(&self, scope: &Scope, name: &Name) -> Result<Vec<(&Arc<Object>, &super::ForeignKey)>> {
        let within = |schema: Oid| -> Vec<_> {
            let keys = self.members(Namespace::Relations(schema)).flat_map(|table| self.foreign_keys(table.id));
            keys.filter(|(object, _)| object.name == name.name).collect()
        };
        let found = self.schemas_for(scope, name)?.into_iter().map(within).find(|keys| !keys.is_empty());
        found.ok_or_else(|| error!(UNDEFINED_OBJECT, "constraint \"{name}\" does not exist"))
    }

    pub fn extension_schema(&self, scope: &Scope, name: &str) -> Option<&Arc<Object>> {
        let super::Kind::Extension(schema) = self.find(Namespace::Extensions(scope.database), name)?.kind else {
            return None;
        };
        self.get(schema)
    }

    /// As [`Catalog::lookup`], but fails with 42P01 if there is none.
    pub fn resolve(&self, scope: &Scope, name: &Name) -> Result<&Arc<Object>> {
        self.lookup(scope, name)?.ok_or_else(|| error!(UNDEFINED_TABLE, "relation \"{name}\" does not exist"))
    }

    /// The schema in which an object of this name would be made.
    pub fn creation_schema(&self, scope: &Scope, name: &Name) -> Result<Oid> {
        self.check_database(scope, name)?;
        match name.schema.as_deref() {
            Some(schema) if schema.starts_with(TEMPORARY_SCHEMA) => {
                bail!(FEATURE_NOT_SUPPORTED, "only a new table, view or sequence can be temporary")
            }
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
        let within = |schema| match object.namespace() {
            Namespace::Types(_) => Namespace::Types(schema),
            Namespace::Functions(_, signature) => Namespace::Functions(schema, signature),
            _ => Namespace::Relations(schema),
        };
        !object.object_kind().is_in_schema()
            || matches!(self.lookup_in(scope, &Name::bare(&object.name), within), Ok(Some(found)) if found.id == object.id)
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

/// Fails if it is that of another session.
pub(crate) fn is_own_temporary(scope: &Scope, schema: &str) -> Result<bool> {
    if schema.starts_with(TEMPORARY_SCHEMA) && schema != TEMPORARY_SCHEMA && schema != scope.temporary_schema() {
        bail!(FEATURE_NOT_SUPPORTED, "cannot access temporary tables of other sessions");
    }
    Ok(schema.starts_with(TEMPORARY_SCHEMA))
}
