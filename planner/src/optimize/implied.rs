//! Predicates that follow from others and can be applied sooner. Each is used as well as its source, never instead.

use super::reads_only;
use super::simplify::{can_fail, conjuncts, is_integer_widening, reads_clock};
use freshet_plan::{Column, Comparison, Expr, JoinKind, Rel};

/// `(a AND x) OR (b AND y)` implies `a OR b`, if those are the terms that read only `side`.
pub(super) fn part_of_disjunction(predicate: &Expr, side: &[Column]) -> Option<Expr> {
    let Expr::Or(arms) = predicate else { return None };
    let is_own = |term: &&Expr| reads_only(term, side) && !can_fail(term) && !reads_clock(term);
    let part = |arm| Some(Expr::and(conjuncts(arm).iter().filter(is_own).cloned())).filter(|part| *part != Expr::TRUE);
    arms.iter().map(part).collect::<Option<Vec<_>>>().map(Expr::or)
}

/// What a join's `terms` imply for the columns `target`, given the other side and the predicates `pending` for it:
/// `a = b` and `a < 5` imply `b < 5`.
pub(super) fn across_equalities(terms: &[Expr], other: &Rel, pending: &[Expr], target: &[Column]) -> Vec<Expr> {
    let mut facts: Vec<_> = pending.iter().filter_map(restriction).collect();
    add_restrictions(other, &mut facts);
    let mut derived = Vec::new();
    for term in terms {
        let Expr::Compare { op: Comparison::Eq | Comparison::IsNotDistinct, left, right } = term else { continue };
        for (from, to) in [(left, right), (right, left)] {
            let (Some(source), Some(column)) = (underlying_column(from), underlying_column(to)) else { continue };
            for (_, fact) in facts.iter().filter(|(restricted, _)| *restricted == source && target.contains(&column)) {
                derived.extend(restated(fact, to));
            }
        }
    }
    derived
}

/// The column, if `expr` is one or widens an integer one.
pub(super) fn underlying_column(expr: &Expr) -> Option<Column> {
    match expr {
        Expr::Cast { input, to, .. } if is_integer_widening(input.ty(), to.ty) => input.as_column(),
        other => other.as_column(),
    }
}

/// A predicate that compares one column with constants, with the column on the left, and that column.
fn restriction(predicate: &Expr) -> Option<(Column, Expr)> {
    let is_fixed = |expr: &Expr| expr.is_constant() && !reads_clock(expr);
    match predicate {
        Expr::Compare { op, left, right } if op.is_strict() && is_fixed(left) => {
            Some((underlying_column(right)?, Expr::compare(op.flipped(), (**right).clone(), (**left).clone())))
        }
        Expr::Compare { op, left, right } if op.is_strict() && is_fixed(right) => {
            Some((underlying_column(left)?, predicate.clone()))
        }
        Expr::CompareArray { left, array, .. } if is_fixed(array) => {
            Some((underlying_column(left)?, predicate.clone()))
        }
        Expr::InList { input, list } if list.iter().all(is_fixed) => {
            Some((underlying_column(input)?, predicate.clone()))
        }
        _ => None,
    }
}

/// A restriction, said of `subject` instead of its own column.
fn restated(fact: &Expr, subject: &Expr) -> Option<Expr> {
    let mut fact = fact.clone();
    let (operand, constants) = match &mut fact {
        Expr::Compare { left, right, .. } => (left, std::slice::from_mut(&mut **right)),
        Expr::InList { input, list } => (input, list.as_mut_slice()),
        Expr::CompareArray { left, .. } if left.ty() == subject.ty() => (left, &mut [][..]),
        _ => return None,
    };
    let ty = if is_integer_widening(subject.ty(), operand.ty()) { operand.ty() } else { subject.ty() };
    **operand = subject.clone().cast(ty);
    constants.iter_mut().for_each(|constant| *constant = constant.take().cast(ty));
    Some(fact)
}

/// Adds the restrictions that every row of `rel` is known to meet.
fn add_restrictions(rel: &Rel, facts: &mut Vec<(Column, Expr)>) {
    match rel {
        Rel::Filter { input, predicate } => {
            facts.extend(conjuncts(predicate).iter().filter_map(restriction));
            add_restrictions(input, facts);
        }
        Rel::Project { input, columns } => {
            let mut below = Vec::new();
            add_restrictions(input, &mut below);
            for (restricted, fact) in below {
                for (column, _) in columns.iter().filter(|(_, expr)| expr.as_column() == Some(restricted)) {
                    facts.extend(restated(&fact, &(*column).into()).map(|fact| (*column, fact)));
                }
            }
        }
        Rel::Join(join) => {
            if !matches!(join.kind, JoinKind::Right | JoinKind::Full) {
                add_restrictions(&join.left, facts);
            }
            if matches!(join.kind, JoinKind::Inner | JoinKind::Right) {
                add_restrictions(&join.right, facts);
            }
        }
        Rel::Aggregate(_) | Rel::Over(_) | Rel::TopN(_) | Rel::Expand { .. } => {
            rel.inputs().into_iter().for_each(|input| add_restrictions(input, facts));
        }
        _ => {}
    }
}
