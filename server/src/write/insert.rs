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
    while let Some(mut rows) = source.next().await? {
        if let Some(conflicts) = &mut conflicts {
            rows = conflicts.resolve(work, &mut target, rows).await?;
        }
        tally.add(&target.add(work, &rows).await?).await?;
    }
    Ok(tally.outcome)
}
