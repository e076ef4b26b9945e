//! Aggregates that keep their rows, in the order in which they came. Ordered-set aggregates are given them sorted.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::NullBuffer;
use freshet_types::json::Json;
use freshet_types::{Context, Result, Type, Value, bail, error, key, text};

use super::fold::{Fold, Removal, argument, mistyped};
use super::saved::{corrupt, saved_fields};
use super::{AggregateFunction, Kind};
use crate::json;

/// PostgreSQL's limit on the size of one value.
const MAX_VALUE_BYTES: usize = 1 << 30;

pub(super) fn heap_of(value: &Value) -> usize {
    match value {
        Value::Text(text) => text.len(),
        Value::Bytes(bytes) => bytes.len(),
        Value::Array(values) => size_of_val(values.as_slice()),
        _ => 0,
    }
}

fn check_size(bytes: usize) -> Result<()> {
    if bytes > MAX_VALUE_BYTES {
        bail!(PROGRAM_LIMIT_EXCEEDED, "the values collected by an aggregate exceed 1 GB");
    }
    Ok(())
}

/// `any_value`, which keeps the first value that is not NULL, and `single_value`.
pub(super) struct Pick {
    pub is_single: bool,
}

impl Fold for Pick {
    /// The count of rows, and the first.
    type State = (i64, Option<Value>);

    fn removal(&self) -> Removal {
        Removal::Combine
    }

    fn counted(&self, args: &[ArrayRef]) -> Option<NullBuffer> {
        args.first().filter(|_| !self.is_single)?.nulls().cloned()
    }

    fn adder(&self, args: &[ArrayRef]) -> Result<impl Fn(&mut Self::State, usize, i64)> {
        let values = argument(args, 0)?;
        Ok(move |(count, first): &mut Self::State, row, weight: i64| {
            *count += weight;
            first.get_or_insert_with(|| Value::at(values, row));
        })
    }

    fn combine(&self, (count, first): &mut Self::State, later: &Self::State) {
        *count += later.0;
        if first.is_none() {
            first.clone_from(&later.1);
        }
    }

    fn finish(&self, (count, first): &Self::State) -> Result<Value> {
        if self.is_single && *count > 1 {
            bail!(CARDINALITY_VIOLATION, "more than one row returned by a subquery used as an expression");
        }
        Ok(first.clone().unwrap_or(Value::Null))
    }

    fn heap((_, first): &Self::State) -> usize {
        first.as_ref().map_or(0, heap_of)
    }
}

/// `string_agg`.
pub(super) struct Concatenate {
    pub is_text: bool,
}

impl Fold for Concatenate {
    /// The length of the first delimiter, and every value with its delimiter before it.
    type State = (Option<usize>, Vec<u8>);

    fn removal(&self) -> Removal {
        Removal::Replay
    }

    fn counted(&self, args: &[ArrayRef]) -> Option<NullBuffer> {
        args.first()?.nulls().cloned()
    }

    fn adder(&self, args: &[ArrayRef]) -> Result<impl Fn(&mut Self::State, usize, i64)> {
        let bytes = |index| {
            let array = argument(args, index)?;
            let text = || array.as_string_opt::<i32>().map(|text| text.clone().into());
            array.as_binary_opt::<i32>().cloned().or_else(text).ok_or_else(mistyped)
        };
        let (values, delimiters) = (bytes(0)?, bytes(1)?);
        Ok(move |(skipped, joined): &mut Self::State, row, weight: i64| {
            let delimiter = if delimiters.is_valid(row) { delimiters.value(row) } else { &[] };
            skipped.get_or_insert(delimiter.len());
            for _ in 0..weight {
                if joined.len() > MAX_VALUE_BYTES {
                    break;
                }
                joined.extend_from_slice(delimiter);
                joined.extend_from_slice(values.value(row));
            }
        })
    }

    fn combine(&self, (skipped, joined): &mut Self::State, later: &Self::State) {
        *skipped = skipped.or(later.0);
        joined.extend_from_slice(&later.1);
    }

    fn finish(&self, (skipped, joined): &Self::State) -> Result<Value> {
        let Some(skipped) = *skipped else { return Ok(Value::Null) };
        check_size(joined.len())?;
        let bytes = joined.get(skipped..).ok_or_else(corrupt)?.to_vec();
        Ok(if self.is_text {
            Value::Text(String::from_utf8(bytes).map_err(|_| corrupt())?)
        } else {
            Value::Bytes(bytes)
        })
    }

    fn heap((_, joined): &Self::State) -> usize {
        joined.capacity()
    }
}

#[derive(Clone, Default)]
pub(super) struct Collected {
    /// One for each row; for a JSON object, its key and then its value.
    values: Vec<Value>,
    /// A percentile's fraction or fractions.
    direct: Option<Value>,
    bytes: usize,
}
saved_fields!(Collected { values, direct, bytes });

pub(super) struct Collect {
    pub function: AggregateFunction,
    pub context: Context,
}

impl Fold for Collect {
    type State = Collected;

    fn removal(&self) -> Removal {
        Removal::Replay
    }

    fn counted(&self, args: &[ArrayRef]) -> Option<NullBuffer> {
        let skips_nulls = matches!(self.function.kind, Kind::PercentileCont | Kind::PercentileDisc | Kind::Mode);
        args.first().filter(|_| skips_nulls)?.nulls().cloned()
    }

    fn adder(&self, args: &[ArrayRef]) -> Result<impl Fn(&mut Collected, usize, i64)> {
        let kept = if self.function.kind == Kind::JsonObjectAgg { 2 } else { 1 };
        let (kept, direct) = args.split_at_checked(kept).ok_or_else(mistyped)?;
        Ok(move |state: &mut Collected, row, weight: i64| {
            if state.direct.is_none() {
                state.direct = direct.first().map(|array| Value::at(array, row));
            }
            for _ in 0..weight {
                if state.bytes > MAX_VALUE_BYTES {
                    break;
                }
                for array in kept {
                    let value = Value::at(array, row);
                    state.bytes += size_of::<Value>() + heap_of(&value);
                    state.values.push(value);
                }
            }
        })
    }

    fn combine(&self, state: &mut Collected, later: &Collected) {
        state.values.extend_from_slice(&later.values);
        state.bytes += later.bytes;
        if state.direct.is_none() {
            state.direct.clone_from(&later.direct);
        }
    }

    fn finish(&self, Collected { values, direct, bytes }: &Collected) -> Result<Value> {
        check_size(*bytes)?;
        match (self.function.kind, direct) {
            (Kind::ArrayOfRows, _) => Ok(Value::Array(values.clone())),
            _ if values.is_empty() => Ok(Value::Null),
            (Kind::ArrayAgg, _) => Ok(Value::Array(values.clone())),
            (Kind::JsonAgg | Kind::JsonAggOfRows | Kind::JsonObjectAgg, _) => self.json(values),
            (Kind::Mode, _) => self.mode(values),
            (_, Some(Value::Array(fractions))) => fractions
                .iter()
                .map(|fraction| self.percentile(values, fraction))
                .collect::<Result<_>>()
                .map(Value::Array),
            (_, fraction) => self.percentile(values, fraction.as_ref().ok_or_else(mistyped)?),
        }
    }

    fn heap(state: &Collected) -> usize {
        state.bytes
    }
}

impl Collect {
    fn json(&self, values: &[Value]) -> Result<Value> {
        let types = &self.function.args;
        let (open, close) = if types.len() == 1 { ("[", "]") } else { ("{ ", " }") };
        let mut out = String::from(open);
        for (index, row) in values.chunks(types.len()).enumerate() {
            out.push_str(if index == 0 { "" } else { ", " });
            match (row, types.as_slice()) {
                ([Value::Null, _], _) => bail!(INVALID_PARAMETER_VALUE, "field name must not be null"),
                ([name, value], &[name_type, ty]) => {
                    json::write_key(name_type, name, &self.context, &mut out)?;
                    out.push_str(" : ");
                    json::write_value(ty, value, &self.context, &mut out);
                }
                ([value], &[ty]) => {
                    let is_row = self.function.kind == Kind::JsonAggOfRows && !value.is_null();
                    out.push_str(if index > 0 && (is_row || matches!(value, Value::Array(_))) { "\n " } else { "" });
                    json::write_value(ty, value, &self.context, &mut out);
                }
                _ => return Err(corrupt()),
            }
        }
        out.push_str(close);
        Ok(Value::Text(if self.function.result == Type::JSONB { Json::parse(&out)?.to_string() } else { out }))
    }

    /// The value of the first of the longest runs.
    fn mode(&self, values: &[Value]) -> Result<Value> {
        let ty = self.function.result;
        let keys = key::encode(&[ty], &[Value::array_of(ty, values)?], None, values.len())?;
        let (mut start, mut best) = (0, 0..0);
        for row in 0..values.len() {
            if keys.get(row) != keys.get(start) {
                start = row;
            }
            if row + 1 - start > best.len() {
                best = start..row + 1;
            }
        }
        Ok(values[best.start].clone())
    }

    fn percentile(&self, values: &[Value], fraction: &Value) -> Result<Value> {
        let &Value::Float(share) = fraction else { return Ok(Value::Null) };
        if !(0.0..=1.0).contains(&share) {
            let shown = text::format(Type::FLOAT8, fraction, &self.context);
            return Err(error!(NUMERIC_VALUE_OUT_OF_RANGE, "percentile value {shown} is not between 0 and 1"));
        }
        if self.function.kind == Kind::PercentileDisc {
            return Ok(values[((share * values.len() as f64).ceil() as usize).saturating_sub(1)].clone());
        }
        let position = share * (values.len() - 1) as f64;
        match (&values[position.floor() as usize], &values[position.ceil() as usize], position.fract()) {
            (value, _, 0.0) => Ok(value.clone()),
            (Value::Float(low), Value::Float(high), part) => Ok(Value::Float(low + part * (high - low))),
            (Value::Interval(low), Value::Interval(high), part) => {
                high.checked_sub(*low)?.mul_f64(part)?.checked_add(*low).map(Value::Interval)
            }
            _ => Err(mistyped()),
        }
    }
}
