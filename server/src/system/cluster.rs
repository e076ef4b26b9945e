//! The catalogs that are the same in every database: databases, roles, settings and time zones.

use freshet_functions::resolve_set;
use freshet_types::{Context, Error, Oid, Result, Value, bail, time};

use super::SystemView;
use super::privileges::acl;
use crate::caller::Caller;
use freshet_catalog::{Membership, Namespace, Object, POSTGRES_ROLE, Role};

pub(super) const UTF8: i32 = 6;
pub(super) const DEFAULT_TABLESPACE: u32 = 1663;
pub(super) const TABLESPACES: [(u32, &str); 2] = [(DEFAULT_TABLESPACE, "pg_default"), (1664, "pg_global")];
const PG_AUTHID: u32 = 1260;
const PG_DATABASE: u32 = 1262;

/// Shown in place of a password, even to superusers.
const HIDDEN: &str = "********";

pub(super) static VIEWS: &[SystemView] = &[
    view! { PG_CATALOG.pg_database = 1262, |caller| for own in caller.catalog.members(Namespace::Databases) => {
        oid: OID = own.id.0, datname: NAME = &own.name, datdba: OID = own.owner.0, encoding: INT4 = UTF8,
        datlocprovider: CHAR = "c", datistemplate: BOOL = false, datallowconn: BOOL = true, datconnlimit: INT4 = -1,
        datfrozenxid: OID = 0, datminmxid: OID = 0, dattablespace: OID = DEFAULT_TABLESPACE, datcollate: TEXT = "C",
        datctype: TEXT = "C.UTF-8", daticulocale: TEXT, datcollversion: TEXT, datacl: TEXT[] = acl(caller, own),
    }},
    view! { PG_CATALOG.pg_tablespace = 1213, |_| for (oid, name) in TABLESPACES => {
        oid: OID = oid, spcname: NAME = name, spcowner: OID = POSTGRES_ROLE.0, spcacl: TEXT[], spcoptions: TEXT[],
    }},
    view! { PG_CATALOG.pg_authid = 1260, |caller| for (own, role) in guarded_roles(caller, "table pg_authid")? => {
        oid: OID = own.id.0, rolname: NAME = &own.name, rolsuper: BOOL = role.is_superuser,
        rolinherit: BOOL = role.inherits, rolcreaterole: BOOL = role.can_create_role,
        rolcreatedb: BOOL = role.can_create_database, rolcanlogin: BOOL = role.can_login, rolreplication: BOOL = false,
        rolbypassrls: BOOL = false, rolconnlimit: INT4 = -1, rolpassword: TEXT = role.verifier.as_ref().map(|_| HIDDEN),
        rolvaliduntil: TIMESTAMPTZ,
    }},
    view! { PG_CATALOG.pg_roles = 12000, |caller| for (own, role) in roles(caller) => {
        rolname: NAME = &own.name, rolsuper: BOOL = role.is_superuser, rolinherit: BOOL = role.inherits,
        rolcreaterole: BOOL = role.can_create_role, rolcreatedb: BOOL = role.can_create_database,
        rolcanlogin: BOOL = role.can_login, rolreplication: BOOL = false, rolconnlimit: INT4 = -1,
        rolpassword: TEXT = HIDDEN, rolvaliduntil: TIMESTAMPTZ, rolbypassrls: BOOL = false, rolconfig: TEXT[] = settings_in(own, Oid(0)),
        oid: OID = own.id.0,
    }},
    view! { PG_CATALOG.pg_shadow = 12005,
        |caller| for (own, role) in guarded_roles(caller, "view pg_shadow")?.filter(|own| own.1.can_login) => {
        usename: NAME = &own.name, usesysid: OID = own.id.0, usecreatedb: BOOL = role.can_create_database,
        usesuper: BOOL = role.is_superuser, userepl: BOOL = false, usebypassrls: BOOL = false,
        passwd: TEXT = role.verifier.as_ref().map(|_| HIDDEN), valuntil: TIMESTAMPTZ, useconfig: TEXT[],
    }},
    view! { PG_CATALOG.pg_user = 12014, |caller| for (own, role) in roles(caller).filter(|own| own.1.can_login) => {
        usename: NAME = &own.name, usesysid: OID = own.id.0, usecreatedb: BOOL = role.can_create_database,
        usesuper: BOOL = role.is_superuser, userepl: BOOL = false, usebypassrls: BOOL = false, passwd: TEXT = HIDDEN,
        valuntil: TIMESTAMPTZ, useconfig: TEXT[],
    }},
    view! { PG_CATALOG.pg_group = 12010, |caller| for (own, _) in roles(caller).filter(|own| !own.1.can_login) => {
        groname: NAME = &own.name, grosysid: OID = own.id.0,
        grolist: OID[] = Vec::from_iter(memberships(caller).filter(|of| of.1.role == own.id).map(|of| of.0.id.0)),
    }},
    view! { PG_CATALOG.pg_auth_members = 1261, |caller| for (member, of) in memberships(caller) => {
        roleid: OID = of.role.0, member: OID = member.id.0, grantor: OID = POSTGRES_ROLE.0,
        admin_option: BOOL = of.is_admin,
    }},
    view! { PG_CATALOG.pg_shdescription = 2396, |caller| for own in commented(caller) => {
        objoid: OID = own.id.0, classoid: OID = if own.role().is_some() { PG_AUTHID } else { PG_DATABASE },
        description: TEXT = own.comment.as_ref(),
    }},
    view! { PG_CATALOG.pg_settings = 12104, |caller| for own in caller.settings().list() => {
        name: TEXT = own.name, setting: TEXT = own.setting, unit: TEXT = own.unit,
        category: TEXT = if own.context == "internal" { "Preset Options" } else { "Client Connection Defaults" },
        short_desc: TEXT = own.description, extra_desc: TEXT, context: TEXT = own.context, vartype: TEXT = own.vartype,
        source: TEXT = own.source, min_val: TEXT, max_val: TEXT, enumvals: TEXT[], boot_val: TEXT = own.boot_value,
        reset_val: TEXT = own.reset_value, sourcefile: TEXT, sourceline: INT4, pending_restart: BOOL = false,
    }},
    view! { PG_CATALOG.pg_db_role_setting = 2964, |caller| for (database, role, all) in settings(caller) => {
        setdatabase: OID = database.0, setrole: OID = role.0, setconfig: TEXT[] = all,
    }},
    SystemView {
        rows: time_zones,
        ..view! { PG_CATALOG.pg_timezone_names = 12126 { name: TEXT, abbrev: TEXT, utc_offset: INTERVAL, is_dst: BOOL }}
    },
];

fn settings_in(object: &Object, database: Oid) -> Option<Vec<String>> {
    let own = object.settings.iter().filter(|own| own.database == database);
    Some(own.map(|own| format!("{}={}", own.name, own.value)).collect::<Vec<_>>()).filter(|all| !all.is_empty())
}

/// Each with its database and its role, of which one may be 0.
fn settings(caller: &Caller) -> impl Iterator<Item = (Oid, Oid, Vec<String>)> {
    let databases = || caller.catalog.members(Namespace::Databases);
    let of_roles = roles(caller).flat_map(move |(role, _)| {
        databases().map(|own| own.id).chain([Oid(0)]).filter_map(|id| Some((id, role.id, settings_in(role, id)?)))
    });
    databases().filter_map(|own| Some((own.id, Oid(0), settings_in(own, Oid(0))?))).chain(of_roles)
}

fn time_zones(_: &Caller) -> Result<Vec<Vec<Value>>> {
    let zones =
        resolve_set("pg_timezone_names", &[]).ok_or_else(|| Error::internal("time zones cannot be listed"))??;
    zones.function.rows(&[], &[], &Context { now: time::now(), ..Context::default() })?.collect()
}

fn roles(caller: &Caller) -> impl Iterator<Item = (&Object, &Role)> {
    caller.catalog.members(Namespace::Roles).filter_map(|object| Some((&**object, object.role()?)))
}

/// For the views that tell which roles have a password.
fn guarded_roles<'a>(caller: &'a Caller, view: &str) -> Result<impl Iterator<Item = (&'a Object, &'a Role)>> {
    if !caller.catalog.is_superuser(caller.scope.role) {
        bail!(INSUFFICIENT_PRIVILEGE, "permission denied for {view}");
    }
    Ok(roles(caller))
}

/// Each with the member.
pub(super) fn memberships(caller: &Caller) -> impl Iterator<Item = (&Object, &Membership)> {
    roles(caller).flat_map(|(member, role)| role.member_of.iter().map(move |membership| (member, membership)))
}

pub(super) fn commented(caller: &Caller) -> impl Iterator<Item = &Object> {
    let shared = caller.catalog.members(Namespace::Databases).chain(caller.catalog.members(Namespace::Roles));
    shared.map(|object| &**object).filter(|object| object.comment.is_some())
}
