//! Puts conditions in the form that the other passes look for, and answers their questions about expressions.

use freshet_functions::Volatility;
use freshet_types::{Type, Value};

pub(super) use freshet_plan::conjuncts;
use freshet_plan::{Column, Expr};

/// Simplifies an expression whose operands are already simple: AND and OR are flat, NOT is pushed inwards, and what
/// every arm of an OR demands stands outside it.
pub(super) fn step(expr: &mut Expr) {
    match expr {
        Expr::And(terms) => *expr = Expr::and(std::mem::take(terms)),
        Expr::Or(terms) => *expr = factor(Expr::or(std::mem::take(terms))),
        Expr::Not(input) => *expr = negate(input.take()),
        // Such a cast is the same whether it was written or implied.
        Expr::Cast { input, to, is_explicit } if to.modifier < 0 && keeps_value(input.ty(), to.ty) => {
            match &mut **input {
                Expr::Literal(value, _) => *expr = Expr::Literal(std::mem::replace(value, Value::Null), to.ty),
                _ => *is_explicit = false,
            }
        }
        _ => {}
    }
}

fn negate(expr: Expr) -> Expr {
    match expr {
        Expr::Not(input) => *input,
        Expr::Compare { op, left, right } => Expr::Compare { op: op.negated(), left, right },
        Expr::And(terms) => Expr::or(terms.into_iter().map(negate)),
        Expr::Or(terms) => Expr::and(terms.into_iter().map(negate)),
        other => !other,
    }
}

/// `(a AND b) OR (a AND c)` is `a AND (b OR c)`.
fn factor(expr: Expr) -> Expr {
    let Expr::Or(arms) = expr else { return expr };
    let Some((first, rest)) = arms.split_first() else { return Expr::FALSE };
    let is_common = |term: &&Expr| rest.iter().all(|arm| conjuncts(arm).contains(term)) && !term.is_volatile();
    let common: Vec<_> = conjuncts(first).iter().filter(is_common).cloned().collect();
    if common.is_empty() {
        return Expr::Or(arms);
    }
    let remainder = |arm: Expr| Expr::and(arm.into_conjuncts().into_iter().filter(|term| !common.contains(term)));
    let remainders = Expr::or(arms.into_iter().map(remainder));
    Expr::and(common.into_iter().chain([remainders]))
}

fn keeps_value(from: Type, to: Type) -> bool {
    is_integer_widening(from, to) || (from, to) == (Type::VARCHAR, Type::TEXT)
}

pub(super) fn is_integer_widening(from: Type, to: Type) -> bool {
    matches!((from, to), (Type::INT2, Type::INT4 | Type::INT8) | (Type::INT4, Type::INT8))
}

/// Whether some row's values may make it raise an error.
pub(super) fn can_fail(expr: &Expr) -> bool {
    expr.any(|part| match part {
        Expr::Call { .. } => !part.is_constant(),
        Expr::Cast { input, to, .. } => {
            let from_integer = matches!(input.ty(), Type::INT2 | Type::INT4 | Type::INT8);
            let is_safe = is_integer_widening(input.ty(), to.ty)
                || to.ty == Type::TEXT
                || (from_integer && matches!(to.ty, Type::NUMERIC | Type::FLOAT8));
            (!is_safe || to.modifier >= 0) && !part.is_constant()
        }
        Expr::Subquery(_) => true,
        _ => false,
    })
}

/// As [`can_fail`], leaving out what takes any value. It is worth a costlier plan to show such an expression no needless row.
pub(super) fn is_risky(expr: &Expr) -> bool {
    const TAKE_ANY: [&str; 16] = [
        "||",
        "~~",
        "~~*",
        "!~~",
        "!~~*",
        "->",
        "->>",
        "@>",
        "?",
        "abs",
        "round",
        "lower",
        "upper",
        "length",
        "extract",
        "date_trunc",
    ];
    often_fails(expr)
        || expr.any(|part| match part {
            _ if part.is_constant() => false,
            Expr::Call { function, args, .. } if matches!(function.name, "/" | "%" | "~" | "~*") => {
                !args[1].is_constant()
            }
            Expr::Call { function, args, .. } => !TAKE_ANY.contains(&function.name) && !args.is_empty(),
            _ => false,
        })
}

/// The ways in which rows most often fail: by parsing, by division, and by the overflow of an integer.
pub(super) fn often_fails(expr: &Expr) -> bool {
    expr.any(|part| match part {
        _ if part.is_constant() => false,
        Expr::Call { function, ty: Type::INT2 | Type::INT4 | Type::INT8, .. }
            if matches!(function.name, "+" | "-" | "*" | "abs") =>
        {
            true
        }
        Expr::Cast { input, to, .. } if matches!(to.ty, Type::INT2 | Type::INT4 | Type::INT8) => {
            input.ty() != Type::BOOL && !is_integer_widening(input.ty(), to.ty)
        }
        Expr::Call { function, args, .. } => matches!(function.name, "/" | "%") && !args[1].is_constant(),
        Expr::Cast { input, to, .. } => {
            let is_parsed = matches!(input.ty(), Type::TEXT | Type::VARCHAR | Type::BPCHAR | Type::JSONB);
            is_parsed && !matches!(to.ty, Type::TEXT | Type::VARCHAR | Type::BPCHAR)
        }
        _ => false,
    })
}

pub(super) fn can_overflow(expr: &Expr) -> bool {
    let is_arithmetic =
        |part: &Expr| matches!(part, Expr::Call { function, .. } if matches!(function.name, "+" | "-" | "*"));
    expr.any(|part| is_arithmetic(part) && !part.is_constant() && !reads_clock(part))
}

pub(super) fn reads_clock(expr: &Expr) -> bool {
    expr.any(|part| matches!(part, Expr::Call { function, .. } if matches!(function.volatility, Volatility::Clock)))
}

/// Whether a predicate cannot be true when all of `columns` are NULL.
pub(super) fn rejects_nulls(predicate: &Expr, columns: &[Column]) -> bool {
    match predicate {
        Expr::And(terms) => terms.iter().any(|term| rejects_nulls(term, columns)),
        Expr::Or(terms) => terms.iter().all(|term| rejects_nulls(term, columns)),
        Expr::Not(input) => match &**input {
            Expr::IsNull(tested) => is_null_when(tested, columns),
            other => is_null_when(other, columns),
        },
        Expr::CompareArray { is_all: false, left, .. } if is_null_when(left, columns) => true,
        other => is_null_when(other, columns),
    }
}

/// Whether it is NULL when all of `columns` are.
pub(super) fn is_null_when(expr: &Expr, columns: &[Column]) -> bool {
    let is_null = |operand: &Expr| is_null_when(operand, columns);
    match expr {
        Expr::Column(column) => columns.contains(column),
        Expr::Literal(value, _) => value.is_null(),
        Expr::Cast { input, .. } | Expr::TryCast { input, .. } | Expr::Not(input) => is_null(input),
        Expr::InList { input, list } => !list.is_empty() && is_null(input),
        Expr::Compare { op, left, right } => op.is_strict() && (is_null(left) || is_null(right)),
        Expr::CompareArray { array, .. } => is_null(array),
        Expr::Call { function, args, .. } => {
            const STRICT: [&str; 13] = ["+", "-", "*", "/", "%", "~~", "~~*", "~", "~*", "->", "->>", "lower", "upper"];
            STRICT.contains(&function.name) && args.iter().any(is_null)
        }
        Expr::Coalesce(args) => args.iter().all(is_null),
        Expr::Case { branches, otherwise } => branches.iter().all(|(_, result)| is_null(result)) && is_null(otherwise),
        _ => false,
    }
}
