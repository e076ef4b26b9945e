//! A stable sort of any number of rows, in whatever memory it is allowed.
//!
//! Each row gets a key whose bytes compare as the row does. Rows are held until the pool has no more to give, and then
//! sorted and written out as a run. At the end the runs are merged, with ties going to the earlier run. If only the
//! first few rows are needed, the rest are dropped as it goes, and nothing is written.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::{Array, BooleanArray, RecordBatch};
use arrow::compute::{filter_record_batch, interleave};
use freshet_types::key::{self, Packed};
use freshet_types::{BATCH_BYTES, BATCH_ROWS, Interrupt, Result, Widths, batch_of};

use crate::bridge::{Memory, compacted_batch};
use crate::rows::Picked;
use crate::spill::{Reading, Spill, Spilled};

/// How many runs are merged at once, and the size of a run's batches. A merge holds one batch of each run.
const MERGED_RUNS: usize = 32;
const RUN_BATCH_BYTES: usize = 64 << 10;

pub(crate) struct Ordering {
    pub columns: Picked,
    pub orders: Vec<key::Order>,
}

impl Ordering {
    fn keyed(&self, batch: RecordBatch) -> Result<Keyed> {
        let keys =
            key::encode(&self.columns.types, &self.columns.arrays(&batch), Some(&self.orders), batch.num_rows())?;
        Ok(Keyed { widths: Widths::of(batch.columns()), batch, keys })
    }
}

struct Keyed {
    batch: RecordBatch,
    keys: Packed,
    widths: Widths,
}

/// A held row. The first bytes of its key settle most comparisons without a look at the rest.
#[derive(Clone, Copy)]
struct Place {
    prefix: u128,
    batch: u32,
    row: u32,
}

fn prefix(key: &[u8]) -> u128 {
    let (mut bytes, length) = ([0; 16], key.len().min(16));
    bytes[..length].copy_from_slice(&key[..length]);
    u128::from_be_bytes(bytes)
}

fn gather(batches: &[&RecordBatch], places: &[(usize, usize)]) -> Result<RecordBatch> {
    if let [batch] = batches
        && places.iter().map(|place| place.1).eq(0..batch.num_rows())
    {
        return Ok(RecordBatch::clone(batch));
    }
    let column = |at: usize| interleave(&batches.iter().map(|b| &**b.column(at)).collect::<Vec<&dyn Array>>(), places);
    batch_of((0..batches[0].num_columns()).map(column).collect::<Result<_, _>>()?, places.len())
}

pub(crate) struct Sorter {
    pub ordering: Arc<Ordering>,
    /// Rows after the first so many may be left out.
    pub needed: usize,
    pub memory: Memory,
    pub directory: PathBuf,
    pub interrupt: Arc<Interrupt>,
    pub held: Held,
}

#[derive(Default)]
pub(crate) struct Held {
    batches: Vec<Keyed>,
    rows: usize,
    /// No row whose key is this or higher is needed.
    cutoff: Option<Vec<u8>>,
    runs: Vec<Spilled>,
}

impl Sorter {
    pub fn push(&mut self, batch: &RecordBatch) -> Result<()> {
        let mut keyed = self.ordering.keyed(compacted_batch(batch)?)?;
        if let Some(cutoff) = &self.held.cutoff {
            let is_needed = BooleanArray::new(keyed.keys.iter().map(|key| key < &cutoff[..]).collect(), None);
            if is_needed.true_count() == 0 {
                return Ok(());
            }
            keyed = self.ordering.keyed(filter_record_batch(&keyed.batch, &is_needed)?)?;
        }
        if !self.hold(keyed) {
            return self.write_run();
        }
        if self.held.rows >= self.needed.saturating_mul(2).max(BATCH_ROWS / 8) {
            self.keep_only_needed()?;
        }
        Ok(())
    }

    /// Gives whether there is room for more.
    fn hold(&mut self, keyed: Keyed) -> bool {
        let rows = keyed.batch.num_rows();
        let bytes = keyed.batch.get_array_memory_size() + keyed.keys.bytes() + rows * (size_of::<Place>() + 8);
        self.held.rows += rows;
        self.held.batches.push(keyed);
        self.memory.take(bytes)
    }

    fn keep_only_needed(&mut self) -> Result<()> {
        let first: Vec<_> = self.sorted(BATCH_BYTES).collect::<Result<_>>()?;
        self.memory.set(0)?;
        for batch in first {
            let keyed = self.ordering.keyed(batch)?;
            self.held.cutoff = keyed.keys.iter().next_back().map(<[u8]>::to_vec);
            self.hold(keyed);
        }
        Ok(())
    }

    /// Takes the held rows that are needed, in order.
    fn sorted(&mut self, batch_bytes: usize) -> Reading {
        let (batches, mut places) = (std::mem::take(&mut self.held.batches), Vec::with_capacity(self.held.rows));
        self.held.rows = 0;
        for (keyed, batch) in batches.iter().zip(0..) {
            places.extend(keyed.keys.iter().zip(0..).map(|(key, row)| Place { prefix: prefix(key), batch, row }));
        }
        let rest = |place: &Place| (batches[place.batch as usize].keys.get(place.row as usize), place.batch, place.row);
        let compare = |a: &Place, b: &Place| a.prefix.cmp(&b.prefix).then_with(|| rest(a).cmp(&rest(b)));
        if self.needed < places.len() {
            places.select_nth_unstable_by(self.needed, compare);
            places.truncate(self.needed);
        }
        places.sort_unstable_by(compare);
        let mut places = places.into_iter().map(|place| (place.batch as usize, place.row as usize));
        Box::new(std::iter::from_fn(move || {
            // Only the batches that a piece draws on are looked at, since there may be thousands.
            let (mut sources, mut numbers) = (Vec::new(), vec![usize::MAX; batches.len()]);
            let (mut piece, mut bytes) = (Vec::new(), 0);
            while piece.len() < BATCH_ROWS
                && bytes < batch_bytes
                && let Some((batch, row)) = places.next()
            {
                if numbers[batch] == usize::MAX {
                    numbers[batch] = sources.len();
                    sources.push(&batches[batch].batch);
                }
                bytes += batches[batch].widths.get(row);
                piece.push((numbers[batch], row));
            }
            (!piece.is_empty()).then(|| gather(&sources, &piece))
        }))
    }

    fn write(&self, batches: Reading) -> Result<Spilled> {
        let mut run = Spill::new(&self.directory);
        for batch in batches {
            self.interrupt.check()?;
            run.push(&batch?)?;
        }
        run.finish()
    }

    fn write_run(&mut self) -> Result<()> {
        let sorted = self.sorted(RUN_BATCH_BYTES);
        let run = self.write(sorted)?;
        self.held.runs.push(run);
        self.memory.set(0)?;
        // Each run has a file open, so the newest are merged when there are enough of about one size.
        while let Some(first) = self.held.runs.len().checked_sub(MERGED_RUNS)
            && self.held.runs[first].rows * 4 <= self.held.runs[first..].iter().map(|run| run.rows).sum()
        {
            self.merge_from(first)?;
        }
        Ok(())
    }

    fn merge_from(&mut self, first: usize) -> Result<()> {
        let merge = Merge::of(&self.held.runs.split_off(first), &self.ordering, RUN_BATCH_BYTES)?;
        let run = self.write(Box::new(merge))?;
        self.held.runs.push(run);
        Ok(())
    }

    pub fn finish(mut self) -> Result<Reading> {
        if self.held.runs.is_empty() {
            let sorted = self.sorted(BATCH_BYTES);
            let memory = self.memory;
            return Ok(Box::new(sorted.inspect(move |_| _ = &memory)));
        }
        self.write_run()?;
        while self.held.runs.len() > MERGED_RUNS {
            self.merge_from(self.held.runs.len() - MERGED_RUNS)?;
        }
        Ok(Box::new(Merge::of(&self.held.runs, &self.ordering, BATCH_BYTES / 2)?))
    }
}

struct Cursor {
    rest: Reading,
    current: Keyed,
    row: usize,
}

struct Merge {
    ordering: Arc<Ordering>,
    cursors: Vec<Cursor>,
    /// The next key of each run that has one.
    next: BinaryHeap<Reverse<(Vec<u8>, usize)>>,
    batch_bytes: usize,
}

impl Merge {
    fn of(runs: &[Spilled], ordering: &Arc<Ordering>, batch_bytes: usize) -> Result<Self> {
        let mut merge = Self { ordering: ordering.clone(), cursors: Vec::new(), next: BinaryHeap::new(), batch_bytes };
        for run in runs {
            let mut rest = run.read()?;
            let Some(first) = rest.next() else { continue };
            let current = ordering.keyed(first?)?;
            merge.next.push(Reverse((current.keys.get(0).to_vec(), merge.cursors.len())));
            merge.cursors.push(Cursor { rest, current, row: 0 });
        }
        Ok(merge)
    }

    fn piece(&mut self) -> Result<RecordBatch> {
        let mut sources: Vec<_> = self.cursors.iter().map(|cursor| cursor.current.batch.clone()).collect();
        let (mut numbers, mut piece, mut bytes): (Vec<_>, _, _) = ((0..sources.len()).collect(), Vec::new(), 0);
        while piece.len() < BATCH_ROWS
            && bytes < self.batch_bytes
            && let Some(mut least) = self.next.peek_mut()
        {
            let Reverse((key, run)) = &mut *least;
            let cursor = &mut self.cursors[*run];
            piece.push((numbers[*run], cursor.row));
            bytes += cursor.current.widths.get(cursor.row);
            cursor.row += 1;
            if cursor.row == cursor.current.batch.num_rows() {
                let Some(batch) = cursor.rest.next() else {
                    std::collections::binary_heap::PeekMut::pop(least);
                    continue;
                };
                (cursor.current, cursor.row, numbers[*run]) = (self.ordering.keyed(batch?)?, 0, sources.len());
                sources.push(cursor.current.batch.clone());
            }
            cursor.current.keys.get(cursor.row).clone_into(key);
        }
        gather(&sources.iter().collect::<Vec<_>>(), &piece)
    }
}

impl Iterator for Merge {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        (!self.next.is_empty()).then(|| self.piece())
    }
}
