//! LIMIT and OFFSET, DISTINCT ON and top-N for each group. Ties that the plan leaves are broken by the rows' bytes.

mod first;
mod leaders;
mod ordered;

use std::ops::Range;

pub use first::FirstRows;
use freshet_functions::over::OverFunction;
use freshet_plan::eval;
use freshet_plan::{self as plan, Column, Expr, Rel};
use freshet_state::{AHEAD, Space};
use freshet_types::key::Packed;
use freshet_types::{BATCH_ROWS, Context, Delta, Result, error, row};
use leaders::{Leaders, MOST_LEADERS};
use ordered::Ordered;

use crate::operator::{Inputs, Operator, Sink, Step};
use crate::parallel::Shards;
use crate::rows::{RowBuffer, Selection, cluster, types_of};
use crate::state::{Cache, caches};
use serde::{Deserialize, Serialize};

/// A plan's offset, and its offset plus its limit.
pub fn bounds(plan: &plan::TopN, context: &Context) -> Result<(i64, Option<i64>)> {
    let value = |expr: &Option<Expr>| {
        expr.as_ref().map_or(Ok(None), |expr| eval::constant(expr, &[], context).map(|n| n.as_int()))
    };
    match (value(&plan.offset)?.unwrap_or(0), value(&plan.limit)?) {
        (..0, _) => Err(error!(INVALID_ROW_COUNT_IN_OFFSET, "OFFSET must not be negative")),
        (_, Some(..0)) => Err(error!(INVALID_ROW_COUNT_IN_LIMIT, "LIMIT must not be negative")),
        (offset, limit) => Ok((offset, limit.map(|limit| limit.saturating_add(offset)))),
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Limits {
    offset: i64,
    /// The offset plus the limit.
    end: Option<i64>,
    with_ties: bool,
    /// Then a row that falls past the end can never come back, and is not kept.
    is_append_only: bool,
}

impl Limits {
    pub fn new(plan: &plan::TopN, is_append_only: bool, context: &Context) -> Result<Self> {
        let (offset, end) = bounds(plan, context)?;
        // With no ORDER BY every row ties with every other.
        let end = end.filter(|&end| !(plan.with_ties && plan.order.is_empty()) || end == offset);
        Ok(Self { offset, end, with_ties: plan.with_ties && end.is_some(), is_append_only })
    }

    /// Whether [`Leaders`] can keep a partition's rows.
    pub fn suit_leaders(self) -> bool {
        let is_plain = self.is_append_only && self.offset == 0 && !self.with_ties;
        is_plain && self.end.is_some_and(|end| (1..=MOST_LEADERS).contains(&end))
    }

    /// How many rows a partition has at most.
    fn most_rows(self) -> usize {
        self.end.map_or(usize::MAX, |end| end as usize)
    }
}

/// The limit below `rel`, if all that `rel` does is number the rows of that limit's partitions.
pub fn numbered_by(rel: &Rel) -> Option<&plan::TopN> {
    let Rel::Over(over) = rel else { return None };
    let (Rel::TopN(top), [(_, call)]) = (&over.input, &over.calls[..]) else { return None };
    let is_alike = over.partition == top.partition && over.order == top.order;
    (is_alike && call.function == OverFunction::RowNumber).then_some(&**top)
}

/// `columns` are the input's, and for a plan that is [`numbered_by`] another, the number after them.
pub fn leaders(plan: &plan::TopN, limits: Limits, columns: &[Column], space: &Space) -> Result<Box<dyn Operator>> {
    let is_numbered = is_numbered(plan, columns);
    TopN::boxed(plan, limits, columns, Shards::new(|| Leaders::new(limits.most_rows(), is_numbered, space)))
}

pub fn ordered(plan: &plan::TopN, limits: Limits, columns: &[Column], space: &Space) -> Result<Box<dyn Operator>> {
    TopN::boxed(plan, limits, columns, Shards::new(|| Ordered::new(limits, space)))
}

fn is_numbered(plan: &plan::TopN, columns: &[Column]) -> bool {
    columns.len() > plan.input.columns().len()
}

/// A way to keep the rows of partitions.
trait Ranking: Cache + Send + 'static {
    /// The sort key of the last row before a partition's end, if it has rows up to there.
    fn worst(&mut self, partition: &[u8]) -> Result<Option<&[u8]>>;

    fn forget(&mut self, partition: &[u8]) -> Result<()>;

    fn look_ahead<'a>(&self, _partitions: impl Iterator<Item = &'a [u8]>) {}

    /// Takes one partition's `rows`, each a sort key, a row and a weight, and adds their effect to `changes`.
    fn update<'a>(
        &mut self,
        partition: &[u8],
        rows: impl Iterator<Item = (&'a [u8], &'a [u8], i64)>,
        changes: &mut Changes,
    ) -> Result<()>;
}

/// What a chunk does to the result of some partitions.
#[derive(Default)]
struct Changes {
    rows: Packed,
    weights: Vec<i64>,
    /// The rows of each partition.
    partitions: Vec<Range<usize>>,
}

impl Changes {
    /// Adds a row that is `parts` end to end.
    fn push(&mut self, parts: [&[u8]; 2], weight: i64) {
        self.rows.push_with(|row| parts.iter().for_each(|part| row.extend_from_slice(part)));
        self.weights.push(weight);
    }
}

struct TopN<R> {
    partition: Selection,
    order: Selection,
    limits: Limits,
    rankings: Shards<R>,
    /// Their changes are held together, and one new row may renumber all of its partition.
    partitions_at_once: usize,
    output: RowBuffer,
}

caches!([R: Ranking] TopN<R>: rankings);

/// Leaves of a partition's new `rows` those that may be among its first `end`, at the front, and counts them.
fn contenders<'a>(rows: &mut [u32], sort_keys: &'a Packed, end: i64, mut worst: Option<&'a [u8]>) -> usize {
    let sort_key = |row: u32| sort_keys.get(row as usize);
    if let Some(last) = usize::try_from(end - 1).ok().filter(|last| last + 1 < rows.len()) {
        let own = sort_key(*rows.select_nth_unstable_by_key(last, |&row| sort_key(row)).1);
        worst = Some(worst.map_or(own, |worst| worst.min(own)));
    }
    let mut kept = 0;
    for at in 0..rows.len() {
        if worst.is_none_or(|worst| sort_key(rows[at]) <= worst) {
            rows.swap(kept, at);
            kept += 1;
        }
    }
    kept
}

impl<R: Ranking> TopN<R> {
    fn boxed(plan: &plan::TopN, limits: Limits, columns: &[Column], rankings: Shards<R>) -> Result<Box<dyn Operator>> {
        let (partition, order) = (Selection::new(columns, &plan.partition)?, Selection::sorted(columns, &plan.order)?);
        let partitions_at_once = BATCH_ROWS / if is_numbered(plan, columns) { limits.most_rows() } else { 1 };
        Ok(Box::new(Self {
            partition,
            order,
            limits,
            rankings,
            partitions_at_once,
            output: RowBuffer::new(&types_of(columns)),
        }))
    }

    fn take(&mut self, step: &mut Step<'_>, delta: &Delta, out: &mut Sink<'_>) -> Result<()> {
        let (keys, sort_keys) = (self.partition.keys(&delta.batch)?, self.order.keys(&delta.batch)?);
        let (order, ranges) = cluster(&keys);
        let partitions: Vec<_> = ranges.into_iter().map(|range| &order[range]).collect();
        partitions.chunks(self.partitions_at_once).try_for_each(|partitions| {
            self.rank(step, delta, [&keys, &sort_keys], partitions, out)?;
            step.pause(self)
        })
    }

    /// Takes some `partitions`, each given as the numbers of its rows in `delta`.
    fn rank(
        &mut self,
        step: &mut Step<'_>,
        delta: &Delta,
        [keys, sort_keys]: [&Packed; 2],
        partitions: &[&[u32]],
        out: &mut Sink<'_>,
    ) -> Result<()> {
        let (rows, end) =
            (partitions.iter().map(|rows| rows.len()).sum(), self.limits.end.filter(|_| self.limits.is_append_only));
        let partitions = partitions.iter().map(|&rows| (keys.get(rows[0] as usize), rows));
        let changes = self.rankings.fork(partitions.clone(), rows, |ranking, partitions| {
            let (mut kept, mut ends, mut changes) = (Vec::new(), vec![0], Changes::default());
            for (at, rows) in partitions.iter().enumerate() {
                if at.is_multiple_of(AHEAD) {
                    ranking.look_ahead(partitions[at..].iter().map(|rows| keys.get(rows[0] as usize)));
                }
                let start = kept.len();
                kept.extend_from_slice(rows);
                if let Some(end) = end {
                    let worst = ranking.worst(keys.get(rows[0] as usize))?;
                    let count = contenders(&mut kept[start..], sort_keys, end, worst);
                    kept.truncate(start + count);
                }
                ends.push(kept.len());
            }
            let bytes = row::encode_some(delta.batch.columns(), &kept);
            for range in ends.windows(2).map(|ends| ends[0]..ends[1]) {
                let first = changes.rows.len();
                if let Some(&row) = kept[range.clone()].first() {
                    let rows = range.map(|at| (at, kept[at] as usize));
                    let rows = rows.map(|(at, row)| (sort_keys.get(row), bytes.get(at), delta.weight(row)));
                    ranking.update(keys.get(row as usize), rows, &mut changes)?;
                }
                changes.partitions.push(first..changes.rows.len());
            }
            Ok(changes)
        })?;
        let mut left: Vec<_> = changes.iter().map(|changes| changes.partitions.iter().cloned()).collect();
        for shard in partitions.map(|(key, _)| self.rankings.number(key)) {
            for at in left[shard].next().unwrap_or_default() {
                self.output.push(changes[shard].rows.get(at), changes[shard].weights[at])?;
                if self.output.is_full() {
                    out(step, self.output.finish()?)?;
                }
            }
        }
        self.output.drain(|delta| out(step, delta))
    }
}

impl<R: Ranking> Operator for TopN<R> {
    fn step(&mut self, inputs: &mut Inputs<'_>, step: &mut Step<'_>, out: &mut Sink<'_>) -> Result<()> {
        let is_empty = self.limits.end == Some(self.limits.offset);
        inputs.run(0, step, &mut |step, delta| if is_empty { Ok(()) } else { self.take(step, &delta, out) })
    }

    fn forget(&mut self, keys: &Packed) -> Result<()> {
        keys.iter().try_for_each(|key| self.rankings.of(key).forget(key))
    }

    fn describe(&self, detail: &str) -> String {
        let Limits { end, with_ties, is_append_only, .. } = self.limits;
        let state = match (is_append_only && end.is_some(), self.partition.is_empty()) {
            (true, true) if !with_ties => "the top rows, bounded",
            (true, true) => "the top rows and their ties, unbounded",
            (true, false) => "the top rows of each partition, unbounded",
            (false, _) => "every input row, unbounded",
        };
        format!("Top-N{detail}  [state: {state}]")
    }
}
