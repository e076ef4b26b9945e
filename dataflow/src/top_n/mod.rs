//! LIMIT and OFFSET, DISTINCT ON and top-N for each group. Ties that the plan leaves are broken by the rows' bytes.

mod first;
mod leaders;
mod ordered;
mod shared;

use arrow::array::ArrayRef;
pub use first::FirstRows;
use freshet_functions::over::OverFunction;
use freshet_plan::eval;
use freshet_plan::{self as plan, Column, Expr, Rel};
use freshet_state::{AHEAD, Space};
use freshet_types::key::Packed;
use freshet_types::{Context, Delta, Result, error, row};
use leaders::{Leaders, MOST_LEADERS};
use ordered::Ordered;
pub use shared::shared_columns;

use crate::exchange::{Emitted, Exchange, Queue};
use crate::operator::{Inputs, Operator, Sink, Step};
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
    pub is_append_only: bool,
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
    let is_numbered = columns.len() > plan.input.columns().len();
    TopN::boxed(plan, limits, columns, &[], Exchange::new(|| Leaders::new(limits.most_rows(), is_numbered, space)))
}

/// `shared` is as [`shared_columns`] gives it.
pub fn ordered(plan: &plan::TopN, limits: Limits, shared: &[usize], space: &Space) -> Result<Box<dyn Operator>> {
    let rankings = Exchange::new(|| Ordered::new(limits, !shared.is_empty(), space));
    TopN::boxed(plan, limits, &plan.input.columns(), shared, rankings)
}

/// A change to a partition, encoded.
struct Row<'a> {
    sort_key: &'a [u8],
    /// Its columns but for the [`shared`] ones. It is emitted with those after them.
    own: &'a [u8],
    shared: Option<&'a [u8]>,
    weight: i64,
}

/// A way to keep the rows of partitions.
trait Ranking: Cache + Send + 'static {
    /// The sort key of the last row before a partition's end, if it has rows up to there.
    fn worst(&mut self, partition: &[u8]) -> Result<Option<&[u8]>>;

    fn forget(&mut self, partition: &[u8]) -> Result<()>;

    /// As [`Table::read_ahead`](freshet_state::Table::read_ahead).
    fn read_ahead<'a>(&mut self, partitions: impl Iterator<Item = &'a [u8]> + Clone) -> Result<()>;

    /// Takes one partition's `rows`, and adds their effect to `changes`.
    fn update<'a>(
        &mut self,
        partition: &[u8],
        rows: impl Iterator<Item = Row<'a>>,
        changes: &mut Emitted,
    ) -> Result<()>;
}

struct TopN<R> {
    partition: Selection,
    order: Selection,
    limits: Limits,
    /// The input's own columns, and its shared ones.
    parts: [Selection; 2],
    rankings: Exchange<R>,
    output: RowBuffer,
    /// Puts the emitted columns back in their order.
    restored: Selection,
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
    fn boxed(
        plan: &plan::TopN,
        limits: Limits,
        columns: &[Column],
        shared: &[usize],
        rankings: Exchange<R>,
    ) -> Result<Box<dyn Operator>> {
        let (partition, order) = (Selection::new(columns, &plan.partition)?, Selection::sorted(columns, &plan.order)?);
        let (input, shared) = (plan.input.columns(), Vec::from_iter(shared.iter().map(|&at| columns[at])));
        let unshared = |all: &[Column]| Vec::from_iter(all.iter().copied().filter(|own| !shared.contains(own)));
        let parts = [Selection::new(&input, &unshared(&input))?, Selection::new(&input, &shared)?];
        let emitted = [unshared(columns), shared].concat();
        let (output, restored) = (RowBuffer::new(&types_of(&emitted)), Selection::new(&emitted, columns)?);
        Ok(Box::new(Self { partition, order, limits, parts, rankings, output, restored }))
    }

    fn take(&mut self, step: &mut Step<'_>, delta: &Delta, out: &mut Sink<'_>) -> Result<()> {
        let (keys, sort_keys) = (self.partition.keys(&delta.batch)?, self.order.keys(&delta.batch)?);
        let ((order, ranges), end) = (cluster(&keys), self.limits.end.filter(|_| self.limits.is_append_only));
        let partitions = ranges.into_iter().map(|range| &order[range]).map(|rows| (keys.get(rows[0] as usize), rows));
        let parts = self.parts.each_ref().map(|part| part.arrays(&delta.batch));
        let (chunk, queues) = (Chunk { delta, parts, keys: &keys, sort_keys, end }, self.rankings.queues(partitions));
        self.rankings.merge(
            step,
            queues,
            delta.len(),
            |ranking, partitions, changes| chunk.rank(ranking, partitions, changes),
            |step, row, weight| {
                self.output.push(row, weight)?;
                if self.output.is_full() { out(step, self.restored.project(self.output.finish()?)?) } else { Ok(()) }
            },
        )?;
        self.output.drain(|delta| out(step, self.restored.project(delta)?))
    }
}

/// A chunk that is being ranked.
struct Chunk<'a> {
    delta: &'a Delta,
    /// Its own columns, and its shared ones.
    parts: [Vec<ArrayRef>; 2],
    keys: &'a Packed,
    sort_keys: Packed,
    /// The place past which a row can never come back, if there is one.
    end: Option<i64>,
}

impl Chunk<'_> {
    /// Takes the first few `partitions`, each given as the numbers of its rows.
    fn rank(&self, ranking: &mut impl Ranking, partitions: &mut Queue<&[u32]>, changes: &mut Emitted) -> Result<()> {
        let Self { delta, parts: [own, shared], keys, sort_keys, end } = self;
        ranking.read_ahead(partitions.iter().map(|(_, rows)| keys.get(rows[0] as usize)))?;
        let (mut kept, mut ranges) = (Vec::new(), Vec::new());
        for (ordinal, rows) in partitions.drain(..partitions.len().min(AHEAD)) {
            let start = kept.len();
            kept.extend_from_slice(rows);
            if let Some(end) = *end {
                let count = contenders(&mut kept[start..], sort_keys, end, ranking.worst(keys.get(rows[0] as usize))?);
                kept.truncate(start + count);
            }
            if start < kept.len() {
                ranges.push((ordinal, start..kept.len()));
            }
        }
        let (own, shared) =
            (row::encode_some(own, &kept), (!shared.is_empty()).then(|| row::encode_some(shared, &kept)));
        for (ordinal, range) in ranges {
            changes.ordinal = ordinal;
            let (partition, rows) = (keys.get(kept[range.start] as usize), range.map(|at| (at, kept[at] as usize)));
            let rows = rows.map(|(at, row)| Row {
                sort_key: sort_keys.get(row),
                own: own.get(at),
                shared: shared.as_ref().map(|all| all.get(at)),
                weight: delta.weight(row),
            });
            ranking.update(partition, rows, changes)?;
        }
        Ok(())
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
