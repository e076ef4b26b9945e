//! What a scalar function is: a signature, and a kernel that turns whole columns into a column.

use arrow::array::{Array, ArrayRef};
use freshet_types::{Context, Result, Type, Value};
use serde::{Deserialize, Serialize};

/// Gives an array of `call.rows` values of the type `call.result`.
pub type Kernel = fn(&Call) -> Result<ArrayRef>;

/// A function or an operator. An operator is named by its symbol.
#[derive(Clone, Copy, Debug)]
pub struct Function {
    pub name: &'static str,
    pub params: &'static [Param],
    /// The last parameter stands for one argument or more.
    pub is_variadic: bool,
    pub result: Param,
    pub volatility: Volatility,
    pub kernel: Kernel,
}

impl Function {
    /// An immutable function with a fixed number of arguments.
    pub const fn new(name: &'static str, params: &'static [Param], result: Param, kernel: Kernel) -> Self {
        Self { name, params, is_variadic: false, result, volatility: Volatility::Immutable, kernel }
    }

    pub const fn variadic(self) -> Self {
        Self { is_variadic: true, ..self }
    }

    pub const fn stable(self) -> Self {
        self.with_volatility(Volatility::Stable)
    }

    pub const fn with_volatility(self, volatility: Volatility) -> Self {
        Self { volatility, ..self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Param {
    Exact(Type),
    /// Taken as it is, except that an unknown literal becomes text.
    Any,
    /// This and the next two are coerced to one element type, as PostgreSQL's `anycompatible` family is.
    AnyElement,
    AnyNonArray,
    AnyArray,
}

/// What a result depends on besides the arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Volatility {
    Immutable,
    /// The time zone or `DateStyle`.
    Stable,
    /// `now()` and its kin.
    Clock,
    /// [`Context::host`].
    Session,
    Volatile,
}

#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub args: &'a [Arg],
    pub rows: usize,
    pub result: Type,
    pub context: &'a Context,
}

#[derive(Clone, Debug)]
pub struct Arg {
    pub array: ArrayRef,
    pub ty: Type,
    /// The array has one element, which stands for every row.
    pub is_constant: bool,
}

impl Arg {
    /// Where in the array a row's value is.
    #[inline]
    pub fn index(&self, row: usize) -> usize {
        if self.is_constant { 0 } else { row }
    }

    pub fn is_null(&self, row: usize) -> bool {
        self.array.is_null(self.index(row))
    }

    pub fn value(&self, row: usize) -> Value {
        Value::at(self.array.as_ref(), self.index(row))
    }
}
