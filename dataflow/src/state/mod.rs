//! The shapes that operators keep their state in. Each is a write-back cache over a [`Space`], and every key and value
//! layout in this crate is a stored format.

mod agenda;
mod arrivals;
mod cache;
mod counter;
mod cut;
mod key_index;
mod slots;

use std::ops::{Bound, Deref, DerefMut};

pub use agenda::Agenda;
pub use arrivals::Arrivals;
pub use cache::{Cache, Filing};
pub(crate) use cache::{caches, stateless};
pub use counter::Counter;
pub use cut::Cut;
use freshet_state::{Direction, Space, Table};
use freshet_types::{Error, Result, error};
pub use key_index::KeyIndex;
use serde::Serialize;
use serde::de::DeserializeOwned;
pub use slots::Slots;

/// One small value, which stays in memory.
pub struct Stored<T> {
    space: Space,
    value: T,
    is_dirty: bool,
}

impl<T: DeserializeOwned + Default> Stored<T> {
    pub fn open(space: Space) -> Result<Self> {
        let saved = if space.is_fresh() { None } else { space.get(&[])? };
        let value = saved.map(|saved| serde_json::from_slice(&saved)).transpose().map_err(|_| damaged())?;
        Ok(Self { space, value: value.unwrap_or_default(), is_dirty: false })
    }
}

impl<T> Deref for Stored<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> DerefMut for Stored<T> {
    fn deref_mut(&mut self) -> &mut T {
        self.is_dirty = true;
        &mut self.value
    }
}

impl<T: Serialize> Cache for Stored<T> {
    fn flush(&mut self) -> Result<()> {
        if self.is_dirty {
            self.space.write([(b"", Some(serde_json::to_vec(&self.value).map_err(Error::internal)?))])?;
            self.is_dirty = false;
        }
        Ok(())
    }

    fn evict(&mut self) -> Result<()> {
        Ok(())
    }

    fn cached_bytes(&self) -> usize {
        0
    }

    fn survey(&self, _: Filing, spaces: &mut Vec<(Space, Filing)>) {
        spaces.push((self.space.clone(), Filing::Common));
    }
}

pub fn damaged() -> Error {
    error!(DATA_CORRUPTED, "the state of a continuous query is damaged")
}

/// The length of a [`sortable`] number.
pub const NUMBER: usize = size_of::<i64>();

/// Eight bytes that sort as the number does.
#[inline]
pub fn sortable(number: i64) -> [u8; NUMBER] {
    (number ^ i64::MIN).to_be_bytes()
}

/// Makes `buffer` the parts end to end.
#[inline]
pub fn join<'a>(buffer: &'a mut Vec<u8>, parts: &[&[u8]]) -> &'a [u8] {
    buffer.clear();
    parts.iter().for_each(|part| buffer.extend_from_slice(part));
    buffer
}

/// Appends what `write` does, after its length.
#[inline]
pub fn write_field(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.extend([0; 4]);
    write(out);
    let length = (out.len() - start - 4) as u32;
    out[start..start + 4].copy_from_slice(&length.to_le_bytes());
}

/// Reads [`sortable`] numbers and [`write_field`] fields. It holds what is left.
pub struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    #[inline]
    pub fn number(&mut self) -> Result<i64> {
        let (number, rest) = self.0.split_first_chunk().ok_or_else(damaged)?;
        self.0 = rest;
        Ok(i64::from_be_bytes(*number) ^ i64::MIN)
    }

    #[inline]
    pub fn field(&mut self) -> Result<&'a [u8]> {
        let (length, rest) = self.0.split_first_chunk().ok_or_else(damaged)?;
        let (field, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize).ok_or_else(damaged)?;
        self.0 = rest;
        Ok(field)
    }
}

/// A scan of a [`Table`] that can stop when a chunk is full, and go on after it has been handed on.
pub struct Cursor {
    from: Bound<Vec<u8>>,
    direction: Direction,
    is_done: bool,
}

/// What a [`Cursor`] does after an entry.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Then {
    Next,
    Pause,
    Stop,
}

impl Then {
    #[inline]
    pub fn pause_if(is_full: bool) -> Self {
        if is_full { Self::Pause } else { Self::Next }
    }
}

impl Cursor {
    #[inline]
    pub fn new(from: Bound<&[u8]>, direction: Direction) -> Self {
        Self { from: from.map(<[u8]>::to_vec), direction, is_done: false }
    }

    /// From the first key that is at least `key`.
    #[inline]
    pub fn at(key: &[u8]) -> Self {
        Self::new(if key.is_empty() { Bound::Unbounded } else { Bound::Included(key) }, Direction::Forward)
    }

    /// Visits entries until told otherwise. Gives true if it paused.
    #[inline]
    pub fn scan(
        &mut self,
        table: &mut Table,
        partition: &[u8],
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<Then>,
    ) -> Result<bool> {
        if self.is_done {
            return Ok(false);
        }
        let mut paused_at = None;
        table.scan(partition, self.from.as_ref().map(Vec::as_slice), self.direction, |key, value| {
            let then = visit(key, value)?;
            if then == Then::Pause {
                paused_at = Some(key.to_vec());
            }
            Ok(then == Then::Next)
        })?;
        self.is_done = paused_at.is_none();
        self.from = paused_at.map_or(Bound::Unbounded, Bound::Excluded);
        Ok(!self.is_done)
    }
}

/// Adds `weight` to a counted entry, but takes away no more than there is. Gives the weight applied and the new count.
#[inline]
pub fn add_held(table: &mut Table, partition: &[u8], key: &[u8], weight: i64, payload: &[u8]) -> Result<(i64, i64)> {
    let count = table.add(partition, key, weight, payload)?;
    if count < 0 {
        table.space().note_unmatched();
    }
    Ok((weight - count.min(0), count.max(0)))
}
