//! The cached entries of one partition, in key order.
//!
//! Most partitions hold one entry and a few hold millions, so this is a list of short sorted chunks whose first chunk
//! and first entry live inline.

use std::cmp::Ordering;
use std::ops::Bound;

use crate::Direction;
use crate::entry::Entry;
use crate::list::List;

/// A chunk splits beyond this length, in a partition of up to some 100,000 entries.
const CHUNK_ENTRIES: usize = 64;

type Chunk = List<Entry>;

/// A chunk and a place in it, which may be its end.
#[derive(Clone, Copy)]
pub(super) struct Position(usize, usize);

/// No chunk is empty.
#[derive(Default)]
pub(super) struct Entries(List<Chunk>);

impl Entries {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn last(&self) -> Option<&Entry> {
        self.0.last()?.last()
    }

    /// Where `key` is, or else where it belongs.
    pub fn find(&self, key: &[u8]) -> Result<Position, Position> {
        let Some(last) = self.0.last() else { return Err(Position(0, 0)) };
        let last_chunk = self.0.len() - 1;
        // Keys that hold a time or an id mostly arrive in ascending order.
        match last[last.len() - 1].compare(key) {
            Ordering::Less => return Err(Position(last_chunk, last.len())),
            Ordering::Equal => return Ok(Position(last_chunk, last.len() - 1)),
            Ordering::Greater => {}
        }
        let chunk = self.0[1..].partition_point(|chunk| chunk[0].compare(key).is_le());
        let found = self.0[chunk].binary_search_by(|entry| entry.compare(key));
        found.map(|at| Position(chunk, at)).map_err(|at| Position(chunk, at))
    }

    pub fn has(&self, key: &[u8]) -> bool {
        self.find(key).is_ok()
    }

    pub fn at(&mut self, Position(chunk, at): Position) -> &mut Entry {
        &mut self.0[chunk][at]
    }

    pub fn insert(&mut self, Position(chunk, at): Position, entry: Entry) {
        let Some(entries) = self.0.get(chunk).map(|own| own.len()) else {
            return self.0.insert(chunk, List::One(entry));
        };
        // An insertion moves half a chunk, and a split half the list of chunks. This keeps the two costs level.
        if entries < CHUNK_ENTRIES || !entries.is_power_of_two() || entries * entries < 2 * self.0.len() {
            return self.0[chunk].insert(at, entry);
        }
        if at == entries && chunk == self.0.len() - 1 {
            return self.0.insert(chunk + 1, List::One(entry));
        }
        let (half, mut upper) = (entries / 2, Vec::with_capacity(entries / 2));
        self.0[chunk].drain(half..entries, |entry| upper.push(entry));
        self.0.insert(chunk + 1, List::Any(upper));
        if at <= half { self.0[chunk].insert(at, entry) } else { self.0[chunk + 1].insert(at - half, entry) }
    }

    pub fn remove(&mut self, Position(chunk, at): Position, take: impl FnMut(Entry)) {
        self.0[chunk].drain(at..at + 1, take);
        if self.0[chunk].is_empty() {
            self.0.drain(chunk..chunk + 1, drop);
        }
    }

    /// Gives `take` the entries from the key `from` on, for as long as `is_doomed` holds for their keys.
    pub fn drain_while(&mut self, from: &[u8], mut is_doomed: impl FnMut(&[u8]) -> bool, mut take: impl FnMut(Entry)) {
        let (Ok(Position(first, mut at)) | Err(Position(first, mut at))) = self.find(from);
        let mut end = first;
        while let Some(chunk) = self.0.get_mut(end) {
            let count = chunk[at..].iter().take_while(|entry| is_doomed(entry.key())).count();
            chunk.drain(at..at + count, &mut take);
            if at < chunk.len() {
                break;
            }
            (end, at) = (end + 1, 0);
        }
        let is_first_kept = first < end && !self.0[first].is_empty();
        self.0.drain(first + usize::from(is_first_kept)..end, drop);
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Entry> {
        self.0.iter_mut().flat_map(|chunk| chunk.iter_mut())
    }

    pub fn iter(&self) -> impl Iterator<Item = &Entry> {
        self.0.iter().flat_map(|chunk| chunk.iter())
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
