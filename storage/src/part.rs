//! What a reader can ask of a relation.

use arrow::array::{ArrayRef, AsArray, Int64Array};
use arrow::datatypes::Int64Type;

/// A row is named for ever by the offset of the change that added it.
pub type RowId = u64;

/// What a reader can ask for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Slot(usize),
    /// Of a row, this is also its id.
    Offset,
    /// The id of the row that a change adds or retracts.
    RowId,
    IngestTime,
}

/// The column that [`Part::Offset`] gave.
pub fn as_ids(array: &ArrayRef) -> &Int64Array {
    array.as_primitive::<Int64Type>()
}
