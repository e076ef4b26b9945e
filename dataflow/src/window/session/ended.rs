//! When the last session ended, for the groups that have most lately been left with none.
//!
//! A group's next session can be led back to that one, by a row from before the watermark or by a chain of them. To
//! remember every group would take state without bound. For one that is not remembered, the next session takes such a row.

use std::collections::{BTreeMap, VecDeque};

use freshet_types::Micros;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::shards::{SHARDS, place};

const GROUPS_FOR_EACH_SHARD: usize = 32;

/// Hashes of groups with their ends, latest first. There is a list for each shard even in an operator that is not
/// divided, so that it forgets the same groups as one that is.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Ended(BTreeMap<usize, VecDeque<(u64, Micros)>>);

impl Ended {
    pub fn note(&mut self, group: &[u8], mut end: Micros) {
        let hash = xxh3_64(group);
        let list = self.0.entry(place(hash, SHARDS.into())).or_default();
        if let Some((_, known)) = list.iter().position(|own| own.0 == hash).and_then(|at| list.remove(at)) {
            end = end.max(known);
        }
        list.insert(list.partition_point(|own| own.1 > end), (hash, end));
        list.truncate(GROUPS_FOR_EACH_SHARD);
    }

    pub fn end_of(&self, group: &[u8]) -> Option<Micros> {
        let hash = xxh3_64(group);
        self.0.get(&place(hash, SHARDS.into()))?.iter().find(|own| own.0 == hash).map(|own| own.1)
    }
}
