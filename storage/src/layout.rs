//! The shape of a relation's rows: what its slots hold and how they are indexed.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Int64Array, UInt32Array};
use freshet_types::{Error, Oid, Result, Type, Value};
use serde::{Deserialize, Serialize};

use crate::block::cache::Blocks;
use crate::block::segment::Compression;
use crate::block::{Block, SYSTEM_COLUMNS, System};
use crate::index::Index;
use crate::part::Part;
use crate::state::OwnStore;

/// The place of one column in every row. Slots are only ever added, so stored rows never need rewriting.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Slot {
    pub ty: Type,
    /// The value of the rows that were stored before the slot was added.
    pub fill: Value,
}

impl Slot {
    /// Stored values stay only if both types keep them alike.
    pub fn retype(&mut self, ty: Type) {
        if ty.arrow() != self.ty.arrow() {
            self.fill = Value::Null;
        }
        self.ty = ty;
    }
}

impl From<Type> for Slot {
    fn from(ty: Type) -> Self {
        Self { ty, fill: Value::Null }
    }
}

#[derive(Clone)]
pub struct Layout {
    pub relation: Oid,
    pub slots: Vec<Slot>,
    pub indexes: Vec<Arc<Index>>,
    pub compression: Compression,
    pub(crate) blocks: Arc<Blocks>,
    /// Where a derived stream keeps its indexes and its dataflow's state.
    pub(crate) store: Option<Arc<OwnStore>>,
}

impl Layout {
    pub(crate) fn new(relation: Oid, slots: Vec<Slot>, blocks: &Arc<Blocks>) -> Self {
        let (compression, blocks) = (Compression::default(), blocks.clone());
        Self { relation, slots, indexes: Vec::new(), compression, blocks, store: None }
    }

    /// Whether it is a derived stream whose state is open.
    pub fn has_state(&self) -> bool {
        self.store.is_some()
    }

    /// About how large a derived stream's stored state and indexes are.
    pub fn state_bytes(&self) -> u64 {
        self.store.as_ref().map_or(0, |store| store.bytes())
    }

    /// Frees the space of what a derived stream has dropped, if that is much, and says whether it did.
    pub fn reclaim_state(&self) -> bool {
        self.store.as_ref().is_some_and(|store| store.reclaim())
    }

    /// Whether its rows are only ever read in order.
    pub(crate) fn is_list(&self) -> bool {
        self.indexes.is_empty()
    }

    pub fn index(&self, id: Oid) -> Option<&Arc<Index>> {
        self.indexes.iter().find(|index| index.id() == id)
    }

    /// Says that the indexes belong to a stored relation now, and so their entries must outlive them in memory.
    pub fn keep_indexes(&self) {
        self.indexes.iter().for_each(|index| index.set_discarded(false));
    }

    pub fn all_slots(&self) -> Vec<Part> {
        (0..self.slots.len()).map(Part::Slot).collect()
    }

    pub(crate) fn holds(&self, slot: usize, array: &ArrayRef) -> bool {
        self.slots.get(slot).is_some_and(|slot| slot.ty.arrow() == *array.data_type())
    }

    pub(crate) fn fill(&self, slot: usize, rows: usize) -> Result<ArrayRef> {
        let slot = self.slots.get(slot).ok_or_else(|| Error::internal("a plan reads a slot that does not exist"))?;
        slot.fill.to_array(slot.ty, rows)
    }

    /// Starts writing a block if it is large, so that many of them need not fit in memory.
    pub fn persisted(&self, block: Arc<Block>) -> Result<Arc<Block>> {
        if block.is_large() {
            self.blocks.persist(&block)?;
        }
        Ok(block)
    }

    /// A block of new rows, given every slot.
    pub fn insertions(&self, slots: Vec<ArrayRef>, rows: usize) -> Result<Arc<Block>> {
        self.block([None, None], slots, rows)
    }

    /// A block that retracts the rows with these ids, given their ingest times and every slot.
    pub(crate) fn retractions(&self, ids: Int64Array, times: Int64Array, slots: Vec<ArrayRef>) -> Result<Arc<Block>> {
        let rows = ids.len();
        self.block([Some(Arc::new(ids)), Some(Arc::new(times))], slots, rows)
    }

    fn block(&self, [ids, times]: [Option<ArrayRef>; 2], slots: Vec<ArrayRef>, rows: usize) -> Result<Arc<Block>> {
        let fits = |(array, slot): (&ArrayRef, &Slot)| array.len() == rows && *array.data_type() == slot.ty.arrow();
        if slots.len() != self.slots.len() || !slots.iter().zip(&self.slots).all(fits) {
            return Err(Error::internal("rows do not fit their relation"));
        }
        let mut columns = Vec::with_capacity(SYSTEM_COLUMNS + slots.len());
        columns.resize(SYSTEM_COLUMNS, None);
        (columns[System::Retracts as usize], columns[System::IngestTime as usize]) = (ids, times);
        for array in slots {
            columns.push(Some(tight(array)?));
        }
        Ok(Block::new(&self.blocks, self.relation, columns, rows, self.compression))
    }
}

/// A copy of an array that uses little of its buffers, such as a slice, so that keeping it does not keep the rest.
fn tight(array: ArrayRef) -> Result<ArrayRef> {
    let held = array.get_buffer_memory_size();
    if held <= 1024 || held <= 2 * array.to_data().get_slice_memory_size()? {
        return Ok(array);
    }
    Ok(arrow::compute::take(&array, &UInt32Array::from_iter_values(0..array.len() as u32), None)?)
}
