//! What a pull query reads: each of its relations at one commit.

use std::sync::Arc;

use arrow::array::{Int64Array, RecordBatch};
use freshet_plan::{Scan, ScanColumn};
use freshet_pull::{Batches, Tables};
use freshet_storage::Part;
use freshet_txn::{RowScan, Transaction, View, World};
use freshet_types::{Error, Micros, Oid, Result, Type, Value, bail, batch_of};

use crate::caller::Caller;
use crate::system;
use freshet_catalog::FIRST_USER_OID;
use freshet_engine::{check_health, lineage, parts, with_proc_time};

pub struct Snapshot {
    caller: Arc<Caller>,
    now: Micros,
    views: Vec<(Oid, View)>,
}

/// A stream that a transaction replaces gets its new rows only at the commit, as does all that derives from it.
pub(super) fn check_not_replaced(transaction: &Transaction, world: &World, relations: &[Oid]) -> Result<()> {
    if relations.iter().flat_map(|&id| lineage(world, id)).any(|id| transaction.replaces(id)) {
        return Err(
            Error::unsupported("reading a stream that this transaction has replaced").with_hint("Commit first.")
        );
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

    fn rows(&self, scan: &Scan, keys: Option<Vec<Vec<Value>>>) -> Result<RowScan> {
        let Some((_, view)) = self.views.iter().find(|(id, _)| *id == scan.relation) else {
            return Ok(Box::new(std::iter::once(self.system_rows(scan))));
        };
        let index = scan.lookup.as_ref().and_then(|lookup| view.layout().index(lookup.index));
        let (Some(index), Some(keys)) = (index, keys) else { return Ok(view.scan(parts(scan))) };
        let column = |(at, ty): (usize, &Type)| {
            Value::array_of(*ty, &keys.iter().map(|key| key[at].clone()).collect::<Vec<_>>())
        };
        let encoded =
            index.keys(&index.types().iter().enumerate().map(column).collect::<Result<Vec<_>>>()?, keys.len())?;
        view.lookup(index.id(), (0..keys.len()).map(|row| encoded.get(row)), parts(scan))
    }
}

impl Tables for Snapshot {
    fn scan(&self, scan: &Scan, keys: Option<Vec<Vec<Value>>>) -> Result<Box<dyn Batches>> {
        let columns = scan.columns.iter().map(|(_, column)| *column).collect();
        Ok(Box::new(Scanning { rows: self.rows(scan, keys)?, columns, now: self.now }))
    }
}

struct Scanning {
    rows: RowScan,
    columns: Vec<ScanColumn>,
    now: Micros,
}

impl Batches for Scanning {
    fn next(&mut self) -> Result<Option<RecordBatch>> {
        self.rows.next().map(|batch| with_proc_time(&self.columns, batch?, self.now)).transpose()
    }
}
