//! A list of entries in the order of their epochs, whose older part leaves memory.
//!
//! New entries are in the tail. A checkpoint writes them as chunks, and the full ones then replace their entries. A
//! stream that is far behind reads them back a chunk at a time.

use std::collections::VecDeque;
use std::sync::Arc;

use freshet_storage::{Chunk, Parcel, Storage};
use freshet_types::{Epoch, Error, Result, error};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::turn::{Report, Turn};

const CHUNK_ENTRIES: usize = if cfg!(test) { 4 } else { 512 };

pub(crate) trait Dated: Serialize + DeserializeOwned {
    fn epoch(&self) -> Epoch;

    /// Whether it would lose something by being read back.
    fn must_stay(&self) -> bool {
        false
    }
}

impl Dated for Turn {
    fn epoch(&self) -> Epoch {
        self.epoch
    }

    fn must_stay(&self) -> bool {
        self.world.is_some()
    }
}

impl Dated for Report {
    fn epoch(&self) -> Epoch {
        self.epoch
    }
}

pub(crate) struct Timeline<T> {
    chunks: VecDeque<Chunk>,
    tail: VecDeque<Arc<T>>,
    /// The entries of the chunk that was read last.
    read: Vec<Arc<T>>,
}

/// What a checkpoint makes of a timeline.
pub(crate) struct Sealed {
    pub chunks: Vec<Chunk>,
    /// Which of them can replace entries of the tail.
    full: std::ops::Range<usize>,
}

impl<T: Dated> Timeline<T> {
    pub fn new(chunks: Vec<Chunk>) -> Self {
        Self { chunks: chunks.into(), tail: VecDeque::new(), read: Vec::new() }
    }

    pub fn last_epoch(&self) -> Option<Epoch> {
        self.tail.back().map(|entry| entry.epoch()).or(self.chunks.back().map(|chunk| chunk.epoch))
    }

    pub fn stored_bytes(&self) -> u64 {
        self.chunks.iter().map(|chunk| chunk.entries.bytes()).sum()
    }

    /// An entry that it has had already, as it may after a restart, is passed over.
    pub fn push(&mut self, entry: Arc<T>) {
        if Some(entry.epoch()) > self.last_epoch() {
            self.tail.push_back(entry);
        }
    }

    /// The first entry of `epoch` or a later one.
    pub fn first_from(&mut self, epoch: Epoch) -> Result<Option<Arc<T>>> {
        let Some(chunk) = self.chunks.get(self.chunks.partition_point(|chunk| chunk.epoch < epoch)) else {
            self.read = Vec::new();
            return Ok(self.tail.get(self.tail.partition_point(|entry| entry.epoch() < epoch)).cloned());
        };
        if self.read.last().is_none_or(|last| last.epoch() != chunk.epoch) {
            let damaged = |cause| error!(DATA_CORRUPTED, "could not read a derived stream's journal: {cause}");
            self.read = chunk.entries.read(|bytes| serde_json::from_slice(bytes).map_err(damaged))?;
        }
        Ok(self.read.get(self.read.partition_point(|entry| entry.epoch() < epoch)).cloned())
    }

    pub fn forget_through(&mut self, epoch: Epoch) {
        self.chunks.drain(..self.chunks.partition_point(|chunk| chunk.epoch <= epoch));
        self.tail.drain(..self.tail.partition_point(|entry| entry.epoch() <= epoch));
        self.tail.shrink_to(2 * self.tail.len() + 8);
    }

    /// A copy with the entries up to `epoch`, which must include those in chunks.
    pub fn through(&self, epoch: Epoch) -> Self {
        let tail = self.tail.iter().take_while(|entry| entry.epoch() <= epoch).cloned().collect();
        Self { chunks: self.chunks.clone(), tail, read: Vec::new() }
    }

    pub fn seal(mut self, storage: &Storage) -> Result<Sealed> {
        let (mut chunks, tail) = (Vec::from(self.chunks), self.tail.make_contiguous());
        let movable = tail.iter().take_while(|entry| !entry.must_stay()).count();
        let full = chunks.len()..chunks.len() + movable / CHUNK_ENTRIES;
        for entries in tail.chunks(CHUNK_ENTRIES) {
            let bytes = serde_json::to_vec(entries).map_err(Error::internal)?;
            chunks.push(Chunk {
                epoch: entries[entries.len() - 1].epoch(),
                entries: Parcel::new(storage.blocks(), &bytes),
            });
        }
        Ok(Sealed { chunks, full })
    }

    /// Gives up the entries that a copy of this timeline has put in full chunks.
    pub fn adopt(&mut self, sealed: &Sealed) {
        for chunk in &sealed.chunks[sealed.full.clone()] {
            let covered = self.tail.partition_point(|entry| entry.epoch() <= chunk.epoch);
            if covered > 0 {
                self.tail.drain(..covered);
                self.chunks.push_back(chunk.clone());
            }
        }
        self.tail.shrink_to(2 * self.tail.len() + 8);
    }
}
