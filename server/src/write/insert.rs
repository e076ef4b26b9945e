//! INSERT.

use freshet_planner::bound::Insert;
use freshet_pull::Output;
use freshet_types::Result;

use super::conflict::Conflicts;
use super::{Inputs, Outcome, Tally, Target};
use crate::transaction::SessionTransaction;

pub async fn insert(
    work: &mut SessionTransaction,
    mut target: Target,
    insert: &Insert,
    mut source: Output,
    inputs: Inputs<'_>,
) -> Result<Outcome> {
    let mut tally = Tally::new(work, insert.returning.as_ref(), inputs)?;
    let mut conflicts =
        insert.on_conflict.as_ref().map(|clause| Conflicts::new(work, &target, clause, inputs)).transpose()?;
    while let Some(given) = source.next().await? {
        let (mut first, mut most) = (0, given.num_rows());
        while let count @ 1.. = most.min(given.num_rows() - first) {
            let (mut rows, mut taken) = (given.slice(first, count), count);
            if let Some(conflicts) = &mut conflicts {
                inputs.context.interrupt.check()?;
                (rows, taken) = conflicts.resolve(work, &mut target, rows).await?;
            }
            tally.add(&target.add(work, &rows).await?).await?;
            // Rows that are not taken have been prepared for nothing.
            (first, most) = (first + taken, 2 * taken);
        }
    }
    Ok(tally.outcome)
}
