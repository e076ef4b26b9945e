//! Decorrelation in general, after Neumann and Kemper, "Unnesting Arbitrary Queries" (2015).
//!
//! The *domain* is the distinct values that the left side gives to the columns that the right side reads. The right
//! side is rewritten to compute its result for all of them at once, each row tagged with the values that it belongs to,
//! and is then joined to the left on the tags, with NULLs equal. If it calls a volatile function, each left row is a value of its own.

use freshet_functions::Volatility;
use freshet_functions::over::OverFunction;
use freshet_types::{Error, Result, Type};

use super::lateral::{Lateral, fill_empty_groups, has_exactly_one_row};
use super::subquery::union_of_rows;
use super::{pass_on, ranking, reads_any, reads_only};
use freshet_plan::{Column, ColumnIds, Comparison, Expr, Join, JoinKind, Over, Rel, Renaming, conjuncts, properties};

/// Joins `left` to `right`, which reads its columns `outer`.
pub(super) fn join(
    lateral: &mut Lateral,
    mut left: Rel,
    kind: JoinKind,
    right: Rel,
    condition: Expr,
    outer: &[Column],
) -> Result<Rel> {
    let is_numbered = calls_anew(&right, outer);
    let (source, added) = source(&mut left, outer, &lateral.guard.columns(), is_numbered, lateral.ids);
    if source.is_volatile() {
        let hint = "Store the rows with the volatile values first.";
        return Err(
            Error::unsupported("this correlated subquery over the results of a volatile function").with_hint(hint)
        );
    }
    // A left row that the guard kept out of the domain has no match, and must not be lost for that. And the next subquery finds
    // its source only through a left join.
    let keeps_left = *lateral.guard != Expr::TRUE || (condition == Expr::TRUE && has_exactly_one_row(&right));
    let guard = if reads_only(lateral.guard, &source.columns()) { lateral.guard.clone() } else { Expr::TRUE };
    let outer = &[outer, &added].concat();
    let values = source.filter(guard).aggregate(outer.to_vec(), Vec::new());
    let (right, tags) = Domain { values, outer, ids: lateral.ids, recursions: Vec::new() }.tag(right)?;
    let kind = if kind == JoinKind::Inner && keeps_left { JoinKind::Left } else { kind };
    Ok(left.join(kind, right, Some(Expr::and(same(outer, &tags).chain([condition])))))
}

/// Whether it is volatile in more than reading the clock, which rows may as well do together.
fn draws(expr: &Expr) -> bool {
    expr.any(|part| {
        matches!(part, Expr::Call { function, .. } if function.volatility == Volatility::Volatile && !matches!(function.name, "clock_timestamp" | "timeofday"))
    })
}

/// Whether `rel` calls a volatile function anew for each outer row. PostgreSQL keeps what an uncorrelated sort, side of a join
/// or WITH query has given.
pub(super) fn calls_anew(rel: &Rel, outer: &[Column]) -> bool {
    let is_correlated = |rel: &Rel| rel.outer_columns().iter().any(|column| outer.contains(column));
    let is_streamed = match rel {
        Rel::Filter { predicate, .. } => !conjuncts(predicate).iter().any(Expr::is_fence),
        _ => matches!(rel, Rel::Project { .. } | Rel::Expand { .. } | Rel::Values { .. } | Rel::Union { .. }),
    };
    let mut inputs = rel.inputs().into_iter().filter(|input| !matches!(rel, Rel::Join(_)) || is_correlated(input));
    rel.is_volatile()
        && (is_streamed || is_correlated(rel))
        && (rel.exprs().into_iter().any(draws) || inputs.any(|input| calls_anew(input, outer)))
}

/// A copy of the least part of `rel` that has all its values for `outer` and `guarding`. Both get more columns, which tell
/// apart the rows that must not share a result. Those are given too.
fn source(
    rel: &mut Rel,
    outer: &[Column],
    guarding: &[Column],
    is_numbered: bool,
    ids: &mut ColumnIds,
) -> (Rel, Vec<Column>) {
    let read = [outer, guarding].concat();
    // What is volatile cannot be copied, so it is passed even if it drops rows.
    let is_volatile = rel.is_volatile();
    match rel {
        Rel::Project { input, columns } => {
            let below = |read: &Column| columns.iter().find(|own| own.0 == *read).and_then(|own| own.1.as_column());
            let passed = |read: &[Column]| read.iter().map(below).collect::<Option<Vec<_>>>();
            if let (Some(inner), Some(inner_guarding)) = (passed(outer), passed(guarding))
                && input.gives(&[&inner[..], &inner_guarding].concat())
            {
                let (source, added) = source(input, &inner, &inner_guarding, is_numbered, ids);
                let renamed = columns.iter().filter(|(own, from)| read.contains(own) && from.as_column() != Some(*own));
                let source = source.extend(renamed.cloned().collect());
                pass_on(columns, added.iter().copied());
                return (source, added);
            }
        }
        Rel::Join(join)
            if (keeps_left_rows(join) || (is_volatile && !matches!(join.kind, JoinKind::Right | JoinKind::Full)))
                && !(is_numbered && may_repeat_left_rows(join))
                && join.left.gives(&read) =>
        {
            return source(&mut join.left, outer, guarding, is_numbered, ids);
        }
        Rel::Filter { input, predicate } if is_volatile && input.gives(&read) => {
            if !input.is_volatile() {
                let (volatile, steady): (Vec<_>, Vec<_>) =
                    predicate.take().into_conjuncts().into_iter().partition(Expr::is_volatile);
                (*predicate, **input) = (Expr::and(volatile), input.take().filter(Expr::and(steady)));
            }
            return source(input, outer, guarding, is_numbered, ids);
        }
        Rel::TopN(top) if is_volatile && top.input.gives(&read) => {
            return source(&mut top.input, outer, guarding, is_numbered, ids);
        }
        _ => {}
    }
    // Equal values may be written differently, as 1.0 and 1.00 are, and the right side may tell.
    let spelled = outer.iter().filter(|column| !column.ty.element().unwrap_or(column.ty).compares_natively());
    let spellings: Vec<_> = spelled.map(|&column| (ids.column(Type::TEXT), spelling(column))).collect();
    let mut added: Vec<_> = spellings.iter().map(|(column, _)| *column).collect();
    *rel = rel.take().extend(spellings);
    if is_numbered {
        // Rows that are alike get the same numbers in each copy, in whatever order they come.
        let mut partition = [outer, guarding, &added].concat();
        partition.retain(|column| rel.gives(&[*column]));
        let number = ids.column(Type::INT8);
        let calls = vec![(number, ranking::plain_call(OverFunction::RowNumber))];
        *rel = Rel::Over(Box::new(Over { input: rel.take(), partition, order: Vec::new(), ties: Vec::new(), calls }));
        added.push(number);
    }
    (rel.clone(), added)
}

fn spelling(column: Column) -> Expr {
    // A cast from `char(n)` drops the very spaces in which equal values differ.
    let length = (column.ty == Type::BPCHAR).then(|| Expr::call("octet_length", vec![column.into()]).ok());
    length.flatten().unwrap_or(column.into()).cast(Type::TEXT)
}

fn keeps_left_rows(join: &Join) -> bool {
    let is_added_subquery = || join.condition.is_none() && join.keys.is_empty() && has_exactly_one_row(&join.right);
    matches!(join.kind, JoinKind::Left | JoinKind::Mark(_)) || (join.kind == JoinKind::Inner && is_added_subquery())
}

fn may_repeat_left_rows(join: &Join) -> bool {
    let (right, terms) = (join.right.columns(), join.condition.as_ref().map_or(&[][..], conjuncts));
    let matched = terms.iter().filter_map(|term| {
        let Expr::Compare { op: Comparison::Eq | Comparison::IsNotDistinct, left: one, right: other } = term else {
            return None;
        };
        let mut pairs = [(one, other), (other, one)].into_iter();
        pairs.find(|(_, outer)| !reads_any(outer, &right) && !outer.is_volatile())?.0.as_column()
    });
    matches!(join.kind, JoinKind::Inner | JoinKind::Left) && !is_unique_on(&join.right, matched.collect())
}

/// As [`properties::keys`], but through joins whose equalities are still in their conditions.
fn is_unique_on(rel: &Rel, given: Vec<Column>) -> bool {
    match rel {
        Rel::Project { input, columns } => {
            let sources = columns.iter().filter(|(own, _)| given.contains(own)).filter_map(|own| own.1.as_column());
            is_unique_on(input, sources.collect())
        }
        Rel::Join(join) if join.kind == JoinKind::Left => {
            !may_repeat_left_rows(join) && is_unique_on(&join.left, given)
        }
        _ => properties::keys(rel).iter().any(|key| key.iter().all(|id| given.iter().any(|column| column.id == *id))),
    }
}

fn same<'a>(left: &'a [Column], right: &'a [Column]) -> impl Iterator<Item = Expr> + 'a {
    left.iter().zip(right).map(|(&left, &right)| Expr::compare(Comparison::IsNotDistinct, left.into(), right.into()))
}

struct Domain<'a> {
    /// Gives `outer`. Only copies of it go into the plan.
    values: Rel,
    outer: &'a [Column],
    ids: &'a mut ColumnIds,
    /// The recursions whose work tables carry tags.
    recursions: Vec<u32>,
}

impl Domain<'_> {
    fn copy(&mut self) -> (Rel, Vec<Column>) {
        let mut values = self.values.clone();
        let renaming = values.renumber(self.ids);
        (values, self.outer.iter().map(|&column| renaming.get(column)).collect())
    }

    fn new_tags(&mut self) -> Vec<Column> {
        self.outer.iter().map(|column| self.ids.column(column.ty)).collect()
    }

    fn renaming(&self, tags: &[Column]) -> Renaming {
        self.outer.iter().copied().zip(tags.iter().copied()).collect()
    }

    fn is_correlated(&self, rel: &Rel) -> bool {
        rel.outer_columns().iter().any(|column| self.outer.contains(column))
            || rel.any(|node| matches!(node, Rel::WorkTable { id, .. } if self.recursions.contains(id)))
    }

    fn tag_in_place(&mut self, rel: &mut Rel) -> Result<Vec<Column>> {
        let (tagged, tags) = self.tag(rel.take())?;
        *rel = tagged;
        Ok(tags)
    }

    /// The rows of `rel` for every value of the domain, and the columns that say which value.
    fn tag(&mut self, mut rel: Rel) -> Result<(Rel, Vec<Column>)> {
        if !self.is_correlated(&rel) && !calls_anew(&rel, self.outer) {
            let (values, tags) = self.copy();
            return Ok((if rel.is_unit() { values } else { values.join(JoinKind::Inner, rel, None) }, tags));
        }
        let is_total = has_exactly_one_row(&rel);
        let tags = match &mut rel {
            Rel::Scan(_) | Rel::SlidingFilter(_) => return Err(Error::internal("an optimised plan is correlated")),
            Rel::Values { columns, rows } => {
                let union = union_of_rows(columns, std::mem::take(rows), self.ids);
                return self.tag(union);
            }
            Rel::Filter { input, .. } | Rel::Expand { input, .. } => self.tag_in_place(input)?,
            Rel::Project { input, columns } => {
                let tags = self.tag_in_place(input)?;
                pass_on(columns, tags.iter().copied());
                tags
            }
            Rel::Join(_) => return self.tag_join(rel),
            Rel::AsOf(join) if self.is_correlated(&join.right) => {
                return Err(Error::unsupported("a correlated right side of an ASOF JOIN"));
            }
            Rel::AsOf(join) => self.tag_in_place(&mut join.left)?,
            Rel::Aggregate(aggregate) => {
                let tags = self.tag_in_place(&mut aggregate.input)?;
                aggregate.groups.retain(|group| !self.outer.contains(group));
                aggregate.groups.extend(&tags);
                if is_total {
                    let totals = fill_empty_groups(&mut aggregate.calls, self.ids)?;
                    rel.rename_node(&self.renaming(&tags));
                    let (values, all_tags) = self.copy();
                    let condition = Expr::and(same(&all_tags, &tags));
                    return Ok((values.join(JoinKind::Left, rel, Some(condition)).extend(totals), all_tags));
                }
                tags
            }
            Rel::Over(over) => {
                let tags = self.tag_in_place(&mut over.input)?;
                over.partition.extend(&tags);
                tags
            }
            Rel::TopN(top) => {
                let tags = self.tag_in_place(&mut top.input)?;
                top.partition.extend(&tags);
                tags
            }
            Rel::Union { columns, inputs } => {
                inputs.iter_mut().try_for_each(|side| self.tag_side(side))?;
                self.add_tags(columns)
            }
            Rel::Recursive(recursive) => {
                self.tag_side(&mut recursive.seed)?;
                self.recursions.push(recursive.id);
                self.tag_side(&mut recursive.step)?;
                self.recursions.pop();
                self.add_tags(&mut recursive.columns)
            }
            Rel::WorkTable { columns, .. } => self.add_tags(columns),
        };
        rel.rename_node(&self.renaming(&tags));
        Ok((rel, tags))
    }

    fn add_tags(&mut self, columns: &mut Vec<Column>) -> Vec<Column> {
        let tags = self.new_tags();
        columns.extend(&tags);
        tags
    }

    fn tag_side(&mut self, (rel, columns): &mut (Rel, Vec<Column>)) -> Result<()> {
        let tags = self.tag_in_place(rel)?;
        let renaming = self.renaming(&tags);
        *columns = columns.iter().map(|&column| renaming.get(column)).chain(tags).collect();
        Ok(())
    }

    fn tag_join(&mut self, rel: Rel) -> Result<(Rel, Vec<Column>)> {
        let Rel::Join(mut join) = rel else { return self.tag(rel) };
        let (mut terms, mut merged) = (join.take_conjuncts(), Vec::new());
        let tags = if !matches!(join.kind, JoinKind::Right | JoinKind::Full) && !self.is_correlated(&join.right) {
            self.tag_in_place(&mut join.left)?
        } else if join.is_lookup {
            return Err(Error::unsupported("a correlated table in a lookup join"));
        } else if matches!(join.kind, JoinKind::Inner | JoinKind::Right) && !self.is_correlated(&join.left) {
            self.tag_in_place(&mut join.right)?
        } else {
            let (left, right) = (self.tag_in_place(&mut join.left)?, self.tag_in_place(&mut join.right)?);
            terms.splice(..0, same(&left, &right));
            if join.kind == JoinKind::Full {
                let either = |(&left, &right): (&Column, &Column)| Expr::Coalesce(vec![left.into(), right.into()]);
                merged = self.new_tags().into_iter().zip(left.iter().zip(&right).map(either)).collect();
            }
            if join.kind == JoinKind::Right { right } else { left }
        };
        let renaming = self.renaming(&tags);
        terms.iter_mut().for_each(|term| term.rename(&renaming));
        join.set_condition(terms);
        let tags = if merged.is_empty() { tags } else { merged.iter().map(|(tag, _)| *tag).collect() };
        Ok((Rel::Join(join).extend(merged), tags))
    }
}
