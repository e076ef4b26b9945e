//! Wakes the readers of a relation when it changes.
//!
//! Only readers that are asleep cost a writer anything. One that filters for a single key is woken only by changes with
//! that key, so a thousand of them on one stream cost a hash lookup for each changed row.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use freshet_storage::{Part, Version};
use freshet_types::{Offset, Oid, Result, key};
use hashbrown::HashMap;
use parking_lot::Mutex;
use tokio::sync::Notify;

/// With more changes than this in an epoch, waking every reader is cheaper than looking at the keys.
const KEYED_CHANGES: u64 = 1024;

/// What a reader waits for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Interest {
    /// The catalog.
    Documents,
    /// A relation or a counter.
    Object(Oid),
    /// The changes to a relation that have this encoded key in this slot.
    Key(Oid, usize, Vec<u8>),
}

#[derive(Default)]
pub(crate) struct Signals(Mutex<Sleepers>);

#[derive(Default)]
struct Sleeper {
    notify: Notify,
    /// No change from this offset on has had the sleeper's key.
    quiet_from: AtomicU64,
}

#[derive(Default)]
struct Sleepers {
    documents: Vec<Arc<Sleeper>>,
    objects: HashMap<Oid, Vec<Arc<Sleeper>>>,
    keyed: HashMap<Oid, HashMap<usize, ByKey>>,
}

type ByKey = HashMap<Vec<u8>, Vec<Arc<Sleeper>>>;

fn wake(sleepers: &[Arc<Sleeper>]) {
    sleepers.iter().for_each(|sleeper| sleeper.notify.notify_one());
}

fn wake_for(sleepers: &[Arc<Sleeper>], end: Offset) {
    sleepers.iter().for_each(|sleeper| _ = sleeper.quiet_from.fetch_max(end, Relaxed));
    wake(sleepers);
}

impl Signals {
    pub fn documents_changed(&self) {
        wake(&self.0.lock().documents);
    }

    pub fn is_any_watched(&self) -> bool {
        let sleepers = self.0.lock();
        !(sleepers.objects.is_empty() && sleepers.keyed.is_empty())
    }

    /// `changes` gives the new version and the offsets that it added; `None` stands for any other news.
    pub fn changed(&self, id: Oid, changes: Option<(&Version, Range<Offset>)>) {
        let sleepers = self.0.lock();
        sleepers.objects.get(&id).into_iter().for_each(|all| wake(all));
        for (&slot, by_key) in sleepers.keyed.get(&id).into_iter().flatten() {
            let few = changes.clone().filter(|(_, offsets)| offsets.end - offsets.start <= KEYED_CHANGES);
            if few.is_none_or(|(version, offsets)| wake_by_key(by_key, slot, version, offsets).is_err()) {
                let end = changes.as_ref().map_or(0, |(_, offsets)| offsets.end);
                by_key.values().for_each(|all| wake_for(all, end));
            }
        }
    }
}

fn wake_by_key(by_key: &ByKey, slot: usize, version: &Version, mut offsets: Range<Offset>) -> Result<()> {
    while let Some(changes) = version.changes(offsets.clone(), &[Part::Slot(slot)])? {
        let batch = &changes.delta.batch;
        let keys = key::encode(&[version.layout.slots[slot].ty], batch.columns(), None, batch.num_rows())?;
        keys.iter().filter_map(|key| by_key.get(key)).for_each(|all| wake_for(all, changes.offsets.end));
        offsets.start = changes.offsets.end;
    }
    Ok(())
}

/// A reader's registration. A change between two calls of [`changed`](Self::changed) is never missed.
pub struct Watch {
    signals: Arc<Signals>,
    interests: Vec<Interest>,
    sleeper: Arc<Sleeper>,
}

impl Watch {
    pub(crate) fn new(signals: Arc<Signals>, interests: Vec<Interest>) -> Self {
        let sleeper = Arc::new(Sleeper::default());
        let mut sleepers = signals.0.lock();
        for interest in &interests {
            sleepers.list(interest).push(sleeper.clone());
        }
        drop(sleepers);
        Self { signals, interests, sleeper }
    }

    pub async fn changed(&self) {
        self.sleeper.notify.notified().await;
    }

    /// For an [`Interest::Key`]: the offset from which no change, of those made while it watched, has had the key.
    pub fn quiet_from(&self) -> Offset {
        self.sleeper.quiet_from.load(Relaxed)
    }
}

impl Sleepers {
    fn list(&mut self, interest: &Interest) -> &mut Vec<Arc<Sleeper>> {
        match interest {
            Interest::Documents => &mut self.documents,
            Interest::Object(id) => self.objects.entry(*id).or_default(),
            Interest::Key(id, slot, key) => {
                self.keyed.entry(*id).or_default().entry(*slot).or_default().entry(key.clone()).or_default()
            }
        }
    }

    fn forget(&mut self, interest: &Interest) {
        match interest {
            Interest::Documents => {}
            Interest::Object(id) => _ = self.objects.remove(id),
            Interest::Key(id, slot, key) => {
                let slots = self.keyed.entry(*id).or_default();
                slots.entry(*slot).or_default().remove(key);
                slots.retain(|_, by_key| !by_key.is_empty());
                if slots.is_empty() {
                    self.keyed.remove(id);
                }
            }
        }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let mut sleepers = self.signals.0.lock();
        for interest in &self.interests {
            let list = sleepers.list(interest);
            list.retain(|sleeper| !Arc::ptr_eq(sleeper, &self.sleeper));
            if list.is_empty() {
                sleepers.forget(interest);
            }
        }
    }
}
