//! Dense numbers for byte strings. Numbers depend only on the order of calls, never on hashes.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use freshet_state::{AHEAD, Numbers, same};
use freshet_types::key::Packed;
use smallvec::SmallVec;

/// Holds a window's end and three integers, or a few words, without allocating.
type Key = SmallVec<[u8; 40]>;

#[derive(Default)]
pub struct KeyIndex {
    hasher: RandomState,
    table: Numbers,
    keys: Vec<Key>,
    free: Vec<u32>,
    spilled_bytes: usize,
}

impl KeyIndex {
    /// One more than the highest number ever given.
    pub fn capacity(&self) -> usize {
        self.keys.len()
    }

    pub fn len(&self) -> usize {
        self.table.len()
    }

    pub fn bytes(&self) -> usize {
        self.keys.capacity() * size_of::<Key>() + self.table.bytes() + self.spilled_bytes
    }

    #[inline]
    pub fn key(&self, number: u32) -> &[u8] {
        &self.keys[number as usize]
    }

    #[inline]
    fn hash(&self, key: &[u8]) -> u32 {
        self.hasher.hash_one(key) as u32
    }

    #[inline]
    fn search(&self, hash: u32, key: &[u8]) -> Option<u32> {
        self.table.find(hash, |number| same(self.key(number), key))
    }

    /// The number of `key`, and whether it is new.
    #[inline]
    pub fn intern(&mut self, key: &[u8]) -> (u32, bool) {
        let hash = self.hash(key);
        self.search(hash, key).map_or_else(|| (self.add(hash, key), true), |number| (number, false))
    }

    fn add(&mut self, hash: u32, key: &[u8]) -> u32 {
        let key = Key::from_slice(key);
        self.spilled_bytes += if key.spilled() { key.len() } else { 0 };
        let number = self.free.pop().unwrap_or(self.keys.len() as u32);
        match self.keys.get_mut(number as usize) {
            Some(reused) => *reused = key,
            None => self.keys.push(key),
        }
        self.table.insert(hash, number);
        number
    }

    /// The number of each key. `on_new` is given the position and the number of each new one.
    pub fn intern_all(&mut self, keys: &Packed, mut on_new: impl FnMut(usize, u32)) -> Vec<u32> {
        // Each hash gives way to its key's number.
        let mut numbers: Vec<_> = keys.iter().map(|key| self.hash(key)).collect();
        for (first, hashes) in (0..).step_by(AHEAD).zip(numbers.chunks_mut(AHEAD)) {
            if self.table.is_large() {
                self.table.look_ahead(hashes, |number| self.key(number).first().map_or(0, |&byte| byte.into()));
            }
            for (position, hash) in (first..).zip(hashes) {
                let key = keys.get(position);
                *hash = self.search(*hash, key).unwrap_or_else(|| {
                    let number = self.add(*hash, key);
                    on_new(position, number);
                    number
                });
            }
        }
        numbers
    }

    /// Its number will be given again.
    pub fn remove(&mut self, number: u32) {
        if self.table.remove(self.hash(self.key(number)), number) {
            let key = std::mem::take(&mut self.keys[number as usize]);
            self.spilled_bytes -= if key.spilled() { key.len() } else { 0 };
            self.free.push(number);
        }
    }
}
