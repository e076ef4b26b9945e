//! Reads Rust values from Arrow arrays. Dates are `i32`; times, timestamps and oids are `i64`.

use std::ops::Range;

use arrow::array::{Array, AsArray, BinaryArray, FixedSizeBinaryArray, ListArray, StringArray};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{
    Date32Type, Float32Type, Float64Type, Int16Type, Int32Type, Int64Type, IntervalMonthDayNano,
    IntervalMonthDayNanoType, Time64MicrosecondType, TimestampMicrosecondType,
};
use freshet_types::{Interval, Numeric, Value};

use crate::Arg;

/// A Rust type that an argument can be read as.
pub trait Input<'a>: Sized {
    type Source: Copy;

    fn source(array: &'a dyn Array) -> Option<Self::Source>;
    fn read(source: Self::Source, index: usize) -> Self;
}

pub struct ArgumentReader<'a, T: Input<'a>> {
    source: T::Source,
    /// Zero for a constant, which maps every row to its one element without a branch.
    mask: usize,
    array: &'a dyn Array,
}

impl<'a, T: Input<'a>> ArgumentReader<'a, T> {
    pub(super) fn new(arg: &'a Arg) -> Option<Self> {
        let array = arg.array.as_ref();
        Some(Self { source: T::source(array)?, mask: if arg.is_constant { 0 } else { usize::MAX }, array })
    }

    /// The value of a row that is not NULL.
    #[inline]
    pub fn get(&self, row: usize) -> T {
        T::read(self.source, row & self.mask)
    }

    pub fn nullable(&self, row: usize) -> Option<T> {
        self.array.is_valid(row & self.mask).then(|| self.get(row))
    }
}

macro_rules! primitive_input {
    ($native:ty: $($arrow:ty),+) => {
        impl<'a> Input<'a> for $native {
            type Source = &'a [$native];

            fn source(array: &'a dyn Array) -> Option<Self::Source> {
                None$(.or_else(|| array.as_primitive_opt::<$arrow>().map(|array| &array.values()[..])))+
            }

            #[inline]
            fn read(source: Self::Source, index: usize) -> Self {
                source[index]
            }
        }
    };
}

primitive_input!(i16: Int16Type);
primitive_input!(i32: Int32Type, Date32Type);
primitive_input!(i64: Int64Type, TimestampMicrosecondType, Time64MicrosecondType);
primitive_input!(f32: Float32Type);
primitive_input!(f64: Float64Type);

impl<'a> Input<'a> for bool {
    type Source = &'a BooleanBuffer;

    fn source(array: &'a dyn Array) -> Option<Self::Source> {
        Some(array.as_boolean_opt()?.values())
    }

    #[inline]
    fn read(source: Self::Source, index: usize) -> Self {
        source.value(index)
    }
}

impl<'a> Input<'a> for &'a str {
    type Source = &'a StringArray;

    fn source(array: &'a dyn Array) -> Option<Self::Source> {
        array.as_string_opt()
    }

    #[inline]
    fn read(source: Self::Source, index: usize) -> Self {
        source.value(index)
    }
}

impl<'a> Input<'a> for &'a [u8] {
    type Source = &'a BinaryArray;

    fn source(array: &'a dyn Array) -> Option<Self::Source> {
        array.as_binary_opt()
    }

    #[inline]
    fn read(source: Self::Source, index: usize) -> Self {
        source.value(index)
    }
}

impl<'a> Input<'a> for Numeric {
    type Source = &'a FixedSizeBinaryArray;

    fn source(array: &'a dyn Array) -> Option<Self::Source> {
        array.as_fixed_size_binary_opt()
    }

    #[inline]
    fn read(source: Self::Source, index: usize) -> Self {
        Self::from_bytes(source.value(index))
    }
}

impl<'a> Input<'a> for Interval {
    type Source = &'a [IntervalMonthDayNano];

    fn source(array: &'a dyn Array) -> Option<Self::Source> {
        Some(array.as_primitive_opt::<IntervalMonthDayNanoType>()?.values())
    }

    #[inline]
    fn read(source: Self::Source, index: usize) -> Self {
        source[index].into()
    }
}

impl<'a> Input<'a> for Value {
    type Source = &'a dyn Array;

    fn source(array: &'a dyn Array) -> Option<Self::Source> {
        Some(array)
    }

    fn read(source: Self::Source, index: usize) -> Self {
        Self::at(source, index)
    }
}

/// One SQL array: a range of the elements that a column's arrays share.
#[derive(Clone)]
pub struct List<'a> {
    pub elements: &'a dyn Array,
    pub range: Range<usize>,
}

impl<'a> List<'a> {
    pub fn values(self) -> impl Iterator<Item = Value> + use<'a> {
        let elements = self.elements;
        self.range.map(move |index| Value::at(elements, index))
    }

    /// The elements of a `text[]`.
    pub fn strings(self) -> impl Iterator<Item = Option<&'a str>> + Clone + use<'a> {
        let strings = self.elements.as_string_opt::<i32>();
        self.range.map(move |index| strings.filter(|all| all.is_valid(index)).map(|all| all.value(index)))
    }
}

impl<'a> Input<'a> for List<'a> {
    type Source = &'a ListArray;

    fn source(array: &'a dyn Array) -> Option<Self::Source> {
        array.as_list_opt()
    }

    #[inline]
    fn read(source: Self::Source, index: usize) -> Self {
        let offsets = source.value_offsets();
        Self { elements: source.values().as_ref(), range: offsets[index] as usize..offsets[index + 1] as usize }
    }
}
