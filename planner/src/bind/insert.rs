//! INSERT, with its defaults.

use freshet_types::{Result, bail, error};
use sqlparser::ast::{self, SetExpr, TableObject};

use super::change::{default_of, generated, place_of};
use super::constant::{is_placeholder, point_at_value};
use super::query::{Output, has_modifiers, value_rows};
use super::scope::{Clause, Item};
use super::{Binder, refuse_syntax};
use crate::bound::{Access, Action, Bound, Insert};
use crate::catalog::{Catalog, Relation, RelationColumn};
use crate::statement::StatementKind;
use freshet_plan::{Column, Expr, Rel};

/// Whether the server's clock gives the value.
pub(super) fn is_now(expr: &Expr) -> bool {
    match expr {
        Expr::Cast { input, to, .. } => to.ty.is_timestamp() && is_now(input),
        Expr::Call { function, .. } => matches!(
            function.name,
            "now" | "localtimestamp" | "transaction_timestamp" | "statement_timestamp" | "clock_timestamp"
        ),
        _ => false,
    }
}

/// The rows to insert, and for each column whether [`is_now`] holds in all of them.
struct ValuesRows {
    rel: Rel,
    columns: Vec<Column>,
    is_stamped: Vec<bool>,
}

/// The place among the target's columns of each of `width` values.
pub(super) fn places(target: &Relation, names: &[ast::ObjectName], width: usize) -> Result<Vec<usize>> {
    let mut places = Vec::new();
    for name in names {
        let place = place_of(target, name)?;
        if places.contains(&place) {
            bail!(DUPLICATE_COLUMN, "column \"{}\" specified more than once", target.columns[place].name);
        }
        places.push(place);
    }
    if names.is_empty() {
        places.extend(0..width.min(target.columns.len()));
    }
    if width > places.len() {
        bail!(SYNTAX_ERROR, "INSERT has more expressions than target columns");
    } else if width < places.len() {
        bail!(SYNTAX_ERROR, "INSERT has more target columns than expressions");
    }
    Ok(places)
}

fn values_of(action: &mut Action) -> Result<(&mut Vec<Vec<Expr>>, &mut Vec<usize>)> {
    if let Action::Insert(insert) = action
        && let Rel::Values { rows, .. } = &mut insert.source.rel
    {
        return Ok((rows, &mut insert.stamped));
    }
    bail!(FEATURE_NOT_SUPPORTED, "set-returning functions are not allowed in VALUES")
}

/// Adds to an INSERT the rows of another, whose text is a piece of its own.
pub(super) fn add_rows(bound: &mut Bound, text: &str, catalog: &dyn Catalog) -> Result<()> {
    for statement in crate::statement::parse(text)? {
        let StatementKind::Data(data) = statement.kind else { continue };
        let mut more = super::bind(&data, catalog, &[], false)?;
        bound.second_row_error = bound.second_row_error.take().or(more.second_row_error);
        let ((rows, stamped), (more_rows, also_stamped)) =
            (values_of(&mut bound.action)?, values_of(&mut more.action)?);
        rows.append(more_rows);
        stamped.retain(|slot| also_stamped.contains(slot));
    }
    Ok(())
}

impl<'a> Binder<'a> {
    pub(super) fn insert(&mut self, insert: &'a ast::Insert) -> Result<Action> {
        #[rustfmt::skip]
        let ast::Insert {
            into, table, table_alias, columns, source, on, returning, has_table_keyword, partitioned, or,
            // Each of these needs a keyword or a dialect that sqlparser is not given.
            insert_token: _, optimizer_hints: _, ignore: _, overwrite: _, assignments: _, after_columns: _, output: _,
            replace_into: _, priority: _, insert_alias: _, settings: _, format_clause: _, multi_table_insert_type: _,
            multi_table_into_clauses: _, multi_table_when_clauses: _, multi_table_else_clause: _,
        } = insert;
        refuse_syntax(*has_table_keyword, "TABLE")?;
        refuse_syntax(partitioned.is_some(), "PARTITION")?;
        let (TableObject::TableName(name), true, None) = (table, into, or) else {
            bail!(SYNTAX_ERROR, "syntax error: INSERT needs INTO and the name of a table");
        };
        if let Some(alias) = table_alias {
            refuse_syntax(!alias.explicit, &alias.alias.value)?;
        }
        let target = self.write_target(name, Access::Insert)?;
        let is_top = |top: &ast::Query| matches!(&*top.body, SetExpr::Insert(ast::Statement::Insert(own)) if std::ptr::eq(own, insert));
        let locks = Vec::from_iter(self.clauses.locks.iter().filter(|_| self.top.is_some_and(is_top)));
        let ValuesRows { rel, columns, is_stamped } = match source.as_deref() {
            None if !locks.is_empty() => bail!(SYNTAX_ERROR, "FOR UPDATE is allowed only in a SELECT"),
            Some(query) if !locks.is_empty() => {
                let locked = self.locked(query, &locks)?;
                self.inserted_query(&target, columns, locked)?
            }
            None => self.inserted_values(&target, columns, [&[][..]].into_iter())?,
            Some(query) => match &*query.body {
                SetExpr::Values(values) if query.with.is_none() && !has_modifiers(query) => {
                    self.inserted_values(&target, columns, value_rows(values)?)?
                }
                _ => {
                    let output = self.query(query)?;
                    self.inserted_query(&target, columns, output)?
                }
            },
        };
        let stamped =
            target.columns.iter().zip(is_stamped).filter(|column| column.1).map(|column| column.0.slot).collect();

        let (mut on_conflict, mut returned) = (None, None);
        if on.is_some() || returning.is_some() {
            let row = self.columns_of(&target);
            let mut item = Item::of_relation(&target, &row);
            if let Some(alias) = table_alias {
                (item.name, item.schema) = (Some(alias.alias.value.clone()), None);
            }
            self.add_item(item)?;
            on_conflict = on.as_ref().map(|on| self.on_conflict(&target, &row, on)).transpose()?;
            returned = self.returning(returning.as_deref(), row)?;
        }
        let source = self.source(rel, columns);
        Ok(Action::Insert(Box::new(Insert { target, source, stamped, on_conflict, returning: returned })))
    }

    /// What is stored for a value that the statement gives.
    fn inserted(&mut self, value: Expr, column: &RelationColumn) -> Result<Expr> {
        if column.is_generated {
            return Err(generated(column, "can only be given DEFAULT"));
        }
        let value = self.stored(value, column)?;
        if !column.is_always_identity || self.clauses.overrides_system_value {
            return Ok(value);
        }
        let name = &column.name;
        Err(error!(GENERATED_ALWAYS, "cannot insert a non-DEFAULT value into column \"{name}\"")
            .with_detail(format!("Column \"{name}\" is an identity column defined as GENERATED ALWAYS."))
            .with_hint("Use OVERRIDING SYSTEM VALUE to override."))
    }

    fn inserted_values(
        &mut self,
        target: &Relation,
        names: &[ast::ObjectName],
        written: impl ExactSizeIterator<Item = &'a [ast::Expr]>,
    ) -> Result<ValuesRows> {
        self.level.clause = if written.len() == 1 { Clause::Row } else { Clause::Plain("VALUES") };
        let mut written = written.peekable();
        let places = places(target, names, written.peek().map_or(0, |row| row.len()))?;
        // The defaults of a wide table may be far larger than the statement.
        self.spend(written.len() * (target.columns.len() - places.len()) / 16)?;
        let mut rows = Vec::with_capacity(written.len());
        for values in written {
            rows.push(self.inserted_row(target, &places, values)?);
        }
        let is_stamped = (0..target.columns.len()).map(|place| rows.iter().all(|row| is_now(&row[place]))).collect();
        let columns: Vec<_> = target.columns.iter().map(|column| self.ids.column(column.ty.ty)).collect();
        Ok(ValuesRows { rel: self.rows(columns.clone(), rows), columns, is_stamped })
    }

    /// A value for each of the target's columns.
    pub(super) fn inserted_row(
        &mut self,
        target: &Relation,
        places: &[usize],
        values: &'a [ast::Expr],
    ) -> Result<Vec<Expr>> {
        let mut row = vec![None; target.columns.len()];
        for (value, &place) in values.iter().zip(places).filter(|(value, _)| !is_placeholder(value, "default")) {
            let bound = self.expr(value)?;
            row[place] =
                Some(self.inserted(bound, &target.columns[place]).map_err(|error| point_at_value(error, value))?);
        }
        Ok(row
            .into_iter()
            .zip(&target.columns)
            .map(|(value, column)| value.unwrap_or_else(|| default_of(column)))
            .collect())
    }

    fn inserted_query(&mut self, target: &Relation, names: &[ast::ObjectName], output: Output) -> Result<ValuesRows> {
        let places = places(target, names, output.targets.len())?;
        let mut values: Vec<_> = target.columns.iter().map(default_of).collect();
        let mut is_stamped: Vec<_> = values.iter().map(is_now).collect();
        for (given, place) in output.targets.into_iter().zip(places) {
            values[place] = self.inserted(given.expr, &target.columns[place])?;
            is_stamped[place] = given.is_now && values[place].ty().is_timestamp();
        }
        let columns: Vec<_> = values.iter().map(|value| self.ids.column(value.ty())).collect();
        Ok(ValuesRows { rel: output.rel.project(columns.iter().copied().zip(values).collect()), columns, is_stamped })
    }
}
