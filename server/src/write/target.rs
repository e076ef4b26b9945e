//! A table or base stream as a statement writes to it. Every row that comes or goes passes through it.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, new_null_array};
use arrow::datatypes::TimestampMicrosecondType;
use freshet_plan::eval::Evaluator;
use freshet_plan::{self as plan, ColumnId, Expr};
use freshet_storage::{Durability, NewestTime, RowId};
use freshet_types::text::describe_row;
use freshet_types::{Context, Error, Micros, Oid, Result, Severity, Type, batch_of, error};
use hashbrown::HashSet;

use super::Integrity;
use super::keys::{Keys, duplicate_key, reader_of};
use super::link::Link;
use crate::caller::Caller;
use crate::transaction::SessionTransaction;
use freshet_catalog::{self as catalog, Catalog, Object, Relation};

/// A `timestamp` has no zone, and local time is at most this far ahead of UTC.
const FARTHEST_ZONE: Micros = 14 * 3600 * 1_000_000;

/// A column's precision may round `now()` by up to this much.
const ROUNDING: Micros = 1_000_000;

pub(super) struct Unique {
    pub index: Oid,
    keys: Vec<Evaluator>,
    types: Vec<Type>,
}

/// Batches given to it have the relation's columns, in order.
pub struct Target {
    pub id: Oid,
    pub relation: Arc<Object>,
    catalog: Arc<Catalog>,
    context: Context,
    types: Vec<Type>,
    /// Each with the place of its column.
    generated: Vec<(usize, Evaluator)>,
    /// Each fails if a column's value is not one of its domain.
    domains: Vec<Evaluator>,
    checks: Vec<Evaluator>,
    /// The foreign keys by which it refers, and by which it is referred to.
    parents: Vec<Link>,
    pub(super) children: Vec<Link>,
    pub(super) uniques: Vec<Unique>,
    /// The slots to which the statement gives `now()`.
    stamped: Vec<usize>,
    durability: Durability,
    has_warned: bool,
    /// The row of the last batch that broke a constraint.
    pub culprit: Option<usize>,
}

impl Target {
    pub fn new(catalog: &Arc<Catalog>, id: Oid, stamped: &[usize], context: &Context) -> Result<Self> {
        let relation = catalog.relation(id)?;
        if let Ok(caller) = Caller::of(context) {
            let mut written = caller.written.lock();
            if !written.contains(&id) {
                written.push(id);
            }
        }
        let by_slot = |column: &catalog::Column| plan::Column { id: ColumnId(column.slot as u32), ty: column.ty.ty };
        let row: Vec<_> = relation.columns.iter().map(by_slot).collect();
        let compile = |expr: &Expr| Evaluator::new(expr, &row, &[], context);
        let generated =
            relation.columns.iter().enumerate().filter_map(|(place, column)| Some((place, column.generated.as_ref()?)));
        let domains = relation
            .columns
            .iter()
            .filter_map(|column| Some((by_slot(column), catalog.constraints_of(column.domain?))));
        let unique = |(object, index): (&Object, &catalog::Index)| {
            let keys =
                index.formula().map_or_else(|| index.key_exprs(relation), |formula| formula.guarded_keys().collect());
            Ok(Unique {
                index: object.id,
                types: keys.iter().map(Expr::ty).collect(),
                keys: keys.iter().map(compile).collect::<Result<_>>()?,
            })
        };
        let link = |(object, _): (&Arc<Object>, _)| Link::new(catalog, object.id);
        Ok(Self {
            id,
            relation: catalog.object(id)?.clone(),
            catalog: catalog.clone(),
            context: context.clone(),
            types: relation.columns.iter().map(|column| column.ty.ty).collect(),
            generated: generated.map(|(place, own)| Ok((place, compile(&own.expr)?))).collect::<Result<_>>()?,
            domains: domains
                .map(|(column, domain)| compile(&domain.checked(&column.into())?))
                .collect::<Result<_>>()?,
            checks: relation.checks.iter().map(|check| compile(&check.condition.expr)).collect::<Result<_>>()?,
            parents: catalog.foreign_keys(id).filter_map(link).collect(),
            children: catalog.references_to(id).filter_map(link).collect(),
            uniques: catalog.indexes(id).filter(|(_, index)| index.is_unique).map(unique).collect::<Result<_>>()?,
            stamped: stamped.to_vec(),
            durability: relation.options.durability,
            has_warned: false,
            culprit: None,
        })
    }

    /// For a copy of another database's table: leaves to that database the unique index `key`, and the foreign keys among
    /// its tables. Those hold whenever it commits, though not at each step of ours. Gives whether rows need locks.
    pub fn trust(&mut self, key: Option<Oid>, is_copy: impl Fn(Oid) -> bool) -> bool {
        self.parents.retain(|link| !is_copy(link.key.parent));
        self.children.retain(|link| !is_copy(link.child()));
        if self.children.is_empty() {
            self.uniques.retain(|unique| Some(unique.index) != key);
        }
        !self.children.is_empty()
    }

    /// Whether rows are ever looked up by its keys, to check a constraint.
    pub fn has_keys_to_check(&self) -> bool {
        !self.uniques.is_empty() || !self.children.is_empty()
    }

    pub fn definition(&self) -> Result<&Relation> {
        self.catalog.relation(self.id)
    }

    pub fn integrity(&self) -> Integrity<'_> {
        Integrity { catalog: &self.catalog, context: &self.context }
    }

    /// The rows with their generated columns computed.
    pub(super) fn generate(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        if self.generated.is_empty() {
            return Ok(rows.clone());
        }
        let mut columns = rows.columns().to_vec();
        for (place, value) in &self.generated {
            columns[*place] = value.evaluate(rows)?;
        }
        batch_of(columns, rows.num_rows())
    }

    pub fn width(&self) -> usize {
        self.types.len()
    }

    /// The relation's columns, out of a batch of all its slots.
    pub(super) fn columns_of(&self, slots: &RecordBatch) -> Result<RecordBatch> {
        Ok(slots.project(&self.definition()?.columns.iter().map(|column| column.slot).collect::<Vec<_>>())?)
    }

    fn violation(&mut self, mut error: Error, rows: &RecordBatch, row: usize) -> Error {
        self.culprit = Some(row);
        error.table = Some(self.relation.name.clone());
        if reader_of(&self.catalog, self.id, &self.context).is_none() {
            return error;
        }
        error.with_detail(format!(
            "Failing row contains {}.",
            describe_row(&self.types, rows.columns(), row, &self.context)
        ))
    }

    pub(super) fn check(&mut self, rows: &RecordBatch) -> Result<()> {
        let check_domains =
            |rows: &RecordBatch| self.domains.iter().try_for_each(|domain| domain.evaluate(rows).map(drop));
        if let Err(error) = check_domains(rows) {
            let culprit = (0..rows.num_rows()).find_map(|row| Some((row, check_domains(&rows.slice(row, 1)).err()?)));
            self.culprit = culprit.as_ref().map(|found| found.0);
            return Err(culprit.map_or(error, |found| found.1));
        }
        let (relation, name) = (self.definition()?, &self.relation.name);
        let required = relation
            .columns
            .iter()
            .zip(rows.columns())
            .filter(|(column, array)| column.not_null && array.null_count() > 0);
        let nulls =
            required.filter_map(|(column, array)| Some(((0..array.len()).find(|&row| array.is_null(row))?, column)));
        if let Some((row, column)) = nulls.min_by_key(|found| found.0) {
            let mut error = error!(
                NOT_NULL_VIOLATION,
                "null value in column \"{}\" of relation \"{name}\" violates not-null constraint", column.name
            );
            error.column = Some(column.name.clone());
            return Err(self.violation(error, rows, row));
        }
        for (check, condition) in relation.checks.iter().zip(&self.checks) {
            if let Some(row) = condition.evaluate(rows)?.as_boolean().iter().position(|holds| holds == Some(false)) {
                let mut error = error!(
                    CHECK_VIOLATION,
                    "new row for relation \"{name}\" violates check constraint \"{}\"", check.name
                );
                error.constraint = Some(check.name.clone());
                return Err(self.violation(error, rows, row));
            }
        }
        Ok(())
    }

    /// The keys of each unique index.
    pub(super) fn keys(&self, rows: &RecordBatch) -> Result<Vec<Keys>> {
        let keys = |unique: &Unique| {
            Keys::new(
                unique.index,
                &unique.types,
                unique.keys.iter().map(|key| key.evaluate(rows)).collect::<Result<_>>()?,
            )
        };
        self.uniques.iter().map(keys).collect()
    }

    /// Checks and stores new rows, and gives them as they are stored.
    pub async fn add(&mut self, work: &mut SessionTransaction, rows: &RecordBatch) -> Result<RecordBatch> {
        let rows = self.generate(rows)?;
        self.store(work, &rows, None).await.map(|()| rows)
    }

    /// Deletes rows that the transaction has claimed.
    pub async fn remove(&self, work: &mut SessionTransaction, ids: &[RowId], rows: &RecordBatch) -> Result<()> {
        self.vacate(work, ids, rows, None).await
    }

    /// Whether a foreign key refers to its rows.
    pub fn has_children(&self) -> bool {
        !self.children.is_empty()
    }

    /// Updates rows that the transaction has claimed, and gives them as they are stored.
    pub async fn replace(
        &mut self,
        work: &mut SessionTransaction,
        ids: &[RowId],
        old: &RecordBatch,
        new: &RecordBatch,
    ) -> Result<RecordBatch> {
        let new = self.generate(new)?;
        self.vacate(work, ids, old, Some(&new)).await?;
        self.store(work, &new, Some(old)).await.map(|()| new)
    }

    /// Deletes claimed rows, which the caller will store again as `new` if it gives those.
    pub(super) async fn vacate(
        &self,
        work: &mut SessionTransaction,
        ids: &[RowId],
        old: &RecordBatch,
        new: Option<&RecordBatch>,
    ) -> Result<()> {
        work.transaction.delete(self.id, ids, self.durability)?;
        for link in &self.children {
            link.release(work, old, new).await?;
        }
        Ok(())
    }

    /// `old` has the rows that these take the place of.
    async fn store(
        &mut self,
        work: &mut SessionTransaction,
        rows: &RecordBatch,
        old: Option<&RecordBatch>,
    ) -> Result<()> {
        if rows.num_rows() == 0 {
            return Ok(());
        }
        self.check(rows)?;
        let referred = |link: &Link| link.checked_keys(&link.slots_of(rows)?, &self.context);
        let referred = self.parents.iter().map(referred).collect::<Result<Vec<_>>>()?;
        let keys = self.keys(rows)?;
        self.lock(work, &keys, rows.num_rows(), None).await?;
        self.check_unique(work, &keys, rows)?;
        let relation = self.definition()?;
        let mut slots: Vec<Option<ArrayRef>> = vec![None; relation.slots.len()];
        relation
            .columns
            .iter()
            .zip(rows.columns())
            .for_each(|(column, array)| slots[column.slot] = Some(array.clone()));
        let dropped = |ty: &Type| new_null_array(&ty.arrow(), rows.num_rows());
        let slots = slots.into_iter().zip(&relation.slots).map(|(array, ty)| array.unwrap_or_else(|| dropped(ty)));
        work.transaction.insert(self.id, slots.collect(), rows.num_rows(), self.durability)?;
        for (link, keys) in self.parents.iter().zip(&referred) {
            let before = old.map(|old| link.keys_of_slots(&link.slots_of(old)?, &self.context)).transpose()?;
            link.refer(work, keys, before.as_ref()).await?;
        }
        self.note_times(work, rows)
    }

    fn check_unique(&mut self, work: &SessionTransaction, keys: &[Keys], rows: &RecordBatch) -> Result<()> {
        if keys.is_empty() {
            return Ok(());
        }
        let (view, mut holders) = (work.latest(self.id)?, Vec::new());
        for keys in keys {
            let mut seen = HashSet::with_capacity(if rows.num_rows() > 1 { rows.num_rows() } else { 0 });
            view.prefetch(keys.index, keys.iter().map(|(_, key)| key))?;
            for (row, key) in keys.iter() {
                view.holders(keys.index, key, &mut holders)?;
                if !holders.is_empty() || (rows.num_rows() > 1 && !seen.insert(key)) {
                    self.culprit = Some(row);
                    let message = format!(
                        "duplicate key value violates unique constraint \"{}\"",
                        self.catalog.name_of(keys.index)
                    );
                    return Err(duplicate_key(&self.catalog, keys.index, &keys.columns, row, &self.context, message));
                }
            }
        }
        Ok(())
    }

    /// Records the newest time of each timestamp column, and warns of times too far ahead to move a watermark.
    fn note_times(&mut self, work: &mut SessionTransaction, rows: &RecordBatch) -> Result<()> {
        let (relation, mut warning) = (self.definition()?, None);
        for (column, array) in
            relation.columns.iter().zip(rows.columns()).filter(|(column, _)| column.ty.ty.is_timestamp())
        {
            let times = array.as_primitive::<TimestampMicrosecondType>();
            let zone = if column.ty.ty == Type::TIMESTAMP { FARTHEST_ZONE } else { 0 };
            let limit = freshet_types::time::now().saturating_add(relation.options.max_future).saturating_add(zone);
            let mut newest = arrow::compute::max(times);
            if newest.is_some_and(|newest| newest > limit) {
                newest = times.iter().flatten().filter(|&time| time <= limit).max();
                warning = warning.or(Some(&column.name).filter(|_| self.is_windowed(work)));
            }
            if let Some(time) = newest {
                let now = self.context.now;
                let stamp = if column.ty.ty == Type::TIMESTAMP { self.context.zone.to_local(now) } else { now };
                let is_now =
                    time == stamp || (self.stamped.contains(&column.slot) && time.abs_diff(stamp) <= ROUNDING as u64);
                let stamp_offset = is_now.then_some(stamp - now);
                work.transaction.saw_time(self.id, NewestTime { slot: column.slot, time, stamp_offset });
            }
        }
        if let (Some(column), false) = (warning, self.has_warned) {
            let name = &self.relation.name;
            let warning =
                error!(WARNING, "a time in column \"{column}\" of \"{name}\" is further ahead than max_future allows");
            work.backend
                .notices
                .push(Severity::Warning, warning.with_detail("The row is kept, but does not move any watermark."));
            self.has_warned = true;
        }
        Ok(())
    }

    /// Whether a window may be following the relation. In a table, a due date or an expiry is rightly in the future.
    fn is_windowed(&self, work: &SessionTransaction) -> bool {
        let world = work.database.sequencer.world();
        let is_stream = self.definition().is_ok_and(|relation| relation.kind == catalog::RelationKind::Stream);
        is_stream
            || world.clocked().any(|id| world.derivations.get(&id).is_some_and(|found| found.inputs.contains(&self.id)))
    }
}

pub(super) fn concurrent_update() -> Error {
    error!(SERIALIZATION_FAILURE, "could not serialize access due to concurrent update")
}
