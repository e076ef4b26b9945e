//! One SQL value outside an array: a constant, a parameter, or a cell on a path where speed does not matter.
//!
//! Like an array, a value means nothing without its [`Type`].

pub(crate) mod builder;
pub(crate) mod view;

use arrow::array::{Array, ArrayRef};
use serde::{Deserialize, Serialize};

use crate::value::view::View;
use crate::{ColumnBuilder, Interval, Numeric, Result, Type};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub enum Value {
    #[default]
    Null,
    Bool(bool),
    /// Any integer or oid, a date in days, or a time or timestamp in microseconds.
    Int(i64),
    Float(#[serde(with = "float_bits")] f64),
    Numeric(Numeric),
    /// Any string type, `json` or `jsonb`.
    Text(String),
    /// `bytea` or `uuid`.
    Bytes(Vec<u8>),
    Interval(Interval),
    Array(Vec<Value>),
}

/// JSON has no NaN or infinity.
mod float_bits {
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(value: &f64, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_u64(value.to_bits())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
        u64::deserialize(deserializer).map(f64::from_bits)
    }
}

impl Value {
    pub fn at(array: &dyn Array, row: usize) -> Self {
        View::new(array).value(row)
    }

    /// This value, `rows` times.
    pub fn to_array(&self, ty: Type, rows: usize) -> Result<ArrayRef> {
        let mut builder = ColumnBuilder::new(ty, rows);
        (0..rows).try_for_each(|_| builder.push(self))?;
        Ok(builder.finish())
    }

    /// A column of type `ty` with one row for each value.
    pub fn array_of(ty: Type, values: &[Self]) -> Result<ArrayRef> {
        let mut builder = ColumnBuilder::new(ty, values.len());
        values.iter().try_for_each(|value| builder.push(value))?;
        Ok(builder.finish())
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    pub fn as_bool(&self) -> Option<bool> {
        if let Self::Bool(value) = self { Some(*value) } else { None }
    }

    pub fn as_int(&self) -> Option<i64> {
        if let Self::Int(value) = self { Some(*value) } else { None }
    }

    pub fn as_float(&self) -> Option<f64> {
        if let Self::Float(value) = self { Some(*value) } else { None }
    }

    pub fn as_numeric(&self) -> Option<Numeric> {
        if let Self::Numeric(value) = self { Some(*value) } else { None }
    }

    pub fn as_str(&self) -> Option<&str> {
        if let Self::Text(value) = self { Some(value) } else { None }
    }

    pub fn as_array(&self) -> Option<&[Self]> {
        if let Self::Array(values) = self { Some(values) } else { None }
    }
}

/// By representation, not as SQL compares: 2.5 is not 2.50, and NULL is NULL.
impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Null, Self::Null) => true,
            (Self::Bool(a), Self::Bool(b)) => a == b,
            (Self::Int(a), Self::Int(b)) => a == b,
            (Self::Float(a), Self::Float(b)) => a.to_bits() == b.to_bits(),
            (Self::Numeric(a), Self::Numeric(b)) => a.to_bytes() == b.to_bytes(),
            (Self::Text(a), Self::Text(b)) => a == b,
            (Self::Bytes(a), Self::Bytes(b)) => a == b,
            (Self::Interval(a), Self::Interval(b)) => a == b,
            (Self::Array(a), Self::Array(b)) => a == b,
            _ => false,
        }
    }
}

impl Eq for Value {}

macro_rules! value_from {
    ($($source:ty => $variant:ident),+) => {
        $(impl From<$source> for Value {
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        })+
    };
}

value_from!(bool => Bool, i16 => Int, i32 => Int, u32 => Int, i64 => Int, f64 => Float, Numeric => Numeric);
value_from!(&str => Text, String => Text, &String => Text, Interval => Interval);

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

impl<T: Into<Value>> From<Vec<T>> for Value {
    fn from(values: Vec<T>) -> Self {
        Self::Array(values.into_iter().map(Into::into).collect())
    }
}
