//! Numbers for things that must be told apart and kept in their order of arrival.

use std::ops::Range;
use std::sync::Arc;

use freshet_state::Space;
use freshet_types::Result;
use parking_lot::Mutex;

use super::{Cache, Filing, Stored};

/// How many numbers are taken from the stored count at a time.
const LEASED: i64 = if cfg!(test) { 3 } else { 4096 };

/// Gives rising numbers, each above all that were given before it was opened. Which they are must bear on no result.
pub struct Counter {
    /// The highest that has been leased.
    count: Arc<Mutex<Stored<i64>>>,
    leased: Range<i64>,
}

impl Counter {
    pub fn open(space: Space) -> Result<Self> {
        Ok(Self { count: Arc::new(Mutex::new(Stored::open(space)?)), leased: 0..0 })
    }

    /// For counters over one space, as those of an exchange's lanes are.
    pub fn link(&mut self, other: &Self) {
        self.count = other.count.clone();
    }

    #[inline]
    pub fn next(&mut self) -> i64 {
        if self.leased.is_empty() {
            let count = &mut **self.count.lock();
            self.leased = *count + 1..*count + 1 + LEASED;
            *count += LEASED;
        }
        self.leased.start += 1;
        self.leased.start - 1
    }
}

impl Cache for Counter {
    fn flush(&mut self) -> Result<()> {
        self.count.lock().flush()
    }

    fn evict(&mut self) -> Result<()> {
        Ok(())
    }

    fn cached_bytes(&self) -> usize {
        0
    }

    fn survey(&self, given: Filing, spaces: &mut Vec<(Space, Filing)>) {
        self.count.lock().survey(given, spaces);
    }
}
