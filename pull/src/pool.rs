//! The memory that all pull queries share.
//!
//! Operators that can spill divide evenly what the others leave, and give way to them: an operator that cannot spill is
//! refused only when those of its own kind fill the pool. The rest find their share smaller when they next ask.

use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use datafusion::error::Result;
use datafusion::execution::memory_pool::{FairSpillPool, MemoryConsumer, MemoryPool, MemoryReservation};

/// Any operator is allowed this much whatever others hold, so that it always gets on.
const LEAST_BYTES: usize = if cfg!(test) { 1 << 10 } else { 1 << 20 };

#[derive(Debug)]
pub(crate) struct Pool {
    shares: FairSpillPool,
    limit: usize,
    unspillable: AtomicUsize,
}

impl Pool {
    pub fn new(limit: usize) -> Self {
        Self { shares: FairSpillPool::new(limit), limit, unspillable: AtomicUsize::new(0) }
    }

    fn count(&self, reservation: &MemoryReservation, change: usize) {
        if !reservation.consumer().can_spill() {
            self.unspillable.fetch_add(change, Relaxed);
        }
    }
}

impl MemoryPool for Pool {
    fn name(&self) -> &str {
        "queries"
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.shares.register(consumer);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.shares.unregister(consumer);
    }

    fn grow(&self, reservation: &MemoryReservation, additional: usize) {
        self.count(reservation, additional);
        self.shares.grow(reservation, additional);
    }

    fn shrink(&self, reservation: &MemoryReservation, shrink: usize) {
        self.count(reservation, shrink.wrapping_neg());
        self.shares.shrink(reservation, shrink);
    }

    fn try_grow(&self, reservation: &MemoryReservation, additional: usize) -> Result<()> {
        let has_right =
            !reservation.consumer().can_spill() && self.unspillable.load(Relaxed) + additional <= self.limit;
        if has_right || reservation.size() + additional <= LEAST_BYTES {
            self.grow(reservation, additional);
            return Ok(());
        }
        self.shares.try_grow(reservation, additional).inspect(|()| self.count(reservation, additional))
    }

    fn reserved(&self) -> usize {
        self.shares.reserved()
    }
}

impl fmt::Display for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.shares.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[test]
    fn operators_that_can_spill_give_way() {
        let pool: Arc<dyn MemoryPool> = Arc::new(Pool::new(1 << 20));
        let sort = MemoryConsumer::new("sort").with_can_spill(true).register(&pool);
        let (first, second) = (MemoryConsumer::new("a").register(&pool), MemoryConsumer::new("b").register(&pool));
        sort.try_grow(1 << 20).unwrap();
        first.try_grow(3 << 18).unwrap();
        second.try_grow(1 << 19).unwrap_err();
        sort.free();
        sort.try_grow(1 << 19).unwrap_err();
        first.free();
        second.try_grow(1 << 20).unwrap();
    }
}
