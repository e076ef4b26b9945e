//! SELECT ... FOR UPDATE and FOR SHARE.

use arrow::array::{Array, BooleanArray};
use arrow::compute::filter_record_batch;
use freshet_plan::eval::{self, Evaluator};
use freshet_plan::{Expr, Query, Rel};
use freshet_planner::bound::{Lock, LockStrength, LockWait};
use freshet_pull::Output;
use freshet_storage::{RowId, as_ids};
use freshet_txn::Mode;
use freshet_types::{Error, Result, bail, batch_of};

use super::target::concurrent_update;
use super::{Inputs, Target};
use crate::spool::Spool;
use crate::transaction::SessionTransaction;

/// The query for all the rows after its first `page`.
fn beyond(query: &Query, page: i64) -> Result<Query> {
    let mut rest = query.clone();
    let mut rel = &mut rest.rel;
    while let Rel::Project { input, .. } = rel {
        rel = input;
    }
    let Rel::TopN(top) = rel else { return Err(Error::internal("a page of rows to lock has no limit")) };
    (top.limit, top.offset) = (None, Some(Expr::bigint(page)));
    Ok(rest)
}

/// The rows that were locked. `None` asks for another run, as in [`modify`](super::modify).
pub async fn select_for_update(
    work: &mut SessionTransaction,
    targets: &[Target],
    lock: &Lock,
    mut source: Output,
    inputs: Inputs<'_>,
) -> Result<Option<Spool>> {
    let count = |expr: &Option<Expr>| {
        expr.as_ref()
            .map_or(Ok(None), |expr| eval::constant(expr, inputs.parameters, inputs.context).map(|v| v.as_int()))
    };
    let (mut to_give, mut to_skip) = (count(&lock.limit)?.unwrap_or(i64::MAX), count(&lock.offset)?.unwrap_or(0));
    match (to_give, to_skip) {
        (..0, _) => bail!(INVALID_ROW_COUNT_IN_LIMIT, "LIMIT must not be negative"),
        (_, ..0) => bail!(INVALID_ROW_COUNT_IN_OFFSET, "OFFSET must not be negative"),
        _ => {}
    }
    let mut spool = Spool::new(
        &work.database.sequencer.storage,
        lock.query.columns[..lock.visible].iter().map(|column| column.ty).collect(),
    );
    let (mut page, mut seen) = (lock.page, 0);
    while to_give > 0 {
        let Some(found) = source.next().await? else {
            let Some(page) = page.take().filter(|page| seen == *page) else { break };
            source = inputs.snapshot.run(&beyond(&lock.query, page)?, inputs.parameters, inputs.context).await?;
            continue;
        };
        seen += found.num_rows() as i64;
        let (mut first, mut sides, mut referable) = (lock.visible, Vec::new(), Vec::new());
        for (target, &(_, strength)) in targets.iter().zip(&lock.targets) {
            let rows = batch_of(found.columns()[first + 1..][..target.width()].to_vec(), found.num_rows())?;
            sides.push((target, as_ids(found.column(first)), target.keys(&rows)?, strength));
            for link in target.children.iter().filter(|_| strength == LockStrength::Update) {
                link.enter(work).await?;
                referable.push((link, link.parent_keys(&rows)?));
            }
            first += 1 + target.width();
        }
        let mut is_given = vec![false; found.num_rows()];
        for (row, is_given) in is_given.iter_mut().enumerate() {
            if to_give == 0 {
                break;
            }
            let present = || {
                sides
                    .iter()
                    .filter(|side| side.1.is_valid(row))
                    .map(|(target, ids, keys, strength)| (target, ids.value(row) as RowId, keys, *strength))
            };
            // An earlier part of the statement may have changed it.
            if present().try_fold(false, |found, (target, id, ..)| {
                work.latest(target.id)?.has_deleted(id).map(|gone| found || gone)
            })? {
                continue;
            }
            let (mut exclusive, mut shared) = (Vec::new(), Vec::new());
            for (target, id, keys, strength) in present() {
                let locks = if strength == LockStrength::Share { &mut shared } else { &mut exclusive };
                target.locks(keys, row, Some(id), locks);
            }
            exclusive.extend(referable.iter().filter_map(|(link, keys)| Some(link.reference_lock(keys.get(row)?))));
            let locks = [(&exclusive[..], Mode::Exclusive), (&shared[..], Mode::Shared)];
            match lock.wait {
                LockWait::Wait => work.lock_together(&locks).await?,
                _ if work.transaction.try_lock_all(&locks, work.transaction.lock_mark()).is_none() => {}
                LockWait::SkipLocked => continue,
                LockWait::NoWait => bail!(
                    LOCK_NOT_AVAILABLE,
                    "could not obtain lock on row in relation \"{}\"",
                    targets[0].relation.name
                ),
            }
            for (target, id, ..) in present() {
                if !work.latest(target.id)?.contains(id)? {
                    return if work.snapshot.is_some() { Err(concurrent_update()) } else { Ok(None) };
                }
            }
            *is_given = to_skip == 0;
            *(if *is_given { &mut to_give } else { &mut to_skip }) -= 1;
        }
        let shown = (0..lock.visible).chain(first..found.num_columns());
        let given = filter_record_batch(&found.project(&Vec::from_iter(shown))?, &BooleanArray::from(is_given))?;
        let (mut visible, rows) = (given.columns().to_vec(), given.num_rows());
        let reads = batch_of(visible.split_off(lock.visible), rows)?;
        for (at, expr) in lock.late.iter().filter(|_| rows > 0) {
            visible[*at] =
                Evaluator::new(expr, &lock.late_reads, inputs.parameters, inputs.context)?.evaluate(&reads)?;
        }
        spool.push(batch_of(visible, rows)?)?;
    }
    Ok(Some(spool))
}
