//! The catalogs of types, and of the casts, collations and access methods that go with them.

use freshet_functions::{Coercion, coercion};
use freshet_types::{ARRAY_OID_OFFSET, Base, Oid, Type};

use super::SystemView;
use super::model::{PG_CATALOG_OID, deparser, objects};
use super::privileges::acl;
use super::routines::{PSEUDO_TYPES, SUBSCRIPT_HANDLER, Transfer, transfer_function};
use crate::caller::Caller;
use freshet_catalog::ddl::INDEX_METHODS;
use freshet_catalog::{Domain, Object, POSTGRES_ROLE};

pub(super) const HEAP: u32 = 2;
const BTREE: u32 = 403;
/// Of each of [`INDEX_METHODS`].
const METHOD_OIDS: [u32; 6] = [BTREE, 405, 783, 2742, 4000, 3580];
/// A label has no lasting oid.
const FIRST_LABEL: u32 = 3 << 29;
const DEFAULT_COLLATION: u32 = 100;
const C_COLLATION: u32 = 950;
const FIRST_OPERATOR_CLASS: u32 = 10000;
const FIRST_CAST: u32 = 10100;

/// All of them order by code point.
pub(super) const COLLATIONS: [(u32, &str); 4] =
    [(DEFAULT_COLLATION, "default"), (C_COLLATION, "C"), (951, "POSIX"), (12340, "ucs_basic")];

pub(super) static VIEWS: &[SystemView] = &[
    view! { PG_CATALOG.pg_type = 1247, |caller| for own @ Listed { ty, .. } in listed(caller) => {
        oid: OID = own.oid(), typname: NAME = own.name(), typnamespace: OID = own.object.map_or(PG_CATALOG_OID, |own| own.parent).0,
        typowner: OID = own.object.map_or(POSTGRES_ROLE, |own| own.owner).0, typlen: INT2 = ty.length(),
        typbyval: BOOL = is_by_value(ty),
        typtype: CHAR = match ty {
            _ if own.domain().is_some() => "d",
            Type { base: Base::Enum(_), is_array: false } => "e",
            Type::VOID | Type::UNKNOWN | Type::RECORD => "p",
            _ => "b",
        },
        typcategory: CHAR = category(ty), typispreferred: BOOL = own.object.is_none() && is_preferred(ty), typisdefined: BOOL = true,
        typdelim: CHAR = ",", typrelid: OID = 0, typsubscript: REGPROC = ty.element().map_or(0, |_| SUBSCRIPT_HANDLER),
        typelem: OID = if ty == Type::NAME { Type::CHAR.oid() } else { ty.element().filter(|_| own.domain().is_none()).map_or(0, Type::oid) },
        typarray: OID = if ty.is_array || own.domain().is_some() { 0 } else { ty.array().oid() },
        typinput: REGPROC = transfer_function(ty, Transfer::In),
        typoutput: REGPROC = transfer_function(ty, Transfer::Out),
        typreceive: REGPROC = transfer_function(ty, Transfer::Receive),
        typsend: REGPROC = transfer_function(ty, Transfer::Send), typmodin: REGPROC = 0, typmodout: REGPROC = 0,
        typanalyze: REGPROC = 0, typalign: CHAR = alignment(ty), typstorage: CHAR = storage(ty),
        typnotnull: BOOL = own.domain().is_some_and(|own| own.not_null),
        typbasetype: OID = own.domain().map_or(0, |own| own.base.map_or(ty.oid(), |base| base.0)),
        typtypmod: INT4 = own.domain().filter(|own| own.base.is_none()).map_or(-1, |own| own.ty.modifier), typndims: INT4 = 0,
        typcollation: OID = collation(ty), typdefaultbin: TEXT = own.default(caller), typdefault: TEXT = own.default(caller),
        typacl: TEXT[] = own.object.filter(|own| !ty.is_array || own.domain().is_some()).and_then(|own| acl(caller, own)),
    }},
    view! { PG_CATALOG.pg_enum = 3501, |caller| for (oid, (ty, place, label)) in (FIRST_LABEL..).zip(labels(caller)) => {
        oid: OID = oid, enumtypid: OID = ty.0, enumsortorder: FLOAT4 = f64::from(place), enumlabel: NAME = label,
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
    view! { PG_CATALOG.pg_am = 2601, |_| for (oid, name) in METHOD_OIDS.into_iter().zip(INDEX_METHODS).chain([(HEAP, "heap")]) => {
        oid: OID = oid, amname: NAME = name, amhandler: REGPROC = 0, amtype: CHAR = if oid == HEAP { "t" } else { "i" },
    }},
    view! { PG_CATALOG.pg_opclass = 2616, |_| for ty in all() => {
        oid: OID = operator_class(ty), opcmethod: OID = BTREE, opcname: NAME = format!("{}_ops", name(ty)),
        opcnamespace: OID = PG_CATALOG_OID.0, opcowner: OID = POSTGRES_ROLE.0, opcfamily: OID = 0,
        opcintype: OID = ty.oid(), opcdefault: BOOL = true, opckeytype: OID = 0,
    }},
];

/// A row of `pg_type`.
#[derive(Clone, Copy)]
struct Listed<'a> {
    /// For a domain, that of its values.
    ty: Type,
    /// A user's enum, which stands for its array too, or domain.
    object: Option<&'a Object>,
}

impl<'a> Listed<'a> {
    fn domain(self) -> Option<&'a Domain> {
        self.object?.domain()
    }

    fn oid(self) -> u32 {
        self.object.filter(|own| own.domain().is_some()).map_or(self.ty.oid(), |own| own.id.0)
    }

    fn name(self) -> String {
        self.object.filter(|own| own.domain().is_some()).map_or_else(|| name(self.ty), |own| own.name.clone())
    }

    fn default(self, caller: &Caller) -> Option<String> {
        Some(deparser(caller).default_text(self.domain()?.default.as_ref()?))
    }
}

fn listed(caller: &Caller) -> impl Iterator<Item = Listed<'_>> {
    let own = objects(caller).flat_map(|object| {
        let labelled = object.enumeration().map(|_| Type::of(Base::Enum(object.id.into())));
        let types = labelled.into_iter().flat_map(|ty| [ty, ty.array()]).chain(object.domain().map(|own| own.ty.ty));
        types.map(move |ty| Listed { ty, object: Some(object) })
    });
    all().map(|ty| Listed { ty, object: None }).chain(own)
}

/// Each with its enum, and its place counted from 1.
fn labels(caller: &Caller) -> impl Iterator<Item = (Oid, u32, &String)> {
    let enums = objects(caller).filter_map(|object| Some((object.id, object.enumeration()?)));
    enums.flat_map(|(id, own)| own.members.iter().zip(1..).map(move |(member, place)| (id, place, &member.1)))
}

/// The enum or domain that has this oid, or whose array has.
pub(super) fn user_type(caller: &Caller, oid: u32) -> Option<&Object> {
    let object = caller
        .catalog
        .get(Oid(oid & !ARRAY_OID_OFFSET))
        .filter(|own| own.enumeration().is_some() || own.domain().is_some())?;
    (caller.catalog.database_of(object) == Some(caller.scope.database)).then_some(object)
}

/// As SQL spells it.
pub(super) fn type_name(caller: Option<&Caller>, oid: u32) -> Option<String> {
    if let Some((caller, object)) = caller.and_then(|caller| Some((caller, user_type(caller, oid)?))) {
        return Some(caller.catalog.display_name(&caller.scope, object) + if oid == object.id.0 { "" } else { "[]" });
    }
    let pseudo = || PSEUDO_TYPES.iter().find(|pseudo| pseudo.0 == oid).map(|pseudo| pseudo.1.to_owned());
    Type::from_oid(oid).map(|ty| ty.to_string()).or_else(pseudo)
}

/// `None` is `btree`.
pub(super) fn access_method(name: Option<&str>) -> u32 {
    INDEX_METHODS.iter().position(|method| Some(*method) == name).map_or(BTREE, |place| METHOD_OIDS[place])
}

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
    let own = ty.enum_id().map_or_else(|| ty.catalog_name().to_owned(), |id| id.labels().name.clone());
    format!("{}{own}", if ty.is_array { "_" } else { "" })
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
        Bytea | Uuid | Json | Jsonb | JsonPath | Tid => "U",
        Inet | Cidr => "I",
        Enum(_) => "E",
        Void | Record => "P",
        Unknown => "X",
    }
}

fn is_preferred(ty: Type) -> bool {
    matches!(ty, Type::BOOL | Type::FLOAT8 | Type::OID | Type::TEXT | Type::TIMESTAMPTZ | Type::INTERVAL)
}

pub(super) fn is_by_value(ty: Type) -> bool {
    matches!(ty.length(), 1 | 2 | 4 | 8)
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
    FIRST_OPERATOR_CLASS + 2 * ty.ordinal() as u32 + u32::from(ty.is_array)
}
