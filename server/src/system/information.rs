//! The functions that tell of the server, the session, comments and sizes.

use arrow::array::ArrayRef;
use freshet_functions::params::{BOOL, INT4, INT8, NAME, OID, REGCLASS, TEXT};
use freshet_functions::{Call, Function, map_values};
use freshet_types::{ColumnType, Oid, Result, Type, Value, bail};

use super::addresses::comment;
use super::cluster::{DEFAULT_TABLESPACE, TABLESPACES, UTF8, commented};
use super::declare::Args;
use super::information_schema::{
    character_length, datetime_precision, numeric_precision, numeric_radix, numeric_scale, octet_length,
};
use super::model::{Class, class, database_name};
use super::relations::bytes;
use super::summaries::may_read_sequence;
use crate::caller::Caller;
use crate::settings::SERVER_VERSION;
use freshet_catalog::{Kind, Privilege, Relation};

/// The bits of `pg_relation_is_updatable` for UPDATE, INSERT and DELETE.
const ALL_WRITES: i32 = 28;
const ENCODINGS: [(i32, &str); 3] = [(0, "SQL_ASCII"), (UTF8, "UTF8"), (8, "LATIN1")];

pub(super) static FUNCTIONS: &[Function] = &[
    Function::new("version", &[], TEXT, |call| Value::from(version()).to_array(Type::TEXT, call.rows)).stable(),
    function!("current_user"() -> NAME, |caller, _| caller.catalog.name_of(caller.scope.role)),
    function!("session_user"() -> NAME, |caller, _| caller.catalog.name_of(caller.session_role)),
    function!("current_database"() -> NAME, |caller, _| database_name(caller)),
    function!("current_setting"(TEXT) -> TEXT, |caller, args| setting(caller, args)?),
    function!("current_setting"(TEXT, BOOL) -> TEXT, |caller, args| setting(caller, args)?),
    function!("getdatabaseencoding"() -> NAME, |_, _| "UTF8"),
    function!("pg_client_encoding"() -> NAME, |caller, _| caller.settings().show("client_encoding")?.1),
    function!("pg_encoding_to_char"(INT4) -> NAME, |_, args| {
        ENCODINGS.iter().find(|encoding| i64::from(encoding.0) == args.int(0)).map_or("", |encoding| encoding.1)
    }),
    function!("pg_char_to_encoding"(NAME) -> INT4, |_, args| {
        ENCODINGS.iter().find(|own| own.1.eq_ignore_ascii_case(&args.text(0).replace('-', ""))).map_or(-1, |own| own.0)
    }),
    function!("pg_is_in_recovery"() -> BOOL, |caller, _| !caller.database.is_primary()),
    function!("pg_export_snapshot"() -> TEXT, |caller, _| caller.backend.export_snapshot(&caller.world)?),
    function!("pg_jit_available"() -> BOOL, |_, _| false),
    function!("pg_my_temp_schema"() -> OID, |caller, _| caller.catalog.temporary_schema(&caller.scope).map_or(0, |own| own.id.0)),
    function!("pg_is_other_temp_schema"(OID) -> BOOL, |caller, args| {
        caller.catalog.is_temporary(args.oid(0)) && caller.catalog.temporary_schema(&caller.scope).is_none_or(|own| own.id != args.oid(0))
    }),
    // Scans are not counted.
    function!("pg_stat_get_numscans"(OID) -> INT8, |_, _| None::<i64>),
    function!("pg_tablespace_location"(OID) -> TEXT, |_, _| ""),
    function!("pg_relation_is_publishable"(REGCLASS) -> BOOL, |caller, args| class(caller, args.oid(0)).map(|_| false)),
    function!("row_security_active"(REGCLASS) -> BOOL, |_, _| false),
    function!("pg_relation_is_updatable"(REGCLASS, BOOL) -> INT4, |caller, args| {
        if class(caller, args.oid(0)).is_some_and(Class::takes_writes) { ALL_WRITES } else { 0 }
    }),
    function!("pg_sequence_last_value"(REGCLASS) -> INT8, |caller, args| last_value(caller, args.oid(0))?),
    function!("obj_description"(OID) -> TEXT, |caller, args| comment(caller, args.oid(0), "")),
    function!("obj_description"(OID, NAME) -> TEXT, |caller, args| comment(caller, args.oid(0), args.text(1))),
    function!("col_description"(OID, INT4) -> TEXT, |caller, args| column_comment(caller, args.oid(0), args.int(1))),
    function!("shobj_description"(OID, NAME) -> TEXT, |caller, args| shared_comment(caller, args.oid(0), args.text(1))),
    // Indexes are kept in the state store, and are not counted.
    function!("pg_relation_size"(REGCLASS) -> INT8, |caller, args| size(caller, args.oid(0))),
    function!("pg_relation_size"(REGCLASS, TEXT) -> INT8, |caller, args| {
        size(caller, args.oid(0)).map(|size| if args.text(1) == "main" { size } else { 0 })
    }),
    function!("pg_table_size"(REGCLASS) -> INT8, |caller, args| size(caller, args.oid(0))),
    function!("pg_total_relation_size"(REGCLASS) -> INT8, |caller, args| size(caller, args.oid(0))),
    function!("pg_indexes_size"(REGCLASS) -> INT8, |caller, args| class(caller, args.oid(0)).map(|_| 0)),
    function!("pg_database_size"(OID) -> INT8, |caller, args| database_size(caller, args.oid(0))?),
    function!("pg_database_size"(NAME) -> INT8, |caller, args| {
        database_size(caller, caller.catalog.database(args.text(0))?.id)?
    }),
    function!("pg_tablespace_size"(OID) -> INT8, |caller, args| tablespace_size(caller, args.oid(0))?),
    Function::new("_pg_char_max_length", &[OID, INT4], INT4, |call| of_type(call, character_length)),
    Function::new("_pg_char_octet_length", &[OID, INT4], INT4, |call| of_type(call, octet_length)),
    Function::new("_pg_numeric_precision", &[OID, INT4], INT4, |call| of_type(call, numeric_precision)),
    Function::new("_pg_numeric_precision_radix", &[OID, INT4], INT4, |call| of_type(call, numeric_radix)),
    Function::new("_pg_numeric_scale", &[OID, INT4], INT4, |call| of_type(call, numeric_scale)),
    Function::new("_pg_datetime_precision", &[OID, INT4], INT4, |call| of_type(call, datetime_precision)),
    Function::new("_pg_interval_type", &[OID, INT4], TEXT, |call| of_type(call, |_| None)),
];

/// Drivers read the version from its first two words.
fn version() -> String {
    use std::env::consts::{ARCH, OS};
    format!("PostgreSQL {SERVER_VERSION} (Freshet {}) on {ARCH}-{OS}, {}-bit", env!("CARGO_PKG_VERSION"), usize::BITS)
}

fn setting(caller: &Caller, args: Args) -> Result<Option<String>> {
    match caller.settings().show(args.text(0)) {
        Err(_) if args.flag(1) => Ok(None),
        shown => Ok(Some(shown?.1)),
    }
}

fn last_value(caller: &Caller, id: Oid) -> Result<Option<i64>> {
    let Some(class) = class(caller, id) else { return Ok(None) };
    if class.kind != "S" {
        bail!(WRONG_OBJECT_TYPE, "\"{}\" is not a sequence", class.name);
    } else if !may_read_sequence(caller, class) {
        bail!(INSUFFICIENT_PRIVILEGE, "permission denied for sequence {}", class.name);
    }
    Ok(caller.sequence_value(id))
}

fn column_comment(caller: &Caller, id: Oid, number: i64) -> Option<&String> {
    if number == 0 {
        return comment(caller, id, "pg_class");
    }
    class(caller, id)?.relation()?.column_at(usize::try_from(number - 1).ok()?)?.comment.as_ref()
}

fn shared_comment<'a>(caller: &'a Caller, id: Oid, catalog: &str) -> Option<&'a String> {
    let object = commented(caller).find(|object| object.id == id)?;
    object.comment.as_ref().filter(|_| catalog == if object.role().is_some() { "pg_authid" } else { "pg_database" })
}

fn size(caller: &Caller, id: Oid) -> Option<i64> {
    class(caller, id).map(|class| bytes(caller, class) as i64)
}

/// Of one database, or of all.
fn stored_bytes(caller: &Caller, database: Option<Oid>) -> i64 {
    let stored = caller.catalog.objects().filter(|object| object.relation().is_some_and(Relation::is_stored));
    let own = stored.filter(|object| database.is_none() || caller.catalog.database_of(object) == database);
    own.map(|object| caller.disk_bytes(object.id) as i64).sum()
}

fn database_size(caller: &Caller, id: Oid) -> Result<Option<i64>> {
    if !caller.catalog.get(id).is_some_and(|object| object.kind == Kind::Database) {
        return Ok(None);
    }
    caller.catalog.check_privilege(caller.scope.role, id, Privilege::Connect)?;
    Ok(Some(stored_bytes(caller, Some(id))))
}

fn tablespace_size(caller: &Caller, id: Oid) -> Result<Option<i64>> {
    let Some((oid, name)) = TABLESPACES.into_iter().find(|own| own.0 == id.0) else { return Ok(None) };
    if !caller.catalog.is_superuser(caller.scope.role) {
        bail!(INSUFFICIENT_PRIVILEGE, "permission denied for tablespace {name}");
    }
    Ok(Some(if oid == DEFAULT_TABLESPACE { stored_bytes(caller, None) } else { 0 }))
}

fn of_type(call: &Call, fact: fn(ColumnType) -> Option<i64>) -> Result<ArrayRef> {
    map_values(call, true, |values| {
        let args = Args(values);
        let modifier = (args.int(1) as i32).max(-1);
        Ok(Type::from_oid(args.oid(0).0).and_then(|ty| fact(ColumnType { ty, modifier })).into())
    })
}
