//! How a window operator stores a row.

use freshet_types::Result;

use crate::state::{Fields, join, sortable, write_field};

/// One copy of a row. Its key is its sort key, what settles its ties, then the row if it can be retracted, then a number.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub sort_key_bytes: usize,
    /// Its order column, rising along the partition, for frames that reach back by a distance.
    pub place: i64,
    pub row: &'a [u8],
    pub carried: &'a [u8],
    /// What was emitted.
    pub outcome: &'a [u8],
}

impl<'a> Entry<'a> {
    pub fn read(bytes: &'a [u8]) -> Result<Self> {
        let mut bytes = Fields(bytes);
        let (sort_key_bytes, place) = (bytes.number()? as usize, bytes.number()?);
        Ok(Self { sort_key_bytes, place, row: bytes.field()?, carried: bytes.field()?, outcome: bytes.0 })
    }

    pub fn write(self, out: &mut Vec<u8>) -> &[u8] {
        join(out, &[&sortable(self.sort_key_bytes as i64), &sortable(self.place)]);
        [self.row, self.carried].into_iter().for_each(|field| write_field(out, |out| out.extend_from_slice(field)));
        out.extend_from_slice(self.outcome);
        out
    }
}
