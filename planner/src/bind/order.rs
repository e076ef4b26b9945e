//! ORDER BY, LIMIT, OFFSET and FETCH.

use freshet_types::{Result, Type, bail};
use sqlparser::ast::{self, LimitClause, OrderByKind};

use super::coerce::require_operator;
use super::constant::{as_number, as_value, without_parentheses};
use super::query::{Output, Target};
use super::scope::{Attribute, Clause, Item};
use super::{Binder, refuse_syntax};
use freshet_plan::{Column, Expr, Rel, SortKey, TopN};

/// A [`SortKey`] that still holds an expression.
#[derive(Clone, PartialEq)]
pub(super) struct Sort {
    pub(super) expr: Expr,
    descending: bool,
    nulls_first: bool,
}

impl Sort {
    fn new(expr: Expr, written: &ast::OrderByExpr) -> Result<Self> {
        let ast::OrderByExpr { expr: _, options: ast::OrderByOptions { asc, nulls_first }, with_fill } = written;
        refuse_syntax(with_fill.is_some(), "WITH")?;
        require_operator(expr.ty(), "ordering")?;
        let descending = *asc == Some(false);
        Ok(Self { expr, descending, nulls_first: nulls_first.unwrap_or(descending) })
    }

    pub(super) fn planned(self, column_for: impl FnOnce(Expr) -> Column) -> SortKey {
        SortKey { column: column_for(self.expr), descending: self.descending, nulls_first: self.nulls_first }
    }
}

#[derive(Default)]
pub(super) struct Limits {
    pub(super) limit: Option<Expr>,
    pub(super) offset: Option<Expr>,
    pub(super) with_ties: bool,
}

impl Limits {
    pub(super) fn apply(self, input: Rel, order: Vec<SortKey>) -> Result<Rel> {
        let Self { limit, offset, with_ties } = self;
        if with_ties && order.is_empty() {
            bail!(SYNTAX_ERROR, "WITH TIES cannot be specified without ORDER BY clause");
        }
        if order.is_empty() && limit.is_none() && offset.is_none() {
            return Ok(input);
        }
        // Which of its peers an OFFSET passes over goes by arrival, and more sort keys would leave the limit no ties.
        if with_ties && offset.is_some() {
            let rest = Self { limit: None, offset, with_ties: false }.apply(input, order.clone())?;
            return Self { limit, offset: None, with_ties }.apply(rest, order);
        }
        Ok(Rel::TopN(Box::new(TopN { offset, with_ties, ..TopN::new(input, Vec::new(), order, limit) })))
    }
}

pub(super) fn order_by(query: &ast::Query) -> Result<&[ast::OrderByExpr]> {
    match &query.order_by {
        None => Ok(&[]),
        Some(ast::OrderBy { kind: OrderByKind::Expressions(keys), interpolate: None }) => Ok(keys),
        Some(_) => bail!(SYNTAX_ERROR, "syntax error in ORDER BY"),
    }
}

impl<'a> Binder<'a> {
    /// The keys within an aggregate or a window, where a name is always of the input.
    pub(super) fn sorts(&mut self, keys: &'a [ast::OrderByExpr]) -> Result<Vec<Sort>> {
        let mut sorts = Vec::new();
        for key in keys {
            for field in self.operands(&key.expr)? {
                sorts.push(Sort::new(self.known(field)?, key)?);
            }
        }
        Ok(sorts)
    }

    /// The keys of a query, which may name or number the columns of its result.
    pub(super) fn result_sorts(&mut self, keys: &'a [ast::OrderByExpr], targets: &mut [Target]) -> Result<Vec<Sort>> {
        if keys.len() > super::select::MAX_COLUMNS {
            return Err(super::select::too_many_columns());
        }
        let mut sorts = Vec::new();
        for key in keys {
            match self.target_named(&key.expr, targets, "ORDER BY")? {
                Some(index) => sorts.push(Sort::new(targets[index].expr.clone(), key)?),
                None => sorts.extend(self.sorts(std::slice::from_ref(key))?),
            }
        }
        Ok(sorts)
    }

    /// The column of the result that `key` names or numbers, if it is a bare name or a constant.
    pub(super) fn target_named(
        &mut self,
        key: &ast::Expr,
        targets: &mut [Target],
        clause: &str,
    ) -> Result<Option<usize>> {
        let index = match without_parentheses(key) {
            ast::Expr::Identifier(ast::Ident { value: name, .. }) => {
                let Some(index) = targets.iter().position(|target| target.field.name == *name) else { return Ok(None) };
                if targets.iter().any(|other| other.field.name == *name && other.expr != targets[index].expr) {
                    bail!(AMBIGUOUS_COLUMN, "{clause} \"{name}\" is ambiguous");
                }
                index
            }
            _ if let Some(position) = as_number(key).and_then(|number| number.parse::<i32>().ok()) => {
                match usize::try_from(position) {
                    Ok(position @ 1..) if position <= targets.len() => position - 1,
                    _ => bail!(INVALID_COLUMN_REFERENCE, "{clause} position {position} is not in select list"),
                }
            }
            _ if as_value(key).is_some_and(|value| !matches!(value, ast::Value::Placeholder(_))) => {
                bail!(SYNTAX_ERROR, "non-integer constant in {clause}")
            }
            _ => {
                let bound = self.level.unique_targets.iter().find(|(written, _)| *written == key);
                let index = bound.and_then(|(_, bound)| targets.iter().position(|target| target.expr == *bound));
                let Some(index) = index else { return Ok(None) };
                index
            }
        };
        if targets[index].is_row {
            return Err(super::row::unsupported_row());
        }
        self.settle(&mut targets[index])?;
        Ok(Some(index))
    }

    pub(super) fn limits(&mut self, query: &'a ast::Query) -> Result<Limits> {
        let (mut limit, offset) = match &query.limit_clause {
            None => (None, None),
            Some(LimitClause::LimitOffset { limit, offset, limit_by }) if limit_by.is_empty() => {
                (limit.as_ref(), offset.as_ref().map(|offset| &offset.value))
            }
            Some(_) => bail!(SYNTAX_ERROR, "LIMIT #,# syntax is not supported"),
        };
        let mut limits = Limits::default();
        if let Some(ast::Fetch { with_ties, percent, quantity }) = &query.fetch {
            refuse_syntax(*percent || limit.is_some(), "FETCH")?;
            (limit, limits.limit, limits.with_ties) = (quantity.as_ref(), Some(Expr::bigint(1)), *with_ties);
        }
        if let Some(limit) = limit {
            limits.limit = Some(self.row_count("LIMIT", limit)?);
        }
        limits.offset = offset.map(|offset| self.row_count("OFFSET", offset)).transpose()?;
        Ok(limits)
    }

    fn row_count(&mut self, clause: &'static str, count: &'a ast::Expr) -> Result<Expr> {
        let count = self.in_clause(Clause::Plain(clause), |this| this.expr(count))?;
        if count.columns().iter().any(|&column| self.level.owner(column).is_some()) {
            bail!(INVALID_COLUMN_REFERENCE, "argument of {clause} must not contain variables");
        }
        self.argument_of(clause, count, Type::INT8)
    }

    /// Orders and limits a result that is not a SELECT's own.
    pub(super) fn ordered(&mut self, mut output: Output, query: &'a ast::Query) -> Result<Output> {
        let keys = order_by(query)?;
        if keys.is_empty() && query.limit_clause.is_none() && query.fetch.is_none() {
            return Ok(output);
        }
        self.in_level(|this| {
            let attribute =
                |target: &Target| Attribute { name: target.field.name.clone(), expr: target.expr.clone(), read: None };
            this.level
                .items
                .push(Item { attributes: output.targets.iter().map(attribute).collect(), ..Item::default() });
            let sorts =
                this.in_clause(Clause::Plain("ORDER BY"), |this| this.result_sorts(keys, &mut output.targets))?;
            let is_set_operation = matches!(*query.body, ast::SetExpr::SetOperation { .. });
            if is_set_operation && sorts.iter().any(|key| key.expr.as_column().is_none()) {
                return Err(freshet_types::error!(
                    FEATURE_NOT_SUPPORTED,
                    "invalid UNION/INTERSECT/EXCEPT ORDER BY clause"
                )
                .with_detail("Only result column names can be used, not expressions or functions."));
            }
            let (input, mut computed) = (output.rel.columns(), Vec::new());
            if !sorts.is_empty() {
                let planned = |key: Sort| key.planned(|expr| this.column_for(expr, &input, &mut computed));
                output.order = sorts.into_iter().map(planned).collect();
            }
            output.rel = this.limits(query)?.apply(output.rel.extend(computed), output.order.clone())?;
            Ok(output)
        })
    }
}
