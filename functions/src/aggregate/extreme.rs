//! Aggregates that keep one value: the least, the greatest, the earliest or the latest.

use std::marker::PhantomData;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{ArrowPrimitiveType, Float64Type};
use freshet_types::{Result, Type, Value, key};

use super::Kind;
use super::collect::heap_of;
use super::fold::{Fold, Removal, argument, mistyped, primitives};
use super::saved::corrupt;

/// `min` and `max` of anything that is stored as an integer.
pub(super) struct BestInteger<T> {
    is_max: bool,
    input: PhantomData<fn(T)>,
}

impl<T> BestInteger<T> {
    pub fn new(kind: Kind) -> Self {
        Self { is_max: kind == Kind::Max, input: PhantomData }
    }

    #[inline]
    fn offer(&self, best: &mut Option<i64>, value: i64) {
        let old = best.unwrap_or(value);
        *best = Some(if self.is_max { old.max(value) } else { old.min(value) });
    }
}

impl<T: ArrowPrimitiveType<Native: Into<i64>>> Fold for BestInteger<T> {
    type State = Option<i64>;

    fn removal(&self) -> Removal {
        Removal::Combine
    }

    fn adder(&self, args: &[ArrayRef]) -> Result<impl Fn(&mut Self::State, usize, i64)> {
        let values = primitives::<T>(args, 0)?;
        Ok(move |best: &mut Self::State, row: usize, _| self.offer(best, values[row].into()))
    }

    fn combine(&self, best: &mut Self::State, later: &Self::State) {
        later.iter().for_each(|&value| self.offer(best, value));
    }

    fn finish(&self, best: &Self::State) -> Result<Value> {
        Ok(best.map_or(Value::Null, Value::Int))
    }
}

/// `min` and `max` of `double precision`, in which NaN is the greatest value.
pub(super) struct BestFloat {
    pub is_max: bool,
}

impl BestFloat {
    #[inline]
    fn offer(&self, best: &mut Option<f64>, value: f64) {
        let is_below = |low: f64, high: f64| low < high || (high.is_nan() && !low.is_nan());
        if !best.is_some_and(|old| if self.is_max { is_below(value, old) } else { is_below(old, value) }) {
            *best = Some(value);
        }
    }
}

impl Fold for BestFloat {
    type State = Option<f64>;

    fn removal(&self) -> Removal {
        Removal::Combine
    }

    fn adder(&self, args: &[ArrayRef]) -> Result<impl Fn(&mut Self::State, usize, i64)> {
        let values = primitives::<Float64Type>(args, 0)?;
        Ok(move |best: &mut Self::State, row: usize, _| self.offer(best, values[row]))
    }

    fn combine(&self, best: &mut Self::State, later: &Self::State) {
        later.iter().for_each(|&value| self.offer(best, value));
    }

    fn finish(&self, best: &Self::State) -> Result<Value> {
        Ok(best.map_or(Value::Null, Value::Float))
    }
}

/// `min` and `max` of `text`, which sorts by its bytes.
pub(super) struct BestText {
    pub is_max: bool,
}

impl BestText {
    #[inline]
    fn offer(&self, best: &mut Option<Vec<u8>>, text: &[u8]) {
        if best.as_deref().is_none_or(|old| if self.is_max { text > old } else { text < old }) {
            text.clone_into(best.get_or_insert_default());
        }
    }
}

impl Fold for BestText {
    type State = Option<Vec<u8>>;

    fn removal(&self) -> Removal {
        Removal::Combine
    }

    fn adder(&self, args: &[ArrayRef]) -> Result<impl Fn(&mut Self::State, usize, i64)> {
        let texts = argument(args, 0)?.as_string_opt::<i32>().ok_or_else(mistyped)?;
        Ok(move |best: &mut Self::State, row: usize, _| self.offer(best, texts.value(row).as_bytes()))
    }

    fn combine(&self, best: &mut Self::State, later: &Self::State) {
        later.iter().for_each(|text| self.offer(best, text));
    }

    fn finish(&self, best: &Self::State) -> Result<Value> {
        best.clone().map_or(Ok(Value::Null), |text| String::from_utf8(text).map(Value::Text).map_err(|_| corrupt()))
    }

    fn heap(best: &Self::State) -> usize {
        best.as_ref().map_or(0, Vec::capacity)
    }
}

/// The first argument of the row whose last argument is least or greatest: `min`, `max`, `first` and `last`.
pub(super) struct Best {
    pub kind: Kind,
    /// The type of the last argument.
    pub by: Type,
}

impl Best {
    #[inline]
    fn offer(&self, best: &mut Option<(Vec<u8>, Value)>, key: &[u8], value: impl FnOnce() -> Value) {
        let Some((old_key, old_value)) = best else {
            *best = Some((key.to_vec(), value()));
            return;
        };
        let order = key.cmp(old_key);
        let wins = match self.kind {
            Kind::First => order.is_lt(),
            Kind::Min => order.is_le(),
            _ => order.is_ge(),
        };
        if wins {
            key.clone_into(old_key);
            *old_value = value();
        }
    }
}

impl Fold for Best {
    /// The winning key, and its value.
    type State = Option<(Vec<u8>, Value)>;

    fn removal(&self) -> Removal {
        Removal::Combine
    }

    fn counted(&self, args: &[ArrayRef]) -> Option<NullBuffer> {
        args.last()?.nulls().cloned()
    }

    fn adder(&self, args: &[ArrayRef]) -> Result<impl Fn(&mut Self::State, usize, i64)> {
        let (values, by) = (argument(args, 0)?, args.last().ok_or_else(mistyped)?);
        let keys = key::encode(&[self.by], std::slice::from_ref(by), None, by.len())?;
        Ok(move |best: &mut Self::State, row, _| self.offer(best, keys.get(row), || Value::at(values, row)))
    }

    fn combine(&self, best: &mut Self::State, later: &Self::State) {
        later.iter().for_each(|(key, value)| self.offer(best, key, || value.clone()));
    }

    fn finish(&self, best: &Self::State) -> Result<Value> {
        Ok(best.as_ref().map_or(Value::Null, |(_, value)| value.clone()))
    }

    fn heap(best: &Self::State) -> usize {
        best.as_ref().map_or(0, |(key, value)| key.len() + heap_of(value))
    }
}
