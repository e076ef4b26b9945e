//! One Arrow array as bytes, for segments and the log.
//!
//! The form is a type tag, the length, the validity bits if any are unset, and then the values, little-endian. Integers,
//! and the lengths of strings and lists, are *narrowed*: the least of them, a width, and each one's excess in that many
//! bytes. The rest are as Arrow lays them out, and come last, as the *body*, which is all that is worth compressing.
//!
//! Decoding checks everything, so damaged bytes give an error and never a panic.

use std::sync::Arc;

use arrow::array::{Array, ArrayData, ArrayRef, AsArray, ListArray, make_array};
use arrow::buffer::{BooleanBuffer, Buffer, MutableBuffer, NullBuffer};
use arrow::datatypes::{DataType, Field};
use freshet_types::{Error, Result, Type, error};

/// A type's tag is its place here, so the list only ever grows.
const TAGGED: [Type; 14] = [
    Type::BOOL,
    Type::INT2,
    Type::INT4,
    Type::INT8,
    Type::FLOAT4,
    Type::FLOAT8,
    Type::NUMERIC,
    Type::TEXT,
    Type::BYTEA,
    Type::DATE,
    Type::TIME,
    Type::TIMESTAMP,
    Type::INTERVAL,
    Type::UUID,
];
const LIST_TAG: u8 = 0xff;

pub(crate) fn damaged() -> Error {
    error!(DATA_CORRUPTED, "stored data is damaged")
}

/// Reads from the front of a byte string.
pub(crate) struct Bytes<'a>(pub &'a [u8]);

impl<'a> Bytes<'a> {
    pub fn take(&mut self, len: usize) -> Result<&'a [u8]> {
        self.0.split_off(..len).ok_or_else(damaged)
    }

    pub fn u8(&mut self) -> Result<u8> {
        Ok(self.take(1)?[0])
    }

    pub fn u32(&mut self) -> Result<u32> {
        Ok(u32::from_le_bytes(self.take(4)?.try_into().map_err(|_| damaged())?))
    }

    pub fn u64(&mut self) -> Result<u64> {
        Ok(u64::from_le_bytes(self.take(8)?.try_into().map_err(|_| damaged())?))
    }

    /// `len` narrowed integers.
    fn integers(&mut self, len: usize) -> Result<impl Iterator<Item = i64> + use<'a>> {
        let least = self.u64()? as i64;
        let width @ 1..=8 = usize::from(self.u8()?) else { return Err(damaged()) };
        let (bytes, mask) = (self.take(len * width)?, u64::MAX >> (64 - 8 * width));
        Ok((0..len).map(move |at| {
            let rest = &bytes[at * width..];
            let short = || rest.iter().rev().fold(0, |sum, &byte| sum << 8 | u64::from(byte));
            least.wrapping_add_unsigned(rest.first_chunk().map_or_else(short, |word| u64::from_le_bytes(*word)) & mask)
        }))
    }

    /// The offsets of `len` strings or lists, and the last of them.
    fn offsets(&mut self, len: usize) -> Result<(Buffer, usize)> {
        let lengths = self.integers(len)?;
        let (mut offsets, mut end) = (Vec::with_capacity(len + 1), 0i32);
        offsets.push(end);
        for length in lengths {
            end = u32::try_from(length).ok().and_then(|length| end.checked_add_unsigned(length)).ok_or_else(damaged)?;
            offsets.push(end);
        }
        Ok((Buffer::from_vec(offsets), end as usize))
    }

    /// Copies, because Arrow needs aligned memory.
    fn buffer(&mut self, len: usize) -> Result<Buffer> {
        let bytes = self.take(len)?;
        let mut buffer = MutableBuffer::new(len);
        buffer.extend_from_slice(bytes);
        Ok(buffer.into())
    }
}

fn width(ty: &DataType) -> Option<usize> {
    if let DataType::FixedSizeBinary(width) = ty { Some(*width as usize) } else { ty.primitive_width() }
}

fn put_bits(bits: &BooleanBuffer, out: &mut Vec<u8>) {
    out.extend_from_slice(&bits.sliced()[..bits.len().div_ceil(8)]);
}

fn is_narrowed(ty: &DataType) -> bool {
    matches!(ty, DataType::Int32 | DataType::Int64) || (ty.is_temporal() && !matches!(ty, DataType::Interval(_)))
}

fn put_integers(values: impl ExactSizeIterator<Item = i64> + Clone, out: &mut Vec<u8>) {
    let (least, most) = values.clone().fold((i64::MAX, i64::MIN), |(least, most), n| (least.min(n), most.max(n)));
    let width = 8 - (most.abs_diff(least) | 1).leading_zeros() as usize / 8;
    out.extend(least.to_le_bytes());
    out.push(width as u8);
    let (start, end) = (out.len(), out.len() + values.len() * width);
    // Each is stored whole, over the unused bytes of the one before.
    out.resize(end + 8, 0);
    for (at, value) in values.enumerate() {
        out[start + at * width..][..8].copy_from_slice(&value.wrapping_sub(least).to_le_bytes());
    }
    out.truncate(end);
}

/// Writes the lengths between offsets, and gives where they start and how far they reach.
fn put_lengths(offsets: &[i32], out: &mut Vec<u8>) -> (usize, usize) {
    put_integers(offsets.windows(2).map(|ends| i64::from(ends[1] - ends[0])), out);
    (offsets[0] as usize, (offsets[offsets.len() - 1] - offsets[0]) as usize)
}

pub fn encode(array: &dyn Array, out: &mut Vec<u8>) -> Result<()> {
    encode_head(array, out).map(|body| out.extend_from_slice(&body))
}

/// Appends all but the body, and gives that.
pub(crate) fn encode_head(array: &dyn Array, out: &mut Vec<u8>) -> Result<Buffer> {
    let ty = array.data_type();
    let tag = match ty {
        DataType::List(_) => LIST_TAG,
        _ => {
            TAGGED.iter().position(|t| t.arrow() == *ty).ok_or_else(|| Error::internal(format!("storing {ty}")))? as u8
        }
    };
    let nulls = array.nulls().filter(|nulls| nulls.null_count() > 0);
    out.extend([tag, u8::from(nulls.is_some())]);
    out.extend((array.len() as u32).to_le_bytes());
    if let Some(nulls) = nulls {
        put_bits(nulls.inner(), out);
    }
    let data = array.to_data();
    match ty {
        DataType::Boolean => {
            return Ok(array.as_boolean().values().sliced().slice_with_length(0, data.len().div_ceil(8)));
        }
        DataType::Utf8 | DataType::Binary => {
            let (start, len) = put_lengths(&data.buffer(0)[..=data.len()], out);
            return Ok(data.buffers()[1].slice_with_length(start, len));
        }
        DataType::List(_) => {
            let list: &ListArray = array.as_list();
            let (start, len) = put_lengths(list.value_offsets(), out);
            return encode_head(&list.values().slice(start, len), out);
        }
        _ => {}
    }
    match width(ty).unwrap_or(0) {
        4 if is_narrowed(ty) => put_integers(data.buffer::<i32>(0)[..data.len()].iter().map(|&n| n.into()), out),
        8 if is_narrowed(ty) => put_integers(data.buffer::<i64>(0)[..data.len()].iter().copied(), out),
        width => return Ok(data.buffers()[0].slice_with_length(data.offset() * width, data.len() * width)),
    }
    Ok(Buffer::default())
}

pub fn decode(bytes: &[u8]) -> Result<ArrayRef> {
    read(&mut Bytes(bytes))
}

pub(crate) fn read(bytes: &mut Bytes<'_>) -> Result<ArrayRef> {
    read_data(bytes, true).map(make_array)
}

fn read_data(bytes: &mut Bytes<'_>, may_be_list: bool) -> Result<ArrayData> {
    let (tag, has_nulls, len) = (bytes.u8()?, bytes.u8()? != 0, bytes.u32()? as usize);
    let nulls = has_nulls.then(|| bytes.buffer(len.div_ceil(8))).transpose()?;
    let builder = if tag == LIST_TAG && may_be_list {
        let (offsets, items) = (bytes.offsets(len)?.0, read_data(bytes, false)?);
        let ty = DataType::List(Arc::new(Field::new_list_field(items.data_type().clone(), true)));
        ArrayData::builder(ty).add_buffer(offsets).add_child_data(items)
    } else {
        let ty = TAGGED.get(usize::from(tag)).ok_or_else(damaged)?.arrow();
        let buffers = match width(&ty) {
            Some(4) if is_narrowed(&ty) => vec![bytes.integers(len)?.map(|value| value as i32).collect()],
            Some(8) if is_narrowed(&ty) => vec![bytes.integers(len)?.collect()],
            Some(width) => vec![bytes.buffer(len * width)?],
            None if ty == DataType::Boolean => vec![bytes.buffer(len.div_ceil(8))?],
            None => {
                let (offsets, end) = bytes.offsets(len)?;
                vec![offsets, bytes.buffer(end)?]
            }
        };
        ArrayData::builder(ty).buffers(buffers)
    };
    let nulls = nulls.map(|bits| NullBuffer::new(BooleanBuffer::new(bits, 0, len)));
    builder.len(len).nulls(nulls).build().map_err(|_| damaged())
}

#[cfg(test)]
mod tests {
    use freshet_types::Value;

    use super::*;

    #[test]
    fn slices_round_trip_and_cut_bytes_are_refused() {
        let text = |s: &str| Value::Text(s.to_owned());
        for (ty, value) in [
            (Type::BOOL, Value::Bool(true)),
            (Type::INT4, Value::Int(-7)),
            (Type::INT8, Value::Int(i64::MIN)),
            (Type::TIMESTAMP, Value::Int(70_000)),
            (Type::TEXT, text("héllo")),
            (Type::UUID, Value::Bytes(vec![9; 16])),
            (Type::TEXT.array(), Value::Array(vec![text("a"), Value::Null])),
        ] {
            let values: Vec<_> = (0..20).map(|row| if row % 3 == 0 { Value::Null } else { value.clone() }).collect();
            let array = Value::array_of(ty, &values).unwrap().slice(5, 11);
            let mut bytes = Vec::new();
            encode(&array, &mut bytes).unwrap();
            assert_eq!(&decode(&bytes).unwrap(), &array);
            assert!((0..bytes.len()).all(|len| decode(&bytes[..len]).is_err()));
        }
    }
}
