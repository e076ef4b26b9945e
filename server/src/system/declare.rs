//! How views and functions are written down here, so that each column's name, type and value stand together.

use freshet_types::{Oid, Value};

/// Declares a [`SystemView`](super::SystemView) with a row for each item of a collection, or with no rows.
///
/// A column without a value is always NULL. The types that Freshet lacks are shown as the nearest that it has:
/// `aclitem` and `pg_node_tree` as text, and `xid` as `oid`.
macro_rules! view {
    ($schema:ident.$name:ident = $oid:literal { $($column:ident: $ty:ident $([$($array:tt)?])?),+ $(,)? }) => {
        $crate::system::SystemView {
            oid: $oid,
            schema: $crate::system::$schema,
            name: stringify!($name),
            columns: &[$((stringify!($column), view!(@type $ty $([$($array)?])?))),+],
            rows: |_| Ok(Vec::new()),
        }
    };
    ($schema:ident.$name:ident = $oid:literal, |$caller:pat_param| for $row:pat in $rows:expr => {
        $($column:ident: $ty:ident $([$($array:tt)?])? $(= $value:expr)?),+ $(,)?
    }) => {
        $crate::system::SystemView {
            rows: |$caller| Ok(IntoIterator::into_iter($rows).map(|$row| vec![$(view!(@value $($value)?)),+]).collect()),
            ..view!($schema.$name = $oid { $($column: $ty $([$($array)?])?),+ })
        }
    };
    (@type $ty:ident) => { freshet_types::Type::$ty };
    (@type $ty:ident[]) => { freshet_types::Type::$ty.array() };
    (@value) => { freshet_types::Value::Null };
    (@value $value:expr) => { freshet_types::Value::from($value) };
}

/// Declares a function of the session that gives NULL if any argument is NULL. The body may use `?`.
macro_rules! function {
    ($name:literal($($param:expr),*) -> $result:expr, |$caller:pat_param, $args:pat_param| $body:expr) => {
        freshet_functions::Function::new($name, &[$($param),*], $result, |call| {
            let $caller = $crate::caller::Caller::of(call.context)?;
            freshet_functions::map_values(call, true, |values| {
                let $args = $crate::system::declare::Args(values);
                Ok(freshet_types::Value::from($body))
            })
        })
        .with_volatility(freshet_functions::Volatility::Session)
    };
}

/// One row's arguments. One that was left out reads as zero, empty or false.
#[derive(Clone, Copy)]
pub(super) struct Args<'a>(pub &'a [Value]);

impl<'a> Args<'a> {
    pub(super) fn int(self, position: usize) -> i64 {
        self.0.get(position).and_then(Value::as_int).unwrap_or_default()
    }

    pub(super) fn oid(self, position: usize) -> Oid {
        Oid(self.int(position) as u32)
    }

    pub(super) fn text(self, position: usize) -> &'a str {
        self.0.get(position).and_then(Value::as_str).unwrap_or_default()
    }

    pub(super) fn flag(self, position: usize) -> bool {
        self.0.get(position).and_then(Value::as_bool).unwrap_or_default()
    }
}
