//! Whether a condition can be true only where another is, as it must be to use a partial index.
//!
//! It may fail to see that this is so, but never claims it wrongly. Clients and dumps write one condition in many ways, so both
//! are first put in one form.

use std::cmp::Ordering;

use freshet_plan::{Comparison, Expr};
use freshet_types::{Base, Type, Value};

use super::simplify::{self, rejects_nulls};

/// Longer lists are compared only as wholes.
const MOST_ITEMS: usize = 100;

/// How many pairs of conditions one proof may look at.
const MOST_STEPS: usize = 100_000;

/// Whether `needed` is true of every row of which all of `terms` are.
pub fn entails(terms: &[Expr], needed: &Expr) -> bool {
    *needed == Expr::TRUE
        || Proof { steps_left: MOST_STEPS }.follows(&plain(&Expr::And(terms.to_vec())), &plain(needed))
}

/// The form that is compared. It does not tell `varchar` from `text`, and so is not for evaluating.
pub fn plain(expr: &Expr) -> Expr {
    let mut expr = expr.clone();
    expr.transform(&mut |part| {
        respell(part);
        simplify::step(part);
    });
    expr
}

fn respell(expr: &mut Expr) {
    let any_of = |input: &Expr, items: Vec<Expr>| {
        Expr::or(items.into_iter().map(|item| Expr::compare(Comparison::Eq, input.clone(), item)))
    };
    *expr = match &mut *expr {
        Expr::Literal(value, Type::VARCHAR) => Expr::Literal(value.clone(), Type::TEXT),
        Expr::Cast { input, to, .. } if to.modifier < 0 && is_relabelled(input.ty(), to.ty) => input.take(),
        Expr::Compare { op, left, right } if matches!(**left, Expr::Literal(..)) && !right.is_constant() => {
            *expr = Expr::compare(op.flipped(), right.take(), left.take());
            return respell(expr);
        }
        Expr::Compare { op: op @ (Comparison::Eq | Comparison::NotEq), left, right }
            if let Expr::Literal(Value::Bool(value), _) = **right =>
        {
            if value == (*op == Comparison::Eq) {
                left.take()
            } else {
                !left.take()
            }
        }
        Expr::InList { input, list } if is_expanded(input, list) => any_of(input, std::mem::take(list)),
        Expr::CompareArray { op, is_all, left, array } => match (op, is_all, items(array, left.ty())) {
            (Comparison::Eq, false, Some(list)) if is_expanded(left, &list) => any_of(left, list),
            (Comparison::NotEq, true, Some(list)) if is_expanded(left, &list) => !any_of(left, list),
            _ => return,
        },
        _ => return,
    };
}

fn is_relabelled(from: Type, to: Type) -> bool {
    from.is_array == to.is_array && [from, to].iter().all(|ty| matches!(ty.base, Base::Text | Base::Varchar))
}

/// Only a small operand is copied, so that lists within lists do not multiply.
fn is_expanded(input: &Expr, list: &[Expr]) -> bool {
    (1..=MOST_ITEMS).contains(&list.len()) && !input.any(|part| part.ty() == Type::BOOL)
}

/// The elements of an array that is written out.
fn items(array: &Expr, ty: Type) -> Option<Vec<Expr>> {
    match array {
        Expr::Literal(Value::Array(items), _) => {
            Some(items.iter().map(|item| plain(&Expr::Literal(item.clone(), ty))).collect())
        }
        Expr::Call { function, args, .. } if function.name == "array_of" => Some(args.clone()),
        _ => None,
    }
}

struct Proof {
    steps_left: usize,
}

impl Proof {
    fn follows(&mut self, given: &Expr, needed: &Expr) -> bool {
        let Some(left) = self.steps_left.checked_sub(1) else { return false };
        self.steps_left = left;
        match (given, needed) {
            _ if given == needed => true,
            (_, Expr::And(all)) => all.iter().all(|part| self.follows(given, part)),
            (Expr::Or(arms), _) => arms.iter().all(|arm| self.follows(arm, needed)),
            (Expr::And(terms), _) if terms.iter().any(|term| self.follows(term, needed)) => true,
            (_, Expr::Or(arms)) => arms.iter().any(|arm| self.follows(given, arm)),
            (Expr::And(_), _) => false,
            (_, Expr::Not(negated)) if let Expr::IsNull(tested) = &**negated => excludes_null(given, tested),
            _ => is_narrower(given, needed) == Some(true),
        }
    }
}

fn excludes_null(given: &Expr, tested: &Expr) -> bool {
    match (given, tested.as_column()) {
        (Expr::Compare { op, left, .. }, None) => op.is_strict() && **left == *tested,
        (_, column) => column.is_some_and(|column| rejects_nulls(given, &[column])),
    }
}

/// For two comparisons of one operand with constants.
fn is_narrower(given: &Expr, needed: &Expr) -> Option<bool> {
    use Comparison::{Eq, Gt, GtEq, Lt, LtEq, NotEq};
    let (Expr::Compare { op, left, right }, Expr::Compare { op: wanted, left: operand, right: bound }) =
        (given, needed)
    else {
        return None;
    };
    let order = match (&**right, &**bound) {
        _ if left != operand => return None,
        (Expr::Literal(Value::Int(a), ty), Expr::Literal(Value::Int(b), _)) if ty.compares_natively() => a.cmp(b),
        (Expr::Literal(Value::Text(a), Type::TEXT), Expr::Literal(Value::Text(b), Type::TEXT)) => a.cmp(b),
        _ => return None,
    };
    Some(matches!(
        (op, order, wanted),
        (Eq | Gt | GtEq, Ordering::Greater, Gt | GtEq | NotEq)
            | (Eq | Lt | LtEq, Ordering::Less, Lt | LtEq | NotEq)
            | (Eq, Ordering::Equal, GtEq | LtEq)
            | (Gt, Ordering::Equal, GtEq | NotEq)
            | (Lt, Ordering::Equal, LtEq | NotEq)
    ))
}
