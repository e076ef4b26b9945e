//! What names can be seen from where: one [`Level`] for each SELECT, searched from the innermost outwards.

use std::sync::Arc;

use freshet_types::{Error, Field, Oid, Result, Type, bail, error};
use sqlparser::ast::{self, Ident};

use super::aggregate::PendingAggregate;
use super::over::PendingOver;
use super::{Binder, Provenance, at};
use crate::bound::Access;
use crate::catalog::Relation;
use freshet_plan::{Column, Expr, ScanColumn, SetCall, Window};

/// Where an expression stands, which decides what it may hold.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Clause<'a> {
    /// The select list, ORDER BY or DISTINCT ON.
    Select,
    Having,
    GroupBy,
    /// The one row of an INSERT's VALUES.
    Row,
    /// The new values of an UPDATE.
    Set,
    AggregateArgument,
    OverArgument,
    /// Allows subqueries, but no aggregate, window function or set-returning function.
    Plain(&'a str),
    /// As `Plain`, with no subqueries.
    Standalone(&'a str),
}

impl Default for Clause<'_> {
    fn default() -> Self {
        Self::Plain("this clause")
    }
}

impl<'a> Clause<'a> {
    pub(super) fn name(self) -> &'a str {
        match self {
            Self::Select => "SELECT",
            Self::Having => "HAVING",
            Self::GroupBy => "GROUP BY",
            Self::Row => "VALUES",
            Self::Set => "UPDATE",
            Self::AggregateArgument => "the arguments of an aggregate",
            Self::OverArgument => "window definitions",
            Self::Plain(name) | Self::Standalone(name) => name,
        }
    }

    /// Whether it is evaluated after rows are grouped.
    pub(super) fn sees_groups(self) -> bool {
        matches!(self, Self::Select | Self::Having | Self::OverArgument)
    }
}

/// A column as a name finds it.
#[derive(Clone)]
pub(super) struct Attribute {
    pub(super) name: String,
    /// A column, except where USING merges two.
    pub(super) expr: Expr,
    /// The relation and slot that naming it reads.
    pub(super) read: Option<(Oid, usize)>,
}

/// A stored relation in FROM.
#[derive(Clone)]
pub(super) struct FromItem {
    pub(super) relation: Arc<Relation>,
    pub(super) columns: Vec<Column>,
    /// Only where rows are to be locked or changed.
    pub(super) row_id: Option<Column>,
}

/// An entry of FROM, or a join that merges columns.
#[derive(Clone, Default)]
pub(super) struct Item {
    pub(super) name: Option<String>,
    /// Of a relation that has no alias.
    pub(super) schema: Option<String>,
    pub(super) attributes: Vec<Attribute>,
    pub(super) source: Option<FromItem>,
    /// Its columns are found only with its name, because a join shows them.
    pub(super) needs_qualifier: bool,
    /// An outer join may fill it with NULLs.
    pub(super) is_nullable: bool,
    /// The columns of the side that it is on, in the innermost such join.
    pub(super) nullable_side: Option<Arc<[Column]>>,
    /// A function of one column: its name stands for that value, and not for a row.
    pub(super) is_scalar: bool,
}

impl Item {
    pub(super) fn of_relation(relation: &Relation, columns: &[Column]) -> Self {
        let attributes = relation.columns.iter().zip(columns).map(|(stored, &column)| Attribute {
            name: stored.name.clone(),
            expr: column.into(),
            read: Some((relation.id, stored.slot)),
        });
        let (name, schema) = (Some(relation.name.clone()), Some(relation.schema.clone()));
        Self { name, schema, attributes: attributes.collect(), ..Self::default() }
    }

    pub(super) fn of_columns(name: Option<String>, columns: impl IntoIterator<Item = (String, Column)>) -> Self {
        let attribute = |(name, column): (String, Column)| Attribute { name, expr: column.into(), read: None };
        Self { name, attributes: columns.into_iter().map(attribute).collect(), ..Self::default() }
    }

    pub(super) fn aliased(mut self, alias: Option<&ast::TableAlias>) -> Result<Self> {
        let Some(ast::TableAlias { explicit: _, name, columns, at: _ }) = alias else { return Ok(self) };
        if columns.iter().any(|column| column.data_type.is_some()) {
            bail!(SYNTAX_ERROR, "a column definition list is only allowed for functions returning \"record\"");
        }
        let (available, given) = (self.attributes.len(), columns.len());
        if given > available {
            let name = &name.value;
            bail!(
                INVALID_COLUMN_REFERENCE,
                "table \"{name}\" has {available} columns available but {given} columns specified"
            );
        }
        self.attributes.iter_mut().zip(columns).for_each(|(attribute, new)| attribute.name.clone_from(&new.name.value));
        Ok(Self { name: Some(name.value.clone()), schema: None, ..self })
    }
}

/// One SELECT, or the target of a write. The calls that need a plan node of their own are gathered here, and stand in
/// its expressions as the columns that those nodes will give.
#[derive(Default)]
pub(super) struct Level<'a> {
    pub(super) items: Vec<Item>,
    /// Whether it gives its outer joins the markers that its expressions ask for.
    pub(super) takes_markers: bool,
    /// The items before this one cannot be seen from the part of FROM that is being bound.
    pub(super) first_visible: usize,
    pub(super) clause: Clause<'a>,
    pub(super) aggregates: Vec<(Column, PendingAggregate)>,
    /// What stands before WITHIN GROUP, which must have one value for a whole group.
    pub(super) direct_arguments: Vec<Expr>,
    /// Calls of `GROUPING`.
    pub(super) groupings: Vec<(Column, Vec<Expr>)>,
    pub(super) named_windows: &'a [ast::NamedWindowDefinition],
    pub(super) overs: Vec<(Column, PendingOver)>,
    pub(super) sets: Vec<SetCall>,
    /// Volatile values that an expression reads more than once.
    pub(super) shared: Vec<(Column, Expr)>,
    /// The items of the select list that hold a subquery or a volatile call, as written and as bound. Two bindings of one are
    /// never equal, so a clause that repeats an item finds it here.
    pub(super) unique_targets: Vec<(&'a ast::Expr, Expr)>,
    /// The rows in the select list: how each is shown, and its fields.
    pub(super) rows: Vec<(Expr, super::row::Fields)>,
    /// The window clause, and its time.
    pub(super) window: Option<(Window, Expr)>,
    /// `ingest_time()` and its kin.
    pub(super) stamps: Vec<(Column, ScanColumn)>,
}

impl Level<'_> {
    /// Whether `expr` reads an aggregate or a window function with a volatile argument.
    pub(super) fn has_volatile_call(&self, expr: &Expr) -> bool {
        let aggregates = self.aggregates.iter().filter(|(_, call)| call.is_volatile()).map(|(column, _)| column);
        let overs = self.overs.iter().filter(|(_, call)| call.is_volatile()).map(|(column, _)| column);
        aggregates.chain(overs).any(|column| expr.columns().contains(column))
    }

    pub(super) fn visible(&self) -> &[Item] {
        self.items.get(self.first_visible..).unwrap_or_default()
    }

    /// The item and the attribute that show `column`.
    pub(super) fn owner(&self, column: Column) -> Option<(&Item, &Attribute)> {
        let all = || self.items.iter().flat_map(|item| item.attributes.iter().map(move |attribute| (item, attribute)));
        all()
            .find(|(_, attribute)| attribute.expr.as_column() == Some(column))
            .or_else(|| all().find(|(_, attribute)| attribute.expr.any(|part| part.as_column() == Some(column))))
    }
}

/// The attributes of `items` that a name with no qualifier can find, in the order of `*`.
pub(super) fn unqualified(items: &[Item]) -> impl Iterator<Item = &Attribute> {
    items.iter().filter(|item| !item.needs_qualifier).flat_map(|item| &item.attributes)
}

fn only<'s>(attributes: impl Iterator<Item = &'s Attribute>, name: &str) -> Result<Option<&'s Attribute>> {
    let mut matches = attributes.filter(|attribute| attribute.name == name);
    match (matches.next(), matches.next()) {
        (_, Some(_)) => bail!(AMBIGUOUS_COLUMN, "column reference \"{name}\" is ambiguous"),
        (found, None) => Ok(found),
    }
}

impl<'a> Binder<'a> {
    pub(super) fn levels(&self) -> impl Iterator<Item = &Level<'a>> {
        std::iter::once(&self.level).chain(self.outer.iter().rev())
    }

    pub(super) fn in_level<T>(&mut self, bind: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.outer.push(std::mem::take(&mut self.level));
        let bound = bind(self);
        self.level = self.outer.pop().unwrap_or_default();
        bound
    }

    pub(super) fn in_clause<T>(&mut self, clause: Clause<'a>, bind: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let enclosing = std::mem::replace(&mut self.level.clause, clause);
        let bound = bind(self);
        self.level.clause = enclosing;
        bound
    }

    /// Binds with the items before `first` out of sight.
    pub(super) fn seeing_from<T>(&mut self, first: usize, bind: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let before = std::mem::replace(&mut self.level.first_visible, first);
        let bound = bind(self);
        self.level.first_visible = before;
        bound
    }

    pub(super) fn add_item(&mut self, item: Item) -> Result<()> {
        let is_other_table =
            |known: &Item| known.schema.is_some() && item.schema.is_some() && known.schema != item.schema;
        if let Some(name) = &item.name
            && self.level.items.iter().any(|known| known.name == item.name && !is_other_table(known))
        {
            bail!(DUPLICATE_ALIAS, "table name \"{name}\" specified more than once");
        }
        self.level.items.push(item);
        Ok(())
    }

    /// The item that `[[database.]schema.]table` names.
    pub(super) fn item(&self, qualifier: &[Ident]) -> Result<&Item> {
        let mut parts = qualifier.iter().rev().map(|part| part.value.as_str());
        let (name, schema) = (parts.next().unwrap_or_default(), parts.next());
        let is_named =
            |item: &&Item| item.name.as_deref() == Some(name) && (schema.is_none() || item.schema.as_deref() == schema);
        for level in self.levels() {
            let mut matches = level.visible().iter().filter(is_named);
            match (matches.next(), matches.next()) {
                (_, Some(_)) => bail!(AMBIGUOUS_ALIAS, "table reference \"{name}\" is ambiguous"),
                (Some(item), None) => return Ok(item),
                (None, None) => {}
            }
        }
        let is_meant =
            |item: &&Item| is_named(item) || item.source.as_ref().is_some_and(|source| source.relation.name == name);
        let Some(meant) = self.levels().flat_map(|level| &level.items).find(is_meant) else {
            bail!(UNDEFINED_TABLE, "missing FROM-clause entry for table \"{name}\"");
        };
        let hint = match &meant.name {
            Some(alias) if alias != name => format!("Perhaps you meant to reference the table alias \"{alias}\"."),
            _ => format!(
                "There is an entry for table \"{name}\", but it cannot be referenced from this part of the query."
            ),
        };
        Err(error!(UNDEFINED_TABLE, "invalid reference to FROM-clause entry for table \"{name}\"").with_hint(hint))
    }

    pub(super) fn find_column(&self, name: &str) -> Result<Option<&Attribute>> {
        self.levels().find_map(|level| only(unqualified(level.visible()), name).transpose()).transpose()
    }

    /// A row is only shown as text, and must not be used as text.
    pub(super) fn read(&mut self, attribute: Attribute) -> Result<Expr> {
        if attribute.expr.as_column().is_some_and(|column| self.records.contains_key(&column.id)) {
            return Err(super::row::unsupported_row());
        }
        if let Some((relation, slot)) = attribute.read {
            self.record_use(relation, Access::Select, Some(slot));
        }
        Ok(attribute.expr)
    }

    pub(super) fn column(&mut self, parts: &[Ident]) -> Result<Expr> {
        let (Some(first), Some((last, qualifier))) = (parts.first(), parts.split_last()) else {
            return Err(Error::internal("an empty name"));
        };
        if (!self.callers.is_empty() || matches!(last.value.as_str(), "tableoid" | "ctid"))
            && self.attribute(qualifier, last).is_err()
            && let Some(found) =
                self.parameter_named(qualifier, &last.value).or_else(|| self.system_column(qualifier, &last.value))
        {
            return Ok(found);
        }
        let attribute = self.attribute(qualifier, last).map_err(at(first))?.clone();
        self.mention_column(last, !qualifier.is_empty(), &attribute);
        self.read(attribute).map_err(at(first))
    }

    /// `ctid` or `tableoid`.
    fn system_column(&mut self, qualifier: &[Ident], name: &str) -> Option<Expr> {
        let mut stored = self.level.visible().iter().filter(|item| item.source.is_some());
        let item = if qualifier.is_empty() {
            stored.next().filter(|_| stored.next().is_none())?
        } else {
            self.item(qualifier).ok()?
        };
        let FromItem { relation, columns, row_id } = item.source.clone()?;
        let oid = Expr::Literal(relation.id.0.into(), Type::OID);
        match name {
            "ctid" if !self.is_push => {
                self.record_use(relation.id, Access::Select, None);
                Expr::call("row_address", vec![row_id?.into()]).ok()
            }
            "tableoid" if !item.is_nullable => Some(oid),
            // Only an outer join makes the first column of a catalog NULL.
            "tableoid" if relation.schema == "pg_catalog" => {
                Some(Expr::when(Expr::from(*columns.first()?).null_test(), Expr::null(Type::OID), oid))
            }
            _ => None,
        }
    }

    pub(super) fn attribute(&self, qualifier: &[Ident], last: &Ident) -> Result<&Attribute> {
        let name = last.value.as_str();
        let found = match qualifier {
            [] => self.find_column(name)?,
            _ => only(self.item(qualifier)?.attributes.iter(), name)?,
        };
        if let Some(attribute) = found {
            return Ok(attribute);
        }
        if let Clause::Standalone(place) = self.level.clause
            && place.to_ascii_uppercase().starts_with("DEFAULT")
        {
            bail!(FEATURE_NOT_SUPPORTED, "cannot use column reference in DEFAULT expression");
        }
        if matches!(name, "ctid" | "xmin" | "xmax" | "cmin" | "cmax" | "tableoid") && !self.level.items.is_empty() {
            return Err(Error::unsupported(format_args!("system column \"{name}\"")));
        }
        match (qualifier.last(), self.item(std::slice::from_ref(last))) {
            (Some(table), _) => Err(missing_column(format_args!("{}.{name}", table.value), name)),
            (None, Ok(Item { is_scalar: true, attributes, .. })) if !attributes.is_empty() => Ok(&attributes[0]),
            (None, Ok(_)) => Err(super::row::unsupported_row()),
            (None, Err(_)) => Err(missing_column(format_args!("\"{name}\""), name)),
        }
    }

    /// Remembers what to tell a client about `column`.
    pub(super) fn describe(&mut self, column: Column, field: &Field) {
        if field.ty.modifier >= 0 || field.origin.is_some() {
            self.provenance.insert(column.id, Provenance { modifier: field.ty.modifier, origin: field.origin });
        }
    }

    pub(super) fn field(&self, name: String, expr: &Expr) -> Field {
        let origin = expr.as_column().and_then(|column| self.provenance.get(&column.id)?.origin);
        Field { name, ty: freshet_types::ColumnType { ty: expr.ty(), modifier: self.modifier(expr) }, origin }
    }

    fn modifier(&self, expr: &Expr) -> i32 {
        match expr {
            Expr::Column(column) => self.provenance.get(&column.id).map_or(-1, |known| known.modifier),
            Expr::Cast { to, .. } | Expr::TryCast { to, .. } => to.modifier,
            Expr::Coalesce(args) => self.common_modifier(args),
            Expr::Case { branches, otherwise } => {
                self.common_modifier(branches.iter().map(|branch| &branch.1).chain([&**otherwise]))
            }
            Expr::Subquery(subquery) => match &**subquery {
                freshet_plan::Subquery::Scalar { column, .. } => self.modifier(&Expr::Column(*column)),
                _ => -1,
            },
            _ => -1,
        }
    }

    pub(super) fn common_modifier<'e>(&self, exprs: impl IntoIterator<Item = &'e Expr>) -> i32 {
        let mut modifiers = exprs.into_iter().map(|expr| self.modifier(expr));
        modifiers.next().filter(|&first| first >= 0 && modifiers.all(|other| other == first)).unwrap_or(-1)
    }
}

fn missing_column(shown: std::fmt::Arguments<'_>, name: &str) -> Error {
    let mut error = Error::new(freshet_types::SqlState::UNDEFINED_COLUMN, format!("column {shown} does not exist"));
    error.hint = crate::sql::bound_hint(name).map(str::to_owned);
    error
}
