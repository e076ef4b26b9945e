//! Prepares our rows for DataFusion's operators, and charges its memory pool for those that we keep ourselves.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, UInt64Array};
use arrow::compute::take;
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::logical_expr::{Expr as FusionExpr, LogicalPlan, ident};
use freshet_types::{Result, Type, batch_of, key};
use futures::StreamExt;

use crate::lower::Run;
use crate::rows::{Rows, appended};
use crate::stage::plan_of;
use freshet_plan::Column;
use freshet_plan::eval::from_datafusion;

type Derive = Box<dyn FnMut(&RecordBatch) -> Result<ArrayRef> + Send>;

/// The input of an operator: a stream's columns, and then some that only the operator needs.
pub(crate) struct Feed {
    rows: Rows,
    types: Vec<DataType>,
    derived: Vec<Derive>,
}

impl Feed {
    pub fn new(rows: Rows) -> Self {
        let types = rows.columns.iter().map(|column| column.ty.arrow()).collect();
        Self { rows, types, derived: Vec::new() }
    }

    fn name_at(&self, position: usize) -> String {
        format!("c{position}")
    }

    pub fn column_at(&self, position: usize) -> FusionExpr {
        ident(self.name_at(position))
    }

    pub fn column(&self, column: Column) -> Result<FusionExpr> {
        Ok(self.column_at(self.rows.position(column)?))
    }

    fn derive(
        &mut self,
        ty: DataType,
        derive: impl FnMut(&RecordBatch) -> Result<ArrayRef> + Send + 'static,
    ) -> FusionExpr {
        self.types.push(ty);
        self.derived.push(Box::new(derive));
        self.column_at(self.types.len() - 1)
    }

    /// A column that Arrow sorts and equates as SQL does `column`.
    pub fn comparable(&mut self, column: Column) -> Result<FusionExpr> {
        let (position, ty): (usize, Type) = (self.rows.position(column)?, column.ty);
        if ty.compares_natively() {
            return Ok(self.column_at(position));
        }
        Ok(self.derive(key::array_type(ty), move |batch| key::to_array(ty, batch.column(position))))
    }

    pub fn into_plan(self) -> Result<Arc<LogicalPlan>> {
        let field = |(position, ty): (usize, &DataType)| Field::new(self.name_at(position), ty.clone(), true);
        let schema = Schema::new(self.types.iter().enumerate().map(field).collect::<Vec<_>>());
        let Self { rows, mut derived, .. } = self;
        let batches = rows.batches.map(move |batch| {
            let batch = batch?;
            appended(&batch, derived.iter_mut().map(|derive| derive(&batch)).collect::<Result<Vec<_>>>()?)
        });
        plan_of(batches.boxed(), rows.inputs, schema).map(Arc::new)
    }
}

pub(crate) fn compacted_batch(batch: &RecordBatch) -> Result<RecordBatch> {
    batch_of(batch.columns().iter().map(compacted).collect::<Result<_>>()?, batch.num_rows())
}

/// Copies a small slice of a large array, for all of which the pool would otherwise be charged, once per slice.
pub(crate) fn compacted(array: &ArrayRef) -> Result<ArrayRef> {
    let held = array.get_buffer_memory_size();
    let is_list = matches!(array.data_type(), DataType::List(_));
    if held < 1 << 16 || (!is_list && held < 3 * array.to_data().get_slice_memory_size()?) {
        return Ok(array.clone());
    }
    Ok(take(array, &UInt64Array::from_iter_values(0..array.len() as u64), None)?)
}

impl Run {
    pub fn memory(&self) -> Memory {
        Memory(MemoryConsumer::new("rows").register(self.planner.memory_pool()))
    }

    /// For an operator that can put its rows in files, and so shares the pool evenly with others that can.
    pub fn spillable_memory(&self) -> Memory {
        Memory(MemoryConsumer::new("spillable rows").with_can_spill(true).register(self.planner.memory_pool()))
    }
}

/// An operator spills beyond this much, which keeps its arrays within what 32-bit offsets reach.
const MOST_BYTES: usize = 2 << 30;

/// A share of the pool. Dropping it gives the share back.
pub(crate) struct Memory(MemoryReservation);

impl Memory {
    /// Fails with 53200.
    pub fn set(&mut self, bytes: usize) -> Result<()> {
        self.0.try_resize(bytes).map_err(from_datafusion)
    }

    pub fn add(&mut self, bytes: usize) -> Result<()> {
        self.0.try_grow(bytes).map_err(from_datafusion)
    }

    /// Charges for what is held already, and gives whether more may be.
    pub fn take(&mut self, bytes: usize) -> bool {
        let is_granted = self.0.try_grow(bytes).is_ok();
        if !is_granted {
            self.0.grow(bytes);
        }
        is_granted && self.0.size() < MOST_BYTES
    }

    /// Charges for a batch, and gives the form of it to keep.
    pub fn keep(&mut self, batch: &RecordBatch) -> Result<RecordBatch> {
        let batch = compacted_batch(batch)?;
        self.add(batch.get_array_memory_size() + size_of::<RecordBatch>())?;
        Ok(batch)
    }
}
