//! Which keys a cache has left in the store, so that it need not ask the store about one that is new.

use std::hash::BuildHasher;

use fastbloom::BloomFilter;
use foldhash::quality::RandomState;

use crate::memory::{Account, Reservation};

/// Each filter is then wrong about one new key in two hundred.
const BITS_PER_KEY: usize = 12;
const HASHES: u32 = 5;

const FEWEST_KEYS: usize = 1024;

pub struct Evicted {
    hasher: RandomState,
    /// Each is for as many keys as all before it. `None` if any key may be stored.
    filters: Option<Vec<(BloomFilter, Reservation)>>,
    keys: usize,
    capacity: usize,
}

impl Evicted {
    /// Of a store that was not empty to begin with, nothing is known.
    pub fn new(is_store_empty: bool) -> Self {
        Self { hasher: RandomState::default(), filters: is_store_empty.then(Vec::new), keys: 0, capacity: 0 }
    }

    /// Whether the cache has every key.
    pub fn is_empty(&self) -> bool {
        self.keys == 0 && self.filters.is_some()
    }

    #[inline]
    pub fn may_have(&self, key: &[u8]) -> bool {
        let Some(filters) = &self.filters else { return true };
        !filters.is_empty() && {
            let hash = self.hasher.hash_one(key);
            filters.iter().rev().any(|(filter, _)| filter.contains_hash(hash))
        }
    }

    /// Gives up, and gives its memory back, once that is far too little for the keys.
    pub fn add<'a>(&mut self, keys: impl Iterator<Item = &'a [u8]>, account: &Account) {
        let Some(filters) = &self.filters else { return };
        let is_new = |hash: &u64| !filters.iter().rev().any(|(filter, _)| filter.contains_hash(*hash));
        let hashes: Vec<_> = keys.map(|key| self.hasher.hash_one(key)).filter(is_new).collect();
        let Some(filters) = self.filters.as_mut().filter(|_| !hashes.is_empty()) else { return };
        self.keys += hashes.len();
        let more = self.capacity.max(hashes.len()).max(FEWEST_KEYS);
        if self.keys > self.capacity
            && let Some(reservation) = account.reserve(more * BITS_PER_KEY / 8)
        {
            filters.push((BloomFilter::with_num_bits(more * BITS_PER_KEY).hashes(HASHES), reservation));
            self.capacity += more;
        }
        match filters.last_mut().filter(|_| self.keys <= 2 * self.capacity) {
            Some((filter, _)) => hashes.into_iter().for_each(|hash| _ = filter.insert_hash(hash)),
            None => self.filters = None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::memory::Budget;

    #[test]
    fn never_denies_a_key_and_seldom_claims_one_while_there_is_room() {
        for (limit, most_claimed) in [(1 << 20, 1000), (8 << 10, 20_000)] {
            let account = Budget::new(limit).account();
            let (mut evicted, keys) = (Evicted::new(true), Vec::from_iter((0..40_000u32).map(u32::to_be_bytes)));
            let (added, others) = keys.split_at(20_000);
            added.chunks(700).for_each(|chunk| evicted.add(chunk.iter().map(|key| &key[..]), &account));
            assert!(added.iter().all(|key| evicted.may_have(key)));
            assert!(others.iter().filter(|key| evicted.may_have(&key[..])).count() <= most_claimed);
        }
    }
}
