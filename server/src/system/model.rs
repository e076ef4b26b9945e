//! Freshet's objects and its system views, seen alike as PostgreSQL's schemas, classes, attributes and constraints.
//!
//! Whatever is found here is in the session's database.

use freshet_types::text::quote_ident;
use freshet_types::{ColumnType, Oid, Type};

use super::sequence_row::SEQUENCE_COLUMNS;
use super::{INFORMATION_SCHEMA, PG_CATALOG, SystemView};
use crate::caller::Caller;
use freshet_catalog::{Check, Column, Index, Kind, Namespace, Object, POSTGRES_ROLE, Relation, Sequence};

pub(super) const PG_CATALOG_OID: Oid = Oid(11);
const SYSTEM_SCHEMAS: [(Oid, &str); 3] =
    [(PG_CATALOG_OID, PG_CATALOG), (Oid(13212), INFORMATION_SCHEMA), (Oid(13000), "freshet")];

/// PostgreSQL gives its catalog's tables oids below this, and its views oids above.
const FIRST_VIEW_OID: u32 = 12000;

#[derive(Clone, Copy)]
pub(super) struct Schema<'a> {
    pub id: Oid,
    pub name: &'a str,
    pub owner: Oid,
    /// `None` for the system's.
    pub object: Option<&'a Object>,
}

/// A row of `pg_class`.
#[derive(Clone, Copy)]
pub(super) struct Class<'a> {
    pub id: Oid,
    pub name: &'a str,
    pub schema_id: Oid,
    pub schema: &'a str,
    pub owner: Oid,
    /// Streams are `r`, since clients hide the kinds that they do not know.
    pub kind: &'static str,
    /// `None` for a system view.
    pub object: Option<&'a Object>,
}

#[derive(Clone, Copy)]
pub(super) struct Attribute<'a> {
    pub class: Class<'a>,
    pub number: i16,
    pub name: &'a str,
    pub ty: ColumnType,
    /// `None` unless it is of a table, stream or view.
    pub column: Option<&'a Column>,
}

#[derive(Clone, Copy)]
pub(super) struct Constraint<'a> {
    pub id: Oid,
    pub name: &'a str,
    pub table: Class<'a>,
    pub slots: &'a [usize],
    pub rule: Rule<'a>,
}

#[derive(Clone, Copy)]
pub(super) enum Rule<'a> {
    Check(&'a Check),
    Key(&'a Object, &'a Index),
}

pub(super) fn attribute_number(slot: usize) -> i16 {
    i16::try_from(slot + 1).unwrap_or(i16::MAX)
}

pub(super) fn database_name(caller: &Caller) -> &str {
    caller.catalog.name_of(caller.scope.database)
}

pub(super) fn schemas(caller: &Caller) -> impl Iterator<Item = Schema<'_>> {
    let system = SYSTEM_SCHEMAS.into_iter().map(|(id, name)| Schema { id, name, owner: POSTGRES_ROLE, object: None });
    let own = caller.catalog.members(Namespace::Schemas(caller.scope.database));
    system.chain(own.map(|own| Schema { id: own.id, name: &own.name, owner: own.owner, object: Some(own) }))
}

/// The objects of the session's database, oldest first.
pub(super) fn objects(caller: &Caller) -> impl Iterator<Item = &Object> {
    let all = caller.catalog.objects().map(|object| &**object);
    all.filter(|object| caller.catalog.database_of(object) == Some(caller.scope.database))
}

pub(super) fn user_classes(caller: &Caller) -> impl Iterator<Item = Class<'_>> {
    caller.catalog.objects().filter_map(|object| Class::of_object(caller, object))
}

pub(super) fn classes(caller: &Caller) -> impl Iterator<Item = Class<'_>> {
    user_classes(caller).chain(super::views().map(Class::of_view))
}

pub(super) fn class(caller: &Caller, id: Oid) -> Option<Class<'_>> {
    match caller.catalog.get(id) {
        Some(object) => Class::of_object(caller, object),
        None => super::view(id).map(Class::of_view),
    }
}

/// Each with its table.
pub(super) fn indexes(caller: &Caller) -> impl Iterator<Item = (Class<'_>, &Index, Class<'_>)> {
    user_classes(caller).filter_map(|own| Some((own, own.index()?, class(caller, own.index()?.relation)?)))
}

pub(super) fn sequences(caller: &Caller) -> impl Iterator<Item = (Class<'_>, &Sequence)> {
    user_classes(caller).filter_map(|class| Some((class, class.object?.sequence()?)))
}

pub(super) fn constraints(caller: &Caller) -> impl Iterator<Item = Constraint<'_>> {
    user_classes(caller).flat_map(move |table| {
        let keys = caller.catalog.indexes(table.id).filter_map(move |(object, index)| {
            let rule = Rule::Key(object, index);
            Some(Constraint { id: index.constraint?, name: &object.name, table, slots: &index.slots, rule })
        });
        let checks = table.relation().into_iter().flat_map(|relation| &relation.checks).map(move |check| Constraint {
            id: check.id,
            name: &check.name,
            table,
            slots: &check.slots,
            rule: Rule::Check(check),
        });
        keys.chain(checks)
    })
}

impl<'a> Class<'a> {
    fn of_object(caller: &'a Caller, object: &'a Object) -> Option<Self> {
        let kind = match &object.kind {
            Kind::Relation(relation) if relation.is_stored() => "r",
            Kind::Relation(_) => "v",
            Kind::Index(_) => "i",
            Kind::Sequence(_) => "S",
            _ => return None,
        };
        let schema = caller.catalog.get(object.parent).filter(|schema| schema.parent == caller.scope.database)?;
        let Object { id, name, owner, .. } = object;
        Some(Self {
            id: *id,
            name,
            schema_id: schema.id,
            schema: &schema.name,
            owner: *owner,
            kind,
            object: Some(object),
        })
    }

    fn of_view(view: &'static SystemView) -> Self {
        let schema = SYSTEM_SCHEMAS.iter().find(|schema| schema.1 == view.schema);
        Self {
            id: Oid(view.oid),
            name: view.name,
            schema_id: schema.map_or(PG_CATALOG_OID, |schema| schema.0),
            schema: view.schema,
            owner: POSTGRES_ROLE,
            kind: if view.oid < FIRST_VIEW_OID { "r" } else { "v" },
            object: None,
        }
    }

    pub fn relation(self) -> Option<&'a Relation> {
        self.object?.relation()
    }

    pub fn index(self) -> Option<&'a Index> {
        self.object?.index()
    }

    /// The query of a view or derived stream.
    pub fn query(self) -> Option<&'a str> {
        let object = self.object?;
        object.view().map(|view| &view.sql).or(object.derived().map(|derived| &derived.sql)).map(String::as_str)
    }

    pub fn has_rows(self) -> bool {
        matches!(self.kind, "r" | "v")
    }

    pub fn takes_writes(self) -> bool {
        self.relation().is_some_and(Relation::is_base)
    }

    pub fn qualified_name(self) -> String {
        format!("{}.{}", quote_ident(self.schema), quote_ident(self.name))
    }

    pub fn column_name(self, slot: usize) -> &'a str {
        self.relation().and_then(|relation| relation.column_at(slot)).map_or("", |column| &column.name)
    }

    /// Those that have not been dropped.
    pub fn attributes(self, caller: &'a Caller) -> Vec<Attribute<'a>> {
        let attribute =
            |slot, name, ty, column| Attribute { class: self, number: attribute_number(slot), name, ty, column };
        let fixed = |columns: &'static [(&'static str, Type)]| {
            columns.iter().enumerate().map(|(slot, &(name, ty))| attribute(slot, name, ty.into(), None)).collect()
        };
        match self.object.map(|object| &object.kind) {
            None => fixed(super::view(self.id).map_or(&[], |view| view.columns)),
            Some(Kind::Relation(relation)) => {
                relation.columns.iter().map(|own| attribute(own.slot, &own.name, own.ty, Some(own))).collect()
            }
            Some(Kind::Index(index)) => {
                let table = caller.catalog.relation(index.relation).ok();
                let columns = index.slots.iter().filter_map(|slot| table?.column_at(*slot));
                columns.enumerate().map(|(place, column)| attribute(place, &column.name, column.ty, None)).collect()
            }
            Some(_) => fixed(&SEQUENCE_COLUMNS),
        }
    }
}

impl<'a> Attribute<'a> {
    pub fn is_not_null(self) -> bool {
        self.column.is_some_and(|column| column.not_null)
    }

    /// An identity column shows none.
    pub fn default(self) -> Option<&'a str> {
        Some(&self.column.filter(|column| column.identity.is_none())?.default.as_ref()?.text)
    }

    /// The sequence of a serial or identity column.
    pub fn sequence(self, caller: &'a Caller) -> Option<&'a Object> {
        let slot = self.column?.slot;
        caller.catalog.owned_sequences(self.class.id).find(|owned| owned.1 == slot).map(|owned| &**owned.0)
    }
}

impl<'a> Constraint<'a> {
    /// Its `contype`, and its name in SQL.
    pub fn kind(self) -> (&'static str, &'static str) {
        match self.rule {
            Rule::Check(_) => ("c", "CHECK"),
            Rule::Key(_, index) if index.is_primary => ("p", "PRIMARY KEY"),
            Rule::Key(..) => ("u", "UNIQUE"),
        }
    }

    pub fn check(self) -> Option<&'a Check> {
        if let Rule::Check(check) = self.rule { Some(check) } else { None }
    }

    pub fn index(self) -> Option<&'a Object> {
        if let Rule::Key(index, _) = self.rule { Some(index) } else { None }
    }
}

/// Whether the sequence feeds an identity column, of which it then counts as a part.
pub(super) fn is_identity(caller: &Caller, sequence: &Sequence) -> bool {
    let column = sequence.owned_by.and_then(|(table, slot)| caller.catalog.relation(table).ok()?.column_at(slot));
    column.is_some_and(|column| column.identity.is_some())
}
