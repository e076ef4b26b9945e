//! One file of the log: its name, and the frames in it.
//!
//! ```text
//! name    NUMBER-FIRST-SALT.log      each in hexadecimal
//! frame   salt  checksum  length  epoch  synced  term  record
//! bytes    8       4        4       8      8      8    length
//! ```
//!
//! The checksum covers all that follows it. The salt is random, so that nothing in a record, and nothing that the disk
//! held before, passes for a frame. It also lets a reader find the frames that follow a bad one.

use freshet_types::{Epoch, Result, bail};

pub(super) const HEADER_BYTES: usize = 40;

/// Where the checksum's cover begins.
const COVERED_FROM: usize = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Name {
    /// Higher for each new file.
    pub number: u64,
    /// The epoch of its first frame, if it has one.
    pub first: Epoch,
    pub salt: u64,
}

impl Name {
    pub fn parse(name: &str) -> Option<Self> {
        let mut parts = name.strip_suffix(".log")?.splitn(3, '-').map(|part| u64::from_str_radix(part, 16).ok());
        Some(Self { number: parts.next()??, first: Epoch(parts.next()??), salt: parts.next()?? })
    }
}

impl std::fmt::Display for Name {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:08x}-{:012x}-{:016x}.log", self.number, self.first.0, self.salt)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Frame<'a> {
    pub epoch: Epoch,
    /// The last epoch that was known to be on disk when this one was written.
    pub synced: Epoch,
    /// Which primary wrote it. A lone server's is 0.
    pub term: u64,
    pub record: &'a [u8],
}

impl<'a> Frame<'a> {
    pub fn len(&self) -> usize {
        HEADER_BYTES + self.record.len()
    }

    pub fn write(&self, salt: u64, out: &mut Vec<u8>) -> Result<()> {
        let Ok(length) = u32::try_from(self.record.len()) else {
            bail!(PROGRAM_LIMIT_EXCEEDED, "a commit's record in the log exceeds 4 GB");
        };
        let start = out.len();
        out.extend(salt.to_le_bytes());
        out.extend([0; 4]);
        out.extend(length.to_le_bytes());
        out.extend([self.epoch.0, self.synced.0, self.term].into_iter().flat_map(u64::to_le_bytes));
        out.extend_from_slice(self.record);
        let checksum = crc32fast::hash(&out[start + COVERED_FROM..]);
        out[start + 8..start + COVERED_FROM].copy_from_slice(&checksum.to_le_bytes());
        Ok(())
    }

    /// The frame that `bytes` start with, if it is whole.
    pub fn read(salt: u64, bytes: &'a [u8]) -> Option<Self> {
        let word = |at: usize| Some(u64::from_le_bytes(*bytes.get(at..)?.first_chunk()?));
        let half = |at: usize| Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?));
        if word(0)? != salt {
            return None;
        }
        let covered = bytes.get(COVERED_FROM..HEADER_BYTES + half(12)? as usize)?;
        if crc32fast::hash(covered) != half(8)? {
            return None;
        }
        let record = &covered[HEADER_BYTES - COVERED_FROM..];
        Some(Self { epoch: Epoch(word(16)?), synced: Epoch(word(24)?), term: word(32)?, record })
    }

    /// The whole frames anywhere in `bytes`.
    pub fn search(salt: u64, bytes: &'a [u8]) -> Vec<Self> {
        let pattern = salt.to_le_bytes();
        memchr::memmem::find_iter(bytes, &pattern).filter_map(|at| Self::read(salt, &bytes[at..])).collect()
    }
}
