//! Finds the rows of a chunk on which an expression fails, and goes on with the others.

use std::ops::Range;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use freshet_plan::eval::Evaluator;
use freshet_types::{Delta, Result, Type};

use crate::operator::Step;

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
