//! Turns a join whose right side reads its left into plain joins.
//!
//! The cheap ways come first: lifting the correlated filters into the join's condition, or moving the right side's top
//! node above the join. What is left goes through a [`domain`](super::domain), which always works.

use freshet_types::{Context, Result, Value};

use super::domain;
use super::simplify::{can_fail, is_risky, reads_clock};
use super::subquery::union_of_rows;
use super::{pass_on, reads_any, reads_only, substitute};
use freshet_plan::{AggregateCall, Column, ColumnIds, Comparison, Expr, JoinKind, Rel};

pub(super) struct Lateral<'a> {
    pub ids: &'a mut ColumnIds,
    /// The left rows whose result will be looked at. The others must raise no error.
    pub guard: &'a Expr,
}

pub(super) fn has_exactly_one_row(rel: &Rel) -> bool {
    match rel {
        Rel::Values { rows, .. } => rows.len() == 1,
        Rel::Project { input, .. } => has_exactly_one_row(input),
        Rel::Filter { input, predicate } => predicate.is_fence() && has_exactly_one_row(input),
        Rel::Aggregate(aggregate) => aggregate.groups.is_empty() && aggregate.window.is_none(),
        _ => false,
    }
}

impl Lateral<'_> {
    /// The result may have more columns than the join would.
    pub fn join(&mut self, left: Rel, mut kind: JoinKind, mut right: Rel, mut condition: Expr) -> Result<Rel> {
        if kind == JoinKind::Left && condition == Expr::TRUE && has_exactly_one_row(&right) {
            kind = JoinKind::Inner;
        }
        if kind == JoinKind::Inner && right.is_unit() {
            return Ok(left.filter(condition));
        }
        let mut outer = right.outer_columns();
        if !outer.is_empty() {
            let available = left.columns();
            outer.retain(|column| available.contains(column));
        }
        if outer.is_empty() {
            return Ok(left.join(kind, right, Some(condition)));
        }
        guard_risky_terms(&mut right, &outer);
        if let Some((right, lifted)) = self.lift(&right, &outer) {
            return Ok(left.join(kind, right, Some(Expr::and(lifted.into_iter().chain([condition])))));
        }
        let is_guarded = *self.guard != Expr::TRUE;
        let joined = match (kind, right) {
            (JoinKind::Semi | JoinKind::Anti | JoinKind::Mark(_), Rel::Project { input, columns })
                if !is_guarded && columns.iter().all(|(_, expr)| !expr.is_volatile() && !is_risky(expr)) =>
            {
                substitute(&mut condition, &columns);
                return self.join(left, kind, *input, condition);
            }
            (
                JoinKind::Semi | JoinKind::Anti | JoinKind::Mark(_) | JoinKind::Left,
                Rel::Filter { input, predicate },
            ) if !is_guarded => {
                return self.join(left, kind, *input, Expr::and([predicate, condition]));
            }
            (JoinKind::Inner, Rel::Project { input, mut columns }) if !is_guarded => {
                pass_on(&mut columns, left.columns());
                self.join(left, kind, *input, Expr::TRUE)?.project(columns)
            }
            (JoinKind::Inner, Rel::Filter { input, predicate }) if !is_guarded => {
                self.join(left, kind, *input, Expr::TRUE)?.filter(predicate)
            }
            (JoinKind::Inner, Rel::Expand { input, calls, ordinality }) if !is_guarded => {
                Rel::Expand { input: Box::new(self.join(left, kind, *input, Expr::TRUE)?), calls, ordinality }
            }
            (JoinKind::Inner, Rel::Values { columns, rows }) if rows.len() == 1 => {
                let projection = union_of_rows(&columns, rows, self.ids);
                self.join(left, kind, projection, Expr::TRUE)?
            }
            (JoinKind::Inner, Rel::Aggregate(mut aggregate))
                if aggregate.groups.is_empty() && aggregate.window.is_none() =>
            {
                let mut groups = Vec::new();
                let lifted = self.lift(&aggregate.input, &outer).filter(|_| !reads_directly(&aggregate.calls, &outer));
                match lifted.and_then(|(input, lifted)| self.regroup(input, lifted, &mut groups)) {
                    Some((input, lifted)) => {
                        let totals = fill_empty_groups(&mut aggregate.calls, self.ids)?;
                        let grouped = input.aggregate(groups, aggregate.calls);
                        left.join(JoinKind::Left, grouped, Some(Expr::and(lifted))).extend(totals)
                    }
                    None => domain::join(self, left, kind, Rel::Aggregate(aggregate), Expr::TRUE, &outer)?,
                }
            }
            (kind, right) => return domain::join(self, left, kind, right, condition, &outer),
        };
        Ok(joined.filter(condition))
    }

    /// A plan that does not read `outer`, and predicates that make it the same as `rel` for any one outer row.
    fn lift(&mut self, rel: &Rel, outer: &[Column]) -> Option<(Rel, Vec<Expr>)> {
        if domain::calls_anew(rel, outer) {
            return None;
        }
        let mut rel = rel.clone();
        let lifted = self.lift_from(&mut rel, outer)?;
        (*self.guard == Expr::TRUE || !lifted.iter().any(can_fail)).then_some((rel, lifted))
    }

    fn lift_from(&mut self, rel: &mut Rel, outer: &[Column]) -> Option<Vec<Expr>> {
        let is_correlated = |rel: &Rel| rel.outer_columns().iter().any(|column| outer.contains(column));
        if !is_correlated(rel) {
            return Some(Vec::new());
        }
        let reads_outer = rel.read_columns().iter().any(|column| outer.contains(column));
        let split =
            |terms: Vec<Expr>| -> (Vec<_>, Vec<_>) { terms.into_iter().partition(|term| reads_any(term, outer)) };
        match rel {
            Rel::Filter { input, predicate } => {
                let mut lifted = self.lift_from(input, outer)?;
                let (correlated, own) = split(predicate.take().into_conjuncts());
                lifted.extend(correlated);
                *rel = input.take().filter(Expr::and(own));
                Some(lifted)
            }
            Rel::Join(join) if join.kind == JoinKind::Inner && !join.is_lookup => {
                let mut lifted = self.lift_from(&mut join.left, outer)?;
                lifted.extend(self.lift_from(&mut join.right, outer)?);
                let (correlated, own) = split(join.take_conjuncts());
                lifted.extend(correlated);
                join.set_condition(own);
                Some(lifted)
            }
            _ if reads_outer => None,
            Rel::Join(join)
                if !matches!(join.kind, JoinKind::Right | JoinKind::Full) && !is_correlated(&join.right) =>
            {
                self.lift_from(&mut join.left, outer)
            }
            // It would be computed for rows that no outer row matches.
            Rel::Project { columns, .. } if columns.iter().any(|(_, expr)| is_risky(expr)) => None,
            Rel::Project { input, columns } => {
                let lifted = self.lift_from(input, outer)?;
                let available = input.columns();
                pass_on(columns, lifted.iter().flat_map(Expr::columns).filter(|column| available.contains(column)));
                Some(lifted)
            }
            Rel::Expand { input, .. } => self.lift_from(input, outer),
            Rel::Aggregate(aggregate) if !aggregate.groups.is_empty() || aggregate.window.is_some() => {
                self.lift_across(&mut aggregate.input, &mut aggregate.groups, outer)
            }
            Rel::Over(over) => self.lift_across(&mut over.input, &mut over.partition, outer),
            Rel::TopN(top) => self.lift_across(&mut top.input, &mut top.partition, outer),
            _ => None,
        }
    }

    fn lift_across(&mut self, input: &mut Rel, groups: &mut Vec<Column>, outer: &[Column]) -> Option<Vec<Expr>> {
        let lifted = self.lift_from(input, outer)?;
        let (regrouped, lifted) = self.regroup(input.take(), lifted, groups)?;
        *input = regrouped;
        Some(lifted)
    }

    /// Adds to `groups` so that the predicates keep or drop whole groups, and at most one of those that were one before.
    fn regroup(&mut self, input: Rel, mut lifted: Vec<Expr>, groups: &mut Vec<Column>) -> Option<(Rel, Vec<Expr>)> {
        let (inner, original) = (input.columns(), groups.clone());
        let mut added = Vec::new();
        for predicate in &mut lifted {
            if predicate.is_volatile() {
                return None;
            }
            if predicate.columns().iter().all(|column| original.contains(column) || !inner.contains(column)) {
                continue;
            }
            let Expr::Compare { op: Comparison::Eq | Comparison::IsNotDistinct, left, right } = predicate else {
                return None;
            };
            let (own, other) = if reads_any(left, &inner) { (left, right) } else { (right, left) };
            if !reads_only(own, &inner) || reads_any(other, &inner) {
                return None;
            }
            let column = own.as_column().unwrap_or_else(|| {
                let column = self.ids.column(own.ty());
                added.push((column, std::mem::replace(&mut **own, column.into())));
                column
            });
            if !groups.contains(&column) {
                groups.push(column);
            }
        }
        Some((input.extend(added), lifted))
    }
}

/// Keeps a term that may fail from being tested on rows that match no outer row, by making it read the outer row too.
fn guard_risky_terms(rel: &mut Rel, outer: &[Column]) {
    rel.inputs_mut().into_iter().for_each(|input| guard_risky_terms(input, outer));
    let Rel::Filter { predicate, .. } = rel else { return };
    let mut terms = predicate.take().into_conjuncts();
    let is_steady = |term: &Expr| !term.is_volatile() && !reads_clock(term);
    let guard = Expr::and(terms.iter().filter(|term| reads_any(term, outer) && is_steady(term)).cloned());
    for term in terms.iter_mut().filter(|term| !reads_any(term, outer) && is_risky(term) && is_steady(term)) {
        if guard != Expr::TRUE {
            *term = Expr::when(guard.clone(), term.take(), Expr::FALSE);
        }
    }
    *predicate = Expr::and(terms);
}

fn reads_directly(calls: &[(Column, AggregateCall)], outer: &[Column]) -> bool {
    calls.iter().any(|(_, call)| {
        let sorted_by = call.order.iter().map(|key| &key.column);
        call.args.iter().chain(&call.filter).chain(sorted_by).any(|column| outer.contains(column))
    })
}

/// For aggregates that go on the right of a left join, where a missing group must give what no rows would: 0 for
/// `count`. Renames the calls for which that is not NULL, and gives the expressions for their old columns.
pub(super) fn fill_empty_groups(
    calls: &mut [(Column, AggregateCall)],
    ids: &mut ColumnIds,
) -> Result<Vec<(Column, Expr)>> {
    let mut totals = Vec::new();
    for (column, call) in calls {
        let mut accumulator = call.function.accumulator(&Context::default());
        accumulator.resize(1);
        let of_none = Value::at(&accumulator.evaluate(&[0])?, 0);
        if !of_none.is_null() {
            let partial = ids.column(column.ty);
            let total = Expr::Coalesce(vec![partial.into(), Expr::Literal(of_none, column.ty)]);
            totals.push((std::mem::replace(column, partial), total));
        }
    }
    Ok(totals)
}
