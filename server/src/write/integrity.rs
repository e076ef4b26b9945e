//! Carries out what foreign keys ask for once a statement, or a transaction, has made all its own changes.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use freshet_catalog::{Catalog, ReferenceAction, Relation};
use freshet_plan::Expr;
use freshet_plan::eval::Evaluator;
use freshet_storage::{Part, RowId, Span, as_ids};
use freshet_txn::{RowScan, View};
use freshet_types::{Context, Error, Oid, Result, batch_of, key};
use hashbrown::HashMap;

use super::Target;
use super::link::{Link, converted, taken};
use super::target::concurrent_update;
use crate::duties::{Cause, Duty};
use crate::transaction::SessionTransaction;

#[derive(Clone, Copy)]
pub struct Integrity<'a> {
    pub catalog: &'a Arc<Catalog>,
    pub context: &'a Context,
}

impl Integrity<'_> {
    /// At the end of a statement. `spares_restored` takes a key that was deleted and added again for one that has stayed.
    pub async fn settle(self, work: &mut SessionTransaction, spares_restored: bool) -> Result<()> {
        while let Some(duty) = work.duties.due.pop_front() {
            let Some(link) = Link::new(self.catalog, duty.foreign_key) else { continue };
            let action = match duty.cause {
                Cause::Added | Cause::Gone => ReferenceAction::NoAction,
                Cause::Deleted => link.key.rules.on_delete,
                Cause::Changed(_) => link.key.rules.on_update,
            };
            if action == ReferenceAction::NoAction && work.duties.is_deferred(duty.foreign_key, link.key.rules.timing) {
                work.duties.deferred.push(duty);
            } else {
                self.carry_out(work, &link, &duty, action, spares_restored).await?;
            }
        }
        Ok(())
    }

    /// Checks what has been deferred for the foreign keys that `is_due`. It is all checked again at the commit.
    pub async fn check_deferred(self, work: &mut SessionTransaction, is_due: impl Fn(Oid) -> bool) -> Result<()> {
        for duty in work.duties.deferred.clone().iter().filter(|duty| is_due(duty.foreign_key)) {
            if let Some(link) = Link::new(self.catalog, duty.foreign_key) {
                self.carry_out(work, &link, duty, ReferenceAction::NoAction, true).await?;
            }
        }
        Ok(())
    }

    /// Checks every row of the child. Nobody else is writing to either table.
    pub fn validate(self, work: &SessionTransaction, foreign_key: Oid) -> Result<()> {
        let link = Link::new(self.catalog, foreign_key).ok_or_else(|| Error::internal("a foreign key is not one"))?;
        for rows in work.latest(link.child())?.scan(link.key.slots.iter().copied().map(Part::Slot).collect()) {
            let keys = link.checked_keys(self.context.interrupt.check().and(rows)?.columns(), self.context)?;
            if let Some(&row) = link.missing(work, keys.iter())?.first() {
                return Err(link.orphan(&Cause::Added, &keys.columns, row, self.context));
            }
        }
        Ok(())
    }

    async fn carry_out(
        self,
        work: &mut SessionTransaction,
        link: &Link,
        duty: &Duty,
        action: ReferenceAction,
        spares_restored: bool,
    ) -> Result<()> {
        let keys = link.keys(duty.keys.clone())?;
        let rows = match spares_restored || action == ReferenceAction::NoAction {
            true => link.missing(work, keys.iter())?,
            false => keys.iter().map(|key| key.0).collect(),
        };
        if rows.is_empty() {
            return Ok(());
        }
        let wanted: HashMap<_, _> = rows.iter().filter_map(|&row| Some((keys.get(row)?, row))).collect();
        let (mut child, sought) =
            (Target::new(self.catalog, link.child(), &[], self.context)?, taken(&duty.keys, rows.into_iter())?);
        let (first_new_row, mut is_stale) = (work.latest(child.id)?.next_own_id(), true);
        // A row that another transaction has changed meanwhile is found again in its new form.
        while std::mem::take(&mut is_stale) {
            for found in self.candidates(link, &work.latest(child.id)?, &sought)? {
                let found = self.context.interrupt.check().and(found)?;
                let (ids, rows) =
                    (as_ids(found.column(0)).values(), batch_of(found.columns()[1..].to_vec(), found.num_rows())?);
                let referred = link.keys_of_slots(&link.slots_of(&rows)?, self.context)?;
                let matching = referred.iter().filter(|(row, _)| (ids[*row] as RowId) < first_new_row);
                let (places, parents): (Vec<_>, Vec<_>) =
                    matching.filter_map(|(row, key)| Some((row, *wanted.get(key)?))).unzip();
                let ids: Vec<_> = places.iter().map(|&row| ids[row] as RowId).collect();
                let rows = batch_of(taken(rows.columns(), places.into_iter())?, ids.len())?;
                if ids.is_empty() {
                    continue;
                } else if !child.claim(work, &ids, &rows).await? {
                    is_stale = true;
                } else if matches!(duty.cause, Cause::Added) && has_seen_parent(work, link, keys.get(parents[0]))? {
                    return Err(concurrent_update());
                } else if !action.writes() {
                    return Err(link.orphan(&duty.cause, &duty.keys, parents[0], self.context));
                } else if !is_in_snapshot(work, child.id, &ids)? {
                    return Err(concurrent_update());
                } else if let (ReferenceAction::Cascade, Cause::Deleted) = (action, &duty.cause) {
                    child.remove(work, &ids, &rows).await?;
                } else {
                    child.replace(work, &ids, &rows, &self.changed(link, duty, action, &rows, &parents)?).await?;
                }
            }
        }
        // The default may be the very key that has gone.
        let sets_default = action == ReferenceAction::SetDefault;
        work.duties.due.extend(sets_default.then(|| Duty {
            foreign_key: duty.foreign_key,
            keys: sought,
            cause: Cause::Gone,
        }));
        Ok(())
    }

    /// At least the child's rows that have one of `keys`: the id, then each column.
    fn candidates(self, link: &Link, view: &View, keys: &[ArrayRef]) -> Result<RowScan> {
        let (child, slots) = (self.catalog.relation(link.child())?, &link.key.slots);
        let parts: Vec<_> =
            [Part::Offset].into_iter().chain(child.columns.iter().map(|column| Part::Slot(column.slot))).collect();
        let place = |slot: &usize| slots.iter().position(|own| own == slot);
        let leading = |index: &Arc<freshet_storage::Index>| {
            (index.id(), index.spec.slots.iter().map_while(place).collect::<Vec<_>>())
        };
        let plain = view.layout().indexes.iter().filter(|index| index.spec.formula.is_none());
        let Some((index, places)) = plain.map(leading).filter(|own| !own.1.is_empty()).max_by_key(|own| own.1.len())
        else {
            return Ok(view.scan(parts));
        };
        let types: Vec<_> = places.iter().map(|&place| child.slots[slots[place]]).collect();
        let convert = |(&place, &to): (&usize, _)| converted(&keys[place], link.types[place], to, self.context);
        let columns = places.iter().zip(&types).map(convert).collect::<Result<Vec<_>>>()?;
        let prefixes = key::encode(&types, &columns, None, keys[0].len())?;
        let spans = prefixes.iter().map(|prefix| Span::between(prefix.to_vec(), prefix));
        Ok(view.lookup_spans(index, spans, usize::MAX, parts.clone())?.unwrap_or_else(|| view.scan(parts)))
    }

    /// What `action` makes of the child's `rows`. `parents` has the place of each one's key in `duty`.
    fn changed(
        self,
        link: &Link,
        duty: &Duty,
        action: ReferenceAction,
        rows: &RecordBatch,
        parents: &[usize],
    ) -> Result<RecordBatch> {
        let (child, mut columns): (&Relation, _) = (self.catalog.relation(link.child())?, rows.columns().to_vec());
        let is_kept = |slot| {
            matches!(duty.cause, Cause::Deleted) && !link.key.cleared.is_empty() && !link.key.cleared.contains(slot)
        };
        for (column, values) in child.columns.iter().zip(&mut columns).filter(|(column, _)| !is_kept(&column.slot)) {
            let Some(place) = link.key.slots.iter().position(|slot| *slot == column.slot) else { continue };
            *values = if let (ReferenceAction::Cascade, Cause::Changed(new)) = (action, &duty.cause) {
                let new = taken(&new[place..=place], parents.iter().copied())?;
                freshet_functions::cast(&new[0], link.types[place], column.ty, false, self.context)?
            } else {
                let default = self.catalog.default_of(column).filter(|_| action == ReferenceAction::SetDefault);
                let value = default.map_or(Expr::null(column.ty.ty), |default| default.expr.clone());
                Evaluator::new(&value, &[], &[], self.context)?.evaluate(rows)?
            };
        }
        batch_of(columns, rows.num_rows())
    }
}

/// A transaction with one snapshot may change only rows that it sees.
fn is_in_snapshot(work: &SessionTransaction, relation: Oid, ids: &[RowId]) -> Result<bool> {
    let Some(snapshot) = &work.snapshot else { return Ok(true) };
    let view = work.transaction.view(snapshot, relation)?;
    ids.iter().try_fold(true, |so_far, &id| Ok(so_far && view.contains(id)?))
}

/// Whether a transaction with one snapshot still sees a key that another has removed since.
fn has_seen_parent(work: &SessionTransaction, link: &Link, key: Option<&[u8]>) -> Result<bool> {
    let (Some(snapshot), Some(key)) = (&work.snapshot, key) else { return Ok(false) };
    let view = work.transaction.view(snapshot, link.key.parent)?;
    Ok(view.layout().index(link.key.index).is_some() && view.has_key(link.key.index, key)? == Some(true))
}
