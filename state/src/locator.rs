//! A number for each of many keys, in 6.4 bytes a slot, because it keeps only 16 bits of a key's hash.
//!
//! It cannot tell whether a key is there. But if the key is known to be, and just one number could be its own, then that one is.

use std::hash::BuildHasher;

use foldhash::quality::RandomState;

use crate::Space;
use crate::memory::Reservation;

const SLOTS: usize = 10;

/// A key that finds this many buckets full is one of hundreds that are equal.
const MOST_PROBES: usize = 48;

/// Slots for each hundred keys at the start: with room to grow if there is memory for that, and else with little.
const SLOTS_PER_HUNDRED: [usize; 3] = [200, 140, 115];

#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct Bucket {
    /// 0 in a slot that is free.
    tags: [u16; SLOTS],
    numbers: [u32; SLOTS],
    /// How many keys have found it full, and are further on.
    passed: u32,
}

pub struct Locator {
    hasher: RandomState,
    buckets: Vec<Bucket>,
    /// How many more keys it takes.
    room: usize,
    _memory: Reservation,
}

impl Locator {
    /// `None` if the caches of `space` cannot spare the memory.
    pub fn for_keys(count: usize, space: &Space) -> Option<Self> {
        SLOTS_PER_HUNDRED.into_iter().find_map(|share| {
            let buckets = 1 + count * share / 100 / SLOTS;
            let _memory = space.reserve(buckets * size_of::<Bucket>())?;
            let room = buckets * SLOTS * 93 / 100;
            Some(Self { hasher: RandomState::default(), buckets: vec![Bucket::default(); buckets], room, _memory })
        })
    }

    /// A key's tag, and the buckets that it tries.
    fn path(&self, key: &[u8]) -> (u16, impl Iterator<Item = usize> + Clone + use<>) {
        let (hash, count) = (self.hasher.hash_one(key), self.buckets.len() as u128);
        let hashes = std::iter::successors(Some(hash), |hash| Some(hash.wrapping_mul(0x9e37_79b9_7f4a_7c15)));
        ((hash as u16).max(1), hashes.take(MOST_PROBES).map(move |hash| ((u128::from(hash) * count) >> 64) as usize))
    }

    /// Gives false if there is no room. It then lacks a key, and so must be dropped.
    #[must_use]
    pub fn insert(&mut self, key: &[u8], number: u32) -> bool {
        let (tag, path) = self.path(key);
        for at in path.filter(|_| self.room > 0) {
            let bucket = &mut self.buckets[at];
            if let Some(slot) = bucket.tags.iter().position(|&own| own == 0) {
                (bucket.tags[slot], bucket.numbers[slot]) = (tag, number);
                self.room -= 1;
                return true;
            }
            bucket.passed += 1;
        }
        false
    }

    pub fn remove(&mut self, key: &[u8], number: u32) {
        let (tag, path) = self.path(key);
        let slot_in =
            |bucket: &Bucket| (0..SLOTS).find(|&slot| (bucket.tags[slot], bucket.numbers[slot]) == (tag, number));
        let found = path.clone().enumerate().find_map(|(passed, at)| Some((passed, at, slot_in(&self.buckets[at])?)));
        if let Some((passed, at, slot)) = found {
            self.buckets[at].tags[slot] = 0;
            self.room += 1;
            path.take(passed).for_each(|at| self.buckets[at].passed -= 1);
        }
    }

    /// The number of a key that is there, unless more than one could be.
    pub fn find(&self, key: &[u8]) -> Option<u32> {
        let ((tag, path), mut found) = (self.path(key), None);
        for bucket in path.map(|at| &self.buckets[at]) {
            for slot in (0..SLOTS).filter(|&slot| bucket.tags[slot] == tag) {
                if found.replace(bucket.numbers[slot]).is_some() {
                    return None;
                }
            }
            if bucket.passed == 0 {
                break;
            }
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_nearly_every_key_and_never_a_wrong_number_however_full_it_is() {
        const KEYS: u32 = 100_000;
        assert!(Locator::for_keys(KEYS as usize, &Space::in_memory_within(1 << 20)).is_none());
        let mut locator = Locator::for_keys(KEYS as usize, &Space::in_memory_within(3 << 19)).unwrap();
        assert!((0..KEYS).all(|key| locator.insert(&key.to_le_bytes(), key)));
        for number in KEYS..4 * KEYS {
            let key = (number % KEYS).to_le_bytes();
            locator.remove(&key, number - KEYS);
            assert!(locator.insert(&key, number));
        }
        let found = Vec::from_iter((0..KEYS).filter_map(|key| Some(locator.find(&key.to_le_bytes())? - key)));
        assert!(found.len() > 99_000 && found.iter().all(|&rest| rest == 3 * KEYS));
        assert!(locator.insert(&7u32.to_le_bytes(), 1) && locator.find(&7u32.to_le_bytes()).is_none());
        assert!(!(0..1000).all(|number| locator.insert(b"one key", number)));
    }
}
