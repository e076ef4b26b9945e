//! A statement's work in progress: a private catalog that it edits step by step, so that each step sees the last.
//!
//! Every change goes through [`Draft::create`], [`Draft::edit`] or [`Draft::remove`], which note the edit and the locks.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use freshet_plan::Expr;
use freshet_planner::catalog::{self as planner, Name, ResolvedType, Routine};
use freshet_planner::command::{ObjectName, RoleName};
use freshet_types::{Context, Error, Notice, Oid, Result, Severity, SqlState, bail, error};

use super::{Effect, Env, Lock, Plan};
use crate::model::{
    Catalog, Column, Deparser, Grant, Kind, Namespace, Object, ObjectKind, POSTGRES_ROLE, PUBLIC, Privilege, Relation,
    StoredExpr, is_own_temporary,
};

/// PostgreSQL's, to which generated names keep.
const MAX_NAME_BYTES: usize = 63;

pub struct Draft<'a> {
    pub env: &'a Env<'a>,
    pub catalog: Catalog,
    pub plan: Plan,
    /// Indexes to build once the statement's other effects have given the rows their final form.
    pub unbuilt: BTreeSet<Oid>,
    /// Foreign keys to validate after that.
    pub unchecked: BTreeSet<Oid>,
    /// The functions and domains that the binder has used since the last [`StoredExpr`] was made.
    pub(super) called: RefCell<Vec<Oid>>,
    pub edited: BTreeSet<Oid>,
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
            unchecked: BTreeSet::new(),
            called: RefCell::default(),
            edited: BTreeSet::new(),
            object_locks: BTreeMap::new(),
        }
    }

    pub fn finish(mut self, tag: String) -> Plan {
        self.build_indexes();
        let unchecked = self.unchecked.iter().filter(|id| self.catalog.get(**id).is_some());
        self.plan.effects.extend(unchecked.copied().map(Effect::ValidateForeignKey));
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
            if let Some(index) =
                self.catalog.get(id).and_then(|object| object.index()).filter(|index| !index.is_only_recorded)
            {
                self.plan.effects.push(Effect::BuildIndex { relation: index.relation, index: id });
            }
        }
    }

    pub fn deparser(&self) -> Deparser<'_> {
        Deparser { catalog: &self.catalog, scope: self.env.scope }
    }

    /// For an expression that has just been bound over `columns`.
    pub fn stored(&self, expr: Expr, columns: &[Column]) -> StoredExpr {
        StoredExpr { text: self.deparser().deparse(&expr, columns), expr, inlined: self.called.take() }
    }

    pub fn stored_default(&self, expr: Expr) -> StoredExpr {
        StoredExpr { text: self.deparser().deparse_default(&expr), expr, inlined: self.called.take() }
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
            Namespace::Clusters => (SqlState::DUPLICATE_OBJECT, "cluster"),
            Namespace::Schemas(_) => (SqlState::DUPLICATE_SCHEMA, "schema"),
            Namespace::Relations(_) => (SqlState::DUPLICATE_TABLE, "relation"),
            Namespace::Subscriptions(_) => (SqlState::DUPLICATE_OBJECT, "subscription"),
            Namespace::ForeignKeys(_) => (SqlState::DUPLICATE_OBJECT, "constraint"),
            Namespace::Types(_) => (SqlState::DUPLICATE_OBJECT, "type"),
            Namespace::Functions(..) => (SqlState::DUPLICATE_FUNCTION, "function"),
            Namespace::Extensions(_) => (SqlState::DUPLICATE_OBJECT, "extension"),
            Namespace::DefaultPrivileges(_) => (SqlState::DUPLICATE_OBJECT, "default privileges"),
        };
        Err(Error::new(state, format!("{noun} \"{name}\" already exists")))
    }

    pub fn create(&mut self, mut object: Object) -> Result<Oid> {
        let id = object.id;
        self.claim_name(&object)?;
        object.grants = object.grants.take().or_else(|| self.default_grants(&object));
        object.grants.iter().flatten().for_each(|grant| self.lock_shared(grant.grantee));
        if self.catalog.is_temporary(object.parent)
            && let Kind::Relation(relation) = &mut object.kind
        {
            if let crate::model::RelationKind::Derived(_) = relation.kind {
                return Err(Error::unsupported("a temporary derived stream"));
            }
            relation.options.durability = freshet_storage::Durability::Memory;
        }
        self.store(object).map(|()| id)
    }

    pub fn edit<T>(&mut self, id: Oid, change: impl FnOnce(&mut Object) -> Result<T>) -> Result<T> {
        let before = self.catalog.object(id)?.clone();
        let mut object = Object::clone(&before);
        let result = change(&mut object)?;
        if (object.parent, &object.name) != (before.parent, &before.name) {
            self.claim_name(&object)?;
        }
        self.store(object).map(|()| result)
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

    fn store(&mut self, object: Object) -> Result<()> {
        if !self.catalog.is_temporary(object.parent)
            && object.dependencies.iter().any(|on| self.catalog.is_temporary(on.object))
        {
            bail!(FEATURE_NOT_SUPPORTED, "a {} cannot use temporary tables or views", object.noun());
        }
        self.lock_exclusive(object.id);
        let needed = object.dependencies.iter().map(|dependency| dependency.object);
        needed.chain([object.parent, object.owner]).for_each(|id| self.lock_shared(id));
        self.edited.insert(object.id);
        self.catalog.put(object.id, Some(object));
        Ok(())
    }

    /// The session's own schema, which is made if there is none.
    pub fn temporary_schema(&mut self) -> Result<Oid> {
        let scope = self.env.scope;
        self.catalog.check_privilege(self.role(), scope.database, Privilege::Temporary)?;
        if let Some(schema) = self.catalog.temporary_schema(scope) {
            return Ok(schema.id);
        }
        let grant =
            |privilege| Grant { grantee: PUBLIC, grantor: POSTGRES_ROLE, privilege, is_grantable: false, since: None };
        let schema =
            Object::new(self.new_oid()?, scope.temporary_schema(), scope.database, POSTGRES_ROLE, Kind::Schema);
        self.create(Object { grants: Some(vec![grant(Privilege::Usage), grant(Privilege::Create)]), ..schema })
    }

    /// The schema in which a relation or a sequence of this name would be made.
    pub fn relation_schema(&mut self, name: &Name) -> Result<Oid> {
        match &name.schema {
            Some(schema) if is_own_temporary(self.env.scope, schema)? => self.temporary_schema(),
            _ => self.catalog.creation_schema(self.env.scope, name),
        }
    }

    /// The schema in which to make a type or a function.
    pub fn creation_schema(&self, name: &Name) -> Result<Oid> {
        let schema = self.catalog.creation_schema(self.env.scope, name)?;
        self.catalog.check_privilege(self.role(), schema, Privilege::Create).map(|()| schema)
    }

    /// The schema in which to make `name`, or `None` if it exists and `if_not_exists` passes over that.
    pub fn place(&mut self, name: &Name, if_not_exists: bool) -> Result<Option<Oid>> {
        let schema = self.relation_schema(name)?;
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
            ObjectKind::Cluster => self.catalog.cluster(&name.name)?,
            ObjectKind::Type | ObjectKind::Domain => self.catalog.type_object(self.env.scope, name)?,
            ObjectKind::Extension => (self.catalog.find(Namespace::Extensions(database), &name.name))
                .ok_or_else(|| error!(UNDEFINED_OBJECT, "extension \"{name}\" does not exist"))?,
            ObjectKind::Schema if is_own_temporary(self.env.scope, &name.name)? => {
                bail!(FEATURE_NOT_SUPPORTED, "cannot change a temporary schema")
            }
            ObjectKind::Schema => self.catalog.schema(database, &name.name)?,
            ObjectKind::Subscription | ObjectKind::Source | ObjectKind::Sink => {
                self.catalog.subscription(database, &name.name)?
            }
            _ => {
                let found = self.env.binder.relation(name);
                if found.is_ok_and(|relation| self.catalog.get(relation.id).is_none()) {
                    bail!(INSUFFICIENT_PRIVILEGE, "permission denied: \"{}\" is a system catalog", name.name);
                }
                if let Some(schema) = &name.schema
                    && !is_own_temporary(self.env.scope, schema)?
                {
                    self.catalog.schema(database, schema)?;
                }
                self.catalog.resolve(self.env.scope, name)?
            }
        };
        Ok(object.clone())
    }

    pub fn find_named(&self, kind: ObjectKind, named: &ObjectName) -> Result<Arc<Object>> {
        if kind == ObjectKind::Function { self.find_function(named) } else { self.find(kind, &named.name) }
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
        if let (Kind::ForeignKey(_), Some(table)) = (&object.kind, self.catalog.get(object.parent)) {
            return format!("constraint {} on {}", object.name, self.describe(table));
        }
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

    fn user_type(&self, name: &Name) -> Result<ResolvedType> {
        let found = self.catalog.user_type(self.env.scope, name)?;
        self.called.borrow_mut().extend(found.id.filter(|_| found.domain.is_some()));
        Ok(found)
    }

    fn routines(&self, name: &Name) -> Result<Vec<(Oid, Arc<Routine>)>> {
        self.catalog.routines(self.env.scope, name)
    }

    fn note_call(&self, function: Oid) {
        self.called.borrow_mut().push(function);
    }

    fn extension_schema(&self, extension: &str) -> Option<String> {
        self.env.binder.extension_schema(extension)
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
        ObjectKind::Type if object.domain().is_some() => true,
        ObjectKind::Subscription => object.subscription().is_some(),
        _ => object.object_kind() == kind,
    }
}

/// Whether an error of [`Draft::find`] is one that IF EXISTS passes over.
pub fn is_missing(error: &Error) -> bool {
    use SqlState as S;
    matches!(
        error.state,
        S::UNDEFINED_TABLE
            | S::UNDEFINED_OBJECT
            | S::UNDEFINED_FUNCTION
            | S::INVALID_SCHEMA_NAME
            | S::INVALID_CATALOG_NAME
    )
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
