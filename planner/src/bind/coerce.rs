//! Changes of type. This is the one place where an unknown constant is read, and where a parameter gets its type.

use freshet_functions::{Coercion, coercion, common_type};
use freshet_types::{Base, ColumnType, Error, Numeric, Result, Type, Value, bail, error, text};

use super::Binder;
use super::constant::as_extreme_number;
use freshet_plan::Expr;

/// Whether `value` is within the range of the integer type `ty`.
pub(super) fn fits(value: i64, ty: Type) -> bool {
    match ty {
        Type::INT2 => i16::try_from(value).is_ok(),
        Type::INT4 => i32::try_from(value).is_ok(),
        Type::OID => u32::try_from(value).is_ok(),
        _ => ty == Type::INT8,
    }
}

pub(super) fn has_order(ty: Type) -> bool {
    !matches!(ty.base, Base::Json | Base::JsonPath | Base::Record | Base::Void)
}

/// `purpose` is "equality" or "ordering".
pub(super) fn require_operator(ty: Type, purpose: &str) -> Result<()> {
    if !has_order(ty) {
        bail!(UNDEFINED_FUNCTION, "could not identify an {purpose} operator for type {ty}");
    }
    Ok(())
}

pub(super) fn types_of(exprs: &[Expr]) -> Vec<Type> {
    exprs.iter().map(Expr::ty).collect()
}

impl Binder<'_> {
    /// A conversion that is already known to be allowed.
    pub(super) fn coerce(&mut self, expr: Expr, to: Type) -> Result<Expr> {
        if let (Some(written), Type::FLOAT4 | Type::FLOAT8) = (as_extreme_number(&expr), to) {
            return Ok(Expr::Literal(text::parse(to.into(), written, self.catalog.context())?, to));
        }
        Ok(match expr {
            _ if expr.ty() == to => expr,
            Expr::Literal(Value::Null, _) => Expr::null(to),
            Expr::Literal(Value::Text(written), Type::UNKNOWN) if to == Type::TEXT => {
                Expr::Literal(Value::Text(written), to)
            }
            Expr::Literal(Value::Text(written), Type::UNKNOWN) => {
                let value = text::parse(to.into(), &written, self.catalog.context())?;
                self.mentions.iter_mut().for_each(|all| all.readings.push((written.clone(), value.clone(), to)));
                Expr::Literal(value, to)
            }
            Expr::Literal(Value::Int(value), Type::INT4 | Type::INT8) if fits(value, to) => {
                Expr::Literal(Value::Int(value), to)
            }
            Expr::Literal(Value::Int(value), Type::INT4 | Type::INT8) if to == Type::NUMERIC => {
                Expr::Literal(Value::Numeric(Numeric::from(value)), to)
            }
            Expr::Literal(Value::Int(value), Type::INT4 | Type::INT8) if to == Type::FLOAT8 => {
                Expr::Literal(Value::Float(value as f64), to)
            }
            Expr::Parameter(index, Type::UNKNOWN) => {
                let known = *self.parameters[index].get_or_insert(to);
                if known != to && coercion(known, to) != Some(Coercion::Implicit) {
                    return Err(error!(AMBIGUOUS_PARAMETER, "inconsistent types deduced for parameter ${}", index + 1)
                        .with_detail(format!("{known} versus {to}")));
                }
                Expr::Parameter(index, known).cast(to)
            }
            _ => expr.cast(to),
        })
    }

    pub(super) fn coerce_each(&mut self, exprs: Vec<Expr>, types: &[Type]) -> Result<Vec<Expr>> {
        exprs.into_iter().zip(types).map(|(expr, &ty)| self.coerce(expr, ty)).collect()
    }

    pub(super) fn coerce_all(&mut self, exprs: Vec<Expr>, to: Type) -> Result<Vec<Expr>> {
        exprs.into_iter().map(|expr| self.coerce(expr, to)).collect()
    }

    /// Where nothing asks for a type, an unknown is text.
    pub(super) fn known(&mut self, expr: Expr) -> Result<Expr> {
        if expr.ty() == Type::UNKNOWN { self.coerce(expr, Type::TEXT) } else { Ok(expr) }
    }

    /// Gives the branches of a `construct` such as CASE their common type.
    pub(super) fn unify(&mut self, construct: &str, exprs: Vec<Expr>) -> Result<Vec<Expr>> {
        let ty = common_type(construct, &types_of(&exprs))?;
        self.coerce_all(exprs, ty)
    }

    /// The conversion on storing a value. `mismatch` makes the error for a type that cannot be stored.
    pub(super) fn assign(&mut self, expr: Expr, to: ColumnType, mismatch: impl FnOnce(Type) -> Error) -> Result<Expr> {
        match (expr, to.modifier) {
            (Expr::Literal(Value::Text(written), Type::UNKNOWN), 0..) => {
                Ok(Expr::Literal(text::parse(to, &written, self.catalog.context())?, to.ty))
            }
            (expr, _) if coercion(expr.ty(), to.ty).is_none_or(|least| least > Coercion::Assignment) => {
                Err(mismatch(expr.ty()))
            }
            (expr, ..0) | (expr @ Expr::Literal(Value::Null, _), _) => self.coerce(expr, to.ty),
            (expr, _) => self.converted(expr, to, false),
        }
    }

    /// What a clause such as WHERE or LIMIT asks of its argument.
    pub(super) fn argument_of(&mut self, construct: &str, expr: Expr, to: Type) -> Result<Expr> {
        self.assign(expr, to.into(), |from| {
            error!(DATATYPE_MISMATCH, "argument of {construct} must be type {to}, not type {from}")
        })
    }

    pub(super) fn cast(&mut self, expr: Expr, to: ColumnType) -> Result<Expr> {
        require_cast(expr.ty(), to.ty)?;
        match expr {
            _ if expr.ty() == Type::UNKNOWN && to.modifier < 0 => self.coerce(expr, to.ty),
            Expr::Literal(_, ty) | Expr::Parameter(_, ty) if to == ty.into() => Ok(expr),
            _ if to.ty == Type::UNKNOWN => Err(Error::unsupported("a cast to type unknown")),
            _ if to == expr.ty().into() && self.common_modifier([&expr]) < 0 => Ok(expr),
            _ => self.converted(expr, to, true),
        }
    }

    pub(super) fn try_cast(&mut self, expr: Expr, to: ColumnType) -> Result<Expr> {
        let input = Box::new(self.known(expr)?);
        require_cast(input.ty(), to.ty)?;
        Ok(Expr::TryCast { input, to })
    }

    fn converted(&mut self, expr: Expr, to: ColumnType, is_explicit: bool) -> Result<Expr> {
        let is_unread = expr.ty() == Type::UNKNOWN || as_extreme_number(&expr).is_some();
        let input = if is_unread { self.coerce(expr, to.ty)? } else { expr };
        Ok(Expr::Cast { input: Box::new(input), to, is_explicit })
    }
}

fn require_cast(from: Type, to: Type) -> Result<()> {
    if coercion(from, to).is_none() {
        bail!(CANNOT_COERCE, "cannot cast type {from} to {to}");
    }
    Ok(())
}
