//! Gives names their meaning and expressions their types, by PostgreSQL's rules, and builds the plan as it goes.
//!
//! A string constant, a NULL or a parameter has the type `unknown` until the place where it stands gives it one (see
//! `coerce`). No unknown is left in a plan. Views and CTEs are copied in where they are used.

mod aggregate;
mod asof;
mod call;
mod change;
mod coerce;
mod compare;
mod conflict;
mod constant;
mod copy;
mod cte;
mod expr;
mod from;
mod group;
mod insert;
mod join;
mod label;
mod lock;
mod mention;
mod merge;
mod order;
mod over;
mod query;
mod record_function;
mod routine;
mod routine_scope;
mod row;
mod scope;
mod select;
mod set_function;
mod set_operation;
mod steps;
mod streaming;
mod subquery;
#[cfg(test)]
mod tests;
mod volatile;

use std::collections::HashMap;

use freshet_types::{ColumnType, Error, Oid, Result, Type, bail, error};
use sqlparser::ast::{self, SetExpr, Statement};

use crate::bound::{Access, Action, Bound, Use};
use crate::catalog::{Catalog, Name, Relation};
use crate::sql::{self, Clauses, Data, Expression};
use freshet_plan::{Column, ColumnId, ColumnIds, Expr};
pub use mention::{ColumnMention, Mentions, Shown, TableMention};
pub use routine::{check_routine, routine_mentions};
use scope::{Clause, Item, Level};

/// Binds a query or a write. `parameters` has the types that the client gave.
pub fn statement(data: &Data, catalog: &dyn Catalog, parameters: &[Option<Type>]) -> Result<Bound> {
    let mut bound = bind(data, catalog, parameters, data.emit().is_some())?;
    for text in data.1.iter() {
        catalog.context().interrupt.check()?;
        // A position would be one in a text that the client never saw.
        insert::add_rows(&mut bound, text, catalog).map_err(|mut error| {
            error.position = None;
            error
        })?;
    }
    Ok(bound)
}

/// Binds the query of a derived stream or a subscription, in which `EMIT CHANGES` is optional.
pub fn continuous(data: &Data, catalog: &dyn Catalog) -> Result<Bound> {
    let bound = bind(data, catalog, &[], true)?;
    if !bound.parameters.is_empty() {
        bail!(UNDEFINED_PARAMETER, "there is no parameter ${}", bound.parameters.len());
    }
    Ok(bound)
}

/// Where the text of a view or a derived stream names what it reads. `data` was parsed by itself.
pub fn mentions(data: &Data, catalog: &dyn Catalog, is_push: bool) -> Result<Mentions> {
    let mut binder =
        Binder { is_push, mentions: Some(Mentions::default()), ..Binder::new(catalog, &data.0.clauses, &[]) };
    binder.action(data)?;
    Ok(binder.mentions.unwrap_or_default())
}

/// Binds an expression that stands alone, over the columns of at most one relation. `what` names its place in errors,
/// as in "DEFAULT expressions".
pub fn expression(
    expression: &Expression,
    catalog: &dyn Catalog,
    over: Option<&Relation>,
    to: Option<ColumnType>,
    what: &str,
) -> Result<Expr> {
    let mut binder = Binder::new(catalog, &expression.0.clauses, &[]);
    let items = over.map(|relation| {
        let by_slot =
            relation.columns.iter().map(|column| Column { id: ColumnId(column.slot as u32), ty: column.ty.ty });
        Item::of_relation(relation, &by_slot.collect::<Vec<_>>())
    });
    binder.level = Level { items: items.into_iter().collect(), clause: Clause::Standalone(what), ..Level::default() };
    let bound = binder.expr(&expression.0.tree)?;
    if !binder.parameters.is_empty() {
        bail!(UNDEFINED_PARAMETER, "there is no parameter ${}", binder.parameters.len());
    }
    match to {
        Some(to) => binder.assign(bound, to, |from| {
            error!(DATATYPE_MISMATCH, "a value in {what} must be type {}, not type {from}", to.ty)
                .with_hint("You will need to rewrite or cast the expression.")
        }),
        None => binder.known(bound),
    }
}

fn bind(data: &Data, catalog: &dyn Catalog, parameters: &[Option<Type>], is_push: bool) -> Result<Bound> {
    let mut binder = Binder { is_push, ..Binder::new(catalog, &data.0.clauses, parameters) };
    let mut action = binder.action(data)?;
    binder.refuse_unclaimed_lookups()?;
    let determined = |(index, ty): (usize, &Option<Type>)| {
        ty.ok_or_else(|| error!(INDETERMINATE_DATATYPE, "could not determine data type of parameter ${}", index + 1))
    };
    let parameters = binder.parameters.iter().enumerate().map(determined).collect::<Result<_>>()?;
    if binder.has_untyped_parameter {
        return bind(data, catalog, &binder.parameters, is_push);
    }
    if is_push && !binder.steps.is_empty() {
        return Err(Error::unsupported("locking or changing rows in a continuous query"));
    }
    let second_row_error = binder.check_volatile_reads(&action)?;
    let Binder { steps, uses, grouped_keys, volatile_reads, .. } = binder;
    if let Action::Pull(query) = &mut action {
        query.volatile_reads = volatile_reads;
    }
    Ok(Bound { steps, action, parameters, uses, grouped_keys, second_row_error })
}

/// What a client is told about a column besides its type.
#[derive(Clone, Copy)]
struct Provenance {
    modifier: i32,
    origin: Option<(Oid, i16)>,
}

struct Binder<'a> {
    catalog: &'a dyn Catalog,
    clauses: &'a Clauses,
    is_push: bool,
    ids: ColumnIds,
    parameters: Vec<Option<Type>>,
    /// A parameter entered the plan before its type was known, so the statement must be bound again.
    has_untyped_parameter: bool,
    uses: Vec<Use>,
    steps: Vec<Action>,
    /// The query whose WITH may hold writes.
    top: Option<&'a ast::Query>,
    /// In the body of a function: the names of its parameters, and the functions that are being called, itself last.
    parameter_names: Vec<String>,
    callers: Vec<String>,
    volatile_reads: Vec<freshet_plan::VolatileRead>,
    /// Those in RETURNING, which follow a write.
    returning_reads: Vec<freshet_plan::VolatileRead>,
    grouped_keys: Vec<Oid>,
    /// `None` unless they are wanted.
    mentions: Option<Mentions>,
    /// Those of the body of the function that is bound next.
    body_mentions: Option<Mentions>,
    /// The SELECT being bound, and those around it, outermost first.
    level: Level<'a>,
    outer: Vec<Level<'a>>,
    ctes: Vec<cte::Cte>,
    provenance: HashMap<ColumnId, Provenance>,
    /// The columns that show a row, each with its fields if those were passed on beside it.
    records: HashMap<ColumnId, Option<row::Fields>>,
    /// The sides of outer joins that have yet to be given these columns.
    markers: Vec<(Vec<Column>, Column)>,
    /// The streams among the relations that were scanned.
    streams: Vec<Oid>,
    /// Those of `clauses.lookups` that no join has taken.
    unclaimed_lookups: Vec<usize>,
    /// The name of the latest scalar subquery's column.
    subquery_label: String,
    /// The plan nodes copied so far.
    copied: usize,
}

impl<'a> Binder<'a> {
    fn new(catalog: &'a dyn Catalog, clauses: &'a Clauses, parameters: &[Option<Type>]) -> Self {
        Self {
            catalog,
            clauses,
            is_push: false,
            ids: ColumnIds::default(),
            parameters: parameters.iter().map(|ty| ty.filter(|&ty| ty != Type::UNKNOWN)).collect(),
            has_untyped_parameter: false,
            uses: Vec::new(),
            steps: Vec::new(),
            top: None,
            parameter_names: Vec::new(),
            callers: Vec::new(),
            volatile_reads: Vec::new(),
            returning_reads: Vec::new(),
            grouped_keys: Vec::new(),
            mentions: None,
            body_mentions: None,
            level: Level::default(),
            outer: Vec::new(),
            ctes: Vec::new(),
            provenance: HashMap::new(),
            records: HashMap::new(),
            markers: Vec::new(),
            streams: Vec::new(),
            unclaimed_lookups: clauses.lookups.clone(),
            subquery_label: String::new(),
            copied: 0,
        }
    }

    fn action(&mut self, data: &'a Data) -> Result<Action> {
        let query = &*data.0.tree;
        let is_insert = matches!(*query.body, ast::SetExpr::Insert(_));
        if !data.is_query() && (self.is_push || !(is_insert || self.clauses.locks.is_empty())) {
            let clause = if self.is_push { "EMIT CHANGES" } else { "FOR UPDATE" };
            bail!(SYNTAX_ERROR, "{clause} is allowed only in a SELECT");
        }
        self.top = Some(query);
        if let Some(write) = self.write(query)? {
            return Ok(write);
        }
        match &*query.body {
            _ if self.is_push => self.push(query),
            _ if !self.clauses.locks.is_empty() => {
                self.lock(query, &self.clauses.locks.iter().collect::<Vec<_>>(), None)
            }
            _ => {
                let output = self.query(query)?;
                Ok(Action::Pull(self.finish(output)?.into()))
            }
        }
    }

    /// `None` if it is a query.
    fn write(&mut self, query: &'a ast::Query) -> Result<Option<Action>> {
        match &*query.body {
            SetExpr::Insert(Statement::Insert(insert)) => self.with(query, |this| this.insert(insert)),
            SetExpr::Update(Statement::Update(update)) => self.with(query, |this| this.update(update)),
            SetExpr::Delete(Statement::Delete(delete)) => self.with(query, |this| this.delete(delete)),
            SetExpr::Merge(Statement::Merge(merge)) => self.with(query, |this| this.merge_into(merge)),
            _ => return Ok(None),
        }
        .map(Some)
    }

    fn record_use(&mut self, relation: Oid, access: Access, slot: Option<usize>) {
        match self.uses.iter_mut().find(|known| known.relation == relation && known.access == access) {
            Some(known) => known.slots.extend(slot.filter(|slot| !known.slots.contains(slot))),
            None => self.uses.push(Use { relation, access, slots: slot.into_iter().collect() }),
        }
    }

    /// A column that holds `expr`, which is added to `computed` unless it is there or is one of `available`.
    fn column_for(&mut self, expr: Expr, available: &[Column], computed: &mut Vec<(Column, Expr)>) -> Column {
        if let Some(column) = expr.as_column().filter(|column| available.contains(column)) {
            return column;
        }
        if let Some((column, _)) = computed.iter().find(|(_, known)| *known == expr && !known.is_volatile()) {
            return *column;
        }
        let column = self.ids.column(expr.ty());
        computed.push((column, expr));
        column
    }
}

/// Points an error at `name`, unless it points somewhere already.
fn at(name: &ast::Ident) -> impl Fn(Error) -> Error + use<> {
    let position = sql::position(name.span);
    move |error| if error.position.is_some() || position == 0 { error } else { error.at(position) }
}

/// Refuses syntax that sqlparser reads and PostgreSQL does not.
fn refuse_syntax(is_present: bool, near: &str) -> Result<()> {
    if is_present { Err(error!(SYNTAX_ERROR, "syntax error at or near \"{near}\"")) } else { Ok(()) }
}

/// A relation's name, and its first part. sqlparser takes any word for one.
fn relation_name(name: &ast::ObjectName) -> Result<(Name, &ast::Ident)> {
    let (name, first, _) = qualified(name)?;
    refuse_syntax(first.quote_style.is_none() && sql::is_reserved(&first.value), &first.value).map_err(at(first))?;
    Ok((name, first))
}

/// The name, and its first and last parts.
fn qualified(name: &ast::ObjectName) -> Result<(Name, &ast::Ident, &ast::Ident)> {
    let parts: Vec<_> = name.0.iter().filter_map(ast::ObjectNamePart::as_ident).collect();
    if let Some(string) = parts.iter().find(|part| part.quote_style == Some('\'')) {
        bail!(SYNTAX_ERROR, "syntax error at or near \"{string}\"");
    }
    let (Some(first), Some(last), ..=3) = (parts.first(), parts.last(), parts.len()) else {
        bail!(SYNTAX_ERROR, "improper qualified name (too many dotted names): {name}");
    };
    let mut qualifiers = parts.iter().rev().skip(1).map(|part| part.value.clone());
    let (schema, database) = (qualifiers.next(), qualifiers.next());
    Ok((Name { database, schema, name: last.value.clone() }, first, last))
}
