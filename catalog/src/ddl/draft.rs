//! A statement's work in progress: a private catalog that it edits step by step, so that each step sees the last.
//!
//! Every change goes through [`Draft::create`], [`Draft::edit`] or [`Draft::remove`], which note the edit and the locks.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use freshet_planner::catalog::{self as planner, Name};
use freshet_planner::command::RoleName;
use freshet_types::{Context, Error, Notice, Oid, Result, Severity, SqlState, bail, error};

use super::{Effect, Env, Lock, Plan};
use crate::model::{Catalog, Kind, Namespace, Object, ObjectKind, POSTGRES_ROLE, PUBLIC, Privilege, Relation};

/// PostgreSQL's, to which generated names keep.
const MAX_NAME_BYTES: usize = 63;

pub struct Draft<'a> {
    pub env: &'a Env<'a>,
    pub catalog: Catalog,
    pub plan: Plan,
    /// Indexes to build once the statement's other effects have given the rows their final form.
    pub unbuilt: BTreeSet<Oid>,
    edited: BTreeSet<Oid>,
    /// Whether each is exclusive.
    object_locks: BTreeMap<Oid, bool>,
}

impl<'a> Draft<'a> {
    pub fn new(env: &'a Env<'a>) -> Self {
        Self {
            env,
            catalog: env.catalog.clone(),
            plan: Plan::default(),
            unbuilt: BTreeSet::new(),
            edited: BTreeSet::new(),
            object_locks: BTreeMap::new(),
        }
    }

    pub fn finish(mut self, tag: String) -> Plan {
        self.build_indexes();
        let Self { env, catalog, mut plan, edited, object_locks, .. } = self;
        let existing = object_locks.into_iter().filter(|(id, _)| env.catalog.get(*id).is_some());
        plan.locks.extend(
            existing.map(|(id, is_exclusive)| if is_exclusive { Lock::Exclusive(id) } else { Lock::Shared(id) }),
        );
        plan.locks.extend(edited.iter().filter(|id| env.catalog.get(**id).is_some()).map(|id| Lock::Definition(*id)));
        plan.locks.sort();
        plan.locks.dedup();
        let edits = edited.into_iter().map(|id| (id, catalog.get(id).map(|object| Object::clone(object))));
        plan.edits = edits.filter(|(id, object)| object.is_some() || env.catalog.get(*id).is_some()).collect();
        plan.tag = tag;
        plan
    }

    pub fn build_indexes(&mut self) {
        for id in std::mem::take(&mut self.unbuilt) {
            if let Some(index) = self.catalog.get(id).and_then(|object| object.index()) {
                self.plan.effects.push(Effect::BuildIndex { relation: index.relation, index: id });
            }
        }
    }

    pub fn role(&self) -> Oid {
        self.env.scope.role
    }

    pub fn is_superuser(&self) -> bool {
        self.catalog.is_superuser(self.role())
    }

    pub fn new_oid(&self) -> Result<Oid> {
        (self.env.new_oid)()
    }

    pub fn effect(&mut self, effect: Effect) {
        self.plan.effects.push(effect);
    }

    pub fn report(&mut self, severity: Severity, report: Error) {
        self.plan.notices.push(Notice { severity, report });
    }

    pub fn notice(&mut self, message: String) {
        self.report(Severity::Notice, Error::new(SqlState::SUCCESSFUL_COMPLETION, message));
    }

    /// Raises `error`, unless IF EXISTS or IF NOT EXISTS turns it into a notice.
    pub fn skip(&mut self, is_allowed: bool, mut error: Error) -> Result<()> {
        if !is_allowed {
            return Err(error);
        }
        if error.message.ends_with("does not exist") {
            error.state = SqlState::SUCCESSFUL_COMPLETION;
        }
        error.message.push_str(", skipping");
        self.report(Severity::Notice, error);
        Ok(())
    }

    pub fn lock_shared(&mut self, id: Oid) {
        // It cannot be dropped, and nearly every statement would otherwise stand in the way of ALTER ROLE.
        if id != POSTGRES_ROLE {
            self.object_locks.entry(id).or_insert(false);
        }
    }

    pub fn lock_exclusive(&mut self, id: Oid) {
        self.object_locks.insert(id, true);
    }

    pub fn check_free(&self, namespace: Namespace, name: &str) -> Result<()> {
        if self.catalog.find(namespace, name).is_none() {
            return Ok(());
        }
        let (state, noun) = match namespace {
            Namespace::Databases => (SqlState::DUPLICATE_DATABASE, "database"),
            Namespace::Roles => (SqlState::DUPLICATE_OBJECT, "role"),
            Namespace::Schemas(_) => (SqlState::DUPLICATE_SCHEMA, "schema"),
            Namespace::Relations(_) => (SqlState::DUPLICATE_TABLE, "relation"),
            Namespace::Subscriptions(_) => (SqlState::DUPLICATE_OBJECT, "subscription"),
        };
        Err(Error::new(state, format!("{noun} \"{name}\" already exists")))
    }

    pub fn create(&mut self, object: Object) -> Result<Oid> {
        let id = object.id;
        self.claim_name(&object)?;
        self.store(object);
        Ok(id)
    }

    pub fn edit<T>(&mut self, id: Oid, change: impl FnOnce(&mut Object) -> Result<T>) -> Result<T> {
        let before = self.catalog.object(id)?.clone();
        let mut object = Object::clone(&before);
        let result = change(&mut object)?;
        if (object.parent, &object.name) != (before.parent, &before.name) {
            self.claim_name(&object)?;
        }
        self.store(object);
        Ok(result)
    }

    /// Changes who may use an object, or what a role may do. That waits for no transaction that is using it.
    pub fn edit_access(&mut self, id: Oid, change: impl FnOnce(&mut Object) -> Result<()>) -> Result<()> {
        let mut object = Object::clone(self.catalog.object(id)?);
        change(&mut object)?;
        self.edited.insert(id);
        self.catalog.put(id, Some(object));
        Ok(())
    }

    /// A counter that will hold the time of this statement's commit.
    pub fn mark(&mut self) -> Result<Oid> {
        if let Some(Effect::Mark(mark)) = self.plan.effects.last() {
            return Ok(*mark);
        }
        let mark = self.new_oid()?;
        self.effect(Effect::Mark(mark));
        Ok(mark)
    }

    pub fn edit_relation<T>(&mut self, id: Oid, change: impl FnOnce(&mut Relation) -> Result<T>) -> Result<T> {
        self.edit(id, |object| match &mut object.kind {
            Kind::Relation(relation) => change(relation),
            _ => Err(not_a(object, ObjectKind::Table)),
        })
    }

    pub fn remove(&mut self, id: Oid) {
        self.lock_exclusive(id);
        self.edited.insert(id);
        self.catalog.put(id, None);
    }

    fn claim_name(&mut self, object: &Object) -> Result<()> {
        self.check_free(object.namespace(), &object.name)?;
        self.plan.locks.push(Lock::Name(object.namespace(), object.name.clone()));
        Ok(())
    }

    fn store(&mut self, object: Object) {
        self.lock_exclusive(object.id);
        let needed = object.dependencies.iter().map(|dependency| dependency.object);
        needed.chain([object.parent, object.owner]).for_each(|id| self.lock_shared(id));
        self.edited.insert(object.id);
        self.catalog.put(object.id, Some(object));
    }

    /// The schema in which to make `name`, or `None` if it exists and `if_not_exists` passes over that.
    pub fn place(&mut self, name: &Name, if_not_exists: bool) -> Result<Option<Oid>> {
        let schema = self.catalog.creation_schema(self.env.scope, name)?;
        self.catalog.check_privilege(self.role(), schema, Privilege::Create)?;
        match self.check_free(Namespace::Relations(schema), &name.name) {
            Ok(()) => Ok(Some(schema)),
            Err(error) => self.skip(if_not_exists, error).map(|()| None),
        }
    }

    /// Finds an object that a statement calls a `kind`, whatever its kind really is among those of its namespace.
    pub fn find(&self, kind: ObjectKind, name: &Name) -> Result<Arc<Object>> {
        let database = self.env.scope.database;
        let object = match kind {
            ObjectKind::Database => self.catalog.database(&name.name)?,
            ObjectKind::Role => self.catalog.role(&name.name)?,
            ObjectKind::Schema => self.catalog.schema(database, &name.name)?,
            ObjectKind::Subscription => self.catalog.subscription(database, &name.name)?,
            _ => {
                let found = self.env.binder.relation(name);
                if found.is_ok_and(|relation| self.catalog.get(relation.id).is_none()) {
                    bail!(INSUFFICIENT_PRIVILEGE, "permission denied: \"{}\" is a system catalog", name.name);
                }
                if let Some(schema) = &name.schema {
                    self.catalog.schema(database, schema)?;
                }
                self.catalog.resolve(self.env.scope, name)?
            }
        };
        Ok(object.clone())
    }

    pub fn find_owned(&self, kind: ObjectKind, name: &Name) -> Result<Arc<Object>> {
        let object = self.find(kind, name)?;
        self.catalog.check_owner(self.role(), &object)?;
        Ok(object)
    }

    pub fn grantee(&self, name: &RoleName) -> Result<Oid> {
        Ok(match name {
            RoleName::Named(name) => self.catalog.role(name)?.id,
            RoleName::Public => PUBLIC,
            RoleName::CurrentUser => self.role(),
            RoleName::SessionUser => self.env.session_role,
        })
    }

    pub fn find_role(&self, name: &RoleName) -> Result<Oid> {
        match self.grantee(name)? {
            PUBLIC => bail!(UNDEFINED_OBJECT, "role \"public\" does not exist"),
            role => Ok(role),
        }
    }

    /// The role to which something is given, which the current role must be able to become.
    pub fn new_owner(&self, name: Option<&RoleName>) -> Result<Oid> {
        let owner = name.map_or(Ok(self.role()), |name| self.find_role(name))?;
        if !self.catalog.is_member(self.role(), owner) {
            bail!(INSUFFICIENT_PRIVILEGE, "must be member of role \"{}\"", self.catalog.name_of(owner));
        }
        Ok(owner)
    }

    /// A free name in `relation`'s schema for something of its own, such as `orders_id_seq`.
    pub fn choose_name(&self, relation: &Object, columns: &[&str], label: &str) -> String {
        let is_taken = |name: &str| {
            self.catalog.find(relation.namespace(), name).is_some() || self.has_constraint(relation.id, name)
        };
        let mut name = compose_name(&relation.name, &columns.join("_"), label);
        let mut attempt = 0;
        while is_taken(&name) {
            attempt += 1;
            name = compose_name(&relation.name, &columns.join("_"), &format!("{label}{attempt}"));
        }
        name
    }

    /// As messages name it: `table orders`.
    pub fn describe(&self, object: &Object) -> String {
        format!("{} {}", object.noun(), self.catalog.display_name(self.env.scope, object))
    }
}

/// The binder sees the statement's own edits to the relations that it could find before.
impl planner::Catalog for Draft<'_> {
    fn relation(&self, name: &Name) -> Result<Arc<planner::Relation>> {
        let relation = self.env.binder.relation(name)?;
        match self.catalog.get(relation.id).filter(|_| self.edited.contains(&relation.id)) {
            Some(object) => self.catalog.planner_relation(object, &|_| relation.estimated_rows).map(Arc::new),
            None => Ok(relation),
        }
    }

    fn context(&self) -> &Context {
        self.env.binder.context()
    }
}

pub fn not_a(object: &Object, kind: ObjectKind) -> Error {
    let article = if kind == ObjectKind::Index { "an" } else { "a" };
    error!(WRONG_OBJECT_TYPE, "\"{}\" is not {article} {}", object.name, kind.noun())
}

/// Whether a statement that names `kind` may be applied to `object`. A stream is a table too, as the clients that
/// learn of it from `pg_class` believe.
pub fn is_a(object: &Object, kind: ObjectKind) -> bool {
    match kind {
        ObjectKind::Table => object.relation().is_some_and(Relation::is_base),
        ObjectKind::Stream | ObjectKind::MaterializedView if object.derived().is_some() => true,
        _ => object.object_kind() == kind,
    }
}

/// Whether an error of [`Draft::find`] is one that IF EXISTS passes over.
pub fn is_missing(error: &Error) -> bool {
    use SqlState as S;
    matches!(error.state, S::UNDEFINED_TABLE | S::UNDEFINED_OBJECT | S::INVALID_SCHEMA_NAME | S::INVALID_CATALOG_NAME)
}

pub fn tag(verb: &str, kind: ObjectKind) -> String {
    format!("{verb} {}", kind.noun().to_ascii_uppercase())
}

/// Joins the parts with underscores, shortening the longer of the first two until the whole fits.
fn compose_name(relation: &str, columns: &str, label: &str) -> String {
    let (mut relation, mut columns) = (relation.to_owned(), columns.to_owned());
    let room = MAX_NAME_BYTES - label.len() - 1 - usize::from(!columns.is_empty());
    while relation.len() + columns.len() > room {
        if relation.len() > columns.len() {
            relation.pop()
        } else {
            columns.pop()
        };
    }
    if columns.is_empty() { format!("{relation}_{label}") } else { format!("{relation}_{columns}_{label}") }
}
