//! UPDATE and DELETE, which are planned as a query for the rows to change, and what all writes have in common.

use std::sync::Arc;

use crate::sql::Expression;
use freshet_types::{ColumnType, Error, Field, Result, Type, bail, error};
use sqlparser::ast::{self, AssignmentTarget, FromTable, TableFactor, UpdateTableFromKind};

use super::call::Call;
use super::constant::{is_placeholder, point_at_value};
use super::insert::is_now;
use super::scope::{Clause, FromItem};
use super::{Binder, at, qualified, refuse_syntax, relation_name};
use crate::bound::{Access, Action, Delete, Returning, Update};
use crate::catalog::{Relation, RelationColumn, RelationKind};
use freshet_plan::{Column, Expr, Query, Rel};

pub(super) fn default_of(column: &RelationColumn) -> Expr {
    column.default.clone().unwrap_or(Expr::null(column.ty.ty))
}

/// Where the column that a write names stands among the target's.
pub(super) fn place_of(target: &Relation, name: &ast::ObjectName) -> Result<usize> {
    let (_, first, _) = qualified(name)?;
    match target.columns.iter().position(|column| column.name == first.value) {
        Some(place) if name.0.len() == 1 => Ok(place),
        Some(_) => Err(Error::unsupported("assigning to a field of a column")),
        None => Err(at(first)(error!(
            UNDEFINED_COLUMN,
            "column \"{}\" of relation \"{}\" does not exist", first.value, target.name
        ))),
    }
}

pub(super) fn generated(column: &RelationColumn, complaint: &str) -> Error {
    let name = &column.name;
    error!(GENERATED_ALWAYS, "column \"{name}\" {complaint}")
        .with_detail(format!("Column \"{name}\" is a generated column."))
}

pub(super) fn refuse_if_append_only(target: &Relation, verb: &str) -> Result<()> {
    if target.append_only {
        bail!(WRONG_OBJECT_TYPE, "cannot {verb} APPEND ONLY stream \"{}\"", target.name);
    }
    Ok(())
}

impl<'a> Binder<'a> {
    pub(super) fn write_target(&mut self, name: &ast::ObjectName, access: Access) -> Result<Arc<Relation>> {
        let (name, start) = relation_name(name)?;
        let target = self.catalog.relation(&name).map_err(at(start))?;
        let verb = match access {
            Access::Update => "update",
            Access::Delete => "delete from",
            _ => "insert into",
        };
        let kind = match target.kind {
            RelationKind::Derived => "derived stream",
            RelationKind::View(_) => {
                return Err(Error::unsupported("writing through a view").at(crate::sql::position(start.span)));
            }
            RelationKind::System => "system relation",
            RelationKind::Table | RelationKind::Stream => {
                if access != Access::Insert {
                    refuse_if_append_only(&target, verb)?;
                }
                self.record_use(target.id, access, None);
                return Ok(target);
            }
        };
        bail!(WRONG_OBJECT_TYPE, "cannot {verb} {kind} \"{}\"", target.name)
    }

    pub(super) fn stored(&mut self, value: Expr, column: &RelationColumn) -> Result<Expr> {
        self.assign(value, column.ty, |from| {
            error!(
                DATATYPE_MISMATCH,
                "column \"{}\" is of type {} but expression is of type {from}", column.name, column.ty.ty
            )
            .with_hint("You will need to rewrite or cast the expression.")
        })
    }

    /// To be called when no more columns will be made.
    pub(super) fn source(&self, rel: Rel, columns: Vec<Column>) -> Query {
        let fields = columns.iter().map(|column| Field::new("", column.ty)).collect();
        Query::new(rel, columns, fields, self.ids.clone())
    }

    /// `row` has the target's columns. Those of other relations that RETURNING reads are added to it.
    pub(super) fn returning(
        &mut self,
        items: Option<&'a [ast::SelectItem]>,
        mut row: Vec<Column>,
    ) -> Result<Option<Returning>> {
        let Some(items) = items else { return Ok(None) };
        let (mut exprs, mut fields) = (Vec::new(), Vec::new());
        let earlier_reads = self.volatile_reads.len();
        let targets = self.in_clause(Clause::Plain("RETURNING"), |this| this.targets(items))?;
        self.returning_reads.extend(self.volatile_reads.drain(earlier_reads..));
        for mut target in targets {
            self.settle(&mut target)?;
            for column in target.expr.columns() {
                if !row.contains(&column) {
                    row.push(column);
                }
            }
            exprs.push(target.expr);
            fields.push(if target.is_row { Field::new(target.field.name, Type::RECORD) } else { target.field });
        }
        Ok(Some(Returning { values: self.row_exprs(row, exprs), fields }))
    }

    /// Scans the target, and joins to it the relations of FROM or USING.
    fn changed_rows(
        &mut self,
        table: &ast::TableWithJoins,
        access: Access,
        others: &'a [ast::TableWithJoins],
    ) -> Result<(Rel, FromItem)> {
        let (TableFactor::Table { name, alias, args: None, with_hints, with_ordinality: false, .. }, []) =
            (&table.relation, &table.joins[..])
        else {
            bail!(SYNTAX_ERROR, "syntax error: the target of UPDATE or DELETE must be the name of a table");
        };
        refuse_syntax(!with_hints.is_empty() || alias.as_ref().is_some_and(|alias| !alias.columns.is_empty()), "(")?;
        let target = self.write_target(name, access)?;
        let (scan, item) = self.scan(target, true);
        let source = item.source.clone().ok_or_else(|| Error::internal("a scan has no source"))?;
        self.add_item(item.aliased(alias.as_ref())?)?;
        Ok((self.seeing_from(1, |this| this.from(Some(scan), others))?, source))
    }

    pub(super) fn update(&mut self, update: &'a ast::Update) -> Result<Action> {
        let ast::Update {
            table,
            assignments,
            from,
            selection,
            returning,
            or,
            order_by,
            limit,
            update_token: _,
            optimizer_hints: _,
            output: _,
        } = update;
        refuse_syntax(or.is_some(), "OR")?;
        refuse_syntax(!order_by.is_empty(), "ORDER")?;
        refuse_syntax(limit.is_some(), "LIMIT")?;
        let others = match from {
            None => &[][..],
            Some(UpdateTableFromKind::AfterSet(others)) => others,
            Some(UpdateTableFromKind::BeforeSet(_)) => bail!(SYNTAX_ERROR, "syntax error at or near \"FROM\""),
        };
        let (rel, FromItem { relation: target, columns: old, row_id }) =
            self.changed_rows(table, Access::Update, others)?;
        let predicate = self.where_clause(selection.as_ref())?;
        let values = self.in_clause(Clause::Set, |this| this.assignments(&target, &old, assignments))?;
        let returning = self.returning(returning.as_deref(), old.clone())?;
        let stamped =
            target.columns.iter().zip(&values).filter(|pair| is_now(pair.1)).map(|pair| pair.0.slot).collect();
        let rel = self.attach_stamps(rel)?.filter(predicate);
        let rel = self.expand(rel);
        let (rel, new) = self.with_columns(rel, values);
        let extra = returning.iter().flat_map(|returning| &returning.values.row[old.len()..]);
        let columns = row_id.iter().chain(&old).chain(&new).chain(extra).copied().collect();
        Ok(Action::Update(Box::new(Update { target, source: self.source(rel, columns), stamped, returning })))
    }

    pub(super) fn delete(&mut self, delete: &'a ast::Delete) -> Result<Action> {
        let ast::Delete {
            tables,
            from,
            using,
            selection,
            returning,
            order_by,
            limit,
            delete_token: _,
            optimizer_hints: _,
            output: _,
        } = delete;
        refuse_syntax(!order_by.is_empty(), "ORDER")?;
        refuse_syntax(limit.is_some(), "LIMIT")?;
        let (FromTable::WithFromKeyword(from) | FromTable::WithoutKeyword(from)) = from;
        let ([table], []) = (&from[..], &tables[..]) else {
            bail!(SYNTAX_ERROR, "syntax error: DELETE takes one table, after FROM")
        };
        let (rel, source) = self.changed_rows(table, Access::Delete, using.as_deref().unwrap_or_default())?;
        let predicate = self.where_clause(selection.as_ref())?;
        let returning = self.returning(returning.as_deref(), source.columns.clone())?;
        let rel = self.attach_stamps(rel)?.filter(predicate);
        let row = returning.as_ref().map_or(&source.columns, |returning| &returning.values.row);
        let columns = source.row_id.iter().chain(row).copied().collect();
        Ok(Action::Delete(Box::new(Delete { target: source.relation, source: self.source(rel, columns), returning })))
    }

    /// The new value of each of the target's columns, whose present values are `old`.
    pub(super) fn assignments(
        &mut self,
        target: &Relation,
        old: &[Column],
        assignments: &'a [ast::Assignment],
    ) -> Result<Vec<Expr>> {
        let (mut values, mut subscripted) = (vec![None; old.len()], Vec::new());
        for ast::Assignment { target: names, value } in assignments {
            let (names, given) = match names {
                AssignmentTarget::ColumnName(name) => (std::slice::from_ref(name), vec![self.unless_default(value)?]),
                AssignmentTarget::Tuple(names) => (&names[..], self.assigned_row(value)?),
            };
            if names.len() != given.len() {
                bail!(SYNTAX_ERROR, "number of columns does not match number of values");
            }
            for (name, given) in names.iter().zip(given) {
                let place = place_of(target, name)?;
                let position = crate::sql::position(qualified(name)?.1.span);
                let subscripts = self.clauses.subscripts.iter().find(|found| found.0 == position);
                let column @ RelationColumn { name, .. } = &target.columns[place];
                let new = match given {
                    Some(_) if column.is_generated => return Err(generated(column, "can only be updated to DEFAULT")),
                    Some(given) if let Some((_, subscripts)) = subscripts => {
                        self.record_use(target.id, Access::Select, Some(column.slot));
                        let earlier = values[place].take_if(|_| subscripted.contains(&place));
                        subscripted.push(place);
                        self.with_element(earlier.unwrap_or(old[place].into()), subscripts, given, column)?
                    }
                    None if subscripts.is_some() => {
                        bail!(FEATURE_NOT_SUPPORTED, "cannot set an array element to DEFAULT")
                    }
                    None => default_of(column),
                    Some(_) if column.is_always_identity => {
                        return Err(error!(GENERATED_ALWAYS, "column \"{name}\" can only be updated to DEFAULT")
                            .with_detail(format!(
                                "Column \"{name}\" is an identity column defined as GENERATED ALWAYS."
                            )));
                    }
                    Some(given) => self.stored(given, column).map_err(|error| point_at_value(error, value))?,
                };
                if values[place].replace(new).is_some() {
                    bail!(SYNTAX_ERROR, "multiple assignments to same column \"{name}\"");
                }
            }
        }
        Ok(values.into_iter().zip(old).map(|(new, &old)| new.unwrap_or(old.into())).collect())
    }

    /// `whole` with `value` at `subscripts`.
    fn with_element(
        &mut self,
        whole: Expr,
        subscripts: &'a [Expression],
        value: Expr,
        column: &RelationColumn,
    ) -> Result<Expr> {
        let mut path = Vec::new();
        for subscript in subscripts {
            path.push(self.detached(subscript, "a subscript", Self::expr)?);
        }
        let (ty, modifier) = (whole.ty(), column.ty.modifier);
        let element = RelationColumn { ty: ColumnType { ty: Type::of(ty.base), modifier }, ..column.clone() };
        match (ty, &mut path[..]) {
            (Type::JSONB, _) => {
                let value = self.stored(value, &element)?;
                self.apply("jsonb_assign", [whole, value].into_iter().chain(path).collect())
            }
            (Type { is_array: true, .. }, [index]) => {
                let (index, value) =
                    (self.argument_of("a subscript", index.take(), Type::INT4)?, self.stored(value, &element)?);
                self.apply("array_assign", vec![whole, index, value])
            }
            (Type { is_array: true, .. }, _) => Err(Error::unsupported("an array of more than one dimension")),
            _ => bail!(DATATYPE_MISMATCH, "cannot subscript type {ty} because it does not support subscripting"),
        }
    }

    fn unless_default(&mut self, value: &'a ast::Expr) -> Result<Option<Expr>> {
        (!is_placeholder(value, "default")).then(|| self.expr(value)).transpose()
    }

    fn assigned_row(&mut self, row: &'a ast::Expr) -> Result<Vec<Option<Expr>>> {
        let items = match row {
            ast::Expr::Subquery(query) => return Ok(self.row_subquery(query)?.into_iter().map(Some).collect()),
            ast::Expr::Tuple(items) => items.iter().collect(),
            ast::Expr::Function(function) if let call @ Call { name: "row", .. } = Call::new(function)? => {
                match call.exprs() {
                    Ok(items) => items,
                    Err(_) => return Ok(self.operands(row)?.into_iter().map(Some).collect()),
                }
            }
            _ => bail!(
                FEATURE_NOT_SUPPORTED,
                "source for a multiple-column UPDATE item must be a sub-SELECT or ROW() expression"
            ),
        };
        items.into_iter().map(|item| self.unless_default(item)).collect()
    }
}
