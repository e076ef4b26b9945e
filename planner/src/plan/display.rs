//! Expressions as EXPLAIN shows them: like SQL, with `#n` for the column whose id is `n`.

use std::fmt::{self, Display, Formatter};

use freshet_types::{Context, Type, Value, text};

use super::{Column, Comparison, Expr, SortKey, Subquery};

impl Display for Column {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "#{}", self.id.0)
    }
}

impl Display for Comparison {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Eq => "=",
            Self::NotEq => "<>",
            Self::Lt => "<",
            Self::LtEq => "<=",
            Self::Gt => ">",
            Self::GtEq => ">=",
            Self::IsDistinct => "IS DISTINCT FROM",
            Self::IsNotDistinct => "IS NOT DISTINCT FROM",
        })
    }
}

impl Display for SortKey {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let suffix = match (self.descending, self.nulls_first) {
            (false, false) => "",
            (false, true) => " NULLS FIRST",
            (true, true) => " DESC",
            (true, false) => " DESC NULLS LAST",
        };
        write!(f, "{}{suffix}", self.column)
    }
}

struct Separated<'a>(&'a [Expr], &'static str);

impl Display for Separated<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.0.iter().enumerate().try_for_each(|(at, expr)| write!(f, "{}{expr}", if at == 0 { "" } else { self.1 }))
    }
}

fn write_literal(value: &Value, ty: Type, f: &mut Formatter<'_>) -> fmt::Result {
    match value {
        Value::Null => f.write_str("NULL"),
        Value::Bool(value) => write!(f, "{value}"),
        _ => {
            let printed = text::format(ty, value, &Context::default());
            match ty {
                Type::INT2 | Type::INT4 | Type::INT8 | Type::NUMERIC => f.write_str(&printed),
                Type::TEXT | Type::UNKNOWN => f.write_str(&text::quote_literal(&printed)),
                _ => write!(f, "{}::{ty}", text::quote_literal(&printed)),
            }
        }
    }
}

impl Display for Expr {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Column(column) => column.fmt(f),
            Self::Literal(value, ty) => write_literal(value, *ty, f),
            Self::Parameter(index, _) => write!(f, "${}", index + 1),
            Self::Call { function, args, .. } => {
                let name = function.name;
                let is_operator = !name.starts_with(|first: char| first.is_alphabetic() || first == '_');
                match args.as_slice() {
                    [left, right] if is_operator => write!(f, "({left} {name} {right})"),
                    _ => write!(f, "{name}({})", Separated(args, ", ")),
                }
            }
            Self::Cast { input, to, .. } => write!(f, "{input}::{to}"),
            Self::TryCast { input, to } => write!(f, "try_cast({input} AS {to})"),
            Self::Compare { op, left, right } => write!(f, "({left} {op} {right})"),
            Self::CompareArray { op, is_all, left, array } => {
                write!(f, "({left} {op} {} ({array}))", if *is_all { "ALL" } else { "ANY" })
            }
            Self::InList { input, list } => write!(f, "({input} IN ({}))", Separated(list, ", ")),
            Self::And(terms) => write!(f, "({})", Separated(terms, " AND ")),
            Self::Or(terms) => write!(f, "({})", Separated(terms, " OR ")),
            Self::Not(input) => write!(f, "(NOT {input})"),
            Self::IsNull(input) => write!(f, "({input} IS NULL)"),
            Self::Case { branches, otherwise } => {
                f.write_str("CASE")?;
                branches.iter().try_for_each(|(condition, result)| write!(f, " WHEN {condition} THEN {result}"))?;
                write!(f, " ELSE {otherwise} END")
            }
            Self::Coalesce(args) => write!(f, "COALESCE({})", Separated(args, ", ")),
            Self::Subquery(subquery) => match &**subquery {
                Subquery::Exists(_) => f.write_str("EXISTS (subquery)"),
                Subquery::Scalar { .. } => f.write_str("(subquery)"),
                Subquery::Any { test, .. } => write!(f, "ANY (subquery WHERE {test})"),
            },
        }
    }
}
