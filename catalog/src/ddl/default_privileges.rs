//! ALTER DEFAULT PRIVILEGES. Those for a database take the place of the built-in ones, and those for a schema add to them.

use freshet_planner::command::{self, GrantTarget, RoleName};
use freshet_types::{Oid, Result, bail};

use super::draft::Draft;
use crate::model::{Grant, Kind, Namespace, Object, ObjectKind};

fn name_of(owner: Oid, kind: ObjectKind) -> String {
    format!("{}s of role {owner}", kind.noun())
}

impl Draft<'_> {
    pub fn alter_default_privileges(
        &mut self,
        roles: &[RoleName],
        schemas: &[String],
        grant: &command::Grant,
    ) -> Result<String> {
        let (GrantTarget::Objects(kind, _) | GrantTarget::AllInSchemas(kind, _)) = grant.target;
        let (kind, database) =
            (if kind == ObjectKind::Stream { ObjectKind::Table } else { kind }, self.env.scope.database);
        if kind == ObjectKind::Schema && !schemas.is_empty() {
            bail!(INVALID_GRANT_OPERATION, "cannot use IN SCHEMA clause when using GRANT/REVOKE ON SCHEMAS");
        }
        let owners = roles.iter().map(Some).chain(roles.is_empty().then_some(None)).map(|role| self.new_owner(role));
        let places = schemas.iter().map(|schema| Ok(self.catalog.schema(database, schema)?.id));
        let places = places.chain(schemas.is_empty().then_some(Ok(database))).collect::<Result<Vec<_>>>()?;
        for owner in owners.collect::<Result<Vec<_>>>()? {
            places.iter().try_for_each(|&place| self.change_defaults(owner, place, kind, grant))?;
        }
        Ok("ALTER DEFAULT PRIVILEGES".to_owned())
    }

    fn change_defaults(&mut self, owner: Oid, place: Oid, kind: ObjectKind, grant: &command::Grant) -> Result<()> {
        let mut unchanged =
            Object::new(self.new_oid()?, name_of(owner, kind), place, owner, Kind::DefaultPrivileges(kind));
        let initial =
            if place == self.env.scope.database { unchanged.effective_grants().into_owned() } else { Vec::new() };
        unchanged.grants = Some(initial.clone());
        let id = match self.catalog.find(unchanged.namespace(), &unchanged.name) {
            Some(found) => found.id,
            None => self.create(unchanged)?,
        };
        self.grant_on(&[id], grant)?;
        let grants = self.catalog.object(id)?.effective_grants();
        if grants.len() == initial.len() && grants.iter().all(|grant| initial.contains(grant)) {
            self.remove(id);
        }
        Ok(())
    }

    /// What a new object gets, unless that is what is built in.
    pub fn default_grants(&self, object: &Object) -> Option<Vec<Grant>> {
        let name = name_of(object.owner, object.granted_as());
        let of = |place: Oid| self.catalog.find(Namespace::DefaultPrivileges(place), &name)?.grants.as_ref();
        let (whole, added) = (of(self.catalog.database_of(object)?), of(object.parent));
        whole.or(added)?;
        let mut grants = whole.cloned().unwrap_or_else(|| object.effective_grants().into_owned());
        for grant in added.into_iter().flatten() {
            match grants.iter_mut().find(|known| (known.grantee, known.privilege) == (grant.grantee, grant.privilege)) {
                Some(known) => known.is_grantable |= grant.is_grantable,
                None => grants.push(*grant),
            }
        }
        Some(grants)
    }
}
