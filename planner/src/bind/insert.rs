//! INSERT, with its defaults and ON CONFLICT.

use std::sync::Arc;

use freshet_types::{Result, bail, error};
use sqlparser::ast::{self, ConflictTarget, OnConflictAction, OnInsert, SetExpr, TableObject};

use super::change::{default_of, place_of, refuse_if_append_only};
use super::constant::{is_placeholder, point_at_value};
use super::query::{has_modifiers, value_rows};
use super::scope::{Clause, Item};
use super::{Binder, refuse_syntax};
use crate::bound::{Access, Action, ConflictUpdate, Insert, OnConflict};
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
fn places(target: &Relation, names: &[ast::ObjectName], width: usize) -> Result<Vec<usize>> {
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
pub(super) fn add_rows(action: &mut Action, text: &str, catalog: &dyn Catalog) -> Result<()> {
    for statement in crate::statement::parse(text)? {
        let StatementKind::Data(data) = statement.kind else { continue };
        let mut more = super::bind(&data, catalog, &[], false)?.action;
        let ((rows, stamped), (more_rows, also_stamped)) = (values_of(action)?, values_of(&mut more)?);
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
        let ValuesRows { rel, columns, is_stamped } = match source.as_deref() {
            None => self.inserted_values(&target, columns, [&[][..]].into_iter())?,
            Some(query) => match &*query.body {
                SetExpr::Values(values) if query.with.is_none() && !has_modifiers(query) => {
                    self.inserted_values(&target, columns, value_rows(values)?)?
                }
                _ => self.inserted_query(&target, columns, query)?,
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
            let mut row = vec![None; target.columns.len()];
            for (value, &place) in values.iter().zip(&places).filter(|(value, _)| !is_placeholder(value, "default")) {
                let bound = self.expr(value)?;
                row[place] =
                    Some(self.inserted(bound, &target.columns[place]).map_err(|error| point_at_value(error, value))?);
            }
            let filled =
                row.into_iter().zip(&target.columns).map(|(value, column)| value.unwrap_or_else(|| default_of(column)));
            rows.push(filled.collect::<Vec<_>>());
        }
        let is_stamped = (0..target.columns.len()).map(|place| rows.iter().all(|row| is_now(&row[place]))).collect();
        let columns: Vec<_> = target.columns.iter().map(|column| self.ids.column(column.ty.ty)).collect();
        Ok(ValuesRows { rel: self.rows(columns.clone(), rows), columns, is_stamped })
    }

    fn inserted_query(
        &mut self,
        target: &Relation,
        names: &[ast::ObjectName],
        query: &'a ast::Query,
    ) -> Result<ValuesRows> {
        let output = self.query(query)?;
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

    fn on_conflict(&mut self, target: &Arc<Relation>, stored: &[Column], on: &'a OnInsert) -> Result<OnConflict> {
        let OnInsert::OnConflict(ast::OnConflict { conflict_target, action }) = on else {
            bail!(SYNTAX_ERROR, "syntax error at or near \"DUPLICATE\"");
        };
        let indexes = arbiters(target, conflict_target.as_ref())?;
        if conflict_target.is_some() {
            self.record_use(target.id, Access::Select, None);
        }
        let OnConflictAction::DoUpdate(ast::DoUpdate { assignments, selection }) = action else {
            return Ok(OnConflict { indexes, update: None });
        };
        if conflict_target.is_none() {
            return Err(error!(
                SYNTAX_ERROR,
                "ON CONFLICT DO UPDATE requires inference specification or constraint name"
            )
            .with_hint("For example, ON CONFLICT (column_name)."));
        }
        refuse_if_append_only(target, "update")?;
        self.record_use(target.id, Access::Update, None);
        let excluded = self.columns_of(target);
        let names = target.columns.iter().map(|column| column.name.clone());
        self.add_item(Item::of_columns(Some("excluded".to_owned()), names.zip(excluded.iter().copied())))?;
        self.level.clause = Clause::Standalone("ON CONFLICT DO UPDATE");
        let values = self.assignments(target, stored, assignments)?;
        let condition = selection.as_ref().map(|condition| self.condition("WHERE", condition)).transpose()?;
        self.level.items.pop();
        Ok(OnConflict {
            indexes,
            update: Some(ConflictUpdate { row: [stored, &excluded].concat(), values, condition }),
        })
    }
}

/// The unique indexes that ON CONFLICT names.
fn arbiters(target: &Relation, named: Option<&ConflictTarget>) -> Result<Vec<freshet_types::Oid>> {
    let mut unique = target.indexes.iter().filter(|index| index.is_unique);
    match named {
        None => Ok(unique.map(|index| index.index.id).collect()),
        Some(ConflictTarget::OnConstraint(name)) => {
            let name = super::qualified(name)?.0.name;
            match unique.find(|index| index.name == name) {
                Some(index) => Ok(vec![index.index.id]),
                None => bail!(UNDEFINED_OBJECT, "constraint \"{name}\" for table \"{}\" does not exist", target.name),
            }
        }
        Some(ConflictTarget::Columns(names)) => {
            let slot = |name: &ast::Ident| match target.columns.iter().find(|column| column.name == name.value) {
                Some(column) => Ok(column.slot),
                None => Err(super::at(name)(error!(UNDEFINED_COLUMN, "column \"{}\" does not exist", name.value))),
            };
            let slots = names.iter().map(slot).collect::<Result<Vec<_>>>()?;
            let covers = |these: &[usize], those: &[usize]| these.iter().all(|slot| those.contains(slot));
            let matching = unique
                .map(|index| &index.index)
                .filter(|index| covers(&index.slots, &slots) && covers(&slots, &index.slots));
            let indexes: Vec<_> = matching.map(|index| index.id).collect();
            if indexes.is_empty() {
                bail!(
                    INVALID_COLUMN_REFERENCE,
                    "there is no unique or exclusion constraint matching the ON CONFLICT specification"
                );
            }
            Ok(indexes)
        }
    }
}
