//! From our expressions to DataFusion's. Lowering never raises an error that belongs to evaluation.

use std::cell::{Cell, OnceCell};
use std::sync::{Arc, OnceLock};

use arrow::datatypes::DataType;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{self, BinaryExpr, CaseExpr, InListExpr, IsNullExpr, Literal, NotExpr};
use freshet_types::{Context, Error, Result, Type, Value, key, schema_of};

use super::node::{Node, Operation, Physical, scalar};
use super::{constant, from_datafusion, parameter};
use crate::tree::{Column, Comparison, Expr};

/// `expr` for DataFusion to run over batches whose columns are `input`, by position.
pub(super) fn physical(
    expr: &Expr,
    input: &[Column],
    parameters: &[Value],
    context: &Context,
) -> Result<Arc<dyn PhysicalExpr>> {
    Lowering { input, parameters, context, shared_context: OnceCell::new(), is_in_constant: Cell::new(false) }
        .operand(expr)
}

/// Values whose order and equality in Arrow are those that SQL gives to `expr`, which is of type `ty`.
fn comparable(expr: Arc<dyn PhysicalExpr>, ty: Type) -> Arc<dyn PhysicalExpr> {
    if ty.compares_natively() { expr } else { Node::physical(Operation::Key(ty), vec![expr], key::array_type(ty)) }
}

fn literal(value: &Value, ty: Type) -> Result<Physical> {
    Ok(Arc::new(Literal::new(scalar(&value.to_array(ty, 1)?)?)))
}

fn operator(op: Comparison) -> Operator {
    match op {
        Comparison::Eq => Operator::Eq,
        Comparison::NotEq => Operator::NotEq,
        Comparison::Lt => Operator::Lt,
        Comparison::LtEq => Operator::LtEq,
        Comparison::Gt => Operator::Gt,
        Comparison::GtEq => Operator::GtEq,
        Comparison::IsDistinct => Operator::IsDistinctFrom,
        Comparison::IsNotDistinct => Operator::IsNotDistinctFrom,
    }
}

fn is_cheap(expr: &Expr) -> bool {
    !expr.any(|part| match part {
        Expr::Call { .. } | Expr::Cast { .. } | Expr::TryCast { .. } | Expr::CompareArray { .. } => true,
        Expr::Compare { left: input, .. } | Expr::InList { input, .. } => !input.ty().compares_natively(),
        _ => false,
    })
}

struct Lowering<'a> {
    input: &'a [Column],
    parameters: &'a [Value],
    context: &'a Context,
    shared_context: OnceCell<Arc<Context>>,
    is_in_constant: Cell<bool>,
}

impl Lowering<'_> {
    fn context(&self) -> Arc<Context> {
        Arc::clone(self.shared_context.get_or_init(|| Arc::new(self.context.clone())))
    }

    /// Lowers an expression, so that it is evaluated only once if it is constant.
    fn operand(&self, expr: &Expr) -> Result<Physical> {
        let is_leaf = matches!(expr, Expr::Column(_) | Expr::Literal(..) | Expr::Parameter(..));
        if is_leaf || self.is_in_constant.get() || !expr.is_constant() {
            return self.lower(expr);
        }
        self.is_in_constant.set(true);
        let lowered = self.lower(expr);
        self.is_in_constant.set(false);
        Ok(Node::physical(Operation::Once(OnceLock::new()), vec![lowered?], expr.ty().arrow()))
    }

    fn key(&self, expr: &Expr) -> Result<Physical> {
        Ok(comparable(self.operand(expr)?, expr.ty()))
    }

    fn node<'e>(
        &self,
        operation: Operation,
        operands: impl IntoIterator<Item = &'e Expr>,
        ty: Type,
    ) -> Result<Physical> {
        let operands = operands.into_iter().map(|operand| self.operand(operand)).collect::<Result<_>>()?;
        Ok(Node::physical(operation, operands, ty.arrow()))
    }

    fn lower(&self, expr: &Expr) -> Result<Physical> {
        match expr {
            Expr::Column(column) => match self.input.iter().position(|input| input.id == column.id) {
                Some(position) => Ok(Arc::new(expressions::Column::new("", position))),
                None => Err(Error::internal(format_args!("{column:?} is not in an expression's input"))),
            },
            Expr::Literal(value, ty) => literal(value, *ty),
            Expr::Parameter(index, ty) => literal(parameter(*index, self.parameters)?, *ty),
            Expr::Call { function, args, ty } => {
                let types = args.iter().map(Expr::ty).collect();
                self.node(
                    Operation::Call { function: *function, args: types, result: *ty, context: self.context() },
                    args,
                    *ty,
                )
            }
            Expr::Cast { input, to, is_explicit } => {
                let cast =
                    Operation::Cast { from: input.ty(), to: *to, is_explicit: *is_explicit, context: self.context() };
                self.node(cast, [&**input], to.ty)
            }
            Expr::TryCast { input, to } => {
                self.node(Operation::TryCast { from: input.ty(), to: *to, context: self.context() }, [&**input], to.ty)
            }
            Expr::Compare { op, left, right } if left.ty() == Type::NUMERIC && op.is_strict() => {
                self.node(Operation::CompareNumeric(*op), [&**left, &**right], Type::BOOL)
            }
            // A `jsonb` has one text, but for how its numbers are written.
            Expr::Compare { op, left, right }
                if left.ty() == Type::JSONB
                    && matches!(
                        op,
                        Comparison::Eq | Comparison::NotEq | Comparison::IsDistinct | Comparison::IsNotDistinct
                    )
                    && [left, right].into_iter().any(|operand| self.has_no_digit(operand)) =>
            {
                Ok(Arc::new(BinaryExpr::new(self.operand(left)?, operator(*op), self.operand(right)?)))
            }
            Expr::Compare { op, left, right } => {
                Ok(Arc::new(BinaryExpr::new(self.key(left)?, operator(*op), self.key(right)?)))
            }
            Expr::CompareArray { op, is_all, left, array } => {
                if matches!((op, is_all), (Comparison::Eq, false) | (Comparison::NotEq, true))
                    && let Some(Value::Array(values)) = self.known(array)
                    && !values.is_empty()
                {
                    return self.in_set(left, &values, *is_all);
                }
                let operation = Operation::CompareArray { op: *op, is_all: *is_all, element: left.ty() };
                self.node(operation, [&**left, &**array], Type::BOOL)
            }
            Expr::InList { input, list } => self.in_list(input, list),
            Expr::And(terms) => self.connective(false, terms),
            Expr::Or(terms) => self.connective(true, terms),
            Expr::Not(input) => Ok(Arc::new(NotExpr::new(self.operand(input)?))),
            Expr::IsNull(input) => Ok(Arc::new(IsNullExpr::new(self.operand(input)?))),
            Expr::Case { branches, otherwise } if branches.is_empty() => self.lower(otherwise),
            Expr::Case { branches, otherwise } => {
                let branch = |(condition, result): &(Expr, Expr)| Ok((self.operand(condition)?, self.operand(result)?));
                let branches = branches.iter().map(branch).collect::<Result<_>>()?;
                Ok(Arc::new(
                    CaseExpr::try_new(None, branches, Some(self.operand(otherwise)?)).map_err(from_datafusion)?,
                ))
            }
            Expr::Coalesce(args) => {
                self.node(Operation::Coalesce { is_cheap: args.iter().map(is_cheap).collect() }, args, expr.ty())
            }
            Expr::Subquery(_) => Err(Error::unsupported("a subquery in this place")),
        }
    }

    fn connective(&self, decided_by: bool, terms: &[Expr]) -> Result<Physical> {
        if terms.is_empty() {
            return literal(&Value::Bool(!decided_by), Type::BOOL);
        }
        self.node(
            Operation::Connective { decided_by, is_cheap: terms.iter().map(is_cheap).collect() },
            terms,
            Type::BOOL,
        )
    }

    /// The value of a constant, unless it fails: then it must fail only once a row reaches it.
    fn known(&self, expr: &Expr) -> Option<Value> {
        expr.is_constant().then(|| constant(expr, self.parameters, self.context).ok()).flatten()
    }

    fn has_no_digit(&self, expr: &Expr) -> bool {
        matches!(self.known(expr), Some(Value::Text(text)) if !text.bytes().any(|byte| byte.is_ascii_digit()))
    }

    fn input_types(&self) -> impl Iterator<Item = DataType> {
        self.input.iter().map(|column| column.ty.arrow())
    }

    fn in_list(&self, input: &Expr, list: &[Expr]) -> Result<Physical> {
        if list.is_empty() {
            return literal(&Value::Bool(false), Type::BOOL);
        }
        if let Some(values) = list.iter().map(|item| self.known(item)).collect::<Option<Vec<_>>>() {
            return self.in_set(input, &values, false);
        }
        let list = list.iter().map(|item| self.key(item)).collect::<Result<_>>()?;
        expressions::in_list(self.key(input)?, list, &false, &schema_of(self.input_types())).map_err(from_datafusion)
    }

    fn in_set(&self, input: &Expr, values: &[Value], is_negated: bool) -> Result<Physical> {
        let keys = key::to_array(input.ty(), &Value::array_of(input.ty(), values)?)?;
        let test = InListExpr::try_new_from_array(self.key(input)?, keys, is_negated, &schema_of(self.input_types()));
        Ok(Arc::new(test.map_err(from_datafusion)?))
    }
}
