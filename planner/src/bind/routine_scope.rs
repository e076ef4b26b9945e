//! What the parts of a user's function can name.

use std::sync::Arc;

use freshet_types::{Context, Oid, Result};

use crate::catalog::{Catalog, Name, Relation, ResolvedType, Routine};

/// A parameter's default can call only what is built in, so binding it never recurses.
pub(super) struct WithoutRoutines<'a>(pub &'a dyn Catalog);

impl Catalog for WithoutRoutines<'_> {
    fn relation(&self, name: &Name) -> Result<Arc<Relation>> {
        self.0.relation(name)
    }

    fn context(&self) -> &Context {
        self.0.context()
    }

    fn user_type(&self, name: &Name) -> Result<ResolvedType> {
        self.0.user_type(name)
    }
}

/// For the body of a function that is called with its `schema`. What the search path lacks is sought there, and then in
/// `public`: a restore makes its views with an empty path, and a view holds the bodies of its functions.
pub(super) struct AtHome<'a> {
    pub catalog: &'a dyn Catalog,
    pub schema: Option<&'a str>,
}

impl AtHome<'_> {
    fn elsewhere(&self, name: &Name) -> impl Iterator<Item = Name> {
        let schemas = self.schema.filter(|_| name.schema.is_none()).into_iter().flat_map(|own| [own, "public"]);
        schemas.map(|schema| Name { schema: Some(schema.to_owned()), ..name.clone() })
    }

    fn find<T>(&self, name: &Name, seek: impl Fn(&Name) -> Result<T>) -> Result<T> {
        seek(name).or_else(|error| self.elsewhere(name).find_map(|name| seek(&name).ok()).ok_or(error))
    }
}

impl Catalog for AtHome<'_> {
    fn relation(&self, name: &Name) -> Result<Arc<Relation>> {
        self.find(name, |name| self.catalog.relation(name))
    }

    fn context(&self) -> &Context {
        self.catalog.context()
    }

    fn user_type(&self, name: &Name) -> Result<ResolvedType> {
        self.find(name, |name| self.catalog.user_type(name))
    }

    fn routines(&self, name: &Name) -> Result<Vec<(Oid, Arc<Routine>)>> {
        let others = self.elsewhere(name).filter_map(|name| self.catalog.routines(&name).ok());
        Ok([self.catalog.routines(name)?].into_iter().chain(others).find(|all| !all.is_empty()).unwrap_or_default())
    }

    fn note_call(&self, function: Oid) {
        self.catalog.note_call(function);
    }

    fn extension_schema(&self, extension: &str) -> Option<String> {
        self.catalog.extension_schema(extension)
    }
}
