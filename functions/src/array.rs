//! Operators and functions of arrays, which have one dimension and start at 1 (the catalog's vectors at 0).

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{interleave, take};
use arrow::datatypes::Field;
use freshet_types::json::Json;
use freshet_types::{Error, Result, Type, Value, bail, text};

use crate::kernel::{List, check_length, size_of_value, strict1, strict2, strict3};
use crate::params::*;
use crate::{Call, Function, map_values};

pub(crate) static FUNCTIONS: &[Function] = &[
    Function::new("array_of", &[ELEMENT], ARRAY, construct).variadic(),
    Function::new("array_subscript", &[ARRAY, INT4], ELEMENT, subscript),
    Function::new("array_slice", &[ARRAY, INT4, INT4], ARRAY, slice),
    Function::new("||", &[ARRAY, ARRAY], ARRAY, concatenate),
    Function::new("||", &[ARRAY, ELEMENT], ARRAY, concatenate),
    Function::new("||", &[ELEMENT, ARRAY], ARRAY, concatenate),
    Function::new("array_cat", &[ARRAY, ARRAY], ARRAY, concatenate),
    Function::new("array_append", &[ARRAY, ELEMENT], ARRAY, concatenate),
    Function::new("array_prepend", &[ELEMENT, ARRAY], ARRAY, concatenate),
    Function::new("@>", &[ARRAY, ARRAY], BOOL, |c| compare(c, |a, b, has| b.iter().all(|x| has(a, x)))),
    Function::new("<@", &[ARRAY, ARRAY], BOOL, |c| compare(c, |a, b, has| a.iter().all(|x| has(b, x)))),
    Function::new("&&", &[ARRAY, ARRAY], BOOL, |c| compare(c, |a, b, has| a.iter().any(|x| has(b, x)))),
    Function::new("cardinality", &[ARRAY], INT4, |c| strict1(c, |list: List| Ok(list.range.len() as i32))),
    Function::new("array_length", &[ARRAY, INT4], INT4, |c| bound(c, |_, length| length)),
    Function::new("array_lower", &[ARRAY, INT4], INT4, |c| bound(c, |first, _| first)),
    Function::new("array_upper", &[ARRAY, INT4], INT4, |c| bound(c, |first, length| first + length - 1)),
    Function::new("array_ndims", &[ARRAY], INT4, |c| strict1(c, |list: List| Ok(length(&list).map(|_| 1_i32)))),
    Function::new("array_dims", &[ARRAY], TEXT, |c| {
        let first = first_subscript(c.args[0].ty);
        strict1(c, |list: List| Ok(length(&list).map(|length| format!("[{first}:{}]", first + length - 1))))
    }),
    Function::new("array_position", &[ARRAY, ELEMENT], INT4, position),
    Function::new("array_position", &[ARRAY, ELEMENT, INT4], INT4, position),
    Function::new("array_positions", &[ARRAY, ELEMENT], INT4_ARRAY, position),
    Function::new("array_remove", &[ARRAY, ELEMENT], ARRAY, replace),
    Function::new("array_replace", &[ARRAY, ELEMENT, ELEMENT], ARRAY, replace),
    Function::new("array_fill", &[ELEMENT, INT4_ARRAY], ARRAY, |c| map_values(c, false, fill)),
    Function::new("trim_array", &[ARRAY, INT4], ARRAY, |c| strict2(c, trim)),
    Function::new("array_to_string", &[ARRAY, TEXT], TEXT, join).stable(),
    Function::new("array_to_string", &[ARRAY, TEXT, TEXT], TEXT, join).stable(),
    Function::new("string_to_array", &[TEXT, TEXT], TEXT_ARRAY, split),
    Function::new("string_to_array", &[TEXT, TEXT, TEXT], TEXT_ARRAY, split),
];

pub(crate) fn first_subscript(ty: Type) -> i32 {
    i32::from(ty.is_array)
}

/// An empty array has no dimension, and so no length.
fn length(list: &List) -> Option<i32> {
    (!list.range.is_empty()).then(|| list.range.len() as i32)
}

fn bound(call: &Call, f: fn(i32, i32) -> i32) -> Result<ArrayRef> {
    let first = first_subscript(call.args[0].ty);
    strict2(call, |list: List, dimension: i32| Ok(length(&list).filter(|_| dimension == 1).map(|n| f(first, n))))
}

fn construct(call: &Call) -> Result<ArrayRef> {
    let columns: Vec<&dyn Array> = call.args.iter().map(|arg| arg.array.as_ref()).collect();
    let cells = (0..call.rows).flat_map(|row| call.args.iter().enumerate().map(move |(at, arg)| (at, arg.index(row))));
    let elements = interleave(&columns, &cells.collect::<Vec<_>>())?;
    let field = Arc::new(Field::new_list_field(elements.data_type().clone(), true));
    let offsets = OffsetBuffer::from_lengths(std::iter::repeat_n(columns.len(), call.rows));
    Ok(Arc::new(ListArray::try_new(field, offsets, elements, None)?))
}

fn subscript(call: &Call) -> Result<ArrayRef> {
    let first = i64::from(first_subscript(call.args[0].ty));
    let indices = strict2(&Call { result: Type::INT4, ..*call }, |mut list: List, at: i32| {
        Ok(usize::try_from(i64::from(at) - first).ok().and_then(|at| list.range.nth(at)).map(|index| index as i32))
    })?;
    let lists = call.args[0].array.as_list_opt::<i32>().ok_or_else(|| Error::internal("an array is not a list"))?;
    if indices.null_count() == call.rows {
        return Value::Null.to_array(call.result, call.rows);
    }
    Ok(take(lists.values(), &indices, None)?)
}

fn slice(call: &Call) -> Result<ArrayRef> {
    let first = i64::from(first_subscript(call.args[0].ty));
    let offset = |subscript: i64| usize::try_from(subscript - first).unwrap_or(0);
    strict3(call, |list: List, from: i32, to: i32| {
        Ok(Value::Array(list.values().take(offset(i64::from(to) + 1)).skip(offset(from.into())).collect()))
    })
}

fn trim(list: List, count: i32) -> Result<Value> {
    let length = list.range.len();
    match usize::try_from(count).ok().and_then(|count| length.checked_sub(count)) {
        Some(kept) => Ok(Value::Array(list.values().take(kept).collect())),
        None => bail!(ARRAY_SUBSCRIPT_ERROR, "number of elements to trim must be between 0 and {length}"),
    }
}

/// A NULL array counts as empty, unless both are.
fn concatenate(call: &Call) -> Result<ArrayRef> {
    map_values(call, false, |values| {
        let mut all: Option<Vec<Value>> = None;
        for (arg, value) in call.args.iter().zip(values) {
            match value {
                Value::Array(elements) => all.get_or_insert_default().extend_from_slice(elements),
                _ if arg.ty.element().is_some() => {}
                element => all.get_or_insert_default().push(element.clone()),
            }
        }
        Ok(all.map_or(Value::Null, Value::Array))
    })
}

/// IS NOT DISTINCT FROM, between elements of the first argument.
fn equality(call: &Call) -> Result<impl Fn(&Value, &Value) -> bool> {
    let ty = Type::of(call.args[0].ty.base);
    if ty == Type::JSON {
        bail!(UNDEFINED_FUNCTION, "could not identify an equality operator for type json");
    }
    Ok(move |a: &Value, b: &Value| match (a, b) {
        (Value::Float(a), Value::Float(b)) => a == b || (a.is_nan() && b.is_nan()),
        (Value::Numeric(a), Value::Numeric(b)) => a == b,
        (Value::Interval(a), Value::Interval(b)) => a.span() == b.span(),
        (Value::Text(a), Value::Text(b)) if ty == Type::BPCHAR => a.trim_end_matches(' ') == b.trim_end_matches(' '),
        (Value::Text(a), Value::Text(b)) if ty == Type::JSONB => Json::parse(a).ok().cmp(&Json::parse(b).ok()).is_eq(),
        _ => a == b,
    })
}

type Membership<'a> = &'a dyn Fn(&[Value], &Value) -> bool;

fn compare(call: &Call, test: fn(&[Value], &[Value], Membership) -> bool) -> Result<ArrayRef> {
    let is_same = equality(call)?;
    // Once cancelled the answer is thrown away, so the search may stop.
    let is_live = |all: &[Value]| all.len() < 1000 || call.context.interrupt.check().is_ok();
    let has = |all: &[Value], x: &Value| !x.is_null() && is_live(all) && all.iter().any(|other| is_same(other, x));
    let result = map_values(call, true, |values| {
        Ok(test(values[0].as_array().unwrap_or_default(), values[1].as_array().unwrap_or_default(), &has).into())
    });
    call.context.interrupt.check().and(result)
}

/// The first position or all of them, whichever the call is to give.
fn position(call: &Call) -> Result<ArrayRef> {
    let (is_same, first) = (equality(call)?, i64::from(first_subscript(call.args[0].ty)));
    map_values(call, false, |values| {
        let Some(elements) = values[0].as_array() else { return Ok(Value::Null) };
        let Some(start) = values.get(2).map_or(Some(first), Value::as_int) else {
            bail!(NULL_VALUE_NOT_ALLOWED, "initial position must not be null");
        };
        let found = elements.iter().zip(first..).filter(|&(element, at)| at >= start && is_same(element, &values[1]));
        let mut found = found.map(|(_, at)| Value::Int(at));
        Ok(if call.result.is_array { Value::Array(found.collect()) } else { found.next().unwrap_or(Value::Null) })
    })
}

/// Without a replacement, removes.
fn replace(call: &Call) -> Result<ArrayRef> {
    let is_same = equality(call)?;
    map_values(call, false, |values| {
        let Some(elements) = values[0].as_array() else { return Ok(Value::Null) };
        let kept = elements.iter().filter_map(|old| if is_same(old, &values[1]) { values.get(2) } else { Some(old) });
        check_length(kept.clone().map(size_of_value).sum())?;
        Ok(Value::Array(kept.cloned().collect()))
    })
}

fn fill(values: &[Value]) -> Result<Value> {
    let count = match values[1].as_array() {
        Some([]) => 0,
        Some(&[Value::Int(count)]) => usize::try_from(count).unwrap_or(usize::MAX),
        Some([_, _, ..]) => return Err(Error::unsupported("an array of more than one dimension")),
        _ => bail!(NULL_VALUE_NOT_ALLOWED, "dimension values cannot be null"),
    };
    if check_length(count.saturating_mul(size_of::<Value>() + size_of_value(&values[0]))).is_err() {
        bail!(PROGRAM_LIMIT_EXCEEDED, "array size exceeds the maximum allowed");
    }
    Ok(Value::Array(vec![values[0].clone(); count]))
}

fn join(call: &Call) -> Result<ArrayRef> {
    let ty = call.args[0].ty.element().unwrap_or(Type::TEXT);
    map_values(call, false, |values| {
        let [Value::Array(elements), Value::Text(separator), ..] = values else { return Ok(Value::Null) };
        let null = values.get(2).and_then(Value::as_str);
        check_length(elements.len().saturating_mul(separator.len() + null.map_or(0, str::len)))?;
        let print = |element: &Value| match element {
            Value::Null => null.map(str::to_owned),
            _ => Some(text::format(ty, element, call.context)),
        };
        Ok(elements.iter().filter_map(print).collect::<Vec<_>>().join(separator).into())
    })
}

fn split(call: &Call) -> Result<ArrayRef> {
    map_values(call, false, |values| Ok(split_string(values)?.map_or(Value::Null, Value::Array)))
}

/// Takes the text, the delimiter (NULL splits between characters) and perhaps the field that stands for NULL.
pub(crate) fn split_string(args: &[Value]) -> Result<Option<Vec<Value>>> {
    let Some(text) = args[0].as_str() else { return Ok(None) };
    let null = args.get(2).and_then(Value::as_str);
    let fields: Box<dyn Iterator<Item = &str>> = match args[1].as_str() {
        _ if text.is_empty() => Box::new(std::iter::empty()),
        None => Box::new(text.split_inclusive(|_| true)),
        Some("") => Box::new(std::iter::once(text)),
        Some(delimiter) => Box::new(text.split(delimiter)),
    };
    let value = |(count, field): (usize, &str)| {
        check_length(count * size_of::<Value>())?;
        Ok(if Some(field) == null { Value::Null } else { field.into() })
    };
    fields.enumerate().map(value).collect::<Result<_>>().map(Some)
}
