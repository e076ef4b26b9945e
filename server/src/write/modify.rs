//! UPDATE and DELETE.
//!
//! The statement's query finds the rows in its snapshot, and each is then locked. If one has been replaced meanwhile,
//! under READ COMMITTED the statement is undone and run again on a newer snapshot, keeping its locks.

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use freshet_planner::bound::Returning;
use freshet_pull::Output;
use freshet_storage::{RowId, as_ids};
use freshet_types::{Result, batch_of};
use hashbrown::HashSet;

use super::{Inputs, Outcome, Tally, Target};
use crate::transaction::SessionTransaction;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Modification {
    Update,
    Delete,
}

/// `None` asks for another run. `follows_steps` if other parts of the statement may have changed the same rows.
pub async fn modify(
    work: &mut SessionTransaction,
    mut target: Target,
    kind: Modification,
    returning: Option<&Returning>,
    mut source: Output,
    inputs: Inputs<'_>,
    follows_steps: bool,
) -> Result<Option<Outcome>> {
    let (mut tally, width) = (Tally::new(work, returning, inputs)?, target.width());
    let (mut start, mut is_stale) = (None, false);
    let mut next = source.next().await?;
    while let Some(found) = next {
        next = source.next().await?;
        let found = if follows_steps || start.is_some() || found.num_rows() > 1 {
            unseen(work, &target, found)?
        } else {
            found
        };
        let ids: Vec<_> = as_ids(found.column(0)).values().iter().map(|&id| id as RowId).collect();
        let columns = |range: std::ops::Range<usize>| batch_of(found.columns()[range].to_vec(), ids.len());
        // A run that is bound to be repeated still locks the rest, so that the next finds less in its way.
        let old = columns(1..1 + width)?;
        let is_latest = match kind {
            Modification::Update => target.claim(work, &ids, &old).await?,
            _ => target.claim_to_remove(work, &ids, &old).await?,
        };
        is_stale |= !is_latest;
        if is_stale {
            continue;
        }
        if next.is_some() {
            start.get_or_insert_with(|| work.transaction.savepoint());
        }
        let returned = if kind == Modification::Update {
            let new = target.replace(work, &ids, &old, &columns(1 + width..1 + 2 * width)?).await?;
            batch_of([new.columns(), &found.columns()[1 + 2 * width..]].concat(), ids.len())?
        } else {
            target.remove(work, &ids, &old).await?;
            columns(1..found.num_columns())?
        };
        tally.add(&returned).await?;
    }
    if let (true, Some(start)) = (is_stale, start) {
        work.transaction.undo_to(&start)?;
    }
    Ok((!is_stale).then_some(tally.outcome))
}

/// Leaves out the rows that a join has found before.
fn unseen(work: &SessionTransaction, target: &Target, found: RecordBatch) -> Result<RecordBatch> {
    let (view, ids) = (work.latest(target.id)?, as_ids(found.column(0)).values());
    let (is_ascending, mut seen) = (ids.is_sorted_by(|a, b| a < b), HashSet::new());
    let is_unseen = |&id: &i64| {
        let is_deleted = view.has_deleted(id as RowId)?;
        Ok(Some(!is_deleted && (is_ascending || seen.insert(id))))
    };
    Ok(filter_record_batch(&found, &ids.iter().map(is_unseen).collect::<Result<BooleanArray>>()?)?)
}
