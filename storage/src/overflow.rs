//! Keeps derived streams running on a disk that is full, or fails for a while.
//!
//! A step cannot be taken back, so a write of state that fails would stop its stream. What the store has no room for is
//! held in memory instead, and read from there, until the store takes it. Once much is held, writers are refused.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use freshet_state::{Direction, Store, Visitor, Writer};
use freshet_types::key::Packed;
use freshet_types::{Error, Result, SqlState};
use parking_lot::Mutex;

/// What a held change costs besides its bytes.
const CHANGE_BYTES: usize = 96;

/// A range with more stored keys than this cannot be deleted without room.
const MOST_DELETED_KEYS: usize = 100_000;

pub(crate) struct Overflow {
    store: Arc<dyn Store>,
    /// Beyond this a write fails after all.
    most_bytes: usize,
    /// Each key's new value, or `None` if it is deleted.
    held: Mutex<BTreeMap<Vec<u8>, Option<Vec<u8>>>>,
    /// Changed only with `held` locked.
    bytes: AtomicUsize,
}

fn may_pass(error: &Error) -> bool {
    [SqlState::DISK_FULL, SqlState::IO_ERROR].contains(&error.state)
}

fn size(key: &[u8], value: Option<&[u8]>) -> usize {
    CHANGE_BYTES + key.len() + value.map_or(0, <[u8]>::len)
}

impl Overflow {
    pub fn new(store: Arc<dyn Store>, most_bytes: usize) -> Self {
        Self { store, most_bytes, held: Mutex::default(), bytes: 0.into() }
    }

    fn is_empty(&self) -> bool {
        self.bytes.load(Relaxed) == 0
    }

    /// Moves what is held to the store.
    pub fn drain(&self) -> Result<()> {
        if !self.is_empty() {
            let mut held = self.held.lock();
            self.store.write(&mut |write| held.iter().try_for_each(|(key, value)| write(key, value.as_deref())))?;
            held.clear();
            self.bytes.store(0, Relaxed);
        }
        Ok(())
    }

    /// Fails while so much is held that the rest must be left for the commits that are already in the log.
    pub fn check_room(&self) -> Result<()> {
        if self.bytes.load(Relaxed) > self.most_bytes / 8 { self.drain() } else { Ok(()) }
    }
}

/// Reads look at what is held before they look in the store, because another thread may drain in between.
impl Store for Overflow {
    fn get_many(&self, keys: &[Vec<u8>]) -> Result<Vec<Option<Vec<u8>>>> {
        if self.is_empty() {
            return self.store.get_many(keys);
        }
        let newer: Vec<_> = keys.iter().map(|key| self.held.lock().get(key).cloned()).collect();
        Ok(newer.into_iter().zip(self.store.get_many(keys)?).map(|(newer, stored)| newer.unwrap_or(stored)).collect())
    }

    fn scan(&self, from: &[u8], to: &[u8], direction: Direction, visit: &mut Visitor<'_>) -> Result<()> {
        if self.is_empty() {
            return self.store.scan(from, to, direction, visit);
        }
        let copy = |(key, value): (&Vec<u8>, &Option<Vec<u8>>)| (key.clone(), value.clone());
        let mut newer: Vec<_> = self.held.lock().range(from.to_vec()..to.to_vec()).map(copy).collect();
        if direction == Direction::Backward {
            newer.reverse();
        }
        let newer = newer.iter().map(|(key, value)| (key.as_slice(), value.as_deref()));
        direction.overlay(newer, |visit| self.store.scan(from, to, direction, visit), visit)
    }

    fn write(&self, fill: &mut dyn FnMut(&mut Writer<'_>) -> Result<()>) -> Result<()> {
        match self.drain().and_then(|()| self.store.write(fill)) {
            Err(error) if may_pass(&error) && self.bytes.load(Relaxed) < self.most_bytes => {
                let mut held = self.held.lock();
                fill(&mut |key, value| {
                    let old = held.insert(key.to_vec(), value.map(<[u8]>::to_vec));
                    self.bytes.fetch_add(size(key, value), Relaxed);
                    self.bytes.fetch_sub(old.map_or(0, |old| size(key, old.as_deref())), Relaxed);
                    Ok(())
                })
            }
            outcome => outcome,
        }
    }

    fn delete_range(&self, from: &[u8], to: &[u8]) -> Result<()> {
        for (key, value) in self.held.lock().extract_if(from.to_vec()..to.to_vec(), |_, _| true) {
            self.bytes.fetch_sub(size(&key, value.as_deref()), Relaxed);
        }
        match self.store.delete_range(from, to) {
            Err(error) if may_pass(&error) => {
                let mut keys = Packed::default();
                self.store.scan(from, to, Direction::Forward, &mut |key, _| {
                    keys.push(key);
                    if keys.len() > MOST_DELETED_KEYS { Err(error.clone()) } else { Ok(true) }
                })?;
                self.write(&mut |write| keys.iter().try_for_each(|key| write(key, None)))
            }
            outcome => outcome,
        }
    }
}
