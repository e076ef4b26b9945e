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

fn block_of(blocks: &Arc<Blocks>, bytes: Vec<u8>, compression: Compression) -> Arc<Block> {
    let mut columns: Vec<Option<ArrayRef>> = vec![None; SYSTEM_COLUMNS];
    columns.push(Some(Arc::new(BinaryArray::new(OffsetBuffer::from_lengths([bytes.len()]), bytes.into(), None))));
    Block::new(blocks, Oid(0), columns, 1, compression)
}

fn cold_block_of(blocks: &Arc<Blocks>, mut bytes: Vec<u8>) -> Arc<Block> {
    bytes.shrink_to_fit();
    let block = block_of(blocks, bytes, Compression::None);
    block.is_cold.store(true, Relaxed);
    block
}

impl Parcel {
    pub fn new(blocks: &Arc<Blocks>, bytes: &[u8]) -> Self {
        Self(block_of(blocks, bytes.to_vec(), Compression::default()))
    }

    /// One that is written soon, as it is, and then leaves memory.
    pub(crate) fn for_disk(blocks: &Arc<Blocks>, bytes: Vec<u8>) -> Self {
        let block = cold_block_of(blocks, bytes);
        // A block that could not be written stays in memory, and the checkpoint that needs it reports why.
        blocks.persist(&block).ok();
        Self(block)
    }

    /// One that has been written, as it is, and has left memory.
    pub(crate) fn on_disk(blocks: &Arc<Blocks>, bytes: Vec<u8>) -> Result<Self> {
        let block = cold_block_of(blocks, bytes);
        block.write().map(|()| Self(block))
    }

    pub fn bytes(&self) -> u64 {
        self.0.info.bytes as u64
    }

    pub fn read<T>(&self, parse: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
        let columns = self.0.read(&[SYSTEM_COLUMNS])?;
        parse(columns[0].as_binary_opt::<i32>().ok_or_else(damaged)?.value(0))
    }
}
