//! Values as byte strings that sort as SQL sorts, for grouping, joining, ordering and state. This is a stored format.
//!
//! Values that SQL calls equal get equal bytes, so a key cannot be decoded. No key is a prefix of another of the same
//! types, so keys can be joined end to end. Each value is a byte that places NULL, then its bytes, inverted if it
//! descends. Text sorts by its bytes, as under the `C` collation.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Float32Type, Float64Type, Int64Type};
use serde::{Deserialize, Serialize};

use crate::inet::Network;
use crate::json::Json;
use crate::key_string::write_string;
use crate::value::view::{Cells, View, span};
use crate::{Base, Error, Interval, Numeric, Result, Type, error};

const NULL_FIRST: u8 = 0;
pub(crate) const PRESENT: u8 = 1;
const NULL_LAST: u8 = 2;
/// Below both marks that an element can have, so that a shorter array or string sorts first.
pub(crate) const END: u8 = 0;

/// Byte strings for many rows, in one buffer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Packed {
    bytes: Vec<u8>,
    /// One more than there are rows.
    offsets: Vec<usize>,
}

impl Default for Packed {
    fn default() -> Self {
        Self { bytes: Vec::new(), offsets: vec![0] }
    }
}

impl Packed {
    /// With room for about what encoding `rows` of `views` takes, which have `all_rows`.
    pub(crate) fn for_views(views: &[View], rows: usize, all_rows: usize) -> Self {
        let size = |view: &View| match &view.cells {
            Cells::Text(values) | Cells::Bytes(values) => values.all().len() * rows / all_rows.max(1) + 2 * rows,
            _ => 9 * rows,
        };
        let mut offsets = Vec::with_capacity(rows + 1);
        offsets.push(0);
        Self { bytes: Vec::with_capacity(views.iter().map(size).sum()), offsets }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.offsets.len() - 1
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The length of all rows together.
    pub fn bytes(&self) -> usize {
        self.bytes.len()
    }

    #[inline]
    pub fn get(&self, row: usize) -> &[u8] {
        &self.bytes[self.offsets[row]..self.offsets[row + 1]]
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[u8]> + DoubleEndedIterator + Clone {
        self.offsets.windows(2).map(|ends| &self.bytes[ends[0]..ends[1]])
    }

    /// These rows, in this order.
    pub fn pick(&self, rows: &[u32]) -> Self {
        let mut picked = Self::default();
        picked.bytes.reserve(self.bytes.len() / self.len().max(1) * rows.len());
        picked.offsets.reserve(rows.len());
        rows.iter().for_each(|&row| picked.push(self.get(row as usize)));
        picked
    }

    #[inline]
    pub fn push(&mut self, row: &[u8]) {
        self.push_with(|out| out.extend_from_slice(row));
    }

    /// Adds a row of the bytes that `write` appends.
    #[inline]
    pub fn push_with<T>(&mut self, write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        let result = write(&mut self.bytes);
        self.offsets.push(self.bytes.len());
        result
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Order {
    pub descending: bool,
    pub nulls_first: bool,
}

pub fn encode(types: &[Type], columns: &[ArrayRef], orders: Option<&[Order]>, rows: usize) -> Result<Packed> {
    if types.len() != columns.len() || orders.is_some_and(|orders| orders.len() != types.len()) {
        return Err(Error::internal("a key's types, columns and orders differ in number"));
    }
    let views: Vec<_> = columns.iter().map(|column| View::new(column.as_ref())).collect();
    let encoders: Vec<_> = (views.iter().zip(types).enumerate())
        .map(|(n, (view, ty))| Encoder::new(view, ty.base, orders.map_or_else(Order::default, |orders| orders[n])))
        .collect();
    if let Some(packed) = encode_integers(&encoders, rows) {
        return Ok(packed);
    }
    let mut packed = Packed::for_views(&views, rows, rows);
    for row in 0..rows {
        packed.push_with(|out| encoders.iter().try_for_each(|encoder| encoder.write(row, out)))?;
    }
    Ok(packed)
}

/// Keys of integers and times with no NULL all have one length, and so can be written a column at a time.
fn encode_integers(encoders: &[Encoder], rows: usize) -> Option<Packed> {
    #[inline]
    fn fill<const N: usize>(bytes: &mut [u8], [start, stride]: [usize; 2], values: impl Iterator<Item = [u8; N]>) {
        bytes
            .chunks_exact_mut(stride)
            .zip(values)
            .for_each(|(key, value)| key[start + 1..][..N].copy_from_slice(&value));
    }
    let width = |Encoder { view, .. }: &Encoder| match view.cells {
        Cells::I32(_) if !view.has_nulls() => Some(5),
        Cells::I64(_) if !view.has_nulls() => Some(9),
        _ => None,
    };
    let stride = encoders.iter().map(width).sum::<Option<usize>>().filter(|&stride| stride > 0)?;
    let (mut bytes, mut start) = (vec![PRESENT; rows * stride], 0);
    for encoder in encoders {
        let inverse = -i32::from(encoder.order.descending);
        match encoder.view.cells {
            Cells::I32(values) => {
                fill(&mut bytes, [start, stride], values.iter().map(|n| (n ^ i32::MIN ^ inverse).to_be_bytes()))
            }
            Cells::I64(values) => {
                fill(
                    &mut bytes,
                    [start, stride],
                    values.iter().map(|n| (n ^ i64::MIN ^ i64::from(inverse)).to_be_bytes()),
                );
            }
            _ => return None,
        }
        start += width(encoder)?;
    }
    Some(Packed { bytes, offsets: (0..rows + 1).map(|row| row * stride).collect() })
}

/// The type of what [`to_array`] returns.
pub fn array_type(ty: Type) -> DataType {
    match ty {
        _ if ty.compares_natively() => ty.arrow(),
        Type::FLOAT4 | Type::FLOAT8 => DataType::Int64,
        _ => DataType::Binary,
    }
}

/// An array that Arrow orders and equates as SQL does `array`, and that is NULL where it is.
pub fn to_array(ty: Type, array: &ArrayRef) -> Result<ArrayRef> {
    if ty.compares_natively() {
        return Ok(array.clone());
    }
    if let Some(floats) = array.as_primitive_opt::<Float64Type>() {
        return Ok(Arc::new(floats.unary::<_, Int64Type>(float_rank)));
    }
    if let Some(floats) = array.as_primitive_opt::<Float32Type>() {
        return Ok(Arc::new(floats.unary::<_, Int64Type>(|value| float_rank(value.into()))));
    }
    let Packed { bytes, offsets } = encode(&[ty], std::slice::from_ref(array), None, array.len())?;
    i32::try_from(bytes.len()).map_err(|_| error!(PROGRAM_LIMIT_EXCEEDED, "a batch of values exceeds 2 GB"))?;
    let offsets = OffsetBuffer::new(offsets.into_iter().map(|offset| offset as i32).collect());
    Ok(Arc::new(BinaryArray::try_new(offsets, bytes.into(), array.logical_nulls())?))
}

/// An integer that sorts as the float does in SQL, where NaN is greatest and the two zeros are one.
#[inline]
fn float_rank(value: f64) -> i64 {
    let magnitude = value.abs().to_bits() as i64;
    match value {
        _ if value.is_nan() => i64::MAX,
        ..0.0 => -magnitude,
        _ => magnitude,
    }
}

struct Encoder<'a> {
    view: &'a View<'a>,
    base: Base,
    order: Order,
    /// Whether strings can be copied as they are.
    is_plain: bool,
}

impl<'a> Encoder<'a> {
    fn new(view: &'a View<'a>, base: Base, order: Order) -> Self {
        let is_plain = match &view.cells {
            Cells::Text(values) | Cells::Bytes(values) => {
                !matches!(base, Base::Bpchar | Base::Jsonb | Base::Inet | Base::Cidr)
                    && memchr::memchr2(0, 1, values.all()).is_none()
            }
            _ => false,
        };
        Self { view, base, order, is_plain }
    }

    #[inline(always)]
    fn write(&self, row: usize, out: &mut Vec<u8>) -> Result<()> {
        if self.view.is_null(row) {
            out.push(if self.order.nulls_first { NULL_FIRST } else { NULL_LAST });
            return Ok(());
        }
        out.push(PRESENT);
        let start = out.len();
        match &self.view.cells {
            Cells::Null => {}
            Cells::Bool(values) => out.push(values.value(row).into()),
            Cells::I16(values) => out.extend_from_slice(&(values[row] ^ i16::MIN).to_be_bytes()),
            Cells::I32(values) => out.extend_from_slice(&(values[row] ^ i32::MIN).to_be_bytes()),
            Cells::I64(values) => out.extend_from_slice(&(values[row] ^ i64::MIN).to_be_bytes()),
            Cells::F32(values) => out.extend_from_slice(&(float_rank(values[row].into()) ^ i64::MIN).to_be_bytes()),
            Cells::F64(values) => out.extend_from_slice(&(float_rank(values[row]) ^ i64::MIN).to_be_bytes()),
            Cells::Uuid(values) => out.extend_from_slice(&values[row]),
            Cells::Interval(values) => {
                out.extend_from_slice(&(Interval::from(values[row]).span() ^ i128::MIN).to_be_bytes());
            }
            Cells::Numeric(values) => {
                let (exponent, digits) = Numeric::from_bytes(&values[row]).sort_key();
                out.extend_from_slice(&exponent.to_be_bytes());
                out.extend_from_slice(&digits.to_be_bytes());
            }
            Cells::Text(values) | Cells::Bytes(values) if self.is_plain => {
                out.extend_from_slice(values.get(row));
                out.push(END);
            }
            Cells::Text(values) | Cells::Bytes(values) => self.write_normalised(values.get(row), out)?,
            Cells::List(offsets, elements) => self.write_list(elements, span(offsets, row), out)?,
        }
        if self.order.descending {
            out[start..].iter_mut().for_each(|byte| *byte = !*byte);
        }
        Ok(())
    }

    fn write_normalised(&self, bytes: &[u8], out: &mut Vec<u8>) -> Result<()> {
        match self.base {
            Base::Jsonb => Json::parse(&String::from_utf8_lossy(bytes))?.write_key(out),
            Base::Inet | Base::Cidr => Network::parse(&String::from_utf8_lossy(bytes), Type::INET)?.write_key(out),
            Base::Bpchar => write_string(&bytes[..bytes.iter().rposition(|&b| b != b' ').map_or(0, |at| at + 1)], out),
            _ => write_string(bytes, out),
        }
        Ok(())
    }

    #[inline(never)]
    fn write_list(&self, elements: &View, mut rows: std::ops::Range<usize>, out: &mut Vec<u8>) -> Result<()> {
        let encoder = Encoder { view: elements, base: self.base, order: Order::default(), is_plain: false };
        rows.try_for_each(|row| encoder.write(row, out))?;
        out.push(END);
        Ok(())
    }
}
