//! Roles and their memberships. A password is turned into a verifier here and goes no further.

use freshet_planner::command::{RoleName, RoleOption};
use freshet_types::{Error, Oid, Result, Severity, bail, error};

use super::draft::{Draft, not_a};
use crate::model::{Kind, Membership, Object, ObjectKind, POSTGRES_ROLE, Role, Secret};

impl Draft<'_> {
    /// Whether the current role has an attribute, or is a superuser.
    pub fn has_attribute(&self, has: impl Fn(&Role) -> bool) -> bool {
        self.catalog
            .get(self.role())
            .and_then(|object| object.role())
            .is_some_and(|role| role.is_superuser || has(role))
    }

    /// Checks that the current role may alter or drop an object of any kind.
    pub fn check_control(&self, object: &Object) -> Result<()> {
        match object.role() {
            None => self.catalog.check_owner(self.role(), object),
            Some(role) if role.is_superuser && !self.is_superuser() => Err(only_superusers()),
            Some(_) if self.has_attribute(|role| role.can_create_role) => Ok(()),
            Some(_) => bail!(INSUFFICIENT_PRIVILEGE, "permission denied to alter or drop role \"{}\"", object.name),
        }
    }

    pub fn create_role(&mut self, name: &str, options: &[RoleOption]) -> Result<String> {
        if !self.has_attribute(|role| role.can_create_role) {
            bail!(INSUFFICIENT_PRIVILEGE, "permission denied to create role");
        }
        check_role_name(name)?;
        let role = Kind::Role(Role { inherits: true, ..Role::default() });
        let id = self.create(Object::new(self.new_oid()?, name, Oid(0), Oid(0), role))?;
        options.iter().try_for_each(|option| self.set_role_option(id, option))?;
        Ok("CREATE ROLE".to_owned())
    }

    pub fn alter_role(&mut self, name: &RoleName, options: &[RoleOption]) -> Result<String> {
        let id = self.find_role(name)?;
        if id != self.role() || options.iter().any(|option| !matches!(option, RoleOption::Password(_))) {
            self.check_control(self.catalog.object(id)?)?;
        }
        options.iter().try_for_each(|option| self.set_role_option(id, option))?;
        Ok("ALTER ROLE".to_owned())
    }

    fn set_role_option(&mut self, id: Oid, option: &RoleOption) -> Result<()> {
        match option {
            RoleOption::Superuser(true) if !self.is_superuser() => Err(only_superusers()),
            RoleOption::Superuser(false) if id == POSTGRES_ROLE => {
                bail!(FEATURE_NOT_SUPPORTED, "the role that the server was set up with must stay a superuser")
            }
            RoleOption::Superuser(is_on) => self.edit_role(id, |role| role.is_superuser = *is_on),
            RoleOption::CreateDatabase(is_on) => self.edit_role(id, |role| role.can_create_database = *is_on),
            RoleOption::CreateRole(is_on) => self.edit_role(id, |role| role.can_create_role = *is_on),
            RoleOption::Inherit(is_on) => self.edit_role(id, |role| role.inherits = *is_on),
            RoleOption::Login(is_on) => self.edit_role(id, |role| role.can_login = *is_on),
            RoleOption::Password(password) => {
                if password.as_ref().is_some_and(|password| password.0.is_empty()) {
                    self.notice("empty string is not a valid password, clearing password".to_owned());
                }
                let verifier = password.as_ref().filter(|password| !password.0.is_empty()).map(verifier).transpose()?;
                self.edit_role(id, |role| role.verifier = verifier)
            }
            RoleOption::InRole(roles) => {
                roles.iter().try_for_each(|role| self.add_member(self.catalog.role(role)?.id, id, false))
            }
            RoleOption::Members { members, admin_option } => {
                members.iter().try_for_each(|member| self.add_member(id, self.find_role(member)?, *admin_option))
            }
        }
    }

    fn edit_role(&mut self, id: Oid, change: impl FnOnce(&mut Role)) -> Result<()> {
        self.edit_access(id, |object| {
            let Kind::Role(role) = &mut object.kind else { return Err(not_a(object, ObjectKind::Role)) };
            change(role);
            Ok(())
        })
    }

    pub fn grant_roles(
        &mut self,
        is_revoke: bool,
        roles: &[String],
        members: &[RoleName],
        admin_option: bool,
    ) -> Result<String> {
        for role in roles {
            let role = self.catalog.role(role)?.id;
            for member in members {
                let member = self.find_role(member)?;
                if is_revoke {
                    self.remove_member(role, member, admin_option)?
                } else {
                    self.add_member(role, member, admin_option)?
                }
            }
        }
        Ok(if is_revoke { "REVOKE ROLE" } else { "GRANT ROLE" }.to_owned())
    }

    fn membership(&self, role: Oid, member: Oid) -> Option<Membership> {
        self.catalog.get(member)?.role()?.member_of.iter().copied().find(|membership| membership.role == role)
    }

    fn check_admin(&self, role: Oid) -> Result<()> {
        if self.catalog.is_superuser(role) && !self.is_superuser() {
            return Err(only_superusers());
        }
        let is_admin = |holder: Oid| self.membership(role, holder).is_some_and(|membership| membership.is_admin);
        if !self.has_attribute(|own| own.can_create_role)
            && !self.catalog.roles_of(self.role(), false).into_iter().any(is_admin)
        {
            bail!(INSUFFICIENT_PRIVILEGE, "must have admin option on role \"{}\"", self.catalog.name_of(role));
        }
        Ok(())
    }

    fn add_member(&mut self, role: Oid, member: Oid, is_admin: bool) -> Result<()> {
        self.check_admin(role)?;
        let (role_name, member_name) = (self.catalog.name_of(role), self.catalog.name_of(member));
        if self.catalog.roles_of(role, false).contains(&member) {
            bail!(INVALID_GRANT_OPERATION, "role \"{role_name}\" is a member of role \"{member_name}\"");
        }
        if self.membership(role, member).is_some_and(|membership| membership.is_admin || !is_admin) {
            self.notice(format!("role \"{member_name}\" is already a member of role \"{role_name}\""));
            return Ok(());
        }
        self.lock_shared(role);
        let since = self.membership(role, member).map_or_else(|| self.mark().map(Some), |old| Ok(old.since))?;
        self.edit_role(member, |member| {
            member.member_of.retain(|membership| membership.role != role);
            member.member_of.push(Membership { role, is_admin, since });
        })
    }

    fn remove_member(&mut self, role: Oid, member: Oid, admin_only: bool) -> Result<()> {
        self.check_admin(role)?;
        let Some(old) = self.membership(role, member) else {
            let (role, member) = (self.catalog.name_of(role), self.catalog.name_of(member));
            self.report(Severity::Warning, error!(WARNING, "role \"{member}\" is not a member of role \"{role}\""));
            return Ok(());
        };
        self.edit_role(member, |member| {
            member.member_of.retain(|membership| membership.role != role);
            member.member_of.extend(admin_only.then_some(Membership { is_admin: false, ..old }));
        })
    }

    /// Before a role is dropped: checks that it holds nothing, and ends the memberships in it.
    pub fn release_role(&mut self, role: &Object) -> Result<()> {
        let (id, name) = (role.id, &role.name);
        if id == self.role() || id == self.env.session_role {
            bail!(OBJECT_IN_USE, "current user cannot be dropped");
        }
        if id == POSTGRES_ROLE {
            bail!(
                DEPENDENT_OBJECTS_STILL_EXIST,
                "cannot drop role {name} because it is required by the database system"
            );
        }
        let held = self.catalog.objects().filter(|object| object.index().is_none()).filter_map(|object| {
            let is_named = object.grants.iter().flatten().any(|grant| grant.grantee == id || grant.grantor == id);
            let tie = if object.owner == id { "owner of" } else { is_named.then_some("privileges for")? };
            Some(format!("{tie} {}", self.describe(object)))
        });
        let held: Vec<_> = held.collect();
        if !held.is_empty() {
            let error = error!(
                DEPENDENT_OBJECTS_STILL_EXIST,
                "role \"{name}\" cannot be dropped because some objects depend on it"
            );
            return Err(error.with_detail(held.join("\n")));
        }
        let members =
            self.catalog.objects().map(|object| object.id).filter(|member| self.membership(id, *member).is_some());
        for member in members.collect::<Vec<_>>() {
            self.edit_role(member, |member| member.member_of.retain(|membership| membership.role != id))?;
        }
        Ok(())
    }
}

pub fn check_role_name(name: &str) -> Result<()> {
    if name == "public" || name == "none" || name.starts_with("pg_") {
        bail!(RESERVED_NAME, "role name \"{name}\" is reserved");
    }
    Ok(())
}

fn only_superusers() -> Error {
    error!(INSUFFICIENT_PRIVILEGE, "must be superuser to create, alter, drop or grant superusers")
}

/// psql's `\password` sends a verifier that it has made itself.
fn verifier(password: &Secret) -> Result<Secret> {
    let text = &password.0;
    if text
        .strip_prefix("md5")
        .is_some_and(|hash| hash.len() == 32 && hash.bytes().all(|byte| byte.is_ascii_hexdigit()))
    {
        return Err(Error::unsupported("an MD5 password hash"));
    }
    let is_verifier = text.starts_with("SCRAM-SHA-256$") && text.split(['$', ':']).count() == 5;
    Ok(if is_verifier { password.clone() } else { Secret(postgres_protocol::password::scram_sha_256(text.as_bytes())) })
}
