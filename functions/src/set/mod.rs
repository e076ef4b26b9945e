//! Functions that give any number of rows for one set of arguments.

mod json;
mod keywords;
mod series;
mod split;
mod zones;

use std::fmt;

use freshet_types::{Context, Error, Result, Type, Value};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::{Param, Signature, choose};

/// Lazy wherever there may be more rows than the arguments have bytes.
pub type SetRows = Box<dyn Iterator<Item = Result<Vec<Value>>> + Send>;

type Generator = fn(&[Value], &[Type], &Context) -> Result<SetRows>;

pub struct SetFunction {
    pub name: &'static str,
    pub params: &'static [Param],
    /// An empty name stands for the function's own.
    columns: &'static [(&'static str, Param)],
    /// A NULL argument gives no rows.
    is_strict: bool,
    generator: Generator,
}

impl SetFunction {
    const fn new(
        name: &'static str,
        params: &'static [Param],
        columns: &'static [(&'static str, Param)],
        generator: Generator,
    ) -> Self {
        Self { name, params, columns, is_strict: true, generator }
    }

    const fn taking_nulls(self) -> Self {
        Self { is_strict: false, ..self }
    }

    pub fn rows(&self, args: &[Value], types: &[Type], context: &Context) -> Result<SetRows> {
        if args.len() != self.params.len() || types.len() != args.len() {
            return Err(mistyped());
        }
        if self.is_strict && args.iter().any(Value::is_null) {
            return Ok(column([]));
        }
        (self.generator)(args, types, context)
    }
}

fn column(values: impl IntoIterator<Item = Value, IntoIter: Send + 'static>) -> SetRows {
    Box::new(values.into_iter().map(|value| Ok(vec![value])))
}

fn mistyped() -> Error {
    Error::internal("the arguments of a set-returning function are not of the declared types")
}

fn overloads(name: &str) -> impl Iterator<Item = &'static SetFunction> {
    let tables = [series::FUNCTIONS, split::FUNCTIONS, json::FUNCTIONS, keywords::FUNCTIONS, zones::FUNCTIONS];
    tables.into_iter().flatten().filter(move |function| function.name == name)
}

pub fn is_set_function(name: &str) -> bool {
    overloads(name).next().is_some()
}

#[derive(Clone, Debug, PartialEq)]
pub struct ResolvedSet {
    pub function: SetFunctionRef,
    pub args: Vec<Type>,
    /// A column that has no name of its own has the function's.
    pub columns: Vec<(&'static str, Type)>,
}

/// `None` if no set-returning function has the name.
pub fn resolve_set(name: &str, args: &[Type]) -> Option<Result<ResolvedSet>> {
    let functions: Vec<_> = overloads(name).collect();
    let own_name = functions.first()?.name;
    let signature = |f: &&SetFunction| Signature { params: f.params, is_variadic: false, result: Param::AnyElement };
    Some(choose(name, &functions.iter().map(signature).collect::<Vec<_>>(), args).map(|chosen| {
        let function = functions[chosen.index];
        let columns = (function.columns.iter())
            .map(|&(name, param)| (if name.is_empty() { own_name } else { name }, param.instantiate(chosen.element)));
        ResolvedSet { function: SetFunctionRef(function), columns: columns.collect(), args: chosen.args }
    }))
}

/// Stored as its name and parameters.
#[derive(Clone, Copy)]
pub struct SetFunctionRef(&'static SetFunction);

impl std::ops::Deref for SetFunctionRef {
    type Target = SetFunction;

    fn deref(&self) -> &SetFunction {
        self.0
    }
}

impl PartialEq for SetFunctionRef {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name && self.params == other.params
    }
}

impl fmt::Debug for SetFunctionRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.name, self.params)
    }
}

impl Serialize for SetFunctionRef {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (self.name, self.params).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for SetFunctionRef {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (name, params) = <(String, Vec<Param>)>::deserialize(deserializer)?;
        let found = overloads(&name).find(|function| function.params == params);
        found.map(Self).ok_or_else(|| de::Error::custom(format!("unknown function {name}{params:?}")))
    }
}
