//! Integer operators and functions. Operands of different widths are first coerced to the wider.

use freshet_types::{Result, Type, bail};

use super::{division_by_zero, out_of_range};
use crate::Function;
use crate::kernel::{strict1, strict2};
use crate::params::*;

macro_rules! integer_functions {
    ($table:ident, $int:ty, $sql:ident) => {
        pub(super) static $table: &[Function] = {
            #[inline]
            fn fit(value: Option<$int>) -> Result<$int> {
                value.ok_or_else(|| out_of_range(Type::$sql))
            }

            #[inline]
            fn divide(a: $int, b: $int) -> Result<$int> {
                if b == 0 { Err(division_by_zero()) } else { fit(a.checked_div(b)) }
            }

            #[inline]
            fn remainder(a: $int, b: $int) -> Result<$int> {
                if b == 0 { Err(division_by_zero()) } else { Ok(a.wrapping_rem(b)) }
            }

            &[
                Function::new("+", &[$sql, $sql], $sql, |c| strict2(c, |a: $int, b: $int| fit(a.checked_add(b)))),
                Function::new("-", &[$sql, $sql], $sql, |c| strict2(c, |a: $int, b: $int| fit(a.checked_sub(b)))),
                Function::new("*", &[$sql, $sql], $sql, |c| strict2(c, |a: $int, b: $int| fit(a.checked_mul(b)))),
                Function::new("/", &[$sql, $sql], $sql, |c| strict2(c, divide)),
                Function::new("%", &[$sql, $sql], $sql, |c| strict2(c, remainder)),
                Function::new("mod", &[$sql, $sql], $sql, |c| strict2(c, remainder)),
                Function::new("+", &[$sql], $sql, |c| strict1(c, |a: $int| Ok(a))),
                Function::new("-", &[$sql], $sql, |c| strict1(c, |a: $int| fit(a.checked_neg()))),
                Function::new("@", &[$sql], $sql, |c| strict1(c, |a: $int| fit(a.checked_abs()))),
                Function::new("abs", &[$sql], $sql, |c| strict1(c, |a: $int| fit(a.checked_abs()))),
                Function::new("~", &[$sql], $sql, |c| strict1(c, |a: $int| Ok(!a))),
                Function::new("&", &[$sql, $sql], $sql, |c| strict2(c, |a: $int, b: $int| Ok(a & b))),
                Function::new("|", &[$sql, $sql], $sql, |c| strict2(c, |a: $int, b: $int| Ok(a | b))),
                Function::new("#", &[$sql, $sql], $sql, |c| strict2(c, |a: $int, b: $int| Ok(a ^ b))),
            ]
        };
    };
}

integer_functions!(SMALLINT, i16, INT2);
integer_functions!(INTEGER, i32, INT4);
integer_functions!(BIGINT, i64, INT8);

pub(super) static FUNCTIONS: &[Function] = &[
    // A smallint is shifted as an integer and then cut.
    Function::new("<<", &[INT2, INT4], INT2, |c| {
        strict2(c, |a: i16, n: i32| Ok(i32::from(a).wrapping_shl(n as u32) as i16))
    }),
    Function::new(">>", &[INT2, INT4], INT2, |c| {
        strict2(c, |a: i16, n: i32| Ok(i32::from(a).wrapping_shr(n as u32) as i16))
    }),
    Function::new("<<", &[INT4, INT4], INT4, |c| strict2(c, |a: i32, n: i32| Ok(a.wrapping_shl(n as u32)))),
    Function::new(">>", &[INT4, INT4], INT4, |c| strict2(c, |a: i32, n: i32| Ok(a.wrapping_shr(n as u32)))),
    Function::new("<<", &[INT8, INT4], INT8, |c| strict2(c, |a: i64, n: i32| Ok(a.wrapping_shl(n as u32)))),
    Function::new(">>", &[INT8, INT4], INT8, |c| strict2(c, |a: i64, n: i32| Ok(a.wrapping_shr(n as u32)))),
    Function::new("gcd", &[INT4, INT4], INT4, |c| strict2(c, |a: i32, b: i32| narrow::<i32>(gcd(a, b), c.result))),
    Function::new("gcd", &[INT8, INT8], INT8, |c| strict2(c, |a: i64, b: i64| narrow::<i64>(gcd(a, b), c.result))),
    Function::new("lcm", &[INT4, INT4], INT4, |c| strict2(c, |a: i32, b: i32| narrow::<i32>(lcm(a, b), c.result))),
    Function::new("lcm", &[INT8, INT8], INT8, |c| strict2(c, |a: i64, b: i64| narrow::<i64>(lcm(a, b), c.result))),
    Function::new("to_hex", &[INT4], TEXT, |c| strict1(c, |a: i32| Ok(format!("{a:x}")))),
    Function::new("to_hex", &[INT8], TEXT, |c| strict1(c, |a: i64| Ok(format!("{a:x}")))),
    Function::new("chr", &[INT4], TEXT, |c| strict1(c, character)),
];

fn narrow<T: TryFrom<i128>>(value: i128, ty: Type) -> Result<T> {
    T::try_from(value).map_err(|_| out_of_range(ty))
}

fn gcd<T: Into<i128>>(a: T, b: T) -> i128 {
    let (mut a, mut b) = (a.into().abs(), b.into().abs());
    while b != 0 {
        (a, b) = (b, a % b);
    }
    a
}

fn lcm<T: Into<i128> + Copy>(a: T, b: T) -> i128 {
    (a.into() * b.into()).abs().checked_div(gcd(a, b)).unwrap_or(0)
}

fn character(code: i32) -> Result<String> {
    match char::from_u32(code as u32) {
        _ if code < 0 => bail!(INVALID_PARAMETER_VALUE, "character number must be positive"),
        Some('\0') => bail!(PROGRAM_LIMIT_EXCEEDED, "null character not permitted"),
        Some(character) => Ok(character.to_string()),
        None if code > 0x10_ffff => bail!(PROGRAM_LIMIT_EXCEEDED, "requested character too large for encoding: {code}"),
        None => bail!(PROGRAM_LIMIT_EXCEEDED, "requested character not valid for encoding: {code}"),
    }
}
