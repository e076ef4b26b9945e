//! What exists: databases, roles, schemas, and all that is in those.
//!
//! A [`Catalog`] never changes. DDL gives a list of [`Edit`]s, and applying them makes a new catalog that shares the
//! untouched objects with the old one. Ids are never reused.

mod access;
mod binding;
mod deparse;
mod lookup;
mod object;
mod options;
mod past;
mod subscription;
mod temporary;
mod topic;
mod user_type;

use std::sync::Arc;

pub use freshet_planner::command::{Identity, ObjectKind, OnCommit, Privilege, ReferenceAction, Secret, Timing};
use freshet_types::{Oid, Result, error};
use imbl::{OrdMap, OrdSet};

pub use self::deparse::Deparser;
pub(crate) use self::lookup::is_own_temporary;
pub use self::lookup::{Scope, signature};
pub use self::object::*;
pub use self::options::*;
pub use self::subscription::*;
pub use self::topic::*;
pub use self::user_type::{Domain, Enumeration};

/// Stands for every role, as a grantee.
pub const PUBLIC: Oid = Oid(0);
pub const POSTGRES_DATABASE: Oid = Oid(5);
pub const POSTGRES_ROLE: Oid = Oid(10);
/// The schema `public` of the database `postgres`.
pub const PUBLIC_SCHEMA: Oid = Oid(2200);
pub const FIRST_USER_OID: Oid = Oid(16384);
/// Every database has these, but they are not objects: the server makes their relations for each scan.
pub const SYSTEM_SCHEMAS: [&str; 3] = ["pg_catalog", "information_schema", "freshet"];

/// An object as it now is, or `None` if it was dropped.
pub type Edit = (Oid, Option<Object>);

#[derive(Clone, Debug, Default)]
pub struct Catalog {
    objects: OrdMap<Oid, Arc<Object>>,
    names: OrdMap<Namespace, OrdMap<Arc<str>, Oid>>,
    /// Each relation's indexes, oldest first.
    indexes: OrdMap<Oid, Vec<Oid>>,
    /// An object, and one that names it or is a sequence of it.
    users: OrdSet<(Oid, Oid)>,
    subscriptions: OrdSet<Oid>,
}

fn used_by(object: &Object) -> impl Iterator<Item = Oid> {
    let owner = object.sequence().and_then(|sequence| sequence.owned_by).map(|(relation, _)| relation);
    object.dependencies.iter().map(|dependency| dependency.object).chain(owner)
}

impl Catalog {
    /// What a new data directory holds.
    pub fn bootstrap() -> Vec<Edit> {
        let role = Role {
            is_superuser: true,
            can_login: true,
            can_create_database: true,
            can_create_role: true,
            inherits: true,
            ..Role::default()
        };
        let objects = [
            Object::new(POSTGRES_ROLE, "postgres", Oid(0), Oid(0), Kind::Role(role)),
            Object::new(POSTGRES_DATABASE, "postgres", Oid(0), POSTGRES_ROLE, Kind::Database),
            Object::public_schema(PUBLIC_SCHEMA, POSTGRES_DATABASE, POSTGRES_ROLE),
        ];
        objects.into_iter().map(|object| (object.id, Some(object))).collect()
    }

    /// This catalog after `edits`, taken in order.
    pub fn apply(&self, edits: &[Edit]) -> Self {
        let mut catalog = self.clone();
        edits.iter().for_each(|(id, object)| catalog.put(*id, object.clone()));
        catalog
    }

    /// Makes one edit, in a copy that nobody else has seen yet.
    pub fn put(&mut self, id: Oid, object: Option<Object>) {
        if let Some(old) = self.objects.remove(&id) {
            self.subscriptions.remove(&id);
            for used in used_by(&old) {
                self.users.remove(&(used, id));
            }
            // Where two objects swap names, the other may have taken this one's already.
            if let Some(names) = self.names.get_mut(&old.namespace())
                && names.get(old.name.as_str()) == Some(&id)
            {
                names.remove(old.name.as_str());
                if names.is_empty() {
                    self.names.remove(&old.namespace());
                }
            }
            if let Some(indexes) = old.index().and_then(|index| self.indexes.get_mut(&index.relation)) {
                indexes.retain(|index| *index != id);
            }
        }
        let Some(object) = object else {
            self.indexes.remove(&id);
            return;
        };
        self.names.entry(object.namespace()).or_default().insert(object.name.as_str().into(), id);
        if let Some(index) = object.index() {
            let indexes = self.indexes.entry(index.relation).or_default();
            indexes.insert(indexes.partition_point(|other| *other < id), id);
        }
        self.users.extend(used_by(&object).map(|used| (used, id)));
        self.subscriptions.extend(object.subscription().map(|_| id));
        self.objects.insert(id, Arc::new(object));
    }

    pub fn get(&self, id: Oid) -> Option<&Arc<Object>> {
        self.objects.get(&id)
    }

    /// Fails with 42P01 if it has been dropped.
    pub fn object(&self, id: Oid) -> Result<&Arc<Object>> {
        self.get(id).ok_or_else(|| error!(UNDEFINED_TABLE, "relation with OID {id} does not exist"))
    }

    /// Fails with 42P01 if it has been dropped.
    pub fn relation(&self, id: Oid) -> Result<&Relation> {
        let object = self.object(id)?;
        object.relation().ok_or_else(|| error!(WRONG_OBJECT_TYPE, "\"{}\" is not a table or stream", object.name))
    }

    /// Fails with 55000 for a derived stream that awaits its first REFRESH.
    pub fn check_filled(&self, id: Oid) -> Result<()> {
        match self.get(id).filter(|object| object.derived().is_some_and(|derived| derived.is_unfilled)) {
            Some(object) => Err(error!(
                OBJECT_NOT_IN_PREREQUISITE_STATE,
                "{} \"{}\" has not been populated",
                object.noun(),
                object.name
            )
            .with_hint("Use the REFRESH MATERIALIZED VIEW command.")),
            None => Ok(()),
        }
    }

    /// Every object, oldest first.
    pub fn objects(&self) -> impl Iterator<Item = &Arc<Object>> {
        self.objects.values()
    }

    pub fn find(&self, namespace: Namespace, name: &str) -> Option<&Arc<Object>> {
        self.get(*self.names.get(&namespace)?.get(name)?)
    }

    /// In the order of their names.
    pub fn members(&self, namespace: Namespace) -> impl Iterator<Item = &Arc<Object>> {
        self.names.get(&namespace).into_iter().flat_map(OrdMap::values).filter_map(|id| self.get(*id))
    }

    /// Oldest first.
    pub fn indexes(&self, relation: Oid) -> impl Iterator<Item = (&Object, &Index)> {
        let objects = self.indexes.get(&relation).into_iter().flatten().filter_map(|id| self.get(*id));
        objects.filter_map(|object| Some((&**object, object.index()?)))
    }

    /// Those by which the relation refers to others, in the order of their names.
    pub fn foreign_keys(&self, relation: Oid) -> impl Iterator<Item = (&Arc<Object>, &ForeignKey)> {
        self.members(Namespace::ForeignKeys(relation)).filter_map(|object| Some((object, object.foreign_key()?)))
    }

    /// The foreign keys that refer to the relation.
    pub fn references_to(&self, relation: Oid) -> impl Iterator<Item = (&Arc<Object>, &ForeignKey)> {
        let users = self.indexes(relation).flat_map(|(index, _)| self.users(index.id));
        users.filter_map(|object| Some((object, object.foreign_key()?)))
    }

    /// The tables that deleting or changing the relation's rows may search, or change in turn.
    pub fn referrers(&self, relation: Oid) -> Vec<Oid> {
        let (mut changed, mut all, mut next) = (vec![relation], Vec::new(), 0);
        while let Some(&parent) = changed.get(next) {
            for (object, key) in self.references_to(parent) {
                let writes = key.rules.on_delete.writes() || key.rules.on_update.writes();
                changed.extend((writes && !changed.contains(&object.parent)).then_some(object.parent));
                all.push(object.parent);
            }
            next += 1;
        }
        all
    }

    /// Of every database, oldest first.
    pub fn subscriptions(&self) -> impl Iterator<Item = &Arc<Object>> {
        self.subscriptions.iter().filter_map(|id| self.get(*id))
    }

    fn users(&self, id: Oid) -> impl Iterator<Item = &Arc<Object>> {
        self.users.range((id, Oid(0))..=(id, Oid(u32::MAX))).filter_map(|(_, user)| self.get(*user))
    }

    /// The views, derived streams and subscriptions that name `id`.
    pub fn dependents(&self, id: Oid) -> impl Iterator<Item = &Arc<Object>> {
        self.users(id).filter(move |object| object.dependencies.iter().any(|dependency| dependency.object == id))
    }

    /// The sequences that belong to a relation's columns, each with its column's slot.
    pub fn owned_sequences(&self, relation: Oid) -> impl Iterator<Item = (&Arc<Object>, usize)> {
        self.users(relation).filter_map(move |object| {
            let (owner, slot) = object.sequence()?.owned_by?;
            (owner == relation).then_some((object, slot))
        })
    }

    /// The database that holds an object. Roles and databases are in none.
    pub fn database_of(&self, object: &Object) -> Option<Oid> {
        match object.namespace() {
            Namespace::Databases | Namespace::Roles | Namespace::Clusters => None,
            Namespace::Schemas(database) | Namespace::Subscriptions(database) => Some(database),
            _ => self.get(object.parent).and_then(|parent| self.database_of(parent).or(Some(parent.id))),
        }
    }

    pub fn cluster(&self, name: &str) -> Result<&Arc<Object>> {
        self.find(Namespace::Clusters, name)
            .ok_or_else(|| error!(UNDEFINED_OBJECT, "cluster \"{name}\" does not exist"))
    }

    /// Empty if it has been dropped.
    pub fn name_of(&self, id: Oid) -> &str {
        self.get(id).map_or("", |object| &object.name)
    }
}
