//! Accounting for caches that can be emptied on demand.
//!
//! A [`Budget`] is shared by many [`Account`]s, one for each owner that can evict. An owner's parts report their sizes
//! through [`Meter`]s. A cache is never refused: its owner asks [`Account::must_evict`] at points where it can.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use freshet_types::{Result, error};
use parking_lot::Mutex;

/// An operator may work on this much at once under any limit. Its chunks, and the groups that they touch, take less.
const ALWAYS_FITS: usize = 32 << 20;

/// Meters report in steps of this size, so that the shared counters are rarely touched.
const STEP: usize = 32 << 10;

#[derive(Debug)]
pub struct Budget {
    limit: usize,
    used: AtomicUsize,
    /// What is taken off the limit for memory that cannot be evicted.
    reserved: AtomicUsize,
    /// The same, for [locators](crate::Locator). A byte of one stands in for dozens of a cache, so they may have more.
    located: AtomicUsize,
    /// The accounts that hold anything.
    holders: AtomicUsize,
    guests: Mutex<Vec<Weak<Account>>>,
}

impl Budget {
    pub fn new(limit: usize) -> Arc<Self> {
        let (used, reserved, located, holders, guests) = Default::default();
        Arc::new(Self { limit, used, reserved, located, holders, guests })
    }

    fn pool(&self, is_located: bool) -> &AtomicUsize {
        if is_located { &self.located } else { &self.reserved }
    }

    /// The most that a pool may hold now. The caches keep an eighth, whatever the two take.
    fn most_in(&self, is_located: bool) -> usize {
        let eighth = self.limit / 8;
        let left = (7 * eighth).saturating_sub(self.pool(!is_located).load(Relaxed));
        left.min(if is_located { 6 * eighth } else { self.limit / 2 })
    }

    fn take(self: &Arc<Self>, bytes: usize, is_located: bool) -> Option<Reservation> {
        let with_these = |taken: usize| Some(taken + bytes).filter(|&all| all <= self.most_in(is_located));
        self.pool(is_located).fetch_update(Relaxed, Relaxed, with_these).ok()?;
        Some(Reservation { budget: self.clone(), bytes, is_located })
    }

    fn taken(&self) -> usize {
        self.reserved.load(Relaxed) + self.located.load(Relaxed)
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    pub fn account(self: &Arc<Self>) -> Arc<Account> {
        Arc::new(Account { budget: self.clone(), used: AtomicUsize::new(0) })
    }
}

#[derive(Debug)]
pub struct Account {
    budget: Arc<Budget>,
    used: AtomicUsize,
}

impl Account {
    /// Whether the budget is exceeded, and this account holds more than its share.
    pub fn must_evict(&self) -> bool {
        let budget = &self.budget;
        let limit = budget.limit.saturating_sub(budget.taken());
        budget.used() > limit
            && self.used.load(Relaxed) >= limit / budget.holders.load(Relaxed).max(1)
            && !self.is_excused(limit)
    }

    /// What guests hold makes no other account evict. They get up to three quarters of the limit, over it if need be.
    pub fn set_guest(self: &Arc<Self>, is_guest: bool) {
        let mut guests = self.budget.guests.lock();
        guests.retain(|guest| guest.strong_count() > 0 && guest.as_ptr() != Arc::as_ptr(self));
        guests.extend(is_guest.then(|| Arc::downgrade(self)));
    }

    fn is_excused(&self, limit: usize) -> bool {
        let guests = self.budget.guests.lock();
        let held: usize = guests.iter().filter_map(Weak::upgrade).map(|guest| guest.used.load(Relaxed)).sum();
        match guests.iter().any(|guest| std::ptr::eq(guest.as_ptr(), self)) {
            true => held <= limit / 4 * 3,
            false => self.budget.used() <= limit.saturating_add(held),
        }
    }

    /// Takes memory away from the caches, unless half has been taken so.
    pub fn reserve(&self, bytes: usize) -> Option<Reservation> {
        self.budget.take(bytes, false)
    }

    pub(crate) fn reserve_for_locator(&self, bytes: usize) -> Option<Reservation> {
        self.budget.take(bytes, true)
    }

    /// How large a locator may be that takes the place of one of `own` bytes. An aggregate needs two, so none gets over half.
    pub(crate) fn room_for_locator(&self, own: usize) -> usize {
        let free = (self.budget.most_in(true) + own).saturating_sub(self.budget.located.load(Relaxed));
        free.min(self.budget.limit / 8 * 3)
    }

    /// As [`reserve`](Self::reserve), but only of memory that the caches are far from needing.
    pub fn reserve_spare(&self, bytes: usize) -> Option<Reservation> {
        let budget = &self.budget;
        let is_spare = budget.used() + budget.taken() + bytes <= budget.limit / 4 * 3;
        is_spare.then(|| self.reserve(bytes)).flatten()
    }

    /// Fails with 53200 if `bytes`, which cannot be evicted, are more than all caches together may have.
    pub fn check_fits(&self, bytes: usize) -> Result<()> {
        if bytes <= self.budget.limit.max(ALWAYS_FITS) {
            return Ok(());
        }
        Err(error!(OUT_OF_MEMORY, "out of memory")
            .with_detail(
                "One group, or one partition of a window function, needs more than --memory-limit leaves for state.",
            )
            .with_hint("Divide the rows by a finer key, or raise --memory-limit."))
    }

    pub fn meter(self: &Arc<Self>) -> Meter {
        Meter { account: self.clone(), reported: 0 }
    }
}

/// Dropping it gives the bytes back.
#[derive(Debug)]
pub struct Reservation {
    budget: Arc<Budget>,
    bytes: usize,
    is_located: bool,
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.budget.pool(self.is_located).fetch_sub(self.bytes, Relaxed);
    }
}

/// The size of one cache. Dropping it gives the bytes back.
#[derive(Debug)]
pub struct Meter {
    account: Arc<Account>,
    reported: usize,
}

impl Meter {
    #[inline]
    pub fn set(&mut self, bytes: usize) {
        let rounded = bytes / STEP * STEP;
        if rounded != self.reported {
            self.report(rounded);
        }
    }

    fn report(&mut self, bytes: usize) {
        let change = bytes.wrapping_sub(std::mem::replace(&mut self.reported, bytes));
        let budget = &self.account.budget;
        budget.used.fetch_add(change, Relaxed);
        let before = self.account.used.fetch_add(change, Relaxed);
        if before == 0 {
            budget.holders.fetch_add(1, Relaxed);
        } else if before.wrapping_add(change) == 0 {
            budget.holders.fetch_sub(1, Relaxed);
        }
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        self.set(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_account_above_its_share_evicts() {
        let budget = Budget::new(10 * STEP);
        let (large, small) = (budget.account(), budget.account());
        let (mut large_meter, mut small_meter) = (large.meter(), small.meter());
        large_meter.set(9 * STEP);
        assert!(!large.must_evict());
        small_meter.set(2 * STEP);
        assert!(large.must_evict() && !small.must_evict());
        drop(large_meter);
        assert_eq!(budget.used(), 2 * STEP);
    }

    #[test]
    fn locators_leave_something_for_other_reservations_and_for_the_caches() {
        let account = Budget::new(800).account();
        let locators = [(); 2].map(|()| account.reserve_for_locator(account.room_for_locator(0)).unwrap());
        assert_eq!([0, 300].map(|own| account.room_for_locator(own)), [0, 300]);
        assert!(account.reserve(101).is_none() && account.reserve(100).is_some());
        drop(locators);
        let _half = account.reserve(400).unwrap();
        assert!(account.reserve_for_locator(301).is_none() && account.reserve(1).is_none());
    }

    #[test]
    fn a_guest_has_a_share_of_its_own_and_makes_nobody_evict() {
        let budget = Budget::new(10 * STEP);
        let (host, guest) = (budget.account(), budget.account());
        let (mut host_meter, mut guest_meter) = (host.meter(), guest.meter());
        guest.set_guest(true);
        host_meter.set(9 * STEP);
        guest_meter.set(7 * STEP);
        assert!(!guest.must_evict() && !host.must_evict());
        guest_meter.set(8 * STEP);
        assert!(guest.must_evict() && !host.must_evict());
        host_meter.set(11 * STEP);
        assert!(host.must_evict());
        host_meter.set(9 * STEP);
        guest.set_guest(false);
        assert!(host.must_evict());
    }
}
