//! The least and the greatest value of each of a block's columns that holds integers, dates or times.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{
    ArrowNumericType, DataType, Date32Type, Int16Type, Int32Type, Int64Type, TimestampMicrosecondType,
};
use serde::{Deserialize, Serialize};

use super::{Block, SYSTEM_COLUMNS};

/// By the column's place. One that has only NULLs has a least value above its greatest.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Extents(Vec<(usize, [i64; 2])>);

fn extent_of<T: ArrowNumericType<Native: Into<i64>>>(array: &dyn Array) -> [i64; 2] {
    let array = array.as_primitive::<T>();
    let widen = |[least, greatest]: [i64; 2], value: T::Native| [least.min(value.into()), greatest.max(value.into())];
    match array.null_count() {
        0 => array.values().iter().copied().fold([i64::MAX, i64::MIN], widen),
        _ => array.iter().flatten().fold([i64::MAX, i64::MIN], widen),
    }
}

impl Extents {
    pub fn of(columns: &[Option<ArrayRef>]) -> Self {
        let extent = |(place, array): (usize, &Option<ArrayRef>)| {
            // Of the system's columns, only the last is a time that queries ask for.
            let array = array.as_deref().filter(|_| place + 1 >= SYSTEM_COLUMNS)?;
            let extent = match array.data_type() {
                DataType::Int16 => extent_of::<Int16Type>(array),
                DataType::Int32 => extent_of::<Int32Type>(array),
                DataType::Int64 => extent_of::<Int64Type>(array),
                DataType::Date32 => extent_of::<Date32Type>(array),
                DataType::Timestamp(..) => extent_of::<TimestampMicrosecondType>(array),
                _ => return None,
            };
            Some((place, extent))
        };
        Self(columns.iter().enumerate().filter_map(extent).collect())
    }
}

impl Block {
    /// `None` if it is not known. A block that only the log or format 1 has described is read once to find out.
    pub(crate) fn extent(self: &Arc<Self>, place: usize) -> Option<[i64; 2]> {
        if self.extents.get().is_none() && self.is_large() {
            let (places, mut columns): (Vec<_>, _) =
                (self.info.places().collect(), vec![None; SYSTEM_COLUMNS + self.info.slots]);
            places.iter().zip(self.read(&places).ok()?).for_each(|(&place, array)| columns[place] = Some(array));
            self.extents.get_or_init(|| Extents::of(&columns));
        }
        self.extents.get()?.0.iter().find(|(other, _)| *other == place).map(|(_, extent)| *extent)
    }
}
