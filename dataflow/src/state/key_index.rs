//! Dense numbers for byte strings. Numbers depend only on the order of calls, never on hashes.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use freshet_types::key::Packed;
use hashbrown::HashTable;
use smallvec::SmallVec;

/// Holds a window's end and three integers, or a few words, without allocating.
type Key = SmallVec<[u8; 40]>;

#[derive(Default)]
pub struct KeyIndex {
    hasher: RandomState,
    /// Each key's hash, so that growing reads no keys, and its number.
    table: HashTable<(u32, u32)>,
    keys: Vec<Key>,
    free: Vec<u32>,
    spilled_bytes: usize,
}

/// The table takes its tag from the top bits and its bucket from the bottom ones.
fn widen(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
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
        self.keys.capacity() * size_of::<Key>() + self.table.capacity() * 9 + self.spilled_bytes
    }

    #[inline]
    pub fn key(&self, number: u32) -> &[u8] {
        &self.keys[number as usize]
    }

    #[inline]
    fn search(&self, key: &[u8]) -> Result<u32, u32> {
        let hash = self.hasher.hash_one(key) as u32;
        let found = self.table.find(widen(hash), |&(other, number)| other == hash && self.key(number) == key);
        found.map(|&(_, number)| number).ok_or(hash)
    }

    pub fn find(&self, key: &[u8]) -> Option<u32> {
        self.search(key).ok()
    }

    /// The number of `key`, and whether it is new.
    #[inline]
    pub fn intern(&mut self, key: &[u8]) -> (u32, bool) {
        let hash = match self.search(key) {
            Ok(number) => return (number, false),
            Err(hash) => hash,
        };
        let key = Key::from_slice(key);
        self.spilled_bytes += if key.spilled() { key.len() } else { 0 };
        let number = self.free.pop().unwrap_or(self.keys.len() as u32);
        match self.keys.get_mut(number as usize) {
            Some(reused) => *reused = key,
            None => self.keys.push(key),
        }
        self.table.insert_unique(widen(hash), (hash, number), |&(hash, _)| widen(hash));
        (number, true)
    }

    /// The number of each key. `on_new` is given the position and the number of each new one.
    pub fn intern_all(&mut self, keys: &Packed, mut on_new: impl FnMut(usize, u32)) -> Vec<u32> {
        let number = |(position, key)| {
            let (number, is_new) = self.intern(key);
            if is_new {
                on_new(position, number);
            }
            number
        };
        keys.iter().enumerate().map(number).collect()
    }

    /// Its number will be given again.
    pub fn remove(&mut self, number: u32) {
        let hash = self.hasher.hash_one(self.key(number)) as u32;
        if let Ok(entry) = self.table.find_entry(widen(hash), |&(_, other)| other == number) {
            entry.remove();
            let key = std::mem::take(&mut self.keys[number as usize]);
            self.spilled_bytes -= if key.spilled() { key.len() } else { 0 };
            self.free.push(number);
        }
    }
}
