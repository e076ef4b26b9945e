//! MERGE. Like an UPDATE, it is run again if a row that it has matched is replaced before it can be locked.

use arrow::array::{AsArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::Int32Type;
use freshet_planner::bound::MergeAction;
use freshet_pull::Output;
use freshet_storage::{RowId, as_ids};
use freshet_types::{Result, batch_of, error};
use hashbrown::HashSet;

use super::{Outcome, Target};
use crate::transaction::SessionTransaction;

/// `None` asks for another run, once what this one has written is undone.
pub async fn merge(work: &mut SessionTransaction, mut target: Target, mut source: Output) -> Result<Option<Outcome>> {
    let (width, mut count) = (target.width(), 0);
    while let Some(found) = source.next().await? {
        count += found.num_rows() as u64;
        for action in [MergeAction::Delete, MergeAction::Update, MergeAction::Insert] {
            let takes = found.column(0).as_primitive::<Int32Type>().iter().map(|own| Some(own == Some(action as i32)));
            let rows = filter_record_batch(&found, &takes.collect())?;
            let columns = |first: usize| batch_of(rows.columns()[first..][..width].to_vec(), rows.num_rows());
            let (old, new) = (columns(2)?, columns(2 + width)?);
            if rows.num_rows() == 0 {
                continue;
            } else if action == MergeAction::Insert {
                target.add(work, &new).await?;
                continue;
            }
            let ids = unaffected(work, &target, &rows)?;
            match (target.claim(work, &ids, &old).await?, action) {
                (false, _) => return Ok(None),
                (true, MergeAction::Delete) => target.remove(work, &ids, &old).await?,
                (true, _) => _ = target.replace(work, &ids, &old, &new).await?,
            }
        }
    }
    Ok(Some(Outcome { count, returning: None }))
}

/// The ids of matched rows, of which none may have been matched before.
fn unaffected(work: &SessionTransaction, target: &Target, rows: &RecordBatch) -> Result<Vec<RowId>> {
    let (view, mut seen) = (work.latest(target.id)?, HashSet::new());
    let checked = |&id: &i64| match view.has_deleted(id as RowId)? || !seen.insert(id) {
        true => Err(error!(CARDINALITY_VIOLATION, "MERGE command cannot affect row a second time")
            .with_hint("Ensure that not more than one source row matches any one target row.")),
        false => Ok(id as RowId),
    };
    as_ids(rows.column(1)).values().iter().map(checked).collect()
}
