//! Subqueries in expressions, and `ANY` and `ALL` over arrays.

use freshet_functions::aggregate;
use freshet_types::{Error, Result, Type, bail};
use sqlparser::ast;

use super::Binder;
use super::compare::{comparison, comparison_type};
use super::constant::without_parentheses;
use super::expr::not_if;
use super::query::Table;
use super::scope::Clause;
use freshet_plan::{AggregateCall, Column, Comparison, Expr, Rel, Subquery};

fn wrap(subquery: Subquery) -> Expr {
    Expr::Subquery(Box::new(subquery))
}

/// `test` holds for all rows if there is none for which it fails.
fn quantify(rel: Rel, test: Expr, is_all: bool) -> Expr {
    not_if(is_all, wrap(Subquery::Any { rel, test: not_if(is_all, test) }))
}

fn only_column(table: &Table) -> Result<Column> {
    match table.columns[..] {
        [column] => Ok(column),
        _ => bail!(SYNTAX_ERROR, "subquery must return only one column"),
    }
}

/// Requires that a subquery of `width` columns be compared with a row of as many.
fn require_width(width: usize, row: &[Expr]) -> Result<()> {
    if width != row.len() {
        bail!(SYNTAX_ERROR, "subquery has too {} columns", if width > row.len() { "many" } else { "few" });
    }
    Ok(())
}

impl<'a> Binder<'a> {
    fn allow_subquery(&self) -> Result<()> {
        if let Clause::Standalone(place) = self.level.clause {
            bail!(FEATURE_NOT_SUPPORTED, "cannot use subquery in {place}");
        }
        Ok(())
    }

    fn subquery(&mut self, query: &'a ast::Query) -> Result<Table> {
        self.allow_subquery()?;
        let table = self.table(query)?;
        self.refuse_recursion(&table.rel, "within a subquery")?;
        if table.columns.iter().any(|column| self.records.contains_key(&column.id)) {
            return Err(super::row::unsupported_row());
        }
        Ok(table)
    }

    pub(super) fn exists(&mut self, query: &'a ast::Query) -> Result<Expr> {
        Ok(wrap(Subquery::Exists(self.subquery(query)?.rel)))
    }

    pub(super) fn scalar_subquery(&mut self, query: &'a ast::Query) -> Result<Expr> {
        let mut table = self.subquery(query)?;
        let column = only_column(&table)?;
        self.subquery_label = table.fields.pop().map(|field| field.name).unwrap_or_default();
        Ok(wrap(Subquery::Scalar { rel: table.rel, column }))
    }

    /// One scalar subquery for each column, as `SET (a, b) = (SELECT ...)` needs.
    pub(super) fn row_subquery(&mut self, query: &'a ast::Query) -> Result<Vec<Expr>> {
        let table = self.subquery(query)?;
        if table.columns.len() > 1 && table.rel.is_volatile() {
            return Err(Error::unsupported("a volatile function in a subquery that gives a row"));
        }
        let scalar = |&column: &Column| {
            let (rel, renaming) = self.copy_rel(&table.rel)?;
            Ok(wrap(Subquery::Scalar { rel, column: renaming.get(column) }))
        };
        table.columns.iter().map(scalar).collect()
    }

    pub(super) fn compare_with_row_subquery(
        &mut self,
        row: Vec<Expr>,
        op: Comparison,
        query: &'a ast::Query,
    ) -> Result<Expr> {
        let other = self.row_subquery(query)?;
        require_width(other.len(), &row)?;
        self.compare_rows(row, op, other)
    }

    pub(super) fn array_subquery(&mut self, query: &'a ast::Query) -> Result<Expr> {
        let table = self.subquery(query)?;
        let element = only_column(&table)?;
        let (function, _) = aggregate::resolve("array_of_rows", &[element.ty])?;
        let column = self.ids.column(function.result());
        let call = AggregateCall { order: table.order, ..AggregateCall::plain(function, vec![element]) };
        Ok(wrap(Subquery::Scalar { rel: table.rel.aggregate(Vec::new(), vec![(column, call)]), column }))
    }

    pub(super) fn quantified_query(
        &mut self,
        left: &'a ast::Expr,
        op: &str,
        is_all: bool,
        query: &'a ast::Query,
    ) -> Result<Expr> {
        let (left, table) = (self.operands(left)?, self.subquery(query)?);
        self.quantified_table(left, op, is_all, table)
    }

    fn quantified_table(&mut self, mut left: Vec<Expr>, op: &str, is_all: bool, table: Table) -> Result<Expr> {
        require_width(table.columns.len(), &left)?;
        let mut right: Vec<_> = table.columns.iter().copied().map(Expr::Column).collect();
        let test = match comparison(op) {
            Some(op) => self.compare_rows(left, op, right)?,
            None if left.len() == 1 => self.boolean_operator(left.remove(0), op, right.remove(0))?,
            None => return Err(super::row::unsupported_row()),
        };
        Ok(quantify(table.rel, test, is_all))
    }

    pub(super) fn quantified(
        &mut self,
        left: &'a ast::Expr,
        op: &str,
        is_all: bool,
        right: &'a ast::Expr,
    ) -> Result<Expr> {
        if let ast::Expr::Subquery(query) = right {
            return self.quantified_query(left, op, is_all, query);
        }
        // The same answer as from the array, which would be copied for each row and searched from its start.
        if let ast::Expr::Prefixed { prefix, value } = without_parentheses(right)
            && let ("array", ast::Expr::Subquery(query)) = (prefix.value.as_str(), &**value)
        {
            let (left, table) = (self.expr(left)?, self.subquery(query)?);
            // What cannot be made an array is still refused.
            aggregate::resolve("array_of_rows", &[only_column(&table)?.ty])?;
            return self.quantified_table(vec![left], op, is_all, table);
        }
        let (left, array) = (self.expr(left)?, self.expr(right)?);
        let Some(element) = array.ty().element().or((array.ty() == Type::UNKNOWN).then_some(Type::UNKNOWN)) else {
            bail!(WRONG_OBJECT_TYPE, "op ANY/ALL (array) requires array on right side");
        };
        if let Some(op) = comparison(op) {
            let ty = comparison_type(left.ty(), op, element)?;
            if ty.is_array {
                bail!(UNDEFINED_OBJECT, "could not find array type for data type {ty}");
            }
            let (left, array) = (Box::new(self.coerce(left, ty)?), Box::new(self.coerce(array, ty.array())?));
            return Ok(Expr::CompareArray { op, is_all, left, array });
        }
        let array = if element == Type::UNKNOWN { self.coerce(array, Type::TEXT.array())? } else { array };
        let elements = match &array {
            Expr::Literal(freshet_types::Value::Array(values), ty) => {
                values.iter().map(|value| Expr::Literal(value.clone(), Type::of(ty.base))).collect()
            }
            _ => Vec::new(),
        };
        if !elements.is_empty() && array.ty().is_array && !left.is_volatile() {
            let test = |element| self.copy_expr(&left).and_then(|left| self.boolean_operator(left, op, element));
            let tests = elements.into_iter().map(test).collect::<Result<Vec<_>>>()?;
            return Ok(if is_all { Expr::and(tests) } else { Expr::or(tests) });
        }
        self.allow_subquery()?;
        let is_null = self.copy_expr(&array)?.null_test();
        let (call, _) = self.set_call("unnest", vec![array])?;
        let element = call.columns.first().copied().ok_or_else(|| Error::internal("unnest gives no column"))?;
        let test = self.boolean_operator(left, op, element.into())?;
        let rel = Rel::Expand { input: Box::new(Rel::unit()), calls: vec![call], ordinality: None };
        Ok(Expr::when(is_null, Expr::null(Type::BOOL), quantify(rel, test, is_all)))
    }

    fn boolean_operator(&mut self, left: Expr, op: &str, right: Expr) -> Result<Expr> {
        let test = self.operator(left, op, right)?;
        if test.ty() != Type::BOOL {
            bail!(WRONG_OBJECT_TYPE, "op ANY/ALL requires operator to yield boolean");
        }
        Ok(test)
    }
}
