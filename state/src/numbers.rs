//! A hash table from a key's hash to the number under which its owner keeps the key.
//!
//! It is our own because a batch must be able to [look ahead](Numbers::look_ahead). In a large table each lookup misses the
//! processor's cache twice, and only misses that do not wait for one another overlap.

use std::hint::black_box;

/// How many keys to look ahead at a time.
pub const AHEAD: usize = 64;

/// A table of fewer keys stays in the processor's cache.
const LARGE: usize = 4096;

const EMPTY: u64 = u64::MAX;

/// Open addressing with linear probing.
#[derive(Default)]
pub struct Numbers {
    /// Each is a hash above a number. Their count is a power of two, and a quarter at least are empty.
    cells: Vec<u64>,
    len: usize,
}

fn hash_of(cell: u64) -> u32 {
    (cell >> 32) as u32
}

impl Numbers {
    /// With room for this many.
    pub fn for_keys(count: usize) -> Self {
        Self { cells: vec![EMPTY; (count + count / 3 + 1).next_power_of_two()], len: 0 }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn is_large(&self) -> bool {
        self.len >= LARGE
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.cells[..])
    }

    /// It grows with the hash, so that growing the table writes it from one end to the other.
    #[inline]
    fn home(&self, hash: u32) -> usize {
        ((u64::from(hash) * self.cells.len() as u64) >> 32) as usize
    }

    #[inline]
    fn after(&self, place: usize) -> usize {
        (place + 1) & (self.cells.len() - 1)
    }

    #[inline]
    fn place(&self, hash: u32, is_wanted: impl Fn(u32) -> bool) -> Option<usize> {
        let mut place = self.home(hash);
        loop {
            let cell = *self.cells.get(place).filter(|&&cell| cell != EMPTY)?;
            if hash_of(cell) == hash && is_wanted(cell as u32) {
                return Some(place);
            }
            place = self.after(place);
        }
    }

    #[inline]
    pub fn find(&self, hash: u32, is_wanted: impl Fn(u32) -> bool) -> Option<u32> {
        self.place(hash, is_wanted).map(|place| self.cells[place] as u32)
    }

    /// Reads the cells of these hashes, and then has `touch` read what is kept under their numbers.
    #[inline]
    pub fn look_ahead(&self, hashes: &[u32], touch: impl Fn(u32) -> usize) {
        black_box(hashes.iter().filter_map(|&hash| self.cells.get(self.home(hash))).fold(0, |all, cell| all ^ cell));
        let (mut numbers, mut found) = ([0; AHEAD], 0);
        for number in hashes.iter().take(AHEAD).filter_map(|&hash| self.find(hash, |_| true)) {
            numbers[found] = number;
            found += 1;
        }
        black_box(numbers[..found].iter().fold(0, |all, &number| all ^ touch(number)));
    }

    /// The number must not be in it yet.
    #[inline]
    pub fn insert(&mut self, hash: u32, number: u32) {
        self.len += 1;
        if 4 * self.len > 3 * self.cells.len() {
            self.grow();
        }
        self.put(u64::from(hash) << 32 | u64::from(number));
    }

    #[inline]
    fn put(&mut self, cell: u64) {
        let mut place = self.home(hash_of(cell));
        while self.cells[place] != EMPTY {
            place = self.after(place);
        }
        self.cells[place] = cell;
    }

    #[cold]
    fn grow(&mut self) {
        let larger = vec![EMPTY; (2 * self.cells.len()).max(8)];
        let old = std::mem::replace(&mut self.cells, larger);
        old.into_iter().filter(|&cell| cell != EMPTY).for_each(|cell| self.put(cell));
    }

    /// Gives whether it was there.
    pub fn remove(&mut self, hash: u32, number: u32) -> bool {
        let Some(mut hole) = self.place(hash, |other| other == number) else { return false };
        let (mut next, mask) = (self.after(hole), self.cells.len() - 1);
        while self.cells[next] != EMPTY {
            let distance = |from: usize| next.wrapping_sub(from) & mask;
            if distance(self.home(hash_of(self.cells[next]))) >= distance(hole) {
                self.cells[hole] = self.cells[next];
                hole = next;
            }
            next = self.after(next);
        }
        self.cells[hole] = EMPTY;
        self.len -= 1;
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_just_what_is_in_it_though_hashes_collide_and_wrap_round() {
        let hash =
            |number: u32| u32::MAX - (number % 40).wrapping_mul(if number.is_multiple_of(3) { 1 } else { 0x0654_3211 });
        let (mut table, mut is_in) = (Numbers::default(), [false; 200]);
        for round in 0..3000u32 {
            let number = (round.wrapping_mul(2_654_435_761) >> 9) % 200;
            if !table.remove(hash(number), number) {
                table.insert(hash(number), number);
            }
            is_in[number as usize] ^= true;
            let found = (0..200).map(|number| table.find(hash(number), |other| other == number).is_some());
            assert!(found.eq(is_in) && table.len() == is_in.iter().filter(|is| **is).count());
        }
    }
}
