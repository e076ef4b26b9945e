//! Makes a copy equal to a new list of rows, by deleting and adding only those that differ.
//!
//! Both sides may be larger than memory. Each row is reduced to a 128-bit hash and its number, and those are dealt by
//! hash into piles that can spill. One pair of piles at a time is matched in memory, which leaves a bit for each row.

use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray, BooleanBufferBuilder, Int64Array, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::Int64Type;
use freshet_catalog::{Object, Publisher};
use freshet_txn::View;
use freshet_types::{Result, Type, batch_of, error, row};
use hashbrown::HashMap;
use smallvec::SmallVec;
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::table::Table;
use crate::connector::run::Run;
use crate::spool::Spool;
use crate::transaction::SessionTransaction;

/// What a row of a pile takes while it is matched, with the slack of a hash table.
const BYTES_PER_ROW: u64 = 100;

/// One side's hashes, and which of its rows the other side lacks.
struct Side {
    piles: Vec<Spool>,
    is_unmatched: BooleanBufferBuilder,
    seed: u64,
}

impl Side {
    fn add(&mut self, rows: &RecordBatch) -> Result<()> {
        let mut dealt = vec![[const { Vec::new() }; 3]; self.piles.len()];
        for (number, row) in (self.is_unmatched.len()..).zip(row::encode(rows.columns(), rows.num_rows()).iter()) {
            let hash = xxh3_128_with_seed(row, self.seed);
            let pile = &mut dealt[hash as usize % self.piles.len()];
            for (column, value) in pile.iter_mut().zip([hash as i64, (hash >> 64) as i64, number as i64]) {
                column.push(value);
            }
        }
        self.is_unmatched.append_n(rows.num_rows(), true);
        for (pile, columns) in self.piles.iter_mut().zip(dealt) {
            let len = columns[0].len();
            pile.push(batch_of(columns.map(|values| Arc::new(Int64Array::from(values)) as _).to_vec(), len)?)?;
        }
        Ok(())
    }
}

fn drain(pile: &mut Spool, mut visit: impl FnMut([i64; 2], usize)) -> Result<()> {
    while let Some(batch) = pile.pop()? {
        let [low, high, numbers] = [0, 1, 2].map(|at| batch.column(at).as_primitive::<Int64Type>().values());
        (0..batch.num_rows()).for_each(|row| visit([low[row], high[row]], numbers[row] as usize));
    }
    Ok(())
}

/// Rows that retention has forgotten cannot be told from new ones, so whatever has read them would get them again.
fn check_nothing_comes_twice(work: &SessionTransaction, table: &Table) -> Result<()> {
    let ((world, catalog), id) = (work.database.now()?, table.target.id);
    let forgets =
        catalog.relation(id).is_ok_and(|own| own.options.retention.is_some() || own.options.retention_rows.is_some());
    let has_forgotten = forgets && world.version(id).is_some_and(|version| version.extent().floor > 0);
    let follows = |object: &&Arc<Object>| match object.subscription() {
        Some(subscription) => matches!(subscription.source, Publisher::Local { stream, .. } if stream == id),
        None => object.derived().is_some_and(|derived| derived.plan.inputs.contains(&id)),
    };
    match catalog.objects().find(follows).filter(|_| has_forgotten) {
        Some(reader) => Err(error!(
            OBJECT_NOT_IN_PREREQUISITE_STATE,
            "\"{}\" must be copied again, which would give \"{}\" the rows that it has forgotten a second time",
            table.name(),
            reader.name
        )
        .with_hint(
            "RESET the copy's retention to go on, and then REBUILD what derives from it WITH (keep_history = false).",
        )),
        None => Ok(()),
    }
}

pub(super) struct Difference {
    stored: View,
    old: Side,
    new: Side,
    rows: Spool,
}

impl Difference {
    /// `None` if the copy has never had a row, so that all are new.
    pub fn new(work: &SessionTransaction, table: &Table) -> Result<Option<Self>> {
        let (stored, storage) = (work.latest(table.target.id)?, &work.database.sequencer.storage);
        check_nothing_comes_twice(work, table)?;
        if stored.rows() == 0 {
            return Ok(None);
        }
        let (piles, seed) =
            ((stored.rows() * BYTES_PER_ROW).div_ceil(work.database.config.memory_limit as u64 / 16), rand::random());
        let side = || Side {
            piles: (0..piles).map(|_| Spool::new(storage, vec![Type::INT8; 3])).collect(),
            is_unmatched: BooleanBufferBuilder::new(0),
            seed,
        };
        let rows = Spool::new(storage, table.fields.iter().map(|field| field.ty.ty).collect());
        Ok(Some(Self { stored, old: side(), new: side(), rows }))
    }

    /// `rows` have the published columns.
    pub fn add(&mut self, rows: RecordBatch) -> Result<()> {
        self.new.add(&rows)?;
        self.rows.push(rows)
    }

    pub async fn apply(mut self, run: &Run, work: &mut SessionTransaction, table: &mut Table) -> Result<()> {
        let (published, interrupt) = (table.places(0..table.fields.len()), &run.backend.interrupt);
        for rows in self.stored.scan(table.parts()) {
            self.old.add(&interrupt.check().and(rows)?.project(&published)?)?;
        }
        for (old, new) in self.old.piles.iter_mut().zip(&mut self.new.piles) {
            interrupt.check()?;
            let mut stored = HashMap::<_, SmallVec<[usize; 1]>>::new();
            drain(old, |hash, number| stored.entry(hash).or_default().push(number))?;
            drain(new, |hash, number| {
                if let Some(twin) = stored.get_mut(&hash).and_then(SmallVec::pop) {
                    self.old.is_unmatched.set_bit(twin, false);
                    self.new.is_unmatched.set_bit(number, false);
                }
            })?;
        }
        let unmatched = |side: &mut Side| {
            let (bits, mut next) = (BooleanArray::from(side.is_unmatched.finish()), 0);
            move |rows: RecordBatch| {
                next += rows.num_rows();
                filter_record_batch(&rows, &bits.slice(next - rows.num_rows(), rows.num_rows()))
            }
        };
        let (mut gone, mut added) = (unmatched(&mut self.old), unmatched(&mut self.new));
        for rows in self.stored.scan(table.parts()) {
            let (ids, rows) = Table::split(&gone(interrupt.check().and(rows)?)?)?;
            table.remove(work, &ids, &rows).await?;
        }
        while let Some(rows) = self.rows.pop()? {
            interrupt.check()?;
            let rows = table.defaults.complete(&added(rows)?, &[])?;
            table.add(run, work, &rows).await?;
        }
        Ok(())
    }
}
