//! The catalogs of schemas and what is in them: `pg_class` and those that hang from it.

use freshet_types::{ColumnType, Oid, Type};

use super::SystemView;
use super::model::{
    Attribute, Class, Rule, attribute_number, classes, constraints, indexes, is_identity, objects, schemas, sequences,
    user_classes,
};
use super::privileges::acl;
use super::types::{BTREE, HEAP, alignment, collation, is_by_value, operator_class, storage};
use crate::caller::Caller;
use freshet_catalog::{Identity, Index, Kind};

pub(super) const PG_CLASS: u32 = 1259;
const PG_CONSTRAINT: u32 = 2606;
const PG_NAMESPACE: u32 = 2615;
const PG_REWRITE: u32 = 2618;

const PAGE_BYTES: u64 = 8192;
/// The bits of `indoption` for DESC, which puts NULLs first.
const DESCENDING: i16 = 3;

pub(super) static VIEWS: &[SystemView] = &[
    view! { PG_CATALOG.pg_namespace = 2615, |caller| for schema in schemas(caller) => {
        oid: OID = schema.id.0, nspname: NAME = schema.name, nspowner: OID = schema.owner.0,
        nspacl: TEXT[] = schema.object.and_then(|object| acl(caller, object)),
    }},
    view! { PG_CATALOG.pg_class = 1259, |caller| for class in classes(caller) => {
        oid: OID = class.id.0, relname: NAME = class.name, relnamespace: OID = class.schema_id.0, reltype: OID = 0,
        reloftype: OID = 0, relowner: OID = class.owner.0,
        relam: OID = match class.kind { "r" => HEAP, "i" => BTREE, _ => 0 },
        relfilenode: OID = if class.kind == "v" { 0 } else { class.id.0 }, reltablespace: OID = 0,
        relpages: INT4 = i32::try_from(bytes(caller, class).div_ceil(PAGE_BYTES)).unwrap_or(i32::MAX),
        reltuples: FLOAT4 = tuples(caller, class), relallvisible: INT4 = 0, reltoastrelid: OID = 0,
        relhasindex: BOOL = caller.catalog.indexes(class.id).next().is_some(), relisshared: BOOL = false,
        relpersistence: CHAR = "p", relkind: CHAR = class.kind,
        relnatts: INT2 = class.relation().map_or_else(|| class.attributes(caller).len(), |own| own.slots.len()) as i64,
        relchecks: INT2 = class.relation().map_or(0, |relation| relation.checks.len() as i64),
        relhasrules: BOOL = class.kind == "v", relhastriggers: BOOL = false, relhassubclass: BOOL = false,
        relrowsecurity: BOOL = false, relforcerowsecurity: BOOL = false, relispopulated: BOOL = true,
        relreplident: CHAR = if class.kind == "r" && class.object.is_some() { "d" } else { "n" },
        relispartition: BOOL = false, relrewrite: OID = 0, relfrozenxid: OID = 0, relminmxid: OID = 0,
        relacl: TEXT[] = class.object.and_then(|object| acl(caller, object)), reloptions: TEXT[] = options(class),
        relpartbound: TEXT,
    }},
    view! { PG_CATALOG.pg_attribute = 1249, |caller| for (own, is_dropped) in attributes(caller) => {
        attrelid: OID = own.class.id.0,
        attname: NAME = if is_dropped { format!("........pg.dropped.{}........", own.number) } else { own.name.into() },
        atttypid: OID = if is_dropped { 0 } else { own.ty.ty.oid() }, attstattarget: INT4 = -1,
        attlen: INT2 = own.ty.ty.length(), attnum: INT2 = own.number, attndims: INT4 = i32::from(own.ty.ty.is_array),
        attcacheoff: INT4 = -1, atttypmod: INT4 = own.ty.modifier, attbyval: BOOL = is_by_value(own.ty.ty),
        attalign: CHAR = alignment(own.ty.ty), attstorage: CHAR = storage(own.ty.ty), attcompression: CHAR = "",
        attnotnull: BOOL = own.is_not_null(), atthasdef: BOOL = own.default().is_some(), atthasmissing: BOOL = false,
        attidentity: CHAR = match own.column.and_then(|column| column.identity) {
            Some(Identity::Always) => "a",
            Some(Identity::ByDefault) => "d",
            None => "",
        },
        attgenerated: CHAR = "", attisdropped: BOOL = is_dropped, attislocal: BOOL = true, attinhcount: INT4 = 0,
        attcollation: OID = collation(own.ty.ty), attacl: TEXT[], attoptions: TEXT[], attfdwoptions: TEXT[],
        attmissingval: TEXT[],
    }},
    view! { PG_CATALOG.pg_attrdef = 2604, |caller| for own in defaults(caller) => {
        oid: OID = part_oid(own.class.id, own.number), adrelid: OID = own.class.id.0, adnum: INT2 = own.number,
        adbin: TEXT = own.default(),
    }},
    view! { PG_CATALOG.pg_index = 2610, |caller| for (class, index, table) in indexes(caller) => {
        indexrelid: OID = class.id.0, indrelid: OID = table.id.0, indnatts: INT2 = index.slots.len() as i64,
        indnkeyatts: INT2 = index.slots.len() as i64, indisunique: BOOL = index.is_unique,
        indnullsnotdistinct: BOOL = false, indisprimary: BOOL = index.is_primary, indisexclusion: BOOL = false,
        indimmediate: BOOL = true, indisclustered: BOOL = false, indisvalid: BOOL = true, indcheckxmin: BOOL = false,
        indisready: BOOL = true, indislive: BOOL = true, indisreplident: BOOL = false,
        indkey: INT2VECTOR = numbers(&index.slots), indcollation: OIDVECTOR = of_types(caller, class, collation),
        indclass: OIDVECTOR = of_types(caller, class, operator_class), indoption: INT2VECTOR = directions(index),
        indexprs: TEXT, indpred: TEXT,
    }},
    view! { PG_CATALOG.pg_constraint = 2606, |caller| for own in constraints(caller) => {
        oid: OID = own.id.0, conname: NAME = own.name, connamespace: OID = own.table.schema_id.0,
        contype: CHAR = own.kind().0, condeferrable: BOOL = false, condeferred: BOOL = false, convalidated: BOOL = true,
        conrelid: OID = own.table.id.0, contypid: OID = 0, conindid: OID = own.index().map_or(0, |index| index.id.0),
        conparentid: OID = 0, confrelid: OID = 0, confupdtype: CHAR = " ", confdeltype: CHAR = " ",
        confmatchtype: CHAR = " ", conislocal: BOOL = true, coninhcount: INT4 = 0,
        connoinherit: BOOL = own.index().is_some(),
        conkey: INT2[] = (!own.slots.is_empty()).then(|| numbers(own.slots)),
        confkey: INT2[], conpfeqop: OID[], conppeqop: OID[], conffeqop: OID[], confdelsetcols: INT2[], conexclop: OID[],
        conbin: TEXT = own.check().map(|check| &check.condition.text),
    }},
    view! { PG_CATALOG.pg_sequence = 2224, |caller| for (class, own) in sequences(caller) => {
        seqrelid: OID = class.id.0, seqtypid: OID = own.ty.oid(), seqstart: INT8 = own.start,
        seqincrement: INT8 = own.increment, seqmax: INT8 = own.max, seqmin: INT8 = own.min, seqcache: INT8 = own.cache,
        seqcycle: BOOL = own.cycles,
    }},
    view! { PG_CATALOG.pg_rewrite = 2618, |caller| for view in user_classes(caller).filter(|class| class.kind == "v") => {
        oid: OID = part_oid(view.id, 0), rulename: NAME = "_RETURN", ev_class: OID = view.id.0, ev_type: CHAR = "1",
        ev_enabled: CHAR = "O", is_instead: BOOL = true, ev_qual: TEXT = "<>", ev_action: TEXT = view.query(),
    }},
    view! { PG_CATALOG.pg_description = 2609, |caller| for (own, text) in comments(caller) => {
        objoid: OID = own.id, classoid: OID = own.catalog, objsubid: INT4 = own.column, description: TEXT = text,
    }},
    view! { PG_CATALOG.pg_depend = 2608, |caller| for (own, on, kind) in dependencies(caller) => {
        classid: OID = own.catalog, objid: OID = own.id, objsubid: INT4 = own.column, refclassid: OID = on.catalog,
        refobjid: OID = on.id, refobjsubid: INT4 = on.column, deptype: CHAR = kind,
    }},
];

/// How one catalog refers to a row of any other, or to a column.
#[derive(Clone, Copy)]
struct Address {
    catalog: u32,
    id: u32,
    column: i16,
}

impl Address {
    fn of(catalog: u32, id: Oid) -> Self {
        Self { catalog, id: id.0, column: 0 }
    }

    fn of_column(relation: Oid, slot: usize) -> Self {
        Self { catalog: PG_CLASS, id: relation.0, column: attribute_number(slot) }
    }
}

/// An oid for a default or a view's rule, which are not objects to Freshet. Clients use it only to join.
fn part_oid(relation: Oid, number: i16) -> u32 {
    (1 << 31) | (relation.0 << 11) | u32::from(number.unsigned_abs())
}

pub(super) fn bytes(caller: &Caller, class: Class) -> u64 {
    if class.kind == "r" && class.object.is_some() { caller.disk_bytes(class.id) } else { 0 }
}

fn tuples(caller: &Caller, class: Class) -> f64 {
    match class.index() {
        Some(index) => caller.rows(index.relation) as f64,
        None if class.kind == "r" && class.object.is_some() => caller.rows(class.id) as f64,
        None if class.kind == "S" => 1.0,
        None => -1.0,
    }
}

fn options(class: Class) -> Option<Vec<String>> {
    let written = &class.relation()?.options.written;
    (!written.is_empty()).then(|| written.iter().map(|(name, value)| format!("{name}={value}")).collect())
}

fn numbers(slots: &[usize]) -> Vec<i16> {
    slots.iter().copied().map(attribute_number).collect()
}

fn directions(index: &Index) -> Vec<i16> {
    (0..index.slots.len())
        .map(|place| if index.descending.get(place) == Some(&true) { DESCENDING } else { 0 })
        .collect()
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
    user_classes(caller).flat_map(|class| class.attributes(caller)).filter(|attribute| attribute.default().is_some())
}

fn comments(caller: &Caller) -> Vec<(Address, &String)> {
    let mut all = Vec::new();
    for object in objects(caller).filter(|object| object.subscription().is_none()) {
        let catalog = if matches!(object.kind, Kind::Schema) { PG_NAMESPACE } else { PG_CLASS };
        all.push((Address::of(catalog, object.id), &object.comment));
        all.extend(
            object.index().and_then(|own| own.constraint).map(|id| (Address::of(PG_CONSTRAINT, id), &object.comment)),
        );
        if let Some(relation) = object.relation() {
            all.extend(relation.columns.iter().map(|own| (Address::of_column(object.id, own.slot), &own.comment)));
            all.extend(relation.checks.iter().map(|own| (Address::of(PG_CONSTRAINT, own.id), &own.comment)));
        }
    }
    all.into_iter().filter_map(|(address, comment)| Some((address, comment.as_ref()?))).collect()
}

/// What depends, on what, and how: `n` for normally, `a` if it is dropped along, `i` if it is a part.
fn dependencies(caller: &Caller) -> Vec<(Address, Address, &'static str)> {
    let mut all = Vec::new();
    for (class, object) in user_classes(caller).filter_map(|class| Some((class, class.object?))) {
        let mut own = Address::of(PG_CLASS, class.id);
        match object.index() {
            Some(Index { constraint: Some(id), .. }) => all.push((own, Address::of(PG_CONSTRAINT, *id), "i")),
            Some(index) => {
                all.extend(index.slots.iter().map(|&slot| (own, Address::of_column(index.relation, slot), "a")))
            }
            None => all.push((own, Address::of(PG_NAMESPACE, class.schema_id), "n")),
        }
        if let Some(sequence) = object.sequence()
            && let Some((table, slot)) = sequence.owned_by
        {
            all.push((own, Address::of_column(table, slot), if is_identity(caller, sequence) { "i" } else { "a" }));
        }
        if class.kind == "v" {
            let rule = Address::of(PG_REWRITE, Oid(part_oid(class.id, 0)));
            all.push((rule, own, "i"));
            own = rule;
        }
        for on in &object.dependencies {
            all.extend(on.slots.iter().map(|&slot| (own, Address::of_column(on.object, slot), "n")));
            all.extend(on.slots.is_empty().then_some((own, Address::of(PG_CLASS, on.object), "n")));
        }
    }
    for constraint in constraints(caller) {
        let own = Address::of(PG_CONSTRAINT, constraint.id);
        all.extend(constraint.slots.iter().map(|&slot| (own, Address::of_column(constraint.table.id, slot), "a")));
    }
    all
}

/// The comment on a schema, class or constraint. `catalog` is the name of the one that lists it, or empty for any.
pub(super) fn comment<'a>(caller: &'a Caller, id: Oid, catalog: &str) -> Option<&'a String> {
    let (listed_in, comment) = match caller.catalog.get(id) {
        Some(object) if caller.catalog.database_of(object) != Some(caller.scope.database) => return None,
        Some(object) => match object.kind {
            Kind::Schema => ("pg_namespace", &object.comment),
            Kind::Subscription(_) => ("pg_subscription", &object.comment),
            _ => ("pg_class", &object.comment),
        },
        None if !matches!(catalog, "" | "pg_constraint") => return None,
        None => match constraints(caller).find(|constraint| constraint.id == id)?.rule {
            Rule::Check(check) => ("pg_constraint", &check.comment),
            Rule::Key(index, _) => ("pg_constraint", &index.comment),
        },
    };
    comment.as_ref().filter(|_| catalog.is_empty() || catalog == listed_in)
}
