//! Calls: which kind of function a name means, and those that are syntax rather than functions.

use freshet_functions::aggregate::is_aggregate;
use freshet_functions::over::is_over_function;
use freshet_functions::{candidates, coercion, is_set_function};
use freshet_types::{ColumnType, Error, Result, SqlState, Type, Value, bail};
use sqlparser::ast::{self, FunctionArg, FunctionArgExpr, FunctionArgumentClause, FunctionArguments};

use super::constant::{as_number, integer};
use super::row::{Row, idents, unsupported_row};
use super::{Binder, at, qualified, refuse_syntax};
use crate::catalog::{Name, ResolvedType};
use crate::sql::named_type;
use freshet_plan::{Comparison, Expr};

const MAX_ARGUMENTS: usize = 100;

/// A call as it was written.
#[derive(Clone)]
pub(super) struct Call<'a> {
    pub(super) name: &'a str,
    /// As it was written.
    pub(super) full: Name,
    pub(super) start: &'a ast::Ident,
    pub(super) args: Vec<&'a FunctionArgExpr>,
    /// For the last of `args`, which were given as `name => value`.
    pub(super) names: Vec<&'a str>,
    pub(super) is_star: bool,
    pub(super) is_distinct: bool,
    pub(super) order: &'a [ast::OrderByExpr],
    pub(super) within_group: &'a [ast::OrderByExpr],
    pub(super) filter: Option<&'a ast::Expr>,
    pub(super) over: Option<&'a ast::WindowType>,
}

impl<'a> Call<'a> {
    pub(super) fn new(function: &'a ast::Function) -> Result<Self> {
        let ast::Function {
            name,
            uses_odbc_syntax: _,
            parameters: _,
            args,
            filter,
            null_treatment,
            over,
            within_group,
        } = function;
        refuse_syntax(null_treatment.is_some(), "NULLS")?;
        let FunctionArguments::List(ast::FunctionArgumentList { duplicate_treatment, args, clauses }) = args else {
            return Err(Error::unsupported("this form of call"));
        };
        let order = match &clauses[..] {
            [] => &[][..],
            [FunctionArgumentClause::OrderBy(order)] => order,
            _ => bail!(SYNTAX_ERROR, "syntax error in the arguments of {name}"),
        };
        let is_distinct = *duplicate_treatment == Some(ast::DuplicateTreatment::Distinct);
        let (filter, over) = (filter.as_deref(), over.as_ref());
        Ok(Self { is_distinct, order, within_group, filter, over, ..Self::plain(name, args)? })
    }

    pub(super) fn plain(name: &'a ast::ObjectName, written: &'a [FunctionArg]) -> Result<Self> {
        let (full, start, last) = qualified(name)?;
        let (mut args, mut names) = (Vec::new(), Vec::new());
        for arg in written {
            match arg {
                FunctionArg::Unnamed(arg) if names.is_empty() => args.push(arg),
                FunctionArg::Named { name, arg, operator: _ } => {
                    args.push(arg);
                    names.push(name.value.as_str());
                }
                _ => bail!(SYNTAX_ERROR, "positional argument cannot follow named argument"),
            }
        }
        let is_star = matches!(args[..], [FunctionArgExpr::Wildcard]);
        if is_star {
            args.clear();
        }
        let name = last.value.as_str();
        Ok(Self {
            name,
            full,
            start,
            args,
            names,
            is_star,
            is_distinct: false,
            order: &[],
            within_group: &[],
            filter: None,
            over: None,
        })
    }

    /// Refuses what only an aggregate may have.
    pub(super) fn require_plain(&self) -> Result<()> {
        let name = self.name;
        let clauses = [
            (self.is_star, "(*)"),
            (self.is_distinct, "DISTINCT"),
            (!self.within_group.is_empty(), "WITHIN GROUP"),
            (!self.order.is_empty(), "ORDER BY"),
            (self.filter.is_some(), "FILTER"),
        ];
        if let Some((_, clause)) = clauses.into_iter().find(|clause| clause.0) {
            let prefix = if self.is_star { name } else { "" };
            bail!(WRONG_OBJECT_TYPE, "{prefix}{clause} specified, but {name} is not an aggregate function");
        }
        if self.over.is_some() {
            bail!(WRONG_OBJECT_TYPE, "OVER specified, but {name} is not a window function nor an aggregate function");
        }
        Ok(())
    }

    /// The arguments, none of which may be `table.*`.
    pub(super) fn exprs(&self) -> Result<Vec<&'a ast::Expr>> {
        let expr = |&arg: &&'a FunctionArgExpr| {
            if let FunctionArgExpr::Expr(expr) = arg { Ok(expr) } else { Err(unsupported_row()) }
        };
        self.args.iter().map(expr).collect()
    }
}

impl<'a> Binder<'a> {
    pub(super) fn call(&mut self, function: &'a ast::Function) -> Result<Expr> {
        let call = Call::new(function)?;
        self.dispatch(&call).map_err(at(call.start))
    }

    pub(super) fn dispatch(&mut self, call: &Call<'a>) -> Result<Expr> {
        let name = call.name;
        if let Some(bound) = self.routine_call(call)? {
            Ok(bound)
        } else if let Some(bound) = self.streaming_call(call)? {
            Ok(bound)
        } else if is_over_function(name) && !call.within_group.is_empty() {
            Err(Error::unsupported(format_args!("{name} WITHIN GROUP")))
        } else if is_over_function(name) || (is_aggregate(name) && call.over.is_some()) {
            self.over_call(call)
        } else if is_aggregate(name) {
            self.aggregate_call(call)
        } else if is_set_function(name) {
            self.set_function_in_expression(call)
        } else {
            call.require_plain()?;
            self.scalar_call(call)
        }
    }

    fn scalar_call(&mut self, call: &Call<'a>) -> Result<Expr> {
        match call.name {
            "cast" | "try_cast" => {
                let [input, to] = call.exprs()?[..] else { bail!(SYNTAX_ERROR, "syntax error at or near \")\"") };
                if call.name == "cast" {
                    return self.written_cast(input, to);
                }
                let (input, to) = (self.expr(input)?, self.type_name(to)?);
                if to.fields.is_some() {
                    return Err(Error::unsupported("try_cast to an interval type with fields"));
                }
                match self.named_type(to)? {
                    ResolvedType { domain: None, ty, .. } => self.try_cast(input, ty),
                    _ => Err(Error::unsupported("try_cast to a domain")),
                }
            }
            "grouping" => self.grouping_call(call),
            "row" => Err(unsupported_row()),
            "current_time" => Err(Error::unsupported("type time with time zone").with_hint("Use localtime.")),
            "current_timestamp" | "localtimestamp" | "localtime" => self.clock(call),
            "make_interval" => self.make_interval(call),
            name => {
                let sets = self.level.sets.len();
                let args = self.arguments(call)?;
                if name == "coalesce" {
                    self.refuse_sets_since(sets, "COALESCE")?;
                }
                self.named_function(name, args)
            }
        }
    }

    pub(super) fn named_function(&mut self, name: &str, mut args: Vec<Expr>) -> Result<Expr> {
        match (name, args.len()) {
            ("coalesce" | "greatest" | "least", 0) | ("nullif", 0 | 1 | 3..) => {
                bail!(SYNTAX_ERROR, "syntax error at or near \")\"")
            }
            ("coalesce", _) => Ok(Expr::Coalesce(self.unify("COALESCE", args)?)),
            ("greatest" | "least", _) => {
                let args = self.unify(&name.to_uppercase(), args)?;
                self.apply(name, args)
            }
            ("nullif", _) => {
                let (other, value) = (args.remove(1), self.shared("NULLIF", args.remove(0))?);
                self.null_if(value, other)
            }
            (_, count) if count > MAX_ARGUMENTS => {
                bail!(TOO_MANY_ARGUMENTS, "cannot pass more than {MAX_ARGUMENTS} arguments to a function")
            }
            ("pg_typeof", 1) => Ok(Expr::Literal(Value::Int(args[0].ty().oid().into()), Type::REGTYPE)),
            ("row_to_json", 1) if args[0].ty() == Type::JSON => Ok(args.remove(0)),
            ("row_to_json", 2) => Err(Error::unsupported("row_to_json with line feeds")),
            ("current_catalog", 0) => self.apply("current_database", args),
            ("user" | "current_role", 0) => self.apply("current_user", args),
            // A type's name converts to it, unless a function of that name takes the argument.
            (_, 1) if let Some(to) = named_type(name).filter(|&to| coercion(args[0].ty(), to).is_some()) => {
                let is_function =
                    !candidates(name).is_empty() && freshet_functions::resolve(name, &[args[0].ty()]).is_ok();
                if is_function { self.apply(name, args) } else { self.cast(args.remove(0), to.into()) }
            }
            _ => self.apply(name, args),
        }
    }

    /// Its type is the one that `=` takes on the left.
    fn null_if(&mut self, value: Expr, other: Expr) -> Result<Expr> {
        let common = super::compare::comparison_type(value.ty(), Comparison::Eq, other.ty())?;
        let has_mixed_operator = matches!(
            (value.ty(), common),
            (Type::INT2 | Type::INT4, Type::INT4 | Type::INT8) | (Type::FLOAT4, _) | (Type::DATE | Type::TIMESTAMP, _)
        );
        let value = if has_mixed_operator { value } else { self.coerce(value, common)? };
        let copy = self.copy_expr(&value)?;
        Ok(Expr::when(self.compare(copy, Comparison::Eq, other)?, Expr::null(value.ty()), value))
    }

    fn clock(&mut self, call: &Call<'a>) -> Result<Expr> {
        let now = self.apply(if call.name == "current_timestamp" { "now" } else { call.name }, Vec::new())?;
        match call.exprs()?[..] {
            [] => Ok(now),
            [digits] if let Some(digits) = as_number(digits).and_then(|digits| digits.parse::<u32>().ok()) => {
                let to = ColumnType::with_fraction_digits(now.ty(), digits.min(6) as u8);
                self.cast(now, to)
            }
            _ => bail!(SYNTAX_ERROR, "the precision of {} must be an integer constant", call.name),
        }
    }

    /// The one function that is commonly called with named arguments.
    fn make_interval(&mut self, call: &Call<'a>) -> Result<Expr> {
        const NAMES: [&str; 7] = ["years", "months", "weeks", "days", "hours", "mins", "secs"];
        let positional = call.args.len() - call.names.len();
        let mut args = NAMES.map(|_| None);
        for (index, arg) in call.exprs()?.into_iter().enumerate() {
            let place = match index.checked_sub(positional) {
                Some(named) => NAMES.iter().position(|name| *name == call.names[named]),
                None => Some(index),
            };
            let Some(place @ None) = place.and_then(|place| args.get_mut(place)) else {
                return Err(Error::new(SqlState::UNDEFINED_FUNCTION, "function make_interval has no such arguments"));
            };
            *place = Some(self.expr(arg)?);
        }
        self.apply(call.name, args.into_iter().map(|arg| arg.unwrap_or(integer(0))).collect())
    }

    /// Rows are converted for the functions that can take one.
    pub(super) fn arguments(&mut self, call: &Call<'a>) -> Result<Vec<Expr>> {
        if !call.names.is_empty() {
            return Err(Error::unsupported("a named argument"));
        }
        let takes_json =
            call.name.contains("json") && ["to_", "_agg", "_build_"].iter().any(|part| call.name.contains(part));
        let takes_row = takes_json || matches!(call.name, "count" | "concat" | "concat_ws" | "format");
        let mut args = Vec::new();
        for &arg in &call.args {
            let row: Row = match arg {
                FunctionArgExpr::QualifiedWildcard(name) if takes_row => self.whole_row(&idents(name))?,
                FunctionArgExpr::Expr(expr) if takes_row && let Some(row) = self.nested_row(expr)? => row,
                FunctionArgExpr::Expr(expr) => {
                    args.push(self.expr(expr)?);
                    continue;
                }
                FunctionArgExpr::QualifiedWildcard(_) => return Err(unsupported_row()),
                _ => bail!(SYNTAX_ERROR, "syntax error at or near \"*\""),
            };
            args.push(match call.name {
                _ if takes_json => self.row_json(row)?,
                "count" if !call.is_distinct => Self::row_presence(&row),
                _ => self.row_text(row)?,
            });
        }
        if let Some(Expr::Literal(_, Type::UNKNOWN)) = args.first() {
            refuse_untyped(call.name)?;
        }
        Ok(args)
    }
}

/// Refuses the functions that take their type from a first argument that has none.
fn refuse_untyped(name: &str) -> Result<()> {
    match name {
        "array_agg" | "unnest" => bail!(AMBIGUOUS_FUNCTION, "function {name}(unknown) is not unique"),
        "array_dims" | "array_length" | "array_lower" | "array_ndims" | "array_to_json" | "array_to_string"
        | "array_upper" | "cardinality" | "json_agg" | "jsonb_agg" | "to_json" | "to_jsonb" => {
            bail!(DATATYPE_MISMATCH, "could not determine polymorphic type because input has type unknown")
        }
        _ => Ok(()),
    }
}
