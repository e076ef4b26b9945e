//! Binds the text of a view or a derived stream again, provided that it still means what it meant.

use std::collections::BTreeSet;
use std::sync::Arc;

use freshet_plan::Query;
use freshet_planner::bind;
use freshet_planner::bound::Action;
use freshet_planner::catalog::{self as planner, Name};
use freshet_planner::sql::Data;
use freshet_planner::statement::{self, StatementKind};
use freshet_types::{Context, Error, Oid, Result};

use super::draft::Draft;
use super::replace::edit_derived;
use super::respell::mentions;
use crate::model::{Catalog, Dependency, Namespace, Object, Relation, RelationKind, View};

/// Finds names as a query's creator did, whatever `search_path` is now.
pub(super) struct AsCreated<'a> {
    pub catalog: &'a Catalog,
    pub binder: &'a dyn planner::Catalog,
    pub user: &'a Object,
    pub context: &'a Context,
}

impl AsCreated<'_> {
    /// With the schema of what it meant, which is an object that `is_meant`.
    fn qualified(&self, name: &Name, is_meant: fn(Namespace) -> bool) -> Name {
        let mut read = self.user.dependencies.iter().filter_map(|dependency| self.catalog.get(dependency.object));
        let found = read.find(|object| object.name == name.name && is_meant(object.namespace()));
        let schema = found.map(|object| self.catalog.name_of(object.parent).to_owned());
        Name { schema: name.schema.clone().or(schema), ..name.clone() }
    }
}

impl planner::Catalog for AsCreated<'_> {
    fn relation(&self, name: &Name) -> Result<Arc<planner::Relation>> {
        self.binder.relation(&self.qualified(name, |within| matches!(within, Namespace::Relations(_))))
    }

    fn user_type(&self, name: &Name) -> Result<planner::ResolvedType> {
        self.binder.user_type(&self.qualified(name, |within| matches!(within, Namespace::Types(_))))
    }

    fn routines(&self, name: &Name) -> Result<Vec<(Oid, Arc<planner::Routine>)>> {
        self.binder.routines(&self.qualified(name, |within| matches!(within, Namespace::Functions(..))))
    }

    fn extension_schema(&self, extension: &str) -> Option<String> {
        self.binder.extension_schema(extension)
    }

    fn context(&self) -> &Context {
        self.context
    }
}

pub fn parse_query(text: &str) -> Option<Data> {
    let StatementKind::Data(data) = statement::parse(text).ok()?.pop()?.kind else { return None };
    Some(data)
}

/// Whether `new` gives the columns of `old`. `SELECT *` stands for those that there were at first, so any more are cut.
fn fit(new: &mut Query, old: &Query) -> bool {
    new.columns.truncate(old.columns.len());
    new.fields.truncate(old.fields.len());
    let shape = |query: &Query| query.fields.iter().map(|field| (field.name.clone(), field.ty)).collect::<Vec<_>>();
    shape(new) == shape(old)
}

impl Draft<'_> {
    fn names_the_same(&self, new: &[Dependency], old: &[Dependency]) -> bool {
        let named = |all: &[Dependency]| -> Vec<_> {
            all.iter().map(|found| found.object).filter(|&id| self.catalog.relation(id).is_ok()).collect()
        };
        named(new) == named(old)
    }

    /// Only a whole row is meant to take in columns that have been added since.
    fn reads_the_same(&self, new: &[Dependency], user: &Object) -> bool {
        let (old, whole) = (&user.dependencies, self.whole_rows(user));
        let is_expected =
            |read: &Dependency| read.slots.is_empty() || old.contains(read) || whole.contains(&read.object);
        self.names_the_same(new, old) && new.iter().all(is_expected)
    }

    /// The relations whose rows a query takes whole, itself or through views.
    fn whole_rows(&self, user: &Object) -> BTreeSet<Oid> {
        let (mut whole, mut seen, mut left) = (BTreeSet::new(), BTreeSet::new(), vec![user]);
        while let Some(query) = left.pop() {
            whole.extend(mentions(&self.catalog, self, query).into_iter().flat_map(|found| found.whole_rows));
            let read = query.dependencies.iter().filter_map(|on| self.catalog.get(on.object));
            left.extend(read.filter(|object| object.view().is_some() && seen.insert(object.id)).map(|view| &**view));
        }
        whole
    }

    /// Gives the views that take a table's rows whole the columns that it has now. They depend only on those that it
    /// had when they were made. `old` is the table as it was.
    pub(super) fn follow_whole_rows(&mut self, old: &Object) -> Result<()> {
        let shape = |table: &Relation| Vec::from_iter(table.columns.iter().map(|column| (column.slot, column.ty)));
        let (was, now) = (old.relation().map(shape).unwrap_or_default(), shape(self.catalog.relation(old.id)?));
        for id in self.dependents_in_order(old.id).into_iter().filter(|_| was != now) {
            let user = self.catalog.object(id)?.clone();
            if !self.whole_rows(&user).contains(&old.id) {
                continue;
            }
            if user.view().is_some() {
                // Its old plan is still sound if the table has only grown.
                self.rebind_view(id, old).or_else(|error| if now.len() > was.len() { Ok(()) } else { Err(error) })?;
            } else if user.derived().is_some() && now.len() > was.len() {
                let (stream, table) = (&user.name, &old.name);
                self.notice(format!(
                    "stream \"{stream}\" takes rows of \"{table}\" whole, and gets the new column by REBUILD"
                ));
            }
        }
        Ok(())
    }

    pub(super) fn cannot_rebind(&self, replaced: &Object, user: &Object) -> Error {
        Error::unsupported(format_args!("replacing {} under {}", self.describe(replaced), self.describe(user)))
            .with_hint("Drop what depends on it, replace it, and create those again.")
    }

    pub(super) fn rebind_view(&mut self, id: Oid, replaced: &Object) -> Result<()> {
        let object = self.catalog.object(id)?.clone();
        let bind = |old: &View| {
            let as_created =
                AsCreated { catalog: &self.catalog, binder: self, user: &object, context: self.env.binder.context() };
            let (mut query, dependencies) = self.bind_view_in(&parse_query(&old.sql)?, &as_created).ok()?;
            (fit(&mut query, &old.query) && self.names_the_same(&dependencies, &object.dependencies))
                .then(|| View { query: Arc::new(query), ..old.clone() })
        };
        let view = object.view().and_then(bind).ok_or_else(|| self.cannot_rebind(replaced, &object))?;
        self.edit_relation(id, |relation| {
            relation.kind = RelationKind::View(view);
            Ok(())
        })
    }

    /// Plans a derived stream's text as today's catalog and planner would, and gives whether it could.
    pub(super) fn plan_again(&mut self, id: Oid) -> Result<bool> {
        let object = self.catalog.object(id)?.clone();
        let Some((derived, data)) = object.derived().and_then(|own| Some((own, parse_query(&own.sql)?))) else {
            return Ok(false);
        };
        let Context { zone, date_style, .. } = derived.plan.context()?;
        let context = Context { zone, date_style, ..self.env.binder.context().clone() };
        let Ok(bound) = bind::continuous(
            &data,
            &AsCreated { catalog: &self.catalog, binder: self, user: &object, context: &context },
        ) else {
            return Ok(false);
        };
        let Action::Push(mut push) = bound.action else { return Ok(false) };
        if !fit(&mut push.query, &derived.plan.query) || !self.reads_the_same(&self.dependencies(&bound.uses), &object)
        {
            return Ok(false);
        }
        let plan = self.continuous_query(push.query, &context)?;
        let dependencies = self.dependencies_of_plan(&plan, &bound.uses);
        self.edit(id, |object| {
            object.dependencies = dependencies;
            edit_derived(object, |derived| derived.plan = plan)
        })?;
        Ok(true)
    }
}
