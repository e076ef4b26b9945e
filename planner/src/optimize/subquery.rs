//! Turns each subquery into a lateral join below the node that holds it, innermost first.
//!
//! The join gives columns, and an expression over them takes the subquery's place. As much as can fail is left to that
//! expression (the select list of a scalar subquery, and its check for a second row), so that a row that does not reach
//! the subquery raises no error.

use freshet_types::{Error, Result, Type};

use super::lateral::Lateral;
use super::simplify::{can_overflow, conjuncts, is_null_when, is_risky, often_fails, reads_clock};
use super::{aggregate_call, ordering, ranking, reads_any, reads_only, substitute};
use freshet_plan::properties;
use freshet_plan::{Column, ColumnIds, Comparison, Expr, Join, JoinKind, Rel, Subquery};

/// The function that says whether a count is 1, and fails if it is more.
const HAS_ONE_ROW: &str = "scalar_subquery_rows";

/// Whether it holds the check that a scalar subquery has at most one row.
pub(super) fn checks_row_count(expr: &Expr) -> bool {
    expr.any(|part| matches!(part, Expr::Call { function, .. } if function.name == HAS_ONE_ROW))
}

/// Whether it looks a value up for each row, at any depth: by a correlated scalar subquery, by LATERAL, or by an outer join to
/// a grouping. Any of these may become an inner join.
pub(super) fn looks_up_values(rel: &Rel) -> bool {
    let is_scalar = |part: &Expr| match part {
        Expr::Subquery(own) => matches!(**own, Subquery::Scalar { .. }) && !own.outer_columns().is_empty(),
        _ => false,
    };
    let has_grouping = |side: &Rel| side.any(|node| matches!(node, Rel::Aggregate(own) if !own.calls.is_empty()));
    let is_lookup = |join: &Join| {
        let is_lateral = join.right.outer_columns().iter().any(|&column| join.left.gives(&[column]));
        (join.kind == JoinKind::Left && has_grouping(&join.right))
            || (join.kind == JoinKind::Right && has_grouping(&join.left))
            || (is_lateral && join.right.any(|node| matches!(node, Rel::Aggregate(_) | Rel::TopN(_))))
    };
    rel.any(|node| {
        matches!(node, Rel::Join(join) if is_lookup(join)) || node.exprs().into_iter().any(|expr| expr.any(is_scalar))
    })
}

/// Leaves no subquery and no lateral reference. References to queries that enclose `rel` stay.
pub(super) fn remove(rel: &mut Rel, ids: &mut ColumnIds) -> Result<()> {
    match rel {
        Rel::Aggregate(aggregate) => ordering::order_calls(aggregate),
        Rel::TopN(top)
            if top.limit.iter().chain(&top.offset).any(|count| count.has_subquery() || !count.columns().is_empty()) =>
        {
            *rel = ranking::limit_by_numbering(top, ids)?;
        }
        Rel::Values { columns, rows } if rows.iter().flatten().any(Expr::has_subquery) => {
            *rel = union_of_rows(columns, std::mem::take(rows), ids);
        }
        _ => {}
    }
    for input in rel.inputs_mut() {
        remove(input, ids)?;
    }
    if let Rel::Join(join) = rel {
        *rel = remove_from_join(join, ids)?;
        return Ok(());
    }
    if !rel.exprs().into_iter().any(Expr::has_subquery) {
        return Ok(());
    }
    match rel {
        Rel::Filter { input, predicate } => {
            let order = ordering::expose(input);
            *rel = ordering::sort(filter(input.take(), predicate.take(), ids)?, order);
        }
        Rel::Project { input, columns } => {
            let order = ordering::expose(input);
            let mut host = Host { rel: input, ids };
            columns.iter_mut().try_for_each(|(_, expr)| host.replace(expr, &Expr::TRUE, false))?;
            **input = ordering::sort(input.take(), order);
        }
        Rel::Expand { input, calls, .. } => {
            let mut host = Host { rel: input, ids };
            calls
                .iter_mut()
                .flat_map(|call| &mut call.args)
                .try_for_each(|arg| host.replace(arg, &Expr::TRUE, false))?;
        }
        _ => return Err(Error::unsupported("a subquery in this place")),
    }
    Ok(())
}

/// VALUES as a projection for each row.
pub(super) fn union_of_rows(columns: &[Column], mut rows: Vec<Vec<Expr>>, ids: &mut ColumnIds) -> Rel {
    if let [row] = rows.as_mut_slice() {
        return Rel::unit().project(columns.iter().copied().zip(row.drain(..)).collect());
    }
    let input = |row: Vec<Expr>| {
        let own: Vec<_> = columns.iter().map(|column| ids.column(column.ty)).collect();
        (Rel::unit().project(own.iter().copied().zip(row).collect()), own)
    };
    Rel::Union { columns: columns.to_vec(), inputs: rows.into_iter().map(input).collect() }
}

fn filter(input: Rel, predicate: Expr, ids: &mut ColumnIds) -> Result<Rel> {
    let (nested, plain): (Vec<_>, Vec<_>) = predicate.into_conjuncts().into_iter().partition(Expr::has_subquery);
    // A volatile filter stays on top, since what is below a subquery may be copied.
    let (volatile, plain): (Vec<_>, Vec<_>) = plain.into_iter().partition(Expr::is_volatile);
    let mut rel = input.filter(Expr::and(plain));
    for conjunct in nested {
        Host { rel: &mut rel, ids }.require(conjunct)?;
    }
    Ok(rel.filter(Expr::and(volatile)))
}

fn remove_from_join(join: &mut Join, ids: &mut ColumnIds) -> Result<Rel> {
    let mut terms = join.take_conjuncts();
    let (mut left, mut right, mut kind) = (join.left.take(), join.right.take(), join.kind);
    let mut above = Expr::TRUE;
    if kind == JoinKind::Inner {
        above = Expr::and(terms.extract_if(.., |term| term.has_subquery()));
    }
    for term in terms.iter_mut().filter(|term| term.has_subquery()) {
        let mut read = Vec::new();
        term.visit(&mut |part| {
            if let Expr::Subquery(subquery) = part {
                read.extend(subquery.outer_columns());
            }
        });
        let reads = |side: &Rel| side.columns().iter().any(|column| read.contains(column));
        if !reads(&right) {
            Host { rel: &mut left, ids }.replace_unguarded(term)?;
        } else if join.is_lookup || (kind == JoinKind::Full && reads(&left)) {
            return Err(Error::unsupported(
                "a subquery on both sides in the condition of a full join or a lookup join",
            ));
        } else if !reads(&left) {
            Host { rel: &mut right, ids }.replace_unguarded(term)?;
        } else {
            if kind == JoinKind::Right {
                std::mem::swap(&mut left, &mut right);
                kind = JoinKind::Left;
            }
            right = filter(right, term.take(), ids)?;
        }
    }
    let joined = if join.is_lookup {
        if right.outer_columns().iter().any(|column| left.columns().contains(column)) {
            return Err(Error::unsupported("a LATERAL reference in a lookup join"));
        }
        let mut join = Join { kind, left, right, keys: Vec::new(), condition: None, is_lookup: true };
        join.set_condition(terms);
        Rel::Join(Box::new(join))
    } else {
        Lateral { ids, guard: &Expr::TRUE }.join(left, kind, right, Expr::and(terms))?
    };
    filter(joined, above, ids)
}

/// The input of a node that holds subqueries, to which their joins are added.
struct Host<'a> {
    rel: &'a mut Rel,
    ids: &'a mut ColumnIds,
}

impl Host<'_> {
    fn join(&mut self, kind: JoinKind, right: Rel, condition: Expr, guard: &Expr) -> Result<()> {
        *self.rel = Lateral { ids: self.ids, guard }.join(self.rel.take(), kind, right, condition)?;
        Ok(())
    }

    fn mark(&mut self, right: Rel, condition: Expr, guard: &Expr) -> Result<Expr> {
        let mark = self.ids.column(Type::BOOL);
        self.join(JoinKind::Mark(mark), right, condition, guard)?;
        Ok(mark.into())
    }

    /// Keeps the rows for which `conjunct` is true.
    fn require(&mut self, mut conjunct: Expr) -> Result<()> {
        let (kind, tested) = match &mut conjunct {
            Expr::Not(input) => (JoinKind::Anti, &mut **input),
            other => (JoinKind::Semi, other),
        };
        if let Expr::Subquery(subquery) = tested {
            let test = match (&mut **subquery, kind) {
                (Subquery::Exists(_), _) => Some(Expr::TRUE),
                (Subquery::Any { test, .. }, JoinKind::Semi) => Some(test.take()),
                _ => None,
            };
            if let Some(mut test) = test {
                let rel = self.prepare(subquery.rel_mut().take(), &mut test, &Expr::TRUE)?;
                return self.join(kind, rel, test, &Expr::TRUE);
            }
        }
        self.replace(&mut conjunct, &Expr::TRUE, true)?;
        *self.rel = self.rel.take().filter(conjunct);
        Ok(())
    }

    /// Readies the two parts of EXISTS or ANY to be the right side and the condition of a join.
    fn prepare(&mut self, mut rel: Rel, test: &mut Expr, guard: &Expr) -> Result<Rel> {
        if *test == Expr::TRUE {
            rel = existence(rel);
        }
        remove(&mut rel, self.ids)?;
        if self.may_lack_rows(&rel, guard) {
            self.await_outer_row(&mut rel);
        }
        // The left operand of IN belongs to the outer row: it is evaluated there, once.
        self.replace(test, guard, false)?;
        if test.is_volatile() {
            let inner = rel.columns();
            let mut added = Vec::new();
            test.transform(&mut |part| {
                if matches!(part, Expr::Call { .. }) && part.is_volatile() && !reads_any(part, &inner) {
                    let column = self.ids.column(part.ty());
                    added.push((column, std::mem::replace(part, column.into())));
                }
            });
            added.into_iter().for_each(|pair| *self.rel = self.rel.take().extend(vec![pair]));
        }
        Ok(rel)
    }

    /// For the condition of a join, whose guards may read the other side.
    fn replace_unguarded(&mut self, expr: &mut Expr) -> Result<()> {
        let mut outcome = Ok(());
        expr.transform(&mut |part| {
            if outcome.is_ok() && matches!(part, Expr::Subquery(_)) {
                outcome = self.replace(part, &Expr::TRUE, false);
            }
        });
        outcome
    }

    /// Replaces the subqueries of `expr`, which is reached by the rows for which `guard` is true. If it `is_test`, NULL
    /// is as good as false.
    fn replace(&mut self, expr: &mut Expr, guard: &Expr, is_test: bool) -> Result<()> {
        if !expr.has_subquery() {
            return Ok(());
        }
        let available = self.rel.columns();
        // A guard that cannot be evaluated again is left out, which only lets more rows reach the subquery.
        let narrowed = |guard: &Expr, condition: Expr| {
            if condition.is_volatile() || !reads_only(&condition, &available) {
                guard.clone()
            } else if *guard == Expr::TRUE {
                condition
            } else {
                Expr::when(guard.clone(), condition, Expr::FALSE)
            }
        };
        match expr {
            Expr::Subquery(subquery) => {
                let rel = subquery.rel_mut().take();
                *expr = match &mut **subquery {
                    Subquery::Exists(_) => self.any(rel, Expr::TRUE, guard, true)?,
                    Subquery::Scalar { column, .. } => self.scalar(rel, *column, guard)?,
                    Subquery::Any { test, .. } => self.any(rel, test.take(), guard, is_test)?,
                };
            }
            Expr::Case { branches, otherwise } => {
                let mut guard = guard.clone();
                for (condition, result) in branches {
                    self.replace(condition, &guard, true)?;
                    self.replace(result, &narrowed(&guard, condition.clone()), is_test)?;
                    guard = narrowed(&guard, Expr::compare(Comparison::IsDistinct, condition.clone(), Expr::TRUE));
                }
                self.replace(otherwise, &guard, is_test)?;
            }
            Expr::Coalesce(args) => {
                let mut guard = guard.clone();
                for arg in args {
                    self.replace(arg, &guard, false)?;
                    guard = narrowed(&guard, arg.clone().null_test());
                }
            }
            Expr::And(_) | Expr::Or(_) => {
                let decisive = Expr::boolean(matches!(expr, Expr::Or(_)));
                let (Expr::And(terms) | Expr::Or(terms)) = expr else { return Ok(()) };
                let mut undecided = Vec::new();
                for term in terms {
                    if term.has_subquery() {
                        self.replace(term, &narrowed(guard, Expr::and(undecided.iter().cloned())), is_test)?;
                    } else {
                        undecided.push(Expr::compare(Comparison::IsDistinct, term.clone(), decisive.clone()));
                    }
                }
            }
            _ => {
                let mut outcome = Ok(());
                expr.for_each_operand_mut(|operand| {
                    if outcome.is_ok() {
                        outcome = self.replace(operand, guard, false);
                    }
                });
                outcome?;
            }
        }
        Ok(())
    }

    /// A new column of the outer rows that is always true. What reads it cannot be computed where there is no such row.
    fn reached(&mut self) -> Expr {
        let reached = self.ids.column(Type::BOOL);
        *self.rel = self.rel.take().extend(vec![(reached, Expr::TRUE)]);
        reached.into()
    }

    /// Whether `subquery` is uncorrelated, and might be computed although no outer row reaches it.
    fn may_lack_rows(&self, subquery: &Rel, guard: &Expr) -> bool {
        subquery.outer_columns().is_empty() && (!self.rel.is_unit() || *guard != Expr::TRUE)
    }

    /// Has the parts of an uncorrelated subquery that may fail on its rows see none until an outer row needs them.
    fn await_outer_row(&mut self, rel: &mut Rel) {
        let is_steady = |rel: &Rel| !rel.is_volatile() && !rel.any(|node| matches!(node, Rel::WorkTable { .. }));
        if rel.any(fails_on_rows) && is_steady(rel) && is_steady(self.rel) {
            await_row(rel, &self.reached());
        }
    }

    fn scalar(&mut self, mut rel: Rel, column: Column, guard: &Expr) -> Result<Expr> {
        remove(&mut rel, self.ids)?;
        if self.may_lack_rows(&rel, guard) {
            // The select list on top is left to the outer row anyway.
            let mut below = &mut rel;
            while let Rel::Project { input, .. } = below {
                below = input;
            }
            self.await_outer_row(below);
        }
        let mut value = Expr::from(column);
        let is_correlated = !rel.outer_columns().is_empty();
        while let Rel::Project { input, columns } = &mut rel {
            // A volatile select list is evaluated once in all if it is uncorrelated, and else once for each outer row.
            if columns.iter().any(|(_, expr)| expr.is_volatile()) && !(is_correlated && value.as_column().is_some()) {
                break;
            }
            substitute(&mut value, columns);
            rel = input.take();
        }
        if super::lateral::has_exactly_one_row(&rel) {
            // Reading an outer column keeps it from being computed before the join, where there may be no outer row.
            if is_risky(&value) && !reads_clock(&value) && !is_roomy_arithmetic(&value) {
                value = Expr::when(self.reached(), value, Expr::null(column.ty));
            }
            self.join(JoinKind::Inner, rel, Expr::TRUE, guard)?;
            return Ok(value);
        }
        let (inner, null) = (rel.columns(), Expr::null(column.ty));
        if properties::keys(&rel).iter().any(Vec::is_empty) {
            if value.as_column().is_none() || !is_null_when(&value, &inner) {
                let found = self.ids.column(Type::BOOL);
                rel = rel.extend(vec![(found, Expr::TRUE)]);
                value = Expr::when(found.into(), value, null);
            }
            self.join(JoinKind::Left, rel, Expr::TRUE, guard)?;
            return Ok(value);
        }
        let count = aggregate_call("count", Vec::new(), self.ids)?;
        let has_one_row = Expr::call(HAS_ONE_ROW, vec![count.0.into()])?;
        let (mut calls, mut sampled) = (vec![count], Vec::new());
        for read in value.columns().into_iter().filter(|read| inner.contains(read)) {
            let sample = aggregate_call("any_value", vec![read], self.ids)?;
            sampled.push((read, Expr::from(sample.0).cast(read.ty)));
            calls.push(sample);
        }
        substitute(&mut value, &sampled);
        self.join(JoinKind::Inner, rel.aggregate(Vec::new(), calls), Expr::TRUE, guard)?;
        Ok(Expr::when(has_one_row, value, null))
    }

    /// True if `test` is for some row, else NULL if it is for some row, else false.
    fn any(&mut self, rel: Rel, mut test: Expr, guard: &Expr, is_test: bool) -> Result<Expr> {
        let rel = self.prepare(rel, &mut test, guard)?;
        if is_test {
            return self.mark(rel, test, guard);
        }
        let is_true = self.mark(rel.clone(), test.clone(), guard)?;
        let is_unknown = self.has_unknown(rel, test, guard)?;
        Ok(Expr::or([is_true, Expr::when(is_unknown, Expr::null(Type::BOOL), Expr::FALSE)]))
    }

    /// Whether `test` is NULL for some row. It takes a NULL operand, so pairs of rows that have none are never formed.
    fn has_unknown(&mut self, mut rel: Rel, mut test: Expr, guard: &Expr) -> Result<Expr> {
        test.rename(&rel.renumber(self.ids));
        let inner = rel.columns();
        let Some(sides) = conjuncts(&test).iter().map(|term| operands(term, &inner)).collect::<Option<Vec<_>>>() else {
            return self.mark(rel, test.null_test(), guard);
        };
        let outer_is_null = Expr::or(sides.iter().map(|(outer, _)| outer.clone().null_test()));
        let inner_is_null = Expr::or(sides.iter().map(|(_, inner)| inner.clone().null_test()));
        let flag = self.ids.column(Type::BOOL);
        if sides.len() == 1 {
            let kinds_of_row = rel.project(vec![(flag, inner_is_null)]).aggregate(vec![flag], Vec::new());
            return self.mark(kinds_of_row, Expr::or([flag.into(), outer_is_null]), guard);
        }
        let by_inner = self.mark(rel.clone().filter(inner_is_null), test.clone().null_test(), guard)?;
        test.rename(&rel.renumber(self.ids));
        let keyed = Expr::and([Expr::compare(Comparison::Eq, outer_is_null, flag.into()), test.null_test()]);
        let by_outer = self.mark(rel.extend(vec![(flag, Expr::TRUE)]), keyed, guard)?;
        Ok(Expr::or([by_inner, by_outer]))
    }
}

/// Whether it can fail only at the very end of a type's range. That is not worth the plans that a guard rules out.
fn is_roomy_arithmetic(expr: &Expr) -> bool {
    !expr.any(|part| match part {
        _ if part.is_constant() => false,
        Expr::Call { function, args, ty: Type::INT2 | Type::INT4 | Type::INT8 } => {
            !(matches!(function.name, "+" | "-") && args.get(1).is_some_and(Expr::is_constant))
        }
        Expr::Call { function, .. } => !matches!(function.name, "+" | "-" | "*"),
        Expr::Cast { .. } => often_fails(part),
        _ => false,
    })
}

fn fails_on_rows(rel: &Rel) -> bool {
    matches!(rel, Rel::Filter { .. } | Rel::Project { .. })
        && rel.exprs().into_iter().any(|expr| often_fails(expr) || can_overflow(expr))
}

fn await_row(rel: &mut Rel, reached: &Expr) {
    let fails = fails_on_rows(rel);
    match rel {
        Rel::Filter { predicate, .. } if fails => *predicate = Expr::and([reached.clone(), predicate.take()]),
        Rel::Project { input, .. } if fails => **input = input.take().filter(reached.clone()),
        _ => {}
    }
    match rel {
        // The right of a lookup or ASOF join cannot be correlated.
        Rel::Join(join) if join.is_lookup => await_row(&mut join.left, reached),
        Rel::AsOf(join) => await_row(&mut join.left, reached),
        _ => rel.inputs_mut().into_iter().for_each(|input| await_row(input, reached)),
    }
}

/// The outer and the inner operand of a strict comparison.
fn operands(term: &Expr, inner: &[Column]) -> Option<(Expr, Expr)> {
    let Expr::Compare { op, left, right } = term else { return None };
    let mut sides = [(left, right), (right, left)].into_iter();
    let (outer, own) =
        sides.find(|(outer, own)| op.is_strict() && !reads_any(outer, inner) && reads_only(own, inner))?;
    Some(((**outer).clone(), (**own).clone()))
}

/// Leaves out the nodes on top that do not change whether there is a row.
fn existence(rel: Rel) -> Rel {
    let keeps_a_row = |limit: &Expr| properties::integer(limit).is_some_and(|limit| limit > 0);
    match rel {
        Rel::Project { input, .. } => existence(*input),
        Rel::TopN(top) if top.offset.is_none() && top.limit.as_ref().is_none_or(keeps_a_row) => existence(top.input),
        other => other,
    }
}
