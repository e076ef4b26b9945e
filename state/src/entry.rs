//! A cached key and its value.
//!
//! A short pair is inline. A long one is on the heap, with a copy of its first bytes inline, so that a search seldom has to follow
//! the pointer and miss the processor's cache.

use std::cmp::Ordering;

use crate::compare;

/// Both kinds then take 40 bytes.
const INLINE_BYTES: usize = 38;
const HEAD_BYTES: usize = 23;

/// The key, then the value. Only the key's part of `head` is kept up to date.
enum Bytes {
    Inline { len: u8, all: [u8; INLINE_BYTES] },
    Spilled { head: [u8; HEAD_BYTES], all: Box<[u8]> },
}

pub(super) struct Entry {
    bytes: Bytes,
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
            let all = parts.concat().into_boxed_slice();
            Bytes::Spilled { head: std::array::from_fn(|at| all[at]), all }
        } else {
            let (mut all, mut end) = ([0; INLINE_BYTES], 0);
            for part in parts.into_iter().filter(|part| !part.is_empty()) {
                all[end..end + part.len()].copy_from_slice(part);
                end += part.len();
            }
            Bytes::Inline { len: len as u8, all }
        };
        Self { bytes, key_len: key.len() as u32, is_dirty: true, is_stored }
    }

    pub fn clean(key: &[u8], value: &[u8]) -> Self {
        Self { is_dirty: false, ..Self::new(key, [value, &[]], true) }
    }

    #[inline]
    pub fn key(&self) -> &[u8] {
        let len = self.key_len as usize;
        match &self.bytes {
            Bytes::Inline { all, .. } => &all[..len],
            Bytes::Spilled { head, all } => head.get(..len).unwrap_or_else(|| &all[..len]),
        }
    }

    /// Its key with `other`.
    #[inline(always)]
    pub fn compare(&self, other: &[u8]) -> Ordering {
        match &self.bytes {
            Bytes::Spilled { head, .. } if self.key_len as usize > HEAD_BYTES => {
                compare(head, &other[..other.len().min(HEAD_BYTES)]).then_with(|| compare(self.key(), other))
            }
            _ => compare(self.key(), other),
        }
    }

    #[inline]
    pub fn value(&self) -> &[u8] {
        match &self.bytes {
            Bytes::Inline { len, all } => &all[self.key_len as usize..usize::from(*len)],
            Bytes::Spilled { all, .. } => &all[self.key_len as usize..],
        }
    }

    pub fn value_mut(&mut self) -> &mut [u8] {
        self.is_dirty = true;
        match &mut self.bytes {
            Bytes::Inline { len, all } => &mut all[self.key_len as usize..usize::from(*len)],
            Bytes::Spilled { all, .. } => &mut all[self.key_len as usize..],
        }
    }

    /// Reads a byte of each of its first few cache lines, and gives a number that depends on them.
    #[inline]
    pub fn touch(&self) -> u8 {
        let Bytes::Spilled { all, .. } = &self.bytes else { return 0 };
        [0, 64, 128, 192].into_iter().fold(0, |read, at| read ^ all[at.min(all.len() - 1)])
    }

    /// Its share of memory, with the slack of its chunk and of the allocator.
    pub fn footprint(&self) -> usize {
        let spilled = if let Bytes::Spilled { all, .. } = &self.bytes { all.len() } else { 0 };
        size_of::<Self>() * 3 / 2 + spilled * 9 / 8
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_compare_as_slices_do_at_every_length_and_outlast_a_change_of_the_value() {
        let with_one = |len: usize, at: usize| Vec::from_iter((0..len).map(|place| u8::from(place == at)));
        let keys: Vec<_> = (0..42).flat_map(|len| (0..=len).step_by(2).map(move |at| with_one(len, at))).collect();
        for (key, len) in keys.iter().flat_map(|key| [0, 8, 40].map(|len| (key, len))) {
            let mut entry = Entry::clean(key, &vec![7; len]);
            entry.value_mut().fill(9);
            assert_eq!((entry.key(), entry.value()), (&key[..], &vec![9; len][..]));
            assert!(keys.iter().all(|other| entry.compare(other) == key.cmp(other)));
        }
    }
}
