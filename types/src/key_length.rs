//! Where a [key](crate::key) ends, in bytes that go on past it.

use arrow::datatypes::DataType;

use crate::key::{END, PRESENT};
use crate::{Base, Type, inet, json, key_string};

/// The key at the start of `bytes`, whose values all ascend. `None` if there is no whole one.
pub fn leading_key<'a>(types: &[Type], bytes: &'a [u8]) -> Option<&'a [u8]> {
    let rest = types.iter().try_fold(bytes, |rest, &ty| after_value(ty, rest))?;
    Some(&bytes[..bytes.len() - rest.len()])
}

fn after_value(ty: Type, bytes: &[u8]) -> Option<&[u8]> {
    let (&mark, mut rest) = bytes.split_first()?;
    if mark != PRESENT {
        return Some(rest);
    }
    if let Some(element) = ty.element() {
        while *rest.first()? != END {
            rest = after_value(element, rest)?;
        }
        return rest.get(1..);
    }
    match (ty.base, ty.arrow()) {
        (Base::Jsonb, _) => json::after_key(rest),
        (Base::Inet | Base::Cidr, _) => inet::after_key(rest),
        (Base::Numeric, _) => rest.get(size_of::<u16>() + size_of::<u128>()..),
        (Base::Bool, _) => rest.get(1..),
        (Base::Float4, _) => rest.get(size_of::<i64>()..),
        (_, DataType::FixedSizeBinary(width)) => rest.get(width as usize..),
        (_, other) => {
            other.primitive_width().map_or_else(|| key_string::after_string(rest, END), |width| rest.get(width..))
        }
    }
}
