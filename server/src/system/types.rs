//! The catalogs of types, and of the casts, collations and access methods that go with them.

use freshet_functions::{Coercion, coercion};
use freshet_types::{Base, Type};

use super::SystemView;
use super::model::PG_CATALOG_OID;
use super::routines::{SUBSCRIPT_HANDLER, Transfer, transfer_function};
use freshet_catalog::POSTGRES_ROLE;

pub(super) const HEAP: u32 = 2;
pub(super) const BTREE: u32 = 403;
const DEFAULT_COLLATION: u32 = 100;
const C_COLLATION: u32 = 950;
const FIRST_OPERATOR_CLASS: u32 = 10000;
const FIRST_CAST: u32 = 10100;

/// All of them order by code point.
pub(super) const COLLATIONS: [(u32, &str); 4] =
    [(DEFAULT_COLLATION, "default"), (C_COLLATION, "C"), (951, "POSIX"), (12340, "ucs_basic")];

pub(super) static VIEWS: &[SystemView] = &[
    view! { PG_CATALOG.pg_type = 1247, |_| for ty in all() => {
        oid: OID = ty.oid(), typname: NAME = name(ty), typnamespace: OID = PG_CATALOG_OID.0,
        typowner: OID = POSTGRES_ROLE.0, typlen: INT2 = ty.length(), typbyval: BOOL = is_by_value(ty),
        typtype: CHAR = if matches!(ty, Type::VOID | Type::UNKNOWN) { "p" } else { "b" },
        typcategory: CHAR = category(ty), typispreferred: BOOL = is_preferred(ty), typisdefined: BOOL = true,
        typdelim: CHAR = ",", typrelid: OID = 0, typsubscript: REGPROC = ty.element().map_or(0, |_| SUBSCRIPT_HANDLER),
        typelem: OID = if ty == Type::NAME { Type::CHAR.oid() } else { ty.element().map_or(0, Type::oid) },
        typarray: OID = if ty.is_array { 0 } else { ty.array().oid() },
        typinput: REGPROC = transfer_function(ty, Transfer::In),
        typoutput: REGPROC = transfer_function(ty, Transfer::Out),
        typreceive: REGPROC = transfer_function(ty, Transfer::Receive),
        typsend: REGPROC = transfer_function(ty, Transfer::Send), typmodin: REGPROC = 0, typmodout: REGPROC = 0,
        typanalyze: REGPROC = 0, typalign: CHAR = alignment(ty), typstorage: CHAR = storage(ty),
        typnotnull: BOOL = false, typbasetype: OID = 0, typtypmod: INT4 = -1, typndims: INT4 = 0,
        typcollation: OID = collation(ty), typdefaultbin: TEXT, typdefault: TEXT, typacl: TEXT[],
    }},
    view! { PG_CATALOG.pg_cast = 2605, |_| for ((from, to, context), oid) in casts().zip(FIRST_CAST..) => {
        oid: OID = oid, castsource: OID = from.oid(), casttarget: OID = to.oid(), castfunc: OID = 0,
        castcontext: CHAR = context, castmethod: CHAR = "i",
    }},
    view! { PG_CATALOG.pg_collation = 3456, |_| for (oid, name) in COLLATIONS => {
        oid: OID = oid, collname: NAME = name, collnamespace: OID = PG_CATALOG_OID.0, collowner: OID = POSTGRES_ROLE.0,
        collprovider: CHAR = if oid == DEFAULT_COLLATION { "d" } else { "c" }, collisdeterministic: BOOL = true,
        collencoding: INT4 = -1, collcollate: TEXT = (oid != DEFAULT_COLLATION).then_some("C"),
        collctype: TEXT = (oid != DEFAULT_COLLATION).then_some("C"), colliculocale: TEXT, collversion: TEXT,
    }},
    view! { PG_CATALOG.pg_am = 2601, |_| for (oid, name, kind) in [(HEAP, "heap", "t"), (BTREE, "btree", "i")] => {
        oid: OID = oid, amname: NAME = name, amhandler: REGPROC = 0, amtype: CHAR = kind,
    }},
    view! { PG_CATALOG.pg_opclass = 2616, |_| for ty in all() => {
        oid: OID = operator_class(ty), opcmethod: OID = BTREE, opcname: NAME = format!("{}_ops", name(ty)),
        opcnamespace: OID = PG_CATALOG_OID.0, opcowner: OID = POSTGRES_ROLE.0, opcfamily: OID = 0,
        opcintype: OID = ty.oid(), opcdefault: BOOL = true, opckeytype: OID = 0,
    }},
];

fn all() -> impl Iterator<Item = Type> {
    Type::bases().chain(Type::bases().map(Type::array)).filter(|ty| ty.oid() != 0)
}

/// Like PostgreSQL, this leaves out the casts that any type has to and from strings.
fn casts() -> impl Iterator<Item = (Type, Type, &'static str)> {
    let pairs = Type::bases().flat_map(|from| Type::bases().map(move |to| (from, to)));
    pairs.filter(|(from, to)| from != to && *from != Type::UNKNOWN).filter_map(|(from, to)| {
        let context = match coercion(from, to)? {
            Coercion::Implicit => "i",
            _ if (category(from) == "S") != (category(to) == "S") => return None,
            Coercion::Assignment => "a",
            Coercion::Explicit => "e",
        };
        Some((from, to, context))
    })
}

/// Its `typname`.
pub(super) fn name(ty: Type) -> String {
    format!("{}{}", if ty.is_array { "_" } else { "" }, ty.catalog_name())
}

fn category(ty: Type) -> &'static str {
    use Base::*;
    match ty.base {
        _ if ty.is_array => "A",
        Int2Vector | OidVector => "A",
        Bool => "B",
        Int2 | Int4 | Int8 | Float4 | Float8 | Numeric => "N",
        Oid | RegClass | RegType | RegProc | RegNamespace | RegRole => "N",
        Text | Varchar | Bpchar | Name => "S",
        Char => "Z",
        Date | Time | Timestamp | TimestampTz => "D",
        Interval => "T",
        Bytea | Uuid | Json | Jsonb => "U",
        Void => "P",
        Unknown => "X",
    }
}

fn is_preferred(ty: Type) -> bool {
    matches!(ty, Type::BOOL | Type::FLOAT8 | Type::OID | Type::TEXT | Type::TIMESTAMPTZ | Type::INTERVAL)
}

pub(super) fn is_by_value(ty: Type) -> bool {
    (1..=8).contains(&ty.length())
}

pub(super) fn alignment(ty: Type) -> &'static str {
    match Type::of(ty.base).length() {
        8 => "d",
        _ if ty.base == Base::Interval => "d",
        _ if ty.is_array => "i",
        2 => "s",
        4 | -1 => "i",
        _ => "c",
    }
}

pub(super) fn storage(ty: Type) -> &'static str {
    match ty {
        Type::NUMERIC => "m",
        Type::INT2VECTOR | Type::OIDVECTOR => "p",
        _ if ty.length() == -1 => "x",
        _ => "p",
    }
}

pub(super) fn collation(ty: Type) -> u32 {
    match ty.base {
        Base::Text | Base::Varchar | Base::Bpchar => DEFAULT_COLLATION,
        Base::Name => C_COLLATION,
        _ => 0,
    }
}

pub(super) fn operator_class(ty: Type) -> u32 {
    FIRST_OPERATOR_CLASS + 2 * ty.base as u32 + u32::from(ty.is_array)
}
