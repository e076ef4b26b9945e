//! Applies a subscription's changes to its target, in one transaction with its new position.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array};
use freshet_storage::{Intake, Op, Part, RowId, as_ids};
use freshet_txn::{Key, Mode};
use freshet_types::{Delta, Error, Micros, Result, Type, bail, batch_of, error, key};

use super::{definition, registers};
use crate::backend::Backend;
use crate::caller::Caller;
use crate::database::Database;
use crate::transaction::SessionTransaction;
use crate::write::{Defaults, Target};
use freshet_catalog::{Object, OnError, Privilege};

pub(super) struct Applier {
    work: SessionTransaction,
    object: Arc<Object>,
    target: Target,
    defaults: Defaults,
    /// The slot that each of the query's columns fills.
    slots: Vec<usize>,
    skips_errors: bool,
    /// Whether the owner may delete from the target, which matters only once there is a retraction.
    may_delete: Result<()>,
    /// The position that the changes follow.
    start: Option<i64>,
    applied: u64,
    skipped: (u64, Option<Error>),
}

impl Applier {
    /// `columns` is how many the query has.
    pub async fn begin(
        database: &Arc<Database>,
        backend: &Arc<Backend>,
        object: &Arc<Object>,
        columns: usize,
        start: Option<i64>,
    ) -> Result<Self> {
        let subscription = definition(object)?;
        let into = subscription.target.as_ref().ok_or_else(|| Error::internal("a subscription has no target"))?;
        let mut work = SessionTransaction::begin(database, backend);
        let catalog = crate::write::enter_as_worker(&mut work, into.relation, subscription.is_pinned()).await?;
        catalog.check_not_followed(into.relation)?;
        catalog.check_subscription(object.owner, object)?;
        catalog.check_privilege(object.owner, into.relation, Privilege::Insert)?;
        let (relation, name) = (catalog.relation(into.relation)?, catalog.name_of(into.relation));
        let slots = into
            .slots
            .get(..columns)
            .ok_or_else(|| {
                error!(DATATYPE_MISMATCH, "the query has more columns than \"{name}\"").with_hint(
                    "If the publisher's stream has gained one, subscribe again FROM OFFSET and name the columns.",
                )
            })?
            .to_vec();
        let context =
            Caller::new(database, backend, database.sequencer.world(), catalog.clone(), work.transaction.id())
                .context(Some(work.transaction.start()));
        Ok(Self {
            target: Target::new(&catalog, into.relation, &Defaults::stamped(relation, &slots), &context)?,
            defaults: Defaults::new(&catalog, relation, &slots, &context)?,
            skips_errors: subscription.options.on_error == OnError::Skip,
            may_delete: catalog.check_privilege(object.owner, into.relation, Privilege::Delete),
            object: object.clone(),
            applied: 0,
            skipped: (0, None),
            work,
            slots,
            start,
        })
    }

    /// The types of the columns that the query fills.
    pub fn types(&self) -> Result<Vec<freshet_types::ColumnType>> {
        let relation = self.target.definition()?;
        let types =
            self.slots.iter().map(|&slot| relation.column_at(slot).map(|column| column.ty)).collect::<Option<_>>();
        types.ok_or_else(|| error!(UNDEFINED_COLUMN, "a column of \"{}\" has been dropped", self.target.relation.name))
    }

    /// Counts a change that cannot be applied, if the subscription skips those and the change is to blame.
    pub fn skip(&mut self, error: Error) -> Result<()> {
        let is_own_fault = error.state.is_caused_by_data()
            || ["23", "42809"].iter().any(|class| error.state.as_str().starts_with(class));
        if !self.skips_errors || !is_own_fault {
            return Err(error);
        }
        self.skipped = (self.skipped.0 + 1, Some(error));
        Ok(())
    }

    /// `convert` gives some rows of `delta` the target's types.
    pub async fn apply(&mut self, delta: &Delta, convert: impl Fn(RecordBatch) -> Result<RecordBatch>) -> Result<()> {
        let regrouped = self.regroup(delta, &convert)?;
        let (delta, mut first) = (regrouped.as_ref().unwrap_or(delta), 0);
        while first < delta.len() {
            let is_insertion = delta.weight(first) > 0;
            let len = (first..delta.len()).take_while(|&row| (delta.weight(row) > 0) == is_insertion).count();
            // A failed write leaves nothing behind, so a failing range is halved until the culprit stands alone.
            let mut ranges = vec![(first, len)];
            while let Some((first, len)) = ranges.pop() {
                let outcome = match convert(delta.batch.slice(first, len)) {
                    Ok(rows) if is_insertion => self.insert(&rows).await,
                    Ok(rows) => self.delete(&rows).await,
                    Err(error) => Err(error),
                };
                match outcome {
                    Ok(()) => self.applied += len as u64,
                    Err(_) if self.skips_errors && len > 1 => {
                        ranges.extend([(first + len / 2, len - len / 2), (first, len / 2)])
                    }
                    Err(error) => self.skip(error)?,
                }
            }
            first += len;
        }
        Ok(())
    }

    /// The same changes in three runs, if each run of retractions would scan the target: retractions of older rows,
    /// insertions, and retractions of those. With no index but on serial numbers and the like, no key can tell the difference.
    fn regroup(&self, delta: &Delta, convert: impl Fn(RecordBatch) -> Result<RecordBatch>) -> Result<Option<Delta>> {
        if !(1..delta.len()).any(|row| delta.weight(row - 1) > 0 && delta.weight(row) < 0) {
            return Ok(None);
        }
        let view = self.work.latest(self.target.id)?;
        let relation = self.target.definition()?;
        let is_drawn = |slot: &usize| {
            let default = relation.column_at(*slot).and_then(|column| column.default.as_ref());
            !self.slots.contains(slot) && default.is_some_and(|default| default.expr.is_volatile())
        };
        if !view.layout().indexes.iter().flat_map(|index| &index.spec.slots).all(is_drawn) {
            return Ok(None);
        }
        let Ok(rows) = convert(delta.batch.clone()) else { return Ok(None) };
        let types: Vec<Type> = self.types()?.iter().map(|ty| ty.ty).collect();
        let keys = key::encode(&types, rows.columns(), None, rows.num_rows())?;
        let (mut inserted, mut runs) = (HashMap::<&[u8], usize>::new(), [Vec::new(), Vec::new(), Vec::new()]);
        for row in 0..delta.len() {
            let copies = inserted.entry(keys.get(row)).or_default();
            let run = match (delta.weight(row) > 0, *copies) {
                (true, _) => 1,
                (false, 0) => 0,
                (false, _) => 2,
            };
            *copies = if run == 1 { *copies + 1 } else { copies.saturating_sub(1) };
            runs[run].push(row as u32);
        }
        delta.take(&UInt32Array::from(runs.concat())).map(Some)
    }

    async fn insert(&mut self, rows: &RecordBatch) -> Result<()> {
        let rows = self.defaults.complete(rows, &[])?;
        self.target.add(&mut self.work, &rows).await.map(drop)
    }

    /// Deletes, for each of `rows`, one stored row that is equal to it in the query's columns, if there is one.
    async fn delete(&mut self, rows: &RecordBatch) -> Result<()> {
        let relation = self.target.definition()?;
        if relation.append_only {
            bail!(WRONG_OBJECT_TYPE, "cannot delete from \"{}\", which is APPEND ONLY", self.target.relation.name);
        }
        self.may_delete.clone()?;
        let types: Vec<Type> = self.types()?.iter().map(|ty| ty.ty).collect();
        let stored = relation.columns.iter().map(|column| Part::Slot(column.slot));
        let parts: Vec<_> = self.slots.iter().copied().map(Part::Slot).chain([Part::Offset]).chain(stored).collect();
        let keys = key::encode(&types, rows.columns(), None, rows.num_rows())?;
        let mut wanted = HashMap::<&[u8], usize>::new();
        keys.iter().for_each(|key| *wanted.entry(key).or_default() += 1);
        let (mut found, mut left) = (Vec::new(), rows.num_rows());
        for candidates in self.candidates(rows, parts)? {
            let candidates = candidates?;
            let (ids, width) = (as_ids(candidates.column(types.len())), types.len());
            let keys = key::encode(&types, &candidates.columns()[..width], None, ids.len())?;
            let mut take = |key: &[u8]| wanted.get_mut(key).filter(|left| **left > 0).map(|left| *left -= 1).is_some();
            let matches =
                arrow::compute::filter_record_batch(&candidates, &keys.iter().map(|key| Some(take(key))).collect())?;
            let ids: Vec<_> = as_ids(matches.column(width)).values().iter().map(|&id| id as RowId).collect();
            let stored = batch_of(matches.columns()[width + 1..].to_vec(), ids.len())?;
            if !self.target.claim(&mut self.work, &ids, &stored).await? {
                bail!(
                    SERIALIZATION_FAILURE,
                    "a row of \"{}\" was changed while it was being deleted",
                    self.target.relation.name
                );
            }
            left -= ids.len();
            found.push((ids, stored));
            if left == 0 {
                break;
            }
        }
        for (ids, stored) in found {
            self.target.remove(&mut self.work, &ids, &stored).await?;
        }
        Ok(())
    }

    /// At least the stored rows that equal one of `rows`: through an index on the query's columns, or else all.
    fn candidates(&self, rows: &RecordBatch, parts: Vec<Part>) -> Result<freshet_txn::RowScan> {
        let view = self.work.latest(self.target.id)?;
        let column =
            |slot: &usize| self.slots.iter().position(|filled| filled == slot).map(|at| rows.column(at).clone());
        for index in view.layout().indexes.iter().filter(|index| index.spec.formula.is_none()) {
            if let Some(columns) = index.spec.slots.iter().map(column).collect::<Option<Vec<_>>>() {
                let keys = index.keys(&columns, rows.num_rows())?;
                return view.lookup(index.id(), (0..rows.num_rows()).map(|row| keys.get(row)), parts);
            }
        }
        Ok(view.scan(parts))
    }

    /// Has the commit hold the target's watermarks, or let them go, as a source's backlog does those of its stream.
    pub fn set_behind(&mut self, is_behind: bool) {
        let intake = is_behind.then(|| Intake { partitions: Vec::new(), is_behind });
        self.work.transaction.push(self.target.id, Op::Intake(self.object.id, intake));
    }

    /// Commits with these counters. `committed_at` is when the source committed the last of the changes.
    pub async fn commit(mut self, counters: [Option<i64>; 3], committed_at: Option<Micros>) -> Result<()> {
        // An update comes as a retraction and an insertion.
        self.target.integrity().settle(&mut self.work, true).await?;
        self.target.integrity().check_deferred(&mut self.work, |_| true).await?;
        let (id, database) = (self.object.id, self.work.database.clone());
        self.work.lock(&[Key::object(id)], Mode::Shared, "subscription").await?;
        let (world, catalog) = database.now()?;
        if catalog.get(id) != Some(&self.object) || world.registers.get(&id).copied() != self.start {
            bail!(OBJECT_NOT_IN_PREREQUISITE_STATE, "subscription \"{}\" has been changed", self.object.name);
        }
        for (register, value) in
            registers(id).into_iter().zip(counters).filter(|(id, value)| world.registers.get(id).copied() != *value)
        {
            self.work.transaction.push(register, Op::Register(value));
        }
        self.work.transaction.commit()?;
        self.work.backend.notices.take();
        database.consumers.update(id, |state| {
            state.error = None;
            state.count(self.applied, committed_at);
            state.failed += self.skipped.0;
            state.last_error = self.skipped.1.map(|error| error.message.clone()).or(state.last_error.take());
        });
        Ok(())
    }
}
