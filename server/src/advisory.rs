//! Exclusive locks on numbers that applications choose. Waits for them are not checked for deadlocks.

use std::collections::HashMap;

use freshet_types::Oid;
use parking_lot::Mutex;

#[derive(Default)]
pub struct AdvisoryLocks(Mutex<HashMap<AdvisoryKey, AdvisoryLock>>);

/// The database, and one or two numbers.
pub type AdvisoryKey = (Oid, Vec<i64>);

struct AdvisoryLock {
    pid: i32,
    /// How often the session has taken it for itself.
    count: u64,
    is_held_by_transaction: bool,
}

impl AdvisoryLocks {
    fn release(&self, pid: i32, change: impl Fn(&mut AdvisoryLock)) {
        self.0.lock().retain(|_, lock| {
            if lock.pid == pid {
                change(lock);
            }
            lock.count > 0 || lock.is_held_by_transaction
        });
    }

    /// Each with the process id of its holder.
    pub fn all(&self) -> Vec<(AdvisoryKey, i32)> {
        self.0.lock().iter().map(|(key, lock)| (key.clone(), lock.pid)).collect()
    }

    pub fn end_transaction(&self, pid: i32) {
        self.release(pid, |lock| lock.is_held_by_transaction = false);
    }

    pub fn end_session(&self, pid: i32) {
        self.release(pid, |lock| lock.count = 0);
    }

    pub fn try_lock(&self, key: AdvisoryKey, pid: i32, is_for_transaction: bool) -> bool {
        let mut locks = self.0.lock();
        let lock = locks.entry(key).or_insert(AdvisoryLock { pid, count: 0, is_held_by_transaction: false });
        if lock.pid == pid {
            lock.is_held_by_transaction |= is_for_transaction;
            lock.count += u64::from(!is_for_transaction);
        }
        lock.pid == pid
    }

    /// Gives whether the session held it.
    pub fn unlock(&self, key: &AdvisoryKey, pid: i32) -> bool {
        match self.0.lock().get_mut(key) {
            Some(lock) if lock.pid == pid && lock.count > 0 => lock.count -= 1,
            _ => return false,
        }
        self.release(pid, |_| ());
        true
    }
}
