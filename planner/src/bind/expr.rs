//! Scalar expressions: which form is which, and the operators and conditionals among them.

use std::ops::Not;

use freshet_types::{Error, Result, Type, bail, error};
use sqlparser::ast::{self, AccessExpr, BinaryOperator, Subscript};

use super::constant::{as_number, as_string, integer, number, text, without_parentheses};
use super::scope::Clause;
use super::{Binder, at, coerce::types_of, compare::comparison, row};
use freshet_plan::{Comparison, Expr};

pub(super) fn not_if(is_negated: bool, expr: Expr) -> Expr {
    if is_negated { !expr } else { expr }
}

pub(super) fn operator_name(op: &BinaryOperator) -> &str {
    match op {
        BinaryOperator::Custom(name) => name.trim_start(),
        BinaryOperator::Eq => "=",
        BinaryOperator::Multiply => "*",
        _ => "",
    }
}

impl<'a> Binder<'a> {
    pub(super) fn exprs(&mut self, exprs: impl IntoIterator<Item = &'a ast::Expr>) -> Result<Vec<Expr>> {
        exprs.into_iter().map(|expr| self.expr(expr)).collect()
    }

    /// The result may be an unknown.
    pub(super) fn expr(&mut self, expr: &'a ast::Expr) -> Result<Expr> {
        use ast::Expr as Ast;
        match without_parentheses(expr) {
            Ast::Value(value) => self.value(value),
            Ast::Identifier(name) => self.column(std::slice::from_ref(name)),
            Ast::CompoundIdentifier(parts) => self.column(parts),
            Ast::CompoundFieldAccess { root, access_chain } => self.access(root, access_chain),
            chain @ Ast::BinaryOp { op: op @ (BinaryOperator::And | BinaryOperator::Or), .. } => {
                self.connective(chain, op)
            }
            Ast::BinaryOp { left, op, right } => self.binary(left, operator_name(op), right),
            Ast::UnaryOp { op: ast::UnaryOperator::Not, expr } => self.condition("NOT", expr).map(Expr::not),
            whole @ Ast::Prefixed { prefix, value } => self.prefixed(whole, &prefix.value, value).map_err(at(prefix)),
            Ast::IsNull(input) => self.null_test(input, false),
            Ast::IsNotNull(input) => self.null_test(input, true),
            Ast::IsTrue(input) => self.truth_test("IS TRUE", input, Comparison::IsNotDistinct, true),
            Ast::IsNotTrue(input) => self.truth_test("IS NOT TRUE", input, Comparison::IsDistinct, true),
            Ast::IsFalse(input) => self.truth_test("IS FALSE", input, Comparison::IsNotDistinct, false),
            Ast::IsNotFalse(input) => self.truth_test("IS NOT FALSE", input, Comparison::IsDistinct, false),
            Ast::IsUnknown(input) => self.condition("IS UNKNOWN", input).map(Expr::null_test),
            Ast::IsNotUnknown(input) => self.condition("IS NOT UNKNOWN", input).map(Expr::null_test).map(Expr::not),
            Ast::Between { expr, negated, low, high } => self.between(expr, *negated, low, high),
            Ast::InList { expr, list, negated } => self.in_list(expr, list).map(|test| not_if(*negated, test)),
            Ast::InSubquery { expr, subquery, negated } => {
                self.quantified_query(expr, "=", false, subquery).map(|test| not_if(*negated, test))
            }
            Ast::Exists { subquery, negated } => self.exists(subquery).map(|test| not_if(*negated, test)),
            Ast::Subquery(query) => self.scalar_subquery(query),
            Ast::Case { operand, conditions, else_result, case_token: _, end_token: _ } => {
                self.case(operand.as_deref(), conditions, else_result.as_deref())
            }
            Ast::Array(array) => self.array(&array.elem, None),
            Ast::Function(function) => self.call(function),
            Ast::Tuple(items) if items.is_empty() => bail!(SYNTAX_ERROR, "syntax error at or near \")\""),
            Ast::Tuple(_) | Ast::QualifiedWildcard(..) => Err(row::unsupported_row()),
            _ => Err(Error::unsupported("this kind of expression")),
        }
    }

    pub(super) fn known_expr(&mut self, expr: &'a ast::Expr) -> Result<Expr> {
        let bound = self.expr(expr)?;
        self.known(bound)
    }

    pub(super) fn condition(&mut self, construct: &str, expr: &'a ast::Expr) -> Result<Expr> {
        let bound = self.expr(expr)?;
        self.argument_of(construct, bound, Type::BOOL)
    }

    pub(super) fn where_clause(&mut self, condition: Option<&'a ast::Expr>) -> Result<Expr> {
        let Some(condition) = condition else { return Ok(Expr::TRUE) };
        self.in_clause(Clause::Plain("WHERE"), |this| this.condition("WHERE", condition))
    }

    /// A chain may be tens of thousands of terms long, so it is walked by a loop.
    fn connective(&mut self, mut chain: &'a ast::Expr, connective: &BinaryOperator) -> Result<Expr> {
        let mut terms = Vec::new();
        while let ast::Expr::BinaryOp { left, op, right } = chain
            && op == connective
        {
            terms.push(&**right);
            chain = left;
        }
        terms.push(chain);
        let is_and = *connective == BinaryOperator::And;
        let terms = terms.into_iter().rev().map(|term| self.condition(if is_and { "AND" } else { "OR" }, term));
        let terms = terms.collect::<Result<Vec<_>>>()?;
        Ok(if is_and { Expr::and(terms) } else { Expr::or(terms) })
    }

    fn prefixed(&mut self, whole: &ast::Expr, prefix: &str, operand: &'a ast::Expr) -> Result<Expr> {
        match (prefix, operand) {
            ("exists", ast::Expr::Subquery(query)) => self.exists(query),
            ("array", ast::Expr::Subquery(query)) => self.array_subquery(query),
            _ if prefix.starts_with(char::is_alphabetic) => bail!(SYNTAX_ERROR, "syntax error at or near \"{prefix}\""),
            _ if let Some(written) = as_number(whole) => number(&written),
            _ => {
                let operand = self.expr(operand)?;
                self.apply(prefix, vec![operand])
            }
        }
    }

    fn binary(&mut self, left: &'a ast::Expr, op: &str, right: &'a ast::Expr) -> Result<Expr> {
        match (op, right) {
            ("::", _) => self.written_cast(left, right),
            (_, ast::Expr::Prefixed { prefix, value }) if matches!(prefix.value.as_str(), "any" | "all") => {
                self.quantified(left, op, prefix.value == "all", value)
            }
            (_, ast::Expr::BinaryOp { left: pattern, op: inner, right: escape })
                if operator_name(inner) == "escape" =>
            {
                self.escaped_pattern(left, op, [pattern, escape])
            }
            ("overlaps", _) => self.overlaps(left, right),
            _ if let Some(op) = comparison(op) => self.written_comparison(left, op, right),
            _ => {
                let (left, right) = (self.expr(left)?, self.expr(right)?);
                self.operator(left, op, right)
            }
        }
    }

    /// Any infix operator between two scalars.
    pub(super) fn operator(&mut self, left: Expr, op: &str, right: Expr) -> Result<Expr> {
        match op {
            _ if let Some(op) = comparison(op) => self.compare(left, op, right),
            "not like" | "not ilike" | "not similar to" => {
                self.operator(left, &op["not ".len()..], right).map(Expr::not)
            }
            "!~" | "!~*" | "!~~" | "!~~*" => self.apply(&op[1..], vec![left, right]).map(Expr::not),
            "like" => self.apply("~~", vec![left, right]),
            "ilike" => self.apply("~~*", vec![left, right]),
            "similar to" => {
                let pattern = self.apply("similar_to_escape", vec![right])?;
                self.apply("~", vec![left, pattern])
            }
            "@>" | "<@" | "&&" if left.ty().is_array && right.ty().is_array && left.ty() != right.ty() => {
                bail!(UNDEFINED_FUNCTION, "operator does not exist: {} {op} {}", left.ty(), right.ty())
            }
            "at time zone" if left.ty() == Type::TIME => Err(Error::unsupported("type time with time zone")),
            "at time zone" => self.apply("timezone", vec![right, left]),
            _ if op.starts_with(char::is_alphabetic) => bail!(SYNTAX_ERROR, "syntax error at or near \"{op}\""),
            _ => self.apply(op, vec![left, right]),
        }
    }

    fn escaped_pattern(&mut self, input: &'a ast::Expr, op: &str, pattern: [&'a ast::Expr; 2]) -> Result<Expr> {
        let (escaper, operator) = match op.trim_start_matches("not ") {
            "like" => ("like_escape", "~~"),
            "ilike" => ("like_escape", "~~*"),
            "similar to" => ("similar_to_escape", "~"),
            _ => bail!(SYNTAX_ERROR, "syntax error at or near \"escape\""),
        };
        let (input, pattern) = (self.expr(input)?, self.exprs(pattern)?);
        let pattern = self.apply(escaper, pattern)?;
        Ok(not_if(op.starts_with("not "), self.apply(operator, vec![input, pattern])?))
    }

    fn overlaps(&mut self, left: &'a ast::Expr, right: &'a ast::Expr) -> Result<Expr> {
        let (left, right) = (self.operands(left)?, self.operands(right)?);
        if left.len() != 2 || right.len() != 2 {
            bail!(SYNTAX_ERROR, "wrong number of parameters on a side of OVERLAPS expression");
        }
        self.apply("overlaps", left.into_iter().chain(right).collect())
    }

    /// Calls the function or operator that these arguments choose.
    pub(super) fn apply(&mut self, name: &str, args: Vec<Expr>) -> Result<Expr> {
        let resolved = freshet_functions::resolve(name, &types_of(&args))?;
        Ok(Expr::Call {
            function: resolved.function,
            args: self.coerce_each(args, &resolved.args)?,
            ty: resolved.result,
        })
    }

    /// A row is NULL if all its fields are, and NOT NULL if none is.
    fn null_test(&mut self, input: &'a ast::Expr, is_negated: bool) -> Result<Expr> {
        let mut tests = Vec::new();
        for field in self.operands(input)? {
            // As in `$1 IS NULL OR id = $1`: the test asks for no type.
            let is_untyped = matches!(field, Expr::Parameter(_, Type::UNKNOWN));
            self.has_untyped_parameter |= is_untyped;
            let field = if is_untyped { field } else { self.known(field)? };
            tests.push(not_if(is_negated, field.null_test()));
        }
        Ok(Expr::and(tests))
    }

    fn truth_test(&mut self, construct: &str, input: &'a ast::Expr, op: Comparison, value: bool) -> Result<Expr> {
        Ok(Expr::compare(op, self.condition(construct, input)?, Expr::boolean(value)))
    }

    /// Makes `expr` safe to read more than once for a row.
    pub(super) fn shared(&mut self, construct: &str, expr: Expr) -> Result<Expr> {
        if !expr.is_volatile() && !expr.has_volatile_subquery() {
            return Ok(expr);
        }
        if !matches!(self.level.clause, Clause::Select | Clause::Set | Clause::Row) {
            let place = self.level.clause.name();
            return Err(Error::unsupported(format_args!("{construct} over a volatile function in {place}")));
        }
        let column = self.ids.column(expr.ty());
        self.level.shared.push((column, expr));
        Ok(column.into())
    }

    fn case(
        &mut self,
        operand: Option<&'a ast::Expr>,
        arms: &'a [ast::CaseWhen],
        otherwise: Option<&'a ast::Expr>,
    ) -> Result<Expr> {
        let sets = self.level.sets.len();
        let subject =
            operand.map(|operand| self.known_expr(operand).and_then(|bound| self.shared("CASE", bound))).transpose()?;
        let (mut conditions, mut results) = (Vec::new(), Vec::new());
        for arm in arms {
            conditions.push(match &subject {
                Some(subject) => {
                    let (subject, value) = (self.copy_expr(subject)?, self.expr(&arm.condition)?);
                    self.compare(subject, Comparison::Eq, value)?
                }
                None => self.condition("CASE/WHEN", &arm.condition)?,
            });
            results.push(match operand.and_then(|operand| self.relation_kind(operand, arm)) {
                Some(kind) => kind,
                None => self.expr(&arm.result)?,
            });
        }
        // ELSE comes first in choosing the type.
        results.insert(0, otherwise.map_or(Ok(Expr::null(Type::UNKNOWN)), |result| self.expr(result))?);
        self.refuse_sets_since(sets, "CASE")?;
        let mut results = self.unify("CASE", results)?;
        let otherwise = Box::new(results.remove(0));
        Ok(Expr::Case { branches: conditions.into_iter().zip(results).collect(), otherwise })
    }

    /// To clients a stream is a table. psql's `\dt` names the kind by `CASE c.relkind WHEN 'r' THEN 'table'`, and that
    /// arm is made to say which it is.
    fn relation_kind(&mut self, operand: &ast::Expr, arm: &ast::CaseWhen) -> Option<Expr> {
        let ast::Expr::CompoundIdentifier(parts) = operand else { return None };
        let [table, column] = &parts[..] else { return None };
        if column.value != "relkind" || (as_string(&arm.condition)?, as_string(&arm.result)?) != ("r", "table") {
            return None;
        }
        let relation = &self.item(&parts[..1]).ok()?.source.as_ref()?.relation;
        if (relation.schema.as_str(), relation.name.as_str()) != ("pg_catalog", "pg_class") {
            return None;
        }
        let oid = self.column(&[table.clone(), ast::Ident::new("oid")]).ok()?;
        self.apply("freshet_relation_kind", vec![oid]).ok()
    }

    fn access(&mut self, root: &'a ast::Expr, chain: &'a [AccessExpr]) -> Result<Expr> {
        let (mut value, subscripts) = match chain {
            [AccessExpr::Dot(ast::Expr::Identifier(name)), rest @ ..] => {
                (self.row_field(root, name).map_err(at(name))?, rest)
            }
            _ => (self.expr(root)?, chain),
        };
        if subscripts.len() > 1 && value.ty() != Type::JSONB {
            return Err(Error::unsupported("more than one subscript"));
        }
        for (depth, step) in subscripts.iter().enumerate() {
            let AccessExpr::Subscript(subscript) = step else { return Err(Error::unsupported("a field of a field")) };
            if depth > u8::MAX.into() {
                return Err(crate::sql::too_complex());
            }
            value = self.subscript(value, subscript)?;
        }
        Ok(value)
    }

    fn subscript(&mut self, value: Expr, subscript: &'a Subscript) -> Result<Expr> {
        let ty = value.ty();
        match subscript {
            Subscript::Index { index } if ty == Type::JSONB => {
                let key = self.known_expr(index)?;
                let path = Expr::call("array_of", vec![key.cast(Type::TEXT)])?;
                self.apply("#>", vec![value, path])
            }
            // The catalog's names are tested for their first letter in this way.
            Subscript::Index { index } if ty == Type::NAME => {
                let from = Expr::call("+", vec![self.index(Some(index), 0)?, integer(1)])?;
                let letter = self.apply("substr", vec![value, from, integer(1)])?;
                Ok(Expr::Coalesce(vec![letter, text("")]).cast(Type::CHAR))
            }
            _ if ty.element().is_none() => {
                bail!(DATATYPE_MISMATCH, "cannot subscript type {ty} because it does not support subscripting")
            }
            Subscript::Index { index } => {
                let index = self.index(Some(index), 0)?;
                self.apply("array_subscript", vec![value, index])
            }
            Subscript::Slice { lower_bound, upper_bound, stride } => {
                super::refuse_syntax(stride.is_some(), ":")?;
                let (from, to) = (self.index(lower_bound.as_ref(), 0)?, self.index(upper_bound.as_ref(), i32::MAX)?);
                self.apply("array_slice", vec![value, from, to])
            }
        }
    }

    fn index(&mut self, index: Option<&'a ast::Expr>, default: i32) -> Result<Expr> {
        let index = index.map_or(Ok(integer(default)), |index| self.expr(index))?;
        self.assign(index, Type::INT4.into(), |_| error!(DATATYPE_MISMATCH, "array subscript must have type integer"))
    }
}
