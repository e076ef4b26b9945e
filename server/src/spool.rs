//! A queue of rows that may outgrow memory: results that are complete before the client reads them.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use freshet_protocol::RowSource;
use freshet_state::memory::Reservation;
use freshet_storage::{Scan, Stamp, Storage, Version};
use freshet_types::{BATCH_BYTES, Oid, Result, Type};

/// Beyond this, rows go into blocks, which the block cache bounds.
const MEMORY_BYTES: usize = 4 * BATCH_BYTES;

/// It holds this much without asking. Many readers of one large commit would otherwise each hold the most.
const FREE_BYTES: usize = 256 << 10;

/// Rows leave from `memory`, then `draining`, then `overflow`.
pub struct Spool {
    storage: Arc<Storage>,
    types: Vec<Type>,
    memory: VecDeque<(RecordBatch, Option<Reservation>)>,
    memory_bytes: usize,
    draining: Option<Scan>,
    overflow: Option<Version>,
    rows: u64,
}

impl Spool {
    pub fn new(storage: &Arc<Storage>, types: Vec<Type>) -> Self {
        let (storage, memory) = (storage.clone(), VecDeque::new());
        Self { storage, types, memory, memory_bytes: 0, draining: None, overflow: None, rows: 0 }
    }

    pub fn rows(&self) -> u64 {
        self.rows
    }

    pub fn push(&mut self, batch: RecordBatch) -> Result<()> {
        let rows = batch.num_rows();
        self.rows += rows as u64;
        if rows == 0 {
            return Ok(());
        }
        if self.memory_bytes < MEMORY_BYTES && self.draining.is_none() && self.overflow.is_none() {
            let bytes = batch.get_array_memory_size();
            let is_free = self.memory.is_empty() || self.memory_bytes + bytes <= FREE_BYTES;
            let reservation = if is_free { None } else { self.storage.reserve(bytes) };
            if is_free || reservation.is_some() {
                self.memory_bytes += bytes;
                self.memory.push_back((batch, reservation));
                return Ok(());
            }
        }
        let empty = || self.storage.relation(Oid(0), self.types.iter().map(|&ty| ty.into()).collect());
        let overflow = self.overflow.get_or_insert_with(empty);
        overflow.append(overflow.layout.insertions(batch.columns().to_vec(), rows)?, Stamp::default())?;
        overflow.drop_history()
    }

    pub fn pop(&mut self) -> Result<Option<RecordBatch>> {
        let mut next = self
            .memory
            .pop_front()
            .map(|held| held.0)
            .inspect(|batch| self.memory_bytes -= batch.get_array_memory_size());
        while next.is_none() && (self.draining.is_some() || self.overflow.is_some()) {
            next = self.draining.as_mut().and_then(Scan::next).transpose()?;
            if next.is_none() {
                self.draining = self.overflow.take().map(|overflow| overflow.scan(overflow.layout.all_slots()));
            }
        }
        Ok(next.inspect(|batch| self.rows -= batch.num_rows() as u64))
    }
}

#[async_trait(?Send)]
impl RowSource for Spool {
    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        self.pop()
    }
}
