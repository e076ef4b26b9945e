//! Extensions, and `pg_proc`: users' functions, the scalar ones, and the input and output functions by whose names drivers
//! tell types apart.
//!
//! The oids of scalar functions hold only while the server runs.

use std::sync::{Arc, LazyLock};

use freshet_functions::params::{OID, TEXT};
use freshet_functions::{EXTENSIONS, Function, Param, Volatility, all_functions};
use freshet_types::{Base, Field, Oid, Type};

use super::SystemView;
use super::model::{PG_CATALOG_OID, objects};
use super::privileges::acl;
use super::types::type_name;
use crate::caller::Caller;
use freshet_catalog::{Namespace, Object, POSTGRES_ROLE};
use freshet_planner::catalog as planner;
use freshet_types::text::{quote_ident, quote_literal};

pub(super) const SUBSCRIPT_HANDLER: u32 = 6179;
const FIRST_TRANSFER_FUNCTION: u32 = 6500;
const FIRST_SCALAR_FUNCTION: u32 = 7000;
const INTERNAL_LANGUAGE: u32 = 12;
const SQL_LANGUAGE: u32 = 14;

/// The types that only signatures have.
pub(super) const PSEUDO_TYPES: [(u32, &str); 9] = [
    (ANY, "\"any\""),
    (ANY_ARRAY, "anyarray"),
    (ANY_ELEMENT, "anyelement"),
    (ANY_NON_ARRAY, "anynonarray"),
    (CSTRING, "cstring"),
    (INTERNAL, "internal"),
    (2249, "record"),
    (2279, "trigger"),
    (3838, "event_trigger"),
];
const CSTRING: u32 = 2275;
const ANY: u32 = 2276;
const ANY_ARRAY: u32 = 2277;
const INTERNAL: u32 = 2281;
const ANY_ELEMENT: u32 = 2283;
const ANY_NON_ARRAY: u32 = 2776;

pub(super) static VIEWS: &[SystemView] = &[
    view! { PG_CATALOG.pg_proc = 1255, |caller| for own in all(caller) => {
        oid: OID = own.oid, proname: NAME = &own.name, pronamespace: OID = own.object.as_ref().map_or(PG_CATALOG_OID, |own| own.parent).0,
        proowner: OID = own.object.as_ref().map_or(POSTGRES_ROLE, |own| own.owner).0,
        prolang: OID = own.written().map_or(INTERNAL_LANGUAGE, |_| SQL_LANGUAGE), procost: FLOAT4 = own.written().map_or(1.0, |_| 100.0),
        prorows: FLOAT4 = if own.returns_set() { 1000.0 } else { 0.0 },
        provariadic: OID = own.params.last().filter(|_| own.is_variadic).map_or(0, |last| *last),
        prosupport: REGPROC = 0, prokind: CHAR = "f", prosecdef: BOOL = false, proleakproof: BOOL = false,
        proisstrict: BOOL = own.written().map_or(!own.is_variadic, |own| own.is_strict), proretset: BOOL = own.returns_set(),
        provolatile: CHAR = match own.volatility {
            Volatility::Immutable => "i",
            Volatility::Volatile => "v",
            _ => "s",
        },
        proparallel: CHAR = own.written().map_or("s", |_| "u"), pronargs: INT2 = own.params.len() as i64,
        pronargdefaults: INT2 = own.parameters().iter().filter(|own| own.default.is_some()).count() as i64,
        prorettype: OID = own.result, proargtypes: OIDVECTOR = own.params.clone(),
        proallargtypes: OID[] = own.with_outputs(own.params.clone(), |column| column.ty.ty.oid()),
        proargmodes: CHAR[] = own.with_outputs(vec!["i"; own.params.len()], |_| "t"),
        proargnames: TEXT[] = Some(Vec::from_iter(own.parameters().iter().map(|own| &own.name).chain(own.outputs().map(|own| &own.name))))
            .filter(|names| names.iter().any(|name| !name.is_empty())),
        proargdefaults: TEXT = own.parameters().iter().filter_map(|own| own.default.clone()).reduce(|all, next| all + ", " + &next),
        protrftypes: OID[], prosrc: TEXT = own.written().map_or(&own.name, |own| &own.body),
        probin: TEXT, prosqlbody: TEXT, proconfig: TEXT[], proacl: TEXT[] = own.object.as_ref().and_then(|own| acl(caller, own)),
    }},
    view! { PG_CATALOG.pg_language = 2612, |_| for (oid, name) in [(INTERNAL_LANGUAGE, "internal"), (SQL_LANGUAGE, "sql")] => {
        oid: OID = oid, lanname: NAME = name, lanowner: OID = POSTGRES_ROLE.0, lanispl: BOOL = false,
        lanpltrusted: BOOL = oid == SQL_LANGUAGE, lanplcallfoid: OID = 0, laninline: OID = 0, lanvalidator: OID = 0, lanacl: TEXT[],
    }},
    view! { PG_CATALOG.pg_extension = 3079, |caller| for (own, known) in EXTENSIONS.iter().filter_map(|known| Some((installed(caller, known.name)?, known))) => {
        oid: OID = own.id.0, extname: NAME = known.name, extowner: OID = own.owner.0,
        extnamespace: OID = caller.catalog.extension_schema(&caller.scope, known.name).map(|schema| schema.id.0),
        extrelocatable: BOOL = true, extversion: TEXT = known.version, extconfig: OID[], extcondition: TEXT[],
    }},
    view! { PG_CATALOG.pg_available_extensions = 12081, |caller| for known in &EXTENSIONS => {
        name: NAME = known.name, default_version: TEXT = known.version,
        installed_version: TEXT = installed(caller, known.name).map(|_| known.version), comment: TEXT = known.comment,
    }},
];

pub(super) static FUNCTIONS: &[Function] = &[
    function!("pg_get_function_arguments"(OID) -> TEXT, |caller, args| find(caller, args.oid(0)).map(|own| own.arguments(caller, true))),
    function!("pg_get_function_identity_arguments"(OID) -> TEXT, |caller, args| {
        find(caller, args.oid(0)).map(|own| own.arguments(caller, false))
    }),
    function!("pg_get_function_result"(OID) -> TEXT, |caller, args| find(caller, args.oid(0)).map(|own| own.result(caller))),
    function!("pg_get_functiondef"(OID) -> TEXT, |caller, args| find(caller, args.oid(0)).and_then(|own| own.definition(caller))),
];

fn installed<'a>(caller: &'a Caller, extension: &str) -> Option<&'a Arc<Object>> {
    caller.catalog.find(Namespace::Extensions(caller.scope.database), extension)
}

fn all(caller: &Caller) -> impl Iterator<Item = Routine> {
    ROUTINES.iter().cloned().chain(objects(caller).filter_map(|object| find(caller, object.id)))
}

pub(super) fn find(caller: &Caller, id: Oid) -> Option<Routine> {
    let is_here = |object: &&Arc<Object>| caller.catalog.database_of(object) == Some(caller.scope.database);
    let Some(object) = caller.catalog.get(id).filter(is_here) else { return by_oid(id).cloned() };
    let written = object.routine()?;
    Some(Routine {
        oid: id.0,
        name: object.name.clone(),
        params: written.parameters.iter().map(|own| own.ty.oid()).collect(),
        is_variadic: false,
        result: if let [only] = &written.result[..] { only.ty.ty } else { Type::RECORD }.oid(),
        volatility: [Volatility::Immutable, Volatility::Stable, Volatility::Volatile][written.stability as usize],
        object: Some(object.clone()),
    })
}

#[derive(Clone)]
pub(super) struct Routine {
    pub oid: u32,
    pub name: String,
    params: Vec<u32>,
    is_variadic: bool,
    result: u32,
    volatility: Volatility,
    /// Unless it is built in.
    pub object: Option<Arc<Object>>,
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
        object: None,
    }));
    all.sort_by_key(|routine| routine.oid);
    all
});

impl Routine {
    fn of_one(oid: u32, name: String, param: u32, result: u32) -> Self {
        Self {
            oid,
            name,
            params: vec![param],
            is_variadic: false,
            result,
            volatility: Volatility::Stable,
            object: None,
        }
    }

    fn written(&self) -> Option<&planner::Routine> {
        Some(self.object.as_ref()?.routine()?)
    }

    fn parameters(&self) -> &[planner::Parameter] {
        self.written().map_or(&[], |own| &own.parameters)
    }

    /// The columns of `RETURNS TABLE`.
    fn outputs(&self) -> impl Iterator<Item = &Field> {
        self.written().into_iter().flat_map(|own| &own.result).filter(|column| !column.name.is_empty())
    }

    /// `None` if it has no outputs.
    fn with_outputs<T>(&self, mut all: Vec<T>, of_output: fn(&Field) -> T) -> Option<Vec<T>> {
        all.extend(self.outputs().map(of_output));
        (all.len() > self.params.len()).then_some(all)
    }

    fn returns_set(&self) -> bool {
        self.written().is_some_and(|own| own.returns_set)
    }

    fn arguments(&self, caller: &Caller, has_defaults: bool) -> String {
        let mut all: Vec<_> = self.params.iter().filter_map(|oid| type_name(Some(caller), *oid)).collect();
        for (text, own) in all.iter_mut().zip(self.parameters()) {
            text.insert_str(0, &if own.name.is_empty() { String::new() } else { quote_ident(&own.name) + " " });
            text.extend(own.default.iter().filter(|_| has_defaults).flat_map(|default| [" DEFAULT ", default]));
        }
        if let Some(last) = all.last_mut().filter(|_| self.is_variadic) {
            last.insert_str(0, "VARIADIC ");
        }
        all.join(", ")
    }

    fn result(&self, caller: &Caller) -> String {
        let name = |oid| type_name(Some(caller), oid).unwrap_or_default();
        match self
            .outputs()
            .map(|own| format!("{} {}", quote_ident(&own.name), name(own.ty.ty.oid())))
            .collect::<Vec<_>>()
        {
            columns if !columns.is_empty() => format!("TABLE({})", columns.join(", ")),
            _ => format!("{}{}", if self.returns_set() { "SETOF " } else { "" }, name(self.result)),
        }
    }

    fn definition(&self, caller: &Caller) -> Option<String> {
        let (own, schema) = (self.written()?, caller.catalog.name_of(self.object.as_ref()?.parent));
        let (stability, strict) =
            ([" IMMUTABLE", " STABLE", ""][own.stability as usize], if own.is_strict { " STRICT" } else { "" });
        Some(format!(
            "CREATE OR REPLACE FUNCTION {}.{}({})\n RETURNS {}\n LANGUAGE sql{stability}{strict}\nAS {}\n",
            quote_ident(schema),
            quote_ident(&self.name),
            self.arguments(caller, true),
            self.result(caller),
            quote_literal(&own.body),
        ))
    }
}

impl Transfer {
    fn routine(self, ty: Type) -> Routine {
        use Base::*;
        let (stem, own) = if ty.is_array { ("array", ANY_ARRAY) } else { (ty.catalog_name(), ty.oid()) };
        let is_joined = !ty.is_array
            && !matches!(
                ty.base,
                Numeric
                    | Date
                    | Time
                    | Timestamp
                    | TimestampTz
                    | Interval
                    | Uuid
                    | Json
                    | Jsonb
                    | Void
                    | Inet
                    | Cidr
                    | JsonPath
                    | Record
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
        _ if !ty.is_array => FIRST_TRANSFER_FUNCTION + 4 * ty.ordinal() as u32 + way as u32,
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

pub(super) fn by_oid(oid: Oid) -> Option<&'static Routine> {
    ROUTINES.get(ROUTINES.binary_search_by_key(&oid.0, |routine| routine.oid).ok()?)
}

/// The first of that name.
pub(super) fn by_name(name: &str) -> Option<&'static Routine> {
    ROUTINES.iter().find(|routine| routine.name == name)
}
