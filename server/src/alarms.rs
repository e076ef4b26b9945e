//! Timeouts that reach a session even while it computes: one thread raises its interrupt when the time comes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use freshet_types::Result;
use parking_lot::{Condvar, Mutex};

type Action = Box<dyn FnOnce() + Send>;

#[derive(Default)]
pub struct Alarms {
    /// By their time, then by the session that set them.
    pending: Mutex<BTreeMap<(Instant, i32), Action>>,
    changed: Condvar,
}

/// Dropping it disarms it.
pub struct Alarm {
    alarms: Arc<Alarms>,
    key: (Instant, i32),
}

impl Alarms {
    pub fn start() -> Result<Arc<Self>> {
        let alarms = Arc::new(Self::default());
        let ringer = alarms.clone();
        freshet_engine::threads::spawn_blocking("alarms", move || ringer.ring())?;
        Ok(alarms)
    }

    fn ring(&self) {
        let mut pending = self.pending.lock();
        loop {
            match pending.first_entry() {
                Some(first) if first.key().0 <= Instant::now() => first.remove()(),
                Some(first) => {
                    let due = first.key().0;
                    self.changed.wait_until(&mut pending, due);
                }
                None => self.changed.wait(&mut pending),
            }
        }
    }

    /// `action` must be quick.
    pub fn set(self: &Arc<Self>, pid: i32, delay: Duration, action: impl FnOnce() + Send + 'static) -> Alarm {
        let key = (Instant::now() + delay, pid);
        let mut pending = self.pending.lock();
        if pending.keys().next().is_none_or(|first| key < *first) {
            self.changed.notify_one();
        }
        pending.insert(key, Box::new(action));
        Alarm { alarms: self.clone(), key }
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        self.alarms.pending.lock().remove(&self.key);
    }
}
