//! Changes to keys, end to end in the order given. Stashes keep them so, and this is a stored format.
//!
//! A change is the lengths of its key and of its value, each in four bytes, and then those two.

use freshet_types::{Result, error};

/// In place of a value's length.
const DELETED: u32 = u32::MAX;

#[derive(Clone, Default)]
pub struct Gathered {
    pub bytes: Vec<u8>,
    pub count: usize,
}

impl Gathered {
    pub const LENGTHS_BYTES: usize = size_of::<u64>();

    /// How many bytes a change takes.
    #[inline]
    pub fn size(key: &[u8], value: Option<&[u8]>) -> usize {
        Self::LENGTHS_BYTES + key.len() + value.map_or(0, <[u8]>::len)
    }

    #[inline]
    pub fn push(&mut self, key: &[u8], value: Option<&[u8]>) {
        let lengths = u64::from(value.map_or(DELETED, |value| value.len() as u32)) << 32 | key.len() as u64;
        self.bytes.extend_from_slice(&lengths.to_le_bytes());
        self.bytes.extend_from_slice(key);
        self.bytes.extend_from_slice(value.unwrap_or_default());
        self.count += 1;
    }

    pub fn append(&mut self, mut later: Self) {
        if self.count == 0 {
            *self = later;
        } else {
            self.bytes.append(&mut later.bytes);
            self.count += later.count;
        }
    }

    /// As [`push`](Self::push), in pieces of about `piece_bytes` that seldom move as they grow. Gives a piece that has no room for the change.
    #[inline]
    pub fn push_within(&mut self, piece_bytes: usize, key: &[u8], value: Option<&[u8]>) -> Option<Self> {
        let (size, mut full) = (Self::size(key, value), None);
        if self.bytes.len() + size > piece_bytes && self.count > 0 {
            full = Some(std::mem::replace(self, Self { bytes: Vec::with_capacity(piece_bytes), count: 0 }));
        } else if self.bytes.len() + size > self.bytes.capacity().max(piece_bytes / 8) {
            self.bytes.reserve_exact(piece_bytes.saturating_sub(self.bytes.len()));
        }
        self.push(key, value);
        full
    }

    /// How many bytes a change takes, given the first [`LENGTHS_BYTES`](Self::LENGTHS_BYTES) of them.
    #[inline]
    pub fn size_of_first(lengths: [u8; Self::LENGTHS_BYTES]) -> usize {
        let lengths = u64::from_le_bytes(lengths);
        let value_len = Some((lengths >> 32) as u32).filter(|&len| len != DELETED).unwrap_or(0);
        Self::LENGTHS_BYTES + lengths as u32 as usize + value_len as usize
    }

    /// Takes the first change off the bytes of some.
    #[inline]
    pub fn take<'a>(bytes: &mut &'a [u8]) -> Result<(&'a [u8], Option<&'a [u8]>)> {
        let mut take = || {
            let lengths = u64::from_le_bytes(*bytes.split_off(..Self::LENGTHS_BYTES)?.first_chunk()?);
            let (key, value_len) = (bytes.split_off(..lengths as u32 as usize)?, (lengths >> 32) as u32);
            Some((key, if value_len == DELETED { None } else { Some(bytes.split_off(..value_len as usize)?) }))
        };
        take().ok_or_else(|| error!(DATA_CORRUPTED, "changes to state are damaged"))
    }

    pub fn write_to(&self, mut write: impl FnMut(&[u8], Option<&[u8]>) -> Result<()>) -> Result<()> {
        let mut rest = &self.bytes[..];
        while !rest.is_empty() {
            Self::take(&mut rest).and_then(|(key, value)| write(key, value))?;
        }
        Ok(())
    }
}
