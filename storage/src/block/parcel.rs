//! Bytes that are not rows, kept in a block all the same.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::{ArrayRef, AsArray, BinaryArray};
use arrow::buffer::OffsetBuffer;
use freshet_types::{Oid, Result};

use crate::block::cache::Blocks;
use crate::block::segment::Compression;
use crate::block::{Block, SYSTEM_COLUMNS};
use crate::column::damaged;

/// It is in memory until a checkpoint has it written, and cached after that.
#[derive(Clone)]
pub struct Parcel(pub(crate) Arc<Block>);

/// With a slot for each of `slots`.
fn block_of<const N: usize>(blocks: &Arc<Blocks>, slots: [Vec<u8>; N], compression: Compression) -> Arc<Block> {
    let array = |mut bytes: Vec<u8>| -> Option<ArrayRef> {
        bytes.shrink_to_fit();
        Some(Arc::new(BinaryArray::new(OffsetBuffer::from_lengths([bytes.len()]), bytes.into(), None)))
    };
    let columns = [const { None }; SYSTEM_COLUMNS].into_iter().chain(slots.map(array));
    Block::new(blocks, Oid(0), columns.collect(), 1, compression)
}

pub(super) fn cold_block_of<const N: usize>(blocks: &Arc<Blocks>, slots: [Vec<u8>; N]) -> Arc<Block> {
    let block = block_of(blocks, slots, Compression::None);
    block.is_cold.store(true, Relaxed);
    block
}

impl Parcel {
    pub fn new(blocks: &Arc<Blocks>, bytes: &[u8]) -> Self {
        Self(block_of(blocks, [bytes.to_vec()], Compression::default()))
    }

    /// One that is written soon, as it is, and then leaves memory.
    pub(crate) fn for_disk(blocks: &Arc<Blocks>, bytes: Vec<u8>) -> Self {
        let block = cold_block_of(blocks, [bytes]);
        // A block that could not be written stays in memory, and the checkpoint that needs it reports why.
        blocks.persist(&block).ok();
        Self(block)
    }

    /// One that has been written, as it is, and has left memory.
    pub(crate) fn on_disk(blocks: &Arc<Blocks>, bytes: Vec<u8>) -> Result<Self> {
        let block = cold_block_of(blocks, [bytes]);
        block.write().map(|()| Self(block))
    }

    pub fn bytes(&self) -> u64 {
        self.0.info.bytes as u64
    }

    pub fn read<T>(&self, parse: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
        self.read_slot(0, parse)
    }

    pub(super) fn read_slot<T>(&self, slot: usize, parse: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
        let columns = self.0.read(&[SYSTEM_COLUMNS + slot])?;
        parse(columns[0].as_binary_opt::<i32>().ok_or_else(damaged)?.value(0))
    }
}
