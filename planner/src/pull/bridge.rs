//! Joins our streams to DataFusion's operators and memory pool. Errors cross in both directions unchanged.

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::{Array, ArrayRef, RecordBatch, RecordBatchOptions, UInt64Array};
use arrow::compute::take;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::error::DataFusionError;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{PhysicalExpr, expressions};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use freshet_types::{Result, Type, batch_of, key};
use futures::{StreamExt, TryStreamExt, stream};

use super::lower::Run;
use super::rows::{BatchStream, Rows, appended};
use crate::eval::{from_datafusion, to_datafusion};
use crate::plan::Column;

type Derive = Box<dyn FnMut(&RecordBatch) -> Result<ArrayRef> + Send>;

/// The input of an operator: a stream's columns, and then some that only the operator needs.
pub(super) struct Feed {
    pub rows: Rows,
    types: Vec<DataType>,
    derived: Vec<Derive>,
}

impl Feed {
    pub fn new(rows: Rows) -> Self {
        Self { types: rows.columns.iter().map(|column| column.ty.arrow()).collect(), rows, derived: Vec::new() }
    }

    pub fn width(&self) -> usize {
        self.types.len()
    }

    pub fn derive(
        &mut self,
        ty: DataType,
        derive: impl FnMut(&RecordBatch) -> Result<ArrayRef> + Send + 'static,
    ) -> Arc<dyn PhysicalExpr> {
        self.types.push(ty);
        self.derived.push(Box::new(derive));
        column_at(self.types.len() - 1)
    }

    /// A column that Arrow sorts and equates as SQL does `column`.
    pub fn comparable(&mut self, column: Column) -> Result<Arc<dyn PhysicalExpr>> {
        let (position, ty): (usize, Type) = (self.rows.position(column)?, column.ty);
        if ty.compares_natively() {
            return Ok(column_at(position));
        }
        Ok(self.derive(key::array_type(ty), move |batch| key::to_array(ty, batch.column(position))))
    }

    /// `is_kept` says that the operator holds on to the batches.
    pub fn into_plan(self, is_kept: bool) -> Result<Arc<dyn ExecutionPlan>> {
        let Self { rows, types, mut derived } = self;
        let schema = schema_of(types);
        let batches = rows.batches.map(move |batch| {
            let mut batch = batch?;
            if is_kept {
                batch = batch_of(batch.columns().iter().map(compacted).collect::<Result<_>>()?, batch.num_rows())?;
            }
            appended(&batch, derived.iter_mut().map(|derive| derive(&batch)).collect::<Result<Vec<_>>>()?)
        });
        let source = Arc::new(Source { schema: Arc::clone(&schema), batches: Mutex::new(Some(batches.boxed())) });
        let plan = StreamingTableExec::try_new(schema, vec![source], None, [], false, None);
        Ok(Arc::new(plan.map_err(from_datafusion)?))
    }
}

fn name_at(position: usize) -> String {
    format!("c{position}")
}

pub(super) fn schema_of(types: impl IntoIterator<Item = DataType>) -> SchemaRef {
    let fields = types.into_iter().enumerate().map(|(position, ty)| Field::new(name_at(position), ty, true));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

pub(super) fn column_at(position: usize) -> Arc<dyn PhysicalExpr> {
    Arc::new(expressions::Column::new(&name_at(position), position))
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

struct Source {
    schema: SchemaRef,
    batches: Mutex<Option<BatchStream>>,
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Source")
    }
}

impl PartitionStream for Source {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let schema = Arc::clone(&self.schema);
        let Some(batches) = self.batches.lock().unwrap_or_else(PoisonError::into_inner).take() else {
            // Only a nested loop reads an input again, and only after it has run out of memory.
            let failure = stream::iter([Err(DataFusionError::ResourcesExhausted(String::new()))]);
            return Box::pin(RecordBatchStreamAdapter::new(schema, failure));
        };
        let named = batches.map(move |batch| {
            let (_, columns, rows) = batch.map_err(to_datafusion)?.into_parts();
            let options = RecordBatchOptions::new().with_row_count(Some(rows));
            Ok(RecordBatch::try_new_with_options(Arc::clone(&schema), columns, &options)?)
        });
        Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.schema), named))
    }
}

impl Run {
    /// Runs an operator, whose output has `columns` at `positions`.
    pub fn execute(&self, plan: &dyn ExecutionPlan, columns: Vec<Column>, positions: Vec<usize>) -> Result<Rows> {
        let batches = plan.execute(0, Arc::clone(&self.task)).map_err(from_datafusion)?;
        let batches = batches.map_err(from_datafusion).map(move |batch| {
            let batch = batch?;
            batch_of(positions.iter().map(|&position| batch.column(position).clone()).collect(), batch.num_rows())
        });
        Ok(Rows::new(columns, batches.fuse()))
    }

    pub fn memory(&self) -> Memory {
        Memory(MemoryConsumer::new("rows").register(self.task.memory_pool()))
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
        let batch = batch_of(batch.columns().iter().map(compacted).collect::<Result<_>>()?, batch.num_rows())?;
        self.add(batch.get_array_memory_size() + size_of::<RecordBatch>())?;
        Ok(batch)
    }
}
