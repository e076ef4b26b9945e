//! DROP and TRUNCATE.
//!
//! An object takes its parts with it: a relation its indexes and sequences, a database all that it holds. Whatever else
//! needs it goes too with CASCADE, and otherwise stands in the way (2BP01).

use std::collections::BTreeSet;

use freshet_planner::catalog::Name;
use freshet_planner::command::ObjectName;
use freshet_types::{Error, Oid, Result, Severity, SqlState, bail, error};

use super::Effect;
use super::draft::{Draft, is_a, is_missing, not_a, tag};
use super::table::base_relation;
use crate::model::{Column, Kind, Namespace, Object, ObjectKind, Privilege, SYSTEM_SCHEMAS};

/// All that one statement drops.
#[derive(Default)]
pub struct Removal {
    objects: BTreeSet<Oid>,
    /// Those whose parts and dependents are yet to be found.
    unexplored: Vec<Oid>,
    /// Each with its table.
    columns: BTreeSet<(Oid, usize)>,
    /// For each that was not asked for: what it is, and what it depends on.
    pub cascades: Vec<(String, String)>,
}

impl Removal {
    pub fn has(&self, id: Oid) -> bool {
        self.objects.contains(&id)
    }

    pub fn add(&mut self, id: Oid) {
        if self.objects.insert(id) {
            self.unexplored.push(id);
        }
    }

    pub fn add_dependent(&mut self, id: Oid, description: String, needed: String) {
        if !self.objects.contains(&id) {
            self.add(id);
            self.cascades.push((description, needed));
        }
    }
}

impl Draft<'_> {
    pub fn drop_objects(
        &mut self,
        kind: ObjectKind,
        names: &[ObjectName],
        if_exists: bool,
        cascade: bool,
    ) -> Result<String> {
        let mut targets = Vec::new();
        for named @ ObjectName { name, .. } in names {
            if kind == ObjectKind::Schema && SYSTEM_SCHEMAS.contains(&name.name.as_str()) {
                bail!(
                    DEPENDENT_OBJECTS_STILL_EXIST,
                    "cannot drop schema {name} because it is required by the database system"
                );
            }
            match self.find_named(kind, named) {
                Ok(object) => targets.push(object),
                Err(error) if error.state == SqlState::UNDEFINED_TABLE => {
                    let state = if kind == ObjectKind::Index { SqlState::UNDEFINED_OBJECT } else { error.state };
                    self.skip(
                        if_exists,
                        Error::new(state, format!("{} \"{}\" does not exist", kind.noun(), name.name)),
                    )?;
                }
                Err(error) => self.skip(if_exists && is_missing(&error), error)?,
            }
        }
        let mut removal = Removal::default();
        for object in &targets {
            self.check_droppable(object, kind)?;
            match kind {
                ObjectKind::Role => self.release_role(object)?,
                ObjectKind::Cluster => self.check_cluster_unused(object)?,
                ObjectKind::Database => self.effect(Effect::VacateDatabase { database: object.id, force: cascade }),
                _ => {}
            }
            removal.add(object.id);
        }
        if kind == ObjectKind::Database {
            self.plan.outside_transaction = Some("DROP DATABASE");
        }
        let subject =
            if let [only] = targets.as_slice() { self.describe(only) } else { "desired object(s)".to_owned() };
        self.carry_out(removal, &subject, cascade)?;
        Ok(tag("DROP", kind))
    }

    fn check_droppable(&self, object: &Object, kind: ObjectKind) -> Result<()> {
        if !is_a(object, kind) {
            let hint = format!("Use {} to remove it.", tag("DROP", object.object_kind()));
            return Err(not_a(object, kind).with_hint(hint));
        }
        // A schema's owner may drop whatever is in it.
        if !kind.is_in_schema() || self.catalog.check_owner(self.role(), self.catalog.object(object.parent)?).is_err() {
            self.check_control(object)?;
        }
        if object.id == self.env.scope.database {
            bail!(OBJECT_IN_USE, "cannot drop the currently open database");
        }
        let whole = match &object.kind {
            Kind::Index(index) if index.constraint.is_some() => {
                format!("constraint {} on {}", object.name, self.describe(self.catalog.object(index.relation)?))
            }
            Kind::Index(index) if index.is_implicit => self.describe(self.catalog.object(index.relation)?),
            Kind::Sequence(_) if self.is_identity_sequence(object) => "an identity column".to_owned(),
            _ => return Ok(()),
        };
        bail!(DEPENDENT_OBJECTS_STILL_EXIST, "cannot drop {} because {whole} requires it", self.describe(object))
    }

    /// Drops what `removal` holds and all that must go with it. `subject` names what was asked for.
    pub fn carry_out(&mut self, mut removal: Removal, subject: &str, cascade: bool) -> Result<()> {
        while let Some(id) = removal.unexplored.pop() {
            self.explore(self.catalog.object(id)?, &mut removal);
        }
        for &(table, slot) in removal.columns.iter().filter(|column| !removal.objects.contains(&column.0)) {
            self.edit_relation(table, |relation| {
                relation.columns.retain(|column| column.slot != slot);
                relation.checks.retain(|check| !check.slots.contains(&slot));
                Ok(())
            })?;
        }
        let doomed: Vec<_> = removal.objects.iter().filter_map(|id| self.catalog.get(*id).cloned()).collect();
        doomed.iter().try_for_each(|object| self.drop_held(object, &mut removal))?;
        self.report_cascades(&removal.cascades, subject, cascade)?;
        // Newest first, so that whatever reads a relation stops before the relation goes.
        for object in doomed.iter().rev() {
            let existed = self.env.catalog.get(object.id).is_some();
            match &object.kind {
                Kind::Relation(relation) if relation.is_stored() => self.effect(Effect::DropRelation(object.id)),
                Kind::ForeignKey(key) => {
                    [object.parent, key.parent].into_iter().for_each(|table| self.lock_exclusive(table))
                }
                Kind::Index(index) if existed && !removal.objects.contains(&index.relation) => {
                    self.lock_exclusive(index.relation);
                    self.unbuild_index(index.relation, object.id);
                }
                Kind::Sequence(_) => self.effect(Effect::DropSequence(object.id)),
                Kind::Subscription(_) => self.effect(Effect::DropSubscription(object.clone())),
                _ => {}
            }
            self.remove(object.id);
        }
        Ok(())
    }

    /// Throws an index's entries away, and has it built afresh if it is still there when the statement ends.
    pub fn unbuild_index(&mut self, relation: Oid, index: Oid) {
        if self.unbuilt.insert(index) && self.catalog.built_indexes(relation).any(|(own, _)| own.id == index) {
            self.effect(Effect::DropIndex { relation, index });
        }
    }

    fn explore(&self, object: &Object, removal: &mut Removal) {
        let (catalog, id) = (&self.catalog, object.id);
        if object.kind == Kind::Database {
            let held = catalog.objects().filter(|held| catalog.database_of(held) == Some(id));
            return removal.objects.extend(held.map(|held| held.id));
        }
        let is_part =
            |member: &Object| member.index().is_some() || member.sequence().is_some_and(|s| s.owned_by.is_some());
        let members = catalog.members(Namespace::Relations(id)).filter(|member| !is_part(member));
        catalog.indexes(id).for_each(|(index, _)| removal.add(index.id));
        catalog.owned_sequences(id).for_each(|(sequence, _)| removal.add(sequence.id));
        [Namespace::ForeignKeys(id), Namespace::DefaultPrivileges(id)]
            .into_iter()
            .flat_map(|own| catalog.members(own))
            .for_each(|own| removal.add(own.id));
        let members = members.chain(catalog.members(Namespace::Types(id))).chain(catalog.functions_in(id));
        for dependent in members.chain(catalog.dependents(id)) {
            match dependent.foreign_key() {
                Some(_) if removal.objects.contains(&dependent.parent) => removal.add(dependent.id),
                _ => removal.add_dependent(dependent.id, self.describe(dependent), self.describe(object)),
            }
        }
        if matches!(object.kind, Kind::Enum(_) | Kind::Domain(_)) {
            for (table, column) in self.columns_of_type(id) {
                if !removal.objects.contains(&table) {
                    self.explore_column(table, &column, Some(self.describe(object)), removal);
                }
            }
        }
        self.explore_holders(object, removal);
    }

    /// Adds a column, and all that goes with it. `needed` is what it depends on, unless it was asked for.
    pub fn explore_column(&self, table: Oid, column: &Column, needed: Option<String>, removal: &mut Removal) {
        let (catalog, slot) = (&self.catalog, column.slot);
        let Some(object) = catalog.get(table).filter(|_| removal.columns.insert((table, slot))) else { return };
        let subject = format!("column {} of {}", column.name, self.describe(object));
        removal.cascades.extend(needed.map(|needed| (subject.clone(), needed)));
        for user in self.slot_users(table, slot) {
            removal.add_dependent(user.id, self.describe(user), subject.clone());
        }
        self.indexes_on(table, slot).into_iter().for_each(|index| removal.add(index));
        catalog
            .foreign_keys(table)
            .filter(|(_, key)| key.slots.contains(&slot))
            .for_each(|(key, _)| removal.add(key.id));
        catalog
            .owned_sequences(table)
            .filter(|owned| owned.1 == slot)
            .for_each(|(sequence, _)| removal.add(sequence.id));
        self.generated_from(table, slot)
            .for_each(|other| self.explore_column(table, other, Some(subject.clone()), removal));
    }

    fn report_cascades(&mut self, cascades: &[(String, String)], subject: &str, cascade: bool) -> Result<()> {
        let lines = |line: fn(&(String, String)) -> String| cascades.iter().map(line).collect::<Vec<_>>().join("\n");
        let dropped = lines(|(dependent, _)| format!("drop cascades to {dependent}"));
        match cascades.len() {
            0 => {}
            _ if !cascade => {
                return Err(error!(
                    DEPENDENT_OBJECTS_STILL_EXIST,
                    "cannot drop {subject} because other objects depend on it"
                )
                .with_detail(lines(|(dependent, needed)| format!("{dependent} depends on {needed}")))
                .with_hint("Use DROP ... CASCADE to drop the dependent objects too."));
            }
            1 => self.notice(dropped),
            count => {
                let summary = error!(SUCCESSFUL_COMPLETION, "drop cascades to {count} other objects");
                self.report(Severity::Notice, summary.with_detail(dropped));
            }
        }
        Ok(())
    }

    pub fn truncate(&mut self, names: &[Name], restart_identity: bool, cascade: bool) -> Result<String> {
        let mut truncated = Vec::new();
        for name in names {
            let object = self.find(ObjectKind::Table, name)?;
            base_relation(&object)?;
            truncated.extend((!truncated.contains(&object.id)).then_some(object.id));
        }
        let mut next = 0;
        while let Some(&id) = truncated.get(next) {
            self.catalog.check_privilege(self.role(), id, Privilege::Truncate)?;
            self.catalog.check_not_followed(id)?;
            self.lock_exclusive(id);
            self.effect(Effect::Truncate(id));
            for child in self.env.catalog.references_to(id).map(|(key, _)| key.parent) {
                let name = self.env.catalog.name_of(child);
                if truncated.contains(&child) {
                    continue;
                } else if !cascade {
                    return Err(error!(
                        FEATURE_NOT_SUPPORTED,
                        "cannot truncate a table referenced in a foreign key constraint"
                    )
                    .with_detail(format!("Table \"{name}\" references \"{}\".", self.catalog.name_of(id)))
                    .with_hint(format!("Truncate table \"{name}\" at the same time, or use TRUNCATE ... CASCADE.")));
                }
                self.notice(format!("truncate cascades to table \"{name}\""));
                truncated.push(child);
            }
            next += 1;
        }
        for id in truncated.into_iter().filter(|_| restart_identity) {
            for (object, _) in self.env.catalog.owned_sequences(id) {
                self.catalog.check_owner(self.role(), object)?;
                let restart =
                    object.sequence().map(|found| Effect::SetSequence { sequence: object.id, next: found.start });
                self.plan.effects.extend(restart);
            }
        }
        Ok("TRUNCATE TABLE".to_owned())
    }
}
