//! Reading a version: its rows, in order or by id, and its changes by offset.

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch, TimestampMicrosecondArray, UInt32Array};
use arrow::compute::{filter_record_batch, interleave, take};
use arrow::datatypes::TimestampMicrosecondType;
use freshet_types::{BATCH_BYTES, BATCH_ROWS, Delta, Micros, Offset, Result, batch_of};

use crate::block::{Block, SYSTEM_COLUMNS, System};
use crate::index::{Entry, Index, Span};
use crate::part::as_ids;
use crate::part::{Part, RowId};
use crate::run::{Run, Stamp};
use crate::version::{Runs, Version};

/// A batch of fetched rows has the blocks that it comes from in memory at once, and so comes from no more than this.
const FETCHED_RUNS: usize = 16;

/// The run at `at` of a sealed list followed by the tail.
fn nth<'a>(sealed: &'a Runs, tail: &'a Runs, at: usize) -> Option<&'a Arc<Run>> {
    sealed.get(at).or_else(|| tail.get(at - sealed.len()))
}

/// The first run of a sealed list, followed by the tail, that ends after `offset`.
fn seek(sealed: &Runs, tail: &Runs, offset: Offset) -> usize {
    sealed.partition_point(|run| run.end <= offset) + tail.partition_point(|run| run.end <= offset)
}

/// The current rows, oldest first.
pub struct Scan {
    version: Version,
    parts: Vec<Part>,
    runs: Range<usize>,
    bounds: Vec<(Part, RangeInclusive<i64>)>,
}

impl Scan {
    /// Passes over the blocks in which no row has these integers, dates or times.
    pub fn within(self, bounds: &[(Part, RangeInclusive<i64>)]) -> Self {
        Self { bounds: bounds.to_vec(), ..self }
    }

    fn may_match(&self, run: &Run) -> bool {
        self.bounds.iter().all(|(part, wanted)| {
            let extent = match *part {
                Part::Slot(slot) => run.block.extent(SYSTEM_COLUMNS + slot),
                Part::IngestTime if run.block.has(System::IngestTime) => None,
                Part::IngestTime if run.block.has(System::CommitTime) => run.block.extent(System::CommitTime as usize),
                Part::IngestTime => Some([run.stamp.time; 2]),
                Part::Offset | Part::RowId => Some([run.start as i64, run.end as i64 - 1]),
            };
            extent.is_none_or(|[least, greatest]| least <= *wanted.end() && *wanted.start() <= greatest)
        })
    }

    fn read(&self, run: &Run) -> Result<RecordBatch> {
        let first = run.position(self.version.extent.floor)?;
        let len = run.rows() - first;
        let batch = batch_of(run.read(&self.version.layout, &self.parts, first, len)?, len)?;
        Ok(match run.mask() {
            Some(mask) => filter_record_batch(&batch, &mask.slice(first, len))?,
            None => batch,
        })
    }
}

impl Iterator for Scan {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let run = nth(&self.version.rows, &self.version.tail, self.runs.next()?)?;
            match (run.live > 0 && self.may_match(run)).then(|| self.read(run)) {
                Some(Ok(batch)) if batch.num_rows() == 0 => {}
                None => {}
                found => return found,
            }
        }
    }
}

/// Consecutive changes from one block.
pub struct Changes {
    pub offsets: Range<Offset>,
    pub delta: Delta,
}

impl Version {
    pub fn scan(&self, parts: Vec<Part>) -> Scan {
        self.scan_pieces(parts, 0..self.pieces())
    }

    /// How many pieces, of a batch at most, the rows are in.
    pub fn pieces(&self) -> usize {
        self.rows.len() + self.tail.len()
    }

    pub fn scan_pieces(&self, parts: Vec<Part>, pieces: Range<usize>) -> Scan {
        Scan { version: self.clone(), parts, runs: pieces, bounds: Vec::new() }
    }

    /// The rows from this id on, and perhaps some before it.
    pub fn scan_from(&self, id: RowId, parts: Vec<Part>) -> Scan {
        self.scan_pieces(parts, seek(&self.rows, &self.tail, id)..self.pieces())
    }

    /// The run that a current row with this id would be in.
    fn run_of(&self, id: RowId) -> Option<&Arc<Run>> {
        nth(&self.rows, &self.tail, seek(&self.rows, &self.tail, id)).filter(|run| self.may_hold(run, id))
    }

    /// The same for each of `ids`. Neighbours are often in one run, which is then not searched for again.
    fn runs_of(&self, ids: &[RowId]) -> impl Iterator<Item = Option<&Arc<Run>>> {
        let mut last = None::<&Arc<Run>>;
        ids.iter().map(move |&id| {
            last = last.filter(|run| self.may_hold(run, id)).or_else(|| self.run_of(id));
            last
        })
    }

    fn may_hold(&self, run: &Run, id: RowId) -> bool {
        id >= self.extent.floor && (run.start..run.end).contains(&id)
    }

    pub fn contains(&self, id: RowId) -> Result<bool> {
        self.run_of(id).map_or(Ok(false), |run| Ok(run.finder()?(id).is_some()))
    }

    /// The id of a current row, given its low half, unless another row's has the same.
    pub(crate) fn whole_id(&self, half: u32) -> Result<Option<RowId>> {
        if self.next_offset() <= 1 << u32::BITS {
            return Ok(Some(half.into()));
        }
        let mut found = None;
        for id in (RowId::from(half)..self.next_offset()).step_by(1 << u32::BITS) {
            if self.contains(id)? && found.replace(id).is_some() {
                return Ok(None);
            }
        }
        Ok(found)
    }

    /// The rows with these ids, in the order given, leaving out those that are not current.
    pub fn fetch(&self, ids: &[RowId], parts: &[Part]) -> Result<RecordBatch> {
        // Each run with the stretch of it that is read. That is all, unless it lacks a slot, whose values are made up.
        let mut sources: Vec<(&Arc<Run>, Range<usize>)> = Vec::new();
        let (mut places, mut found) = (Vec::with_capacity(ids.len()), Vec::with_capacity(ids.len()));
        for (&id, run) in ids.iter().zip(self.runs_of(ids)) {
            if let Some(run) = run
                && let Some(row) = run.finder()?(id)
            {
                let source = sources.iter().rposition(|source| Arc::ptr_eq(source.0, run)).unwrap_or(sources.len());
                let is_complete = run.block.info.slots >= self.layout.slots.len();
                sources.extend(
                    (source == sources.len()).then(|| (run, if is_complete { 0..run.rows() } else { row..row })),
                );
                let stretch = &mut sources[source].1;
                *stretch = stretch.start.min(row)..stretch.end.max(row + 1);
                places.push((source, row));
                found.push(id as i64);
            }
        }
        let times = places.iter().map(|&(source, row)| Ok(sources[source].0.ingest_times()?(row)));
        let times = if parts.contains(&Part::IngestTime) { times.collect::<Result<_>>()? } else { Vec::new() };
        places.iter_mut().for_each(|(source, row)| *row -= sources[*source].1.start);
        let slots: Vec<_> = parts.iter().copied().filter(|part| matches!(part, Part::Slot(_))).collect();
        let read = sources.iter().map(|(run, rows)| run.read(&self.layout, &slots, rows.start, rows.len()));
        let (read, mut at) = (read.collect::<Result<Vec<_>>>()?, 0);
        let rows = (read.len() == 1).then(|| UInt32Array::from_iter_values(places.iter().map(|place| place.1 as u32)));
        let column = |part: &Part| -> Result<ArrayRef> {
            at += usize::from(matches!(part, Part::Slot(_)));
            Ok(match (*part, &rows) {
                (Part::Offset | Part::RowId, _) => Arc::new(Int64Array::from(found.clone())),
                (Part::IngestTime, _) => Arc::new(TimestampMicrosecondArray::from(times.clone())),
                (Part::Slot(slot), _) if places.is_empty() => self.layout.fill(slot, 0)?,
                (_, Some(rows)) if rows.len() == 1 && sources[0].0.rows() == 1 => read[0][at - 1].clone(),
                // A copy, so that the rows do not keep their whole block in memory.
                (_, Some(rows)) => take(&read[0][at - 1], rows, None)?,
                (_, None) => interleave(&read.iter().map(|run| &*run[at - 1]).collect::<Vec<_>>(), &places)?,
            })
        };
        batch_of(parts.iter().map(column).collect::<Result<_>>()?, places.len())
    }

    /// How many of `ids`, from the first, make a batch that is quick to [`fetch`](Self::fetch) in bounded memory.
    pub fn batch_len(&self, ids: &[RowId]) -> usize {
        if ids.len() < 2 {
            return ids.len();
        }
        let (mut bytes, mut runs, mut last) = (0, 0, None);
        let fits = |run: &Option<&Arc<Run>>| {
            let is_within = bytes < BATCH_BYTES && runs < FETCHED_RUNS;
            if let Some(run) = run {
                runs += usize::from(last.replace(run.start) != Some(run.start));
                bytes += run.block.info.bytes / run.rows();
            }
            is_within
        };
        self.runs_of(ids).take(BATCH_ROWS).take_while(fits).count()
    }

    /// Appends at least the ids of the rows that have `key`. Gives false if only a scan can tell.
    pub fn lookup(&self, index: &Index, key: &[u8], ids: &mut Vec<RowId>) -> Result<bool> {
        index.as_of(key, self.extent.next_offset, ids)
    }

    /// Appends at least the first `limit` entries of `span`, in no order. Gives false if only a scan can tell.
    pub fn entries(&self, index: &Index, span: &Span, limit: usize, found: &mut Vec<Entry>) -> Result<bool> {
        Ok(self.file_to_walk(index)? && index.entries(span, limit, self.extent.next_offset, found)?)
    }

    /// Blocks that retract those of these rows that are current.
    pub fn retractions<'a>(&'a self, mut ids: &'a [RowId]) -> impl Iterator<Item = Result<Arc<Block>>> + 'a {
        let parts = [vec![Part::Offset, Part::IngestTime], self.layout.all_slots()].concat();
        std::iter::from_fn(move || {
            let batch = ids.split_off(..self.batch_len(ids)).filter(|batch| !batch.is_empty())?;
            Some(self.fetch(batch, &parts).and_then(|rows| {
                let times = rows.column(1).as_primitive::<TimestampMicrosecondType>().reinterpret_cast();
                self.layout.retractions(as_ids(rows.column(0)).clone(), times, rows.columns()[2..].to_vec())
            }))
        })
    }

    /// A block that retracts rows whose values are at hand. An id of -1 stands for a row that has been forgotten.
    pub fn retraction_of(&self, ids: Vec<i64>, slots: Vec<ArrayRef>) -> Result<Arc<Block>> {
        // In order, each run is looked for once.
        let mut order = Vec::from_iter(ids.iter().map(|&id| id as RowId).zip(0_u32..));
        order.sort_unstable_by_key(|&(id, _)| id);
        let (mut times, mut rest) = (vec![0; ids.len()], &order[..]);
        while let Some(&(first, _)) = rest.first() {
            let run = self.run_of(first);
            let (own, later) = rest.split_at(run.map_or(1, |run| rest.partition_point(|&(id, _)| id < run.end)));
            if let Some(run) = run {
                let (find, time) = (run.finder()?, run.ingest_times()?);
                own.iter().for_each(|&(id, at)| times[at as usize] = find(id).map_or(0, &time));
            }
            rest = later;
        }
        self.layout.retractions(ids.into(), times.into(), slots)
    }

    /// The current rows as blocks of insertions, sharing the blocks that already are just that.
    pub fn insertions(&self) -> impl Iterator<Item = Result<Arc<Block>>> {
        let scan = self.scan(self.layout.all_slots());
        let runs = self.rows.iter().chain(&self.tail).filter(|run| run.live > 0 && run.end > self.extent.floor);
        runs.map(move |run| {
            if run.block.info.system == 0 && run.dead.is_none() && run.start >= self.extent.floor {
                return Ok(run.block.clone());
            }
            let batch = scan.read(run)?;
            self.layout.persisted(self.layout.insertions(batch.columns().to_vec(), batch.num_rows())?)
        })
    }

    /// The earliest change that a reader who is under way can still get.
    pub fn kept_from(&self) -> Offset {
        nth(&self.history, &self.tail, 0).map_or(self.extent.next_offset, |run| run.start).min(self.extent.first_offset)
    }

    /// The run with the first change at or after `offset`, and that change's row.
    fn change(&self, offset: Offset) -> Option<(&Arc<Run>, usize)> {
        let run = nth(&self.history, &self.tail, seek(&self.history, &self.tail, offset))?;
        Some((run, offset.saturating_sub(run.start) as usize))
    }

    /// The first changes in `offsets`, as many as share a block.
    pub fn changes(&self, offsets: Range<Offset>, parts: &[Part]) -> Result<Option<Changes>> {
        let Some((run, first)) = self.change(offsets.start) else { return Ok(None) };
        let offsets = run.start + first as u64..run.end.min(offsets.end);
        if offsets.is_empty() {
            return Ok(None);
        }
        let len = (offsets.end - offsets.start) as usize;
        let mut columns = run.read(&self.layout, parts, first, len)?;
        if self.layout.is_list() && self.tail.first().is_none_or(|unsealed| run.start < unsealed.start) {
            self.layout.blocks.pass(&run.block);
        }
        if run.block.has(System::RowId) {
            // A rewritten row has kept its id, which is not the offset of this change.
            for (column, _) in columns.iter_mut().zip(parts).filter(|(_, part)| **part == Part::Offset) {
                *column = Arc::new(Int64Array::from_iter_values(offsets.start as i64..offsets.end as i64));
            }
        }
        let batch = batch_of(columns, len)?;
        let weights =
            run.stored(System::Retracts)?.map(|ids| ids.slice(first, len)).filter(|ids| ids.null_count() < len);
        let weights = weights.map(|ids| (0..len).map(|row| if ids.is_null(row) { 1 } else { -1 }).collect());
        Ok(Some(Changes { offsets, delta: Delta { batch, weights } }))
    }

    /// The commit of the first change at or after `offset`.
    pub fn stamp(&self, offset: Offset) -> Result<Option<Stamp>> {
        let Some((run, row)) = self.change(offset) else { return Ok(None) };
        let read = |column| Ok::<_, freshet_types::Error>(run.system(column, row, 1)?.value(0));
        Ok(Some(match run.block.has(System::Commit) {
            true => Stamp {
                commit: read(System::Commit)? as u64,
                epoch: freshet_types::Epoch(read(System::Epoch)? as u64),
                time: read(System::CommitTime)?,
            },
            false => run.stamp,
        }))
    }

    /// The offset after the last change of the commit that holds `offset`.
    pub fn commit_end(&self, offset: Offset) -> Result<Offset> {
        self.first_above(System::Commit, offset as i64, |stamp| stamp.commit as i64)
    }

    /// Where to stop reading from `offset`, so as to take no more than a block and to end between commits if possible.
    pub fn piece_end(&self, offset: Offset) -> Result<Offset> {
        let Some((run, _)) = self.change(offset) else { return Ok(offset) };
        Ok(self
            .stamp(run.end)?
            .map(|next| next.commit)
            .filter(|&start| start > offset && start < run.end)
            .unwrap_or(run.end))
    }

    /// The offset after the last change of `epoch` or an earlier one.
    pub fn epoch_end(&self, epoch: freshet_types::Epoch) -> Result<Offset> {
        self.first_above(System::Epoch, epoch.0 as i64, |stamp| stamp.epoch.0 as i64)
    }

    /// The offset after the last change that was committed at or before `time`.
    pub fn time_end(&self, time: Micros) -> Result<Offset> {
        self.first_above(System::CommitTime, time, |stamp| stamp.time)
    }

    /// The first change whose value in `column`, which never decreases, is above `limit`.
    fn first_above(&self, column: System, limit: i64, of_last: fn(&Stamp) -> i64) -> Result<Offset> {
        let is_below = |run: &Arc<Run>| of_last(&run.stamp) <= limit;
        let at = self.history.partition_point(is_below) + self.tail.partition_point(is_below);
        let Some(run) = nth(&self.history, &self.tail, at) else { return Ok(self.extent.next_offset) };
        let row = run.stored(column)?.map_or(0, |values| values.values().partition_point(|&value| value <= limit));
        Ok(run.start + row as u64)
    }

    /// The offset after the last retraction that was committed at or before `time`, if it is still kept. Before it lie
    /// changes of rows that are gone; after it, none of them is that old.
    pub fn dead_history_end(&self, time: Micros) -> Result<Option<Offset>> {
        let end = self.time_end(time)?;
        let runs = self.history.iter().chain(&self.tail).rev().skip_while(|run| run.start >= end);
        for run in runs.take_while(|run| run.end > self.extent.first_offset) {
            let Some(ids) = run.stored(System::Retracts)? else { continue };
            if let Some(row) = (0..run.position(end)?).rfind(|&row| ids.is_valid(row)) {
                return Ok(Some(run.start + row as u64 + 1).filter(|&end| end > self.extent.first_offset));
            }
        }
        Ok(None)
    }

    /// The time of the newest commit that lies beyond the history's allowance, if one does. The allowance is for the
    /// blocks that hold retractions: `least_bytes`, or the size of the current rows if that is more.
    pub fn excess_history_time(&self, least_bytes: usize) -> Option<Micros> {
        let live: usize = self.rows.iter().map(|run| run.block.info.bytes / run.rows() * run.live).sum();
        let mut left = least_bytes.max(live);
        for run in self.history.iter().rev().filter(|run| run.block.has(System::Retracts)) {
            let Some(rest) = left.checked_sub(run.block.info.bytes) else { return Some(run.stamp.time) };
            left = rest;
        }
        None
    }

    /// Whether [`trim`](Self::trim) would free a block.
    pub fn has_garbage(&self) -> bool {
        let oldest = self.history.first().or(self.tail.last());
        oldest.is_some_and(|run| run.end <= self.extent.first_offset)
    }

    /// The oldest row that retention must keep so that `rows` rows remain.
    pub fn floor_keeping(&self, rows: u64) -> Result<RowId> {
        let mut wanted = rows as usize;
        for run in self.rows.iter().chain(&self.tail).rev().filter(|_| self.extent.rows > rows) {
            if wanted == 0 {
                return Ok(run.end);
            }
            if let Some(row) = (run.live >= wanted)
                .then(|| (0..run.rows()).rev().filter(|&r| run.is_live(r)).nth(wanted - 1))
                .flatten()
            {
                return Ok(run.system(System::RowId, row, 1)?.value(0) as RowId);
            }
            wanted -= run.live;
        }
        Ok(self.extent.floor)
    }
}
