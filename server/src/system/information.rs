//! The functions that tell of the server, the session, comments and sizes.

use arrow::array::ArrayRef;
use freshet_functions::params::{BOOL, INT4, INT8, NAME, OID, REGCLASS, TEXT};
use freshet_functions::{Call, Function, map_values};
use freshet_types::{ColumnType, Oid, Result, Type, Value, bail};

use super::cluster::{DEFAULT_TABLESPACE, TABLESPACES, UTF8, commented};
use super::declare::Args;
use super::information_schema::{
    character_length, datetime_precision, numeric_precision, numeric_radix, numeric_scale, octet_length,
};
use super::model::{Class, class, database_name};
use super::relations::{bytes, comment};
use super::summaries::may_read_sequence;
use crate::catalog::{Kind, Privilege, Relation};
use crate::host::SessionHost;
use crate::settings::SERVER_VERSION;

/// The bits of `pg_relation_is_updatable` for UPDATE, INSERT and DELETE.
const ALL_WRITES: i32 = 28;
const ENCODINGS: [(i32, &str); 3] = [(0, "SQL_ASCII"), (UTF8, "UTF8"), (8, "LATIN1")];

pub(super) static FUNCTIONS: &[Function] = &[
    Function::new("version", &[], TEXT, |call| Value::from(version()).to_array(Type::TEXT, call.rows)).stable(),
    function!("current_user"() -> NAME, |host, _| host.catalog.name_of(host.scope.role)),
    function!("session_user"() -> NAME, |host, _| host.catalog.name_of(host.session_role)),
    function!("current_database"() -> NAME, |host, _| database_name(host)),
    function!("current_setting"(TEXT) -> TEXT, |host, args| setting(host, args)?),
    function!("current_setting"(TEXT, BOOL) -> TEXT, |host, args| setting(host, args)?),
    function!("getdatabaseencoding"() -> NAME, |_, _| "UTF8"),
    function!("pg_client_encoding"() -> NAME, |host, _| host.settings().show("client_encoding")?.1),
    function!("pg_encoding_to_char"(INT4) -> NAME, |_, args| {
        ENCODINGS.iter().find(|encoding| i64::from(encoding.0) == args.int(0)).map_or("", |encoding| encoding.1)
    }),
    function!("pg_char_to_encoding"(NAME) -> INT4, |_, args| {
        ENCODINGS.iter().find(|own| own.1.eq_ignore_ascii_case(&args.text(0).replace('-', ""))).map_or(-1, |own| own.0)
    }),
    function!("pg_is_in_recovery"() -> BOOL, |_, _| false),
    function!("pg_jit_available"() -> BOOL, |_, _| false),
    function!("pg_my_temp_schema"() -> OID, |_, _| 0),
    function!("pg_is_other_temp_schema"(OID) -> BOOL, |_, _| false),
    function!("pg_tablespace_location"(OID) -> TEXT, |_, _| ""),
    function!("pg_relation_is_publishable"(REGCLASS) -> BOOL, |host, args| class(host, args.oid(0)).map(|_| false)),
    function!("row_security_active"(REGCLASS) -> BOOL, |_, _| false),
    function!("pg_relation_is_updatable"(REGCLASS, BOOL) -> INT4, |host, args| {
        if class(host, args.oid(0)).is_some_and(Class::takes_writes) { ALL_WRITES } else { 0 }
    }),
    function!("pg_sequence_last_value"(REGCLASS) -> INT8, |host, args| last_value(host, args.oid(0))?),
    function!("obj_description"(OID) -> TEXT, |host, args| comment(host, args.oid(0), "")),
    function!("obj_description"(OID, NAME) -> TEXT, |host, args| comment(host, args.oid(0), args.text(1))),
    function!("col_description"(OID, INT4) -> TEXT, |host, args| column_comment(host, args.oid(0), args.int(1))),
    function!("shobj_description"(OID, NAME) -> TEXT, |host, args| shared_comment(host, args.oid(0), args.text(1))),
    // Indexes are kept in the state store, and are not counted.
    function!("pg_relation_size"(REGCLASS) -> INT8, |host, args| size(host, args.oid(0))),
    function!("pg_relation_size"(REGCLASS, TEXT) -> INT8, |host, args| {
        size(host, args.oid(0)).map(|size| if args.text(1) == "main" { size } else { 0 })
    }),
    function!("pg_table_size"(REGCLASS) -> INT8, |host, args| size(host, args.oid(0))),
    function!("pg_total_relation_size"(REGCLASS) -> INT8, |host, args| size(host, args.oid(0))),
    function!("pg_indexes_size"(REGCLASS) -> INT8, |host, args| class(host, args.oid(0)).map(|_| 0)),
    function!("pg_database_size"(OID) -> INT8, |host, args| database_size(host, args.oid(0))?),
    function!("pg_database_size"(NAME) -> INT8, |host, args| {
        database_size(host, host.catalog.database(args.text(0))?.id)?
    }),
    function!("pg_tablespace_size"(OID) -> INT8, |host, args| tablespace_size(host, args.oid(0))?),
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

fn setting(host: &SessionHost, args: Args) -> Result<Option<String>> {
    match host.settings().show(args.text(0)) {
        Err(_) if args.flag(1) => Ok(None),
        shown => Ok(Some(shown?.1)),
    }
}

fn last_value(host: &SessionHost, id: Oid) -> Result<Option<i64>> {
    let Some(class) = class(host, id) else { return Ok(None) };
    if class.kind != "S" {
        bail!(WRONG_OBJECT_TYPE, "\"{}\" is not a sequence", class.name);
    } else if !may_read_sequence(host, class) {
        bail!(INSUFFICIENT_PRIVILEGE, "permission denied for sequence {}", class.name);
    }
    Ok(host.sequence_value(id))
}

fn column_comment(host: &SessionHost, id: Oid, number: i64) -> Option<&String> {
    if number == 0 {
        return comment(host, id, "pg_class");
    }
    class(host, id)?.relation()?.column_at(usize::try_from(number - 1).ok()?)?.comment.as_ref()
}

fn shared_comment<'a>(host: &'a SessionHost, id: Oid, catalog: &str) -> Option<&'a String> {
    let object = commented(host).find(|object| object.id == id)?;
    object.comment.as_ref().filter(|_| catalog == if object.role().is_some() { "pg_authid" } else { "pg_database" })
}

fn size(host: &SessionHost, id: Oid) -> Option<i64> {
    class(host, id).map(|class| bytes(host, class) as i64)
}

/// Of one database, or of all.
fn stored_bytes(host: &SessionHost, database: Option<Oid>) -> i64 {
    let stored = host.catalog.objects().filter(|object| object.relation().is_some_and(Relation::is_stored));
    let own = stored.filter(|object| database.is_none() || host.catalog.database_of(object) == database);
    own.map(|object| host.disk_bytes(object.id) as i64).sum()
}

fn database_size(host: &SessionHost, id: Oid) -> Result<Option<i64>> {
    if !host.catalog.get(id).is_some_and(|object| object.kind == Kind::Database) {
        return Ok(None);
    }
    host.catalog.check_privilege(host.scope.role, id, Privilege::Connect)?;
    Ok(Some(stored_bytes(host, Some(id))))
}

fn tablespace_size(host: &SessionHost, id: Oid) -> Result<Option<i64>> {
    let Some((oid, name)) = TABLESPACES.into_iter().find(|own| own.0 == id.0) else { return Ok(None) };
    if !host.catalog.is_superuser(host.scope.role) {
        bail!(INSUFFICIENT_PRIVILEGE, "permission denied for tablespace {name}");
    }
    Ok(Some(if oid == DEFAULT_TABLESPACE { stored_bytes(host, None) } else { 0 }))
}

fn of_type(call: &Call, fact: fn(ColumnType) -> Option<i64>) -> Result<ArrayRef> {
    map_values(call, true, |values| {
        let args = Args(values);
        let modifier = (args.int(1) as i32).max(-1);
        Ok(Type::from_oid(args.oid(0).0).and_then(|ty| fact(ColumnType { ty, modifier })).into())
    })
}
