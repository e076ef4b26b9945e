//! The catalogs that refer to rows of the others: comments and dependencies.

use freshet_catalog::{Index, Kind, Object};
use freshet_plan::Expr;
use freshet_types::{Oid, Type, Value};

use super::SystemView;
use super::model::{attribute_number, constraints, is_identity, objects, user_classes};
use super::relations::part_oid;
use crate::caller::Caller;

pub(super) const PG_CLASS: u32 = 1259;
const PG_ATTRDEF: u32 = 2604;
const PG_CONSTRAINT: u32 = 2606;
const PG_NAMESPACE: u32 = 2615;
const PG_REWRITE: u32 = 2618;
const PG_TYPE: u32 = 1247;

pub(super) static VIEWS: &[SystemView] = &[
    view! { PG_CATALOG.pg_description = 2609, |caller| for (own, text) in comments(caller) => {
        objoid: OID = own.id, classoid: OID = own.catalog, objsubid: INT4 = own.column, description: TEXT = text,
    }},
    view! { PG_CATALOG.pg_depend = 2608, |caller| for (own, on, kind) in dependencies(caller) => {
        classid: OID = own.catalog, objid: OID = own.id, objsubid: INT4 = own.column, refclassid: OID = on.catalog,
        refobjid: OID = on.id, refobjsubid: INT4 = on.column, deptype: CHAR = kind,
    }},
];

/// The oid and the name of the catalog that lists it.
fn listing(object: &Object) -> (u32, &'static str) {
    match object.kind {
        Kind::Schema => (PG_NAMESPACE, "pg_namespace"),
        Kind::Subscription(_) => (6100, "pg_subscription"),
        Kind::ForeignKey(_) => (PG_CONSTRAINT, "pg_constraint"),
        Kind::Enum(_) | Kind::Domain(_) => (PG_TYPE, "pg_type"),
        Kind::Function(_) => (1255, "pg_proc"),
        Kind::Extension(_) => (3079, "pg_extension"),
        _ => (PG_CLASS, "pg_class"),
    }
}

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

    fn of_object(object: &Object) -> Self {
        Self::of(listing(object).0, object.id)
    }

    fn of_column(relation: Oid, slot: usize) -> Self {
        Self { catalog: PG_CLASS, id: relation.0, column: attribute_number(slot) }
    }
}

fn comments(caller: &Caller) -> Vec<(Address, &String)> {
    let mut all = Vec::new();
    for object in objects(caller).filter(|object| object.subscription().is_none()) {
        all.push((Address::of_object(object), &object.comment));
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
        if class.query().is_some() {
            let rule = Address::of(PG_REWRITE, Oid(part_oid(class.id, 0)));
            all.push((rule, own, "i"));
            own = rule;
        }
        for on in &object.dependencies {
            all.extend(on.slots.iter().map(|&slot| (own, Address::of_column(on.object, slot), "n")));
            // To rely on a key is to come after it in a dump.
            let whole = caller.catalog.get(on.object).filter(|_| on.slots.is_empty()).map(|used| {
                let constraint = used.index().and_then(|index| index.constraint);
                constraint.map_or(Address::of_object(used), |id| Address::of(PG_CONSTRAINT, id))
            });
            all.extend(whole.map(|used| (own, used, "n")));
        }
        for column in class.columns().iter().filter(|column| column.identity.is_none()) {
            let Some(default) = &column.default else { continue };
            let own = Address::of(PG_ATTRDEF, Oid(part_oid(class.id, attribute_number(column.slot))));
            all.push((own, Address::of_column(class.id, column.slot), "a"));
            all.extend(named_relations(&default.expr).into_iter().map(|id| (own, Address::of(PG_CLASS, id), "n")));
        }
        let typed = class.columns().iter().filter_map(|column| Some((column.slot, column.user_type()?)));
        all.extend(typed.map(|(slot, ty)| (Address::of_column(class.id, slot), Address::of(PG_TYPE, ty), "n")));
    }
    for object in objects(caller)
        .filter(|own| matches!(own.kind, Kind::Enum(_) | Kind::Domain(_) | Kind::Function(_) | Kind::Extension(_)))
    {
        let used = object
            .dependencies
            .iter()
            .map(|on| on.object)
            .chain([object.parent])
            .filter_map(|id| caller.catalog.get(id));
        all.extend(
            used.filter(|used| used.kind != Kind::Database)
                .map(|used| (Address::of_object(object), Address::of_object(used), "n")),
        );
    }
    for constraint in constraints(caller) {
        let own = Address::of(PG_CONSTRAINT, constraint.id);
        all.extend(constraint.slots.iter().map(|&slot| (own, Address::of_column(constraint.table.id, slot), "a")));
        if let Some(key) = constraint.reference() {
            all.extend(key.parent_slots.iter().map(|&slot| (own, Address::of_column(key.parent, slot), "n")));
            all.push((own, Address::of(PG_CLASS, key.index), "n"));
        }
    }
    all
}

/// Those that an expression names, as `nextval('s')` does.
fn named_relations(expr: &Expr) -> Vec<Oid> {
    let mut all = Vec::new();
    expr.visit(&mut |part| {
        if let Expr::Literal(Value::Int(id), Type::REGCLASS) = part {
            all.push(Oid(*id as u32));
        }
    });
    all
}

/// The comment on an object of the database. `catalog` is the name of the one that lists it, or empty for any.
pub(super) fn comment<'a>(caller: &'a Caller, id: Oid, catalog: &str) -> Option<&'a String> {
    let (listed_in, comment) = match caller.catalog.get(id) {
        Some(object) if caller.catalog.database_of(object) != Some(caller.scope.database) => return None,
        Some(object) => (listing(object).1, &object.comment),
        None if !matches!(catalog, "" | "pg_constraint") => return None,
        None => ("pg_constraint", constraints(caller).find(|constraint| constraint.id == id)?.comment()),
    };
    comment.as_ref().filter(|_| catalog.is_empty() || catalog == listed_in)
}
