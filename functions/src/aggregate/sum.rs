//! Counts, sums and averages. All are invertible.

use std::marker::PhantomData;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{ArrowPrimitiveType, IntervalMonthDayNanoType};
use freshet_types::{Interval, Numeric, Result, Type, Value};

use super::big::Big;
use super::exact::{DecimalTotal, FloatTotal, NonFinite};
use super::fold::{Decimals, Fold, Numerics, argument, mistyped, primitives};
use super::saved::saved_fields;
use crate::number::{out_of_range, overflow};

pub(super) struct Count;

impl Fold for Count {
    type State = i64;

    fn adder(&self, _: &[ArrayRef]) -> Result<impl Fn(&mut i64, usize, i64)> {
        Ok(|count: &mut i64, _, weight| *count += weight)
    }

    fn combine(&self, count: &mut i64, later: &i64) {
        *count += later;
    }

    fn finish(&self, count: &i64) -> Result<Value> {
        Ok(Value::Int(*count))
    }
}

/// `bool_and` and `bool_or`, which count the false rows and the true ones.
pub(super) struct Booleans {
    pub is_and: bool,
}

impl Fold for Booleans {
    type State = (i64, i64);

    fn adder(&self, args: &[ArrayRef]) -> Result<impl Fn(&mut Self::State, usize, i64)> {
        let values = argument(args, 0)?.as_boolean_opt().ok_or_else(mistyped)?;
        Ok(|(falses, trues): &mut Self::State, row, weight| *(if values.value(row) { trues } else { falses }) += weight)
    }

    fn combine(&self, state: &mut Self::State, later: &Self::State) {
        *state = (state.0 + later.0, state.1 + later.1);
    }

    fn finish(&self, &(falses, trues): &Self::State) -> Result<Value> {
        Ok((falses + trues != 0).then_some(if self.is_and { falses == 0 } else { trues != 0 }).into())
    }
}

pub(super) struct IntegerSum<T> {
    is_average: bool,
    result: Type,
    input: PhantomData<fn(T)>,
}

impl<T> IntegerSum<T> {
    pub fn new(is_average: bool, result: Type) -> Self {
        Self { is_average, result, input: PhantomData }
    }
}

impl<T: ArrowPrimitiveType<Native: Into<i128>>> Fold for IntegerSum<T> {
    /// The count and the sum, which cannot overflow before the count does.
    type State = (i64, i128);

    fn adder(&self, args: &[ArrayRef]) -> Result<impl Fn(&mut Self::State, usize, i64)> {
        let values = primitives::<T>(args, 0)?;
        Ok(move |(count, sum): &mut Self::State, row: usize, weight: i64| {
            *count += weight;
            *sum += values[row].into() * i128::from(weight);
        })
    }

    fn combine(&self, state: &mut Self::State, later: &Self::State) {
        *state = (state.0 + later.0, state.1 + later.1);
    }

    fn finish(&self, &(count, sum): &Self::State) -> Result<Value> {
        Ok(if count == 0 {
            Value::Null
        } else if self.is_average {
            Value::Numeric(Numeric::new(sum, 0).checked_div(count.into())?)
        } else if self.result == Type::NUMERIC {
            Value::Numeric(Numeric::new(sum, 0))
        } else {
            Value::Int(sum.try_into().map_err(|_| out_of_range(Type::INT8))?)
        })
    }
}

pub(super) struct FloatSum<T> {
    is_average: bool,
    result: Type,
    input: PhantomData<fn(T)>,
}

impl<T> FloatSum<T> {
    pub fn new(is_average: bool, result: Type) -> Self {
        Self { is_average, result, input: PhantomData }
    }
}

impl<T: ArrowPrimitiveType<Native: Into<f64>>> Fold for FloatSum<T> {
    type State = FloatTotal;

    fn adder(&self, args: &[ArrayRef]) -> Result<impl Fn(&mut FloatTotal, usize, i64)> {
        let values = primitives::<T>(args, 0)?;
        Ok(move |total: &mut FloatTotal, row: usize, weight| total.add(values[row].into(), weight))
    }

    fn combine(&self, total: &mut FloatTotal, later: &FloatTotal) {
        total.combine(later);
    }

    fn finish(&self, total: &FloatTotal) -> Result<Value> {
        if total.count == 0 {
            return Ok(Value::Null);
        }
        let value = total.quotient(if self.is_average { total.count } else { 1 })?;
        if self.result == Type::FLOAT4 && value.is_finite() && (value as f32).is_infinite() {
            return Err(overflow());
        }
        Ok(Value::Float(value))
    }
}

#[derive(Clone, Default)]
pub(super) struct NumericTotal {
    pub finite: DecimalTotal,
    pub non_finite: NonFinite,
    pub count: i64,
}
saved_fields!(NumericTotal { finite, non_finite, count });

impl NumericTotal {
    #[inline]
    pub fn add(&mut self, value: Numeric, weight: i64) {
        self.count += weight;
        let Some((mantissa, scale)) = value.parts() else { return self.non_finite.add(value.to_f64(), weight) };
        let part = self.finite.part(scale.into());
        part.count += weight;
        part.sum.add_times(mantissa, 0, weight);
    }

    pub fn combine(&mut self, other: &Self) {
        self.finite.combine(&other.finite);
        self.non_finite.combine(other.non_finite);
        self.count += other.count;
    }
}

/// `dividend / 10^scale` over the product of two counts, to the scale that PostgreSQL gives a quotient: enough for 16
/// significant digits, as judged from the leading digits in base 10,000.
pub(super) fn divide_decimal(dividend: Big, scale: u32, divisors: [i64; 2]) -> Result<Numeric> {
    let (position, digit) = dividend.leading_digit(scale);
    let divisor = Big::from(i128::from(divisors[0]) * i128::from(divisors[1]));
    let (divisor_position, divisor_digit) = divisor.leading_digit(0);
    let weight = position - divisor_position - i32::from(digit <= divisor_digit);
    let shown = (16 - 4 * weight).max(scale as i32) as u32;
    let mut quotient = dividend.times_power_of_ten(shown + 1 - scale);
    for divisor in divisors {
        quotient.divide(divisor.unsigned_abs());
    }
    quotient.into_numeric(shown + 1, shown)
}

pub(super) struct NumericSum {
    pub is_average: bool,
}

impl Fold for NumericSum {
    type State = NumericTotal;

    fn adder(&self, args: &[ArrayRef]) -> Result<impl Fn(&mut NumericTotal, usize, i64)> {
        let value = Numerics.reader(args)?;
        Ok(move |total: &mut NumericTotal, row, weight| total.add(value(row), weight))
    }

    fn combine(&self, total: &mut NumericTotal, later: &NumericTotal) {
        total.combine(later);
    }

    fn finish(&self, total: &NumericTotal) -> Result<Value> {
        if total.count == 0 {
            return Ok(Value::Null);
        }
        let result = match total.non_finite.sum() {
            Some(value) => Numeric::from_f64(value),
            None if !self.is_average => total.finite.to_numeric(),
            None => total.finite.to_numeric().and_then(|sum| sum.checked_div(total.count.into())).or_else(|_| {
                let (sum, scale) = total.finite.total();
                divide_decimal(sum, scale, [total.count, 1])
            }),
        };
        result.map(Value::Numeric)
    }
}

#[derive(Clone, Default)]
pub(super) struct IntervalTotal {
    count: i64,
    months: i128,
    days: i128,
    micros: i128,
}
saved_fields!(IntervalTotal { count, months, days, micros });

pub(super) struct IntervalSum {
    pub is_average: bool,
}

impl Fold for IntervalSum {
    type State = IntervalTotal;

    fn adder(&self, args: &[ArrayRef]) -> Result<impl Fn(&mut IntervalTotal, usize, i64)> {
        let values = primitives::<IntervalMonthDayNanoType>(args, 0)?;
        Ok(move |total: &mut IntervalTotal, row: usize, weight: i64| {
            let Interval { months, days, micros } = values[row].into();
            total.count += weight;
            total.months += i128::from(months) * i128::from(weight);
            total.days += i128::from(days) * i128::from(weight);
            total.micros += i128::from(micros) * i128::from(weight);
        })
    }

    fn combine(&self, total: &mut IntervalTotal, later: &IntervalTotal) {
        total.count += later.count;
        total.months += later.months;
        total.days += later.days;
        total.micros += later.micros;
    }

    fn finish(&self, total: &IntervalTotal) -> Result<Value> {
        if total.count == 0 {
            return Ok(Value::Null);
        }
        let sum = Interval::checked(total.months, total.days, total.micros)?;
        Ok(Value::Interval(if self.is_average { sum.div_f64(total.count as f64)? } else { sum }))
    }
}
