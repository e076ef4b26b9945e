//! Keeps derived streams running on a full disk.
//!
//! A step cannot be taken back, so a write of state that fails would stop its stream. What the store has no room for is
//! held in memory instead, and read from there, until the store takes it. Once much is held, writers are refused.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use freshet_types::state::{Direction, Store, Visitor, Writer};
use freshet_types::{Result, SqlState};
use parking_lot::Mutex;

/// What a held change costs besides its bytes.
const CHANGE_BYTES: usize = 96;

/// Each key's new value, or `None` if it is deleted.
type Held = BTreeMap<Vec<u8>, Option<Vec<u8>>>;

pub(crate) struct Overflow {
    store: Arc<dyn Store>,
    /// Beyond this a write fails after all.
    most_bytes: usize,
    held: Mutex<Arc<Held>>,
    /// Changed only with `held` locked.
    bytes: AtomicUsize,
}

impl Overflow {
    pub fn new(store: Arc<dyn Store>, most_bytes: usize) -> Self {
        Self { store, most_bytes, held: Mutex::default(), bytes: 0.into() }
    }

    fn held(&self) -> Option<Arc<Held>> {
        (self.bytes.load(Relaxed) > 0).then(|| self.held.lock().clone())
    }

    /// Moves what is held to the store.
    pub fn drain(&self) -> Result<()> {
        if self.bytes.load(Relaxed) > 0 {
            let mut held = self.held.lock();
            self.store.write(&mut |write| held.iter().try_for_each(|(key, value)| write(key, value.as_deref())))?;
            *held = Arc::default();
            self.bytes.store(0, Relaxed);
        }
        Ok(())
    }

    /// Fails while so much is held that the rest must be left for the commits that are already in the log.
    pub fn check_room(&self) -> Result<()> {
        if self.bytes.load(Relaxed) > self.most_bytes / 8 { self.drain() } else { Ok(()) }
    }
}

impl Store for Overflow {
    fn get_many(&self, keys: &[Vec<u8>]) -> Result<Vec<Option<Vec<u8>>>> {
        // In this order, because another thread may drain in between.
        let (held, mut values) = (self.held(), self.store.get_many(keys)?);
        if let Some(held) = held {
            for (key, value) in keys.iter().zip(&mut values) {
                held.get(key).into_iter().for_each(|newer| value.clone_from(newer));
            }
        }
        Ok(values)
    }

    fn scan(&self, from: &[u8], to: &[u8], direction: Direction, visit: &mut Visitor<'_>) -> Result<()> {
        let Some(held) = self.held() else { return self.store.scan(from, to, direction, visit) };
        let mut range = held.range::<[u8], _>((Bound::Included(from), Bound::Excluded(to)));
        let newer =
            std::iter::from_fn(|| if direction == Direction::Forward { range.next() } else { range.next_back() });
        let newer = newer.map(|(key, value)| (key.as_slice(), value.as_deref()));
        direction.overlay(newer, |visit| self.store.scan(from, to, direction, visit), visit)
    }

    fn write(&self, fill: &mut dyn FnMut(&mut Writer<'_>) -> Result<()>) -> Result<()> {
        match self.drain().and_then(|()| self.store.write(fill)) {
            Err(error) if error.state == SqlState::DISK_FULL && self.bytes.load(Relaxed) < self.most_bytes => {
                let mut held = self.held.lock();
                let held = Arc::make_mut(&mut held);
                fill(&mut |key, value| {
                    let size = |value: Option<&[u8]>| CHANGE_BYTES + key.len() + value.map_or(0, <[u8]>::len);
                    let old = held.insert(key.to_vec(), value.map(<[u8]>::to_vec));
                    self.bytes.fetch_add(size(value), Relaxed);
                    self.bytes.fetch_sub(old.map_or(0, |old| size(old.as_deref())), Relaxed);
                    Ok(())
                })
            }
            outcome => outcome,
        }
    }

    fn delete_range(&self, from: &[u8], to: &[u8]) -> Result<()> {
        self.drain()?;
        self.store.delete_range(from, to)
    }
}
