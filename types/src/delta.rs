//! Rows in motion.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, RecordBatch, RecordBatchOptions, UInt32Array};
use arrow::buffer::ScalarBuffer;
use arrow::compute::{filter_record_batch, take_arrays};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};

use crate::Result;

/// Producers end a batch at about this many rows: enough to spread the cost of a call, and few enough to stay in cache.
pub const BATCH_ROWS: usize = 8192;

/// Producers also end a batch at about this size, so that wide rows do not take unbounded memory.
pub const BATCH_BYTES: usize = 2 << 20;

const KEPT_SCHEMAS: usize = 16;

thread_local! {
    /// Making a schema takes an allocation for each column, which is much of the cost of a batch of one row.
    static RECENT_SCHEMAS: RefCell<VecDeque<SchemaRef>> = const { RefCell::new(VecDeque::new()) };
}

/// A schema of nameless, nullable columns. Columns are always found by position.
pub fn schema_of(types: impl IntoIterator<Item = DataType>) -> SchemaRef {
    Arc::new(Schema::new(types.into_iter().map(|ty| Field::new("", ty, true)).collect::<Vec<_>>()))
}

/// A batch of `rows` rows, which may have no columns.
pub fn batch_of(columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let schema = RECENT_SCHEMAS.with_borrow_mut(|recent| {
        let types = || columns.iter().map(|column| column.data_type());
        let is_same = |schema: &&SchemaRef| {
            schema.fields().len() == columns.len() && schema.fields().iter().map(|field| field.data_type()).eq(types())
        };
        recent.iter().find(is_same).cloned().unwrap_or_else(|| {
            let schema = schema_of(types().cloned());
            recent.truncate(KEPT_SCHEMAS - 1);
            recent.push_front(schema.clone());
            schema
        })
    });
    Ok(RecordBatch::try_new_with_options(schema, columns, &RecordBatchOptions::new().with_row_count(Some(rows)))?)
}

/// A change to a collection of rows: each row is added as many times as its weight, or retracted if that is negative.
#[derive(Clone, Debug)]
pub struct Delta {
    pub batch: RecordBatch,
    /// One for each row. `None` means that all are +1.
    pub weights: Option<ScalarBuffer<i64>>,
}

impl Delta {
    pub fn inserts(batch: RecordBatch) -> Self {
        Self { batch, weights: None }
    }

    pub fn weighted(batch: RecordBatch, weights: Vec<i64>) -> Self {
        let weights = weights.iter().any(|&weight| weight != 1).then(|| weights.into());
        Self { batch, weights }
    }

    pub fn len(&self) -> usize {
        self.batch.num_rows()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn weight(&self, row: usize) -> i64 {
        self.weights.as_ref().map_or(1, |weights| weights[row])
    }

    pub fn slice(&self, start: usize, len: usize) -> Self {
        Self { batch: self.batch.slice(start, len), weights: self.weights.as_ref().map(|all| all.slice(start, len)) }
    }

    /// Gives `out` each row as many times as its weight says, in bounded chunks whose weights are 1 or -1. Those are the changes that
    /// streams hold and clients see.
    pub fn for_each_copy(self, mut out: impl FnMut(Self) -> Result<()>) -> Result<()> {
        let Some(weights) = self.weights.as_ref().filter(|all| all.iter().any(|weight| weight.abs() != 1)) else {
            return out(self);
        };
        let mut rows =
            (0..).zip(weights).flat_map(|(row, weight)| std::iter::repeat_n(row, weight.unsigned_abs() as usize));
        loop {
            let chunk = UInt32Array::from_iter_values(rows.by_ref().take(BATCH_ROWS).collect::<Vec<_>>());
            if chunk.is_empty() {
                return Ok(());
            }
            let signs = chunk.values().iter().map(|&row| weights[row as usize].signum()).collect();
            out(Self::weighted(self.take(&chunk)?.batch, signs))?;
        }
    }

    /// The rows for which `keep` is true, not false or NULL.
    pub fn filter(&self, keep: &BooleanArray) -> Result<Self> {
        let kept = |all: &ScalarBuffer<i64>| {
            all.iter().enumerate().filter(|&(row, _)| keep.is_valid(row) && keep.value(row)).map(|(_, &w)| w).collect()
        };
        Ok(Self { batch: filter_record_batch(&self.batch, keep)?, weights: self.weights.as_ref().map(kept) })
    }

    pub fn take(&self, rows: &UInt32Array) -> Result<Self> {
        let taken = |all: &ScalarBuffer<i64>| rows.values().iter().map(|&row| all[row as usize]).collect();
        let batch = batch_of(take_arrays(self.batch.columns(), rows, None)?, rows.len())?;
        Ok(Self { batch, weights: self.weights.as_ref().map(taken) })
    }
}
