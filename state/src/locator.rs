//! A number for each of many keys, in 6.4 bytes a slot, because it keeps only 16 bits of a key's hash.
//!
//! It cannot tell whether a key is there, only which numbers could be its own. If the key is known to be there, and just one
//! could, then that one is.

use std::hash::BuildHasher;
use std::hint::black_box;

use foldhash::quality::RandomState;
use smallvec::SmallVec;

use crate::AHEAD;
use crate::memory::{Account, Reservation};

const SLOTS: usize = 10;

/// It takes keys until this many of a hundred slots have one.
const MOST_FILLED: usize = 88;

/// A key that finds this many buckets full is one of hundreds that are equal.
const MOST_PROBES: usize = 128;

const MOST_PASSED: u32 = 0xf;

#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct Bucket {
    /// 0 in a slot that is free.
    tags: [u16; SLOTS],
    numbers: [u32; SLOTS],
    /// For each of eight classes of keys, in four bits: how many have found it full, and are further on. A count that has reached its
    /// most stays there. With one count for all, a search for a key that is missing would seldom end.
    passed: u32,
}

impl Bucket {
    #[inline]
    fn passed_by(&self, spot: Spot) -> u32 {
        self.passed >> spot.shift() & MOST_PASSED
    }

    fn count_passing(&mut self, spot: Spot, change: i32) {
        if self.passed_by(spot) < MOST_PASSED {
            self.passed = self.passed.wrapping_add_signed(change << spot.shift());
        }
    }

    #[inline]
    fn slots_with(&self, tag: u16) -> impl Iterator<Item = usize> + use<> {
        let found = (0..SLOTS).fold(0_u32, |found, slot| found | u32::from(self.tags[slot] == tag) << slot);
        let rests = std::iter::successors(Some(found), |rest| Some(rest & rest.wrapping_sub(1)));
        rests.take_while(|&rest| rest != 0).map(|rest| rest.trailing_zeros() as usize)
    }
}

/// A key's hash: the locator's own, or always its owner's.
#[derive(Clone, Copy)]
pub struct Spot(pub u64);

impl Spot {
    fn tag(self) -> u16 {
        (self.0 as u16).max(1)
    }

    /// Of its class's count in a bucket.
    fn shift(self) -> u32 {
        4 * (self.0 as u32 >> u16::BITS & 7)
    }

    /// The buckets that it tries, of `count`.
    fn path(self, count: usize) -> impl Iterator<Item = usize> {
        let hashes = std::iter::successors(Some(self.0), |hash| Some(hash.wrapping_mul(0x9e37_79b9_7f4a_7c15)));
        hashes.take(MOST_PROBES).map(move |hash| ((u128::from(hash) * count as u128) >> 64) as usize)
    }
}

/// By default it has room for none.
#[derive(Default)]
pub struct Locator {
    hasher: RandomState,
    buckets: Vec<Bucket>,
    len: usize,
    _memory: Option<Reservation>,
}

impl Locator {
    /// With room for `count` keys and three quarters as many again, or for as many as `account` can spare the memory.
    pub fn for_keys(count: usize, account: &Account) -> Self {
        let (wanted, most) = (1 + 2 * count / SLOTS, account.room_for_locator(0) / size_of::<Bucket>());
        // Growing by less than half would not be worth filling it again.
        let buckets = if 3 * wanted > 2 * most { most } else { wanted };
        let Some(memory) = account.reserve_for_locator(buckets * size_of::<Bucket>()) else { return Self::default() };
        Self { buckets: vec![Bucket::default(); buckets], _memory: Some(memory), ..Self::default() }
    }

    /// Whether one that is half as large again could take its place.
    pub fn can_grow(&self, account: &Account) -> bool {
        let own = size_of_val(&self.buckets[..]);
        account.room_for_locator(own) >= (own + own / 2).max(size_of::<Bucket>())
    }

    /// How many keys it has.
    pub fn count(&self) -> usize {
        self.len
    }

    /// How many more it takes.
    pub fn room(&self) -> usize {
        self.buckets.len() * SLOTS * MOST_FILLED / 100 - self.len
    }

    #[inline]
    pub fn spot(&self, key: &[u8]) -> Spot {
        Spot(self.hasher.hash_one(key))
    }

    /// Brings the buckets of the first [`AHEAD`] spots into the processor's cache, side by side and so much sooner.
    pub fn look_ahead(&self, spots: impl Iterator<Item = Spot>) {
        let homes = spots.take(AHEAD).filter_map(|spot| self.buckets.get(spot.path(self.buckets.len()).next()?));
        black_box(homes.fold(0, |all, bucket| all ^ bucket.passed));
    }

    /// The spots of the next few keys, [looked ahead](Self::look_ahead) for.
    pub fn next_spots<'a>(&self, keys: impl Iterator<Item = &'a [u8]>) -> SmallVec<[Spot; AHEAD]> {
        let spots: SmallVec<_> = keys.take(AHEAD).map(|key| self.spot(key)).collect();
        self.look_ahead(spots.iter().copied());
        spots
    }

    /// Gives false if there is no room. It then lacks a key, and so must be dropped.
    #[must_use]
    pub fn insert(&mut self, spot: Spot, number: u32) -> bool {
        for at in spot.path(self.buckets.len()).take(if self.room() > 0 { MOST_PROBES } else { 0 }) {
            let bucket = &mut self.buckets[at];
            if let Some(slot) = bucket.slots_with(0).next() {
                (bucket.tags[slot], bucket.numbers[slot]) = (spot.tag(), number);
                self.len += 1;
                return true;
            }
            bucket.count_passing(spot, 1);
        }
        false
    }

    /// Each slot that could be a key's: how many buckets come before on its path, its bucket, and its place in that.
    #[inline]
    fn slots(&self, spot: Spot) -> impl Iterator<Item = (usize, usize, usize)> {
        let mut goes_on = self.len > 0;
        let path = spot.path(self.buckets.len());
        let path = path
            .take_while(move |&at| goes_on && std::mem::replace(&mut goes_on, self.buckets[at].passed_by(spot) > 0));
        path.enumerate()
            .flat_map(move |(passed, at)| self.buckets[at].slots_with(spot.tag()).map(move |slot| (passed, at, slot)))
    }

    #[inline]
    fn slot_of(&self, spot: Spot, number: u32) -> Option<(usize, usize, usize)> {
        self.slots(spot).find(|&(_, at, slot)| self.buckets[at].numbers[slot] == number)
    }

    pub fn has(&self, spot: Spot, number: u32) -> bool {
        self.slot_of(spot, number).is_some()
    }

    pub fn remove(&mut self, spot: Spot, number: u32) {
        if let Some((passed, at, slot)) = self.slot_of(spot, number) {
            self.buckets[at].tags[slot] = 0;
            self.len -= 1;
            spot.path(self.buckets.len()).take(passed).for_each(|at| self.buckets[at].count_passing(spot, -1));
        }
    }

    /// Gives whether the key had the `old` number.
    pub fn replace(&mut self, spot: Spot, old: u32, new: u32) -> bool {
        self.slot_of(spot, old).map(|(_, at, slot)| self.buckets[at].numbers[slot] = new).is_some()
    }

    /// The numbers that could be a key's. About one time in six thousand, another key's is among them.
    #[inline]
    pub fn candidates(&self, spot: Spot) -> impl Iterator<Item = u32> {
        self.slots(spot).map(|(_, at, slot)| self.buckets[at].numbers[slot])
    }

    /// The number of a key that is there, unless more than one could be.
    pub fn find(&self, spot: Spot) -> Option<u32> {
        let mut candidates = self.candidates(spot);
        candidates.next().filter(|_| candidates.next().is_none())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::memory::Budget;

    #[test]
    fn finds_nearly_every_key_and_never_a_wrong_number_however_full_it_is() {
        const KEYS: u32 = 100_000;
        let account = Budget::new(2 << 20).account();
        let mut locator = Locator::for_keys(KEYS as usize, &account);
        assert!(locator.room() < KEYS as usize * 6 / 5 && !locator.can_grow(&account));
        let spots = Vec::from_iter((0..KEYS).map(|key| locator.spot(&key.to_le_bytes())));
        assert!((0..KEYS).all(|key| locator.insert(spots[key as usize], key)));
        for number in KEYS..3 * KEYS {
            locator.remove(spots[(number % KEYS) as usize], number - KEYS);
            assert!(locator.insert(spots[(number % KEYS) as usize], number));
        }
        assert!((0..KEYS).all(|key| locator.replace(spots[key as usize], 2 * KEYS + key, 3 * KEYS + key)));
        let found = Vec::from_iter((0..KEYS).filter_map(|key| Some(locator.find(spots[key as usize])? - key)));
        assert!(found.len() > 99_000 && found.iter().all(|&rest| rest == 3 * KEYS));
        assert!(locator.insert(spots[7], 1) && locator.find(spots[7]).is_none() && locator.has(spots[7], 1));
        assert!(!(0..5000).all(|number| locator.insert(spots[0], number)));
    }

    #[test]
    fn one_that_gets_no_memory_has_no_room() {
        let mut locator = Locator::for_keys(10, &Budget::new(0).account());
        let spot = locator.next_spots([&b"key"[..]].into_iter())[0];
        assert!(!locator.insert(spot, 1) && locator.find(spot).is_none());
    }
}
