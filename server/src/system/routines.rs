//! `pg_proc`: the scalar functions, and the input and output functions by whose names drivers tell types apart.
//!
//! The oids of scalar functions hold only while the server runs.

use std::sync::LazyLock;

use freshet_functions::params::{OID, TEXT};
use freshet_functions::{Function, Param, Volatility, all_functions};
use freshet_types::{Base, Oid, Type};

use super::SystemView;
use super::model::PG_CATALOG_OID;
use freshet_catalog::POSTGRES_ROLE;

pub(super) const SUBSCRIPT_HANDLER: u32 = 6179;
const FIRST_TRANSFER_FUNCTION: u32 = 6500;
const FIRST_SCALAR_FUNCTION: u32 = 7000;
const INTERNAL_LANGUAGE: u32 = 12;

/// The types that only signatures have.
pub(super) const PSEUDO_TYPES: [(u32, &str); 7] = [
    (ANY, "\"any\""),
    (ANY_ARRAY, "anyarray"),
    (ANY_ELEMENT, "anyelement"),
    (ANY_NON_ARRAY, "anynonarray"),
    (CSTRING, "cstring"),
    (INTERNAL, "internal"),
    (2249, "record"),
];
const CSTRING: u32 = 2275;
const ANY: u32 = 2276;
const ANY_ARRAY: u32 = 2277;
const INTERNAL: u32 = 2281;
const ANY_ELEMENT: u32 = 2283;
const ANY_NON_ARRAY: u32 = 2776;

pub(super) static VIEWS: &[SystemView] = &[
    view! { PG_CATALOG.pg_proc = 1255, |_| for own in ROUTINES.iter() => {
        oid: OID = own.oid, proname: NAME = &own.name, pronamespace: OID = PG_CATALOG_OID.0,
        proowner: OID = POSTGRES_ROLE.0, prolang: OID = INTERNAL_LANGUAGE, procost: FLOAT4 = 1.0, prorows: FLOAT4 = 0.0,
        provariadic: OID = own.params.last().filter(|_| own.is_variadic).map_or(0, |last| *last),
        prosupport: REGPROC = 0, prokind: CHAR = "f", prosecdef: BOOL = false, proleakproof: BOOL = false,
        proisstrict: BOOL = !own.is_variadic, proretset: BOOL = false,
        provolatile: CHAR = match own.volatility {
            Volatility::Immutable => "i",
            Volatility::Volatile => "v",
            _ => "s",
        },
        proparallel: CHAR = "s", pronargs: INT2 = own.params.len() as i64, pronargdefaults: INT2 = 0,
        prorettype: OID = own.result, proargtypes: OIDVECTOR = own.params.clone(), proallargtypes: OID[],
        proargmodes: CHAR[], proargnames: TEXT[], proargdefaults: TEXT, protrftypes: OID[], prosrc: TEXT = &own.name,
        probin: TEXT, prosqlbody: TEXT, proconfig: TEXT[], proacl: TEXT[],
    }},
    view! { PG_CATALOG.pg_language = 2612, |_| for (oid, name) in [(INTERNAL_LANGUAGE, "internal")] => {
        oid: OID = oid, lanname: NAME = name, lanowner: OID = POSTGRES_ROLE.0, lanispl: BOOL = false,
        lanpltrusted: BOOL = false, lanplcallfoid: OID = 0, laninline: OID = 0, lanvalidator: OID = 0, lanacl: TEXT[],
    }},
];

pub(super) static FUNCTIONS: &[Function] = &[
    function!("pg_get_function_arguments"(OID) -> TEXT, |_, args| by_oid(args.oid(0)).map(Routine::arguments)),
    function!("pg_get_function_identity_arguments"(OID) -> TEXT, |_, args| by_oid(args.oid(0)).map(Routine::arguments)),
    function!("pg_get_function_result"(OID) -> TEXT, |_, args| {
        by_oid(args.oid(0)).and_then(|own| type_name(own.result))
    }),
];

pub(super) struct Routine {
    pub oid: u32,
    pub name: String,
    params: Vec<u32>,
    is_variadic: bool,
    result: u32,
    volatility: Volatility,
}

#[derive(Clone, Copy)]
pub(super) enum Transfer {
    In,
    Out,
    Receive,
    Send,
}

/// In the order of their oids. It is first needed after every function has been registered.
static ROUTINES: LazyLock<Vec<Routine>> = LazyLock::new(|| {
    let mut all = vec![Routine::of_one(SUBSCRIPT_HANDLER, "array_subscript_handler".to_owned(), INTERNAL, INTERNAL)];
    for ty in Type::bases().chain([Type::TEXT.array()]) {
        all.extend([Transfer::In, Transfer::Out, Transfer::Receive, Transfer::Send].map(|way| way.routine(ty)));
    }
    let named = all_functions().into_iter().filter(|own| own.name.starts_with(|c: char| c.is_alphabetic() || c == '_'));
    all.extend(named.zip(FIRST_SCALAR_FUNCTION..).map(|(function, oid)| Routine {
        oid,
        name: function.name.to_owned(),
        params: function.params.iter().copied().map(param_oid).collect(),
        is_variadic: function.is_variadic,
        result: param_oid(function.result),
        volatility: function.volatility,
    }));
    all.sort_by_key(|routine| routine.oid);
    all
});

impl Routine {
    fn of_one(oid: u32, name: String, param: u32, result: u32) -> Self {
        Self { oid, name, params: vec![param], is_variadic: false, result, volatility: Volatility::Stable }
    }

    fn arguments(&self) -> String {
        let mut names: Vec<_> = self.params.iter().copied().filter_map(type_name).collect();
        if let Some(last) = names.last_mut().filter(|_| self.is_variadic) {
            last.insert_str(0, "VARIADIC ");
        }
        names.join(", ")
    }
}

impl Transfer {
    fn routine(self, ty: Type) -> Routine {
        use Base::*;
        let (stem, own) = if ty.is_array { ("array", ANY_ARRAY) } else { (ty.catalog_name(), ty.oid()) };
        let is_joined = !ty.is_array
            && !matches!(
                ty.base,
                Numeric | Date | Time | Timestamp | TimestampTz | Interval | Uuid | Json | Jsonb | Void
            );
        let (suffix, param, result) = match self {
            Self::In => ("in", CSTRING, own),
            Self::Out => ("out", own, CSTRING),
            Self::Receive => ("recv", INTERNAL, own),
            Self::Send => ("send", own, Type::BYTEA.oid()),
        };
        let name = format!("{stem}{}{suffix}", if is_joined { "" } else { "_" });
        Routine::of_one(transfer_function(ty, self), name, param, result)
    }
}

pub(super) fn transfer_function(ty: Type, way: Transfer) -> u32 {
    match way {
        _ if !ty.is_array => FIRST_TRANSFER_FUNCTION + 4 * ty.base as u32 + way as u32,
        Transfer::In => 750,
        Transfer::Out => 751,
        Transfer::Receive => 2400,
        Transfer::Send => 2401,
    }
}

fn param_oid(param: Param) -> u32 {
    match param {
        Param::Exact(ty) => ty.oid(),
        Param::Any => ANY,
        Param::AnyElement => ANY_ELEMENT,
        Param::AnyNonArray => ANY_NON_ARRAY,
        Param::AnyArray => ANY_ARRAY,
    }
}

/// As SQL spells it.
pub(super) fn type_name(oid: u32) -> Option<String> {
    let pseudo = || PSEUDO_TYPES.iter().find(|pseudo| pseudo.0 == oid).map(|pseudo| pseudo.1.to_owned());
    Type::from_oid(oid).map(|ty| ty.to_string()).or_else(pseudo)
}

pub(super) fn by_oid(oid: Oid) -> Option<&'static Routine> {
    ROUTINES.get(ROUTINES.binary_search_by_key(&oid.0, |routine| routine.oid).ok()?)
}

/// The first of that name.
pub(super) fn by_name(name: &str) -> Option<&'static Routine> {
    ROUTINES.iter().find(|routine| routine.name == name)
}
