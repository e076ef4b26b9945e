//! A parcel of which a few bytes at a time are read, straight from its file.
//!
//! The segment's own checksum is of the whole, so one for each small part is kept in memory. A parcel that is made to be probed
//! has those in a second slot, after the length, and its owner's notes in a third. It can then be opened without being read.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use freshet_types::Result;

use super::cache::Blocks;
use super::parcel::{Parcel, cold_block_of};
use super::segment::{self, ReadAt};
use crate::column::{Bytes, damaged};

const PART_BYTES: usize = if cfg!(test) { 64 } else { 1 << 10 };

const CHECKSUMS: usize = 1;
const NOTES: usize = 2;

pub(crate) struct Probed {
    pub parcel: Parcel,
    pub len: usize,
    checksums: Box<[u32]>,
    /// What [`segment::plain_body`] has said.
    body: Option<Option<u64>>,
}

/// Gives stretches of some bytes.
pub(crate) enum Probe<'a> {
    Memory(&'a [u8]),
    File(FileProbe<'a>),
}

pub(crate) struct FileProbe<'a> {
    of: &'a Probed,
    read_at: ReadAt<'a>,
    body: u64,
    /// The parts that were read last, and where they start.
    held: Vec<u8>,
    start: usize,
}

fn checksums_of(bytes: &[u8]) -> impl Iterator<Item = u32> {
    bytes.chunks(PART_BYTES).map(crc32fast::hash)
}

impl Probed {
    /// It leaves our memory when it has been written.
    pub fn new(blocks: &Arc<Blocks>, bytes: Vec<u8>, notes: Vec<u8>) -> Self {
        let (len, checksums): (_, Box<[u32]>) = (bytes.len(), checksums_of(&bytes).collect());
        let stored = [len as u32].iter().chain(&checksums).flat_map(|number| number.to_le_bytes()).collect();
        let block = cold_block_of(blocks, [bytes, stored, notes]);
        block.is_probed.store(true, Relaxed);
        Self { parcel: Parcel(block), len, checksums, body: None }
    }

    /// Whether [`new`](Self::new) has made it.
    pub fn has_notes(parcel: &Parcel) -> bool {
        parcel.0.info.slots > NOTES
    }

    /// With its notes, if it has any.
    pub fn reopen(parcel: &Parcel) -> Result<Option<(Self, Vec<u8>)>> {
        if !Self::has_notes(parcel) {
            return Ok(None);
        }
        let own = parcel.read_slot(CHECKSUMS, |stored| {
            let mut stored = Bytes(stored);
            let len = stored.u32()? as usize;
            let checksums = (0..len.div_ceil(PART_BYTES)).map(|_| stored.u32()).collect::<Result<_>>()?;
            Ok(Self { parcel: parcel.clone(), len, checksums, body: None })
        })?;
        parcel.read_slot(NOTES, |notes| Ok(Some((own, notes.to_vec()))))
    }

    /// `bytes` are those of `parcel`.
    pub fn of(parcel: Parcel, bytes: &[u8]) -> Self {
        Self { parcel, len: bytes.len(), checksums: checksums_of(bytes).collect(), body: None }
    }

    pub fn probe(&mut self, mut work: impl FnMut(&mut Probe<'_>) -> Result<()>) -> Result<()> {
        let block = self.parcel.0.clone();
        if block.file_bytes() == 0 || self.body == Some(None) {
            return self.parcel.read(|bytes| work(&mut Probe::Memory(bytes)));
        }
        segment::with_file(&block.blocks.files.directory, block.place()?, |_, read_at| {
            let body = self.body.map_or_else(|| segment::plain_body(read_at, &block.info), Ok)?;
            match *self.body.insert(body) {
                Some(body) => work(&mut Probe::File(FileProbe { of: self, read_at, body, held: Vec::new(), start: 0 })),
                None => self.probe(work),
            }
        })
    }
}

impl Probe<'_> {
    pub fn get(&mut self, range: Range<usize>) -> Result<&[u8]> {
        match self {
            Self::Memory(bytes) => bytes.get(range),
            Self::File(file) => {
                if range.start < file.start || range.end > file.start + file.held.len() {
                    file.load(range.start / PART_BYTES..range.end.div_ceil(PART_BYTES))?;
                }
                file.held.get(range.start - file.start..range.end - file.start)
            }
        }
        .ok_or_else(damaged)
    }
}

impl FileProbe<'_> {
    fn load(&mut self, parts: Range<usize>) -> Result<()> {
        let (start, end) = (parts.start * PART_BYTES, self.of.len.min(parts.end * PART_BYTES));
        let checksums = self.of.checksums.get(parts).ok_or_else(damaged)?;
        let bytes = (self.read_at)(self.body + start as u64, end - start)?;
        if !checksums_of(&bytes).eq(checksums.iter().copied()) {
            return Err(damaged());
        }
        (self.held, self.start) = (bytes, start);
        Ok(())
    }
}
