//! Casts among numbers and oids, and between integers and `boolean` or `"char"`.

use arrow::array::ArrayRef;
use freshet_types::text::{char_byte, char_text};
use freshet_types::{Numeric, Result, Type, bail, error};

use super::{cannot_cast, cast};
use crate::Call;
use crate::coercion::is_object_name;
use crate::kernel::{Input, strict1};
use crate::number::{out_of_range, overflow, underflow};

pub(super) fn convert(call: &Call, from: Type, to: Type) -> Result<ArrayRef> {
    match (from, to) {
        (Type::BOOL, _) => strict1(call, |value: bool| Ok(i32::from(value))),
        (Type::INT4, Type::BOOL) => strict1(call, |value: i32| Ok(value != 0)),
        (Type::CHAR, _) => strict1(call, |text: &str| Ok(i32::from(char_byte(text) as i8))),
        (Type::INT4, Type::CHAR) => strict1(call, char_of),
        (Type::INT2, _) if is_oid(to) => strict1(call, |value: i16| Ok(i64::from(value as u32))),
        (Type::INT4, _) if is_oid(to) => strict1(call, |value: i32| Ok(i64::from(value as u32))),
        (Type::INT8, _) if is_oid(to) => strict1(call, |value: i64| {
            u32::try_from(value).map(i64::from).map_err(|_| error!(NUMERIC_VALUE_OUT_OF_RANGE, "OID out of range"))
        }),
        (_, Type::INT4) if is_oid(from) => strict1(call, |oid: i64| Ok(oid as i32)),
        _ if is_oid(from) => Ok(call.args[0].array.clone()),
        (Type::INT2, _) => from_integer::<i16>(call, to),
        (Type::INT4, _) => from_integer::<i32>(call, to),
        (Type::INT8, _) => from_integer::<i64>(call, to),
        (Type::FLOAT4, Type::NUMERIC) => strict1(call, Numeric::from_f32),
        (Type::FLOAT4, _) => from_float::<f32>(call, to),
        (Type::FLOAT8, _) => from_float::<f64>(call, to),
        (Type::NUMERIC, Type::FLOAT8) => strict1(call, |value: Numeric| Ok(value.to_f64())),
        // By way of text, so as to round only once.
        (Type::NUMERIC, Type::FLOAT4) => {
            let printed = cast(&call.args[0].array, from, Type::TEXT.into(), true, call.context)?;
            cast(&printed, Type::TEXT, to.into(), true, call.context)
        }
        (Type::NUMERIC, _) => to_integer(call, to, |value: Numeric| match value.parts() {
            Some(_) => value.to_i64().map_err(|_| out_of_range(to)),
            None if value == Numeric::NAN => bail!(FEATURE_NOT_SUPPORTED, "cannot convert NaN to {to}"),
            None => bail!(FEATURE_NOT_SUPPORTED, "cannot convert infinity to {to}"),
        }),
        _ => Err(cannot_cast(from, to)),
    }
}

fn is_oid(ty: Type) -> bool {
    ty == Type::OID || is_object_name(ty.base)
}

fn char_of(value: i32) -> Result<String> {
    Ok(char_text(i8::try_from(value).map_err(|_| out_of_range(Type::CHAR))? as u8))
}

fn to_integer<'a, T: Input<'a>>(call: &Call<'a>, to: Type, widen: impl Fn(T) -> Result<i64>) -> Result<ArrayRef> {
    match to {
        Type::INT2 => strict1(call, |value: T| i16::try_from(widen(value)?).map_err(|_| out_of_range(to))),
        Type::INT4 => strict1(call, |value: T| i32::try_from(widen(value)?).map_err(|_| out_of_range(to))),
        _ => strict1(call, widen),
    }
}

fn from_integer<'a, T: Input<'a> + Into<i64>>(call: &Call<'a>, to: Type) -> Result<ArrayRef> {
    match to {
        Type::FLOAT4 => strict1(call, |value: T| Ok(value.into() as f32)),
        Type::FLOAT8 => strict1(call, |value: T| Ok(value.into() as f64)),
        Type::NUMERIC => strict1(call, |value: T| Ok(Numeric::from(value.into()))),
        _ => to_integer(call, to, |value: T| Ok(value.into())),
    }
}

fn from_float<'a, T: Input<'a> + Into<f64>>(call: &Call<'a>, to: Type) -> Result<ArrayRef> {
    match to {
        Type::FLOAT8 => strict1(call, |value: T| Ok(value.into())),
        Type::NUMERIC => strict1(call, |value: T| Numeric::from_f64(value.into())),
        Type::FLOAT4 => strict1(call, |value: T| {
            let wide: f64 = value.into();
            match wide as f32 {
                narrow if narrow.is_infinite() && wide.is_finite() => Err(overflow()),
                0.0 if wide != 0.0 => Err(underflow()),
                narrow => Ok(narrow),
            }
        }),
        _ => to_integer(call, to, |value: T| {
            let rounded = value.into().round_ties_even();
            let fits = (i64::MIN as f64..-(i64::MIN as f64)).contains(&rounded);
            if fits { Ok(rounded as i64) } else { Err(out_of_range(to)) }
        }),
    }
}
