//! A block is an immutable batch of columns that lives in memory, in a segment on the disk, or both.
//!
//! A block does not know its place in a stream, so a transaction can write it to disk before it commits. Its segment is
//! deleted with the last reference to it, which is why checkpoints, the log and snapshots all hold their blocks.

pub(crate) mod cache;
mod direct;
pub(crate) mod extents;
pub(crate) mod files;
pub(crate) mod parcel;
pub(crate) mod probed;
pub mod segment;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use arrow::array::{Array, ArrayRef};
use freshet_types::{Error, Oid, Result};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::block::cache::Blocks;
use crate::block::extents::Extents;
use crate::block::files::{Place, Places, Room};
use crate::block::segment::Compression;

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
    /// Whose rows it has, if it has any.
    relation: Oid,
    compression: Compression,
    /// Complete until the block is written. After that, whatever is cached.
    columns: Mutex<Vec<Option<ArrayRef>>>,
    /// Set when the block has been written.
    room: OnceLock<Room>,
    writing: Mutex<()>,
    /// What the cache counts for it. Changed only with `columns` locked.
    cached_bytes: AtomicU64,
    pub(crate) was_read: AtomicBool,
    has_passed: AtomicBool,
    /// Whether it leaves memory as soon as it is written.
    pub(crate) is_cold: AtomicBool,
    /// Whether small parts of it will be read, for which the kernel should cache it.
    is_probed: AtomicBool,
    /// Set when it is written, or first asked for.
    pub(crate) extents: OnceLock<Extents>,
}

fn memory_of(columns: &[Option<ArrayRef>]) -> usize {
    columns.iter().flatten().map(|column| column.get_buffer_memory_size()).sum()
}

/// The blocks must have been written.
pub(crate) fn places_of(blocks: &[Arc<Block>]) -> Result<Places> {
    let mut places = blocks.iter().map(|block| Ok((block.info.id, block.place()?))).collect::<Result<Places>>()?;
    places.retain(|id, place| *place != Place::first(*id));
    Ok(places)
}

impl Block {
    /// `columns` has the system columns, then the slots.
    pub(crate) fn new(
        blocks: &Arc<Blocks>,
        relation: Oid,
        columns: Vec<Option<ArrayRef>>,
        rows: usize,
        compression: Compression,
    ) -> Arc<Self> {
        let system = (0..SYSTEM_COLUMNS).map(|column| u8::from(columns[column].is_some()) << column).sum();
        let (slots, bytes) = (columns.len() - SYSTEM_COLUMNS, memory_of(&columns));
        let info = BlockInfo { id: blocks.next_id(), rows, slots, system, bytes };
        blocks.unwritten_bytes.fetch_add(bytes, Relaxed);
        Self::with(blocks, info, relation, columns, compression)
    }

    pub(crate) fn in_file(blocks: &Arc<Blocks>, info: BlockInfo, room: Room) -> Arc<Self> {
        let block = Self::with(blocks, info, Oid(0), vec![None; SYSTEM_COLUMNS + info.slots], Compression::None);
        block.room.get_or_init(|| room);
        block
    }

    fn with(
        blocks: &Arc<Blocks>,
        info: BlockInfo,
        relation: Oid,
        columns: Vec<Option<ArrayRef>>,
        compression: Compression,
    ) -> Arc<Self> {
        Arc::new(Self {
            info,
            blocks: blocks.clone(),
            relation,
            compression,
            columns: Mutex::new(columns),
            room: OnceLock::new(),
            writing: Mutex::default(),
            cached_bytes: 0.into(),
            was_read: false.into(),
            has_passed: false.into(),
            is_cold: false.into(),
            is_probed: false.into(),
            extents: OnceLock::new(),
        })
    }

    pub fn rows(&self) -> usize {
        self.info.rows
    }

    /// Whether it deserves a segment of its own, rather than a place in the log and in a stream's tail.
    pub fn is_large(&self) -> bool {
        self.info.rows >= 2048 || self.info.bytes >= 256 << 10
    }

    pub(crate) fn has(&self, column: System) -> bool {
        self.info.system & (1 << column as u8) != 0
    }

    /// Zero until it has been written.
    pub(crate) fn file_bytes(&self) -> u64 {
        self.room.get().map_or(0, |room| room.bytes)
    }

    /// It must have been written.
    pub(crate) fn place(&self) -> Result<Place> {
        self.room.get().map(Room::place).ok_or_else(|| Error::internal("a block is not in a file"))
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
            let places: Vec<_> = missing.iter().map(|&at| wanted[at]).collect();
            let loaded = segment::read(&self.blocks.files.directory, self.place()?, &self.info, &places)?;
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
        let _writing = self.writing.lock();
        if self.room.get().is_none() {
            let columns = self.columns.lock().clone();
            self.extents.get_or_init(|| Extents::of(&columns));
            let pieces = segment::encode(self.info.id, &columns, self.compression)?;
            let room = self.blocks.files.write(self.info.id, self.relation, &pieces, self.is_probed.load(Relaxed))?;
            self.room.get_or_init(|| room);
            self.blocks.unwritten_bytes.fetch_sub(self.info.bytes, Relaxed);
            self.cache(|columns| {
                if self.is_cold.load(Relaxed) {
                    columns.fill(None);
                }
            });
        }
        Ok(())
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        if self.room.get().is_none() {
            self.blocks.unwritten_bytes.fetch_sub(self.info.bytes, Relaxed);
        }
        self.blocks.dropped(*self.cached_bytes.get_mut());
    }
}
