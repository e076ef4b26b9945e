//! Rows that fail in a query.
//!
//! A failing row goes no further, and is counted here with its weight. Its retraction fails in the same way and takes
//! the count back, so the collection is empty exactly when the plain SELECT would succeed.

use std::ops::{Bound, Range};

use arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use freshet_planner::eval::Evaluator;
use freshet_types::state::{Direction, Space, Table};
use freshet_types::{Delta, Error, Result, Type};

use crate::operator::Step;
use crate::state::{Stored, caches, damaged};

pub struct Failures {
    /// Keyed by the error, a zero and the row's text.
    rows: Table,
    count: Stored<u64>,
}

caches!(Failures: rows, count);

impl Failures {
    pub fn new(space: &Space) -> Result<Self> {
        Ok(Self { rows: Table::new(space.child(0)), count: Stored::open(space.child(1))? })
    }

    pub fn encode(error: &Error) -> Result<Vec<u8>> {
        serde_json::to_vec(error).map_err(Error::internal)
    }

    pub fn add(&mut self, error: &[u8], row: &str, weight: i64) -> Result<()> {
        let count = self.rows.add(&[], &[error, &[0], row.as_bytes()].concat(), weight, &[])?;
        *self.count = self.count.saturating_add_signed(weight - count.min(0));
        Ok(())
    }

    pub fn count(&self) -> u64 {
        *self.count
    }

    pub fn list(&mut self, limit: usize) -> Result<Vec<(Error, String, i64)>> {
        let mut found = Vec::new();
        if limit > 0 && *self.count > 0 {
            self.rows.scan(&[], Bound::Unbounded, Direction::Forward, |key, value| {
                let zero = key.iter().position(|&byte| byte == 0).ok_or_else(damaged)?;
                let error = serde_json::from_slice(&key[..zero]).map_err(|_| damaged())?;
                found.push((error, String::from_utf8_lossy(&key[zero + 1..]).into_owned(), Table::counted(value)?.0));
                Ok(found.len() < limit)
            })?;
        }
        Ok(found)
    }
}

/// Tries `items`, then halves of whatever fails because of its data. Gives the parts in order; a failure is one item.
pub fn bisect<T>(
    items: Range<usize>,
    mut attempt: impl FnMut(Range<usize>) -> Result<T>,
) -> Result<Vec<(Range<usize>, Result<T>)>> {
    let (mut parts, mut untried) = (Vec::new(), vec![items]);
    while let Some(part) = untried.pop() {
        match attempt(part.clone()) {
            Err(error) if !error.state.is_caused_by_data() => return Err(error),
            Err(_) if part.len() > 1 => {
                let middle = part.start + part.len() / 2;
                untried.extend([middle..part.end, part.start..middle]);
            }
            outcome => parts.push((part, outcome)),
        }
    }
    Ok(parts)
}

/// Records the rows of `delta` on which `attempt` fails, and marks the others.
pub fn sift<T>(
    step: &mut Step<'_>,
    types: &[Type],
    delta: &Delta,
    attempt: impl Fn(&RecordBatch) -> Result<T>,
) -> Result<BooleanArray> {
    let mut is_good = vec![true; delta.len()];
    for (rows, outcome) in bisect(0..delta.len(), |rows| attempt(&delta.batch.slice(rows.start, rows.len())).map(drop))?
    {
        if let Err(error) = outcome {
            is_good[rows.start] = false;
            step.fail(&error, types, delta, rows.start)?;
        }
    }
    Ok(is_good.into())
}

/// The rows of `delta` on which `attempt` succeeds, and what it gives for them. `None` if there are none.
pub fn survivors<T>(
    step: &mut Step<'_>,
    types: &[Type],
    delta: Delta,
    attempt: impl Fn(&RecordBatch) -> Result<T>,
) -> Result<Option<(Delta, T)>> {
    match attempt(&delta.batch) {
        Err(error) if error.state.is_caused_by_data() => {
            let good = delta.filter(&sift(step, types, &delta, &attempt)?)?;
            if good.is_empty() { Ok(None) } else { attempt(&good.batch).map(|result| Some((good, result))) }
        }
        outcome => Ok(Some((delta, outcome?))),
    }
}

pub fn evaluate_all(evaluators: &[Evaluator], batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
    evaluators.iter().map(|evaluator| evaluator.evaluate(batch)).collect()
}

/// Whether each row passes `condition`. One that fails is recorded, and does not.
pub fn test(step: &mut Step<'_>, types: &[Type], delta: &Delta, condition: &Evaluator) -> Result<BooleanArray> {
    match condition.test(&delta.batch) {
        Err(error) if error.state.is_caused_by_data() => {
            let is_good = sift(step, types, delta, |batch| condition.test(batch))?;
            if is_good.true_count() == 0 {
                return Ok(is_good);
            }
            let passes = condition.test(&delta.filter(&is_good)?.batch)?;
            let mut passes = passes.iter();
            Ok(is_good.values().iter().map(|good| Some(good && passes.next() == Some(Some(true)))).collect())
        }
        outcome => outcome,
    }
}
