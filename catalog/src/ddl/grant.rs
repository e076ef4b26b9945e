//! GRANT and REVOKE of privileges on objects.
//!
//! Each grant records its grantor. One whose grantor is not the owner lasts only while a chain of grant options leads
//! to it from the owner.

use std::sync::Arc;

use freshet_planner::command::{self, GrantTarget};
use freshet_types::{Oid, Result, Severity, bail, error};

use super::draft::{Draft, is_a, not_a};
use crate::model::{Grant, Namespace, Object, ObjectKind, PUBLIC, Privilege};

impl Draft<'_> {
    pub fn grant(&mut self, statement: &command::Grant) -> Result<String> {
        let objects: Vec<_> = self.grant_targets(&statement.target)?.iter().map(|object| object.id).collect();
        self.grant_on(&objects, statement)?;
        Ok(if statement.is_revoke { "REVOKE" } else { "GRANT" }.to_owned())
    }

    pub fn grant_on(&mut self, objects: &[Oid], statement: &command::Grant) -> Result<()> {
        let grantees = statement.grantees.iter().map(|name| self.grantee(name)).collect::<Result<Vec<_>>>()?;
        if statement.grant_option && !statement.is_revoke && grantees.contains(&PUBLIC) {
            bail!(INVALID_GRANT_OPERATION, "grant options can only be granted to roles");
        }
        grantees.iter().for_each(|grantee| self.lock_shared(*grantee));
        for &id in objects {
            let object = self.catalog.object(id)?.clone();
            self.change_grants(&object, statement, &grantees)?;
        }
        Ok(())
    }

    fn grant_targets(&self, target: &GrantTarget) -> Result<Vec<Arc<Object>>> {
        let mut objects = Vec::new();
        match target {
            GrantTarget::Objects(kind, names) => {
                for name in names {
                    let object = self.find_named(*kind, name)?;
                    if object.index().is_some() || (*kind != ObjectKind::Table && !is_a(&object, *kind)) {
                        return Err(not_a(&object, *kind));
                    }
                    objects.push(object);
                }
            }
            GrantTarget::AllInSchemas(kind, schemas) => {
                for schema in schemas {
                    let schema = self.catalog.schema(self.env.scope.database, schema)?.id;
                    self.catalog.check_privilege(self.role(), schema, Privilege::Usage)?;
                    let is_meant = |object: &&Arc<Object>| match kind {
                        ObjectKind::Table => object.relation().is_some(),
                        kind => is_a(object, *kind),
                    };
                    objects.extend(
                        self.catalog
                            .members(Namespace::Relations(schema))
                            .chain(self.catalog.functions_in(schema))
                            .filter(is_meant)
                            .cloned(),
                    );
                }
            }
        }
        Ok(objects)
    }

    /// The role in whose name the current one may pass a privilege on.
    fn grantor(&self, object: &Object, privilege: Privilege) -> Option<Oid> {
        if self.catalog.acts_as(self.role(), object.owner) {
            return Some(object.owner);
        }
        let grants = object.effective_grants();
        let holds_option =
            |role: &Oid| grants.iter().any(|g| g.grantee == *role && g.privilege == privilege && g.is_grantable);
        self.catalog.roles_of(self.role(), true).into_iter().find(holds_option)
    }

    fn change_grants(&mut self, object: &Object, statement: &command::Grant, grantees: &[Oid]) -> Result<()> {
        let asked = statement.privileges.as_deref().unwrap_or(object.privileges());
        if let Some(privilege) = asked.iter().find(|privilege| !object.privileges().contains(privilege)) {
            bail!(INVALID_GRANT_OPERATION, "invalid privilege type {} for {}", privilege.keyword(), object.noun());
        }
        let allowed: Vec<_> =
            asked.iter().filter_map(|privilege| Some((*privilege, self.grantor(object, *privilege)?))).collect();
        if allowed.is_empty() || (allowed.len() < asked.len() && statement.privileges.is_some()) {
            if !object.privileges().iter().any(|privilege| self.catalog.has_privilege(self.role(), object, *privilege))
            {
                return Err(object.permission_denied());
            }
            let (how_many, name) = (if allowed.is_empty() { "no" } else { "not all" }, &object.name);
            let warning = match statement.is_revoke {
                true => error!(PRIVILEGE_NOT_REVOKED, "{how_many} privileges could be revoked for \"{name}\""),
                false => error!(PRIVILEGE_NOT_GRANTED, "{how_many} privileges were granted for \"{name}\""),
            };
            self.report(Severity::Warning, warning);
        }
        if allowed.is_empty() {
            return Ok(());
        }
        let mut grants = object.effective_grants().into_owned();
        for &grantee in grantees {
            for &(privilege, grantor) in &allowed {
                let is_dated = privilege == Privilege::Select && object.relation().is_some() && !statement.is_revoke;
                let since = is_dated.then(|| self.mark()).transpose()?;
                change(
                    &mut grants,
                    Grant { grantee, grantor, privilege, is_grantable: statement.grant_option, since },
                    statement.is_revoke,
                );
            }
        }
        let supported = supported(&grants, object.owner);
        if supported.len() < grants.len() && !statement.cascade {
            return Err(error!(DEPENDENT_OBJECTS_STILL_EXIST, "dependent privileges exist")
                .with_hint("Use CASCADE to revoke them too."));
        }
        self.edit_access(object.id, |object| {
            object.grants = Some(supported);
            Ok(())
        })
    }
}

/// To revoke a grant that `is_grantable` is to revoke only the option.
fn change(grants: &mut Vec<Grant>, grant: Grant, is_revoke: bool) {
    let is_same = |other: &Grant| Grant { is_grantable: grant.is_grantable, since: grant.since, ..*other } == grant;
    match (is_revoke, grant.is_grantable) {
        (true, false) => grants.retain(|other| !is_same(other)),
        (false, _) if !grants.iter().any(is_same) => grants.push(grant),
        (false, false) => {}
        (_, true) => grants.iter_mut().filter(|other| is_same(other)).for_each(|other| other.is_grantable = !is_revoke),
    }
}

/// The grants to which a chain of grant options leads from the owner.
fn supported(grants: &[Grant], owner: Oid) -> Vec<Grant> {
    let mut kept: Vec<_> = grants.iter().copied().filter(|grant| grant.grantor == owner).collect();
    let mut next = 0;
    while let Some(&option) = kept.get(next) {
        let passed_on =
            grants.iter().filter(|grant| grant.grantor == option.grantee && grant.privilege == option.privilege);
        for grant in passed_on.filter(|_| option.is_grantable) {
            if !kept.contains(grant) {
                kept.push(*grant);
            }
        }
        next += 1;
    }
    kept
}
