//! Freshet's objects and its system views, seen alike as PostgreSQL's schemas, classes, attributes and constraints.
//!
//! Whatever is found here is in the session's database.

use freshet_types::text::quote_ident;
use freshet_types::{ColumnType, Oid, Type};

use super::sequence_row::SEQUENCE_COLUMNS;
use super::{INFORMATION_SCHEMA, PG_CATALOG, SystemView};
use crate::caller::Caller;
use freshet_catalog::ddl::key_names;
use freshet_catalog::{
    Check, Column, Deparser, ForeignKey, Index, Kind, Namespace, Object, POSTGRES_ROLE, Relation, Sequence, Timing,
};
use freshet_plan::Expr;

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
    /// Streams are `r`, since clients hide the kinds that they do not know. To `pg_dump` a derived one is `m`.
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
    Reference(&'a Object, &'a ForeignKey),
}

pub(super) fn attribute_number(slot: usize) -> i16 {
    i16::try_from(slot + 1).unwrap_or(i16::MAX)
}

pub(super) fn database_name(caller: &Caller) -> &str {
    caller.catalog.name_of(caller.scope.database)
}

pub(super) fn schemas(caller: &Caller) -> impl Iterator<Item = Schema<'_>> {
    let system = SYSTEM_SCHEMAS.into_iter().filter(|(_, name)| is_listed(caller, name));
    let system = system.map(|(id, name)| Schema { id, name, owner: POSTGRES_ROLE, object: None });
    let own = caller.catalog.members(Namespace::Schemas(caller.scope.database));
    system.chain(own.map(|own| Schema { id: own.id, name: &own.name, owner: own.owner, object: Some(own) }))
}

/// The objects of the session's database, oldest first.
pub(super) fn objects(caller: &Caller) -> impl Iterator<Item = &Object> {
    let all = caller.catalog.objects().map(|object| &**object);
    all.filter(|object| caller.catalog.database_of(object) == Some(caller.scope.database))
}

pub(super) fn user_classes(caller: &Caller) -> impl Iterator<Item = Class<'_>> {
    caller
        .catalog
        .objects()
        .filter(|object| object.domain().is_none())
        .filter_map(|object| Class::of_object(caller, object))
}

pub(super) fn classes(caller: &Caller) -> impl Iterator<Item = Class<'_>> {
    user_classes(caller).chain(super::views().filter(|view| is_listed(caller, view.schema)).map(Class::of_view))
}

pub(super) fn class(caller: &Caller, id: Oid) -> Option<Class<'_>> {
    match caller.catalog.get(id) {
        Some(object) => Class::of_object(caller, object).filter(|_| object.domain().is_none()),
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
        let checks = table.relation().into_iter().flat_map(|relation| &relation.checks);
        let references = caller.catalog.foreign_keys(table.id).map(move |(object, key)| Constraint {
            id: object.id,
            name: &object.name,
            table,
            slots: &key.slots,
            rule: Rule::Reference(object, key),
        });
        keys.chain(checks.map(move |check| Constraint::of_check(table, check))).chain(references)
    })
}

/// Whether the session is `pg_dump`'s. Its name can be changed, but nothing else has cause to make this setting.
pub(super) fn is_dumping(caller: &Caller) -> bool {
    !caller.settings().is_on("synchronize_seqscans")
}

/// `pg_dump` would take our own schema of system views for a user's.
fn is_listed(caller: &Caller, system_schema: &str) -> bool {
    system_schema != "freshet" || !is_dumping(caller)
}

fn is_materialized(caller: &Caller, object: &Object) -> bool {
    object.derived().is_some_and(|derived| derived.is_materialized_view || is_dumping(caller))
}

pub(super) fn deparser(caller: &Caller) -> Deparser<'_> {
    Deparser { catalog: &caller.catalog, scope: &caller.scope }
}

/// A domain is not a class, but has constraints as one does.
pub(super) fn domain_constraints(caller: &Caller) -> impl Iterator<Item = Constraint<'_>> {
    let domains = objects(caller).filter_map(|own| Some((own.domain()?, Class::of_object(caller, own)?)));
    domains.flat_map(|(domain, table)| domain.checks.iter().map(move |check| Constraint::of_check(table, check)))
}

impl<'a> Class<'a> {
    fn of_object(caller: &'a Caller, object: &'a Object) -> Option<Self> {
        let kind = match &object.kind {
            _ if is_materialized(caller, object) => "m",
            Kind::Relation(relation) if relation.is_stored() => "r",
            Kind::Relation(_) => "v",
            // Tools would try to make it, or to drop it.
            Kind::Index(index) if index.is_implicit && is_materialized(caller, caller.catalog.get(index.relation)?) => {
                return None;
            }
            Kind::Index(_) => "i",
            Kind::Domain(_) => "",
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
        matches!(self.kind, "r" | "v" | "m")
    }

    /// Whether it is a table or stream of a user's.
    pub fn is_stored(self) -> bool {
        self.relation().is_some_and(Relation::is_stored)
    }

    pub fn columns(self) -> &'a [Column] {
        self.relation().map_or(&[], |relation| &relation.columns)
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
                let Ok(table) = caller.catalog.relation(index.relation) else { return Vec::new() };
                let ty = |key: &Expr| {
                    key.as_column()
                        .and_then(|own| table.column_at(own.id.0 as usize))
                        .map_or(key.ty().into(), |own| own.ty)
                };
                let keys = key_names(table, index).into_iter().zip(index.key_exprs(table));
                keys.enumerate().map(|(place, (name, key))| attribute(place, name, ty(&key), None)).collect()
            }
            Some(_) => fixed(&SEQUENCE_COLUMNS),
        }
    }
}

impl<'a> Attribute<'a> {
    pub fn is_not_null(self) -> bool {
        self.column.is_some_and(|column| column.not_null)
    }

    /// An identity column shows none, and a generated one its expression.
    pub fn default(self, caller: &Caller) -> Option<String> {
        let column = self.column.filter(|column| column.identity.is_none())?;
        match self.generated() {
            Some(Expr::Cast { input, is_explicit: false, .. }) => {
                Some(deparser(caller).deparse(input, self.class.columns()))
            }
            Some(generated) => Some(deparser(caller).deparse(generated, self.class.columns())),
            None => Some(deparser(caller).default_text(column.default.as_ref()?)),
        }
    }

    pub fn generated(self) -> Option<&'a Expr> {
        Some(&self.column?.generated.as_ref()?.expr)
    }

    pub fn domain(self) -> Option<Oid> {
        self.column?.domain
    }

    /// The sequence of a serial or identity column.
    pub fn sequence(self, caller: &'a Caller) -> Option<&'a Object> {
        let slot = self.column?.slot;
        caller.catalog.owned_sequences(self.class.id).find(|owned| owned.1 == slot).map(|owned| &**owned.0)
    }
}

impl<'a> Constraint<'a> {
    fn of_check(table: Class<'a>, check: &'a Check) -> Self {
        Self { id: check.id, name: &check.name, table, slots: &check.slots, rule: Rule::Check(check) }
    }

    pub fn reference(self) -> Option<&'a ForeignKey> {
        if let Rule::Reference(_, key) = self.rule { Some(key) } else { None }
    }

    pub fn timing(self) -> Timing {
        self.reference().map_or(Timing::NotDeferrable, |key| key.rules.timing)
    }

    pub fn is_valid(self) -> bool {
        self.reference().is_none_or(|key| key.is_valid) && self.check().is_none_or(|check| !check.is_unvalidated)
    }

    pub fn comment(self) -> &'a Option<String> {
        match self.rule {
            Rule::Check(check) => &check.comment,
            Rule::Key(object, _) | Rule::Reference(object, _) => &object.comment,
        }
    }

    pub fn condition(self, caller: &Caller) -> Option<String> {
        Some(deparser(caller).deparse(&self.check()?.condition.expr, self.table.columns()))
    }

    /// Its `contype`, and its name in SQL.
    pub fn kind(self) -> (&'static str, &'static str) {
        match self.rule {
            Rule::Check(_) => ("c", "CHECK"),
            Rule::Key(_, index) if index.is_primary => ("p", "PRIMARY KEY"),
            Rule::Key(..) => ("u", "UNIQUE"),
            Rule::Reference(..) => ("f", "FOREIGN KEY"),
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
