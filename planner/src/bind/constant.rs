//! Constants, parameters, casts and array constructors.

use freshet_types::{ColumnType, Error, Numeric, Result, Type, Value, bail, error};
use sqlparser::ast;

use super::Binder;
use super::coerce::fits;
use crate::bound::Access;
use crate::catalog::{ResolvedType, WrittenType};
use crate::sql::{self, IntervalField, TypeName};
use freshet_plan::Expr;

/// The protocol counts parameters in 16 bits.
const MAX_PARAMETERS: usize = 65_535;

pub(super) fn text(value: impl Into<String>) -> Expr {
    Expr::Literal(Value::Text(value.into()), Type::TEXT)
}

pub(super) fn integer(value: i32) -> Expr {
    Expr::Literal(Value::Int(value.into()), Type::INT4)
}

/// A number has the first of `integer`, `bigint` and `numeric` that holds it.
pub(super) fn number(written: &str) -> Result<Expr> {
    Ok(match written.parse::<i64>() {
        Ok(value) => Expr::Literal(Value::Int(value), if fits(value, Type::INT4) { Type::INT4 } else { Type::INT8 }),
        Err(_) if written.parse().is_ok_and(is_beyond_numeric) => text(written).cast(Type::NUMERIC),
        Err(_) => Expr::Literal(Value::Numeric(Numeric::parse(written)?), Type::NUMERIC),
    })
}

/// Whether `numeric` could overflow on a number, or round away digits of it that a float would keep.
fn is_beyond_numeric(number: f64) -> bool {
    number != 0.0 && !(1e-20..1e38).contains(&number.abs())
}

/// Such a number stays as it was written until its use is known, so that a float can be read from it directly.
pub(super) fn as_extreme_number(expr: &Expr) -> Option<&str> {
    match expr {
        Expr::Cast { input, to, is_explicit: false } if to.ty == Type::NUMERIC => match &**input {
            Expr::Literal(Value::Text(written), Type::TEXT) => Some(written),
            _ => None,
        },
        _ => None,
    }
}

pub(super) fn without_parentheses(mut expr: &ast::Expr) -> &ast::Expr {
    while let ast::Expr::Nested(inner) = expr {
        expr = inner;
    }
    expr
}

pub(super) fn as_value(expr: &ast::Expr) -> Option<&ast::Value> {
    match without_parentheses(expr) {
        ast::Expr::Value(value) => Some(&value.value),
        _ => None,
    }
}

pub(super) fn as_string(expr: &ast::Expr) -> Option<&str> {
    match as_value(expr)? {
        ast::Value::SingleQuotedString(text) => Some(text),
        _ => None,
    }
}

/// The text of a number, with the minus sign that stands before it.
pub(super) fn as_number(expr: &ast::Expr) -> Option<String> {
    let (sign, digits) = match without_parentheses(expr) {
        ast::Expr::Prefixed { prefix, value } if prefix.value == "-" => ("-", &**value),
        other => ("", other),
    };
    match as_value(digits)? {
        ast::Value::Number(digits, _) => Some(format!("{sign}{digits}")),
        _ => None,
    }
}

pub(super) fn is_placeholder(expr: &ast::Expr, name: &str) -> bool {
    matches!(as_value(expr), Some(ast::Value::Placeholder(found)) if found == name)
}

/// Makes the text of `INTERVAL '5' MINUTE` say what the fields after it say.
fn with_fields(written: &str, (first, last): (IntervalField, IntervalField)) -> String {
    let written = written.trim();
    let tail = written.rsplit(' ').next().unwrap_or_default();
    let head = &written[..written.len() - tail.len()];
    match (tail.parse::<f64>(), first, last) {
        (Ok(number), IntervalField::Day, IntervalField::Hour)
            if number.is_finite() && head.trim().parse::<i64>().is_ok() =>
        {
            format!("{head}days {tail} hours")
        }
        (Ok(number), ..) if number.is_finite() => format!("{written} {}", last.name()),
        (_, IntervalField::Minute, IntervalField::Second) if tail.matches(':').count() == 1 => {
            let digits = tail.trim_start_matches(['-', '+']);
            format!("{head}{}0:{digits}", &tail[..tail.len() - digits.len()])
        }
        _ => written.to_owned(),
    }
}

impl<'a> Binder<'a> {
    pub(super) fn value(&mut self, value: &ast::ValueWithSpan) -> Result<Expr> {
        let bound = match &value.value {
            ast::Value::Number(digits, _) => number(digits),
            ast::Value::SingleQuotedString(text) => {
                self.mentions.iter_mut().for_each(|all| all.strings.push((sql::bytes(value.span), text.clone())));
                Ok(Expr::Literal(Value::Text(text.clone()), Type::UNKNOWN))
            }
            ast::Value::Boolean(value) => Ok(Expr::boolean(*value)),
            ast::Value::Null => Ok(Expr::null(Type::UNKNOWN)),
            ast::Value::Placeholder(name) if name.starts_with('$') => self.parameter(name),
            ast::Value::Placeholder(name) if name == "default" => {
                Err(error!(SYNTAX_ERROR, "DEFAULT is not allowed in this context"))
            }
            _ => Err(error!(SYNTAX_ERROR, "syntax error")),
        };
        bound.map_err(|error| error.at(sql::position(value.span).max(1)))
    }

    fn parameter(&mut self, name: &str) -> Result<Expr> {
        let most = if self.callers.is_empty() { MAX_PARAMETERS } else { self.parameters.len() };
        let Some(number) = name[1..].parse::<usize>().ok().filter(|number| (1..=most).contains(number)) else {
            bail!(UNDEFINED_PARAMETER, "there is no parameter {name}");
        };
        if self.parameters.len() < number {
            self.parameters.resize(number, None);
        }
        Ok(Expr::Parameter(number - 1, self.parameters[number - 1].unwrap_or(Type::UNKNOWN)))
    }

    /// The type that a placeholder stands for.
    pub(super) fn type_name(&self, placeholder: &ast::Expr) -> Result<TypeName> {
        self.written_type(placeholder).cloned()
    }

    pub(super) fn written_type(&self, placeholder: &ast::Expr) -> Result<&TypeName> {
        let found = match as_value(placeholder) {
            Some(ast::Value::Placeholder(name)) => name.strip_prefix('#').and_then(|index| index.parse::<usize>().ok()),
            _ => None,
        };
        found
            .and_then(|index| self.clauses.types.get(index))
            .ok_or_else(|| error!(SYNTAX_ERROR, "syntax error in a type name"))
    }

    pub(super) fn written_cast(&mut self, input: &'a ast::Expr, to: &ast::Expr) -> Result<Expr> {
        let named = self.type_name(to)?;
        let (fields, ResolvedType { ty: to, domain, .. }) = (named.fields, self.named_type(named)?);
        let bound = match (without_parentheses(input), to.ty.element(), fields.zip(as_string(input))) {
            (ast::Expr::Array(array), Some(element), _) if to.ty.is_array => self.array(&array.elem, Some(element))?,
            (.., Some((fields, written))) => Expr::Literal(Value::Text(with_fields(written, fields)), Type::UNKNOWN),
            // `numeric` holds 38 digits, and a float may be written with more.
            _ if matches!(to.ty, Type::FLOAT4 | Type::FLOAT8)
                && let Some(written) = as_number(input) =>
            {
                Expr::Literal(Value::Text(written), Type::UNKNOWN)
            }
            _ if matches!(to.ty, Type::TEXT | Type::VARCHAR) => self.expr_or_row_text(input)?,
            _ => self.expr(input)?,
        };
        let cast = self.cast(bound, to).map_err(|error| point_at_value(error, input))?;
        match fields {
            Some((_, last)) if last != IntervalField::Second => Expr::call("date_trunc", vec![text(last.name()), cast]),
            _ if let Some(domain) = domain => {
                if cast.has_subquery() {
                    return Err(Error::unsupported("a cast of a subquery to a domain").with_hint("Cast within it."));
                }
                domain.checked(&self.shared("a cast to a domain", cast)?)
            }
            _ => Ok(cast),
        }
    }

    pub(super) fn named_type(&mut self, TypeName { ty, name, .. }: TypeName) -> Result<ResolvedType> {
        let found = self.resolve(&WrittenType { ty, name: name.as_ref().map(|name| name.0.clone()) })?;
        found.id.zip(name).into_iter().for_each(|(id, (name, span))| self.mention_other(id, &name, span));
        Ok(found)
    }

    pub(super) fn resolve(&mut self, written: &WrittenType) -> Result<ResolvedType> {
        let found = written.resolve(self.catalog)?;
        found.id.into_iter().for_each(|id| self.record_use(id, Access::Usage, None));
        Ok(found)
    }

    /// `ARRAY[...]`, perhaps under a cast to an array of `element`.
    pub(super) fn array(&mut self, items: &'a [ast::Expr], element: Option<Type>) -> Result<Expr> {
        let items = self.exprs(items)?;
        if items.iter().any(|item| item.ty().is_array) {
            return Err(Error::unsupported("an array of more than one dimension"));
        }
        let items = match element {
            Some(to) => items.into_iter().map(|item| self.cast(item, ColumnType::from(to))).collect::<Result<_>>()?,
            None => self.unify("ARRAY", items)?,
        };
        let Some(element) = element.or(items.first().map(Expr::ty)) else {
            return Err(error!(INDETERMINATE_DATATYPE, "cannot determine type of empty array")
                .with_hint("Explicitly cast to the desired type, for example ARRAY[]::integer[]."));
        };
        let constant = |item: &Expr| if let Expr::Literal(value, _) = item { Some(value.clone()) } else { None };
        match items.iter().map(constant).collect() {
            Some(values) => Ok(Expr::Literal(Value::Array(values), element.array())),
            None => Expr::call("array_of", items),
        }
    }

    /// The value of an expression that a plan holds as a number, such as the size of a window.
    pub(super) fn evaluate(&self, expr: &Expr, what: &str) -> Result<Value> {
        if let Expr::Literal(value, _) = expr {
            return Ok(value.clone());
        }
        if !expr.columns().is_empty() {
            bail!(INVALID_COLUMN_REFERENCE, "{what} must not contain variables");
        }
        if !expr.is_constant() || expr.any(|part| matches!(part, Expr::Parameter(..))) {
            bail!(FEATURE_NOT_SUPPORTED, "{what} must be a constant");
        }
        freshet_plan::eval::constant(expr, &[], self.catalog.context())
    }
}

/// Points an error at `expr`, if that is a constant.
pub(super) fn point_at_value(error: Error, expr: &ast::Expr) -> Error {
    match expr {
        ast::Expr::Value(value) if error.position.is_none() => error.at(sql::position(value.span).max(1)),
        _ => error,
    }
}
