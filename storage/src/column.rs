//! One Arrow array as bytes, for segments and the log.
//!
//! The form is a type tag, the length, the validity bits if any are unset, and then the values as Arrow lays them out,
//! little-endian. Decoding checks everything, so damaged bytes give an error and never a panic.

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

/// Writes offsets counted from the first, and gives the range that they span.
fn put_offsets(offsets: &[i32], out: &mut Vec<u8>) -> std::ops::Range<usize> {
    let (first, last) = (offsets[0], offsets[offsets.len() - 1]);
    out.extend(offsets.iter().flat_map(|offset| (offset - first).to_le_bytes()));
    first as usize..last as usize
}

pub fn encode(array: &dyn Array, out: &mut Vec<u8>) -> Result<()> {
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
    match ty {
        DataType::Boolean => put_bits(array.as_boolean().values(), out),
        DataType::Utf8 => {
            let range = put_offsets(array.as_string::<i32>().value_offsets(), out);
            out.extend_from_slice(&array.as_string::<i32>().value_data()[range]);
        }
        DataType::Binary => {
            let range = put_offsets(array.as_binary::<i32>().value_offsets(), out);
            out.extend_from_slice(&array.as_binary::<i32>().value_data()[range]);
        }
        DataType::List(_) => {
            let list: &ListArray = array.as_list();
            let range = put_offsets(list.value_offsets(), out);
            encode(&list.values().slice(range.start, range.len()), out)?;
        }
        _ => {
            let (data, width) = (array.to_data(), width(ty).unwrap_or(0));
            out.extend_from_slice(&data.buffers()[0][data.offset() * width..][..data.len() * width]);
        }
    }
    Ok(())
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
        let (offsets, items) = (bytes.buffer((len + 1) * 4)?, read_data(bytes, false)?);
        let ty = DataType::List(Arc::new(Field::new_list_field(items.data_type().clone(), true)));
        ArrayData::builder(ty).add_buffer(offsets).add_child_data(items)
    } else {
        let ty = TAGGED.get(usize::from(tag)).ok_or_else(damaged)?.arrow();
        let buffers = match width(&ty) {
            Some(width) => vec![bytes.buffer(len * width)?],
            None if ty == DataType::Boolean => vec![bytes.buffer(len.div_ceil(8))?],
            None => {
                let offsets = bytes.buffer((len + 1) * 4)?;
                let end = usize::try_from(offsets.typed_data::<i32>()[len]).map_err(|_| damaged())?;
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
