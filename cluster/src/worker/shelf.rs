//! The carbons that a worker keeps for other streams' sessions.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use freshet_dataflow::spread::Carbon;
use parking_lot::Mutex;

use crate::messages::Ticket;

/// A reader that comes later than this gets its changes from the server.
const SHELF_LIFE: Duration = Duration::from_secs(10);

/// It is locked while the carbon is being made, and stays empty if there is no room for that.
pub type Slot = Arc<Mutex<Option<Arc<Carbon>>>>;

struct Entry {
    slot: Slot,
    claims_left: usize,
    since: Instant,
}

#[derive(Default)]
pub struct Shelf(Mutex<HashMap<u64, Entry>>);

impl Shelf {
    pub fn reserve(&self, ticket: Ticket) -> Slot {
        let entry = Entry { slot: Slot::default(), claims_left: ticket.readers, since: Instant::now() };
        self.0.lock().entry(ticket.carbon).insert_entry(entry).get().slot.clone()
    }

    /// Waits for one that is being made.
    pub fn claim(&self, carbon: u64) -> Option<Arc<Carbon>> {
        let mut entries = self.0.lock();
        let entry = entries.get_mut(&carbon)?;
        entry.claims_left -= 1;
        let slot = if entry.claims_left == 0 { entries.remove(&carbon)?.slot } else { entry.slot.clone() };
        drop(entries);
        slot.lock().clone()
    }

    pub fn tidy(&self) {
        self.0.lock().retain(|_, entry| entry.since.elapsed() < SHELF_LIFE);
    }
}
