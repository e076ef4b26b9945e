//! LIMIT and OFFSET, DISTINCT ON and top-N for each group.
//!
//! A partition's rows are kept in order, with ties broken by their bytes. A [`Cut`] marks the end of its first n, and
//! the result is what lies before the limit's cut less what lies before the offset's. A change only moves the cuts by
//! its own size, so the rows in between are never read.

use std::ops::Bound;

use freshet_planner::eval;
use freshet_planner::plan::{self, Expr};
use freshet_types::key::Packed;
use freshet_types::state::{Direction, Space, Table, prefix_end};
use freshet_types::{Context, Delta, Result, error};

use crate::operator::{Node, Operator, Sink, Step};
use crate::rows::{RowBuffer, Selection, cluster, encode, pick, types_of};
use crate::state::{Cut, Reader, add_held, caches, damaged, join, remove_while};

/// An entry's key is its sort key, its row, and the length of the sort key. Gives the first two.
fn split(key: &[u8]) -> Result<(&[u8], &[u8])> {
    let (both, length) = key.split_last_chunk().ok_or_else(damaged)?;
    both.split_at_checked(u32::from_be_bytes(*length) as usize).ok_or_else(damaged)
}

/// The sort key of the last row before `cut`.
fn edge_of(cut: &Cut) -> Result<Option<&[u8]>> {
    (cut.count > 0).then(|| split(&cut.key).map(|(sort_key, _)| sort_key)).transpose()
}

/// The changes to one partition's result, by entry.
#[derive(Default)]
struct Changes {
    keys: Vec<u8>,
    entries: Vec<(std::ops::Range<usize>, i64)>,
}

impl Changes {
    fn push(&mut self, key: &[u8], weight: i64) {
        if weight != 0 {
            self.entries.push((self.keys.len()..self.keys.len() + key.len(), weight));
            self.keys.extend_from_slice(key);
        }
    }

    /// Shows `emit` the net change to each row, in the rows' order.
    fn drain(&mut self, mut emit: impl FnMut(&[u8], i64) -> Result<()>) -> Result<()> {
        let key = |entry: &(std::ops::Range<usize>, i64)| &self.keys[entry.0.clone()];
        self.entries.sort_unstable_by(|a, b| key(a).cmp(key(b)));
        for same in self.entries.chunk_by(|a, b| key(a) == key(b)) {
            match same.iter().map(|(_, weight)| weight).sum() {
                0 => {}
                weight => emit(split(key(&same[0]))?.1, weight)?,
            }
        }
        self.keys.clear();
        self.entries.clear();
        Ok(())
    }
}

pub struct TopN {
    partition: Selection,
    order: Selection,
    offset: i64,
    /// The offset plus the limit.
    end: Option<i64>,
    with_ties: bool,
    /// Then a row that falls past the end can never come back, and is not kept.
    is_append_only: bool,
    rows: Table,
    cuts: Table,
    /// The offset's cut and the limit's, of the partition at hand.
    current: [Cut; 2],
    changes: Changes,
    output: RowBuffer,
    buffer: Vec<u8>,
}

caches!(TopN: rows, cuts);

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

impl TopN {
    pub fn new(plan: &plan::TopN, is_append_only: bool, context: &Context, space: &Space) -> Result<Self> {
        let (input, (offset, end)) = (plan.input.columns(), bounds(plan, context)?);
        // With no ORDER BY every row ties with every other.
        let end = end.filter(|&end| !(plan.with_ties && plan.order.is_empty()) || end == offset);
        Ok(Self {
            partition: Selection::new(&input, &plan.partition)?,
            order: Selection::sorted(&input, &plan.order)?,
            offset,
            end,
            with_ties: plan.with_ties && end.is_some(),
            is_append_only,
            rows: Table::new(space.child(0)),
            cuts: Table::new(space.child(1)),
            current: Default::default(),
            changes: Changes::default(),
            output: RowBuffer::new(&types_of(&input)),
            buffer: Vec::new(),
        })
    }

    fn load_cuts(&mut self, partition: &[u8]) -> Result<()> {
        let mut saved = Reader(self.cuts.get(partition, &[])?.unwrap_or_default());
        self.current.iter_mut().try_for_each(|cut| cut.read(&mut saved))
    }

    /// Moves to the front those of a partition's new rows that may be among its first `end`, and counts them.
    fn contenders(&mut self, partition: &[u8], rows: &mut [u32], sort_keys: &Packed, end: i64) -> Result<usize> {
        let sort_key = |row: u32| sort_keys.get(row as usize);
        self.load_cuts(partition)?;
        let mut worst = edge_of(&self.current[1])?.filter(|_| self.current[1].count >= end);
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
        Ok(kept)
    }

    fn take(&mut self, step: &mut Step<'_>, delta: &Delta, out: &mut Sink<'_>) -> Result<()> {
        let (partitions, sort_keys) = (self.partition.keys(&delta.batch)?, self.order.keys(&delta.batch)?);
        let (mut order, ranges) = cluster(&partitions);
        let (mut kept, mut ends) = (Vec::new(), vec![0]);
        for range in ranges {
            let rows = &mut order[range];
            let count = match self.end.filter(|_| self.is_append_only) {
                Some(end) => self.contenders(partitions.get(rows[0] as usize), rows, &sort_keys, end)?,
                None => rows.len(),
            };
            kept.extend_from_slice(&rows[..count]);
            ends.extend((count > 0).then_some(kept.len()));
        }
        let bytes = encode(&pick(delta, &kept)?);
        for range in ends.windows(2).map(|ends| ends[0]..ends[1]) {
            let partition = partitions.get(kept[range.start] as usize);
            let rows =
                range.map(|at| (sort_keys.get(kept[at] as usize), bytes.get(at), delta.weight(kept[at] as usize)));
            self.update(partition, rows)?;
            self.changes.drain(|row, weight| {
                self.output.push(row, weight)?;
                if self.output.is_full() { out(step, self.output.finish()?) } else { Ok(()) }
            })?;
        }
        self.output.drain(|delta| out(step, delta))?;
        step.pause(self)
    }

    /// Takes one partition's changes, each a sort key, a row and a weight.
    fn update<'a>(&mut self, partition: &[u8], changes: impl Iterator<Item = (&'a [u8], &'a [u8], i64)>) -> Result<()> {
        self.load_cuts(partition)?;
        let [skipped, limited] = &mut self.current;
        let edge = if self.with_ties { edge_of(limited)?.map(<[u8]>::to_vec) } else { None };
        for (sort_key, row, weight) in changes {
            let key = join(&mut self.buffer, &[sort_key, row, &(sort_key.len() as u32).to_be_bytes()]);
            let (weight, count) = add_held(&mut self.rows, partition, key, weight, &[])?;
            let mut shown = if self.end.is_some() { limited.apply(key, weight, count) } else { weight };
            if self.with_ties {
                shown = if Some(sort_key) <= edge.as_deref() { weight } else { 0 };
            }
            self.changes.push(key, shown - skipped.apply(key, weight, count));
        }
        skipped.settle(&mut self.rows, partition, self.offset, |key, weight| self.changes.push(key, -weight))?;
        if let Some(end) = self.end {
            let shown = i64::from(!self.with_ties);
            limited.settle(&mut self.rows, partition, end, |key, weight| self.changes.push(key, shown * weight))?;
        }
        if self.with_ties {
            let (old, new) = (edge.as_deref(), edge_of(limited)?);
            let (low, high, sign) = if old < new { (old, new, 1) } else { (new, old, -1) };
            let from = low.map(prefix_end).unwrap_or_default();
            self.rows.scan(partition, Bound::Included(&from), Direction::Forward, |key, value| {
                let is_between = Some(split(key)?.0) <= high;
                self.changes.push(key, if is_between { sign * Table::counted(value)?.0 } else { 0 });
                Ok(is_between)
            })?;
        }
        if self.is_append_only && Some(limited.count) == self.end {
            let past = if self.with_ties { edge_of(limited)?.map(prefix_end) } else { None };
            remove_while(
                &mut self.rows,
                partition,
                &past.unwrap_or_else(|| [&limited.key[..], &[0]].concat()),
                |_| true,
            )?;
        }
        if skipped.count == 0 && limited.count == 0 {
            self.cuts.remove(partition, &[]);
        } else {
            self.buffer.clear();
            self.current.iter().for_each(|cut| cut.write(&mut self.buffer));
            self.cuts.put(partition, &[], &self.buffer);
        }
        Ok(())
    }
}

impl Operator for TopN {
    fn step(&mut self, inputs: &mut [Node], step: &mut Step<'_>, out: &mut Sink<'_>) -> Result<()> {
        let is_empty = self.end == Some(self.offset);
        inputs[0].run(step, &mut |step, delta| if is_empty { Ok(()) } else { self.take(step, &delta, out) })
    }

    fn describe(&self, detail: &str) -> String {
        let state = match (self.is_append_only && self.end.is_some(), self.partition.is_empty()) {
            (true, true) if !self.with_ties => "the top rows, bounded",
            (true, true) => "the top rows and their ties, unbounded",
            (true, false) => "the top rows of each partition, unbounded",
            (false, _) => "every input row, unbounded",
        };
        format!("Top-N{detail}  [state: {state}]")
    }
}
