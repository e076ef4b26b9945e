//! Open writers hold back the clock of the streams that they write to.
//!
//! A row stamped with `now()` carries the start of its transaction. If a window's time passed that moment before the
//! commit, the row would be late through no fault of its own. A transaction that has yet to write holds every stream,
//! but only for a few seconds.

use std::collections::HashMap;

use freshet_types::{Micros, Oid, time};
use parking_lot::Mutex;

use crate::locks::TransactionId;

/// In a list of holds, stands for all relations.
pub const EVERY_RELATION: Oid = Oid(0);

/// How long a transaction holds the relations that it has not written to.
pub const YOUTH: Micros = 5_000_000;

#[derive(Default)]
pub(crate) struct Holds(Mutex<Inner>);

#[derive(Default)]
struct Inner {
    held: HashMap<TransactionId, Vec<(Oid, Micros)>>,
    /// The latest time handed out, so that times never go back when the system clock does.
    latest: Micros,
    /// On a standby, those of the primary.
    borrowed: Vec<(Oid, Micros)>,
}

impl Inner {
    fn now(&mut self) -> Micros {
        self.latest = self.latest.max(time::now());
        self.latest
    }
}

impl Holds {
    pub fn start_at(&self, latest: Micros) {
        let mut inner = self.0.lock();
        inner.latest = inner.latest.max(latest);
    }

    /// A standby's time may not pass what it has last heard of the primary's, since rows are stamped there.
    pub fn borrow(&self, time: Option<Micros>, mut holds: Vec<(Oid, Micros)>) {
        holds.extend(time.map(|time| (EVERY_RELATION, time)));
        self.0.lock().borrowed = holds;
    }

    pub fn now(&self) -> Micros {
        self.0.lock().now()
    }

    /// Holds `relation` at the transaction's start. If it has none yet, that is now, and no clock can slip past it.
    pub fn hold(&self, holder: TransactionId, relation: Oid, start: Option<Micros>) -> Micros {
        let mut inner = self.0.lock();
        let start = start.unwrap_or_else(|| inner.now());
        let held = inner.held.entry(holder).or_default();
        if !held.contains(&(relation, start)) {
            held.push((relation, start));
        }
        start
    }

    pub fn release(&self, holder: TransactionId) {
        self.0.lock().held.remove(&holder);
    }

    /// The time, and the earliest hold on each relation at that time.
    pub fn read(&self) -> (Micros, Vec<(Oid, Micros)>) {
        let mut inner = self.0.lock();
        let now = inner.now();
        let lasts = |&(relation, start): &(Oid, Micros)| relation != EVERY_RELATION || now - start < YOUTH;
        let mut holds: Vec<_> = inner.held.values().flatten().copied().filter(lasts).collect();
        holds.extend(&inner.borrowed);
        holds.sort_unstable();
        holds.dedup_by_key(|hold| hold.0);
        (now, holds)
    }
}
