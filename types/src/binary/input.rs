//! Reads binary values from a client. No length or count in them is trusted.

use arrow::datatypes::i256;

use super::{EPOCH_MICROS, IPV4_FAMILY, JSONB_VERSION, sign};
use crate::inet::Network;
use crate::time::{self, Interval};
use crate::{Base, ColumnBuilder, ColumnType, Context, Error, Numeric, Result, Type, Value, bail, error, text};

pub fn parse(ty: ColumnType, bytes: &[u8]) -> Result<Value> {
    let mut builder = ColumnBuilder::new(ty.ty, 1);
    parse_into(&mut builder, ty, bytes)?;
    Ok(Value::at(builder.finish().as_ref(), 0))
}

/// Pushes the value that is all of `bytes`, or nothing if they are not one.
pub fn parse_into(builder: &mut ColumnBuilder, ty: ColumnType, bytes: &[u8]) -> Result<()> {
    let (mut reader, rows) = (BinaryReader(bytes), builder.len());
    reader.value(builder, ty)?;
    if !reader.0.is_empty() {
        builder.truncate(rows);
        bail!(INVALID_BINARY_REPRESENTATION, "incorrect binary data format");
    }
    Ok(())
}

thread_local! {
    /// For the types whose binary form is their text, none of which depends on the session.
    static NO_SESSION: Context = Context::default();
}

struct BinaryReader<'a>(&'a [u8]);

impl<'a> BinaryReader<'a> {
    #[inline]
    fn take<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (bytes, rest) = self
            .0
            .split_first_chunk()
            .ok_or_else(|| error!(PROTOCOL_VIOLATION, "insufficient data left in message"))?;
        self.0 = rest;
        Ok(*bytes)
    }

    fn int2(&mut self) -> Result<i16> {
        self.take().map(i16::from_be_bytes)
    }

    fn int4(&mut self) -> Result<i32> {
        self.take().map(i32::from_be_bytes)
    }

    fn int8(&mut self) -> Result<i64> {
        self.take().map(i64::from_be_bytes)
    }

    fn text(&mut self) -> Result<&'a str> {
        let bytes = std::mem::take(&mut self.0);
        let at = match (str::from_utf8(bytes), memchr::memchr(0, bytes)) {
            (Ok(text), None) => return Ok(text),
            (Err(fault), _) => fault.valid_up_to(),
            (_, Some(at)) => at,
        };
        bail!(CHARACTER_NOT_IN_REPERTOIRE, "invalid byte sequence for encoding \"UTF8\": 0x{:02x}", bytes[at])
    }

    fn network(&mut self) -> Result<Network> {
        let [family, prefix, _, bytes] = self.take()?;
        let address = match (family.wrapping_sub(IPV4_FAMILY), prefix, bytes) {
            (0, ..=32, 4) => u32::from_be_bytes(self.take()?).into(),
            (1, ..=128, 16) => u128::from_be_bytes(self.take()?),
            _ => bail!(INVALID_BINARY_REPRESENTATION, "invalid external \"inet\" value"),
        };
        Ok(Network { is_v6: bytes == 16, address, prefix })
    }

    fn value(&mut self, builder: &mut ColumnBuilder, ty: ColumnType) -> Result<()> {
        if let Some(element) = ty.ty.element() {
            // PostgreSQL counts the elements of `int2vector` and `oidvector` from 0.
            let first = i32::from(ty.ty.is_array);
            return builder.push_array(|elements| self.array(elements, ColumnType { ty: element, ..ty }, first));
        }
        let round = |micros| ty.fraction_digits().map_or(micros, |digits| time::round_micros(micros, digits));
        match ty.ty.base {
            Base::Bool => builder.push_bool(self.take()? != [0]),
            Base::Int2 => builder.push_int(self.int2()?.into()),
            Base::Int4 => builder.push_int(self.int4()?.into()),
            Base::Int8 => builder.push_int(self.int8()?),
            Base::Oid | Base::RegClass | Base::RegType | Base::RegProc | Base::RegNamespace | Base::RegRole => {
                builder.push_int(u32::from_be_bytes(self.take()?).into())
            }
            Base::Float4 => builder.push_float(f32::from_be_bytes(self.take()?).into()),
            Base::Float8 => builder.push_float(f64::from_be_bytes(self.take()?)),
            Base::Numeric => {
                let value = self.numeric()?;
                builder.push_numeric(
                    ty.precision_and_scale().map_or(Ok(value), |(digits, scale)| value.fit(digits, scale))?,
                )
            }
            Base::Bytea => builder.push_bytes(std::mem::take(&mut self.0)),
            Base::Uuid => builder.push_bytes(&self.take::<16>()?),
            Base::Date => builder.push_int(match self.int4()? {
                end @ (i32::MIN | i32::MAX) => end.into(),
                days => time::checked_date(i64::from(days) + i64::from(time::POSTGRES_EPOCH_DAYS))?.into(),
            }),
            Base::Time => match self.int8()? {
                micros @ 0..=time::DAY => builder.push_int(round(micros)),
                _ => Err(time::out_of_range("time")),
            },
            Base::Timestamp | Base::TimestampTz => builder.push_int(match self.int8()? {
                end @ (i64::MIN | i64::MAX) => end,
                micros => time::checked_timestamp(i128::from(round(micros)) + i128::from(EPOCH_MICROS))?,
            }),
            Base::Interval => builder.push_interval(Interval {
                micros: round(self.int8()?),
                days: self.int4()?,
                months: self.int4()?,
            }),
            Base::Tid => builder.push_int(self.take::<6>()?.iter().fold(0, |sum, &byte| sum << 8 | i64::from(byte))),
            Base::Inet | Base::Cidr => builder.push_str(&self.network()?.checked(ty.ty)?.text(ty.ty)),
            Base::Char => self.take().and_then(|[byte]| builder.push_str(&text::char_text(byte))),
            _ => {
                if matches!(ty.ty, Type::JSONB | Type::JSONPATH)
                    && let [version] = self.take()?
                    && version != JSONB_VERSION
                {
                    bail!(INVALID_BINARY_REPRESENTATION, "unsupported jsonb version number {version}");
                }
                NO_SESSION.with(|context| text::parse_into(builder, ty, self.text()?, context))
            }
        }
    }

    fn numeric(&mut self) -> Result<Numeric> {
        let invalid = |what| error!(INVALID_BINARY_REPRESENTATION, "invalid {what} in external \"numeric\" value");
        let (count, weight, sign, scale) = (self.int2()? as u16, self.int2()?, self.int2()? as u16, self.int2()?);
        let (mut mantissa, mut exact_scale) = (i256::ZERO, -4 * (i32::from(weight) + 1));
        for _ in 0..count {
            let digit @ 0..=9999 = self.int2()? else { return Err(invalid("digit")) };
            // Digits beyond these 60 or so are rounded away in any case.
            if mantissa.leading_zeros() > 56 {
                mantissa = mantissa.wrapping_mul(i256::from_i128(10_000)).wrapping_add(i256::from_i128(digit.into()));
                exact_scale += 4;
            }
        }
        let magnitude = || Numeric::from_wide(mantissa, exact_scale)?.trunc(scale.into());
        match sign {
            _ if !(0..0x4000).contains(&scale) => Err(invalid("scale")),
            sign::POSITIVE => magnitude(),
            sign::NEGATIVE => Ok(-magnitude()?),
            sign::NAN => Ok(Numeric::NAN),
            sign::INFINITY => Ok(Numeric::INFINITY),
            sign::NEG_INFINITY => Ok(Numeric::NEG_INFINITY),
            _ => Err(invalid("sign")),
        }
    }

    fn array(&mut self, elements: &mut ColumnBuilder, element: ColumnType, first: i32) -> Result<()> {
        let (dimensions, _has_nulls, oid) = (self.int4()?, self.int4()?, self.int4()? as u32);
        if oid != element.ty.oid() {
            let (expected, name) = (element.ty.oid(), element.ty);
            bail!(
                DATATYPE_MISMATCH,
                "binary data has array element type {oid} instead of expected {expected} ({name})"
            );
        }
        let (count, lower_bound) = match dimensions {
            0 => (0, first),
            1 => (self.int4()?, self.int4()?),
            2.. => return Err(Error::unsupported("a multidimensional array")),
            _ => bail!(INVALID_BINARY_REPRESENTATION, "invalid number of dimensions: {dimensions}"),
        };
        if lower_bound != first {
            return Err(Error::unsupported("an array with bounds other than [1:n]"));
        }
        for _ in 0..count as u32 {
            match self.int4()? {
                -1 => elements.push_null(),
                length => match self.0.split_off(..length as u32 as usize) {
                    Some(bytes) => parse_into(elements, element, bytes)?,
                    None => bail!(INVALID_BINARY_REPRESENTATION, "insufficient data left in message"),
                },
            }
        }
        Ok(())
    }
}
