//! Every scalar function by name. A stored plan refers to a function by its name and parameters, so these must not
//! change once released.

use std::collections::HashMap;
use std::fmt;
use std::ops::Deref;
use std::sync::{LazyLock, PoisonError, RwLock};

use freshet_types::{Result, Type};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::{Function, Param, Signature, choose};

type Registry = HashMap<&'static str, Vec<FunctionRef>>;

static REGISTRY: LazyLock<RwLock<Registry>> = LazyLock::new(|| {
    let mut registry = Registry::new();
    crate::TABLES.iter().copied().flatten().for_each(|table| insert(&mut registry, table));
    RwLock::new(registry)
});

fn insert(registry: &mut Registry, table: &'static [Function]) {
    for function in table.iter().map(FunctionRef) {
        let overloads = registry.entry(function.name).or_default();
        if !overloads.contains(&function) {
            overloads.push(function);
        }
    }
}

/// Adds functions that are defined elsewhere. Those already known are left as they are.
pub fn register(table: &'static [Function]) {
    insert(&mut REGISTRY.write().unwrap_or_else(PoisonError::into_inner), table);
}

pub fn candidates(name: &str) -> Vec<FunctionRef> {
    REGISTRY.read().unwrap_or_else(PoisonError::into_inner).get(name).cloned().unwrap_or_default()
}

/// Every function and operator, ordered by name.
pub fn all_functions() -> Vec<FunctionRef> {
    let mut all: Vec<_> = REGISTRY.read().unwrap_or_else(PoisonError::into_inner).values().flatten().copied().collect();
    all.sort_by_key(|function| function.name);
    all
}

#[derive(Clone, Debug, PartialEq)]
pub struct Resolved {
    pub function: FunctionRef,
    /// What each argument must be cast to.
    pub args: Vec<Type>,
    pub result: Type,
}

/// Finds the overload that a call means.
pub fn resolve(name: &str, args: &[Type]) -> Result<Resolved> {
    let overloads = candidates(name);
    let signature = |f: &FunctionRef| Signature { params: f.params, is_variadic: f.is_variadic, result: f.result };
    let chosen = choose(name, &overloads.iter().map(signature).collect::<Vec<_>>(), args)?;
    Ok(Resolved { function: overloads[chosen.index], args: chosen.args, result: chosen.result })
}

#[derive(Clone, Copy)]
pub struct FunctionRef(&'static Function);

impl Deref for FunctionRef {
    type Target = Function;

    fn deref(&self) -> &Function {
        self.0
    }
}

impl PartialEq for FunctionRef {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name && self.params == other.params
    }
}

impl Eq for FunctionRef {}

impl fmt::Debug for FunctionRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.name, self.params)
    }
}

impl Serialize for FunctionRef {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (self.name, self.params).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for FunctionRef {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (name, params) = <(String, Vec<Param>)>::deserialize(deserializer)?;
        let found = candidates(&name).into_iter().find(|function| function.params == params);
        found.ok_or_else(|| de::Error::custom(format!("unknown function {name}{params:?}")))
    }
}
