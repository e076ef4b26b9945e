//! A copy as one transaction writes to it. Nobody else does, so its rows need locks only for foreign keys made here.

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::{concat_batches, take_record_batch};
use freshet_catalog::{Catalog, FollowedTable};
use freshet_storage::{Keys, Part, RowId, as_ids};
use freshet_txn::{RowScan, View};
use freshet_types::text::describe_row;
use freshet_types::{BATCH_BYTES, BATCH_ROWS, Context, Error, Field, Oid, Result, Type, bail, batch_of, row};
use hashbrown::HashMap;

use crate::connector::run::{Run, is_data_error};
use crate::session::Session;
use crate::transaction::SessionTransaction;
use crate::write::{Defaults, Target, enter_as_worker};

pub(super) struct Table {
    pub target: Target,
    pub defaults: Defaults,
    /// For each published column: its slot here, and its name and type here.
    pub slots: Vec<usize>,
    pub fields: Vec<Field>,
    /// The slots of all its columns, which may be more.
    pub own_slots: Vec<usize>,
    /// Whether it may lack rows that the upstream has.
    pub is_partial: bool,
    pub is_partitioned: bool,
    /// The sets of published columns that are unique upstream.
    keys: [Vec<usize>; 2],
    needs_locks: bool,
}

/// Stored rows, with all their columns.
pub(super) struct Found {
    pub ids: Vec<RowId>,
    pub rows: Option<RecordBatch>,
    /// For each row that was asked for, its place among those.
    pub places: Vec<Option<usize>>,
}

/// The primary key here, if it is the upstream's.
fn shared_key(catalog: &Catalog, followed: &FollowedTable) -> Option<Oid> {
    let (relation, published) = (catalog.relation(followed.relation).ok()?, &followed.published);
    let (object, index) = catalog.indexes(followed.relation).find(|(_, index)| index.is_primary)?;
    let is_in_index = |name: &String| {
        let theirs = published.columns.iter().find(|column| column.name == *name);
        relation
            .column(name)
            .zip(theirs)
            .is_some_and(|(own, theirs)| own.ty == theirs.ty && index.slots.contains(&own.slot))
    };
    (!published.key.is_empty() && published.key.iter().all(is_in_index)).then_some(object.id)
}

impl Table {
    /// `all` are the subscription's tables.
    pub async fn open(
        run: &Run,
        session: &mut Session,
        followed: &FollowedTable,
        all: &[FollowedTable],
    ) -> Result<Self> {
        let id = followed.relation;
        enter_as_worker(session.work(), id, false).await?;
        let caller = session.caller()?;
        let (catalog, context) = (&caller.catalog, caller.context(Some(session.work().transaction.start())));
        let relation = catalog.relation(id)?;
        let columns = followed.published.columns.iter().map(|column| relation.column(&column.name));
        let columns: Vec<_> = columns.collect::<Option<_>>().ok_or_else(|| Error::internal("a copy lacks a column"))?;
        let slots: Vec<_> = columns.iter().map(|column| column.slot).collect();
        let mut target = Target::new(catalog, id, &Defaults::stamped(relation, &slots), &context)?;
        let needs_locks =
            target.trust(shared_key(catalog, followed), |other| all.iter().any(|table| table.relation == other));
        Ok(Self {
            defaults: Defaults::new(catalog, relation, &slots, &context)?,
            fields: columns.iter().map(|column| Field::new(&column.name, column.ty)).collect(),
            own_slots: relation.columns.iter().map(|column| column.slot).collect(),
            is_partial: run.skips()
                || relation.options.retention.is_some()
                || relation.options.retention_rows.is_some(),
            is_partitioned: followed.published.is_partitioned,
            keys: [&followed.published.key, &followed.published.identity]
                .map(|names| (0..columns.len()).filter(|at| names.contains(&columns[*at].name)).collect()),
            target,
            slots,
            needs_locks,
        })
    }

    pub fn name(&self) -> &str {
        &self.target.relation.name
    }

    /// `rows` have all the copy's columns.
    pub async fn add(&mut self, run: &Run, work: &mut SessionTransaction, rows: &RecordBatch) -> Result<()> {
        let parts = rows.num_rows().div_ceil(BATCH_ROWS).max(rows.get_array_memory_size() / (4 * BATCH_BYTES));
        if parts <= 1 {
            return self.add_batch(run, work, rows).await;
        }
        // Each is a copy, so that its block keeps no other's rows in memory.
        for part in Vec::from_iter(0..rows.num_rows() as u32).chunks(rows.num_rows().div_ceil(parts).max(1)) {
            self.add_batch(run, work, &take_record_batch(rows, &UInt32Array::from(part.to_vec()))?).await?;
        }
        Ok(())
    }

    async fn add_batch(&mut self, run: &Run, work: &mut SessionTransaction, rows: &RecordBatch) -> Result<()> {
        // A failed write leaves nothing behind, so a failing range is halved until the culprit stands alone.
        let mut ranges = vec![(0, rows.num_rows())];
        while let Some((first, len)) = ranges.pop() {
            match self.target.add(work, &rows.slice(first, len)).await {
                Ok(_) => {}
                Err(error) if len > 1 && is_data_error(&error) => {
                    ranges.extend([(first + len / 2, len - len / 2), (first, len / 2)])
                }
                Err(error) if len == 0 => return Err(error),
                Err(error) => {
                    let types: Vec<Type> =
                        self.target.definition()?.columns.iter().map(|column| column.ty.ty).collect();
                    let row = describe_row(&types, rows.columns(), first, &Context::default());
                    run.skip(error, &format!("row {row} of table \"{}\"", self.name()))?;
                }
            }
        }
        Ok(())
    }

    pub async fn remove(&self, work: &mut SessionTransaction, ids: &[RowId], rows: &RecordBatch) -> Result<()> {
        if self.target.definition()?.append_only && !ids.is_empty() {
            bail!(WRONG_OBJECT_TYPE, "cannot follow an UPDATE or DELETE in \"{}\", which is APPEND ONLY", self.name());
        }
        if self.needs_locks {
            self.target.claim(work, ids, rows).await?;
        }
        self.target.remove(work, ids, rows).await
    }

    /// What reads all its columns, and then the id.
    pub fn parts(&self) -> Vec<Part> {
        self.own_slots.iter().copied().map(Part::Slot).chain([Part::Offset]).collect()
    }

    /// Takes the ids off rows that were read by [`parts`](Self::parts).
    pub fn split(rows: &RecordBatch) -> Result<(Vec<RowId>, RecordBatch)> {
        let (ids, columns) = rows.columns().split_last().ok_or_else(|| Error::internal("no ids"))?;
        Ok((as_ids(ids).values().iter().map(|id| *id as RowId).collect(), batch_of(columns.to_vec(), rows.num_rows())?))
    }

    /// Where these published columns are among all its columns.
    pub fn places(&self, columns: impl Iterator<Item = usize>) -> Vec<usize> {
        columns.map(|at| self.own_slots.partition_point(|slot| *slot < self.slots[at])).collect()
    }

    pub async fn truncate(&self, work: &mut SessionTransaction) -> Result<()> {
        if self.target.definition()?.append_only {
            return work.transaction.forget_all(self.target.id);
        }
        for rows in work.latest(self.target.id)?.scan(self.parts()) {
            work.backend.interrupt.check()?;
            let (ids, rows) = Self::split(&rows?)?;
            self.remove(work, &ids, &rows).await?;
        }
        Ok(())
    }

    /// An index on some of these published `columns`, with its keys for `wanted`, which has those.
    fn keys(&self, view: &View, columns: &[usize], wanted: &RecordBatch) -> Result<Option<(Oid, Keys)>> {
        let given =
            |slot: &usize| columns.iter().position(|at| self.slots[*at] == *slot).map(|at| wanted.column(at).clone());
        for index in view.layout().indexes.iter().filter(|index| index.spec.formula.is_none()) {
            if let Some(values) = index.spec.slots.iter().map(given).collect::<Option<Vec<_>>>() {
                return Ok(Some((index.id(), index.keys(&values, wanted.num_rows())?)));
            }
        }
        Ok(None)
    }

    /// At least the stored rows that have the values of one of `wanted` in these published `columns`.
    fn candidates(&self, view: &View, columns: &[usize], wanted: &RecordBatch, parts: Vec<Part>) -> Result<RowScan> {
        match self.keys(view, columns, wanted)? {
            Some((index, keys)) => view.lookup(index, (0..wanted.num_rows()).map(|row| keys.get(row)), parts),
            None => Ok(view.scan(parts)),
        }
    }

    /// Makes it quicker to [`find`](Self::find) these later.
    pub fn prefetch(&self, work: &SessionTransaction, columns: &[usize], wanted: &RecordBatch) -> Result<()> {
        let view = work.latest(self.target.id)?;
        let Some((index, keys)) = self.keys(&view, columns, wanted)? else { return Ok(()) };
        view.prefetch(index, (0..wanted.num_rows()).map(|row| keys.get(row)))
    }

    /// What reads these published columns.
    fn parts_of(&self, columns: &[usize]) -> Vec<Part> {
        columns.iter().map(|at| Part::Slot(self.slots[*at])).collect()
    }

    /// Whether replacing a row takes the values of the old one, whatever the change gives.
    pub fn needs_old_rows(&self) -> bool {
        self.needs_locks || self.target.has_children() || self.own_slots.len() > self.slots.len()
    }

    /// Whether rows that agree in these published columns are alike. Partitions may have keys of their own, and a key may
    /// have a column that is not published.
    pub fn is_told_apart_by(&self, columns: &[usize]) -> bool {
        columns.len() == self.slots.len()
            || self.keys.iter().any(|key| !key.is_empty() && key.iter().all(|at| columns.contains(at)))
    }

    /// How many stored rows have each of the values of `wanted`, as `row::encode` gives those.
    pub fn count(
        &self,
        work: &SessionTransaction,
        columns: &[usize],
        wanted: &RecordBatch,
    ) -> Result<HashMap<Vec<u8>, usize>> {
        let mut counts: HashMap<_, _> =
            row::encode(wanted.columns(), wanted.num_rows()).iter().map(|key| (key.to_vec(), 0)).collect();
        for rows in self.candidates(&work.latest(self.target.id)?, columns, wanted, self.parts_of(columns))? {
            let rows = rows?;
            for key in row::encode(rows.columns(), rows.num_rows()).iter() {
                if let Some(count) = counts.get_mut(key) {
                    *count += 1;
                }
            }
        }
        Ok(counts)
    }

    /// For each of `wanted`, which has these published `columns`, another stored row that has the very same values.
    /// Unless `is_whole`, only those columns of it are read.
    pub fn find(
        &self,
        work: &SessionTransaction,
        columns: &[usize],
        wanted: &RecordBatch,
        is_whole: bool,
    ) -> Result<Found> {
        let mut found = Found { ids: Vec::new(), rows: None, places: vec![None; wanted.num_rows()] };
        if wanted.num_rows() == 0 {
            return Ok(found);
        }
        let (view, keys) = (work.latest(self.target.id)?, row::encode(wanted.columns(), wanted.num_rows()));
        let mut missing = HashMap::<&[u8], smallvec::SmallVec<[usize; 1]>>::with_capacity(keys.len());
        for (row, key) in keys.iter().enumerate() {
            missing.entry(key).or_default().push(row);
        }
        let (parts, places) = match is_whole {
            true => (self.parts(), self.places(columns.iter().copied())),
            false => ([self.parts_of(columns), vec![Part::Offset]].concat(), (0..columns.len()).collect()),
        };
        let mut batches = Vec::new();
        for rows in self.candidates(&view, columns, wanted, parts)? {
            let (ids, rows) = Self::split(&work.backend.interrupt.check().and(rows)?)?;
            let mut matches = Vec::new();
            for (row, key) in row::encode(rows.project(&places)?.columns(), rows.num_rows()).iter().enumerate() {
                if let Some(asked) = missing.get_mut(key).and_then(|rows| rows.pop()) {
                    found.places[asked] = Some(found.ids.len());
                    found.ids.push(ids[row]);
                    matches.push(row as u32);
                }
            }
            batches.push(if matches.len() == rows.num_rows() {
                rows
            } else {
                take_record_batch(&rows, &UInt32Array::from(matches))?
            });
            if found.ids.len() == wanted.num_rows() {
                break;
            }
        }
        found.rows = batches.first().map(|first| concat_batches(&first.schema(), &batches)).transpose()?;
        Ok(found)
    }

    /// Checks the foreign keys that were made here. An update has come as a deletion and an insertion.
    pub async fn settle(&self, work: &mut SessionTransaction) -> Result<()> {
        self.target.integrity().settle(work, true).await
    }
}
