//! Wakes the readers of a relation when it changes.
//!
//! Only readers that are asleep cost a writer anything. One that filters for a single key is woken only by changes with
//! that key, so a thousand of them on one stream cost a hash lookup for each changed row.

use std::ops::Range;
use std::sync::Arc;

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
struct Sleepers {
    documents: Vec<Arc<Notify>>,
    objects: HashMap<Oid, Vec<Arc<Notify>>>,
    keyed: HashMap<Oid, HashMap<usize, ByKey>>,
}

type ByKey = HashMap<Vec<u8>, Vec<Arc<Notify>>>;

fn wake(sleepers: &[Arc<Notify>]) {
    sleepers.iter().for_each(|sleeper| sleeper.notify_one());
}

impl Signals {
    pub fn documents_changed(&self) {
        wake(&self.0.lock().documents);
    }

    /// `changes` gives the new version and the offsets that it added, if that is all that happened.
    pub fn changed(&self, id: Oid, changes: Option<(&Version, Range<Offset>)>) {
        let sleepers = self.0.lock();
        sleepers.objects.get(&id).into_iter().for_each(|all| wake(all));
        for (&slot, by_key) in sleepers.keyed.get(&id).into_iter().flatten() {
            let few = changes.clone().filter(|(_, offsets)| offsets.end - offsets.start <= KEYED_CHANGES);
            if few.is_none_or(|(version, offsets)| wake_by_key(by_key, slot, version, offsets).is_err()) {
                by_key.values().for_each(|all| wake(all));
            }
        }
    }
}

fn wake_by_key(by_key: &ByKey, slot: usize, version: &Version, mut offsets: Range<Offset>) -> Result<()> {
    while let Some(changes) = version.changes(offsets.clone(), &[Part::Slot(slot)])? {
        let batch = &changes.delta.batch;
        let keys = key::encode(&[version.layout.slots[slot].ty], batch.columns(), None, batch.num_rows())?;
        keys.iter().filter_map(|key| by_key.get(key)).for_each(|all| wake(all));
        offsets.start = changes.offsets.end;
    }
    Ok(())
}

/// A reader's registration. A change between two calls of [`changed`](Self::changed) is never missed.
pub struct Watch {
    signals: Arc<Signals>,
    interests: Vec<Interest>,
    notify: Arc<Notify>,
}

impl Watch {
    pub(crate) fn new(signals: Arc<Signals>, interests: Vec<Interest>) -> Self {
        let notify = Arc::new(Notify::new());
        let mut sleepers = signals.0.lock();
        for interest in &interests {
            sleepers.list(interest).push(notify.clone());
        }
        drop(sleepers);
        Self { signals, interests, notify }
    }

    pub async fn changed(&self) {
        self.notify.notified().await;
    }
}

impl Sleepers {
    fn list(&mut self, interest: &Interest) -> &mut Vec<Arc<Notify>> {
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
            list.retain(|sleeper| !Arc::ptr_eq(sleeper, &self.notify));
            if list.is_empty() {
                sleepers.forget(interest);
            }
        }
    }
}
