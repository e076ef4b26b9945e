//! Prepares our rows for DataFusion's operators, and charges its memory pool for those that we keep ourselves.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, UInt64Array};
use arrow::compute::take;
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::logical_expr::{Expr as FusionExpr, LogicalPlan, ident};
use freshet_types::{Result, Type, batch_of, key};
use futures::StreamExt;

use super::lower::Run;
use super::rows::{Rows, appended};
use super::stage::plan_of;
use crate::eval::from_datafusion;
use crate::plan::Column;

type Derive = Box<dyn FnMut(&RecordBatch) -> Result<ArrayRef> + Send>;

/// The input of an operator: a stream's columns, and then some that only the operator needs.
pub(super) struct Feed {
    pub rows: Rows,
    pub estimated_rows: Option<usize>,
    /// Starts the name of each column. The two sides of a join need different ones.
    prefix: char,
    types: Vec<DataType>,
    derived: Vec<Derive>,
}

impl Feed {
    pub fn new(rows: Rows, prefix: char) -> Self {
        let types = rows.columns.iter().map(|column| column.ty.arrow()).collect();
        Self { rows, estimated_rows: None, prefix, types, derived: Vec::new() }
    }

    fn name_at(&self, position: usize) -> String {
        format!("{}{position}", self.prefix)
    }

    pub fn column_at(&self, position: usize) -> FusionExpr {
        ident(self.name_at(position))
    }

    pub fn column(&self, column: Column) -> Result<FusionExpr> {
        Ok(self.column_at(self.rows.position(column)?))
    }

    pub fn width(&self) -> usize {
        self.types.len()
    }

    pub fn derive(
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

    /// `is_kept` says that the operator holds on to the batches.
    pub fn into_plan(self, is_kept: bool) -> Result<Arc<LogicalPlan>> {
        let field = |(position, ty): (usize, &DataType)| Field::new(self.name_at(position), ty.clone(), true);
        let schema = Schema::new(self.types.iter().enumerate().map(field).collect::<Vec<_>>());
        let Self { rows, estimated_rows, mut derived, .. } = self;
        let batches = rows.batches.map(move |batch| {
            let mut batch = batch?;
            if is_kept {
                batch = compacted_batch(&batch)?;
            }
            appended(&batch, derived.iter_mut().map(|derive| derive(&batch)).collect::<Result<Vec<_>>>()?)
        });
        plan_of(batches.boxed(), rows.inputs, schema, estimated_rows).map(Arc::new)
    }
}

fn compacted_batch(batch: &RecordBatch) -> Result<RecordBatch> {
    batch_of(batch.columns().iter().map(compacted).collect::<Result<_>>()?, batch.num_rows())
}

/// Copies a small slice of a large array, for all of which the pool would otherwise be charged, once per slice.
pub(super) fn compacted(array: &ArrayRef) -> Result<ArrayRef> {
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
}

/// A share of the pool, for rows that cannot spill. Dropping it gives the share back.
pub(super) struct Memory(MemoryReservation);

impl Memory {
    /// Fails with 53200.
    pub fn set(&mut self, bytes: usize) -> Result<()> {
        self.0.try_resize(bytes).map_err(from_datafusion)
    }

    pub fn add(&mut self, bytes: usize) -> Result<()> {
        self.0.try_grow(bytes).map_err(from_datafusion)
    }

    /// Charges for a batch, and gives the form of it to keep.
    pub fn keep(&mut self, batch: &RecordBatch) -> Result<RecordBatch> {
        let batch = compacted_batch(batch)?;
        self.add(batch.get_array_memory_size() + size_of::<RecordBatch>())?;
        Ok(batch)
    }
}
