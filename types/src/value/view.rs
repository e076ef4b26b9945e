//! An Arrow array downcast once, so that the codecs read a value with one predictable branch and no virtual call.

use arrow::array::{Array, AsArray};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::datatypes::{
    DataType, Date32Type, Float32Type, Float64Type, Int16Type, Int32Type, Int64Type, IntervalMonthDayNano,
    IntervalMonthDayNanoType, IntervalUnit, Time64MicrosecondType, TimeUnit, TimestampMicrosecondType,
};

use crate::{Numeric, Value};

pub(crate) struct View<'a> {
    nulls: Option<&'a NullBuffer>,
    pub(crate) cells: Cells<'a>,
}

pub(crate) enum Cells<'a> {
    Null,
    Bool(&'a BooleanBuffer),
    I16(&'a [i16]),
    I32(&'a [i32]),
    I64(&'a [i64]),
    F32(&'a [f32]),
    F64(&'a [f64]),
    Numeric(&'a [[u8; Numeric::BYTES]]),
    Uuid(&'a [[u8; 16]]),
    Interval(&'a [IntervalMonthDayNano]),
    Text(Strings<'a>),
    Bytes(Strings<'a>),
    List(&'a [i32], Box<View<'a>>),
}

pub(crate) struct Strings<'a> {
    offsets: &'a [i32],
    data: &'a [u8],
}

impl<'a> Strings<'a> {
    #[inline]
    pub(crate) fn get(&self, row: usize) -> &'a [u8] {
        &self.data[span(self.offsets, row)]
    }

    /// The bytes of all rows, end to end.
    pub(crate) fn all(&self) -> &'a [u8] {
        &self.data[self.offsets[0] as usize..self.offsets[self.offsets.len() - 1] as usize]
    }
}

#[inline]
pub(crate) fn span(offsets: &[i32], row: usize) -> std::ops::Range<usize> {
    offsets[row] as usize..offsets[row + 1] as usize
}

impl<'a> View<'a> {
    /// `array` is of some [`Type::arrow`](crate::Type::arrow), or of Arrow's type of nothing but NULLs.
    pub(crate) fn new(array: &'a dyn Array) -> Self {
        let cells = match array.data_type() {
            DataType::Boolean => Cells::Bool(array.as_boolean().values()),
            DataType::Int16 => Cells::I16(array.as_primitive::<Int16Type>().values()),
            DataType::Int32 => Cells::I32(array.as_primitive::<Int32Type>().values()),
            DataType::Date32 => Cells::I32(array.as_primitive::<Date32Type>().values()),
            DataType::Int64 => Cells::I64(array.as_primitive::<Int64Type>().values()),
            DataType::Time64(TimeUnit::Microsecond) => {
                Cells::I64(array.as_primitive::<Time64MicrosecondType>().values())
            }
            DataType::Timestamp(TimeUnit::Microsecond, _) => {
                Cells::I64(array.as_primitive::<TimestampMicrosecondType>().values())
            }
            DataType::Float32 => Cells::F32(array.as_primitive::<Float32Type>().values()),
            DataType::Float64 => Cells::F64(array.as_primitive::<Float64Type>().values()),
            DataType::FixedSizeBinary(16) => Cells::Uuid(array.as_fixed_size_binary().value_data().as_chunks().0),
            DataType::FixedSizeBinary(17) => Cells::Numeric(array.as_fixed_size_binary().value_data().as_chunks().0),
            DataType::Interval(IntervalUnit::MonthDayNano) => {
                Cells::Interval(array.as_primitive::<IntervalMonthDayNanoType>().values())
            }
            DataType::Utf8 => {
                let array = array.as_string::<i32>();
                Cells::Text(Strings { offsets: array.value_offsets(), data: array.value_data() })
            }
            DataType::Binary => {
                let array = array.as_binary::<i32>();
                Cells::Bytes(Strings { offsets: array.value_offsets(), data: array.value_data() })
            }
            DataType::List(_) => {
                let array = array.as_list::<i32>();
                Cells::List(array.value_offsets(), Box::new(Self::new(array.values().as_ref())))
            }
            other => {
                assert!(other.is_null(), "no SQL type is held as {other}");
                Cells::Null
            }
        };
        Self { nulls: array.nulls().filter(|nulls| nulls.null_count() > 0), cells }
    }

    pub fn has_nulls(&self) -> bool {
        self.nulls.is_some_and(|nulls| nulls.null_count() > 0)
    }

    #[inline]
    pub(crate) fn is_null(&self, row: usize) -> bool {
        matches!(self.cells, Cells::Null) || self.nulls.is_some_and(|nulls| nulls.is_null(row))
    }

    pub(crate) fn value(&self, row: usize) -> Value {
        match &self.cells {
            _ if self.is_null(row) => Value::Null,
            Cells::Null => Value::Null,
            Cells::Bool(values) => Value::Bool(values.value(row)),
            Cells::I16(values) => Value::Int(values[row].into()),
            Cells::I32(values) => Value::Int(values[row].into()),
            Cells::I64(values) => Value::Int(values[row]),
            Cells::F32(values) => Value::Float(values[row].into()),
            Cells::F64(values) => Value::Float(values[row]),
            Cells::Numeric(values) => Value::Numeric(Numeric::from_bytes(&values[row])),
            Cells::Uuid(values) => Value::Bytes(values[row].to_vec()),
            Cells::Interval(values) => Value::Interval(values[row].into()),
            Cells::Text(values) => Value::Text(str::from_utf8(values.get(row)).unwrap_or_default().to_owned()),
            Cells::Bytes(values) => Value::Bytes(values.get(row).to_vec()),
            Cells::List(offsets, elements) => Value::Array(span(offsets, row).map(|at| elements.value(at)).collect()),
        }
    }
}
