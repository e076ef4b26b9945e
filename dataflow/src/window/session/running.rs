//! The aggregates of long sessions whose rows are kept, so that one more row does not mean reading them all again.
//!
//! This is only a cache. It is never stored, and it is used only for aggregates whose results do not depend on the order
//! of their rows, so that they are the same with it and without.

use std::sync::Arc;

use freshet_state::Space;
use freshet_state::memory::Meter;
use freshet_types::{Delta, Result};
use freshet_window::Span;
use hashbrown::HashMap;

use crate::aggregate::{Groups, Layout};
use crate::state::{Cache, Filing};

/// A session with fewer rows is quick to read again.
pub const LEAST_ROWS: usize = if cfg!(test) { 2 } else { 64 };

/// What a session's aggregates cost besides their caches.
const SESSION_BYTES: usize = 2 << 10;

struct Session {
    span: Span,
    /// Has the one group.
    groups: Groups,
    bytes: usize,
}

/// At most one session of each group.
pub struct RunningSessions {
    sessions: HashMap<Box<[u8]>, Session>,
    bytes: usize,
    meter: Meter,
}

impl RunningSessions {
    pub fn new(layout: &Arc<Layout>, space: &Space) -> Option<Self> {
        layout.ignores_order().then(|| Self { sessions: HashMap::new(), bytes: 0, meter: space.meter() })
    }

    pub fn has(&self, group: &[u8], span: Span) -> bool {
        self.sessions.get(group).is_some_and(|session| session.span == span)
    }

    /// Takes out the aggregates of a session, if they are here.
    pub fn take(&mut self, group: &[u8], span: Span) -> Option<Groups> {
        let session = self.has(group, span).then(|| self.sessions.remove(group))??;
        self.bytes -= session.bytes;
        Some(session.groups)
    }

    pub fn put(&mut self, group: &[u8], span: Span, groups: Groups) {
        let bytes = SESSION_BYTES + groups.cached_bytes();
        let replaced = self.sessions.insert(group.into(), Session { span, groups, bytes });
        self.bytes = self.bytes + bytes - replaced.map_or(0, |replaced| replaced.bytes);
        self.meter.set(self.bytes);
    }

    /// Notes that `changes` have made the session at `old` the one at `new`.
    pub fn change(&mut self, group: &[u8], [old, new]: [Span; 2], changes: &Delta) -> Result<()> {
        if let Some(mut groups) = self.take(group, old) {
            groups.update(&vec![0; changes.len()], changes)?;
            self.put(group, new, groups);
        }
        Ok(())
    }
}

impl Cache for RunningSessions {
    fn flush(&mut self) -> Result<()> {
        Ok(())
    }

    fn evict(&mut self) -> Result<()> {
        (self.sessions, self.bytes) = Default::default();
        self.meter.set(0);
        Ok(())
    }

    fn cached_bytes(&self) -> usize {
        self.bytes
    }

    fn survey(&self, _: Filing, _: &mut Vec<(Space, Filing)>) {}
}
