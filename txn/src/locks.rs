//! Locks on objects, names, rows and keys, granted in order of arrival.
//!
//! A wait that would close a cycle is refused at once with 40P01, so there is never a deadlock to find later.

use std::collections::VecDeque;
use std::sync::Arc;

use freshet_types::{Oid, Result, error};
use hashbrown::HashMap;
use hashbrown::hash_map::Entry;
use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::sync::Notify;

pub(crate) type TransactionId = u64;

/// What is locked. Two things whose hashes collide share a lock, which costs a wait and nothing else.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Key(Oid, u64);

impl Key {
    pub fn object(id: Oid) -> Self {
        Self(id, 0)
    }

    /// Retention takes it alone to forget rows of a relation.
    pub fn retention(id: Oid) -> Self {
        Self::value(id, b"\0retention")
    }

    /// The object that it is, or is a part of.
    pub fn within(self) -> Oid {
        self.0
    }

    pub fn row(relation: Oid, id: u64) -> Self {
        Self(relation, id + 1)
    }

    /// A value of a unique index, or a name in a schema.
    pub fn value(within: Oid, bytes: &[u8]) -> Self {
        Self(within, xxhash_rust::xxh3::xxh3_64(bytes) | 1 << 63)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mode {
    Shared,
    Exclusive,
}

fn conflict(a: Mode, b: Mode) -> bool {
    a == Mode::Exclusive || b == Mode::Exclusive
}

/// A lock on an object, or one on a row or a key that somebody waits for.
pub struct ListedLock {
    pub key: Key,
    pub transaction: u64,
    pub mode: Mode,
    pub is_granted: bool,
}

#[derive(Default)]
pub(crate) struct Locks(Mutex<Table>);

#[derive(Default)]
struct Table {
    holders: HashMap<Key, SmallVec<[(TransactionId, Mode); 1]>>,
    queues: HashMap<Key, VecDeque<Waiter>>,
    /// What each waiting transaction waits for.
    waiting: HashMap<TransactionId, (Key, Mode)>,
}

struct Waiter {
    id: TransactionId,
    mode: Mode,
    granted: Arc<Notify>,
}

pub(crate) enum Attempt {
    AlreadyHeld,
    Granted,
    Busy,
}

impl Table {
    fn attempt(&mut self, id: TransactionId, key: Key, mode: Mode) -> Attempt {
        let holders = self.holders.entry(key).or_default();
        if holders.iter().any(|held| held.0 == id && held.1 >= mode) {
            return Attempt::AlreadyHeld;
        }
        // A holder goes ahead of the queue, which is waiting for it in any case.
        let is_behind =
            !holders.is_empty() && !holders.iter().any(|held| held.0 == id) && self.queues.contains_key(&key);
        if is_behind || holders.iter().any(|held| held.0 != id && conflict(held.1, mode)) {
            return Attempt::Busy;
        }
        holders.push((id, mode));
        Attempt::Granted
    }

    /// Whether `start`, through those that it waits for, waits for itself.
    fn has_cycle(&self, start: TransactionId) -> bool {
        let (mut seen, mut next) = (vec![start], 0);
        while let Some(&id) = seen.get(next) {
            next += 1;
            let Some(&(key, mode)) = self.waiting.get(&id) else { continue };
            let holders = self.holders.get(&key).into_iter().flatten().copied();
            let queue = self.queues.get(&key).into_iter().flatten().map(|waiter| (waiter.id, waiter.mode));
            for (other, other_mode) in holders.chain(queue.take_while(|ahead| ahead.0 != id)) {
                if other == id || !conflict(mode, other_mode) {
                    continue;
                }
                if other == start {
                    return true;
                }
                if !seen.contains(&other) {
                    seen.push(other);
                }
            }
        }
        false
    }

    /// Grants `key` to as many at the front of its queue as can hold it together.
    fn grant(&mut self, key: Key) {
        let Entry::Occupied(mut holders) = self.holders.entry(key) else { return };
        if let Entry::Occupied(mut queue) = self.queues.entry(key) {
            let is_free = |holders: &[(TransactionId, Mode)], waiter: &Waiter| {
                !holders.iter().any(|held| held.0 != waiter.id && conflict(held.1, waiter.mode))
            };
            while let Some(waiter) = queue.get_mut().pop_front_if(|waiter| is_free(holders.get(), waiter)) {
                holders.get_mut().push((waiter.id, waiter.mode));
                self.waiting.remove(&waiter.id);
                waiter.granted.notify_one();
            }
            if queue.get().is_empty() {
                queue.remove();
            }
        }
        if holders.get().is_empty() {
            holders.remove();
        }
    }

    /// Takes `id` out of the queue for `key`, and out of its holders in that mode.
    fn leave(&mut self, id: TransactionId, key: Key, mode: Mode) {
        if let Some(holders) = self.holders.get_mut(&key) {
            holders.retain(|held| *held != (id, mode));
        }
        if let Some(queue) = self.queues.get_mut(&key) {
            queue.retain(|waiter| waiter.id != id);
        }
        self.grant(key);
    }
}

/// A transaction's edge in the graph of waits. Dropping it withdraws a request that has not been taken up.
pub struct Wait {
    locks: Arc<Locks>,
    id: TransactionId,
    request: Option<(Key, Mode)>,
}

impl Drop for Wait {
    fn drop(&mut self) {
        let mut table = self.locks.0.lock();
        table.waiting.remove(&self.id);
        if let Some((key, mode)) = self.request {
            table.leave(self.id, key, mode);
        }
    }
}

impl Locks {
    /// Takes keys in order while they are free, adding new ones to `held`, and gives how many it went through.
    pub fn try_all(&self, id: TransactionId, keys: &[Key], mode: Mode, held: &mut Vec<(Key, Mode)>) -> usize {
        let mut table = self.0.lock();
        let take = |key: &&Key| match table.attempt(id, **key, mode) {
            Attempt::Granted => {
                held.push((**key, mode));
                true
            }
            Attempt::AlreadyHeld => true,
            Attempt::Busy => false,
        };
        keys.iter().take_while(take).count()
    }

    /// Waits for a key that `id` does not hold. Dropping the future gives up the place in the queue.
    pub async fn wait(self: &Arc<Self>, id: TransactionId, key: Key, mode: Mode) -> Result<()> {
        let granted = Arc::new(Notify::new());
        let mut wait = Wait { locks: self.clone(), id, request: Some((key, mode)) };
        let must_wait = {
            let mut table = self.0.lock();
            let is_busy = matches!(table.attempt(id, key, mode), Attempt::Busy);
            if is_busy {
                let is_holder = table.holders.get(&key).is_some_and(|holders| holders.iter().any(|held| held.0 == id));
                let queue = table.queues.entry(key).or_default();
                queue.insert(if is_holder { 0 } else { queue.len() }, Waiter { id, mode, granted: granted.clone() });
            }
            if is_busy { Self::add_edge(&mut table, id, key, mode).map(|()| true) } else { Ok(false) }
        };
        if must_wait? {
            granted.notified().await;
        }
        wait.request = None;
        Ok(())
    }

    /// Declares that `id` cannot go on before whoever holds `key` does, without asking for the lock.
    pub fn depend(self: &Arc<Self>, id: TransactionId, key: Key) -> Result<Wait> {
        let wait = Wait { locks: self.clone(), id, request: None };
        let added = Self::add_edge(&mut self.0.lock(), id, key, Mode::Shared);
        added.map(|()| wait)
    }

    fn add_edge(table: &mut Table, id: TransactionId, key: Key, mode: Mode) -> Result<()> {
        table.waiting.insert(id, (key, mode));
        if table.has_cycle(id) {
            table.waiting.remove(&id);
            let detail = "This transaction waited for another, which was waiting for it.";
            return Err(error!(DEADLOCK_DETECTED, "deadlock detected").with_detail(detail));
        }
        Ok(())
    }

    pub fn list(&self) -> Vec<ListedLock> {
        let table = self.0.lock();
        let held = table.holders.iter().filter(|(key, _)| key.1 == 0 || table.queues.contains_key(*key));
        let held = held.flat_map(|(key, holders)| holders.iter().map(move |&(id, mode)| (*key, id, mode, true)));
        let wanted = table.waiting.iter().map(|(&id, &(key, mode))| (key, id, mode, false));
        held.chain(wanted)
            .map(|(key, transaction, mode, is_granted)| ListedLock { key, transaction, mode, is_granted })
            .collect()
    }

    pub fn is_exclusive(&self, id: TransactionId, key: Key) -> bool {
        self.0.lock().holders.get(&key).is_some_and(|holders| holders.contains(&(id, Mode::Exclusive)))
    }

    pub fn release(&self, id: TransactionId, held: &[(Key, Mode)]) {
        // In parts, so that the end of a large transaction does not stall the others.
        for part in held.chunks(4096) {
            let mut table = self.0.lock();
            part.iter().for_each(|&(key, mode)| table.leave(id, key, mode));
            if table.holders.capacity() > 4 * table.holders.len().max(4096) {
                table.holders.shrink_to(4096);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;
    use std::task::{Context, Poll, Waker};

    use freshet_types::SqlState;

    use super::*;

    fn poll(future: std::pin::Pin<&mut impl Future<Output = Result<()>>>) -> Poll<Result<()>> {
        future.poll(&mut Context::from_waker(Waker::noop()))
    }

    #[test]
    fn the_wait_that_closes_a_cycle_is_refused_and_the_other_goes_on() {
        let locks = Arc::new(Locks::default());
        let (a, b) = (Key::row(Oid(1), 0), Key::row(Oid(1), 1));
        let (mut first, mut second) = (Vec::new(), Vec::new());
        assert_eq!(locks.try_all(1, &[a], Mode::Exclusive, &mut first), 1);
        assert_eq!(locks.try_all(2, &[b, a], Mode::Exclusive, &mut second), 1);
        let mut waiting = pin!(locks.wait(1, b, Mode::Exclusive));
        assert!(poll(waiting.as_mut()).is_pending());
        let refused = poll(pin!(locks.wait(2, a, Mode::Exclusive)));
        assert!(matches!(refused, Poll::Ready(Err(error)) if error.state == SqlState::DEADLOCK_DETECTED));
        locks.release(2, &second);
        assert!(matches!(poll(waiting), Poll::Ready(Ok(()))));
    }

    #[test]
    fn an_abandoned_wait_lets_those_behind_it_through() {
        let locks = Arc::new(Locks::default());
        let key = Key::object(Oid(1));
        locks.try_all(1, &[key], Mode::Shared, &mut Vec::new());
        let mut writer = Box::pin(locks.wait(2, key, Mode::Exclusive));
        let mut reader = pin!(locks.wait(3, key, Mode::Shared));
        assert!(poll(writer.as_mut()).is_pending() && poll(reader.as_mut()).is_pending());
        drop(writer);
        assert!(poll(reader).is_ready());
    }
}
