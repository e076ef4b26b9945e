//! `bit_and`, `bit_or` and `bit_xor`.

use arrow::array::ArrayRef;
use freshet_types::{Result, Value};

use super::Kind;
use super::fold::{Fold, Removal, integers};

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

impl Fold for BitCounts {
    /// The count of rows, and how many have each bit, up to the highest that any has had.
    type State = (i64, Vec<i64>);

    fn adder(&self, args: &[ArrayRef]) -> Result<impl Fn(&mut Self::State, usize, i64)> {
        let values = integers(args)?;
        Ok(move |(rows, counts): &mut Self::State, row: usize, weight: i64| {
            let (bits, width) = (values[row], (i64::BITS - values[row].leading_zeros()) as usize);
            counts.resize(counts.len().max(width), 0);
            counts[..width].iter_mut().enumerate().for_each(|(bit, count)| *count += weight * (bits >> bit & 1));
            *rows += weight;
        })
    }

    fn combine(&self, (rows, counts): &mut Self::State, later: &Self::State) {
        counts.resize(counts.len().max(later.1.len()), 0);
        counts.iter_mut().zip(&later.1).for_each(|(count, more)| *count += more);
        *rows += later.0;
    }

    fn finish(&self, (rows, counts): &Self::State) -> Result<Value> {
        let is_set = |count: i64| if self.is_and { count == *rows } else { count > 0 };
        let bits = counts.iter().rev().fold(0, |bits, &count| bits << 1 | i64::from(is_set(count)));
        Ok(if *rows == 0 { Value::Null } else { Value::Int(bits) })
    }

    fn heap((_, counts): &Self::State) -> usize {
        counts.capacity() * size_of::<i64>()
    }
}
