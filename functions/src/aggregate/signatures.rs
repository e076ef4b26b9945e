//! The names of the aggregates, and the types that each takes and gives.

use freshet_types::{Base, Result, Type, error};

use super::{AggregateFunction, Kind, Pair, Spread};
use crate::Param::{self, Any, AnyArray, AnyElement, Exact};
use crate::params::{BOOL, BYTEA, FLOAT4, FLOAT8, INT2, INT4, INT8, INTERVAL, NUMERIC, TEXT};
use crate::{Signature, choose};

/// Parameters and a result.
pub(crate) type Overload = (&'static [Param], Param);

const FLOATS: Param = Exact(Type::FLOAT8.array());

const SUM: &[Overload] = &[
    (&[INT2], INT8),
    (&[INT4], INT8),
    (&[INT8], NUMERIC),
    (&[NUMERIC], NUMERIC),
    (&[FLOAT4], FLOAT4),
    (&[FLOAT8], FLOAT8),
    (&[INTERVAL], INTERVAL),
];
const AVG: &[Overload] = &[
    (&[INT2], NUMERIC),
    (&[INT4], NUMERIC),
    (&[INT8], NUMERIC),
    (&[NUMERIC], NUMERIC),
    (&[FLOAT4], FLOAT8),
    (&[FLOAT8], FLOAT8),
    (&[INTERVAL], INTERVAL),
];
const SPREAD: &[Overload] =
    &[(&[INT2], NUMERIC), (&[INT4], NUMERIC), (&[INT8], NUMERIC), (&[NUMERIC], NUMERIC), (&[FLOAT8], FLOAT8)];
const PAIR: &[Overload] = &[(&[FLOAT8, FLOAT8], FLOAT8)];
const BITS: &[Overload] = &[(&[INT2], INT2), (&[INT4], INT4), (&[INT8], INT8)];
const LOGIC: &[Overload] = &[(&[BOOL], BOOL)];
/// [`resolve`] gives these the type of their first argument.
const SAME: &[Overload] = &[(&[Any], Any)];
const TIMED: &[Overload] = &[(&[Any, Any], Any)];
const CONTINUOUS: &[Overload] = &[
    (&[FLOAT8, FLOAT8], FLOAT8),
    (&[INTERVAL, FLOAT8], INTERVAL),
    (&[FLOAT8, FLOATS], FLOATS),
    (&[INTERVAL, FLOATS], Exact(Type::INTERVAL.array())),
];

const fn spread(is_sample: bool, is_root: bool) -> Kind {
    Kind::Spread(Spread { is_sample, is_root })
}

static AGGREGATES: &[(&str, Kind, &[Overload])] = &[
    ("count", Kind::Count, &[(&[], INT8), (&[Any], INT8)]),
    ("sum", Kind::Sum, SUM),
    ("avg", Kind::Avg, AVG),
    ("min", Kind::Min, SAME),
    ("max", Kind::Max, SAME),
    ("bool_and", Kind::BoolAnd, LOGIC),
    ("every", Kind::BoolAnd, LOGIC),
    ("bool_or", Kind::BoolOr, LOGIC),
    ("bit_and", Kind::BitAnd, BITS),
    ("bit_or", Kind::BitOr, BITS),
    ("bit_xor", Kind::BitXor, BITS),
    ("var_pop", spread(false, false), SPREAD),
    ("var_samp", spread(true, false), SPREAD),
    ("variance", spread(true, false), SPREAD),
    ("stddev_pop", spread(false, true), SPREAD),
    ("stddev_samp", spread(true, true), SPREAD),
    ("stddev", spread(true, true), SPREAD),
    ("covar_pop", Kind::Pair(Pair::CovarPop), PAIR),
    ("covar_samp", Kind::Pair(Pair::CovarSamp), PAIR),
    ("corr", Kind::Pair(Pair::Corr), PAIR),
    ("regr_count", Kind::Pair(Pair::Count), &[(&[FLOAT8, FLOAT8], INT8)]),
    ("regr_avgx", Kind::Pair(Pair::AvgX), PAIR),
    ("regr_avgy", Kind::Pair(Pair::AvgY), PAIR),
    ("regr_sxx", Kind::Pair(Pair::Sxx), PAIR),
    ("regr_syy", Kind::Pair(Pair::Syy), PAIR),
    ("regr_sxy", Kind::Pair(Pair::Sxy), PAIR),
    ("regr_slope", Kind::Pair(Pair::Slope), PAIR),
    ("regr_intercept", Kind::Pair(Pair::Intercept), PAIR),
    ("regr_r2", Kind::Pair(Pair::R2), PAIR),
    ("string_agg", Kind::StringAgg, &[(&[TEXT, TEXT], TEXT), (&[BYTEA, BYTEA], BYTEA)]),
    ("array_agg", Kind::ArrayAgg, &[(&[AnyElement], AnyArray)]),
    ("array_of_rows", Kind::ArrayOfRows, &[(&[AnyElement], AnyArray)]),
    ("json_agg", Kind::JsonAgg, &[(&[Any], Exact(Type::JSON))]),
    ("json_agg_of_rows", Kind::JsonAggOfRows, &[(&[Any], Exact(Type::JSON))]),
    ("jsonb_agg", Kind::JsonAgg, &[(&[Any], Exact(Type::JSONB))]),
    ("json_object_agg", Kind::JsonObjectAgg, &[(&[Any, Any], Exact(Type::JSON))]),
    ("jsonb_object_agg", Kind::JsonObjectAgg, &[(&[Any, Any], Exact(Type::JSONB))]),
    ("percentile_cont", Kind::PercentileCont, CONTINUOUS),
    (
        "percentile_disc",
        Kind::PercentileDisc,
        &[(&[AnyElement, FLOAT8], AnyElement), (&[AnyElement, FLOATS], AnyArray)],
    ),
    ("mode", Kind::Mode, SAME),
    ("first", Kind::First, TIMED),
    ("last", Kind::Last, TIMED),
    ("any_value", Kind::AnyValue, SAME),
    ("single_value", Kind::SingleValue, SAME),
];

fn find(name: &str) -> Option<(Kind, &'static [Overload])> {
    AGGREGATES.iter().find(|entry| entry.0 == name).map(|&(_, kind, overloads)| (kind, overloads))
}

pub fn is_aggregate(name: &str) -> bool {
    find(name).is_some()
}

/// Whether it is called with WITHIN GROUP. It then takes the sorted value first, and its direct arguments after.
pub fn is_ordered_set(name: &str) -> bool {
    matches!(find(name), Some((Kind::PercentileCont | Kind::PercentileDisc | Kind::Mode, _)))
}

pub(super) fn name_of(kind: Kind, result: Type) -> &'static str {
    let mut names = AGGREGATES.iter().filter(|entry| entry.1 == kind).map(|entry| entry.0);
    if result == Type::JSONB { names.next_back() } else { names.next() }.unwrap_or("aggregate")
}

/// The types to which the arguments must be cast, and that of the result.
pub(crate) fn choose_overload(name: &str, overloads: &[Overload], args: &[Type]) -> Result<(Vec<Type>, Type)> {
    let signature = |&(params, result): &Overload| Signature { params, is_variadic: false, result };
    let chosen = choose(name, &overloads.iter().map(signature).collect::<Vec<_>>(), args)?;
    Ok((chosen.args, chosen.result))
}

/// Finds an aggregate, and the types to which its arguments must be cast.
pub fn resolve(name: &str, args: &[Type]) -> Result<(AggregateFunction, Vec<Type>)> {
    let (kind, mut overloads) = find(name).unwrap_or((Kind::Count, &[]));
    let is_extreme = matches!(kind, Kind::Min | Kind::Max);
    if is_extreme && matches!(args, [Type::BOOL | Type::BYTEA | Type::UUID | Type::JSON | Type::JSONB | Type::VOID]) {
        overloads = &[];
    }
    let (mut args, mut result) = choose_overload(name, overloads, args)?;
    if let (Some((_, Any)), [first, ..]) = (overloads.first(), args.as_mut_slice()) {
        *first = match *first {
            Type::VARCHAR | Type::NAME | Type::CHAR if is_extreme => Type::TEXT,
            Type::CIDR if is_extreme => Type::INET,
            other => other,
        };
        result = *first;
    }
    let is_ordered = is_extreme || matches!(kind, Kind::First | Kind::Last);
    if let Some(ty) = args.last().filter(|ty| is_ordered && ty.base == Base::Json) {
        return Err(error!(UNDEFINED_FUNCTION, "could not identify an ordering operator for type {ty}"));
    }
    Ok((AggregateFunction { kind, args: args.clone(), result }, args))
}
