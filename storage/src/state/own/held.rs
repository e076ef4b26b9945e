//! The map in memory that lies over a stream's RocksDB.

use std::sync::Arc;

use freshet_state::Fill;
use freshet_types::Error;
use imbl::OrdMap;

/// What a held change costs besides its bytes.
const CHANGE_BYTES: usize = 96;

/// Each key's value, or `None` if it is to be deleted from the RocksDB.
pub(super) type Changes = OrdMap<Arc<[u8]>, Option<Arc<[u8]>>>;

#[derive(Clone, Default)]
pub(super) struct Held {
    pub changes: Changes,
    pub bytes: usize,
}

pub(super) fn size(key: &[u8], value: Option<&[u8]>) -> usize {
    CHANGE_BYTES + key.len() + value.map_or(0, <[u8]>::len)
}

impl Held {
    pub fn remove(&mut self, key: &[u8]) {
        self.bytes -= self.changes.remove(key).map_or(0, |old| size(key, old.as_deref()));
    }

    /// The same after a write, unless that would be more than `most` bytes.
    pub fn with(&self, fill: &mut Fill<'_>, most: usize, keeps_deletions: bool) -> Option<Self> {
        let mut held = self.clone();
        let filled = fill(&mut |key, value| {
            held.remove(key);
            if value.is_some() || keeps_deletions {
                held.bytes += size(key, value);
                if held.bytes > most {
                    return Err(Error::internal("too much to hold"));
                }
                held.changes.insert(key.into(), value.map(Arc::from));
            }
            Ok(())
        });
        filled.is_ok().then_some(held)
    }
}
