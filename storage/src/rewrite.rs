//! An ALTER that gives every row new values in some slots.
//!
//! Its commit retracts each row and adds it again, under the id and the ingest time that it had. So to a reader of other
//! slots nothing has changed, and it passes over the commit.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{Int64Type, TimestampMicrosecondType};
use freshet_types::{Error, Offset, Result, Type, error};

use crate::block::{Block, SYSTEM_COLUMNS, System};
use crate::part::{Part, RowId};
use crate::read::Changes;
use crate::record::Change;
use crate::run::{Run, Stamp};
use crate::version::Version;

impl Version {
    /// A block that stands for the rows with these ascending ids, given every slot. Forgotten ones are left out.
    pub fn replacements(&self, ids: &[RowId], rows: &RecordBatch) -> Result<Arc<Block>> {
        let kept = self.fetch(ids, &[Part::Offset, Part::IngestTime])?;
        let rows = rows.slice(rows.num_rows() - kept.num_rows(), kept.num_rows());
        let times = kept.column(1).as_primitive::<TimestampMicrosecondType>().reinterpret_cast::<Int64Type>();
        let mut columns: Vec<Option<ArrayRef>> = vec![None; SYSTEM_COLUMNS];
        columns[System::RowId as usize] = Some(kept.column(0).clone());
        columns[System::IngestTime as usize] = Some(Arc::new(times));
        columns.extend(rows.columns().iter().cloned().map(Some));
        let layout = &self.layout;
        layout.persisted(Block::new(&layout.blocks, layout.relation, columns, rows.num_rows(), layout.compression))
    }

    /// The blocks of `change` delete some rows, retract all the others, hold the [`replacements`](Self::replacements) of
    /// those, and then add new ones.
    pub(crate) fn rewrite(&mut self, change: &Change, stamp: Stamp) -> Result<()> {
        let (deletions, blocks) = change.blocks.split_at(change.deletions);
        let (retractions, blocks) = blocks.split_at(blocks.partition_point(|block| block.has(System::Retracts)));
        let (replacements, insertions) = blocks.split_at(blocks.partition_point(|block| block.has(System::RowId)));
        deletions.iter().try_for_each(|block| self.append(block.clone(), stamp))?;
        let start = self.next_offset();
        retractions.iter().try_for_each(|block| self.append(block.clone(), stamp))?;
        self.seal_tail();
        let mut rows = Vec::new();
        for block in replacements.iter().filter(|block| block.rows() > 0) {
            let (first, len) = (self.next_offset(), block.rows());
            let change =
                Run { block: block.clone(), start: first, end: first + len as u64, stamp, dead: None, live: len };
            let ids = change.stored(System::RowId)?.ok_or_else(|| Error::internal("rewritten rows have no ids"))?;
            let run = Run { start: ids.value(0) as RowId, end: ids.value(len - 1) as RowId + 1, ..change.clone() };
            let forgotten = run.position(self.extent.floor)?;
            for index in &self.layout.indexes {
                let keys = index
                    .keys(&run.read(&self.layout, &index.parts(), forgotten, len - forgotten)?, len - forgotten)?;
                index.insert(&keys, ids.values()[forgotten..].iter().map(|&id| id as RowId));
            }
            // A block that could not be written stays in memory, and the next checkpoint reports why.
            self.layout.blocks.persist(block).ok();
            self.extent.rows += (ids.len() - forgotten) as u64;
            self.extent.next_offset = change.end;
            Arc::make_mut(&mut self.history).push(Arc::new(change));
            rows.extend((forgotten < len).then(|| Arc::new(run)));
        }
        self.rows = Arc::new(rows);
        let offsets = start..self.next_offset();
        self.status_mut().rewrites.push((offsets, change.rewritten.clone()));
        insertions.iter().try_for_each(|block| self.append(block.clone(), stamp))
    }

    pub(crate) fn retype(&mut self, slot: usize, ty: Type) {
        let (before, start) = (self.layout.slots[slot].ty, self.next_offset());
        self.layout_mut().slots[slot].retype(ty);
        if [before, ty].iter().any(|ty| !matches!(*ty, Type::TEXT | Type::VARCHAR)) {
            let retypes = &mut self.status_mut().retypes;
            retypes.retain(|earlier| earlier.0 != slot);
            retypes.push((slot, start));
        }
    }

    /// The first change from which on every slot can be read.
    pub fn readable_from(&self) -> Result<Offset> {
        let Some(start) = self.status.retypes.iter().map(|retype| retype.1).max() else { return Ok(0) };
        let retracts = self.changes(start..start + 1, &[])?.is_some_and(|first| first.delta.weight(0) < 0);
        if retracts { self.commit_end(start) } else { Ok(start) }
    }

    /// The values that a slot had under another type are gone, from the retractions that end them too.
    fn check_types_kept(&self, changes: &Changes, parts: &[Part]) -> Result<()> {
        let read = self.status.retypes.iter().filter(|(slot, _)| parts.contains(&Part::Slot(*slot)));
        let (Some(start), first) = (read.map(|retype| retype.1).max(), changes.offsets.start) else { return Ok(()) };
        if first < start
            || (changes.delta.weight(0) < 0 && self.stamp(first)?.is_some_and(|stamp| stamp.commit == start))
        {
            return Err(error!(
                INVALID_PARAMETER_VALUE,
                "the change at offset {first} is from before a column was given another type"
            )
            .with_hint("Read the current rows again, or leave that column out."));
        }
        Ok(())
    }

    /// As [`changes`](Self::changes), but a rewrite of other slots than `parts` comes with no rows.
    pub fn changes_to(&self, offsets: Range<Offset>, parts: &[Part]) -> Result<Option<Changes>> {
        let Some(mut changes) = self.changes(offsets.clone(), parts)? else { return Ok(None) };
        self.check_types_kept(&changes, parts)?;
        let rewrites = self.status.rewrites.iter();
        let mut unseen = rewrites.filter(|(_, slots)| slots.iter().all(|&slot| !parts.contains(&Part::Slot(slot))));
        // Its retractions may share a block with earlier changes.
        let overlaps =
            |rewrite: &Range<Offset>| rewrite.start < changes.offsets.end && changes.offsets.start < rewrite.end;
        if let Some((rewrite, _)) = unseen.find(|(rewrite, _)| overlaps(rewrite)) {
            let before = rewrite.start.saturating_sub(changes.offsets.start) as usize;
            changes.delta = changes.delta.slice(0, before);
            changes.offsets.end = if before > 0 { rewrite.start } else { rewrite.end.min(offsets.end) };
        }
        Ok(Some(changes))
    }
}
