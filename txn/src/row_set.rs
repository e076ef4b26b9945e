//! A set of row ids, as pages of bits that clones share.

use std::collections::BTreeMap;
use std::sync::Arc;

use freshet_storage::RowId;

const PAGE_WORDS: usize = 16;
const PAGE_ROWS: u64 = PAGE_WORDS as u64 * 64;

#[derive(Clone, Default)]
pub(crate) struct RowSet(Arc<BTreeMap<u64, [u64; PAGE_WORDS]>>);

fn word_and_bit(id: RowId) -> (usize, u64) {
    ((id % PAGE_ROWS / 64) as usize, 1 << (id % 64))
}

impl RowSet {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, id: RowId) -> bool {
        let (word, bit) = word_and_bit(id);
        self.0.get(&(id / PAGE_ROWS)).is_some_and(|page| page[word] & bit != 0)
    }

    pub fn insert(&mut self, id: RowId) {
        let (word, bit) = word_and_bit(id);
        Arc::make_mut(&mut self.0).entry(id / PAGE_ROWS).or_default()[word] |= bit;
    }

    /// In ascending order.
    pub fn iter(&self) -> impl Iterator<Item = RowId> {
        let words = self.0.iter().flat_map(|(page, words)| (page * PAGE_ROWS..).step_by(64).zip(*words));
        words.flat_map(|(first, word)| {
            let rests = std::iter::successors(Some(word), |rest| Some(rest & rest.wrapping_sub(1)));
            rests.take_while(|&rest| rest != 0).map(move |rest| first + u64::from(rest.trailing_zeros()))
        })
    }
}
