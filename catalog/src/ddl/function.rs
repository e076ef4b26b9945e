//! Functions written in SQL, and extensions.
//!
//! A plan holds the body of each function that it calls. So replacing one binds the views and derived streams above it
//! again, as replacing a view does.

use std::sync::Arc;

use freshet_functions::EXTENSIONS;
use freshet_planner::bind;
use freshet_planner::catalog::{Catalog as _, Name, Parameter, Routine};
use freshet_planner::command::{CreateFunction, ObjectName};
use freshet_types::{Error, Field, Result, Type, bail, error};

use super::draft::Draft;
use super::replace::History;
use crate::model::{Dependency, Kind, Namespace, Object, Privilege};

const MAX_PARAMETERS: usize = 100;

impl Draft<'_> {
    pub fn create_function(&mut self, create: &CreateFunction) -> Result<String> {
        let (schema, mut routine) = (self.creation_schema(&create.name)?, self.routine(create)?);
        if create.is_bound_now {
            routine.body = self.pinned_body(&create.name.name, &routine);
        }
        if self.env.checks_function_bodies {
            bind::check_routine(&create.name.name, &routine, self)?;
        }
        let types = routine.parameters.iter().map(|own| own.ty).chain(routine.result.iter().map(|own| own.ty.ty));
        let enums = types.filter_map(Type::enum_id).map(|id| Dependency { object: id.into(), slots: Vec::new() });
        let dependencies = enums.collect();
        let new =
            Object::new(self.new_oid()?, &create.name.name, schema, self.role(), Kind::Function(Arc::new(routine)));
        match self.catalog.find(new.namespace(), &new.name).filter(|_| create.or_replace).cloned() {
            Some(old) => self.replace_function(&old, new.kind)?,
            None => _ = self.create(Object { dependencies, ..new })?,
        }
        Ok("CREATE FUNCTION".to_owned())
    }

    fn routine(&self, create: &CreateFunction) -> Result<Routine> {
        if create.parameters.len() > MAX_PARAMETERS {
            bail!(TOO_MANY_ARGUMENTS, "functions cannot have more than {MAX_PARAMETERS} arguments");
        }
        let (mut parameters, mut result) = (Vec::<Parameter>::new(), Vec::new());
        let plain = |written: &freshet_planner::catalog::WrittenType| match written.resolve(self)? {
            found if found.domain.is_some() => Err(Error::unsupported("a domain among the types of a function")),
            found => Ok(found.ty.ty),
        };
        for (name, ty, default) in &create.parameters {
            if !name.is_empty() && parameters.iter().any(|earlier| earlier.name == *name) {
                bail!(INVALID_FUNCTION_DEFINITION, "parameter name \"{name}\" used more than once");
            }
            if default.is_none() && parameters.last().is_some_and(|earlier| earlier.default.is_some()) {
                bail!(
                    INVALID_FUNCTION_DEFINITION,
                    "input parameters after one with a default value must also have defaults"
                );
            }
            parameters.push(Parameter { name: name.clone(), ty: plain(ty)?, default: default.clone() });
        }
        for (name, ty) in &create.result {
            match ty
                .name
                .as_ref()
                .filter(|_| name.is_empty() && create.returns_set)
                .and_then(|name| self.relation(name).ok())
            {
                Some(table) => result.extend(table.columns.iter().map(|column| Field::new(&column.name, column.ty.ty))),
                None if ty.ty.ty == Type::VOID => return Err(Error::unsupported("a function that returns void")),
                None => result.push(Field::new(name, plain(ty)?)),
            }
        }
        let CreateFunction { returns_set, stability, is_strict, .. } = *create;
        Ok(Routine { parameters, result, returns_set, body: create.body.clone(), stability, is_strict })
    }

    fn replace_function(&mut self, old: &Object, new: Kind) -> Result<()> {
        self.catalog.check_owner(self.role(), old)?;
        let (Kind::Function(was), Kind::Function(now)) = (&old.kind, &new) else { return Ok(()) };
        if was == now {
            return Ok(());
        }
        if (&was.result, was.returns_set) != (&now.result, now.returns_set) {
            return Err(error!(INVALID_FUNCTION_DEFINITION, "cannot change return type of existing function")
                .with_hint("Use DROP FUNCTION first."));
        }
        if let Some(user) = self.holders_of(old).next() {
            return Err(self.cannot_rebind(old, user));
        }
        // Others' views will run the new body with their owners' privileges.
        if self.catalog.dependents(old.id).next().is_some() {
            self.catalog.check_uses(self.role(), &bind::check_routine(&old.name, now, self)?)?;
        }
        self.edit(old.id, |object| {
            object.kind = new;
            Ok(())
        })?;
        self.rebind_above(old, History::MustRepeat)
    }

    pub fn find_function(&self, ObjectName { name, parameters }: &ObjectName) -> Result<Arc<Object>> {
        let mut found = self.catalog.functions(self.env.scope, name)?;
        if let Some(written) = parameters {
            let types = written.iter().map(|ty| Ok(ty.resolve(self)?.ty.ty)).collect::<Result<Vec<_>>>()?;
            found.retain(|own| own.routine().is_some_and(|own| own.parameters.iter().map(|own| &own.ty).eq(&types)));
            found.truncate(1);
        }
        match found[..] {
            [only] => Ok(only.clone()),
            [] => bail!(UNDEFINED_FUNCTION, "function {name} does not exist"),
            _ => bail!(AMBIGUOUS_FUNCTION, "function name \"{name}\" is not unique"),
        }
    }

    pub fn create_extension(&mut self, name: &str, schema: Option<&str>, if_not_exists: bool) -> Result<String> {
        let database = self.env.scope.database;
        let Some(extension) = EXTENSIONS.iter().find(|extension| extension.name == name) else {
            return Err(Error::unsupported(format_args!("extension \"{name}\""))
                .with_hint("There are pgcrypto and \"uuid-ossp\"."));
        };
        if let Err(error) = self.check_free(Namespace::Extensions(database), name) {
            return self.skip(if_not_exists, error).map(|()| "CREATE EXTENSION".to_owned());
        }
        self.catalog.check_privilege(self.role(), database, Privilege::Create)?;
        let schema = self
            .catalog
            .creation_schema(self.env.scope, &Name { schema: schema.map(str::to_owned), ..Name::bare(name) })?;
        let (dependencies, comment) =
            (vec![Dependency { object: schema, slots: Vec::new() }], Some(extension.comment.to_owned()));
        self.create(Object {
            dependencies,
            comment,
            ..Object::new(self.new_oid()?, name, database, self.role(), Kind::Extension(schema))
        })?;
        Ok("CREATE EXTENSION".to_owned())
    }
}
