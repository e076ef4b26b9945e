//! Indexes, and the PRIMARY KEY and UNIQUE constraints that are indexes of the same name.

use freshet_planner::command::CreateIndex;
use freshet_types::{Base, Error, Oid, Result, bail, error};

use super::draft::{Draft, not_a};
use super::table::column_names;
use crate::model::{Index, Kind, Object, ObjectKind, Relation};

const MAX_INDEX_COLUMNS: usize = 32;

impl Draft<'_> {
    pub fn create_index(&mut self, create: &CreateIndex) -> Result<String> {
        let object = self.find_owned(ObjectKind::Table, &create.relation)?;
        let Some(relation) = object.relation().filter(|relation| relation.is_stored()) else {
            return Err(not_a(&object, ObjectKind::Table));
        };
        if create.is_unique && !relation.is_base() {
            return Err(Error::unsupported("a unique index on a derived stream"));
        }
        let slots = create.columns.iter().map(|column| {
            let found = relation.column(&column.name).map(|column| column.slot);
            found.ok_or_else(|| error!(UNDEFINED_COLUMN, "column \"{}\" does not exist", column.name))
        });
        let index = Index {
            is_unique: create.is_unique,
            descending: create.columns.iter().map(|column| column.descending).collect(),
            ..plain_index(object.id, slots.collect::<Result<_>>()?)
        };
        match create.name.as_ref().map(|name| self.check_free(object.namespace(), name)) {
            Some(Err(error)) => self.skip(create.if_not_exists, error)?,
            _ => self.add_index(create.name.as_deref(), index)?,
        }
        Ok("CREATE INDEX".to_owned())
    }

    pub fn add_key(&mut self, id: Oid, name: Option<&str>, columns: &[String], is_primary: bool) -> Result<()> {
        let mut slots = Vec::new();
        for name in columns {
            let Some(column) = self.catalog.relation(id)?.column(name) else {
                bail!(UNDEFINED_COLUMN, "column \"{name}\" named in key does not exist");
            };
            if slots.contains(&column.slot) {
                let kind = if is_primary { "primary key" } else { "unique" };
                bail!(DUPLICATE_COLUMN, "column \"{name}\" appears twice in {kind} constraint");
            }
            slots.push(column.slot);
        }
        self.add_index(
            name,
            Index { is_unique: true, is_primary, constraint: Some(self.new_oid()?), ..plain_index(id, slots) },
        )
    }

    pub fn add_index(&mut self, name: Option<&str>, index: Index) -> Result<()> {
        let table = self.catalog.object(index.relation)?.clone();
        let relation = table.relation().ok_or_else(|| not_a(&table, ObjectKind::Table))?;
        check_indexable(relation, &index.slots)?;
        if index.is_primary {
            if self.catalog.indexes(table.id).any(|(_, other)| other.is_primary) {
                bail!(INVALID_TABLE_DEFINITION, "multiple primary keys for table \"{}\" are not allowed", table.name);
            }
            index.slots.iter().try_for_each(|slot| self.require_not_null(table.id, *slot))?;
        }
        let label = if index.constraint.is_some() { "key" } else { "idx" };
        let name = match name {
            Some(name) => name.to_owned(),
            None if index.is_primary => self.choose_name(&table, &[], "pkey"),
            None => self.choose_name(&table, &column_names(relation, &index.slots), label),
        };
        self.check_free(table.namespace(), &name)?;
        if index.constraint.is_some() {
            self.check_constraint_name(table.id, &name)?;
        }
        self.lock_exclusive(table.id);
        let id = self.create(Object::new(self.new_oid()?, name, table.parent, table.owner, Kind::Index(index)))?;
        self.unbuilt.insert(id);
        Ok(())
    }

    /// The index that serves the constraint of this name.
    pub fn key_constraint(&self, relation: Oid, name: &str) -> Option<Oid> {
        let mut indexes = self.catalog.indexes(relation);
        indexes.find(|(object, index)| index.constraint.is_some() && object.name == name).map(|(object, _)| object.id)
    }

    pub fn indexes_on(&self, relation: Oid, slot: usize) -> Vec<Oid> {
        let indexes = self.catalog.indexes(relation).filter(|(_, index)| index.slots.contains(&slot));
        indexes.map(|(object, _)| object.id).collect()
    }
}

pub fn plain_index(relation: Oid, slots: Vec<usize>) -> Index {
    let descending = vec![false; slots.len()];
    Index { relation, slots, descending, is_unique: false, is_primary: false, constraint: None, is_implicit: false }
}

pub fn check_indexable(relation: &Relation, slots: &[usize]) -> Result<()> {
    if slots.len() > MAX_INDEX_COLUMNS {
        bail!(TOO_MANY_COLUMNS, "cannot use more than {MAX_INDEX_COLUMNS} columns in an index");
    }
    if slots.iter().any(|slot| relation.slots.get(*slot).is_some_and(|ty| ty.base == Base::Json)) {
        bail!(UNDEFINED_OBJECT, "data type json has no default operator class for access method \"btree\"");
    }
    Ok(())
}
