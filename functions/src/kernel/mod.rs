//! Turns a function of plain Rust values into a kernel.
//!
//! `strict2(call, |a: i32, b: &str| Ok(..))` reads the arguments straight from their Arrow buffers, as the closure's
//! parameter types say. It is never called for a row with a NULL argument, whose buffers may hold anything.

mod input;
mod output;

use arrow::array::{Array, ArrayRef};
use arrow::buffer::NullBuffer;
use freshet_types::{ColumnBuilder, Error, Result, Value, bail};
pub use input::{ArgumentReader, Input, List};
pub use output::Output;

use crate::Call;

/// The most bytes that a function may make one value grow to.
pub(crate) const MAX_VALUE_BYTES: usize = 256 << 20;

/// Refuses a value before it is built.
pub(crate) fn check_length(bytes: usize) -> Result<()> {
    if bytes > MAX_VALUE_BYTES {
        bail!(PROGRAM_LIMIT_EXCEEDED, "requested length too large");
    }
    Ok(())
}

impl<'a> Call<'a> {
    pub fn reader<T: Input<'a>>(&self, position: usize) -> Result<ArgumentReader<'a, T>> {
        let reader = self.args.get(position).and_then(ArgumentReader::new);
        reader.ok_or_else(|| Error::internal(format_args!("argument {position} is not of the declared type")))
    }

    /// For an argument that some overloads lack.
    pub fn optional<T: Input<'a>>(&self, position: usize) -> Result<Option<ArgumentReader<'a, T>>> {
        (position < self.args.len()).then(|| self.reader(position)).transpose()
    }

    /// An argument's value, if it is the same for every row and not NULL.
    pub fn constant<T: Input<'a>>(&self, position: usize) -> Option<T> {
        let arg = self.args.get(position).filter(|arg| arg.is_constant && !arg.is_null(0))?;
        Some(ArgumentReader::<T>::new(arg)?.get(0))
    }

    /// The rows in which some argument is NULL.
    fn nulls(&self) -> Option<NullBuffer> {
        let mut nulls = None;
        for arg in self.args.iter().filter(|arg| arg.array.null_count() > 0) {
            if arg.is_constant {
                return Some(NullBuffer::new_null(self.rows));
            }
            nulls = NullBuffer::union(nulls.as_ref(), arg.array.nulls());
        }
        nulls
    }
}

/// Calls `f` with the number of each row in which no argument is NULL.
#[inline]
pub fn strict_rows<R: Output>(call: &Call, f: impl FnMut(usize) -> Result<R>) -> Result<ArrayRef> {
    collect(call, call.nulls(), f)
}

/// Calls `f` with the number of every row.
#[inline]
pub fn all_rows<R: Output>(call: &Call, f: impl FnMut(usize) -> Result<R>) -> Result<ArrayRef> {
    collect(call, None, f)
}

#[inline]
fn collect<R: Output>(
    call: &Call,
    nulls: Option<NullBuffer>,
    mut f: impl FnMut(usize) -> Result<R>,
) -> Result<ArrayRef> {
    let mut values = R::start(call.result, call.rows);
    for row in 0..call.rows {
        if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            R::skip(&mut values);
        } else {
            f(row)?.append_to(&mut values)?;
        }
    }
    R::finish(values, nulls, call.result)
}

/// Looks at the first argument only, but is strict in all.
#[inline]
pub fn strict1<'a, A: Input<'a>, R: Output>(call: &Call<'a>, mut f: impl FnMut(A) -> Result<R>) -> Result<ArrayRef> {
    let a = call.reader::<A>(0)?;
    strict_rows(call, |row| f(a.get(row)))
}

#[inline]
pub fn strict2<'a, A: Input<'a>, B: Input<'a>, R: Output>(
    call: &Call<'a>,
    mut f: impl FnMut(A, B) -> Result<R>,
) -> Result<ArrayRef> {
    let (a, b) = (call.reader::<A>(0)?, call.reader::<B>(1)?);
    strict_rows(call, |row| f(a.get(row), b.get(row)))
}

#[inline]
pub fn strict3<'a, A: Input<'a>, B: Input<'a>, C: Input<'a>, R: Output>(
    call: &Call<'a>,
    mut f: impl FnMut(A, B, C) -> Result<R>,
) -> Result<ArrayRef> {
    let (a, b, c) = (call.reader::<A>(0)?, call.reader::<B>(1)?, call.reader::<C>(2)?);
    strict_rows(call, |row| f(a.get(row), b.get(row), c.get(row)))
}

/// Has `f` append each row's text to the result's own buffer, which saves an allocation for each row.
pub fn write_rows(
    call: &Call,
    is_strict: bool,
    mut f: impl FnMut(usize, &mut Vec<u8>) -> Result<()>,
) -> Result<ArrayRef> {
    let nulls = if is_strict { call.nulls() } else { None };
    let mut values = output::Strings::new(call.rows);
    for row in 0..call.rows {
        if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
            f(row, &mut values.bytes)?;
        }
        values.end_value()?;
    }
    values.finish(nulls, call.result)
}

/// The row-at-a-time kernel, for functions that are rare or take arguments of any type.
pub fn map_values(call: &Call, is_strict: bool, mut f: impl FnMut(&[Value]) -> Result<Value>) -> Result<ArrayRef> {
    let mut builder = ColumnBuilder::new(call.result, call.rows);
    let mut values = vec![Value::Null; call.args.len()];
    let mut bytes = 0;
    for row in 0..call.rows {
        call.context.interrupt.check()?;
        for (value, arg) in values.iter_mut().zip(call.args).filter(|(_, arg)| row == 0 || !arg.is_constant) {
            *value = arg.value(row);
        }
        if is_strict && values.iter().any(Value::is_null) {
            builder.push_null();
        } else {
            let value = f(&values)?;
            bytes += size_of_value(&value);
            output::check_batch(bytes)?;
            builder.push(&value)?;
        }
    }
    Ok(builder.finish())
}

pub(crate) fn size_of_value(value: &Value) -> usize {
    match value {
        Value::Text(text) => text.len(),
        Value::Bytes(bytes) => bytes.len(),
        Value::Array(elements) => elements.iter().map(|element| 8 + size_of_value(element)).sum(),
        _ => 0,
    }
}
