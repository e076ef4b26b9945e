//! A run is a block at its place in a stream, with a note of which of its rows are no longer current.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int64Array, Int64Builder};
use arrow::buffer::{BooleanBuffer, Buffer};
use arrow::compute::{concat, filter};
use arrow::datatypes::Int64Type;
use freshet_types::{Epoch, Micros, Offset, Result};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::block::{Block, SYSTEM_COLUMNS, System};
use crate::layout::Layout;
use crate::part::{Part, RowId};

/// The commit that a change belongs to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    /// The offset of the commit's first change.
    pub commit: Offset,
    pub epoch: Epoch,
    pub time: Micros,
}

#[derive(Clone)]
pub(crate) struct Run {
    pub block: Arc<Block>,
    /// The offset of the first row, and the one after the last. Only a compacted run has gaps between them.
    pub start: Offset,
    pub end: Offset,
    /// Of the last row; of all, unless the block has columns that say otherwise.
    pub stamp: Stamp,
    /// A bit for each row that is a retraction or has been retracted. `None` if there is no such row.
    pub dead: Option<Arc<Vec<u64>>>,
    pub live: usize,
}

impl Run {
    pub fn rows(&self) -> usize {
        self.block.rows()
    }

    pub fn is_live(&self, row: usize) -> bool {
        self.dead.as_ref().is_none_or(|dead| dead[row / 64] & (1 << (row % 64)) == 0)
    }

    /// Passes over those that are not live.
    pub fn kill(&mut self, rows: impl IntoIterator<Item = usize>) {
        let (mut rows, words) = (rows.into_iter().peekable(), self.rows().div_ceil(64));
        if rows.peek().is_none() {
            return;
        }
        let dead = Arc::make_mut(self.dead.get_or_insert_with(|| Arc::new(vec![0; words])));
        for row in rows {
            self.live -= usize::from(dead[row / 64] & (1 << (row % 64)) == 0);
            dead[row / 64] |= 1 << (row % 64);
        }
    }

    /// Which rows are live, unless all are.
    pub fn mask(&self) -> Option<BooleanArray> {
        let words: Vec<u64> = self.dead.as_ref()?.iter().map(|word| !word).collect();
        Some(BooleanArray::new(BooleanBuffer::new(Buffer::from_vec(words), 0, self.rows()), None))
    }

    /// A system column as it is stored.
    pub fn stored(&self, column: System) -> Result<Option<Int64Array>> {
        if !self.block.has(column) {
            return Ok(None);
        }
        Ok(self.block.column(column as usize)?.as_primitive_opt::<Int64Type>().cloned())
    }

    /// Gives the `ingest_time()` of each row.
    pub fn ingest_times(&self) -> Result<impl Fn(usize) -> Micros + use<>> {
        let column = if self.block.has(System::IngestTime) { System::IngestTime } else { System::CommitTime };
        let (times, time) = (self.stored(column)?, self.stamp.time);
        Ok(move |row| times.as_ref().map_or(time, |times| times.value(row)))
    }

    /// The value that all rows have in a system column that is not stored, if they have the same.
    fn constant(&self, column: System) -> Option<i64> {
        match column {
            _ if self.block.has(column) => None,
            System::IngestTime => self.constant(System::CommitTime),
            System::Commit => Some(self.stamp.commit as i64),
            System::Epoch => Some(self.stamp.epoch.0 as i64),
            System::CommitTime => Some(self.stamp.time),
            System::Retracts | System::RowId => None,
        }
    }

    /// A system column for `len` rows from `first`, worked out if it is not stored.
    pub fn system(&self, column: System, first: usize, len: usize) -> Result<Int64Array> {
        if let Some(stored) = self.stored(column)? {
            return Ok(stored.slice(first, len));
        }
        let start = (self.start + first as u64) as i64;
        Ok(match (self.constant(column), column) {
            (Some(value), _) => Int64Array::from_value(value, len),
            (None, System::Retracts) => Int64Array::new_null(len),
            (None, System::RowId) => Int64Array::from_iter_values(start..start + len as i64),
            (None, _) => self.system(System::CommitTime, first, len)?,
        })
    }

    /// The first row whose id is `id` or more.
    pub fn position(&self, id: RowId) -> Result<usize> {
        if id <= self.start {
            return Ok(0);
        }
        Ok(match self.stored(System::RowId)? {
            Some(ids) => ids.values().partition_point(|&stored| (stored as u64) < id),
            None => ((id - self.start) as usize).min(self.rows()),
        })
    }

    /// How many of `ids`, from the first on, lie within it.
    pub fn leading(&self, ids: &[i64]) -> usize {
        ids.iter().take_while(|&&id| (self.start..self.end).contains(&(id as RowId))).count()
    }

    /// Gives the row with an id that lies within it, if that is live.
    pub fn finder(&self) -> Result<impl Fn(RowId) -> Option<usize>> {
        let ids = self.stored(System::RowId)?;
        let row_of = move |id: RowId| match &ids {
            Some(ids) => ids.values().binary_search(&(id as i64)).ok(),
            None => Some((id - self.start) as usize).filter(|&row| row < self.rows()),
        };
        Ok(move |id| row_of(id).filter(|&row| self.is_live(row)))
    }

    /// `len` rows from `first`, live or not.
    pub fn read(&self, layout: &Layout, parts: &[Part], first: usize, len: usize) -> Result<Vec<ArrayRef>> {
        let is_stored = |slot: usize| slot < self.block.info.slots;
        let slots = parts.iter().filter_map(|part| match *part {
            Part::Slot(slot) if is_stored(slot) => Some(SYSTEM_COLUMNS + slot),
            _ => None,
        });
        let mut stored = self.block.read(&slots.collect::<SmallVec<[_; 16]>>())?.into_iter();
        let read = |part: &Part| -> Result<ArrayRef> {
            Ok(match *part {
                Part::Slot(slot) => match is_stored(slot).then(|| stored.next()).flatten() {
                    // It was stored before the slot's type was changed, and has been retracted.
                    Some(array) if !layout.holds(slot, &array) => layout.fill(slot, len)?,
                    Some(array) if len == array.len() => array,
                    Some(array) => array.slice(first, len),
                    None => layout.fill(slot, len)?,
                },
                Part::Offset | Part::RowId if *part == Part::Offset || !self.block.has(System::Retracts) => {
                    Arc::new(self.system(System::RowId, first, len)?)
                }
                Part::Offset | Part::RowId => {
                    let (own, retracted) =
                        (self.system(System::RowId, first, len)?, self.system(System::Retracts, first, len)?);
                    Arc::new(Int64Array::from_iter_values(
                        retracted.iter().zip(own.values()).map(|(id, own)| id.unwrap_or(*own)),
                    ))
                }
                Part::IngestTime => {
                    let times = self.system(System::IngestTime, first, len)?;
                    Arc::new(times.reinterpret_cast::<arrow::datatypes::TimestampMicrosecondType>())
                }
            })
        };
        parts.iter().map(read).collect()
    }

    /// One run with every change of `runs`, which are at consecutive offsets.
    pub fn merge(layout: &Layout, runs: &[Arc<Self>]) -> Result<Self> {
        let retracts = runs.iter().any(|run| run.block.has(System::Retracts));
        let per_row = [System::Retracts, System::IngestTime, System::Commit, System::Epoch, System::CommitTime];
        let mut merged = Self::rewrite(layout, runs, &per_row[if retracts { 0 } else { 2 }..], false)?;
        let mut first = 0;
        for run in runs {
            if run.dead.is_some() {
                merged.kill((0..run.rows()).filter(|&row| !run.is_live(row)).map(|row| first + row));
            }
            first += run.rows();
        }
        Ok(merged)
    }

    /// One run with just the live rows of `runs`.
    pub fn compact(layout: &Layout, runs: &[Arc<Self>]) -> Result<Self> {
        Self::rewrite(layout, runs, &[System::IngestTime, System::RowId], true)
    }

    fn rewrite(layout: &Layout, runs: &[Arc<Self>], system: &[System], only_live: bool) -> Result<Self> {
        let (parts, all_rows) = (layout.all_slots(), runs.iter().map(|run| run.rows()).sum());
        let masks: Vec<_> = runs.iter().map(|run| if only_live { run.mask() } else { None }).collect();
        let kept = |array: ArrayRef, mask: &Option<BooleanArray>| {
            mask.as_ref().map_or(Ok(array.clone()), |mask| filter(&array, mask))
        };
        let rows = if only_live { runs.iter().map(|run| run.live).sum() } else { all_rows };
        let mut columns = vec![None; SYSTEM_COLUMNS];
        for &column in system {
            let mut values = Int64Builder::with_capacity(rows);
            for (run, mask) in runs.iter().zip(&masks) {
                match run.constant(column) {
                    Some(value) => values.append_value_n(value, if only_live { run.live } else { run.rows() }),
                    None => {
                        values.append_array(kept(Arc::new(run.system(column, 0, run.rows())?), mask)?.as_primitive())
                    }
                }
            }
            columns[column as usize] = Some(Arc::new(values.finish()) as ArrayRef);
        }
        let mut pieces = vec![Vec::with_capacity(runs.len()); parts.len()];
        for (run, mask) in runs.iter().zip(&masks) {
            for (pieces, array) in pieces.iter_mut().zip(run.read(layout, &parts, 0, run.rows())?) {
                pieces.push(kept(array, mask)?);
            }
        }
        for pieces in pieces {
            columns.push(Some(concat(&pieces.iter().map(AsRef::as_ref).collect::<Vec<_>>())?));
        }
        let (first, last) = (&runs[0], &runs[runs.len() - 1]);
        let block = Block::new(&layout.blocks, layout.relation, columns, rows, layout.compression);
        Ok(Self { block, start: first.start, end: last.end, stamp: last.stamp, dead: None, live: rows })
    }
}
