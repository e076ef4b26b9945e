//! Which types convert to which, and where they may do so unasked.
//!
//! [`cast`](crate::cast) must handle every pair that is allowed here.

use freshet_types::{Base, Result, Type, bail};

/// The least explicit place in which a conversion is allowed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Coercion {
    Implicit,
    Assignment,
    Explicit,
}

/// PostgreSQL's `typcategory`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Category {
    Array,
    Boolean,
    DateTime,
    Enum,
    Internal,
    Network,
    Number,
    Pseudo,
    String,
    Timespan,
    User,
}

pub(crate) fn category(ty: Type) -> Category {
    use Base::*;
    match ty.base {
        _ if ty.is_array => Category::Array,
        Int2Vector | OidVector => Category::Array,
        Bool => Category::Boolean,
        Int2 | Int4 | Int8 | Float4 | Float8 | Numeric => Category::Number,
        Oid | RegClass | RegType | RegProc | RegNamespace | RegRole => Category::Number,
        Text | Varchar | Bpchar | Name => Category::String,
        Char => Category::Internal,
        Date | Time | Timestamp | TimestampTz => Category::DateTime,
        Interval => Category::Timespan,
        Bytea | Uuid | Json | Jsonb | JsonPath | Tid => Category::User,
        Inet | Cidr => Category::Network,
        Enum(_) => Category::Enum,
        Void | Unknown | Record => Category::Pseudo,
    }
}

/// Whether the type wins ties within its category.
pub(crate) fn is_preferred(ty: Type) -> bool {
    matches!(ty, Type::BOOL | Type::FLOAT8 | Type::OID | Type::TEXT | Type::TIMESTAMPTZ | Type::INTERVAL | Type::INET)
}

/// An oid that prints as the name of its object.
pub(crate) fn is_object_name(base: Base) -> bool {
    matches!(base, Base::RegClass | Base::RegType | Base::RegProc | Base::RegNamespace | Base::RegRole)
}

/// A number converts implicitly to those of a higher rank.
fn number_rank(base: Base) -> Option<usize> {
    [Base::Int2, Base::Int4, Base::Int8, Base::Numeric, Base::Float4, Base::Float8].iter().position(|&b| b == base)
}

pub fn coercion(from: Type, to: Type) -> Option<Coercion> {
    if from == to || from == Type::UNKNOWN {
        return Some(Coercion::Implicit);
    }
    let direct = match (from.element(), to.element()) {
        (Some(from), Some(element)) if to.is_array => coercion(from, element),
        (None, None) => between_bases(from.base, to.base),
        _ => None,
    };
    // Anything else goes through its text form.
    direct
        .or((category(to) == Category::String).then_some(Coercion::Assignment))
        .or((category(from) == Category::String).then_some(Coercion::Explicit))
}

fn between_bases(from: Base, to: Base) -> Option<Coercion> {
    use Base::*;
    use Coercion::*;
    if let (Some(from), Some(to)) = (number_rank(from), number_rank(to)) {
        return Some(if from < to { Implicit } else { Assignment });
    }
    Some(match (from, to) {
        (Int2 | Int4 | Int8 | Oid, _) if to == Oid || is_object_name(to) => Implicit,
        (_, Oid) if is_object_name(from) => Implicit,
        (_, Int4 | Int8) if from == Oid || is_object_name(from) => Assignment,
        (Text | Varchar, RegClass) => Implicit,
        (Text | Varchar | Bpchar, Text | Varchar | Bpchar | Name) | (Name | Char, Text) => Implicit,
        (Text | Varchar | Bpchar, Char) => Assignment,
        (Int4, Bool | Char) | (Bool | Char, Int4) => Explicit,
        (Date, Timestamp | TimestampTz) | (Timestamp, TimestampTz) | (Time, Interval) => Implicit,
        (Timestamp | TimestampTz, Date | Time) | (TimestampTz, Timestamp) | (Interval, Time) => Assignment,
        (Cidr, Inet) => Implicit,
        (Inet, Cidr) | (Json, Jsonb) | (Jsonb, Json) => Assignment,
        (Jsonb, _) if to == Bool || number_rank(to).is_some() => Explicit,
        _ => return None,
    })
}

pub(crate) fn is_implicit(from: Type, to: Type) -> bool {
    coercion(from, to) == Some(Coercion::Implicit)
}

/// The type that the branches of a `construct` such as UNION or CASE are all converted to.
pub fn common_type(construct: &str, types: &[Type]) -> Result<Type> {
    let known = || types.iter().copied().filter(|&ty| ty != Type::UNKNOWN);
    let mut common = known().next().unwrap_or(Type::TEXT);
    for ty in known() {
        if category(ty) != category(common) {
            bail!(DATATYPE_MISMATCH, "{construct} types {common} and {ty} cannot be matched");
        }
        if !is_preferred(common) && is_implicit(common, ty) && !is_implicit(ty, common) {
            common = ty;
        }
    }
    match known().find(|&ty| !is_implicit(ty, common)) {
        Some(ty) => bail!(CANNOT_COERCE, "{construct} could not convert type {ty} to {common}"),
        None => Ok(common),
    }
}
