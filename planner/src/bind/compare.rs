//! Comparisons of scalars and of rows, BETWEEN and IN lists.
//!
//! Both sides of a comparison get one type. Where a constant can take the other side's type without loss, it does, so
//! that a column stays bare and its index can be used.

use freshet_functions::common_type;
use freshet_types::{Error, Result, Type, Value, bail, error};
use sqlparser::ast;

use super::Binder;
use super::coerce::{fits, has_order};
use super::constant::point_at_value;
use super::expr::not_if;
use freshet_plan::{Comparison, Expr};

const OPERATORS: [(&str, Comparison); 8] = [
    ("=", Comparison::Eq),
    ("<>", Comparison::NotEq),
    ("<", Comparison::Lt),
    ("<=", Comparison::LtEq),
    (">", Comparison::Gt),
    (">=", Comparison::GtEq),
    ("is distinct from", Comparison::IsDistinct),
    ("is not distinct from", Comparison::IsNotDistinct),
];

pub(super) fn comparison(operator: &str) -> Option<Comparison> {
    OPERATORS.iter().find(|(name, _)| *name == operator).map(|&(_, op)| op)
}

fn no_operator(left: Type, op: Comparison, right: Type) -> Error {
    let symbol = OPERATORS.iter().find(|&&(_, known)| known == op && op.is_strict()).map_or("=", |(symbol, _)| symbol);
    error!(UNDEFINED_FUNCTION, "operator does not exist: {left} {symbol} {right}")
        .with_hint("No operator matches the given name and argument types. You might need to add explicit type casts.")
}

/// The type in which PostgreSQL's operator for these two types compares.
pub(super) fn comparison_type(left: Type, op: Comparison, right: Type) -> Result<Type> {
    let either = |ty| left == ty || right == ty;
    let is_string = |ty| matches!(ty, Type::TEXT | Type::VARCHAR | Type::BPCHAR | Type::NAME | Type::CHAR);
    let common = match (left, right) {
        (Type::UNKNOWN, Type::UNKNOWN | Type::VARCHAR) | (Type::VARCHAR, Type::UNKNOWN) => Some(Type::TEXT),
        (Type::UNKNOWN, ty) | (ty, Type::UNKNOWN) => Some(ty),
        _ if left == right => Some(left),
        _ if left.is_array && right.is_array => None,
        _ if either(Type::BPCHAR) && either(Type::VARCHAR) => Some(Type::BPCHAR),
        _ if is_string(left) && is_string(right) => Some(Type::TEXT),
        (Type::TIME, Type::INTERVAL) | (Type::INTERVAL, Type::TIME) => Some(Type::INTERVAL),
        _ => common_type("", &[left, right]).ok().map(|common| match common {
            Type::FLOAT4 => Type::FLOAT8,
            Type::REGCLASS | Type::REGTYPE | Type::REGPROC | Type::REGNAMESPACE | Type::REGROLE => Type::OID,
            other => other,
        }),
    };
    common.filter(|&ty| has_order(ty)).ok_or_else(|| no_operator(left, op, right))
}

/// Whether `constant`, which is to be compared as `common`, gives the same answers as the narrower `ty`.
fn narrows(constant: &Expr, common: Type, ty: Type) -> bool {
    match (constant, common, ty) {
        (Expr::Literal(Value::Int(value), _), Type::INT4 | Type::INT8, Type::INT2 | Type::INT4) => fits(*value, ty),
        (Expr::Literal(..) | Expr::Parameter(..), Type::TEXT, Type::VARCHAR) => true,
        _ => false,
    }
}

impl<'a> Binder<'a> {
    pub(super) fn compare(&mut self, left: Expr, op: Comparison, right: Expr) -> Result<Expr> {
        let (left_type, right_type) = (left.ty(), right.ty());
        let common = comparison_type(left_type, op, right_type)?;
        let ty = if narrows(&right, common, left_type) {
            left_type
        } else if narrows(&left, common, right_type) {
            right_type
        } else {
            common
        };
        Ok(Expr::compare(op, self.comparand(left, common, ty)?, self.comparand(right, common, ty)?))
    }

    /// A parameter is reported with the type that PostgreSQL would give it.
    fn comparand(&mut self, expr: Expr, common: Type, ty: Type) -> Result<Expr> {
        let expr = if matches!(expr, Expr::Parameter(_, Type::UNKNOWN)) { self.coerce(expr, common)? } else { expr };
        self.coerce(expr, ty)
    }

    pub(super) fn written_comparison(
        &mut self,
        left: &'a ast::Expr,
        op: Comparison,
        right: &'a ast::Expr,
    ) -> Result<Expr> {
        match (self.row(left)?, right) {
            (Some(row), ast::Expr::Subquery(query)) => self.compare_with_row_subquery(row.values(), op, query),
            (Some(row), _) => match self.row(right)? {
                Some(other) => self.compare_whole_rows(row, op, other),
                None => Err(super::row::unsupported_row()),
            },
            (None, _) => {
                let (value, other) = (self.expr(left)?, self.expr(right)?);
                self.compare(value, op, other).map_err(|error| point_at_value(error, right))
            }
        }
    }

    /// A scalar is a row of one field.
    pub(super) fn compare_rows(&mut self, left: Vec<Expr>, op: Comparison, right: Vec<Expr>) -> Result<Expr> {
        use Comparison::{Eq, Gt, GtEq, IsDistinct, IsNotDistinct, Lt, LtEq, NotEq};
        if left.len() != right.len() {
            bail!(SYNTAX_ERROR, "unequal number of entries in row expressions");
        }
        let (last, mut terms, mut equal_so_far) = (left.len().saturating_sub(1), Vec::new(), Vec::new());
        for (index, (left, right)) in left.into_iter().zip(right).enumerate() {
            let strict = match op {
                Lt | LtEq => Lt,
                Gt | GtEq => Gt,
                Eq | NotEq | IsDistinct | IsNotDistinct => {
                    terms.push(self.compare(left, op, right)?);
                    continue;
                }
            };
            // The first field that differs decides.
            let mut term = equal_so_far.iter().map(|equal| self.copy_expr(equal)).collect::<Result<Vec<_>>>()?;
            if index < last {
                let (left, right) = (self.copy_expr(&left)?, self.copy_expr(&right)?);
                equal_so_far.push(self.compare(left, Eq, right)?);
            }
            term.push(self.compare(left, if index < last { strict } else { op }, right)?);
            terms.push(Expr::and(term));
        }
        Ok(if matches!(op, Eq | IsNotDistinct) { Expr::and(terms) } else { Expr::or(terms) })
    }

    pub(super) fn compare_copies(&mut self, left: &[Expr], op: Comparison, right: &[Expr]) -> Result<Expr> {
        let mut copy = |row: &[Expr]| row.iter().map(|field| self.copy_expr(field)).collect::<Result<Vec<_>>>();
        let (left, right) = (copy(left)?, copy(right)?);
        self.compare_rows(left, op, right)
    }

    pub(super) fn between(
        &mut self,
        input: &'a ast::Expr,
        is_negated: bool,
        low: &'a ast::Expr,
        high: &'a ast::Expr,
    ) -> Result<Expr> {
        let (low, is_symmetric) = match low {
            ast::Expr::Prefixed { prefix, value } if prefix.value == "symmetric" => (&**value, true),
            _ => (low, false),
        };
        let (input, low, high) = (self.operands(input)?, self.operands(low)?, self.operands(high)?);
        let mut within = |low: &[Expr], high: &[Expr]| -> Result<Expr> {
            let above = self.compare_copies(&input, Comparison::GtEq, low)?;
            Ok(Expr::and([above, self.compare_copies(&input, Comparison::LtEq, high)?]))
        };
        let forward = within(&low, &high)?;
        Ok(not_if(is_negated, if is_symmetric { Expr::or([forward, within(&high, &low)?]) } else { forward }))
    }

    pub(super) fn in_list(&mut self, input: &'a ast::Expr, list: &'a [ast::Expr]) -> Result<Expr> {
        let mut fields = match self.row(input)? {
            Some(row) => return self.row_in_list(input, &row, list),
            None => vec![self.expr(input)?],
        };
        let rows = match (&fields[..], list) {
            ([only], [_, _, ..]) => {
                let items = self.exprs(list)?;
                let types: Vec<_> = [only].into_iter().chain(&items).map(Expr::ty).collect();
                if let Some(common) = common_type("IN", &types).ok().filter(|&common| has_order(common)) {
                    let ty = if items.iter().all(|item| narrows(item, common, only.ty())) { only.ty() } else { common };
                    let input = Box::new(self.coerce(fields.remove(0), ty)?);
                    return Ok(Expr::InList { input, list: self.coerce_all(items, ty)? });
                }
                items.into_iter().map(|item| vec![item]).collect()
            }
            _ => list.iter().map(|item| self.operands(item)).collect::<Result<Vec<_>>>()?,
        };
        let tests = rows.iter().map(|row| self.compare_copies(&fields, Comparison::Eq, row));
        Ok(Expr::or(tests.collect::<Result<Vec<_>>>()?))
    }
}
