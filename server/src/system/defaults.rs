//! Default privileges, both those that are built in and those that have been altered.

use freshet_catalog::{Kind, Object, ObjectKind};
use freshet_functions::params::{OID, TEXT_ARRAY};
use freshet_functions::{Function, Param};
use freshet_types::{Oid, Type};

use super::SystemView;
use super::model::objects;
use super::privileges::acl;
use crate::caller::Caller;

/// Each with its letter in `pg_default_acl`, and the one that `acldefault` takes.
const KINDS: [(ObjectKind, &str, &str); 6] = [
    (ObjectKind::Table, "r", "r"),
    (ObjectKind::Sequence, "S", "s"),
    (ObjectKind::Function, "f", "f"),
    (ObjectKind::Type, "T", "T"),
    (ObjectKind::Schema, "n", "n"),
    (ObjectKind::Database, "", "d"),
];

pub(super) static VIEWS: &[SystemView] = &[view! { PG_CATALOG.pg_default_acl = 826,
    |caller| for own in objects(caller).filter(|own| matches!(own.kind, Kind::DefaultPrivileges(_))) => {
    oid: OID = own.id.0, defaclrole: OID = own.owner.0,
    defaclnamespace: OID = if own.parent == caller.scope.database { 0 } else { own.parent.0 },
    defaclobjtype: CHAR = KINDS.iter().find(|kind| kind.0 == own.granted_as()).map(|kind| kind.1),
    defaclacl: TEXT[] = acl(caller, own),
}}];

pub(super) static FUNCTIONS: &[Function] =
    &[function!("acldefault"(Param::Exact(Type::CHAR), OID) -> TEXT_ARRAY, |caller, args| {
        built_in(caller, args.text(0), args.oid(1)).unwrap_or_default()
    })];

fn built_in(caller: &Caller, letter: &str, owner: Oid) -> Option<Vec<String>> {
    let object =
        Object::new(Oid(0), "", Oid(0), owner, Kind::DefaultPrivileges(KINDS.iter().find(|kind| kind.2 == letter)?.0));
    acl(caller, &Object { grants: Some(object.effective_grants().into_owned()), ..object })
}
