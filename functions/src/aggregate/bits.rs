//! `bit_and`, `bit_or` and `bit_xor`.

use arrow::array::ArrayRef;
use freshet_types::{Result, Value};

use super::Kind;
use super::fold::{Fold, Removal, integers};
use super::saved::saved_fields;

pub(super) struct Bits {
    pub kind: Kind,
}

impl Fold for Bits {
    /// The count of rows, and their bits.
    type State = (i64, i64);

    fn removal(&self) -> Removal {
        Removal::Combine
    }

    fn adder(&self, args: &[ArrayRef]) -> Result<impl Fn(&mut Self::State, usize, i64)> {
        let values = integers(args)?;
        Ok(move |state: &mut Self::State, row: usize, weight: i64| {
            let cancels = self.kind == Kind::BitXor && weight % 2 == 0;
            self.combine(state, &(weight, if cancels { 0 } else { values[row] }));
        })
    }

    fn combine(&self, (count, bits): &mut Self::State, later: &Self::State) {
        *bits = match self.kind {
            Kind::BitXor => *bits ^ later.1,
            Kind::BitAnd if *count != 0 && later.0 != 0 => *bits & later.1,
            _ => *bits | later.1,
        };
        *count += later.0;
    }

    fn finish(&self, &(count, bits): &Self::State) -> Result<Value> {
        Ok(if count == 0 { Value::Null } else { Value::Int(bits) })
    }
}

/// `bit_and` or `bit_or` of rows that can be retracted.
pub(super) struct BitCounts {
    pub is_and: bool,
}

/// A bit is set in as many rows as are negative, plus its `excess`. So small values take little room, whatever their sign.
#[derive(Clone, Default)]
pub(super) struct Tally {
    rows: i64,
    negative: i64,
    excess: Vec<i64>,
}

saved_fields!(Tally { rows, negative, excess });

impl Tally {
    fn widen(&mut self, width: usize) {
        self.excess.reserve_exact(width.saturating_sub(self.excess.len()));
        self.excess.resize(width.max(self.excess.len()), 0);
    }
}

impl Fold for BitCounts {
    type State = Tally;

    fn adder(&self, args: &[ArrayRef]) -> Result<impl Fn(&mut Tally, usize, i64)> {
        let values = integers(args)?;
        Ok(move |tally: &mut Tally, row: usize, weight: i64| {
            let (unlike_sign, step) = if values[row] < 0 { (!values[row], -weight) } else { (values[row], weight) };
            tally.widen((i64::BITS - unlike_sign.leading_zeros()) as usize);
            tally.excess.iter_mut().enumerate().for_each(|(bit, count)| *count += step * (unlike_sign >> bit & 1));
            tally.rows += weight;
            tally.negative += weight * i64::from(values[row] < 0);
        })
    }

    fn combine(&self, tally: &mut Tally, later: &Tally) {
        tally.widen(later.excess.len());
        tally.excess.iter_mut().zip(&later.excess).for_each(|(count, more)| *count += more);
        tally.rows += later.rows;
        tally.negative += later.negative;
    }

    fn finish(&self, Tally { rows, negative, excess }: &Tally) -> Result<Value> {
        let bit = |count: i64| i64::from(if self.is_and { count == *rows } else { count > 0 });
        let bits = excess.iter().rev().fold(-bit(*negative), |bits, excess| bits << 1 | bit(negative + excess));
        Ok(if *rows == 0 { Value::Null } else { Value::Int(bits) })
    }

    fn heap(tally: &Tally) -> usize {
        tally.excess.capacity() * size_of::<i64>()
    }
}
