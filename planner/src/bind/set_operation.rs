//! UNION, INTERSECT and EXCEPT. The last two count how often each side has a row, over the union of both.

use freshet_functions::{aggregate, common_type};
use freshet_types::{ColumnType, Error, Field, Result, Type, bail};
use sqlparser::ast::{SetOperator, SetQuantifier};

use super::Binder;
use super::coerce::require_operator;
use super::query::{Output, Target};
use freshet_plan::{AggregateCall, Column, Comparison, Expr, Rel};

impl Binder<'_> {
    pub(super) fn set_operation(
        &mut self,
        left: Output,
        op: SetOperator,
        quantifier: SetQuantifier,
        right: Output,
    ) -> Result<Output> {
        let is_all = match quantifier {
            SetQuantifier::All => true,
            SetQuantifier::Distinct | SetQuantifier::None => false,
            _ => bail!(SYNTAX_ERROR, "syntax error at or near \"BY\""),
        };
        let name = op.to_string();
        if left.targets.len() != right.targets.len() {
            bail!(SYNTAX_ERROR, "each {name} query must have the same number of columns");
        }
        let (mut columns, mut targets) = (Vec::new(), Vec::new());
        for (left, right) in left.targets.iter().zip(&right.targets) {
            let ty = common_type(&name, &[left.expr.ty(), right.expr.ty()])?;
            if self.is_push && left.is_state != right.is_state {
                return Err(super::streaming::misplaced_state());
            }
            let ty = if left.field.ty == right.field.ty { ColumnType { ty, ..left.field.ty } } else { ty.into() };
            let (column, field) = (self.ids.column(ty.ty), Field::new(left.field.name.clone(), ty));
            self.describe(column, &field);
            columns.push(column);
            targets.push(Target { is_state: left.is_state, ..Target::new(column.into(), field) });
        }
        if op != SetOperator::Union || !is_all {
            if columns.is_empty() {
                return Err(Error::unsupported(format_args!("{name} of no columns")));
            }
            columns.iter().try_for_each(|column| require_operator(column.ty, "equality"))?;
        }
        let rel = if op == SetOperator::Union {
            let union = self.union(left, right, columns.clone(), is_all)?;
            if is_all { union } else { union.aggregate(columns, Vec::new()) }
        } else {
            self.counted([left, right], columns, op == SetOperator::Intersect, is_all)?
        };
        Ok(Output { rel, targets, order: Vec::new() })
    }

    /// One side, with its targets converted to the types of `columns`, and then `more`.
    pub(super) fn operand(&mut self, side: Output, columns: &[Column], more: Vec<Expr>) -> Result<(Rel, Vec<Column>)> {
        super::row::refuse_rows(&side.targets)?;
        let converted =
            side.targets.into_iter().zip(columns).map(|(target, column)| self.coerce(target.expr, column.ty));
        let mut exprs = converted.collect::<Result<Vec<_>>>()?;
        exprs.extend(more);
        Ok(self.with_columns(side.rel, exprs))
    }

    /// A chain of unions becomes one node, whose duplicates are removed once.
    fn union(&mut self, left: Output, right: Output, columns: Vec<Column>, is_all: bool) -> Result<Rel> {
        let left = match self.operand(left, &columns, Vec::new())? {
            (Rel::Aggregate(distinct), picked)
                if !is_all
                    && distinct.calls.is_empty()
                    && distinct.window.is_none()
                    && distinct.groups == picked
                    && matches!(distinct.input, Rel::Union { .. }) =>
            {
                (distinct.input, picked)
            }
            other => other,
        };
        let mut inputs = match left {
            (Rel::Union { columns, inputs }, picked) if columns == picked => inputs,
            other => vec![other],
        };
        inputs.push(self.operand(right, &columns, Vec::new())?);
        Ok(Rel::Union { columns, inputs })
    }

    fn counted(&mut self, sides: [Output; 2], columns: Vec<Column>, is_intersect: bool, is_all: bool) -> Result<Rel> {
        // A row has one of the two marks; the other is NULL, and so is not counted.
        let marks = [self.ids.column(Type::BOOL), self.ids.column(Type::BOOL)];
        let (mut inputs, mut calls) = (Vec::new(), Vec::new());
        for (side, own) in sides.into_iter().zip(marks) {
            let values = marks.map(|mark| if mark == own { Expr::TRUE } else { Expr::null(Type::BOOL) });
            inputs.push(self.operand(side, &columns, values.into())?);
            let (function, _) = aggregate::resolve("count", &[Type::BOOL])?;
            let call = AggregateCall::plain(function, vec![own]);
            calls.push((self.ids.column(Type::INT8), call));
        }
        let (left, right) = (Expr::Column(calls[0].0), Expr::Column(calls[1].0));
        let rel = Rel::Union { columns: [&columns[..], &marks].concat(), inputs }.aggregate(columns, calls);
        if is_all {
            let copies = Expr::call(if is_intersect { "least" } else { "-" }, vec![left, right])?;
            let (call, _) = self.set_call("generate_series", vec![Expr::bigint(1), copies])?;
            return Ok(Rel::Expand { input: Box::new(rel), calls: vec![call], ordinality: None });
        }
        let on_right =
            Expr::compare(if is_intersect { Comparison::Gt } else { Comparison::Eq }, right, Expr::bigint(0));
        Ok(rel.filter(Expr::and([Expr::compare(Comparison::Gt, left, Expr::bigint(0)), on_right])))
    }
}
