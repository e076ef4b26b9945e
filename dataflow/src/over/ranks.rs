//! `rank()` and `dense_rank()` alone. Peers share their results, so those are kept once for each *peerage*.
//!
//! A row that joins a peerage is emitted with its ranks at once, however many peers it has. When the step's changes
//! are in, the peerages from the first that changed on are ranked again, and only the rows of those that have moved
//! are read.

use std::ops::Bound;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array};
use freshet_functions::over::OverFunction;
use freshet_plan as plan;
use freshet_state::{AHEAD, Direction, Space, Table};
use freshet_types::key::Packed;
use freshet_types::{BATCH_ROWS, Delta, Result, batch_of};

use crate::exchange::{Emitted, Exchange, Queue};
use crate::operator::{Inputs, Operator, Sink, Step};
use crate::rows::{RowBuffer, Selection, encode, types_of};
use crate::state::{Cursor, Fields, KeyIndex, Then, add_held, caches, join, sortable};

/// Partitions are ranked again once this many have changed, so that a step's memory is bounded.
const MOST_CHANGED: usize = if cfg!(test) { 2 } else { 8 * BATCH_ROWS };

/// This many are read at a time.
const RANKED_PEERAGES: usize = if cfg!(test) { 2 } else { 256 };

#[derive(Clone, Copy, Default)]
struct Peerage {
    rows: i64,
    /// The rank and the dense rank that its rows were emitted with, or zeros if they have not been.
    ranks: [i64; 2],
}

impl Peerage {
    fn read(bytes: &[u8]) -> Result<Self> {
        let mut bytes = Fields(bytes);
        Ok(Self { rows: bytes.number()?, ranks: [bytes.number()?, bytes.number()?] })
    }

    fn store(self, table: &mut Table, partition: &[u8], sort_key: &[u8]) {
        table.put(partition, sort_key, [self.rows, self.ranks[0], self.ranks[1]].map(sortable).as_flattened());
    }
}

/// Emits a row after its ranks, if it has any yet.
fn emit(emitted: &mut Emitted, row: &[u8], ranks: [i64; 2], weight: i64) {
    if ranks[0] != 0 && weight != 0 {
        emitted.push(weight, |out| {
            out.extend_from_slice(ranks.map(sortable).as_flattened());
            out.extend_from_slice(row);
        });
    }
}

/// A partition that is to be ranked again, and how far that has got.
struct Changed {
    partition: Vec<u8>,
    /// The least sort key at which it has changed, and later the last that has been ranked.
    sort_key: Vec<u8>,
    /// The ranks of the next peerage, once that has begun.
    next: Option<[i64; 2]>,
    /// Of the peerage at `sort_key`: its old and its new ranks, and its rows that have yet to be emitted with them.
    moving: Option<([[i64; 2]; 2], Cursor)>,
}

struct Lane {
    /// Counted, by partition and then by sort key and row.
    rows: Table,
    /// By partition and sort key.
    peerages: Table,
    changed: Queue<Changed>,
    /// Each partition's place in `changed`.
    places: KeyIndex,
    buffer: Vec<u8>,
}

caches!(Lane: rows, peerages);

impl Lane {
    /// Takes one row, before which the operator has had `ordinal` rows.
    fn take(
        &mut self,
        ordinal: u64,
        [partition, sort_key, row]: [&[u8]; 3],
        weight: i64,
        out: &mut Emitted,
    ) -> Result<()> {
        let (weight, _) = add_held(&mut self.rows, partition, join(&mut self.buffer, &[sort_key, row]), weight, &[])?;
        let old = self.peerages.get(partition, sort_key)?.map(Peerage::read).transpose()?.unwrap_or_default();
        Peerage { rows: old.rows.saturating_add(weight), ..old }.store(&mut self.peerages, partition, sort_key);
        emit(out, row, old.ranks, weight);
        match self.changed.get_mut(self.places.intern(partition).0 as usize) {
            Some((_, changed)) if *sort_key < changed.sort_key[..] => sort_key.clone_into(&mut changed.sort_key),
            Some(_) => {}
            None => {
                let (partition, sort_key) = (partition.to_vec(), sort_key.to_vec());
                self.changed.push_back((ordinal, Changed { partition, sort_key, next: None, moving: None }));
            }
        }
        Ok(())
    }

    /// Ranks some of a partition's peerages, and gives whether those were the last. The `shown` ranks are in the result.
    fn rank(&mut self, changed: &mut Changed, shown: &[usize], out: &mut Emitted) -> Result<bool> {
        if !self.move_rows(changed, out)? {
            return Ok(false);
        }
        let (partition, from) = (&changed.partition, &changed.sort_key[..]);
        let mut next = changed.next.map_or_else(|| self.ranks_at(partition, from), Ok)?;
        let from = if changed.next.is_some() { Bound::Excluded(from) } else { Bound::Included(from) };
        let (mut sort_keys, mut peerages) = (Packed::default(), Vec::new());
        self.peerages.scan(partition, from, Direction::Forward, |sort_key, value| {
            sort_keys.push(sort_key);
            peerages.push(Peerage::read(value)?);
            Ok(peerages.len() < RANKED_PEERAGES)
        })?;
        out.spend(peerages.len());
        for (sort_key, &old) in sort_keys.iter().zip(&peerages) {
            if old.rows == 0 {
                self.peerages.remove(&changed.partition, sort_key);
            } else {
                if old.ranks != next {
                    Peerage { ranks: next, ..old }.store(&mut self.peerages, &changed.partition, sort_key);
                }
                if old.ranks[0] == 0 || shown.iter().any(|&which| old.ranks[which] != next[which]) {
                    changed.moving = Some(([old.ranks, next], Cursor::at(sort_key)));
                }
                next = [next[0].saturating_add(old.rows), next[1] + 1];
            }
            sort_key.clone_into(&mut changed.sort_key);
            changed.next = Some(next);
            if !self.move_rows(changed, out)? {
                return Ok(false);
            }
        }
        Ok(peerages.len() < RANKED_PEERAGES)
    }

    /// The ranks that a peerage with this sort key is to have.
    fn ranks_at(&mut self, partition: &[u8], sort_key: &[u8]) -> Result<[i64; 2]> {
        let mut ranks = [1, 1];
        self.peerages.scan(partition, Bound::Excluded(sort_key), Direction::Backward, |_, value| {
            let before = Peerage::read(value)?;
            ranks = [before.ranks[0].saturating_add(before.rows), before.ranks[1] + 1];
            Ok(false)
        })?;
        Ok(ranks)
    }

    /// Emits the rows of the peerage that is moving, and gives whether there was room for all.
    fn move_rows(&mut self, changed: &mut Changed, out: &mut Emitted) -> Result<bool> {
        let Some(([old, new], cursor)) = &mut changed.moving else { return Ok(true) };
        let has_more = cursor.scan(&mut self.rows, &changed.partition, |key, value| {
            let Some(row) = key.strip_prefix(&changed.sort_key[..]) else { return Ok(Then::Stop) };
            let count = Table::counted(value)?.0;
            emit(out, row, *old, -count);
            emit(out, row, *new, count);
            Ok(Then::pause_if(out.is_full()))
        })?;
        if !has_more {
            changed.moving = None;
        }
        Ok(!has_more)
    }
}

pub struct Ranks {
    partition: Selection,
    order: Selection,
    lanes: Exchange<Lane>,
    /// How many rows it has taken since it was opened, and how many of those it has settled.
    passed: u64,
    settled: u64,
    /// For each call, which of the two ranks it gives.
    shown: Vec<usize>,
    output: RankedRows,
}

caches!(Ranks: lanes);

struct RankedRows {
    rows: RowBuffer,
    ranks: Vec<[i64; 2]>,
}

impl RankedRows {
    /// Takes what a lane has emitted, and gives whether it is full.
    fn push(&mut self, emitted: &[u8], weight: i64) -> Result<bool> {
        let mut emitted = Fields(emitted);
        self.ranks.push([emitted.number()?, emitted.number()?]);
        self.rows.push(emitted.0, weight).map(|()| self.rows.is_full())
    }

    fn drain(&mut self, shown: &[usize], step: &mut Step<'_>, out: &mut Sink<'_>) -> Result<()> {
        self.rows.drain(|delta| {
            let ranks = std::mem::take(&mut self.ranks);
            let results = shown.iter().map(|&which| -> ArrayRef {
                Arc::new(Int64Array::from_iter_values(ranks.iter().map(|both| both[which])))
            });
            let columns = delta.batch.columns().iter().cloned().chain(results).collect();
            out(step, Delta { batch: batch_of(columns, ranks.len())?, weights: delta.weights })
        })
    }
}

impl Ranks {
    pub fn suits(plan: &plan::Over) -> bool {
        plan.calls.iter().all(|(_, call)| matches!(call.function, OverFunction::Rank | OverFunction::DenseRank))
    }

    pub fn new(plan: &plan::Over, space: &Space) -> Result<Self> {
        let input = plan.input.columns();
        let lane = || Lane {
            rows: Table::new(space.child(0)),
            peerages: Table::new(space.child(1)),
            changed: Queue::new(),
            places: KeyIndex::default(),
            buffer: Vec::new(),
        };
        Ok(Self {
            partition: Selection::new(&input, &plan.partition)?,
            order: Selection::sorted(&input, &plan.order)?,
            lanes: Exchange::new(lane),
            passed: 0,
            settled: 0,
            shown: plan.calls.iter().map(|(_, call)| usize::from(call.function == OverFunction::DenseRank)).collect(),
            output: RankedRows { rows: RowBuffer::new(&types_of(&input)), ranks: Vec::new() },
        })
    }

    /// As [`Exchange::merge`], and hands on all that is emitted.
    fn run<I: Send>(
        &mut self,
        step: &mut Step<'_>,
        queues: Vec<Queue<I>>,
        rows: usize,
        work: impl Fn(&mut Lane, &mut Queue<I>, &mut Emitted) -> Result<()> + Sync,
        out: &mut Sink<'_>,
    ) -> Result<()> {
        let Self { lanes, shown, output, .. } = self;
        lanes.merge(step, queues, rows, work, |step, emitted, weight| {
            if output.push(emitted, weight)? { output.drain(shown, step, out) } else { Ok(()) }
        })?;
        output.drain(shown, step, out)
    }

    fn take(&mut self, step: &mut Step<'_>, delta: &Delta, out: &mut Sink<'_>) -> Result<()> {
        let (partitions, sort_keys) = (self.partition.keys(&delta.batch)?, self.order.keys(&delta.batch)?);
        let (rows, passed) = (encode(delta), self.passed);
        self.passed += delta.len() as u64;
        let take = |lane: &mut Lane, queue: &mut Queue<()>, emitted: &mut Emitted| {
            let ahead = queue.iter().map(|(ordinal, ())| partitions.get(*ordinal as usize));
            [&mut lane.rows, &mut lane.peerages].into_iter().try_for_each(|table| table.read_ahead(ahead.clone()))?;
            queue.drain(..queue.len().min(AHEAD)).try_for_each(|(ordinal, ())| {
                emitted.ordinal = ordinal;
                let parts = [&partitions, &sort_keys, &rows].map(|all| all.get(ordinal as usize));
                lane.take(passed + ordinal, parts, delta.weight(ordinal as usize), emitted)
            })
        };
        let queues = self.lanes.queues(partitions.iter().map(|partition| (partition, ())));
        self.run(step, queues, delta.len(), take, out)?;
        let changed: usize = self.lanes.lanes().map(|lane| lane.changed.len()).sum();
        if changed >= MOST_CHANGED { self.settle(step, out) } else { Ok(()) }
    }

    fn settle(&mut self, step: &mut Step<'_>, out: &mut Sink<'_>) -> Result<()> {
        let (rows, shown) = (self.passed - std::mem::replace(&mut self.settled, self.passed), self.shown.clone());
        self.lanes.lanes().for_each(|lane| lane.places = KeyIndex::default());
        let queues = self.lanes.lanes().map(|lane| std::mem::take(&mut lane.changed)).collect();
        let rank = |lane: &mut Lane, queue: &mut Queue<Changed>, emitted: &mut Emitted| {
            let Some((ordinal, changed)) = queue.front_mut() else { return Ok(()) };
            emitted.ordinal = *ordinal;
            if lane.rank(changed, &shown, emitted)? {
                queue.pop_front();
            }
            Ok(())
        };
        self.run(step, queues, rows as usize, rank, out)
    }
}

impl Operator for Ranks {
    fn step(&mut self, inputs: &mut Inputs<'_>, step: &mut Step<'_>, out: &mut Sink<'_>) -> Result<()> {
        inputs.run(0, step, &mut |step, delta| self.take(step, &delta, out))?;
        self.settle(step, out)
    }

    fn forget(&mut self, keys: &Packed) -> Result<()> {
        keys.iter().try_for_each(|key| {
            let Lane { rows, peerages, .. } = self.lanes.of(key);
            [rows, peerages].into_iter().try_for_each(|table| table.remove_partition(key))
        })
    }

    fn describe(&self, detail: &str) -> String {
        format!("Over{detail}; a change recomputes the ranks after it  [state: every input row, unbounded]")
    }
}
