//! Lets many readers of one stream cost its writers little. The latest changes are printed once for all of them, and
//! the more readers there are, the less often each is woken.

use std::sync::{Arc, Weak};
use std::time::Duration;

use freshet_types::{Field, Offset, Oid};
use parking_lot::Mutex;

/// Waking a reader and writing to its socket takes some 30 µs, so this keeps all of them to a tenth of a core.
const PAUSE_PER_READER: Duration = Duration::from_micros(300);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// Fewer readers than this get each change at once.
const UNPACED_READERS: u32 = 16;

/// The older half is let go beyond this.
const KEPT_BYTES: usize = 2 << 20;

/// All that decides how a change is printed.
#[derive(PartialEq)]
pub(super) struct Look {
    pub stream: Oid,
    pub slots: Vec<usize>,
    pub fields: Vec<Field>,
    pub zone: String,
}

/// The events for all the changes from `first` up to `end`.
#[derive(Default)]
pub(super) struct Printed {
    pub first: Offset,
    pub end: Offset,
    pub text: String,
    /// Each change's offset, and where its event starts.
    pub starts: Vec<(Offset, usize)>,
}

impl Printed {
    pub fn between(&self, first: Offset, end: Offset) -> &str {
        let start = |offset: Offset| {
            self.starts.get(self.starts.partition_point(|own| own.0 < offset)).map_or(self.text.len(), |own| own.1)
        };
        &self.text[start(first)..start(end)]
    }

    pub fn trim(&mut self) {
        if self.text.len() <= KEPT_BYTES {
            return;
        }
        let gone = self.starts.partition_point(|own| own.1 < self.text.len() - KEPT_BYTES / 2);
        let (first, cut) = self.starts.get(gone).copied().unwrap_or((self.end, self.text.len()));
        let starts = self.starts[gone..].iter().map(|(offset, start)| (*offset, start - cut)).collect();
        *self = Self { first, end: self.end, text: self.text[cut..].to_owned(), starts };
    }
}

pub(super) struct Audience {
    pub look: Look,
    pub printed: Mutex<Printed>,
}

impl Audience {
    pub fn readers(self: &Arc<Self>) -> u32 {
        Arc::strong_count(self) as u32
    }

    /// How long a reader waits after it has caught up.
    pub fn pause(self: &Arc<Self>) -> Duration {
        (PAUSE_PER_READER * self.readers().saturating_sub(UNPACED_READERS)).min(LONGEST_PAUSE)
    }
}

#[derive(Default)]
pub(super) struct SharedEvents {
    audiences: Mutex<Vec<Weak<Audience>>>,
}

impl SharedEvents {
    pub fn audience(&self, look: Look) -> Arc<Audience> {
        let mut all = self.audiences.lock();
        all.retain(|audience| audience.strong_count() > 0);
        all.iter().filter_map(Weak::upgrade).find(|audience| audience.look == look).unwrap_or_else(|| {
            let audience = Arc::new(Audience { look, printed: Mutex::default() });
            all.push(Arc::downgrade(&audience));
            audience
        })
    }
}
