//! Prints stored expressions as PostgreSQL does: every operator in parentheses, every literal with its type.
//!
//! Schema tools compare this text, and ALTER COLUMN TYPE reads it back, so it must be SQL that means the same.

use freshet_plan::{Comparison, Expr};
use freshet_types::text::{self, quote_ident};
use freshet_types::{ColumnType, Context, Oid, Type, Value};

use super::{Catalog, Column, Scope, StoredExpr};

/// Names get a schema where `scope` would not find them without.
#[derive(Clone, Copy)]
pub struct Deparser<'a> {
    pub catalog: &'a Catalog,
    pub scope: &'a Scope,
}

impl Deparser<'_> {
    /// The text of a default, as it was printed when it was made unless that depends on the search path.
    pub fn default_text(&self, default: &StoredExpr) -> String {
        let names_object = |part: &Expr| match part {
            Expr::Call { function, .. } if freshet_functions::extension_of(function.name).is_some() => true,
            _ => part.ty() == Type::REGCLASS || part.ty().enum_id().is_some(),
        };
        if default.expr.any(names_object) { self.deparse_default(&default.expr) } else { default.text.clone() }
    }

    fn type_name(&self, ty: impl Into<ColumnType>) -> String {
        self.catalog.type_name(self.scope, ty.into(), None)
    }

    fn function_name(&self, name: &str) -> String {
        let schema =
            freshet_functions::extension_of(name).and_then(|own| self.catalog.extension_schema(self.scope, own));
        match schema.filter(|schema| self.catalog.search_path(self.scope).all(|found| found.id != schema.id)) {
            Some(schema) => format!("{}.{name}", quote_ident(&schema.name)),
            None => name.to_owned(),
        }
    }

    /// Leaves out the cast to the column's type.
    pub fn deparse_default(&self, expr: &Expr) -> String {
        match expr {
            Expr::Cast { input, is_explicit: false, .. } => self.deparse_default(input),
            Expr::Literal(Value::Null, _) => "NULL".to_owned(),
            // These were written as bare numbers, and only then made to fit the column.
            Expr::Literal(value @ (Value::Int(0..) | Value::Numeric(_) | Value::Float(_)), ty) if is_number(*ty) => {
                let text = text::format(*ty, value, &Context::default());
                if is_plain_number(&text) { text } else { self.literal(value, *ty) }
            }
            _ => self.deparse(expr, &[]),
        }
    }

    /// A column that is not among `columns` is the VALUE of a domain.
    pub fn deparse(&self, expr: &Expr, columns: &[Column]) -> String {
        let one = |expr: &Expr| self.deparse(expr, columns);
        let join = |exprs: &[Expr], separator: &str| exprs.iter().map(one).collect::<Vec<_>>().join(separator);
        match expr {
            Expr::Column(column) => {
                let found = columns.iter().find(|found| found.slot == column.id.0 as usize);
                found.map_or_else(|| "VALUE".to_owned(), |found| quote_ident(&found.name))
            }
            Expr::Literal(value, ty) => self.literal(value, *ty),
            Expr::Parameter(index, _) => format!("${}", index + 1),
            Expr::Call { function, args, ty } => match (function.name, args.as_slice()) {
                (name, [operand]) if is_operator(name) => format!("({name} {})", one(operand)),
                (name, [left, right]) if is_operator(name) => format!("({} {name} {})", one(left), one(right)),
                (name @ ("current_date" | "localtimestamp" | "localtime" | "current_user" | "session_user"), []) => {
                    name.to_ascii_uppercase()
                }
                (name @ ("greatest" | "least"), _) => format!("{}({})", name.to_ascii_uppercase(), join(args, ", ")),
                ("array_of", []) => format!("ARRAY[]::{}", self.type_name(*ty)),
                ("array_of", _) => format!("ARRAY[{}]", join(args, ", ")),
                ("array_subscript", [array, index]) => format!("({})[{}]", one(array), one(index)),
                ("array_slice", [array, from, to]) => format!("({})[{}:{}]", one(array), one(from), one(to)),
                ("extract", [Expr::Literal(Value::Text(field), _), time]) => {
                    format!("EXTRACT({field} FROM {})", one(time))
                }
                ("position", [string, part]) => format!("POSITION(({}) IN ({}))", one(part), one(string)),
                (name, _) => format!("{}({})", self.function_name(name), join(args, ", ")),
            },
            Expr::Cast { input, to, .. } => format!("({})::{}", one(input), self.type_name(*to)),
            Expr::TryCast { input, to } => format!("try_cast({} AS {})", one(input), self.type_name(*to)),
            Expr::Compare { op, left, right } => format!("({} {} {})", one(left), symbol(*op), one(right)),
            Expr::CompareArray { op, is_all, left, array } => {
                format!("({} {} {} ({}))", one(left), symbol(*op), if *is_all { "ALL" } else { "ANY" }, one(array))
            }
            Expr::InList { input, list } => format!("({} = ANY (ARRAY[{}]))", one(input), join(list, ", ")),
            Expr::And(terms) => format!("({})", join(terms, " AND ")),
            Expr::Or(terms) => format!("({})", join(terms, " OR ")),
            Expr::Not(negated) => match &**negated {
                Expr::IsNull(input) => format!("({} IS NOT NULL)", one(input)),
                Expr::InList { input, list } => format!("({} <> ALL (ARRAY[{}]))", one(input), join(list, ", ")),
                other => format!("(NOT {})", one(other)),
            },
            Expr::IsNull(input) => format!("({} IS NULL)", one(input)),
            Expr::Case { branches, otherwise } => {
                let branches = branches.iter().map(|(when, then)| format!("WHEN {} THEN {}", one(when), one(then)));
                format!("CASE {} ELSE {} END", branches.collect::<Vec<_>>().join(" "), one(otherwise))
            }
            Expr::Coalesce(args) => format!("COALESCE({})", join(args, ", ")),
            Expr::Subquery(_) => "(SELECT ...)".to_owned(),
        }
    }

    fn literal(&self, value: &Value, ty: Type) -> String {
        let named = value.as_int().filter(|_| ty == Type::REGCLASS).and_then(|id| self.catalog.get(Oid(id as u32)));
        let text = match (value, named) {
            (Value::Null, _) => return format!("NULL::{}", self.type_name(ty)),
            (Value::Bool(value), _) => return value.to_string(),
            (_, Some(object)) => self.catalog.display_name(self.scope, object),
            // In ISO style and UTC, which every session reads alike.
            _ => text::format(ty, value, &Context::default()),
        };
        let quoted = format!("'{}'", text.replace('\'', "''"));
        match ty {
            Type::INT4 if is_plain_number(&text) => text,
            Type::NUMERIC if is_plain_number(&text) && text.contains('.') => text,
            Type::INT8 if text.parse::<i32>().is_ok_and(|small| small >= 0) => text,
            _ if is_number(ty) && is_plain_number(&text) => format!("({text})::{ty}"),
            Type::UNKNOWN => quoted,
            // As `character` it would be cut to one.
            Type::BPCHAR => format!("{quoted}::bpchar"),
            _ => format!("{quoted}::{}", self.type_name(ty)),
        }
    }
}

fn is_number(ty: Type) -> bool {
    matches!(ty, Type::INT2 | Type::INT4 | Type::INT8 | Type::FLOAT4 | Type::FLOAT8 | Type::NUMERIC)
}

fn is_plain_number(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.')
}

fn is_operator(name: &str) -> bool {
    !name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
}

fn symbol(op: Comparison) -> &'static str {
    match op {
        Comparison::Eq => "=",
        Comparison::NotEq => "<>",
        Comparison::Lt => "<",
        Comparison::LtEq => "<=",
        Comparison::Gt => ">",
        Comparison::GtEq => ">=",
        Comparison::IsDistinct => "IS DISTINCT FROM",
        Comparison::IsNotDistinct => "IS NOT DISTINCT FROM",
    }
}
