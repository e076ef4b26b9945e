//! ALTER of whole objects: names, owners, schemas, options and constraints.

use freshet_plan::eval;
use freshet_planner::bind;
use freshet_planner::catalog::{Catalog as _, Name};
use freshet_planner::command::{
    Alteration, ColumnChange, Constraint, ConstraintKind, ObjectName, Options, RoleName, unknown_option,
};
use freshet_planner::sql::Expression;
use freshet_types::{Error, Micros, Oid, Result, Type, bail, error};

use super::Effect;
use super::draft::{Draft, is_a, is_missing, not_a, tag};
use super::drop::Removal;
use super::replace::{History, edit_derived};
use super::role::check_role_name;
use super::schema::check_schema_name;
use super::table::{base_relation, set_options};
use crate::model::{
    Kind, Object, ObjectKind, POSTGRES_ROLE, Privilege, reset_continuous_option, set_continuous_option,
};

/// As in PostgreSQL, the clauses of one ALTER run in this order, and not as they are written.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Pass {
    Drop,
    Retype,
    /// USING may still read the column.
    DropColumn,
    AddColumn,
    /// An identity needs it.
    SetNotNull,
    /// A foreign key may refer to it.
    AddKey,
    Rest,
}

impl Pass {
    fn of(action: &Alteration) -> Self {
        use ColumnChange::{Default, DropIdentity, NotNull, Type};
        match action {
            Alteration::DropColumn { .. } => Self::DropColumn,
            Alteration::DropConstraint { .. }
            | Alteration::Column { change: Default(None) | NotNull(false) | DropIdentity { .. }, .. } => Self::Drop,
            Alteration::Column { change: Type { .. }, .. } => Self::Retype,
            Alteration::AddColumn { .. } => Self::AddColumn,
            Alteration::Column { change: NotNull(true), .. } => Self::SetNotNull,
            Alteration::AddConstraint(Constraint { kind: ConstraintKind::Key { .. }, .. }) => Self::AddKey,
            _ => Self::Rest,
        }
    }
}

fn changes_shape(action: &Alteration) -> bool {
    use Alteration::{AddColumn, AddConstraint, Column, DropColumn, DropConstraint, RenameColumn};
    matches!(
        action,
        AddColumn { .. }
            | DropColumn { .. }
            | RenameColumn { .. }
            | Column { .. }
            | AddConstraint(_)
            | DropConstraint { .. }
    )
}

impl Draft<'_> {
    pub fn alter(
        &mut self,
        kind: ObjectKind,
        name: &ObjectName,
        if_exists: bool,
        actions: &[Alteration],
    ) -> Result<String> {
        let object = match self.find_named(kind, name) {
            Ok(object) => object,
            Err(error) => return self.skip(if_exists && is_missing(&error), error).map(|()| tag("ALTER", kind)),
        };
        // As in PostgreSQL, ALTER TABLE serves for anything in a schema.
        if kind != ObjectKind::Table && !is_a(&object, kind) {
            return Err(not_a(&object, kind));
        }
        self.check_control(&object)?;
        if actions.iter().any(changes_shape) {
            self.catalog.check_not_followed(object.id)?;
        }
        let mut actions: Vec<_> = actions.iter().collect();
        actions.sort_by_key(|action| Pass::of(action));
        let (early, late) = actions.split_at(actions.partition_point(|action| Pass::of(action) <= Pass::AddColumn));
        let mut constraints = Vec::new();
        for alike in early.chunk_by(|a, b| Pass::of(a) == Pass::Retype && Pass::of(b) == Pass::Retype) {
            let object = self.catalog.object(object.id)?.clone();
            if let Alteration::AddColumn { column, constraints: own, .. } = alike[0]
                && base_relation(&object)?.column(&column.name).is_none()
            {
                constraints.extend(own.iter().cloned().map(Alteration::AddConstraint));
            }
            match Pass::of(alike[0]) {
                Pass::Retype => base_relation(&object).map(drop).and_then(|()| self.retype(object.id, alike))?,
                _ => self.apply(&object, alike[0])?,
            }
        }
        let mut late = Vec::from_iter(constraints.iter().chain(late.iter().copied()));
        late.sort_by_key(|action| Pass::of(action));
        for action in late {
            self.apply(&self.catalog.object(object.id)?.clone(), action)?;
        }
        Ok(tag("ALTER", kind))
    }

    fn apply(&mut self, object: &Object, action: &Alteration) -> Result<()> {
        let id = object.id;
        match action {
            Alteration::SetOptions(options) if object.workers().is_some() => self.set_workers(id, options),
            Alteration::Rename(_) if object.workers().is_some() => Err(Error::unsupported("renaming a cluster")),
            Alteration::Rename(_) | Alteration::SetSchema(_)
                if let (Kind::Enum(_) | Kind::Domain(_) | Kind::Function(_), Some(user)) = (
                    &object.kind,
                    self.catalog.dependents(id).find(|user| user.relation().is_some() || user.subscription().is_some()),
                ) =>
            {
                Err(Error::unsupported(format_args!(
                    "renaming or moving {}, which {} names,",
                    self.describe(object),
                    self.describe(user)
                )))
            }
            Alteration::Rename(name) => self.respelling(id, |draft| draft.rename(object, name)),
            Alteration::Owner(owner) => self.change_owner(object, owner),
            Alteration::SetSchema(schema) => self.respelling(id, |draft| draft.change_schema(object, schema)),
            Alteration::AddLabel { .. } | Alteration::RenameLabel { .. } => self.alter_enum(object, action),
            _ if object.domain().is_some() => self.alter_domain(object, action),
            Alteration::Fill => self.fill(object),
            Alteration::ValidateConstraint(name) => self.validate_constraint(object, name),
            Alteration::AlterConstraint(name, timing) => match self.foreign_key(id, name) {
                Some(key) => self.alter_foreign_key(key.id, Some(*timing)),
                None if self.has_constraint(id, name) => {
                    bail!(WRONG_OBJECT_TYPE, "constraint \"{name}\" is not a foreign key constraint")
                }
                None => Err(no_constraint(object, name)),
            },
            Alteration::SetOptions(_) | Alteration::ResetOptions(_) if object.subscription().is_none() => {
                self.change_options(object, action)
            }
            Alteration::SetOptions(_)
            | Alteration::ResetOptions(_)
            | Alteration::Enable(_)
            | Alteration::Restart(_)
            | Alteration::Publications(_)
            | Alteration::Connection(_) => self.alter_subscription(id, action),
            Alteration::Sequence(options) => self.alter_sequence(id, options),
            Alteration::Rebuild(options) => {
                let mut options = options.clone();
                let history = History::take_from(&mut options)?;
                if let Some((name, _)) = options.first() {
                    return Err(unknown_option(name, &[&["keep_history"]]));
                }
                self.rebuild(object, history)
            }
            Alteration::Pause(is_paused) => self.pause(object, *is_paused),
            Alteration::Advance(time) => self.advance(object, time),
            Alteration::RenameColumn { from, to } => self.respelling(id, |draft| draft.rename_column(id, from, to)),
            Alteration::AddColumn { column, if_not_exists, .. } => {
                base_relation(object)?;
                self.respelling(id, |draft| draft.add_column(id, column, *if_not_exists))?;
                self.follow_whole_rows(object)
            }
            Alteration::DropColumn { name, if_exists, cascade } => {
                base_relation(object)?;
                self.respelling(id, |draft| draft.drop_column(id, name, *if_exists, *cascade))?;
                self.follow_whole_rows(object)
            }
            Alteration::Column { name, change } => {
                base_relation(object)?;
                self.change_column(id, name, change)?;
                self.follow_whole_rows(object)
            }
            Alteration::AddConstraint(constraint) => {
                base_relation(object)?;
                self.add_constraint(id, constraint)
            }
            Alteration::DropConstraint { name, if_exists, cascade } => {
                self.drop_constraint(object, name, *if_exists, *cascade)
            }
            Alteration::RenameConstraint { from, to } => self.rename_constraint(object, from, to),
        }
    }

    fn rename(&mut self, object: &Object, name: &str) -> Result<()> {
        self.check_free(object.namespace(), name)?;
        match &object.kind {
            Kind::Database if object.id == self.env.scope.database => {
                bail!(FEATURE_NOT_SUPPORTED, "current database cannot be renamed")
            }
            Kind::Database => {
                self.check_can_create_database()?;
                self.effect(Effect::VacateDatabase { database: object.id, force: false });
            }
            Kind::Role(_) if [self.role(), self.env.session_role, POSTGRES_ROLE].contains(&object.id) => {
                bail!(FEATURE_NOT_SUPPORTED, "role \"{}\" cannot be renamed", object.name)
            }
            Kind::Role(_) => check_role_name(name)?,
            Kind::Schema => {
                check_schema_name(name)?;
                self.catalog.check_privilege(self.role(), object.parent, Privilege::Create)?;
            }
            Kind::Subscription(_) | Kind::ForeignKey(_) => {}
            _ => self.catalog.check_privilege(self.role(), object.parent, Privilege::Create)?,
        }
        self.edit(object.id, |object| {
            name.clone_into(&mut object.name);
            if let Kind::Enum(own) = &mut object.kind {
                own.version += 1;
            }
            Ok(())
        })?;
        self.reprint_users(object)
    }

    /// An object with the indexes and sequences that follow it to a new owner or schema.
    fn with_parts(&self, object: &Object) -> Result<Vec<Oid>> {
        if object.index().is_some() || object.sequence().is_some_and(|sequence| sequence.owned_by.is_some()) {
            return Err(error!(FEATURE_NOT_SUPPORTED, "cannot change owner or schema of {}", self.describe(object))
                .with_hint("It follows its table."));
        }
        let indexes = self.catalog.indexes(object.id).map(|(index, _)| index.id);
        let sequences = self.catalog.owned_sequences(object.id).map(|(sequence, _)| sequence.id);
        Ok([object.id].into_iter().chain(indexes).chain(sequences).collect())
    }

    fn change_owner(&mut self, object: &Object, owner: &RoleName) -> Result<()> {
        if self.find_role(owner)? == object.owner {
            return Ok(());
        }
        let owner = self.new_owner(Some(owner))?;
        match &object.kind {
            Kind::Subscription(found) if found.connects() && !self.catalog.is_superuser(owner) => {
                bail!(
                    INSUFFICIENT_PRIVILEGE,
                    "the owner of a sink, or of a subscription with CONNECTION, must be a superuser"
                )
            }
            Kind::Subscription(_) | Kind::Role(_) => {}
            _ if self.is_superuser() => {}
            Kind::Database => self.check_can_create_database()?,
            Kind::Schema => self.catalog.check_privilege(self.role(), object.parent, Privilege::Create)?,
            _ => self.catalog.check_privilege(owner, object.parent, Privilege::Create)?,
        }
        for id in self.with_parts(object)? {
            self.edit(id, |object| {
                let before = std::mem::replace(&mut object.owner, owner);
                let roles =
                    object.grants.iter_mut().flatten().flat_map(|grant| [&mut grant.grantee, &mut grant.grantor]);
                roles.filter(|role| **role == before).for_each(|role| *role = owner);
                Ok(())
            })?;
        }
        Ok(())
    }

    fn change_schema(&mut self, object: &Object, schema: &str) -> Result<()> {
        if self.catalog.is_temporary(object.id) {
            bail!(FEATURE_NOT_SUPPORTED, "cannot move objects into or out of temporary schemas");
        }
        let name = Name { database: None, schema: Some(schema.to_owned()), name: object.name.clone() };
        let schema = self.catalog.creation_schema(self.env.scope, &name)?;
        self.catalog.check_privilege(self.role(), schema, Privilege::Create)?;
        for id in self.with_parts(object)? {
            let part = self.edit(id, |part| {
                part.parent = schema;
                Ok(part.clone())
            })?;
            self.reprint_users(&part)?;
        }
        Ok(())
    }

    fn change_options(&mut self, object: &Object, action: &Alteration) -> Result<()> {
        if !object.relation().is_some_and(|relation| relation.is_stored()) {
            return Err(Error::unsupported(format_args!("setting options of {}", self.describe(object))));
        }
        let (mut given, mut reset) = match action {
            Alteration::SetOptions(options) => (options.clone(), Vec::new()),
            Alteration::ResetOptions(names) => (Vec::new(), names.clone()),
            _ => return Ok(()),
        };
        let Some(before) = object.derived().map(|derived| derived.options) else {
            return self.set_storage_options(object.id, &given, &reset);
        };
        let (mut options, history) = (before, History::take_from(&mut given)?);
        for (name, value) in std::mem::take(&mut given) {
            if !set_continuous_option(&mut options, &name, &value)? {
                given.push((name, value));
            }
        }
        reset.retain(|name| !reset_continuous_option(&mut options, name));
        self.set_storage_options(object.id, &given, &reset)?;
        let (was_on, now) =
            (object.relation().and_then(|own| own.options.cluster.as_ref()), self.catalog.relation(object.id)?.clone());
        self.check_placement(&now, was_on)?;
        if options == before {
            return Ok(());
        }
        self.edit(object.id, |object| edit_derived(object, |derived| derived.options = options))?;
        self.rebuild(object, history)
    }

    fn set_storage_options(&mut self, id: Oid, given: &Options, reset: &[String]) -> Result<()> {
        self.edit_relation(id, |relation| {
            set_options(relation, given)?;
            reset.iter().try_for_each(|name| relation.options.set(name, None))
        })?;
        // A restart would empty it, and the subscription would go on.
        if self.catalog.relation(id)?.options.durability == freshet_storage::Durability::Memory {
            self.catalog.check_not_followed(id)?;
        }
        self.recheck_foreign_keys(id, None)
    }

    fn pause(&mut self, object: &Object, is_paused: bool) -> Result<()> {
        if object.derived().is_none() {
            bail!(WRONG_OBJECT_TYPE, "\"{}\" is not a derived stream", object.name);
        }
        self.lock_exclusive(object.id);
        self.effect(Effect::SetPaused { stream: object.id, is_paused });
        Ok(())
    }

    fn advance(&mut self, object: &Object, time: &Expression) -> Result<()> {
        if object.derived().is_some() {
            return Err(error!(WRONG_OBJECT_TYPE, "cannot advance derived stream \"{}\"", object.name)
                .with_hint("Advance the streams that it derives from."));
        }
        if !object.relation().is_some_and(|relation| relation.is_stored()) {
            return Err(not_a(object, ObjectKind::Stream));
        }
        let time = bind::expression(time, self, None, Some(Type::TIMESTAMPTZ.into()), "ADVANCE TO")?;
        let time: Option<Micros> = eval::constant(&time, &[], self.context())?.as_int();
        let time = time.ok_or_else(|| error!(NULL_VALUE_NOT_ALLOWED, "ADVANCE TO must not be null"))?;
        self.lock_shared(object.id);
        self.effect(Effect::Advance { relation: object.id, time });
        Ok(())
    }

    fn drop_constraint(&mut self, table: &Object, name: &str, if_exists: bool, cascade: bool) -> Result<()> {
        if !self.has_constraint(table.id, name) {
            return self.skip(if_exists, no_constraint(table, name));
        }
        if let Some(index) = self.constraint_object(table.id, name) {
            let mut removal = Removal::default();
            removal.add(index);
            return self.carry_out(removal, &format!("constraint {name} on {}", self.describe(table)), cascade);
        }
        self.edit_relation(table.id, |relation| {
            relation.checks.retain(|check| check.name != name);
            Ok(())
        })
    }

    fn validate_constraint(&mut self, table: &Object, name: &str) -> Result<()> {
        if let Some(key) = self.foreign_key(table.id, name) {
            return self.alter_foreign_key(key.id, None);
        }
        let check = self.edit_relation(table.id, |relation| {
            let check = relation
                .checks
                .iter_mut()
                .find(|check| check.name == name)
                .ok_or_else(|| no_constraint(table, name))?;
            check.is_unvalidated = false;
            Ok(check.clone())
        })?;
        self.validate_check(table.id, &check);
        Ok(())
    }

    fn rename_constraint(&mut self, table: &Object, from: &str, to: &str) -> Result<()> {
        if !self.has_constraint(table.id, from) {
            return Err(no_constraint(table, from));
        }
        self.check_constraint_name(table.id, to)?;
        if let Some(index) = self.constraint_object(table.id, from) {
            let index = self.catalog.object(index)?.clone();
            return self.rename(&index, to);
        }
        self.edit_relation(table.id, |relation| {
            relation
                .checks
                .iter_mut()
                .filter(|check| check.name == from)
                .for_each(|check| to.clone_into(&mut check.name));
            relation.checks.sort_by(|a, b| a.name.cmp(&b.name));
            Ok(())
        })
    }
}

fn no_constraint(table: &Object, name: &str) -> Error {
    error!(UNDEFINED_OBJECT, "constraint \"{name}\" of relation \"{}\" does not exist", table.name)
}
