//! A query as a whole, the forms that its result takes, and VALUES.

use freshet_types::{ColumnType, Error, Field, Result, Type, bail};
use sqlparser::ast::{self, SetExpr};

use super::scope::{Clause, Item};
use super::{Binder, select};
use freshet_plan::{Column, Expr, Query, Rel, SortKey};

/// One column of a result.
#[derive(Clone)]
pub(super) struct Target {
    pub(super) expr: Expr,
    pub(super) field: Field,
    /// It is `pg_state(xmax)`.
    pub(super) is_state: bool,
    /// It is `now()` or a synonym.
    pub(super) is_now: bool,
    /// It is a row, shown as text.
    pub(super) is_row: bool,
}

impl Target {
    pub(super) fn new(expr: Expr, field: Field) -> Self {
        Self { is_now: super::insert::is_now(&expr), expr, field, is_state: false, is_row: false }
    }
}

/// A bound query. Each target is a column of `rel`, or else an unknown to which a UNION or an INSERT may yet give a
/// type.
pub(super) struct Output {
    pub(super) rel: Rel,
    pub(super) targets: Vec<Target>,
    /// Columns of `rel` by which it is sorted.
    pub(super) order: Vec<SortKey>,
}

/// A bound query whose columns all have their types.
#[derive(Clone)]
pub(super) struct Table {
    pub(super) rel: Rel,
    pub(super) columns: Vec<Column>,
    pub(super) fields: Vec<Field>,
    pub(super) order: Vec<SortKey>,
}

impl Table {
    pub(super) fn item(&self, name: Option<String>) -> Item {
        Item::of_columns(name, self.fields.iter().map(|field| field.name.clone()).zip(self.columns.iter().copied()))
    }
}

pub(super) fn has_modifiers(query: &ast::Query) -> bool {
    query.order_by.is_some() || query.limit_clause.is_some() || query.fetch.is_some()
}

pub(super) fn value_rows(values: &ast::Values) -> Result<impl ExactSizeIterator<Item = &[ast::Expr]>> {
    let ast::Values { explicit_row, value_keyword: _, rows } = values;
    super::refuse_syntax(*explicit_row, "ROW")?;
    let width = rows.first().map_or(0, |row| row.content.len());
    if rows.iter().any(|row| row.content.len() != width) {
        bail!(SYNTAX_ERROR, "VALUES lists must all be the same length");
    }
    if width > select::MAX_COLUMNS {
        return Err(select::too_many_columns());
    }
    Ok(rows.iter().map(|row| &row.content[..]))
}

impl<'a> Binder<'a> {
    pub(super) fn query(&mut self, query: &'a ast::Query) -> Result<Output> {
        if let Some(locked) = self.locking_step(query)? {
            return Ok(locked);
        }
        self.with(query, |this| match &*query.body {
            SetExpr::Select(select) => this.select(select, Some(query)),
            // ORDER BY after the parentheses may still read the input of the SELECT within.
            SetExpr::Query(inner)
                if let SetExpr::Select(select) = &*inner.body
                    && !has_modifiers(inner) =>
            {
                this.with(inner, |this| this.select(select, Some(query)))
            }
            body => {
                let output = this.body(body)?;
                this.ordered(output, query)
            }
        })
    }

    pub(super) fn body(&mut self, body: &'a SetExpr) -> Result<Output> {
        match body {
            SetExpr::Select(select) => self.select(select, None),
            SetExpr::Query(query) => self.query(query),
            SetExpr::Values(values) => self.in_level(|this| this.values(values)),
            SetExpr::SetOperation { left, op, set_quantifier, right } => {
                let (left, right) = (self.body(left)?, self.body(right)?);
                self.set_operation(left, *op, *set_quantifier, right)
            }
            SetExpr::Insert(_) | SetExpr::Update(_) | SetExpr::Delete(_) | SetExpr::Merge(_) => {
                Err(Error::unsupported("INSERT, UPDATE or DELETE within a query"))
            }
            SetExpr::Table(_) => bail!(SYNTAX_ERROR, "syntax error at or near \"TABLE\""),
        }
    }

    /// A query within another.
    pub(super) fn table(&mut self, query: &'a ast::Query) -> Result<Table> {
        let output = self.query(query)?;
        self.nested(output)
    }

    pub(super) fn nested(&mut self, output: Output) -> Result<Table> {
        if self.is_push && output.targets.iter().any(|target| target.is_state) {
            return Err(super::streaming::misplaced_state());
        }
        self.settled(output)
    }

    /// Makes text of a target that is still unknown.
    pub(super) fn settle(&mut self, target: &mut Target) -> Result<()> {
        target.expr = self.known(target.expr.take())?;
        target.field.ty.ty = target.expr.ty();
        Ok(())
    }

    pub(super) fn settled(&mut self, Output { rel, mut targets, order }: Output) -> Result<Table> {
        targets.iter_mut().try_for_each(|target| self.settle(target))?;
        let (exprs, fields) = targets.into_iter().map(|target| (target.expr, target.field)).unzip();
        let (rel, columns) = self.with_columns(rel, exprs);
        Ok(Table { rel, columns, fields, order })
    }

    /// Adds to `rel` those of `exprs` that are not its columns already.
    pub(super) fn with_columns(&mut self, rel: Rel, exprs: Vec<Expr>) -> (Rel, Vec<Column>) {
        let mut computed = Vec::new();
        let column = |expr: Expr| {
            expr.as_column().unwrap_or_else(|| {
                let column = self.ids.column(expr.ty());
                computed.push((column, expr));
                column
            })
        };
        let columns = exprs.into_iter().map(column).collect();
        (rel.extend(computed), columns)
    }

    /// To be called when no more columns will be made.
    pub(super) fn finish(&mut self, output: Output) -> Result<Query> {
        let rows: Vec<_> = output.targets.iter().map(|target| target.is_row).collect();
        let Table { rel, columns, mut fields, order: _ } = self.settled(output)?;
        fields.iter_mut().zip(rows).filter(|field| field.1).for_each(|(field, _)| field.ty = Type::RECORD.into());
        Ok(Query::new(rel, columns, fields, self.ids.clone()))
    }

    fn values(&mut self, values: &'a ast::Values) -> Result<Output> {
        self.level.clause = Clause::Plain("VALUES");
        let mut rows = value_rows(values)?.map(|row| self.exprs(row)).collect::<Result<Vec<_>>>()?;
        let (mut columns, mut targets) = (Vec::new(), Vec::new());
        for index in 0..rows.first().map_or(0, Vec::len) {
            let cells = self.unify("VALUES", rows.iter_mut().map(|row| row[index].take()).collect())?;
            let ty =
                ColumnType { ty: cells.first().map_or(Type::TEXT, Expr::ty), modifier: self.common_modifier(&cells) };
            rows.iter_mut().zip(cells).for_each(|(row, cell)| row[index] = cell);
            let (column, field) = (self.ids.column(ty.ty), Field::new(format!("column{}", index + 1), ty));
            self.describe(column, &field);
            columns.push(column);
            targets.push(Target::new(column.into(), field));
        }
        Ok(Output { rel: Rel::Values { columns, rows }, targets, order: Vec::new() })
    }

    /// [`Rel::Values`], unless its one row calls a set-returning function or shares a value.
    pub(super) fn rows(&mut self, columns: Vec<Column>, rows: Vec<Vec<Expr>>) -> Rel {
        let input = self.expand(Rel::unit());
        if input.is_unit() {
            return Rel::Values { columns, rows };
        }
        input.project(columns.into_iter().zip(rows.into_iter().flatten()).collect())
    }
}
