//! Variance, covariance and regression, from exact sums of values and of their products.
//!
//! `n * sum(x * y) - sum(x) * sum(y)` cancels badly in floating point. Here it is an integer, rounded only at the end.

use arrow::array::ArrayRef;
use arrow::datatypes::{Float64Type, i256};
use freshet_types::{Numeric, Result, Value};

use super::big::Big;
use super::exact::{DecimalTotal, Exact, FloatTotal, scale_float, split_float};
use super::fold::{Decimals, Fold, primitives};
use super::saved::saved_fields;
use super::sum::{NumericTotal, divide_decimal};
use super::{Pair, Spread};

/// About what a sum of products holds once it has outgrown its inline integer, as nearly all do.
const PRODUCT_BYTES: usize = 112;

#[inline]
fn add_product(products: &mut Exact, x: f64, y: f64, weight: i64) {
    if x.is_finite() && y.is_finite() {
        let (x, y) = (split_float(x), split_float(y));
        products.add_times(x.0 * y.0, x.1 + y.1, weight);
    }
}

/// The sum of the products of the deviations of `x` and `y` from their means, over `divisor`.
fn comoment(x: &FloatTotal, y: &FloatTotal, products: &Exact, divisor: i64) -> Result<f64> {
    if x.non_finite.sum().or(y.non_finite.sum()).is_some() {
        return Ok(f64::NAN);
    }
    let ((sum_x, x_exponent), (sum_y, y_exponent)) = (x.finite.total(), y.finite.total());
    let (products, exponent) = products.total();
    let low = exponent.min(x_exponent + y_exponent);
    let left = products.times(&Big::from(i128::from(x.count))).shifted_left((exponent - low) as u32);
    let right = sum_x.times(&sum_y).shifted_left((x_exponent + y_exponent - low) as u32);
    let (float, shift) = left.minus(&right).to_float();
    scale_float(float / (x.count as f64 * divisor as f64), low + shift)
}

#[derive(Clone, Default)]
pub(super) struct Moments {
    total: FloatTotal,
    squares: Exact,
}
saved_fields!(Moments { total, squares });

impl Moments {
    #[inline]
    fn add(&mut self, value: f64, weight: i64) {
        self.total.add(value, weight);
        add_product(&mut self.squares, value, value, weight);
    }

    fn combine(&mut self, other: &Self) {
        self.total.combine(&other.total);
        self.squares.combine(&other.squares);
    }

    fn deviations(&self, divisor: i64) -> Result<f64> {
        comoment(&self.total, &self.total, &self.squares, divisor)
    }
}

pub(super) struct FloatVariance(pub Spread);

impl Fold for FloatVariance {
    type State = Moments;

    fn adder(&self, args: &[ArrayRef]) -> Result<impl Fn(&mut Moments, usize, i64)> {
        let values = primitives::<Float64Type>(args, 0)?;
        Ok(move |moments: &mut Moments, row: usize, weight| moments.add(values[row], weight))
    }

    fn combine(&self, moments: &mut Moments, later: &Moments) {
        moments.combine(later);
    }

    fn finish(&self, moments: &Moments) -> Result<Value> {
        let divisor = moments.total.count - i64::from(self.0.is_sample);
        if divisor <= 0 {
            return Ok(Value::Null);
        }
        let variance = moments.deviations(divisor)?;
        Ok(Value::Float(if self.0.is_root { variance.sqrt() } else { variance }))
    }

    fn heap(moments: &Moments) -> usize {
        usize::from(moments.total.count > 1) * PRODUCT_BYTES
    }
}

#[derive(Clone, Default)]
pub(super) struct PairMoments {
    x: Moments,
    y: Moments,
    products: Exact,
}
saved_fields!(PairMoments { x, y, products });

pub(super) struct Regression(pub Pair);

impl Fold for Regression {
    type State = PairMoments;

    fn adder(&self, args: &[ArrayRef]) -> Result<impl Fn(&mut PairMoments, usize, i64)> {
        let (y, x) = (primitives::<Float64Type>(args, 0)?, primitives::<Float64Type>(args, 1)?);
        Ok(move |state: &mut PairMoments, row: usize, weight| {
            state.x.add(x[row], weight);
            state.y.add(y[row], weight);
            add_product(&mut state.products, x[row], y[row], weight);
        })
    }

    fn combine(&self, state: &mut PairMoments, later: &PairMoments) {
        state.x.combine(&later.x);
        state.y.combine(&later.y);
        state.products.combine(&later.products);
    }

    fn finish(&self, PairMoments { x, y, products }: &PairMoments) -> Result<Value> {
        let count = x.total.count;
        let sxy = |divisor| comoment(&x.total, &y.total, products, divisor);
        Ok(Value::Float(match self.0 {
            Pair::Count => return Ok(Value::Int(count)),
            _ if count <= i64::from(self.0 == Pair::CovarSamp) => return Ok(Value::Null),
            Pair::AvgX => x.total.quotient(count)?,
            Pair::AvgY => y.total.quotient(count)?,
            Pair::Sxx => x.deviations(1)?,
            Pair::Syy => y.deviations(1)?,
            Pair::Sxy => sxy(1)?,
            Pair::CovarPop => sxy(count)?,
            Pair::CovarSamp => sxy(count - 1)?,
            Pair::Corr | Pair::Slope | Pair::Intercept | Pair::R2 => {
                let (sxx, syy, sxy) = (x.deviations(1)?, y.deviations(1)?, sxy(1)?);
                match self.0 {
                    _ if sxx == 0.0 => return Ok(Value::Null),
                    Pair::Slope => sxy / sxx,
                    Pair::Intercept => (y.total.quotient(1)? - x.total.quotient(1)? * sxy / sxx) / count as f64,
                    Pair::R2 if syy == 0.0 => 1.0,
                    Pair::R2 => sxy * sxy / (sxx * syy),
                    _ if syy == 0.0 => return Ok(Value::Null),
                    _ => sxy / (sxx * syy).sqrt(),
                }
            }
        }))
    }

    fn heap(state: &PairMoments) -> usize {
        usize::from(state.x.total.count > 1) * 3 * PRODUCT_BYTES
    }
}

/// The variance of integers or numerics, as a numeric.
pub(super) struct DecimalVariance<D>(pub Spread, pub D);

impl<D: Decimals> Fold for DecimalVariance<D> {
    /// The values and their squares.
    type State = (NumericTotal, DecimalTotal);

    fn adder(&self, args: &[ArrayRef]) -> Result<impl Fn(&mut Self::State, usize, i64)> {
        let read = self.1.reader(args)?;
        Ok(move |(total, squares): &mut Self::State, row, weight| {
            let value = read(row);
            total.add(value, weight);
            if let Some((mantissa, scale)) = value.parts() {
                let part = squares.part(2 * i32::from(scale));
                part.count += weight;
                part.sum.add_square(mantissa, weight);
            }
        })
    }

    fn combine(&self, state: &mut Self::State, later: &Self::State) {
        state.0.combine(&later.0);
        state.1.combine(&later.1);
    }

    fn finish(&self, (total, squares): &Self::State) -> Result<Value> {
        let divisor = total.count - i64::from(self.0.is_sample);
        if divisor <= 0 {
            return Ok(Value::Null);
        }
        if total.non_finite.sum().is_some() {
            return Ok(Value::Numeric(Numeric::NAN));
        }
        let ((sum, _), (squares, scale)) = (total.finite.total(), squares.total());
        let deviations = squares.times(&Big::from(i128::from(total.count))).minus(&sum.times(&sum));
        if !deviations.is_positive() {
            return Ok(Value::Numeric(Numeric::ZERO));
        }
        let variance = divide_decimal(deviations, scale, [total.count, divisor])?;
        Ok(Value::Numeric(if self.0.is_root { square_root(variance)? } else { variance }))
    }
}

/// The root of a value that is not negative, rounded to that value's scale if it fits.
fn square_root(value: Numeric) -> Result<Numeric> {
    let Some((mantissa @ 1.., scale)) = value.parts() else { return Ok(value) };
    // Padding with more than 38 zeros would overflow. Each two that are left out cost the root one fraction digit.
    let shown = u32::from(scale) - u32::from(scale).saturating_sub(38).div_ceil(2);
    let square = i256::from_i128(mantissa) * i256::from_i128(10i128.pow(2 * shown - u32::from(scale)));
    let mut root = i256::ONE << (256 - square.leading_zeros()).div_ceil(2) as u8;
    loop {
        let better = (root + square / root) >> 1u8;
        if better >= root {
            let rounded = root.as_i128() + i128::from(square - root * root > root);
            return Big::from(rounded).into_numeric(shown, shown);
        }
        root = better;
    }
}
