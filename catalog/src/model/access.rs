//! Who may do what.
//!
//! A role holds what was granted to it, to PUBLIC and to the roles that it inherits from. A superuser holds
//! everything. A view or a derived stream is read with its owner's privileges, and only while its owner has them.

use std::borrow::Cow;

use freshet_planner::bound::{Access, Use};
use freshet_types::{Error, Oid, Result, bail, error};

use super::{Catalog, Grant, Kind, Object, ObjectKind, PUBLIC, Privilege};

impl Object {
    /// A database's first schema, which all may use but only its owner create in.
    pub fn public_schema(id: Oid, database: Oid, owner: Oid) -> Self {
        let mut schema = Self::new(id, "public", database, owner, Kind::Schema);
        let mut grants = schema.effective_grants().into_owned();
        grants.push(Grant {
            grantee: PUBLIC,
            grantor: owner,
            privilege: Privilege::Usage,
            is_grantable: false,
            since: None,
        });
        schema.grants = Some(grants);
        schema.comment = Some("standard public schema".to_owned());
        schema
    }

    /// What ALL PRIVILEGES means for it.
    pub fn privileges(&self) -> &'static [Privilege] {
        use Privilege::*;
        match self.granted_as() {
            ObjectKind::Database => &[Create, Temporary, Connect],
            ObjectKind::Schema => &[Usage, Create],
            ObjectKind::Table => &[Insert, Select, Update, Delete, Truncate, References, Trigger],
            ObjectKind::Sequence => &[Select, Update, Usage],
            ObjectKind::Subscription | ObjectKind::Source | ObjectKind::Sink => &[Select, Update],
            ObjectKind::Type => &[Usage],
            ObjectKind::Function => &[Execute],
            _ => &[],
        }
    }

    /// The kind whose privileges it has.
    pub fn granted_as(&self) -> ObjectKind {
        match self.kind {
            Kind::Relation(_) => ObjectKind::Table,
            Kind::Domain(_) => ObjectKind::Type,
            Kind::DefaultPrivileges(kind) => kind,
            _ => self.object_kind(),
        }
    }

    /// Its grants, with the defaults spelled out.
    pub fn effective_grants(&self) -> Cow<'_, [Grant]> {
        if let Some(grants) = &self.grants {
            return Cow::Borrowed(grants);
        }
        let grant =
            |grantee, privilege| Grant { grantee, grantor: self.owner, privilege, is_grantable: false, since: None };
        let public: &[_] = match self.granted_as() {
            ObjectKind::Database => &[Privilege::Temporary, Privilege::Connect],
            ObjectKind::Type | ObjectKind::Function => self.privileges(),
            _ => &[],
        };
        let public = public.iter().map(|privilege| grant(PUBLIC, *privilege));
        public.chain(self.privileges().iter().map(|privilege| grant(self.owner, *privilege))).collect()
    }

    pub fn permission_denied(&self) -> Error {
        error!(INSUFFICIENT_PRIVILEGE, "permission denied for {} {}", self.noun(), self.name)
    }
}

impl Catalog {
    pub fn is_superuser(&self, role: Oid) -> bool {
        self.get(role).and_then(|object| object.role()).is_some_and(|role| role.is_superuser)
    }

    /// `role` and all that it is a member of, directly or not; with `inherited`, only those whose privileges it has.
    pub fn roles_of(&self, role: Oid, inherited: bool) -> Vec<Oid> {
        let mut roles = vec![role];
        let mut next = 0;
        while let Some(id) = roles.get(next) {
            let role = self.get(*id).and_then(|object| object.role()).filter(|role| role.inherits || !inherited);
            for membership in role.into_iter().flat_map(|role| &role.member_of) {
                if !roles.contains(&membership.role) {
                    roles.push(membership.role);
                }
            }
            next += 1;
        }
        roles
    }

    /// Whether `role` may SET ROLE to `other`.
    pub fn is_member(&self, role: Oid, other: Oid) -> bool {
        self.is_superuser(role) || self.roles_of(role, false).contains(&other)
    }

    /// Whether `role` has the privileges of `other`, and so owns what that owns.
    pub fn acts_as(&self, role: Oid, other: Oid) -> bool {
        role == other || self.is_superuser(role) || self.roles_of(role, true).contains(&other)
    }

    pub fn has_privilege(&self, role: Oid, object: &Object, privilege: Privilege) -> bool {
        if self.is_superuser(role) {
            return true;
        }
        let roles = self.roles_of(role, true);
        let holds = |grant: &Grant| grant.grantee == PUBLIC || roles.contains(&grant.grantee);
        object.effective_grants().iter().any(|grant| grant.privilege == privilege && holds(grant))
    }

    /// Fails with 42501, or with 42P01 if the object has been dropped.
    pub fn check_privilege(&self, role: Oid, id: Oid, privilege: Privilege) -> Result<()> {
        let object = self.object(id)?;
        if self.has_privilege(role, object, privilege) { Ok(()) } else { Err(object.permission_denied()) }
    }

    /// Checks that `role` may SELECT from a relation.
    pub fn check_readable(&self, role: Oid, id: Oid) -> Result<()> {
        self.check_uses(role, &[Use { relation: id, access: Access::Select, slots: Vec::new() }])
    }

    /// Checks that the owner of a subscription may make the writers of what it follows wait.
    pub fn check_may_hold(&self, owner: Oid, stream: Oid) -> Result<()> {
        let object = self.object(stream)?;
        match object.derived() {
            Some(derived) => derived.plan.inputs.iter().try_for_each(|input| self.check_may_hold(owner, *input)),
            None => self.check_privilege(owner, stream, Privilege::Update),
        }
    }

    pub fn check_owner(&self, role: Oid, object: &Object) -> Result<()> {
        if !self.acts_as(role, object.owner) {
            bail!(INSUFFICIENT_PRIVILEGE, "must be owner of {} {}", object.noun(), object.name);
        }
        Ok(())
    }

    /// Checks that `role` may cancel or end a session in which `user` has logged in.
    pub fn check_signal(&self, role: Oid, user: Oid) -> Result<()> {
        if !self.acts_as(role, user) || (self.is_superuser(user) && !self.is_superuser(role)) {
            bail!(INSUFFICIENT_PRIVILEGE, "must be a superuser or a member of the role whose session is signalled");
        }
        Ok(())
    }

    /// Checks all that a bound statement touches. System relations, which are not in the catalog, are open to all.
    pub fn check_uses(&self, role: Oid, uses: &[Use]) -> Result<()> {
        for (object, access) in uses.iter().filter_map(|used| Some((self.get(used.relation)?, used.access))) {
            let privilege = match access {
                Access::Select => Privilege::Select,
                Access::Insert => Privilege::Insert,
                Access::Update => Privilege::Update,
                Access::Delete => Privilege::Delete,
                Access::Usage if object.routine().is_some() => Privilege::Execute,
                Access::Usage => continue,
            };
            self.check_privilege(role, object.parent, Privilege::Usage)?;
            self.check_privilege(role, object.id, privilege)?;
            self.check_views_below(object)?;
        }
        Ok(())
    }

    /// Checks that `role` may read a subscription, and what that reads.
    pub fn check_subscription(&self, role: Oid, subscription: &Object) -> Result<()> {
        self.check_privilege(role, subscription.id, Privilege::Select)?;
        let target = subscription.subscription().and_then(|found| found.target.as_ref()).map(|target| target.relation);
        for source in self.named_relations(subscription).filter(|source| Some(source.id) != target) {
            self.check_privilege(role, source.parent, Privilege::Usage)?;
            self.check_privilege(role, source.id, Privilege::Select)?;
            self.check_views_below(source)?;
        }
        Ok(())
    }

    /// If `object` is a view or a derived stream, checks that its owner may read what it names, and so on down.
    pub fn check_views_below(&self, object: &Object) -> Result<()> {
        let has_query = |object: &Object| object.view().is_some() || object.derived().is_some();
        if !has_query(object) {
            return Ok(());
        }
        let mut views = vec![object];
        let mut next = 0;
        while let Some(&view) = views.get(next) {
            for source in self.named_relations(view) {
                self.check_privilege(view.owner, source.id, Privilege::Select)?;
                if has_query(source) && views.iter().all(|seen| seen.id != source.id) {
                    views.push(source);
                }
            }
            next += 1;
        }
        Ok(())
    }

    pub(super) fn named_relations<'a>(&'a self, object: &'a Object) -> impl Iterator<Item = &'a Object> {
        let named = object.dependencies.iter().filter_map(|dependency| self.get(dependency.object));
        named.map(|named| &**named).filter(|named| named.relation().is_some())
    }
}
