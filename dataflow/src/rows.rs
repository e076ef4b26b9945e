//! Between columns and the byte strings that state is made of.

use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, TimestampMicrosecondArray};
use arrow::buffer::{BooleanBuffer, ScalarBuffer};
use arrow::datatypes::{DataType, Date32Type, Int16Type, Int32Type, Int64Type, TimestampMicrosecondType};
use foldhash::fast::RandomState;
use freshet_plan::{Column, SortKey, eval};
use freshet_state::{Numbers, same};
use freshet_types::key::{self, Order, Packed};
use freshet_types::row::{self, Decoder};
use freshet_types::{BATCH_BYTES, BATCH_ROWS, Delta, Error, Micros, Result, Type, batch_of};

use crate::state::{Fields, sortable, write_field};

pub fn types_of(columns: &[Column]) -> Vec<Type> {
    columns.iter().map(|column| column.ty).collect()
}

pub fn position(input: &[Column], column: Column) -> Result<usize> {
    let found = input.iter().position(|other| other.id == column.id);
    found.ok_or_else(|| Error::internal(format_args!("the plan has no column {}", column.id.0)))
}

/// Some columns of an operator's input, with an order for each.
#[derive(Clone, Default)]
pub struct Selection {
    positions: Vec<usize>,
    pub types: Vec<Type>,
    pub orders: Vec<Order>,
}

impl Selection {
    pub fn new(input: &[Column], columns: &[Column]) -> Result<Self> {
        let positions = columns.iter().map(|&column| position(input, column)).collect::<Result<_>>()?;
        Ok(Self { positions, types: types_of(columns), orders: vec![Order::default(); columns.len()] })
    }

    pub fn sorted(input: &[Column], keys: &[SortKey]) -> Result<Self> {
        let columns: Vec<_> = keys.iter().map(|key| key.column).collect();
        let orders = keys.iter().map(|key| Order { descending: key.descending, nulls_first: key.nulls_first });
        Ok(Self { orders: orders.collect(), ..Self::new(input, &columns)? })
    }

    pub fn is_empty(&self) -> bool {
        self.positions.is_empty()
    }

    pub fn arrays(&self, batch: &RecordBatch) -> Vec<ArrayRef> {
        self.positions.iter().map(|&position| batch.column(position).clone()).collect()
    }

    pub fn project(&self, delta: Delta) -> Result<Delta> {
        if self.positions.iter().copied().eq(0..delta.batch.num_columns()) {
            return Ok(delta);
        }
        Ok(Delta { batch: batch_of(self.arrays(&delta.batch), delta.len())?, weights: delta.weights })
    }

    pub fn keys(&self, batch: &RecordBatch) -> Result<Packed> {
        key::encode(&self.types, &self.arrays(batch), Some(&self.orders), batch.num_rows())
    }

    /// The values in `rows`, encoded.
    pub fn values(&self, batch: &RecordBatch, rows: Vec<u32>) -> Result<Packed> {
        Ok(row::encode_some(&self.arrays(batch), &rows))
    }
}

pub fn encode(delta: &Delta) -> Packed {
    row::encode(delta.batch.columns(), delta.len())
}

/// `delta` with `rows` only, in that order.
pub fn pick(delta: &Delta, rows: &[u32]) -> Result<Delta> {
    if rows.iter().copied().eq(0..delta.len() as u32) { Ok(delta.clone()) } else { delta.take(&rows.to_vec().into()) }
}

/// The rows in which a boolean column is true.
pub fn passing(delta: &Delta, column: usize) -> BooleanBuffer {
    eval::passing(delta.batch.column(column).as_boolean())
}

pub fn has_retractions(delta: &Delta) -> bool {
    delta.weights.as_ref().is_some_and(|weights| weights.iter().any(|&weight| weight < 0))
}

/// The values of a column of integers, dates or timestamps. Those of NULLs mean nothing.
pub fn integers(array: &ArrayRef) -> Result<ScalarBuffer<i64>> {
    Ok(match array.data_type() {
        DataType::Timestamp(..) => array.as_primitive::<TimestampMicrosecondType>().values().clone(),
        DataType::Int64 => array.as_primitive::<Int64Type>().values().clone(),
        DataType::Int32 => array.as_primitive::<Int32Type>().values().iter().map(|&n| i64::from(n)).collect(),
        DataType::Int16 => array.as_primitive::<Int16Type>().values().iter().map(|&n| i64::from(n)).collect(),
        DataType::Date32 => array.as_primitive::<Date32Type>().values().iter().map(|&n| i64::from(n)).collect(),
        other => return Err(Error::internal(format_args!("{other} is not a time or an integer"))),
    })
}

pub fn timestamps(times: Vec<Micros>) -> ArrayRef {
    Arc::new(TimestampMicrosecondArray::from(times))
}

/// Which of a chunk's rows have equal keys.
pub struct Clusters {
    /// For each row, that of its key. Keys are numbered as they first appear.
    numbers: Vec<u32>,
    /// The first row of each key.
    pub firsts: Vec<u32>,
}

impl Clusters {
    pub fn of(keys: &Packed) -> Self {
        let (hasher, mut table) = (RandomState::default(), Numbers::for_keys(keys.len()));
        let (mut distinct, mut firsts) = (Vec::new(), Vec::new());
        let number = |(row, key)| {
            let hash = hasher.hash_one(key) as u32;
            table.find(hash, |number| same(distinct[number as usize], key)).unwrap_or_else(|| {
                table.insert(hash, firsts.len() as u32);
                distinct.push(key);
                firsts.push(row);
                firsts.len() as u32 - 1
            })
        };
        Self { numbers: (0..).zip(keys.iter()).map(number).collect(), firsts }
    }

    #[inline]
    pub fn number(&self, row: usize) -> usize {
        self.numbers[row] as usize
    }

    /// The numbers of the rows with equal keys side by side, and the range of each key. Both keep the chunk's order.
    pub fn gather(&self) -> (Vec<u32>, Vec<Range<usize>>) {
        gather(self.numbers.iter().map(|&number| number as usize), self.firsts.len())
    }
}

/// Given one of `count` places for each row: the rows of each place side by side and in their order, and the range of each place.
pub fn gather(places: impl ExactSizeIterator<Item = usize> + Clone, count: usize) -> (Vec<u32>, Vec<Range<usize>>) {
    let (mut rows, mut ranges) = (vec![0; places.len()], vec![0..0; count]);
    places.clone().for_each(|place| ranges[place].end += 1);
    let mut start = 0;
    for range in &mut ranges {
        start += std::mem::replace(range, start..start).end;
    }
    for (row, place) in places.enumerate() {
        rows[ranges[place].end] = row as u32;
        ranges[place].end += 1;
    }
    (rows, ranges)
}

/// As [`Clusters::gather`].
pub fn cluster(keys: &Packed) -> (Vec<u32>, Vec<Range<usize>>) {
    Clusters::of(keys).gather()
}

/// Gathers encoded rows into a chunk.
pub struct RowBuffer {
    decoder: Decoder,
    weights: Vec<i64>,
    bytes: usize,
}

impl RowBuffer {
    pub fn new(types: &[Type]) -> Self {
        Self { decoder: Decoder::new(types), weights: Vec::new(), bytes: 0 }
    }

    #[inline]
    pub fn push(&mut self, row: &[u8], weight: i64) -> Result<()> {
        self.weights.push(weight);
        self.bytes += row.len();
        self.decoder.push(row)
    }

    /// Takes the next row that [`write_weighted`] wrote.
    pub fn push_weighted(&mut self, fields: &mut Fields<'_>) -> Result<()> {
        let weight = fields.number()?;
        self.push(fields.field()?, weight)
    }

    pub fn len(&self) -> usize {
        self.weights.len()
    }

    pub fn is_empty(&self) -> bool {
        self.weights.is_empty()
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.weights.len() >= BATCH_ROWS || self.bytes >= BATCH_BYTES
    }

    pub fn finish(&mut self) -> Result<Delta> {
        let columns = if self.is_full() { self.decoder.finish_and_reserve() } else { self.decoder.finish() };
        self.bytes = 0;
        Ok(Delta::weighted(batch_of(columns, self.weights.len())?, std::mem::take(&mut self.weights)))
    }

    /// Hands on what it holds, if anything.
    pub fn drain(&mut self, out: impl FnOnce(Delta) -> Result<()>) -> Result<()> {
        if self.is_empty() { Ok(()) } else { out(self.finish()?) }
    }
}

/// Adds an encoded row to others that are sent or put aside together.
pub fn write_weighted(out: &mut Vec<u8>, row: &[u8], weight: i64) {
    out.extend(sortable(weight));
    write_field(out, |out| out.extend_from_slice(row));
}

/// About how many bytes the values of varying length take in the first `rows` rows.
pub fn width(delta: &Delta, rows: usize) -> usize {
    fn of_column(array: &dyn Array, rows: Range<usize>) -> usize {
        let span = |offsets: &[i32]| offsets[rows.start] as usize..offsets[rows.end] as usize;
        match array.data_type() {
            DataType::Utf8 => span(array.as_string::<i32>().value_offsets()).len(),
            DataType::Binary => span(array.as_binary::<i32>().value_offsets()).len(),
            DataType::List(_) => {
                let elements = span(array.as_list::<i32>().value_offsets());
                16 * elements.len() + of_column(array.as_list::<i32>().values(), elements)
            }
            _ => 0,
        }
    }
    delta.batch.columns().iter().map(|array| of_column(array, 0..rows)).sum()
}

/// About how much memory a chunk takes.
pub fn footprint(delta: &Delta) -> usize {
    width(delta, delta.len()) + 8 * delta.len() * delta.batch.num_columns()
}
