//! Foreign keys. Making, changing or dropping one locks both of its tables, so a writer's checks hold until it ends.

use std::sync::Arc;

use freshet_functions::{Coercion, coercion};
use freshet_planner::command::{Reference, Timing};
use freshet_storage::Durability;
use freshet_types::{Oid, Result, Type, bail, error};

use super::draft::Draft;
use super::table::{base_relation, column_names};
use crate::model::{Dependency, ForeignKey, Kind, Namespace, Object, ObjectKind, Privilege, ReferenceAction, Relation};

/// Whether a value of `child` is equal to one of `parent` just if it converts to that.
fn can_refer(child: Type, parent: Type) -> bool {
    let is_integer = |ty| matches!(ty, Type::INT2 | Type::INT4 | Type::INT8);
    let depends_on_zone = child != parent && parent == Type::TIMESTAMPTZ;
    (is_integer(child) && is_integer(parent))
        || (coercion(child, parent) == Some(Coercion::Implicit) && !depends_on_zone)
}

fn slots_of(relation: &Relation, names: &[String]) -> Result<Vec<usize>> {
    let slot = |name: &String| {
        let missing =
            || error!(UNDEFINED_COLUMN, "column \"{name}\" referenced in foreign key constraint does not exist");
        relation.column(name).map(|column| column.slot).ok_or_else(missing)
    };
    names.iter().map(slot).collect()
}

impl Draft<'_> {
    pub fn add_foreign_key(
        &mut self,
        id: Oid,
        name: Option<&str>,
        reference: &Reference,
        is_valid: bool,
    ) -> Result<()> {
        let (child, parent) = (self.catalog.object(id)?.clone(), self.find(ObjectKind::Table, &reference.parent)?);
        let (own, other) = (base_relation(&child)?, base_relation(&parent)?);
        self.catalog.check_privilege(self.role(), parent.id, Privilege::References)?;
        let (slots, cleared) = (slots_of(own, &reference.columns)?, slots_of(own, &reference.cleared)?);
        let (index, parent_slots) = self.referenced_key(&parent, slots_of(other, &reference.parent_columns)?)?;
        if slots.len() != parent_slots.len() {
            bail!(INVALID_FOREIGN_KEY, "number of referencing and referenced columns for foreign key disagree");
        }
        if cleared.iter().any(|slot| !slots.contains(slot)) {
            bail!(INVALID_COLUMN_REFERENCE, "a column that ON DELETE sets must be part of the foreign key");
        }
        let name = match name {
            Some(name) => self.check_constraint_name(id, name).map(|()| name.to_owned())?,
            None => self.choose_name(&child, &column_names(own, &slots), "fkey"),
        };
        let key =
            ForeignKey { slots, parent: parent.id, parent_slots, index, rules: reference.rules, cleared, is_valid };
        if self.catalog.is_temporary(id) != self.catalog.is_temporary(parent.id) {
            bail!(INVALID_TABLE_DEFINITION, "a foreign key cannot join a temporary table to a permanent one");
        }
        let dependencies = vec![Dependency { object: index, slots: Vec::new() }];
        let key = self
            .create(Object { dependencies, ..Object::new(self.new_oid()?, name, id, Oid(0), Kind::ForeignKey(key)) })?;
        self.recheck(key, is_valid)
    }

    /// The unique index on these slots, or with none the primary key and its slots.
    fn referenced_key(&self, parent: &Object, slots: Vec<usize>) -> Result<(Oid, Vec<usize>)> {
        let mut unique = self.catalog.indexes(parent.id).filter(|(_, index)| index.is_unique && index.keys.is_empty());
        if slots.is_empty() {
            let primary =
                unique.find(|(_, index)| index.is_primary).map(|(object, index)| (object.id, index.slots.clone()));
            return primary.ok_or_else(|| {
                error!(UNDEFINED_OBJECT, "there is no primary key for referenced table \"{}\"", parent.name)
            });
        }
        let found = unique
            .find(|(_, index)| index.slots.len() == slots.len() && index.slots.iter().all(|slot| slots.contains(slot)));
        found.map(|(object, _)| (object.id, slots)).ok_or_else(|| {
            error!(
                INVALID_FOREIGN_KEY,
                "there is no unique constraint matching given keys for referenced table \"{}\"", parent.name
            )
        })
    }

    /// Fails unless a foreign key can be kept between its tables as they now are.
    fn recheck(&mut self, id: Oid, checks_rows: bool) -> Result<()> {
        let object = self.catalog.object(id)?.clone();
        let Some(key) = object.foreign_key() else { return Ok(()) };
        [object.parent, key.parent].into_iter().for_each(|table| self.lock_exclusive(table));
        let (child, parent) = (self.catalog.relation(object.parent)?, self.catalog.relation(key.parent)?);
        let (name, parent_name) = (&object.name, self.catalog.name_of(key.parent));
        let mut types =
            key.slots.iter().zip(&key.parent_slots).map(|(own, other)| (child.slots[*own], parent.slots[*other]));
        if let Some((own, other)) = types.find(|(own, other)| !can_refer(*own, *other)) {
            return Err(error!(DATATYPE_MISMATCH, "foreign key constraint \"{name}\" cannot be implemented")
                .with_detail(format!("Its columns are of incompatible types: {own} and {other}.")));
        }
        let is_in_memory = |relation: &Relation| relation.options.durability == Durability::Memory;
        if parent.options.retention.is_some()
            || parent.options.retention_rows.is_some()
            || (is_in_memory(parent) && !is_in_memory(child))
        {
            return Err(error!(
                FEATURE_NOT_SUPPORTED,
                "a foreign key cannot refer to \"{parent_name}\", which may forget rows"
            )
            .with_detail("It has retention, or is kept only in memory."));
        }
        let (on_delete, on_update) = (key.rules.on_delete, key.rules.on_update);
        if child.append_only && (on_delete.writes() || on_update.writes()) {
            bail!(WRONG_OBJECT_TYPE, "a foreign key cannot change the rows of an APPEND ONLY stream");
        }
        let is_generated =
            key.slots.iter().any(|slot| child.column_at(*slot).is_some_and(|column| column.generated.is_some()));
        if is_generated && (on_update.writes() || (on_delete.writes() && on_delete != ReferenceAction::Cascade)) {
            bail!(SYNTAX_ERROR, "invalid action for foreign key constraint containing generated column");
        }
        self.unchecked
            .extend((checks_rows && key.is_valid && self.env.catalog.get(object.parent).is_some()).then_some(id));
        Ok(())
    }

    /// After a change to a table's options, or with `slot` to the type of a column.
    pub fn recheck_foreign_keys(&mut self, id: Oid, slot: Option<usize>) -> Result<()> {
        let own = self.catalog.foreign_keys(id).map(|(object, key)| (object.id, &key.slots));
        let all = own.chain(self.catalog.references_to(id).map(|(object, key)| (object.id, &key.parent_slots)));
        let changed: Vec<_> =
            all.filter(|(_, slots)| slot.is_none_or(|slot| slots.contains(&slot))).map(|key| key.0).collect();
        changed.into_iter().try_for_each(|key| self.recheck(key, slot.is_some()))
    }

    pub fn foreign_key(&self, relation: Oid, name: &str) -> Option<&Arc<Object>> {
        self.catalog.find(Namespace::ForeignKeys(relation), name)
    }

    /// With no `timing` it is VALIDATE CONSTRAINT.
    pub fn alter_foreign_key(&mut self, id: Oid, timing: Option<Timing>) -> Result<()> {
        self.edit(id, |object| {
            if let Kind::ForeignKey(key) = &mut object.kind {
                key.rules.timing = timing.unwrap_or(key.rules.timing);
                key.is_valid |= timing.is_none();
            }
            Ok(())
        })?;
        self.recheck(id, timing.is_none())
    }
}
