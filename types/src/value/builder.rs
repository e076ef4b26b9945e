//! Builds the Arrow array of any SQL type, one value at a time. A push that fails adds nothing.

use std::mem::{replace, take};
use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, BooleanArray, FixedSizeBinaryArray, ListArray, NullBufferBuilder, PrimitiveArray,
    StringArray,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, Field, Float32Type, Float64Type, Int16Type, Int32Type, Int64Type,
    IntervalMonthDayNano, IntervalMonthDayNanoType, Time64MicrosecondType, TimestampMicrosecondType,
};

use crate::{BATCH_BYTES, Base, Error, Interval, Numeric, Result, Type, Value, error};

pub struct ColumnBuilder {
    ty: Type,
    nulls: NullBufferBuilder,
    pub(crate) store: Store,
}

/// Offsets start with a 0.
pub(crate) enum Store {
    Bool(Vec<bool>),
    I16(Vec<i16>),
    I32(Vec<i32>),
    I64(Vec<i64>),
    F32(Vec<f32>),
    F64(Vec<f64>),
    Numeric(Vec<[u8; Numeric::BYTES]>),
    Uuid(Vec<[u8; 16]>),
    Interval(Vec<IntervalMonthDayNano>),
    Text(Vec<i32>, String),
    Bytes(Vec<i32>, Vec<u8>),
    List(Vec<i32>, Box<ColumnBuilder>),
}

#[inline]
fn offset(end: usize) -> Result<i32> {
    i32::try_from(end).map_err(|_| error!(PROGRAM_LIMIT_EXCEEDED, "a batch of values exceeds 2 GB"))
}

fn last(offsets: &[i32]) -> i32 {
    offsets.last().copied().unwrap_or(0)
}

fn primitive<T: ArrowPrimitiveType>(values: &mut Vec<T::Native>, nulls: Option<NullBuffer>) -> ArrayRef {
    Arc::new(PrimitiveArray::<T>::new(take(values).into(), nulls))
}

fn fixed<const N: usize>(values: &mut Vec<[u8; N]>, nulls: Option<NullBuffer>) -> ArrayRef {
    Arc::new(FixedSizeBinaryArray::new(N as i32, take(values).into_flattened().into(), nulls))
}

fn take_offsets(offsets: &mut Vec<i32>) -> OffsetBuffer<i32> {
    OffsetBuffer::new(replace(offsets, vec![0]).into())
}

impl ColumnBuilder {
    pub fn new(ty: Type, capacity: usize) -> Self {
        let offsets = || {
            let mut offsets = Vec::with_capacity(capacity + 1);
            offsets.push(0);
            offsets
        };
        let store = match (ty.element(), ty.base) {
            (Some(element), _) => Store::List(offsets(), Box::new(Self::new(element, 0))),
            (_, Base::Uuid) => Store::Uuid(Vec::with_capacity(capacity)),
            _ => match ty.arrow() {
                DataType::Boolean => Store::Bool(Vec::with_capacity(capacity)),
                DataType::Int16 => Store::I16(Vec::with_capacity(capacity)),
                DataType::Int32 | DataType::Date32 => Store::I32(Vec::with_capacity(capacity)),
                DataType::Int64 | DataType::Time64(_) | DataType::Timestamp(..) => {
                    Store::I64(Vec::with_capacity(capacity))
                }
                DataType::Float32 => Store::F32(Vec::with_capacity(capacity)),
                DataType::Float64 => Store::F64(Vec::with_capacity(capacity)),
                DataType::FixedSizeBinary(_) => Store::Numeric(Vec::with_capacity(capacity)),
                DataType::Interval(_) => Store::Interval(Vec::with_capacity(capacity)),
                DataType::Binary => Store::Bytes(offsets(), Vec::new()),
                _ => Store::Text(offsets(), String::new()),
            },
        };
        Self { ty, nulls: NullBufferBuilder::new(capacity), store }
    }

    pub fn ty(&self) -> Type {
        self.ty
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.nulls.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[cold]
    fn mismatch(&self, what: &str) -> Error {
        Error::internal(format!("{what} does not fit a column of type {}", self.ty))
    }

    #[cold]
    fn out_of_range(ty: Type) -> Error {
        error!(NUMERIC_VALUE_OUT_OF_RANGE, "{ty} out of range")
    }

    #[inline]
    fn pushed(&mut self) -> Result<()> {
        self.nulls.append_non_null();
        Ok(())
    }

    /// Counts values that have been put straight into its store.
    pub(crate) fn note_stored(&mut self, rows: usize) {
        self.nulls.append_n_non_nulls(rows);
    }

    pub fn push_null(&mut self) {
        match &mut self.store {
            Store::Bool(values) => values.push(false),
            Store::I16(values) => values.push(0),
            Store::I32(values) => values.push(0),
            Store::I64(values) => values.push(0),
            Store::F32(values) => values.push(0.0),
            Store::F64(values) => values.push(0.0),
            Store::Numeric(values) => values.push([0; Numeric::BYTES]),
            Store::Uuid(values) => values.push([0; 16]),
            Store::Interval(values) => values.push(IntervalMonthDayNano::ZERO),
            Store::Text(offsets, _) | Store::Bytes(offsets, _) | Store::List(offsets, _) => offsets.push(last(offsets)),
        }
        self.nulls.append_null();
    }

    #[inline]
    pub fn push_bool(&mut self, value: bool) -> Result<()> {
        let Store::Bool(values) = &mut self.store else { return Err(self.mismatch("a boolean")) };
        values.push(value);
        self.pushed()
    }

    /// For every type that [`Value::Int`] stands for.
    #[inline(always)]
    pub fn push_int(&mut self, value: i64) -> Result<()> {
        match &mut self.store {
            Store::I64(values) => values.push(value),
            Store::I32(values) => values.push(value.try_into().map_err(|_| Self::out_of_range(self.ty))?),
            Store::I16(values) => values.push(value.try_into().map_err(|_| Self::out_of_range(self.ty))?),
            _ => return Err(self.mismatch("an integer")),
        }
        self.pushed()
    }

    #[inline]
    pub fn push_float(&mut self, value: f64) -> Result<()> {
        match &mut self.store {
            Store::F64(values) => values.push(value),
            Store::F32(values) => values.push(value as f32),
            _ => return Err(self.mismatch("a float")),
        }
        self.pushed()
    }

    #[inline]
    pub fn push_numeric(&mut self, value: Numeric) -> Result<()> {
        let Store::Numeric(values) = &mut self.store else { return Err(self.mismatch("a numeric")) };
        values.push(value.to_bytes());
        self.pushed()
    }

    #[inline]
    pub fn push_interval(&mut self, value: Interval) -> Result<()> {
        let Store::Interval(values) = &mut self.store else { return Err(self.mismatch("an interval")) };
        values.push(value.into());
        self.pushed()
    }

    #[inline(always)]
    pub fn push_str(&mut self, value: &str) -> Result<()> {
        let Store::Text(offsets, data) = &mut self.store else { return Err(self.mismatch("a string")) };
        offsets.push(offset(data.len() + value.len())?);
        data.push_str(value);
        self.pushed()
    }

    /// For `bytea` and `uuid`.
    #[inline]
    pub fn push_bytes(&mut self, value: &[u8]) -> Result<()> {
        match (&mut self.store, value.try_into()) {
            (Store::Bytes(offsets, data), _) => {
                offsets.push(offset(data.len() + value.len())?);
                data.extend_from_slice(value);
            }
            (Store::Uuid(values), Ok(uuid)) => values.push(uuid),
            _ => return Err(self.mismatch("a byte string")),
        }
        self.pushed()
    }

    /// Pushes one array, of the elements that `fill` pushes.
    pub fn push_array(&mut self, fill: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let Store::List(offsets, elements) = &mut self.store else { return Err(self.mismatch("an array")) };
        let start = elements.len();
        offsets.push(fill(elements).and_then(|()| offset(elements.len())).inspect_err(|_| elements.truncate(start))?);
        self.pushed()
    }

    pub fn push(&mut self, value: &Value) -> Result<()> {
        match value {
            Value::Null => {
                self.push_null();
                Ok(())
            }
            Value::Bool(value) => self.push_bool(*value),
            Value::Int(value) => self.push_int(*value),
            Value::Float(value) => self.push_float(*value),
            Value::Numeric(value) => self.push_numeric(*value),
            Value::Text(value) => self.push_str(value),
            Value::Bytes(value) => self.push_bytes(value),
            Value::Interval(value) => self.push_interval(*value),
            Value::Array(values) => {
                self.push_array(|elements| values.iter().try_for_each(|value| elements.push(value)))
            }
        }
    }

    /// Makes room for more integers, or for more strings that have `bytes` in all.
    pub fn reserve(&mut self, rows: usize, bytes: usize) {
        match &mut self.store {
            Store::I32(values) => values.reserve(rows),
            Store::I64(values) => values.reserve(rows),
            Store::Text(offsets, data) => {
                offsets.reserve(rows);
                data.reserve(bytes);
            }
            _ => {}
        }
    }

    /// Makes room for `rows` in all, if they are like those that it has.
    pub fn expect(&mut self, rows: usize) {
        let (more, len) = (rows.saturating_sub(self.len()), self.len().max(1));
        let bytes = if let Store::Text(_, data) = &self.store { data.len() * more / len } else { 0 };
        self.reserve(more, (bytes + bytes / 8).min(BATCH_BYTES));
    }

    pub fn truncate(&mut self, len: usize) {
        if len >= self.len() {
            return;
        }
        self.nulls.truncate(len);
        let cut = |offsets: &mut Vec<i32>| {
            offsets.truncate(len + 1);
            last(offsets) as usize
        };
        match &mut self.store {
            Store::Bool(values) => values.truncate(len),
            Store::I16(values) => values.truncate(len),
            Store::I32(values) => values.truncate(len),
            Store::I64(values) => values.truncate(len),
            Store::F32(values) => values.truncate(len),
            Store::F64(values) => values.truncate(len),
            Store::Numeric(values) => values.truncate(len),
            Store::Uuid(values) => values.truncate(len),
            Store::Interval(values) => values.truncate(len),
            Store::Text(offsets, data) => data.truncate(cut(offsets)),
            Store::Bytes(offsets, data) => data.truncate(cut(offsets)),
            Store::List(offsets, elements) => elements.truncate(cut(offsets)),
        }
    }

    /// As [`finish`](Self::finish), and makes room for about as much again.
    pub fn finish_and_reserve(&mut self) -> ArrayRef {
        let mut next = Self::new(self.ty, self.len());
        match (&self.store, &mut next.store) {
            (Store::Text(_, data), Store::Text(_, next)) => next.reserve_exact(data.len() + data.len() / 16),
            (Store::Bytes(_, data), Store::Bytes(_, next)) => next.reserve_exact(data.len() + data.len() / 16),
            _ => {}
        }
        replace(self, next).finish()
    }

    /// Takes the values pushed so far, and leaves the builder empty.
    pub fn finish(&mut self) -> ArrayRef {
        let nulls = self.nulls.finish().filter(|nulls| nulls.null_count() > 0);
        match (&mut self.store, self.ty) {
            (Store::Bool(values), _) => Arc::new(BooleanArray::new(take(values).into(), nulls)),
            (Store::I16(values), _) => primitive::<Int16Type>(values, nulls),
            (Store::I32(values), Type::DATE) => primitive::<Date32Type>(values, nulls),
            (Store::I32(values), _) => primitive::<Int32Type>(values, nulls),
            (Store::I64(values), Type::TIME) => primitive::<Time64MicrosecondType>(values, nulls),
            (Store::I64(values), ty) if ty.is_timestamp() => primitive::<TimestampMicrosecondType>(values, nulls),
            (Store::I64(values), _) => primitive::<Int64Type>(values, nulls),
            (Store::F32(values), _) => primitive::<Float32Type>(values, nulls),
            (Store::F64(values), _) => primitive::<Float64Type>(values, nulls),
            (Store::Numeric(values), _) => fixed(values, nulls),
            (Store::Uuid(values), _) => fixed(values, nulls),
            (Store::Interval(values), _) => primitive::<IntervalMonthDayNanoType>(values, nulls),
            (Store::Text(offsets, data), _) => {
                // SAFETY: the data is a `String`, and each offset is at the boundary of a character.
                Arc::new(unsafe {
                    StringArray::new_unchecked(take_offsets(offsets), take(data).into_bytes().into(), nulls)
                })
            }
            (Store::Bytes(offsets, data), _) => {
                Arc::new(BinaryArray::new(take_offsets(offsets), take(data).into(), nulls))
            }
            (Store::List(offsets, elements), _) => {
                let field = Arc::new(Field::new_list_field(elements.ty.arrow(), true));
                Arc::new(ListArray::new(field, take_offsets(offsets), elements.finish(), nulls))
            }
        }
    }
}
