//! The stored form of accumulator states: fields in order, integers as zigzag varints. It must stay readable.

use freshet_types::{Error, Interval, Numeric, Result, Value, error};

pub(super) trait Saved: Sized {
    fn save(&self, out: &mut Vec<u8>);

    /// Reads one from the front of `input`.
    fn load(input: &mut &[u8]) -> Result<Self>;

    fn save_each(items: &[Self], out: &mut Vec<u8>) {
        items.iter().for_each(|item| item.save(out));
    }

    fn load_each(count: usize, input: &mut &[u8]) -> Result<Vec<Self>> {
        (0..count).map(|_| Self::load(input)).collect()
    }
}

pub(super) fn corrupt() -> Error {
    error!(DATA_CORRUPTED, "the stored state of an aggregate is damaged")
}

/// Implements [`Saved`] for a struct whose fields all do.
macro_rules! saved_fields {
    ($name:ty { $($field:ident),+ }) => {
        impl $crate::aggregate::saved::Saved for $name {
            fn save(&self, out: &mut Vec<u8>) {
                $($crate::aggregate::saved::Saved::save(&self.$field, out);)+
            }

            fn load(input: &mut &[u8]) -> freshet_types::Result<Self> {
                Ok(Self { $($field: $crate::aggregate::saved::Saved::load(input)?),+ })
            }
        }
    };
}
pub(super) use saved_fields;

saved_fields!(Interval { months, days, micros });

impl Saved for u8 {
    fn save(&self, out: &mut Vec<u8>) {
        out.push(*self);
    }

    fn load(input: &mut &[u8]) -> Result<Self> {
        input.split_off_first().copied().ok_or_else(corrupt)
    }

    fn save_each(items: &[Self], out: &mut Vec<u8>) {
        out.extend_from_slice(items);
    }

    fn load_each(count: usize, input: &mut &[u8]) -> Result<Vec<Self>> {
        input.split_off(..count).map(<[u8]>::to_vec).ok_or_else(corrupt)
    }
}

impl Saved for i128 {
    fn save(&self, out: &mut Vec<u8>) {
        let mut rest = ((self << 1) ^ (self >> 127)) as u128;
        while rest >= 0x80 {
            out.push(rest as u8 | 0x80);
            rest >>= 7;
        }
        out.push(rest as u8);
    }

    fn load(input: &mut &[u8]) -> Result<Self> {
        let mut bits = 0u128;
        for shift in (0..128).step_by(7) {
            let byte = u8::load(input)?;
            bits |= u128::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok((bits >> 1) as i128 ^ -((bits & 1) as i128));
            }
        }
        Err(corrupt())
    }
}

macro_rules! saved_integers {
    ($($ty:ty),+) => {$(
        impl Saved for $ty {
            fn save(&self, out: &mut Vec<u8>) {
                (*self as i128).save(out);
            }

            fn load(input: &mut &[u8]) -> Result<Self> {
                i128::load(input)?.try_into().map_err(|_| corrupt())
            }
        }
    )+};
}
saved_integers!(i32, i64, usize);

impl Saved for f64 {
    fn save(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.to_le_bytes());
    }

    fn load(input: &mut &[u8]) -> Result<Self> {
        let (bytes, rest) = input.split_first_chunk().ok_or_else(corrupt)?;
        *input = rest;
        Ok(Self::from_le_bytes(*bytes))
    }
}

impl<A: Saved, B: Saved> Saved for (A, B) {
    fn save(&self, out: &mut Vec<u8>) {
        self.0.save(out);
        self.1.save(out);
    }

    fn load(input: &mut &[u8]) -> Result<Self> {
        Ok((A::load(input)?, B::load(input)?))
    }
}

impl<T: Saved> Saved for Option<T> {
    fn save(&self, out: &mut Vec<u8>) {
        out.push(self.is_some().into());
        if let Some(value) = self {
            value.save(out);
        }
    }

    fn load(input: &mut &[u8]) -> Result<Self> {
        (u8::load(input)? != 0).then(|| T::load(input)).transpose()
    }
}

fn save_all<T: Saved>(items: &[T], out: &mut Vec<u8>) {
    items.len().save(out);
    T::save_each(items, out);
}

impl<T: Saved> Saved for Vec<T> {
    fn save(&self, out: &mut Vec<u8>) {
        save_all(self, out);
    }

    fn load(input: &mut &[u8]) -> Result<Self> {
        T::load_each(usize::load(input)?, input)
    }
}

impl Saved for Value {
    fn save(&self, out: &mut Vec<u8>) {
        fn tagged(tag: u8, value: &impl Saved, out: &mut Vec<u8>) {
            out.push(tag);
            value.save(out);
        }
        match self {
            Self::Null => out.push(0),
            Self::Bool(value) => tagged(1, &u8::from(*value), out),
            Self::Int(value) => tagged(2, value, out),
            Self::Float(value) => tagged(3, value, out),
            Self::Numeric(value) => {
                out.push(4);
                out.extend_from_slice(&value.to_bytes());
            }
            Self::Text(value) => {
                out.push(5);
                save_all(value.as_bytes(), out);
            }
            Self::Bytes(value) => tagged(6, value, out),
            Self::Interval(value) => tagged(7, value, out),
            Self::Array(values) => tagged(8, values, out),
        }
    }

    fn load(input: &mut &[u8]) -> Result<Self> {
        Ok(match u8::load(input)? {
            0 => Self::Null,
            1 => Self::Bool(u8::load(input)? != 0),
            2 => Self::Int(Saved::load(input)?),
            3 => Self::Float(Saved::load(input)?),
            4 => Self::Numeric(Numeric::from_bytes(input.split_off(..Numeric::BYTES).ok_or_else(corrupt)?)),
            5 => Self::Text(String::from_utf8(Saved::load(input)?).map_err(|_| corrupt())?),
            6 => Self::Bytes(Saved::load(input)?),
            7 => Self::Interval(Saved::load(input)?),
            8 => Self::Array(Saved::load(input)?),
            _ => return Err(corrupt()),
        })
    }
}
