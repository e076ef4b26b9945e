//! The cached entries of one partition, in key order.
//!
//! Most partitions hold one entry and a few hold millions, so this is a list of short sorted chunks whose first chunk
//! and first entry live inline.

use std::cmp::Ordering;
use std::ops::Bound;

use smallvec::SmallVec;

use crate::{Direction, compare};

/// A chunk splits beyond this length, in a partition of up to some 100,000 entries.
const CHUNK_ENTRIES: usize = 64;

const INLINE_BYTES: usize = 32;

pub(super) struct Entry {
    /// The key, then the value.
    bytes: SmallVec<[u8; INLINE_BYTES]>,
    key_len: u32,
    /// Whether the store lacks this value.
    pub is_dirty: bool,
    /// Whether the store may hold some value under this key.
    pub is_stored: bool,
}

impl Entry {
    /// A dirty entry whose value is the parts of `value`, joined.
    pub fn new(key: &[u8], value: [&[u8]; 2], is_stored: bool) -> Self {
        let (parts, len) = ([key, value[0], value[1]], key.len() + value[0].len() + value[1].len());
        let bytes = if len > INLINE_BYTES {
            SmallVec::from_vec(parts.concat())
        } else {
            let (mut inline, mut end) = ([0; INLINE_BYTES], 0);
            for part in parts.into_iter().filter(|part| !part.is_empty()) {
                inline[end..end + part.len()].copy_from_slice(part);
                end += part.len();
            }
            SmallVec::from_buf_and_len(inline, len)
        };
        Self { bytes, key_len: key.len() as u32, is_dirty: true, is_stored }
    }

    pub fn clean(key: &[u8], value: &[u8]) -> Self {
        Self { is_dirty: false, ..Self::new(key, [value, &[]], true) }
    }

    #[inline]
    pub fn key(&self) -> &[u8] {
        &self.bytes[..self.key_len as usize]
    }

    #[inline]
    pub fn value(&self) -> &[u8] {
        &self.bytes[self.key_len as usize..]
    }

    pub fn value_mut(&mut self) -> &mut [u8] {
        self.is_dirty = true;
        &mut self.bytes[self.key_len as usize..]
    }

    /// Its share of memory, with the slack of its chunk and of the allocator.
    pub fn footprint(&self) -> usize {
        size_of::<Self>() * 3 / 2 + if self.bytes.spilled() { self.bytes.capacity() * 9 / 8 } else { 0 }
    }
}

type Chunk = SmallVec<[Entry; 1]>;

/// A chunk and a place in it, which may be its end.
#[derive(Clone, Copy)]
pub(super) struct Position(usize, usize);

/// No chunk is empty.
#[derive(Default)]
pub(super) struct Entries(SmallVec<[Chunk; 1]>);

impl Entries {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Where `key` is, or else where it belongs.
    pub fn find(&self, key: &[u8]) -> Result<Position, Position> {
        let Some(last) = self.0.last() else { return Err(Position(0, 0)) };
        let last_chunk = self.0.len() - 1;
        // Keys that hold a time or an id mostly arrive in ascending order.
        match compare(last[last.len() - 1].key(), key) {
            Ordering::Less => return Err(Position(last_chunk, last.len())),
            Ordering::Equal => return Ok(Position(last_chunk, last.len() - 1)),
            Ordering::Greater => {}
        }
        let chunk = self.0[1..].partition_point(|chunk| compare(chunk[0].key(), key).is_le());
        let found = self.0[chunk].binary_search_by(|entry| compare(entry.key(), key));
        found.map(|at| Position(chunk, at)).map_err(|at| Position(chunk, at))
    }

    pub fn at(&mut self, Position(chunk, at): Position) -> &mut Entry {
        &mut self.0[chunk][at]
    }

    pub fn insert(&mut self, Position(chunk, at): Position, entry: Entry) {
        let Some(entries) = self.0.get(chunk).map(Chunk::len) else {
            return self.0.push(SmallVec::from_buf([entry]));
        };
        // An insertion moves half a chunk, and a split half the list of chunks. This keeps the two costs level.
        if entries < CHUNK_ENTRIES || !entries.is_power_of_two() || entries * entries < 2 * self.0.len() {
            return if at == entries { self.0[chunk].push(entry) } else { self.0[chunk].insert(at, entry) };
        }
        if at == entries && chunk == self.0.len() - 1 {
            return self.0.push(SmallVec::from_buf([entry]));
        }
        let half = entries / 2;
        let upper = self.0[chunk].drain(half..).collect();
        self.0.insert(chunk + 1, upper);
        if at <= half { self.0[chunk].insert(at, entry) } else { self.0[chunk + 1].insert(at - half, entry) }
    }

    pub fn remove(&mut self, Position(chunk, at): Position) -> Entry {
        let entry = self.0[chunk].remove(at);
        if self.0[chunk].is_empty() {
            self.0.remove(chunk);
        }
        entry
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Entry> {
        self.0.iter_mut().flatten()
    }

    /// The entries from `from` onwards, in `direction`.
    pub fn walk(&self, from: Bound<&[u8]>, direction: Direction) -> Walk<'_> {
        let is_forward = direction == Direction::Forward;
        let Position(chunk, at) = match from {
            Bound::Unbounded if is_forward => Position(0, 0),
            Bound::Unbounded => Position(self.0.len(), 0),
            Bound::Included(key) | Bound::Excluded(key) => match self.find(key) {
                Ok(Position(chunk, at)) if is_forward == matches!(from, Bound::Excluded(_)) => Position(chunk, at + 1),
                Ok(position) | Err(position) => position,
            },
        };
        Walk { chunks: &self.0, chunk, at, is_forward }
    }
}

/// Stands between two entries.
pub(super) struct Walk<'a> {
    chunks: &'a [Chunk],
    chunk: usize,
    at: usize,
    is_forward: bool,
}

impl<'a> Iterator for Walk<'a> {
    type Item = &'a Entry;

    #[inline]
    fn next(&mut self) -> Option<&'a Entry> {
        if self.is_forward {
            if self.at == self.chunks.get(self.chunk)?.len() {
                (self.chunk, self.at) = (self.chunk + 1, 0);
            }
            self.at += 1;
            self.chunks.get(self.chunk)?.get(self.at - 1)
        } else {
            if self.at == 0 {
                self.chunk = self.chunk.checked_sub(1)?;
                self.at = self.chunks[self.chunk].len();
            }
            self.at -= 1;
            Some(&self.chunks[self.chunk][self.at])
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_partition_has_longer_chunks_and_keeps_its_order() {
        let (mut entries, count) = (Entries::default(), 200_003u64);
        for key in (0..count).map(|number| (number * 7919 % count).to_be_bytes()) {
            let Err(position) = entries.find(&key) else { panic!("a key came twice") };
            entries.insert(position, Entry::clean(&key, &[]));
        }
        assert!(entries.0.iter().any(|chunk| chunk.len() > CHUNK_ENTRIES));
        let keys = entries.walk(Bound::Unbounded, Direction::Forward).map(|entry| entry.key().to_vec());
        assert!(keys.eq((0..count).map(|key| key.to_be_bytes().to_vec())));
    }
}
