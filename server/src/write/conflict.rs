//! ON CONFLICT: turns the rows that a statement proposes into the rows that it stores.

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch, UInt32Array};
use arrow::compute::{concat_batches, filter_record_batch, interleave, take_arrays};
use freshet_planner::bound::OnConflict;
use freshet_storage::RowId;
use freshet_txn::{Key, Mode, View};
use freshet_types::{Error, Oid, Result, batch_of, error};
use hashbrown::HashSet;

use super::computed::Computed;
use super::target::concurrent_update;
use super::{Inputs, Target};
use crate::transaction::SessionTransaction;

pub(super) struct Conflicts<'a> {
    /// The unique indexes whose conflicts it handles.
    indexes: Vec<Oid>,
    update: Option<Update<'a>>,
    /// The rows from this id on are the statement's own.
    first_new_row: RowId,
}

struct Update<'a> {
    values: Computed<'a>,
    condition: Option<Computed<'a>>,
}

fn affected_twice() -> Error {
    error!(CARDINALITY_VIOLATION, "ON CONFLICT DO UPDATE command cannot affect row a second time").with_hint(
        "Ensure that no rows proposed for insertion within the same command have duplicate constrained values.",
    )
}

impl<'a> Conflicts<'a> {
    pub fn new(work: &SessionTransaction, target: &Target, clause: &'a OnConflict, inputs: Inputs<'a>) -> Result<Self> {
        let update = clause.update.as_ref().map(|update| {
            let compile = |exprs| Computed::new(exprs, inputs);
            let values = compile(&update.values)?;
            update.condition.as_ref().map(compile).transpose().map(|condition| Update { values, condition })
        });
        Ok(Self {
            indexes: clause.indexes.clone(),
            update: update.transpose()?,
            first_new_row: work.latest(target.id)?.next_own_id(),
        })
    }

    /// DO NOTHING, on any unique index.
    pub fn ignore_all(target: &Target) -> Self {
        Self { indexes: target.uniques.iter().map(|unique| unique.index).collect(), update: None, first_new_row: 0 }
    }

    /// The rows to add for the first of `rows`, and how many those are. The rows that they replace have been deleted.
    /// DO UPDATE stops before a row that meets the same stored row as an earlier one, since it must see what that one did.
    pub async fn resolve(
        &mut self,
        work: &mut SessionTransaction,
        target: &mut Target,
        rows: RecordBatch,
    ) -> Result<(RecordBatch, usize)> {
        let (mut taken, rows) = (rows.num_rows(), target.generate(&rows)?);
        target.check(&rows)?;
        let is_shared = !work.transaction.is_alone_in(target.id);
        let rows = if is_shared && self.update.is_none() { self.unstored(work, target, rows).await? } else { rows };
        let (mut keys, before) = (target.keys(&rows)?, work.transaction.lock_mark());
        target.lock(work, &keys, rows.num_rows(), None).await?;
        keys.retain(|keys| self.indexes.contains(&keys.index));
        let view = work.latest(target.id)?;
        let snapshot = work.snapshot.as_ref().map(|world| work.transaction.view(world, target.id)).transpose()?;
        let (mut seen, mut met, mut holders) = (HashSet::new(), HashSet::new(), Vec::new());
        let (mut is_new, mut conflicts) = (Vec::with_capacity(rows.num_rows()), Vec::new());
        keys.iter().try_for_each(|keys| view.prefetch(keys.index, keys.iter().map(|(_, key)| key)))?;
        for row in 0..rows.num_rows() {
            let own_keys = || keys.iter().filter_map(|keys| Some((keys.index, keys.get(row)?)));
            holders.clear();
            for (index, key) in own_keys() {
                if holders.is_empty() {
                    view.holders(index, key, &mut holders)?;
                }
            }
            let (stored, is_repeat) = (holders.first().copied(), own_keys().any(|key| seen.contains(&key)));
            if let (Some(id), Some(snapshot)) = (stored, &snapshot)
                && !snapshot.contains(id)?
            {
                return Err(concurrent_update());
            }
            if self.update.is_some() && stored.is_some_and(|id| !met.insert(id)) {
                taken = row;
                break;
            }
            if self.update.is_some()
                && (is_repeat || stored.is_some_and(|id| View::is_own(id) && id >= self.first_new_row))
            {
                return Err(affected_twice());
            }
            is_new.push(stored.is_none() && !is_repeat);
            seen.extend(own_keys().filter(|_| stored.is_none() && !is_repeat));
            conflicts.extend(stored.map(|id| (row, id)));
        }
        let rows = rows.slice(0, is_new.len());
        let added = match &self.update {
            // Those whom it has waited for have stored these keys, so it must not keep their locks either.
            None if is_shared && !conflicts.is_empty() => {
                work.transaction.unlock_since(before);
                Box::pin(self.resolve(work, target, rows)).await?.0
            }
            Some(update) if !conflicts.is_empty() => {
                update.apply(work, target, &view, &rows, &is_new, conflicts).await?
            }
            _ => filter_record_batch(&rows, &BooleanArray::from(is_new))?,
        };
        Ok((added, taken))
    }

    /// Leaves out the rows whose keys are already stored. DO NOTHING waits for a writer of such a key but keeps no lock
    /// on it, or transactions that make sure of the same row would take turns, and deadlock over two.
    async fn unstored(&self, work: &mut SessionTransaction, target: &Target, rows: RecordBatch) -> Result<RecordBatch> {
        let mut keys = target.keys(&rows)?;
        keys.retain(|keys| self.indexes.contains(&keys.index));
        let (view, mut holders, mut found) = (work.latest(target.id)?, Vec::new(), Vec::new());
        for keys in &keys {
            view.prefetch(keys.index, keys.iter().map(|(_, key)| key))?;
            for (row, key) in keys.iter() {
                view.holders(keys.index, key, &mut holders)?;
                found.extend((!holders.is_empty()).then_some((row, keys.index, key)));
            }
        }
        if found.is_empty() {
            return Ok(rows);
        }
        let before = work.transaction.lock_mark();
        let locks: Vec<_> = found.iter().map(|&(_, index, key)| Key::value(index, key)).collect();
        work.lock(&locks, Mode::Shared, "tuple").await?;
        let (view, mut is_kept) = (work.latest(target.id)?, vec![true; rows.num_rows()]);
        let snapshot = work.snapshot.as_ref().map(|world| work.transaction.view(world, target.id)).transpose()?;
        for (row, index, key) in found {
            view.holders(index, key, &mut holders)?;
            let Some(&id) = holders.first() else { continue };
            if !snapshot.as_ref().map_or(Ok(true), |snapshot| snapshot.contains(id))? {
                return Err(concurrent_update());
            }
            is_kept[row] = false;
        }
        work.transaction.unlock_since(before);
        Ok(filter_record_batch(&rows, &BooleanArray::from(is_kept))?)
    }
}

impl Update<'_> {
    /// `conflicts` pairs proposed rows with the stored rows in their way, whose keys are locked.
    async fn apply(
        &self,
        work: &mut SessionTransaction,
        target: &Target,
        view: &View,
        rows: &RecordBatch,
        is_new: &[bool],
        mut conflicts: Vec<(usize, RowId)>,
    ) -> Result<RecordBatch> {
        let stored =
            conflicts.iter().map(|&(_, id)| target.columns_of(&view.fetch(id)?)).collect::<Result<Vec<_>>>()?;
        let stored = concat_batches(&stored[0].schema(), &stored)?;
        let ids: Vec<_> = conflicts.iter().map(|conflict| conflict.1).collect();
        // Retention takes no locks, and may have taken a row.
        if stored.num_rows() != ids.len() || !target.claim(work, &ids, &stored).await? {
            return Err(concurrent_update());
        }
        let proposed = UInt32Array::from_iter_values(conflicts.iter().map(|conflict| conflict.0 as u32));
        let mut pairs =
            batch_of([stored.columns(), &take_arrays(rows.columns(), &proposed, None)?].concat(), ids.len())?;
        if let Some(condition) = &self.condition {
            let holds: BooleanArray = condition
                .evaluate(&pairs)
                .await?
                .column(0)
                .as_boolean()
                .iter()
                .map(|holds| Some(holds == Some(true)))
                .collect();
            conflicts =
                conflicts.into_iter().zip(holds.values()).filter(|(_, holds)| *holds).map(|found| found.0).collect();
            pairs = filter_record_batch(&pairs, &holds)?;
        }
        let ids: Vec<_> = conflicts.iter().map(|conflict| conflict.1).collect();
        if ids.is_empty() {
            return Ok(filter_record_batch(rows, &BooleanArray::from(is_new.to_vec()))?);
        }
        let new = target.generate(&self.values.evaluate(&pairs).await?)?;
        target
            .vacate(work, &ids, &batch_of(pairs.columns()[..target.width()].to_vec(), ids.len())?, Some(&new))
            .await?;
        let mut updated = conflicts.iter().enumerate().peekable();
        let place = |row: usize| {
            updated
                .next_if(|(_, conflict)| conflict.0 == row)
                .map(|(at, _)| (1, at))
                .or(is_new[row].then_some((0, row)))
        };
        let places: Vec<_> = (0..rows.num_rows()).filter_map(place).collect();
        let merge = |(proposed, new): (&ArrayRef, &ArrayRef)| Ok(interleave(&[proposed, new], &places)?);
        batch_of(rows.columns().iter().zip(new.columns()).map(merge).collect::<Result<_>>()?, places.len())
    }
}
