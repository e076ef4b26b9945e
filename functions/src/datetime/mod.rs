//! Functions and operators of dates, times, timestamps and intervals.

mod clock;
mod extract;
mod from_text;
mod make;
mod operators;
mod picture;
#[cfg(test)]
mod tests;
mod to_text;
mod truncate;

use std::borrow::Cow;

use freshet_types::time::Zone;
use freshet_types::{Error, Result, Type, error};

use crate::kernel::ArgumentReader;
use crate::{Call, Function};

pub(crate) static TABLES: &[&[Function]] = &[
    operators::FUNCTIONS,
    clock::FUNCTIONS,
    extract::FUNCTIONS,
    truncate::FUNCTIONS,
    make::FUNCTIONS,
    to_text::FUNCTIONS,
    from_text::FUNCTIONS,
];

fn type_of(call: &Call, position: usize) -> Type {
    call.args.get(position).map_or(Type::UNKNOWN, |arg| arg.ty)
}

/// The session's zone, if the argument is a `timestamptz`.
fn zone_of<'a>(call: &Call<'a>, position: usize) -> Option<&'a Zone> {
    (type_of(call, position) == Type::TIMESTAMPTZ).then_some(&call.context.zone)
}

fn unknown_unit(name: &str, ty: Type) -> Error {
    error!(INVALID_PARAMETER_VALUE, "unit \"{}\" not recognized for type {ty}", name.to_lowercase())
}

fn unsupported_unit(name: &str, ty: Type) -> Error {
    error!(FEATURE_NOT_SUPPORTED, "unit \"{}\" not supported for type {ty}", name.to_lowercase())
}

/// A text argument that names a unit, a zone or a format. A constant one is parsed once.
struct Parsed<'a, T, F> {
    texts: ArgumentReader<'a, &'a str>,
    constant: Option<T>,
    parse: F,
}

impl<'a, T: Clone, F: Fn(&str) -> Result<T>> Parsed<'a, T, F> {
    fn new(call: &Call<'a>, position: usize, parse: F) -> Result<Self> {
        // A constant that does not parse is an error only once a row needs it.
        let constant = call.constant::<&str>(position).and_then(|text| parse(text).ok());
        Ok(Self { texts: call.reader(position)?, constant, parse })
    }

    #[inline]
    fn get(&self, row: usize) -> Result<Cow<'_, T>> {
        match &self.constant {
            Some(value) => Ok(Cow::Borrowed(value)),
            None => (self.parse)(self.texts.get(row)).map(Cow::Owned),
        }
    }
}
