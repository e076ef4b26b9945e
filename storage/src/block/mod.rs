//! A block is an immutable batch of columns that lives in memory, in a segment file, or both.
//!
//! A block does not know its place in a stream, so a transaction can write it to disk before it commits. Its file is
//! deleted with the last reference to it, which is why checkpoints, the log and snapshots all hold their blocks.

pub(crate) mod cache;
mod direct;
pub(crate) mod extents;
pub(crate) mod parcel;
pub mod segment;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use arrow::array::{Array, ArrayRef};
use freshet_types::{Error, Result};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::block::cache::Blocks;
use crate::block::extents::Extents;
use crate::block::segment::Compression;
use crate::directory::write_again;

/// The `bigint` columns that may precede a block's slots.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum System {
    /// NULL for a new row. For a retraction, the id of the row that it retracts, or -1 if that has been forgotten.
    Retracts,
    /// When the row, or the row that it retracts, was committed.
    IngestTime,
    /// Only where the rows are not at consecutive offsets.
    RowId,
    /// These three are there only if the block spans commits. A commit is named by the offset of its first change.
    Commit,
    Epoch,
    CommitTime,
}

pub(crate) const SYSTEM_COLUMNS: usize = System::CommitTime as usize + 1;

/// What a checkpoint or the log keeps of a block that is in a file.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct BlockInfo {
    pub id: u64,
    pub rows: usize,
    pub slots: usize,
    /// A bit for each system column that is present.
    pub system: u8,
    /// Its size in memory.
    pub bytes: usize,
}

impl BlockInfo {
    /// The places of the columns that are present.
    pub fn places(self) -> impl Iterator<Item = usize> {
        (0..SYSTEM_COLUMNS + self.slots)
            .filter(move |&place| place >= SYSTEM_COLUMNS || self.system & (1 << place) != 0)
    }
}

pub struct Block {
    pub(crate) info: BlockInfo,
    blocks: Arc<Blocks>,
    compression: Compression,
    /// Complete until the block is written. After that, whatever is cached.
    columns: Mutex<Vec<Option<ArrayRef>>>,
    /// Zero until the block is written.
    file_bytes: AtomicU64,
    /// Held while the file is written. Until its name is synced, how many syncs of the directory had failed before.
    unsynced_name: Mutex<Option<u64>>,
    /// What the cache counts for it. Changed only with `columns` locked.
    cached_bytes: AtomicU64,
    pub(crate) was_read: AtomicBool,
    has_passed: AtomicBool,
    /// Whether it leaves memory as soon as it is written.
    pub(crate) is_cold: AtomicBool,
    /// Set when it is written, or first asked for.
    pub(crate) extents: OnceLock<Extents>,
}

fn memory_of(columns: &[Option<ArrayRef>]) -> usize {
    columns.iter().flatten().map(|column| column.get_buffer_memory_size()).sum()
}

impl Block {
    /// `columns` has the system columns, then the slots.
    pub(crate) fn new(
        blocks: &Arc<Blocks>,
        columns: Vec<Option<ArrayRef>>,
        rows: usize,
        compression: Compression,
    ) -> Arc<Self> {
        let system = (0..SYSTEM_COLUMNS).map(|column| u8::from(columns[column].is_some()) << column).sum();
        let (slots, bytes) = (columns.len() - SYSTEM_COLUMNS, memory_of(&columns));
        Self::with(blocks, BlockInfo { id: blocks.next_id(), rows, slots, system, bytes }, columns, 0, compression)
    }

    pub(crate) fn in_file(blocks: &Arc<Blocks>, info: BlockInfo, file_bytes: u64) -> Arc<Self> {
        Self::with(blocks, info, vec![None; SYSTEM_COLUMNS + info.slots], file_bytes, Compression::None)
    }

    fn with(
        blocks: &Arc<Blocks>,
        info: BlockInfo,
        columns: Vec<Option<ArrayRef>>,
        file_bytes: u64,
        compression: Compression,
    ) -> Arc<Self> {
        Arc::new(Self {
            info,
            blocks: blocks.clone(),
            compression,
            columns: Mutex::new(columns),
            file_bytes: file_bytes.into(),
            unsynced_name: Mutex::default(),
            cached_bytes: 0.into(),
            was_read: false.into(),
            has_passed: false.into(),
            is_cold: false.into(),
            extents: OnceLock::new(),
        })
    }

    pub fn rows(&self) -> usize {
        self.info.rows
    }

    /// Whether it deserves a file of its own, rather than a place in the log and in a stream's tail.
    pub fn is_large(&self) -> bool {
        self.info.rows >= 2048 || self.info.bytes >= 256 << 10
    }

    pub(crate) fn has(&self, column: System) -> bool {
        self.info.system & (1 << column as u8) != 0
    }

    pub(crate) fn file_bytes(&self) -> u64 {
        self.file_bytes.load(Relaxed)
    }

    /// The columns at these places, all of which must be present.
    pub(crate) fn read(self: &Arc<Self>, wanted: &[usize]) -> Result<Vec<ArrayRef>> {
        self.was_read.store(true, Relaxed);
        let mut found: Vec<_> = {
            let columns = self.columns.lock();
            wanted.iter().map(|&column| columns[column].clone()).collect()
        };
        let missing: Vec<_> = (0..wanted.len()).filter(|&at| found[at].is_none()).collect();
        if !missing.is_empty() {
            let BlockInfo { id, rows, slots, .. } = self.info;
            let places: Vec<_> = missing.iter().map(|&at| wanted[at]).collect();
            let loaded = segment::read(&self.blocks.path(id), id, SYSTEM_COLUMNS + slots, rows, &places)?;
            self.cache(|columns| {
                for (at, array) in missing.into_iter().zip(loaded) {
                    columns[wanted[at]] = Some(array.clone());
                    found[at] = Some(array);
                }
            });
        }
        found.into_iter().collect::<Option<_>>().ok_or_else(|| Error::internal("a block lacks a column"))
    }

    pub(crate) fn column(self: &Arc<Self>, place: usize) -> Result<ArrayRef> {
        self.was_read.store(true, Relaxed);
        let cached = self.columns.lock()[place].clone();
        cached.map_or_else(|| Ok(self.read(&[place])?.swap_remove(0)), Ok)
    }

    /// Changes the cached columns, and tells the cache.
    fn cache(self: &Arc<Self>, change: impl FnOnce(&mut Vec<Option<ArrayRef>>)) {
        let mut columns = self.columns.lock();
        change(&mut columns);
        let bytes = memory_of(&columns) as u64;
        let before = self.cached_bytes.swap(bytes, Relaxed);
        drop(columns);
        self.blocks.cached(self, before, bytes);
    }

    /// Drops the columns from memory, if they are in a file.
    pub(crate) fn evict(self: &Arc<Self>) {
        if self.cached_bytes.load(Relaxed) > 0 {
            self.cache(|columns| columns.fill(None));
        }
    }

    /// Makes sure that the block is in a synced file. The directory is synced apart, once for many blocks.
    pub(crate) fn write(self: &Arc<Self>) -> Result<()> {
        let mut unsynced_name = self.unsynced_name.lock();
        if self.file_bytes() == 0 {
            *unsynced_name = Some(self.blocks.failed_syncs());
            let columns = self.columns.lock().clone();
            self.extents.get_or_init(|| Extents::of(&columns));
            let size = segment::write(&self.blocks.path(self.info.id), self.info.id, &columns, self.compression)?;
            self.file_bytes.store(size, Relaxed);
            self.cache(|columns| {
                if self.is_cold.load(Relaxed) {
                    columns.fill(None);
                }
            });
        }
        Ok(())
    }

    /// Writes the file again if a sync that was to save its name has failed.
    pub(crate) fn renew_doubtful_name(&self) -> Result<()> {
        let (mut unsynced_name, failures) = (self.unsynced_name.lock(), self.blocks.failed_syncs());
        if unsynced_name.is_some_and(|before| before < failures) {
            write_again(&self.blocks.path(self.info.id))?;
            *unsynced_name = Some(failures);
        }
        Ok(())
    }

    pub(crate) fn note_name_synced(&self) {
        *self.unsynced_name.lock() = None;
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        self.blocks.dropped(self.info.id, *self.cached_bytes.get_mut(), *self.file_bytes.get_mut() > 0);
    }
}
