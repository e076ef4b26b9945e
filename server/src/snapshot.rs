//! What a pull query reads: each of its relations at one commit.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use arrow::array::{Int64Array, RecordBatch};
use freshet_functions::ids_at;
use freshet_plan::{IndexRange, Query, Scan, ScanColumn};
use freshet_pull::{Batches, Narrowing, Output, Tables};
use freshet_storage::{Part, Stamp};
use freshet_txn::{RowScan, Transaction, View, World};
use freshet_types::{Context, Error, Micros, Oid, Result, Type, Value, bail, batch_of};

use crate::by_index;
use crate::caller::Caller;
use crate::system;
use freshet_catalog::FIRST_USER_OID;
use freshet_engine::{check_health, lineage, part, parts, with_proc_time};

#[derive(Clone)]
pub struct Snapshot {
    caller: Arc<Caller>,
    now: Micros,
    views: Vec<(Oid, View)>,
}

/// A stream that a transaction replaces gets its new rows only at the commit, as does all that derives from it.
pub fn check_not_replaced(transaction: &Transaction, world: &World, relations: &[Oid]) -> Result<()> {
    if relations.iter().flat_map(|&id| lineage(world, id)).any(|id| transaction.replaces(id)) {
        return Err(
            Error::unsupported("reading a stream that this transaction has replaced").with_hint("Commit first.")
        );
    }
    Ok(())
}

/// Changes are read as they have been committed, and so have no column that the reader's own transaction has added or retyped.
pub fn check_columns_committed(world: &World, query: &freshet_plan::Query) -> Result<()> {
    for scan in query.rel.scans() {
        let is_stored = |(column, source): &(freshet_plan::Column, _)| match (world.version(scan.relation), *source) {
            (Some(version), freshet_plan::ScanColumn::Slot(slot)) => {
                version.layout.slots.get(slot).is_some_and(|stored| stored.ty == column.ty)
            }
            _ => true,
        };
        if !scan.columns.iter().all(is_stored) {
            return Err(Error::unsupported("following a column that has been changed but not yet committed"));
        }
    }
    Ok(())
}

impl Snapshot {
    /// Waits for the derived streams among `relations` to reach `world`.
    pub async fn take(
        caller: &Arc<Caller>,
        world: &World,
        transaction: &mut Transaction,
        relations: &[Oid],
    ) -> Result<Arc<Self>> {
        let mut views = Vec::with_capacity(relations.len());
        let is_sequence = |id: Oid| caller.catalog.get(id).is_some_and(|object| object.sequence().is_some());
        for &id in relations.iter().filter(|&&id| id >= FIRST_USER_OID && !is_sequence(id)) {
            // An older snapshot lacks a derived stream that was made since, perhaps by this very transaction.
            let source = if world.cell(id).is_some() { world } else { &caller.world };
            let view = match source.derivations.contains_key(&id) {
                // It has no rows of the snapshot's time, and those of now would not match what it reads.
                true if world.cell(id).is_none() && !caller.backend.uncommitted.lock().contains(&id) => {
                    let name = caller.catalog.name_of(id);
                    bail!(SERIALIZATION_FAILURE, "stream \"{name}\" has been created since the transaction began");
                }
                true => {
                    check_not_replaced(transaction, source, &[id])?;
                    caller.backend.catch_up(&caller.database.engine, source, &[id]).await?;
                    check_health(source, &caller.catalog, id, caller.scope.role)?;
                    let version = source.version(id).ok_or_else(|| Error::internal("a world lacks a stream"))?;
                    if version.layout.slots.len() < caller.catalog.relation(id)?.slots.len() {
                        let name = caller.catalog.name_of(id);
                        bail!(SERIALIZATION_FAILURE, "stream \"{name}\" has been replaced since the transaction began");
                    }
                    View::of(version.clone())
                }
                false => transaction.view(world, id)?,
            };
            views.push((id, view));
        }
        Ok(Arc::new(Self { caller: caller.clone(), now: transaction.start(), views }))
    }

    /// The same, with rows of the statement's own as a relation.
    pub fn with(
        &self,
        relation: Oid,
        types: &[Type],
        rows: impl Iterator<Item = Result<RecordBatch>>,
    ) -> Result<Arc<Self>> {
        let mut version =
            self.caller.database.sequencer.storage.relation(Oid(0), types.iter().map(|&ty| ty.into()).collect());
        for batch in rows {
            let batch = batch?;
            version.append(version.layout.insertions(batch.columns().to_vec(), batch.num_rows())?, Stamp::default())?;
            version.drop_history()?;
        }
        let mut snapshot = self.clone();
        snapshot.views.push((relation, View::of(Arc::new(version))));
        Ok(Arc::new(snapshot))
    }

    pub async fn run(self: &Arc<Self>, query: &Query, parameters: &[Value], context: &Context) -> Result<Output> {
        self.caller.database.pull.run(query, parameters, context, self.clone()).await
    }

    fn system_rows(&self, scan: &Scan) -> Result<RecordBatch> {
        let parts = parts(scan);
        let slots: Vec<_> =
            parts.iter().filter_map(|part| if let Part::Slot(slot) = part { Some(*slot) } else { None }).collect();
        let rows = system::scan(scan.relation, &slots, &self.caller)?;
        let mut columns = rows.columns().to_vec();
        for (at, part) in parts.iter().enumerate() {
            match part {
                Part::Slot(_) => {}
                Part::RowId => columns.insert(at, Arc::new(Int64Array::from_iter_values(0..rows.num_rows() as i64))),
                _ => return Err(Error::unsupported("this column of a system view")),
            }
        }
        batch_of(columns, rows.num_rows())
    }

    fn view(&self, relation: Oid) -> Option<&View> {
        self.views.iter().find(|(id, _)| *id == relation).map(|(_, view)| view)
    }

    fn completed(&self, scan: &Scan, rows: RowScan) -> Batches {
        let (columns, now): (Vec<_>, _) = (scan.columns.iter().map(|(_, column)| *column).collect(), self.now);
        Box::new(rows.map(move |batch| with_proc_time(&columns, batch?, now)))
    }
}

impl Tables for Snapshot {
    fn scan(&self, scan: &Scan, narrowing: Narrowing) -> Result<Batches> {
        let Some(view) = self.view(scan.relation) else {
            return Ok(self.completed(scan, Box::new(std::iter::once(self.system_rows(scan)))));
        };
        let found = narrowing.lookup.map(|range| by_index::lookup(view, &range, parts(scan))).transpose()?.flatten();
        let rows = found.unwrap_or_else(|| {
            let stored =
                |column, range| if column == ScanColumn::RowId { ids_at(&range, view.next_id()) } else { range };
            let bounds: Vec<_> = narrowing
                .bounds
                .into_iter()
                .filter_map(|(column, range)| Some((part(column)?, stored(column, range))))
                .collect();
            view.scan_pieces(parts(scan), narrowing.pieces.unwrap_or(0..usize::MAX), &bounds)
        });
        Ok(self.completed(scan, rows))
    }

    fn size(&self, relation: Oid) -> (u64, usize) {
        self.view(relation).map_or((0, 0), |view| (view.rows(), view.pieces()))
    }

    fn walk(
        &self,
        scan: &Scan,
        range: IndexRange<Value>,
        is_backward: bool,
        wanted: usize,
        gave_up: Arc<AtomicBool>,
    ) -> Result<Batches> {
        let view = self.view(scan.relation).ok_or_else(|| Error::internal("a system view has no index"))?;
        Ok(self.completed(scan, by_index::walk(view, &range, is_backward, wanted, parts(scan), gave_up)?))
    }
}
