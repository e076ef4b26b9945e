//! A relation at one moment: its changes, and through them its rows.
//!
//! Every change is kept once, in a block. The current rows are the changes that added a row and have not been
//! retracted since. Recent changes are in the *tail*, where small blocks are merged as they pile up. A full block is
//! *sealed*: it joins `history`, which readers of offsets follow, and `rows`, which scans follow. The two lists share
//! the block until most of its rows are dead and `rows` takes a compact copy.
//!
//! A version is immutable once shared. A writer changes a clone, which copies only what it touches.

use std::ops::Range;
use std::sync::Arc;

use freshet_types::{BATCH_BYTES, BATCH_ROWS, Epoch, Error, Micros, Offset, Oid, Result};
use freshet_window::Frontier;
use serde::{Deserialize, Serialize};

use crate::block::{Block, System};
use crate::index::Index;
use crate::intake::Intakes;
use crate::layout::Layout;
use crate::part::RowId;
use crate::run::{Run, Stamp};

/// This many runs of the tail are merged at a time. Each row is copied once for every such factor.
const MERGED_RUNS: usize = 8;

/// While much is only in memory, a tail is sealed at this size.
const CROWDED_TAIL_BYTES: usize = 256 << 10;

/// More than the persist workers' queues hold, so that a writer rarely waits for one.
const UNWRITTEN_BLOCKS: usize = 32;

/// The newest time that a timestamp slot has held.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NewestTime {
    pub slot: usize,
    pub time: Micros,
    /// If it came from the server's clock: how far it is ahead of UTC, as a `timestamp` is by its writer's zone.
    pub stamp_offset: Option<Micros>,
}

/// What windows and readers need to know of a relation besides its rows.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Status {
    pub newest: Vec<NewestTime>,
    /// The last ADVANCE TO, and when it was committed.
    pub advanced_to: Option<Micros>,
    #[serde(default)]
    pub advanced_at: Micros,
    /// The offsets that were passed over after crashes, oldest first. A reader may have seen some of them before.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gaps: Vec<Range<Offset>>,
    /// The changes of each ALTER that rewrote the rows, and the slots that it changed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rewrites: Vec<(Range<Offset>, Vec<usize>)>,
    /// A slot that was given another type, and the offset at which that commit starts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub retypes: Vec<(usize, Offset)>,
    /// Each index that was added when there had been changes already, and when. A derived stream's key goes by its own id.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub indexed: Vec<(Oid, Epoch)>,
    /// No forgotten row had a later time in this slot, or with `None` a later `ingest_time()`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub forgotten: Vec<(Option<usize>, Micros)>,
    #[serde(default, skip_serializing_if = "Intakes::is_unused")]
    pub intakes: Intakes,
    /// The rest is for derived streams. The progress of each slot that is a window bound.
    pub frontiers: Vec<(usize, Frontier)>,
    pub watermark: Option<Micros>,
    pub late_rows: u64,
    pub error_rows: u64,
    /// The error of one of the failing rows.
    pub row_error: Option<Error>,
    /// Whether it may retract rows that a reader never had, because retention or the like has forgotten some.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_partial: bool,
    /// The inputs that had forgotten rows when it was filled.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub joined_late: Vec<Oid>,
    /// Why the stream has stopped, if it has.
    pub failure: Option<Error>,
}

impl Status {
    pub fn see(&mut self, seen: NewestTime) {
        match self.newest.iter_mut().find(|newest| newest.slot == seen.slot) {
            Some(newest) if seen.time > newest.time => *newest = seen,
            // A stamp that is not the newest still tells the offset, which changes when the clocks go back.
            Some(newest) if seen.time == newest.time || newest.stamp_offset.is_some() => {
                newest.stamp_offset = seen.stamp_offset.or(newest.stamp_offset);
            }
            Some(_) => {}
            None => self.newest.push(seen),
        }
    }
}

/// The numbers that a checkpoint keeps of a version.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Extent {
    /// The earliest change that a new reader may ask for.
    pub first_offset: Offset,
    pub next_offset: Offset,
    pub rows: u64,
    /// The rows below it have been forgotten.
    pub floor: RowId,
    /// How often the relation has been emptied by a restart.
    pub resets: u64,
    /// How far a reader must have got to step over the latest of those, and where the offsets went on.
    pub reset_at: Offset,
    pub resumed_at: Offset,
}

pub(crate) type Runs = Vec<Arc<Run>>;

#[derive(Clone)]
pub struct Version {
    pub layout: Arc<Layout>,
    pub status: Arc<Status>,
    pub(crate) extent: Extent,
    pub(crate) history: Arc<Runs>,
    pub(crate) rows: Arc<Runs>,
    pub(crate) tail: Runs,
}

impl Version {
    pub(crate) fn new(layout: Layout, first_offset: Offset) -> Self {
        Self {
            layout: Arc::new(layout),
            status: Arc::default(),
            extent: Extent { first_offset, next_offset: first_offset, ..Extent::default() },
            history: Arc::default(),
            rows: Arc::default(),
            tail: Vec::new(),
        }
    }

    pub fn extent(&self) -> &Extent {
        &self.extent
    }

    pub fn next_offset(&self) -> Offset {
        self.extent.next_offset
    }

    pub fn layout_mut(&mut self) -> &mut Layout {
        Arc::make_mut(&mut self.layout)
    }

    pub fn status_mut(&mut self) -> &mut Status {
        Arc::make_mut(&mut self.status)
    }

    /// Adds a block of insertions or of retractions. After an error the version and its indexes must not be used.
    pub fn append(&mut self, block: Arc<Block>, stamp: Stamp) -> Result<()> {
        let (start, rows) = (self.extent.next_offset, block.rows());
        if rows == 0 {
            return Ok(());
        }
        let mut run = Run { block, start, end: start + rows as u64, stamp, dead: None, live: rows };
        let retracted = run.stored(System::Retracts)?;
        for index in &self.layout.indexes {
            let keys = index.keys(&run.read(&self.layout, &index.parts(), 0, rows)?, rows)?;
            match &retracted {
                Some(ids) => index.remove(&keys, ids.values(), start),
                None => index.insert(&keys, start..run.end),
            }
        }
        match retracted {
            Some(ids) => {
                (run.dead, run.live) = (Some(Arc::new(vec![u64::MAX; rows.div_ceil(64)])), 0);
                let mut ids = ids.values().to_vec();
                ids.sort_unstable();
                self.kill(&ids)?;
            }
            None => self.extent.rows += rows as u64,
        }
        self.extent.next_offset = run.end;
        self.push(Arc::new(run));
        Ok(())
    }

    /// Ids that are in order are the quickest.
    fn kill(&mut self, mut ids: &[i64]) -> Result<()> {
        let (tail_start, floor) = (self.tail.first().map_or(Offset::MAX, |run| run.start), self.extent.floor);
        let (mut sparse, mut rows) = (Vec::new(), Vec::new());
        while let Some(id) = ids.first().map(|&id| id as RowId) {
            let is_sealed = id < tail_start;
            let runs = if is_sealed { &self.rows[..] } else { &self.tail[..] };
            let at = runs.partition_point(|run| run.end <= id);
            let count = runs.get(at).map_or(0, |run| run.leading(ids));
            let own = &ids[..count];
            ids = &ids[count.max(1)..];
            rows.clear();
            if own.iter().any(|&id| id as RowId >= floor) {
                rows.extend(own.iter().map(|&id| id as RowId).filter(|&id| id >= floor).filter_map(runs[at].finder()?));
            }
            if rows.is_empty() {
                continue;
            }
            let runs = if is_sealed { Arc::make_mut(&mut self.rows) } else { &mut self.tail };
            let run = Arc::make_mut(&mut runs[at]);
            let before = run.live;
            run.kill(rows.iter().copied());
            self.extent.rows -= (before - run.live) as u64;
            if is_sealed && is_sparse(run) && sparse.last() != Some(&at) {
                sparse.push(at);
            }
        }
        sparse.sort_unstable();
        sparse.dedup();
        sparse.into_iter().rev().for_each(|at| self.compact(at));
        Ok(())
    }

    /// Replaces a sealed run by its live rows, joined with those of the next if both are few.
    fn compact(&mut self, at: usize) {
        let rows = Arc::make_mut(&mut self.rows);
        if rows[at].live == 0 {
            return self.layout.blocks.pass(&rows.remove(at).block);
        }
        let is_small = |run: &Arc<Run>| run.live <= BATCH_ROWS / 4 && live_bytes(run) <= BATCH_BYTES / 4;
        let end = at + 1 + usize::from(rows.get(at + 1).is_some_and(is_small));
        let start =
            at - usize::from(end == rows.len() && at > 0 && is_small(&rows[at - 1]) && !is_sparse(&rows[at - 1]));
        // Compaction saves only time and space, so a block that cannot be read is left for a reader to report.
        if let Ok(run) = Run::compact(&self.layout, &rows[start..end]) {
            self.layout.blocks.persist(&run.block).ok();
            rows.splice(start..end, [Arc::new(run)]).for_each(|old| self.layout.blocks.pass(&old.block));
        }
    }

    fn push(&mut self, run: Arc<Run>) {
        if run.block.is_large() {
            self.seal_tail();
            return self.seal(run);
        }
        self.tail.push(run);
        let (rows, bytes) =
            self.tail.iter().fold((0, 0), |sum, run| (sum.0 + run.rows(), sum.1 + run.block.info.bytes));
        if rows >= BATCH_ROWS
            || bytes >= BATCH_BYTES
            || (bytes >= CROWDED_TAIL_BYTES && self.layout.blocks.is_crowded())
        {
            return self.seal_tail();
        }
        if let Some(first) = self.tail.len().checked_sub(MERGED_RUNS)
            && self.tail[first].rows() * 2 <= self.tail[first + 1..].iter().map(|run| run.rows()).sum()
        {
            self.merge_tail(first);
        }
    }

    /// As with compaction, the runs stay apart if one cannot be read.
    fn merge_tail(&mut self, first: usize) {
        if self.tail.len() > first + 1
            && let Ok(merged) = Run::merge(&self.layout, &self.tail[first..])
        {
            self.tail.splice(first.., [Arc::new(merged)]);
        }
    }

    /// The same version in fewer blocks.
    pub(crate) fn with_merged_tail(&self) -> Self {
        let mut merged = self.clone();
        merged.merge_tail(0);
        merged
    }

    pub(crate) fn seal_tail(&mut self) {
        self.merge_tail(0);
        std::mem::take(&mut self.tail).into_iter().for_each(|run| self.seal(run));
    }

    fn seal(&mut self, run: Arc<Run>) {
        // A block that could not be written stays in memory, and the next checkpoint reports why.
        self.layout.blocks.persist(&run.block).ok();
        Arc::make_mut(&mut self.history).push(run.clone());
        if run.live == 0 || (self.layout.has_state() && self.layout.is_list()) {
            self.layout.blocks.pass(&run.block);
        }
        if run.live > 0 {
            let is_sparse = is_sparse(&run);
            Arc::make_mut(&mut self.rows).push(run);
            if is_sparse {
                self.compact(self.rows.len() - 1);
            }
        }
    }

    /// For a transaction's own rows, which nobody reads by offset. Also fails if its blocks cannot be written,
    /// so that on a full disk a large transaction does not fill memory instead.
    pub fn drop_history(&mut self) -> Result<()> {
        if self.history.is_empty() {
            return Ok(());
        }
        self.history = Arc::default();
        let overdue = self.rows.len().checked_sub(UNWRITTEN_BLOCKS).map(|at| &self.rows[at].block);
        overdue.map_or(Ok(()), Block::write)
    }

    /// Leaves a gap in the offsets.
    pub fn skip(&mut self, changes: u64) {
        self.seal_tail();
        self.extent.next_offset += changes;
    }

    /// Goes on `len` offsets later, and remembers where.
    pub fn leave_gap(&mut self, len: u64) {
        let (start, first) = (self.extent.next_offset, self.extent.first_offset);
        self.skip(len);
        let gaps = &mut self.status_mut().gaps;
        gaps.retain(|gap| gap.end > first);
        gaps.push(start..start + len);
    }

    /// How many changes there are from `offset` on.
    pub fn changes_from(&self, offset: Offset) -> u64 {
        let passed_over: u64 = self.status.gaps.iter().map(|gap| gap.end.saturating_sub(offset.max(gap.start))).sum();
        self.extent.next_offset.saturating_sub(offset) - passed_over
    }

    /// Empties the relation with no retractions, and goes on `gap` offsets later.
    pub fn reset(&mut self, gap: u64) -> Result<()> {
        let Extent { next_offset, resets, reset_at, resumed_at, .. } = self.extent;
        let intakes = self.status.intakes.clone();
        *self = Self::new(Layout::clone(&self.layout), next_offset + gap);
        self.status_mut().intakes = intakes;
        let reset_at = if next_offset == resumed_at { reset_at } else { next_offset };
        self.extent = Extent { resets: resets + 1, reset_at, resumed_at: next_offset + gap, ..self.extent };
        self.layout.indexes.iter().try_for_each(|index| index.clear(next_offset + gap))
    }

    /// What a transaction sees once it has asked for every row to be forgotten.
    pub fn without_rows(&self) -> Self {
        let extent = Extent { rows: 0, floor: self.extent.next_offset, ..self.extent };
        Self { extent, rows: Arc::default(), ..self.clone() }
    }

    /// Forgets the rows and changes below `offset`, with no retractions.
    pub fn forget(&mut self, offset: Offset, epoch: Epoch) -> Result<()> {
        let offset = offset.min(self.extent.next_offset);
        if offset > self.extent.floor {
            let floor = self.extent.floor;
            self.note_forgotten(floor..offset);
            for run in self.rows.iter().chain(&self.tail).take_while(|run| run.start < offset) {
                let (first, end) = (run.position(floor)?, run.position(offset)?);
                self.extent.rows -= (first..end).filter(|&row| run.is_live(row)).count() as u64;
                for index in self.layout.indexes.iter().filter(|_| first < end) {
                    let keys = index.keys(&run.read(&self.layout, &index.parts(), first, end - first)?, end - first)?;
                    index.remove(&keys, run.system(System::RowId, first, end - first)?.values(), 0);
                }
            }
            self.extent.floor = offset;
            Arc::make_mut(&mut self.rows).retain(|run| run.end > offset);
        }
        self.trim(offset, epoch);
        Ok(())
    }

    /// Gives up the changes below `offset`. Those of `epoch`, which derived streams have yet to read, go the next time.
    pub fn trim(&mut self, offset: Offset, epoch: Epoch) {
        let first = self.extent.first_offset.max(offset.min(self.extent.next_offset));
        self.extent.first_offset = first;
        if self.tail.last().is_some_and(|run| run.end <= first && run.stamp.epoch < epoch) {
            self.seal_tail();
            let floor = self.extent.floor;
            Arc::make_mut(&mut self.rows).retain(|run| run.end > floor);
        }
        let gone = self.history.partition_point(|run| run.end <= first && run.stamp.epoch < epoch);
        if gone > 0 {
            Arc::make_mut(&mut self.history).drain(..gone);
        }
    }

    /// Fills a new index from the current rows, and adds it.
    pub fn add_index(&mut self, index: Arc<Index>, mut check: impl FnMut() -> Result<()>) -> Result<()> {
        for rows in self.scan(index.parts_and_id()) {
            let rows = rows?;
            let (keys, ids) = index.keys_and_ids(&rows)?;
            index.insert(&keys, ids);
            check()?;
        }
        index.start_at(self.extent.next_offset);
        self.layout_mut().indexes.push(index);
        Ok(())
    }

    fn blocks(&self) -> impl Iterator<Item = &Arc<Block>> {
        self.history.iter().chain(self.rows.iter()).chain(&self.tail).map(|run| &run.block)
    }

    pub fn disk_bytes(&self) -> u64 {
        let mut files: Vec<_> = self.blocks().map(|block| (block.info.id, block.file_bytes())).collect();
        files.sort_unstable();
        files.dedup();
        files.iter().map(|file| file.1).sum()
    }

    /// Drops from memory the blocks that lie wholly before the newest `changes`.
    pub fn evict_all_but(&self, changes: u64) {
        let keep_from = self.extent.next_offset.saturating_sub(changes);
        for runs in [&self.history, &self.rows] {
            runs.iter().take_while(|run| run.end <= keep_from).for_each(|run| run.block.evict());
        }
    }
}

fn is_sparse(run: &Run) -> bool {
    run.live * 4 < run.rows()
}

fn live_bytes(run: &Run) -> usize {
    run.block.info.bytes / run.rows() * run.live
}
