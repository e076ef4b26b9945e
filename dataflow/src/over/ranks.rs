//! `rank()` and `dense_rank()` alone. Peers share their results, so those are kept once for each *peerage*.
//!
//! A row that joins a peerage is emitted with its ranks at once, however many peers it has. When the step's changes
//! are in, the peerages from the first that changed on are ranked again, and only the rows of those that have moved
//! are read.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array};
use freshet_functions::over::OverFunction;
use freshet_plan as plan;
use freshet_state::{Direction, Space, Table};
use freshet_types::key::Packed;
use freshet_types::{BATCH_ROWS, Delta, Result, batch_of};

use crate::operator::{Inputs, Operator, Sink, Step};
use crate::rows::{RowBuffer, Selection, encode, types_of};
use crate::state::{Cursor, Fields, Then, add_held, caches, join, remove_partitions, sortable};

/// Partitions are ranked again once this many have changed, so that a step's memory is bounded.
const MOST_CHANGED: usize = if cfg!(test) { 2 } else { 8 * BATCH_ROWS };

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

pub struct Ranks {
    partition: Selection,
    order: Selection,
    /// Counted, by partition and then by sort key and row.
    rows: Table,
    /// By partition and sort key.
    peerages: Table,
    /// Each partition that has changed, with the least sort key at which it did.
    changed: BTreeMap<Vec<u8>, Vec<u8>>,
    output: RankedRows,
}

caches!(Ranks: rows, peerages);

struct RankedRows {
    rows: RowBuffer,
    ranks: Vec<[i64; 2]>,
    /// For each call, which of the two ranks it gives.
    calls: Vec<usize>,
}

impl RankedRows {
    fn push(&mut self, row: &[u8], ranks: [i64; 2], weight: i64) -> Result<()> {
        if ranks[0] == 0 || weight == 0 {
            return Ok(());
        }
        self.ranks.push(ranks);
        self.rows.push(row, weight)
    }

    fn drain(&mut self, step: &mut Step<'_>, out: &mut Sink<'_>) -> Result<()> {
        self.rows.drain(|delta| {
            let ranks = std::mem::take(&mut self.ranks);
            let results = self.calls.iter().map(|&which| -> ArrayRef {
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
        let calls = plan.calls.iter().map(|(_, call)| usize::from(call.function == OverFunction::DenseRank)).collect();
        Ok(Self {
            partition: Selection::new(&input, &plan.partition)?,
            order: Selection::sorted(&input, &plan.order)?,
            rows: Table::new(space.child(0)),
            peerages: Table::new(space.child(1)),
            changed: BTreeMap::new(),
            output: RankedRows { rows: RowBuffer::new(&types_of(&input)), ranks: Vec::new(), calls },
        })
    }

    fn take(&mut self, step: &mut Step<'_>, delta: &Delta, out: &mut Sink<'_>) -> Result<()> {
        let (partitions, sort_keys) = (self.partition.keys(&delta.batch)?, self.order.keys(&delta.batch)?);
        let mut buffer = Vec::new();
        for (at, row) in encode(delta).iter().enumerate() {
            let (partition, sort_key) = (partitions.get(at), sort_keys.get(at));
            let (weight, _) =
                add_held(&mut self.rows, partition, join(&mut buffer, &[sort_key, row]), delta.weight(at), &[])?;
            let old = self.peerages.get(partition, sort_key)?.map(Peerage::read).transpose()?.unwrap_or_default();
            Peerage { rows: old.rows.saturating_add(weight), ..old }.store(&mut self.peerages, partition, sort_key);
            self.output.push(row, old.ranks, weight)?;
            match self.changed.get_mut(partition) {
                Some(least) if *sort_key < least[..] => sort_key.clone_into(least),
                Some(_) => {}
                None => _ = self.changed.insert(partition.to_vec(), sort_key.to_vec()),
            }
        }
        self.output.drain(step, out)?;
        if self.changed.len() >= MOST_CHANGED {
            self.settle(step, out)?;
        }
        step.pause(self)
    }

    fn settle(&mut self, step: &mut Step<'_>, out: &mut Sink<'_>) -> Result<()> {
        for (partition, least) in std::mem::take(&mut self.changed) {
            self.rank(step, &partition, &least, out)?;
        }
        self.output.drain(step, out)
    }

    /// Ranks a partition's peerages from the sort key `from` on.
    fn rank(&mut self, step: &mut Step<'_>, partition: &[u8], from: &[u8], out: &mut Sink<'_>) -> Result<()> {
        let mut next = [1, 1];
        self.peerages.scan(partition, Bound::Excluded(from), Direction::Backward, |_, value| {
            let before = Peerage::read(value)?;
            next = [before.ranks[0].saturating_add(before.rows), before.ranks[1] + 1];
            Ok(false)
        })?;
        let (mut cursor, mut has_more) = (Cursor::at(from), true);
        while has_more {
            let (mut sort_keys, mut peerages) = (Packed::default(), Vec::new());
            has_more = cursor.scan(&mut self.peerages, partition, |sort_key, value| {
                sort_keys.push(sort_key);
                peerages.push(Peerage::read(value)?);
                Ok(Then::pause_if(peerages.len() >= BATCH_ROWS))
            })?;
            for (sort_key, old) in sort_keys.iter().zip(peerages) {
                if old.rows == 0 {
                    self.peerages.remove(partition, sort_key);
                    continue;
                }
                if old.ranks != next {
                    Peerage { ranks: next, ..old }.store(&mut self.peerages, partition, sort_key);
                    self.move_rows(step, [partition, sort_key], [old.ranks, next], out)?;
                }
                next = [next[0].saturating_add(old.rows), next[1] + 1];
            }
            step.pause(self)?;
        }
        Ok(())
    }

    fn move_rows(
        &mut self,
        step: &mut Step<'_>,
        [partition, sort_key]: [&[u8]; 2],
        [old, new]: [[i64; 2]; 2],
        out: &mut Sink<'_>,
    ) -> Result<()> {
        if old[0] != 0 && self.output.calls.iter().all(|&which| old[which] == new[which]) {
            return Ok(());
        }
        let mut cursor = Cursor::at(sort_key);
        while cursor.scan(&mut self.rows, partition, |key, value| {
            let Some(row) = key.strip_prefix(sort_key) else { return Ok(Then::Stop) };
            let count = Table::counted(value)?.0;
            self.output.push(row, old, -count)?;
            self.output.push(row, new, count)?;
            Ok(Then::pause_if(self.output.rows.is_full()))
        })? {
            self.output.drain(step, out)?;
            step.pause(self)?;
        }
        Ok(())
    }
}

impl Operator for Ranks {
    fn step(&mut self, inputs: &mut Inputs<'_>, step: &mut Step<'_>, out: &mut Sink<'_>) -> Result<()> {
        inputs.run(0, step, &mut |step, delta| self.take(step, &delta, out))?;
        self.settle(step, out)
    }

    fn forget(&mut self, keys: &Packed) -> Result<()> {
        remove_partitions(&mut self.rows, keys)?;
        remove_partitions(&mut self.peerages, keys)
    }

    fn describe(&self, detail: &str) -> String {
        format!("Over{detail}; a change recomputes the ranks after it  [state: every input row, unbounded]")
    }
}
