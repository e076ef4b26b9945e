//! The catalogs of schemas and what is in them: `pg_class` and those that hang from it.

use freshet_types::{ColumnType, Oid, Type};

use super::SystemView;
use super::definitions::index_keys;
use super::model::{
    Attribute, Class, attribute_number, classes, constraints, deparser, domain_constraints, indexes, is_dumping,
    schemas, sequences, user_classes,
};
use super::privileges::acl;
use super::types::{HEAP, access_method, alignment, collation, is_by_value, operator_class, storage};
use crate::caller::Caller;
use freshet_catalog::{Identity, Index, RelationKind, Timing, written_continuous_options};

const PAGE_BYTES: u64 = 8192;

pub(super) static VIEWS: &[SystemView] = &[
    view! { PG_CATALOG.pg_namespace = 2615, |caller| for schema in schemas(caller) => {
        oid: OID = schema.id.0, nspname: NAME = schema.name, nspowner: OID = schema.owner.0,
        nspacl: TEXT[] = schema.object.and_then(|object| acl(caller, object)),
    }},
    view! { PG_CATALOG.pg_class = 1259, |caller| for class in classes(caller) => {
        oid: OID = class.id.0, relname: NAME = class.name, relnamespace: OID = class.schema_id.0, reltype: OID = 0,
        reloftype: OID = 0, relowner: OID = class.owner.0,
        relam: OID = match class.kind { "r" | "m" => HEAP, _ => class.index().map_or(0, |own| access_method(own.method.as_deref())) },
        relfilenode: OID = if class.kind == "v" { 0 } else { class.id.0 }, reltablespace: OID = 0,
        relpages: INT4 = i32::try_from(bytes(caller, class).div_ceil(PAGE_BYTES)).unwrap_or(i32::MAX),
        reltuples: FLOAT4 = tuples(caller, class), relallvisible: INT4 = 0, reltoastrelid: OID = 0,
        relhasindex: BOOL = caller.catalog.indexes(class.id).any(|own| class.kind != "m" || !own.1.is_implicit), relisshared: BOOL = false,
        relpersistence: CHAR = if caller.catalog.is_temporary(class.id) { "t" } else { "p" }, relkind: CHAR = class.kind,
        relnatts: INT2 = class.relation().map_or_else(|| class.attributes(caller).len(), |own| own.slots.len()) as i64,
        relchecks: INT2 = class.relation().map_or(0, |relation| relation.checks.len() as i64),
        relhasrules: BOOL = matches!(class.kind, "v" | "m"),
        // Tools look for foreign keys only where PostgreSQL would have made triggers for them.
        relhastriggers: BOOL = caller.catalog.foreign_keys(class.id).chain(caller.catalog.references_to(class.id)).next().is_some(), relhassubclass: BOOL = false,
        relrowsecurity: BOOL = false, relforcerowsecurity: BOOL = false, relispopulated: BOOL = caller.catalog.check_filled(class.id).is_ok(),
        relreplident: CHAR = if class.is_stored() { "d" } else { "n" },
        relispartition: BOOL = false, relrewrite: OID = 0, relfrozenxid: OID = 0, relminmxid: OID = 0,
        relacl: TEXT[] = class.object.and_then(|object| acl(caller, object)), reloptions: TEXT[] = options(caller, class),
        relpartbound: TEXT,
    }},
    view! { PG_CATALOG.pg_attribute = 1249, |caller| for (own, is_dropped) in attributes(caller) => {
        attrelid: OID = own.class.id.0,
        attname: NAME = if is_dropped { format!("........pg.dropped.{}........", own.number) } else { own.name.into() },
        atttypid: OID = if is_dropped { 0 } else { own.domain().map_or(own.ty.ty.oid(), |domain| domain.0) }, attstattarget: INT4 = -1,
        attlen: INT2 = own.ty.ty.length(), attnum: INT2 = own.number, attndims: INT4 = i32::from(own.ty.ty.is_array),
        attcacheoff: INT4 = -1, atttypmod: INT4 = own.domain().map_or(own.ty.modifier, |_| -1), attbyval: BOOL = is_by_value(own.ty.ty),
        attalign: CHAR = alignment(own.ty.ty), attstorage: CHAR = storage(own.ty.ty), attcompression: CHAR = "",
        attnotnull: BOOL = own.is_not_null(), atthasdef: BOOL = own.default(caller).is_some(), atthasmissing: BOOL = false,
        attidentity: CHAR = match own.column.and_then(|column| column.identity) {
            Some(Identity::Always) => "a",
            Some(Identity::ByDefault) => "d",
            None => "",
        },
        attgenerated: CHAR = own.generated().map_or("", |_| "s"), attisdropped: BOOL = is_dropped, attislocal: BOOL = true, attinhcount: INT4 = 0,
        attcollation: OID = collation(own.ty.ty), attacl: TEXT[], attoptions: TEXT[], attfdwoptions: TEXT[],
        attmissingval: TEXT[],
    }},
    view! { PG_CATALOG.pg_attrdef = 2604, |caller| for own in defaults(caller) => {
        oid: OID = part_oid(own.class.id, own.number), adrelid: OID = own.class.id.0, adnum: INT2 = own.number,
        adbin: TEXT = own.default(caller),
    }},
    view! { PG_CATALOG.pg_index = 2610, |caller| for (class, index, table) in indexes(caller) => {
        indexrelid: OID = class.id.0, indrelid: OID = table.id.0, indnatts: INT2 = index.descending.len() as i64,
        indnkeyatts: INT2 = index.descending.len() as i64, indisunique: BOOL = index.is_unique,
        indnullsnotdistinct: BOOL = false, indisprimary: BOOL = index.is_primary, indisexclusion: BOOL = false,
        indimmediate: BOOL = true, indisclustered: BOOL = false, indisvalid: BOOL = true, indcheckxmin: BOOL = false,
        indisready: BOOL = true, indislive: BOOL = true, indisreplident: BOOL = false,
        indkey: INT2VECTOR = key_numbers(index), indcollation: OIDVECTOR = of_types(caller, class, collation),
        indclass: OIDVECTOR = of_types(caller, class, operator_class), indoption: INT2VECTOR = directions(index),
        indexprs: TEXT = expressions(caller, index, table),
        indpred: TEXT = index.predicate.as_ref().map(|own| deparser(caller).deparse(&own.expr, table.columns())),
    }},
    view! { PG_CATALOG.pg_constraint = 2606, |caller| for own in constraints(caller).chain(domain_constraints(caller)) => {
        oid: OID = own.id.0, conname: NAME = own.name, connamespace: OID = own.table.schema_id.0,
        contype: CHAR = own.kind().0, condeferrable: BOOL = own.timing() != Timing::NotDeferrable,
        condeferred: BOOL = own.timing() == Timing::InitiallyDeferred, convalidated: BOOL = own.is_valid(),
        conrelid: OID = if own.table.has_rows() { own.table.id.0 } else { 0 },
        contypid: OID = if own.table.has_rows() { 0 } else { own.table.id.0 },
        conindid: OID = own.index().map(|index| index.id).or(own.reference().map(|key| key.index)).map_or(0, |id| id.0),
        conparentid: OID = 0, confrelid: OID = own.reference().map_or(0, |key| key.parent.0),
        confupdtype: CHAR = own.reference().map_or(" ", |key| key.rules.on_update.letter()),
        confdeltype: CHAR = own.reference().map_or(" ", |key| key.rules.on_delete.letter()),
        confmatchtype: CHAR = own.reference().map_or(" ", |key| if key.rules.is_match_full { "f" } else { "s" }),
        conislocal: BOOL = true, coninhcount: INT4 = 0, connoinherit: BOOL = own.check().is_none(),
        conkey: INT2[] = (!own.slots.is_empty()).then(|| numbers(own.slots)),
        confkey: INT2[] = own.reference().map(|key| numbers(&key.parent_slots)), conpfeqop: OID[], conppeqop: OID[],
        conffeqop: OID[], confdelsetcols: INT2[] = own.reference().map(|key| numbers(&key.cleared)).filter(|all| !all.is_empty()),
        conexclop: OID[], conbin: TEXT = own.condition(caller),
    }},
    view! { PG_CATALOG.pg_sequence = 2224, |caller| for (class, own) in sequences(caller) => {
        seqrelid: OID = class.id.0, seqtypid: OID = own.ty.oid(), seqstart: INT8 = own.start,
        seqincrement: INT8 = own.increment, seqmax: INT8 = own.max, seqmin: INT8 = own.min, seqcache: INT8 = own.cache,
        seqcycle: BOOL = own.cycles,
    }},
    view! { PG_CATALOG.pg_rewrite = 2618, |caller| for view in user_classes(caller).filter(|class| class.query().is_some()) => {
        oid: OID = part_oid(view.id, 0), rulename: NAME = "_RETURN", ev_class: OID = view.id.0, ev_type: CHAR = "1",
        ev_enabled: CHAR = "O", is_instead: BOOL = true, ev_qual: TEXT = "<>", ev_action: TEXT = view.query(),
    }},
];

/// An oid for a default or a view's rule, which are not objects to Freshet. Clients use it only to join.
pub(super) fn part_oid(relation: Oid, number: i16) -> u32 {
    (1 << 31) | (relation.0 << 11) | u32::from(number.unsigned_abs())
}

pub(super) fn bytes(caller: &Caller, class: Class) -> u64 {
    if class.is_stored() { caller.disk_bytes(class.id) } else { 0 }
}

fn tuples(caller: &Caller, class: Class) -> f64 {
    match class.index() {
        Some(index) => caller.rows(index.relation) as f64,
        None if class.is_stored() => caller.rows(class.id) as f64,
        None if class.kind == "S" => 1.0,
        None => -1.0,
    }
}

/// `pg_dump` is also shown those that spell a stream, which other tools would report as a difference from their model.
fn options(caller: &Caller, class: Class) -> Option<Vec<String>> {
    let (relation, derived) = (class.relation()?, class.object?.derived());
    let mut all = relation.options.written.clone();
    if relation.is_stored() && is_dumping(caller) {
        let is_stream = relation.kind == RelationKind::Stream || derived.is_some_and(|own| !own.is_materialized_view);
        let flags = [("stream", is_stream), ("append_only", relation.append_only && relation.is_base())];
        all.splice(..0, flags.into_iter().filter(|flag| flag.1).map(|flag| (flag.0.to_owned(), "true".to_owned())));
        all.extend(derived.into_iter().flat_map(|own| written_continuous_options(own.options)));
        all.extend(
            derived.filter(|own| own.plan.zone != "UTC").map(|own| ("timezone".to_owned(), own.plan.zone.clone())),
        );
        let style = derived.map(|own| own.plan.date_style).filter(|style| *style != Default::default());
        all.extend(style.map(|style| ("datestyle".to_owned(), style.to_string())));
    }
    (!all.is_empty()).then(|| all.iter().map(|(name, value)| format!("{name}={value}")).collect())
}

/// An expression has the number 0.
fn key_numbers(index: &Index) -> Vec<i16> {
    let numbered =
        index.keys.iter().map(|key| key.expr.as_column().map_or(0, |own| attribute_number(own.id.0 as usize)));
    if index.keys.is_empty() { numbers(&index.slots) } else { numbered.collect() }
}

fn expressions(caller: &Caller, index: &Index, table: Class) -> Option<String> {
    let keys = index_keys(caller, index, table).into_iter().zip(key_numbers(index));
    keys.filter(|key| key.1 == 0).map(|key| key.0).reduce(|all, next| format!("{all}, {next}"))
}

fn numbers(slots: &[usize]) -> Vec<i16> {
    slots.iter().copied().map(attribute_number).collect()
}

fn directions(index: &Index) -> Vec<i16> {
    let bits = |(place, &is_descending): (usize, &bool)| {
        let nulls_first = is_descending != index.moves_nulls.get(place).copied().unwrap_or_default();
        i16::from(is_descending) | i16::from(nulls_first) << 1
    };
    index.descending.iter().enumerate().map(bits).collect()
}

fn of_types(caller: &Caller, class: Class, fact: fn(Type) -> u32) -> Vec<u32> {
    class.attributes(caller).iter().map(|attribute| fact(attribute.ty.ty)).collect()
}

/// Each with whether it has been dropped.
fn attributes(caller: &Caller) -> Vec<(Attribute<'_>, bool)> {
    let mut all = Vec::new();
    for class in classes(caller) {
        all.extend(class.attributes(caller).into_iter().map(|attribute| (attribute, false)));
        let Some(relation) = class.relation().filter(|own| own.columns.len() < own.slots.len()) else { continue };
        for (slot, &ty) in relation.slots.iter().enumerate().filter(|(slot, _)| relation.column_at(*slot).is_none()) {
            let (number, ty) = (attribute_number(slot), ColumnType::from(ty));
            all.push((Attribute { class, number, name: "", ty, column: None }, true));
        }
    }
    all
}

fn defaults(caller: &Caller) -> impl Iterator<Item = Attribute<'_>> {
    user_classes(caller)
        .flat_map(|class| class.attributes(caller))
        .filter(|attribute| attribute.default(caller).is_some())
}
