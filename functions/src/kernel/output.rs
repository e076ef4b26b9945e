//! Collects Rust values into the Arrow array of a SQL type.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, BooleanArray, BooleanBufferBuilder, Date32Array, FixedSizeBinaryArray, Float32Array,
    Float64Array, Int16Array, Int32Array, Int64Array, IntervalMonthDayNanoArray, NullBufferBuilder, StringArray,
    Time64MicrosecondArray, TimestampMicrosecondArray,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::IntervalMonthDayNano;
use freshet_types::{ColumnBuilder, Interval, Numeric, Result, Type, Value, bail};

/// A Rust type that a function can return. `None` is NULL.
pub trait Output {
    type Values;

    fn start(ty: Type, rows: usize) -> Self::Values;
    fn append_to(self, values: &mut Self::Values) -> Result<()>;
    /// Fills the place of a NULL.
    fn skip(values: &mut Self::Values);
    fn finish(values: Self::Values, nulls: Option<NullBuffer>, ty: Type) -> Result<ArrayRef>;
}

macro_rules! primitive_output {
    ($value:ty as $native:ty: $($sql:pat => $array:ty),+) => {
        impl Output for $value {
            type Values = Vec<$native>;

            fn start(_: Type, rows: usize) -> Self::Values {
                Vec::with_capacity(rows)
            }

            #[inline]
            fn append_to(self, values: &mut Self::Values) -> Result<()> {
                values.push(self.into());
                Ok(())
            }

            #[inline]
            fn skip(values: &mut Self::Values) {
                values.push(Default::default());
            }

            fn finish(values: Self::Values, nulls: Option<NullBuffer>, ty: Type) -> Result<ArrayRef> {
                match ty {
                    $($sql => Ok(Arc::new(<$array>::try_new(values.into(), nulls)?))),+
                }
            }
        }
    };
}

primitive_output!(i16 as i16: _ => Int16Array);
primitive_output!(i32 as i32: Type::DATE => Date32Array, _ => Int32Array);
primitive_output!(i64 as i64:
    Type::TIMESTAMP | Type::TIMESTAMPTZ => TimestampMicrosecondArray,
    Type::TIME => Time64MicrosecondArray,
    _ => Int64Array);
primitive_output!(f32 as f32: _ => Float32Array);
primitive_output!(f64 as f64: _ => Float64Array);
primitive_output!(Interval as IntervalMonthDayNano: _ => IntervalMonthDayNanoArray);

impl Output for bool {
    type Values = BooleanBufferBuilder;

    fn start(_: Type, rows: usize) -> Self::Values {
        BooleanBufferBuilder::new(rows)
    }

    #[inline]
    fn append_to(self, values: &mut Self::Values) -> Result<()> {
        values.append(self);
        Ok(())
    }

    #[inline]
    fn skip(values: &mut Self::Values) {
        values.append(false);
    }

    fn finish(mut values: Self::Values, nulls: Option<NullBuffer>, _: Type) -> Result<ArrayRef> {
        Ok(Arc::new(BooleanArray::new(values.finish(), nulls)))
    }
}

impl Output for Numeric {
    type Values = Vec<u8>;

    fn start(_: Type, rows: usize) -> Self::Values {
        Vec::with_capacity(rows * Self::BYTES)
    }

    #[inline]
    fn append_to(self, values: &mut Self::Values) -> Result<()> {
        values.extend_from_slice(&self.to_bytes());
        Ok(())
    }

    fn skip(values: &mut Self::Values) {
        values.extend_from_slice(&Self::ZERO.to_bytes());
    }

    fn finish(values: Self::Values, nulls: Option<NullBuffer>, _: Type) -> Result<ArrayRef> {
        Ok(Arc::new(FixedSizeBinaryArray::try_new(Self::BYTES as i32, values.into(), nulls)?))
    }
}

/// Keeps a column well within the reach of Arrow's 32-bit offsets.
#[inline]
pub(super) fn check_batch(bytes: usize) -> Result<()> {
    if bytes > 1 << 30 {
        bail!(PROGRAM_LIMIT_EXCEEDED, "a batch of values exceeds 1 GB");
    }
    Ok(())
}

/// A column of text or bytea in the making.
pub struct Strings {
    pub(super) bytes: Vec<u8>,
    offsets: Vec<i32>,
}

impl Strings {
    pub(super) fn new(rows: usize) -> Self {
        let mut offsets = Vec::with_capacity(rows + 1);
        offsets.push(0);
        Self { bytes: Vec::new(), offsets }
    }

    #[inline]
    pub(super) fn end_value(&mut self) -> Result<()> {
        check_batch(self.bytes.len())?;
        self.offsets.push(self.bytes.len() as i32);
        Ok(())
    }

    pub(super) fn finish(self, nulls: Option<NullBuffer>, ty: Type) -> Result<ArrayRef> {
        let offsets = OffsetBuffer::new(self.offsets.into());
        match ty {
            Type::BYTEA => Ok(Arc::new(BinaryArray::try_new(offsets, self.bytes.into(), nulls)?)),
            _ => Ok(Arc::new(StringArray::try_new(offsets, self.bytes.into(), nulls)?)),
        }
    }
}

macro_rules! string_output {
    ($($value:ty => $borrowed:ty),+) => {$(
        impl Output for $value {
            type Values = Strings;

            fn start(_: Type, rows: usize) -> Strings {
                Strings::new(rows)
            }

            #[inline]
            fn append_to(self, values: &mut Strings) -> Result<()> {
                let borrowed: &$borrowed = &self;
                values.bytes.extend_from_slice(borrowed.as_ref());
                values.end_value()
            }

            fn skip(values: &mut Strings) {
                values.offsets.push(values.bytes.len() as i32);
            }

            fn finish(values: Strings, nulls: Option<NullBuffer>, ty: Type) -> Result<ArrayRef> {
                values.finish(nulls, ty)
            }
        }
    )+};
}

string_output!(&str => str, String => str, Cow<'_, str> => str, &[u8] => [u8], Vec<u8> => [u8]);

impl Output for Value {
    /// With the bytes pushed so far.
    type Values = (ColumnBuilder, usize);

    fn start(ty: Type, rows: usize) -> Self::Values {
        (ColumnBuilder::new(ty, rows), 0)
    }

    fn append_to(self, (builder, bytes): &mut Self::Values) -> Result<()> {
        *bytes += super::size_of_value(&self);
        check_batch(*bytes)?;
        builder.push(&self)
    }

    fn skip((builder, _): &mut Self::Values) {
        builder.push_null();
    }

    fn finish((mut builder, _): Self::Values, _: Option<NullBuffer>, _: Type) -> Result<ArrayRef> {
        Ok(builder.finish())
    }
}

impl<T: Output> Output for Option<T> {
    type Values = (T::Values, NullBufferBuilder);

    fn start(ty: Type, rows: usize) -> Self::Values {
        (T::start(ty, rows), NullBufferBuilder::new(rows))
    }

    #[inline]
    fn append_to(self, values: &mut Self::Values) -> Result<()> {
        let Some(value) = self else {
            Self::skip(values);
            return Ok(());
        };
        values.1.append_non_null();
        value.append_to(&mut values.0)
    }

    #[inline]
    fn skip((values, nulls): &mut Self::Values) {
        nulls.append_null();
        T::skip(values);
    }

    fn finish((values, mut nulls): Self::Values, _: Option<NullBuffer>, ty: Type) -> Result<ArrayRef> {
        T::finish(values, nulls.finish(), ty)
    }
}
