//! Changes to state that are kept as they came, in blocks, instead of in order in RocksDB.
//!
//! While a cache has all of its keys, nobody reads what a checkpoint has it write. Sorting that would cost several times
//! what the query does. So it is *stashed*, and *merged* into RocksDB only if one of those keys is asked for, as after an
//! eviction or a restart, or once the stashes have outgrown the caches. One that is only read by key becomes a [depot](super::depot) instead.
//!
//! A stash holds the keys of one space, and is newer than anything else that the store has of them. Its blocks
//! are [`Gathered`] changes, whose keys are without the space's prefix.

use std::collections::BTreeMap;
use std::sync::Arc;

use freshet_state::{Fill, Gathered, same, sort_by_bytes};
use freshet_types::{BATCH_BYTES, Result};

use crate::block::cache::Blocks;
use crate::block::parcel::Parcel;

/// Changes become a block once they are this large.
pub(super) const PIECE_BYTES: usize = if cfg!(test) { 4 << 10 } else { BATCH_BYTES };

/// Less than this is copied into each save, so that frequent checkpoints do not leave many small blocks.
pub(super) const LEAST_PIECE_BYTES: usize = PIECE_BYTES / 8;

/// Merging a change takes as long as merging this many bytes more.
const CHANGE_WEIGHT: usize = 64;

/// Stashes that weigh more are merged, so that a restart has only seconds of that to do.
const MOST_WEIGHT: usize = 3 << 29;

/// Blocks of changes, each with its space's prefix. Those of one space are in the order written.
pub(crate) type Pieces = Vec<(Vec<u8>, Parcel)>;

pub(super) fn weight_of(changes: &Gathered) -> usize {
    changes.bytes.len() + CHANGE_WEIGHT * changes.count
}

#[derive(Default)]
struct Stash {
    /// Each with its weight.
    sealed: Vec<(Parcel, usize)>,
    open: Gathered,
}

impl Stash {
    fn seal(&mut self, blocks: &Arc<Blocks>) {
        let open = std::mem::take(&mut self.open);
        if let weight @ 1.. = weight_of(&open) {
            self.sealed.push((Parcel::for_disk(blocks, open.bytes), weight));
        }
    }
}

pub(super) struct Stashes {
    blocks: Arc<Blocks>,
    by_prefix: BTreeMap<Vec<u8>, Stash>,
}

impl Stashes {
    pub fn new(blocks: Arc<Blocks>, pieces: &Pieces) -> Self {
        let mut stashes = Self { blocks, by_prefix: BTreeMap::new() };
        stashes.extend(pieces);
        stashes
    }

    pub fn extend(&mut self, pieces: &Pieces) {
        for (prefix, parcel) in pieces {
            self.append_sealed(prefix.clone(), parcel.clone(), parcel.bytes() as usize);
        }
    }

    pub fn prefixes(&self) -> impl Iterator<Item = &Vec<u8>> {
        self.by_prefix.keys()
    }

    pub fn bytes(&self) -> u64 {
        let sealed = self.by_prefix.values().flat_map(|stash| &stash.sealed).map(|(parcel, _)| parcel.bytes());
        sealed.chain(self.by_prefix.values().map(|stash| stash.open.bytes.len() as u64)).sum()
    }

    /// How long merging all would take, in bytes of large values.
    fn weight(&self) -> usize {
        let sealed = self.by_prefix.values().flat_map(|stash| &stash.sealed).map(|(_, weight)| *weight);
        sealed.chain(self.by_prefix.values().map(|stash| weight_of(&stash.open))).sum()
    }

    /// Whether they should be merged. A key takes more room in a cache than in a stash, so stashes that are larger than
    /// the caches are largely of changes that have been undone.
    pub fn have_outgrown(&self, cached_bytes: usize) -> bool {
        self.bytes() > (cached_bytes + LEAST_PIECE_BYTES) as u64 || self.weight() > MOST_WEIGHT
    }

    pub fn append(&mut self, prefix: &[u8], changes: Gathered) {
        let stash = self.by_prefix.entry(prefix.to_vec()).or_default();
        if stash.open.bytes.len() + changes.bytes.len() > PIECE_BYTES {
            stash.seal(&self.blocks);
        }
        stash.open.append(changes);
        if stash.open.bytes.len() >= PIECE_BYTES / 2 {
            stash.seal(&self.blocks);
        }
    }

    /// As [`append`](Self::append), of changes that are a block already.
    pub fn append_sealed(&mut self, prefix: Vec<u8>, parcel: Parcel, weight: usize) {
        let stash = self.by_prefix.entry(prefix).or_default();
        stash.seal(&self.blocks);
        stash.sealed.push((parcel, weight));
    }

    /// All that is stashed in the spaces for which `is_wanted` holds. With `seals`, they can be [removed](Self::remove).
    pub fn pieces(&mut self, seals: bool, is_wanted: impl Fn(&[u8]) -> bool) -> Pieces {
        let mut pieces = Pieces::new();
        for (prefix, stash) in self.by_prefix.iter_mut().filter(|(prefix, _)| is_wanted(prefix)) {
            if seals || stash.open.bytes.len() >= LEAST_PIECE_BYTES {
                stash.seal(&self.blocks);
            }
            let open = (stash.open.count > 0).then(|| Parcel::new(&self.blocks, &stash.open.bytes));
            let parcels = stash.sealed.iter().map(|(parcel, _)| parcel.clone()).chain(open);
            pieces.extend(parcels.map(|parcel| (prefix.clone(), parcel)));
        }
        pieces
    }

    /// Takes off the oldest pieces, which have been merged.
    pub fn remove(&mut self, pieces: &Pieces) {
        for of_one in pieces.chunk_by(|a, b| a.0 == b.0) {
            if let Some(stash) = self.by_prefix.get_mut(&of_one[0].0) {
                stash.sealed.drain(..of_one.len());
            }
        }
        self.by_prefix.retain(|_, stash| !stash.sealed.is_empty() || stash.open.count > 0);
    }

    pub fn drop_under(&mut self, prefix: &[u8]) {
        self.by_prefix.retain(|own, _| !own.starts_with(prefix));
    }
}

/// Gives `write` the last change to each key, in the order of the keys, from about `most_bytes` of pieces at a time.
pub(super) fn merge(pieces: &Pieces, most_bytes: usize, write: impl Fn(&mut Fill<'_>) -> Result<()>) -> Result<()> {
    let mut bytes = Vec::new();
    for (at, (prefix, parcel)) in pieces.iter().enumerate() {
        parcel.read(|piece| {
            bytes.extend_from_slice(piece);
            Ok(())
        })?;
        parcel.0.evict();
        if bytes.len() >= most_bytes || pieces.get(at + 1).is_none_or(|next| next.0 != *prefix) {
            write_in_order(prefix, &bytes, &write)?;
            bytes.clear();
        }
    }
    Ok(())
}

pub(super) fn write_in_order(prefix: &[u8], bytes: &[u8], write: impl Fn(&mut Fill<'_>) -> Result<()>) -> Result<()> {
    let (mut rest, mut starts) = (bytes, Vec::new());
    while !rest.is_empty() {
        starts.push((bytes.len() - rest.len()) as u32);
        Gathered::take(&mut rest)?;
    }
    let change = |start: u32| Gathered::take(&mut &bytes[start as usize..]).unwrap_or_default();
    sort_by_bytes(&mut starts, |start| change(start).0);
    let mut whole = prefix.to_vec();
    write(&mut |write| {
        let latest = starts.chunk_by(|&a, &b| same(change(a).0, change(b).0)).filter_map(|of_key| of_key.iter().max());
        latest.map(|&start| change(start)).try_for_each(|(key, value)| {
            whole.truncate(prefix.len());
            whole.extend_from_slice(key);
            write(&whole, value)
        })
    })
}
