//! Which shard a key belongs to. State is stored by it, so it never changes.

/// So also the most workers that a stream can use. It is shared evenly by 1, 2, 3, 4, 6, 8 or 12.
pub const SHARDS: u16 = 24;

/// The place among `count` of an encoded key with this XXH3 hash.
pub fn place(hash: u64, count: usize) -> usize {
    (((hash >> 32) * count as u64) >> 32) as usize
}
