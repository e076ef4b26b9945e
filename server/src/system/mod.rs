//! The catalog as PostgreSQL's clients expect to find it: `pg_catalog`, `information_schema`, and the functions that
//! describe objects.
//!
//! Nothing here is stored. Each view is made afresh for each scan from the session's [`Catalog`], so it shows the
//! transaction's own DDL, and only the current database. No view or function shows a password or a connection string.
//!
//! [`Catalog`]: freshet_catalog::Catalog

#[macro_use]
mod declare;

mod absent;
mod actions;
mod addresses;
mod binding;
mod cluster;
mod defaults;
mod definitions;
pub mod figures;
mod information;
mod information_schema;
mod locks;
mod model;
mod monitor;
mod names;
mod overview;
mod pretty;
mod privileges;
mod relations;
mod routines;
mod sequence_row;
pub mod show;
mod summaries;
mod types;

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use arrow::array::RecordBatch;
use freshet_planner::catalog::{Name, Relation, RelationColumn, RelationKind};
use freshet_types::{ColumnBuilder, Error, Oid, Result, Type, Value, batch_of};

pub use self::binding::Binding;
pub use self::sequence_row::sequence_relation;
use crate::caller::Caller;
use freshet_catalog::Scope;

const PG_CATALOG: &str = "pg_catalog";
const INFORMATION_SCHEMA: &str = "information_schema";

/// What the optimiser is told of every view's size.
const ESTIMATED_ROWS: u64 = 100;

pub struct SystemView {
    /// Below [`FIRST_USER_OID`](freshet_catalog::FIRST_USER_OID). Stored views refer to it, so it must not change.
    pub oid: u32,
    pub schema: &'static str,
    pub name: &'static str,
    /// Stored views refer to these by position, so new ones go last.
    pub columns: &'static [(&'static str, Type)],
    pub rows: fn(&Caller) -> Result<Vec<Vec<Value>>>,
}

fn views() -> impl Iterator<Item = &'static SystemView> {
    let tables = [
        relations::VIEWS,
        addresses::VIEWS,
        defaults::VIEWS,
        locks::VIEWS,
        types::VIEWS,
        routines::VIEWS,
        cluster::VIEWS,
        summaries::VIEWS,
        information_schema::VIEWS,
        absent::VIEWS,
        monitor::VIEWS,
        overview::VIEWS,
    ];
    tables.into_iter().flatten()
}

fn view(oid: Oid) -> Option<&'static SystemView> {
    views().find(|view| view.oid == oid.0)
}

/// By name, in whichever schemas have one.
static RELATIONS: LazyLock<HashMap<&str, Vec<Arc<Relation>>>> = LazyLock::new(|| {
    let mut relations = HashMap::<_, Vec<_>>::new();
    views().for_each(|view| relations.entry(view.name).or_default().push(Arc::new(view.relation())));
    relations
});

impl SystemView {
    fn relation(&self) -> Relation {
        let columns = self.columns.iter().enumerate().map(|(slot, &(name, ty))| RelationColumn::plain(name, slot, ty));
        Relation {
            id: Oid(self.oid),
            schema: self.schema.to_owned(),
            name: self.name.to_owned(),
            kind: RelationKind::System,
            append_only: false,
            columns: columns.collect(),
            indexes: Vec::new(),
            estimated_rows: ESTIMATED_ROWS,
        }
    }
}

/// The system view that a name means, unless the name is in another database or an object hides the view.
pub fn lookup(name: &Name, caller: &Caller) -> Option<Arc<Relation>> {
    let (catalog, scope) = (&caller.catalog, &caller.scope);
    let is_here = name.database.as_ref().is_none_or(|database| database == model::database_name(caller));
    let view = relation(name, scope).filter(|_| is_here)?;
    let Ok(Some(object)) = catalog.lookup(scope, name) else { return Some(view) };
    let path = names::search_path(caller, true);
    let place = |schema: &str| path.iter().position(|own| *own == schema);
    (place(&view.schema) < place(catalog.name_of(object.parent))).then_some(view)
}

/// The system view that a name means if nothing hides it.
fn relation(name: &Name, scope: &Scope) -> Option<Arc<Relation>> {
    let is_meant = |relation: &&Arc<Relation>| match &name.schema {
        Some(schema) => *schema == relation.schema,
        None => relation.schema == PG_CATALOG || scope.search_path.contains(&relation.schema),
    };
    RELATIONS.get(name.name.as_str())?.iter().find(is_meant).cloned()
}

/// All the rows of a system view or a sequence, with the columns in `slots`.
pub fn scan(oid: Oid, slots: &[usize], caller: &Caller) -> Result<RecordBatch> {
    if let Some(sequence) = caller.catalog.get(oid).and_then(|object| object.sequence()) {
        return sequence_row::scan(oid, sequence, slots, caller);
    }
    let view = view(oid).ok_or_else(|| Error::internal(format_args!("there is no system view {oid}")))?;
    let rows = (view.rows)(caller)?;
    let column = |&slot: &usize| {
        let missing = || Error::internal(format_args!("{} has no column {slot}", view.name));
        let mut builder = ColumnBuilder::new(view.columns.get(slot).ok_or_else(missing)?.1, rows.len());
        rows.iter().try_for_each(|row| builder.push(row.get(slot).ok_or_else(missing)?))?;
        Ok(builder.finish())
    };
    batch_of(slots.iter().map(column).collect::<Result<_>>()?, rows.len())
}

pub fn register_functions() {
    let tables = [
        actions::FUNCTIONS,
        definitions::FUNCTIONS,
        information::FUNCTIONS,
        names::FUNCTIONS,
        routines::FUNCTIONS,
        defaults::FUNCTIONS,
        locks::FUNCTIONS,
    ];
    tables.iter().chain(privileges::FUNCTIONS).for_each(|table| freshet_functions::register(table));
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::views;
    use freshet_catalog::FIRST_USER_OID;

    #[test]
    fn each_view_has_its_own_oid_and_name() {
        let (mut oids, mut names) = (HashSet::new(), HashSet::new());
        for view in views() {
            assert!(view.oid < FIRST_USER_OID.0 && oids.insert(view.oid), "{}", view.name);
            assert!(names.insert((view.schema, view.name)), "{}", view.name);
        }
    }
}
