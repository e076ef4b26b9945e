//! The sizes of rows, by which batches are cut where some values are wide.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::DataType;

use crate::{BATCH_BYTES, BATCH_ROWS};

/// About how many bytes each row of some columns takes. It copies nothing.
pub struct Widths {
    /// Of the values that all have one size.
    fixed: usize,
    /// The offsets of each other column, and the bytes in a step of them.
    varying: Vec<(OffsetBuffer<i32>, usize)>,
}

impl Widths {
    pub fn of(columns: &[ArrayRef]) -> Self {
        let mut widths = Self { fixed: 0, varying: Vec::new() };
        for array in columns {
            match array.data_type() {
                DataType::Utf8 => widths.varying.push((array.as_string::<i32>().offsets().clone(), 1)),
                DataType::Binary => widths.varying.push((array.as_binary::<i32>().offsets().clone(), 1)),
                DataType::List(_) => {
                    let (lists, elements) = (array.as_list::<i32>(), array.as_list::<i32>().values());
                    let each = elements.get_buffer_memory_size() / elements.len().max(1);
                    widths.varying.push((lists.offsets().clone(), each.max(1)));
                }
                DataType::FixedSizeBinary(bytes) => widths.fixed += *bytes as usize,
                other => widths.fixed += other.primitive_width().unwrap_or(1),
            }
        }
        widths
    }

    #[inline]
    pub fn get(&self, row: usize) -> usize {
        self.sum(row..row + 1)
    }

    #[inline]
    pub fn sum(&self, rows: Range<usize>) -> usize {
        let varying =
            self.varying.iter().map(|(offsets, each)| (offsets[rows.end] - offsets[rows.start]) as usize * each);
        self.fixed * rows.len() + varying.sum::<usize>()
    }

    /// Where a batch of the usual size ends that starts at the first of `rows`. It has at least one, if there is one.
    pub fn piece_end(&self, rows: Range<usize>) -> usize {
        let mut length = rows.len().min(BATCH_ROWS);
        while length > 1 && self.sum(rows.start..rows.start + length) > BATCH_BYTES {
            length /= 2;
        }
        rows.start + length
    }
}
