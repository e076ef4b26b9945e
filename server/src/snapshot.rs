//! What a pull query reads: each of its relations at one commit.

use std::sync::Arc;

use arrow::array::RecordBatch;
use freshet_planner::plan::{Scan, ScanColumn};
use freshet_planner::pull::{Batches, Tables};
use freshet_storage::Part;
use freshet_txn::{Rows, Transaction, View, World};
use freshet_types::{Error, Micros, Oid, Result, Type, Value, batch_of};

use crate::catalog::{Catalog, FIRST_USER_OID, OnError};
use crate::host::SessionHost;
use crate::system;

/// Where storage has a scan's column. `proc_time()` is the reader's to fill.
pub fn part(column: ScanColumn) -> Option<Part> {
    match column {
        ScanColumn::Slot(slot) => Some(Part::Slot(slot)),
        ScanColumn::RowId => Some(Part::RowId),
        ScanColumn::IngestTime => Some(Part::IngestTime),
        ScanColumn::Offset => Some(Part::Offset),
        ScanColumn::ProcTime => None,
    }
}

pub fn parts(scan: &Scan) -> Vec<Part> {
    scan.columns.iter().filter_map(|(_, column)| part(*column)).collect()
}

/// Completes a batch of a scan's [`parts`] with its `proc_time()` columns.
pub fn with_proc_time(scan: &[ScanColumn], batch: RecordBatch, now: Micros) -> Result<RecordBatch> {
    if batch.num_columns() == scan.len() {
        return Ok(batch);
    }
    let mut columns = batch.columns().to_vec();
    for (at, _) in scan.iter().enumerate().filter(|(_, column)| **column == ScanColumn::ProcTime) {
        columns.insert(at, Value::Int(now).to_array(Type::TIMESTAMPTZ, batch.num_rows())?);
    }
    batch_of(columns, batch.num_rows())
}

/// `relation` and all that it derives from.
pub fn lineage(world: &World, relation: Oid) -> Vec<Oid> {
    let (mut all, mut next) = (vec![relation], 0);
    while let Some(id) = all.get(next) {
        next += 1;
        for input in world.followers.get(id).into_iter().flat_map(|follower| &follower.inputs) {
            all.extend((!all.contains(input)).then_some(*input));
        }
    }
    all
}

/// Fails if a derived stream, or one that it derives from, has stopped or has failing rows that it does not skip.
/// The error quotes a row only if `role` may read all that the row comes from.
pub fn check_health(world: &World, catalog: &Catalog, relation: Oid, role: Oid) -> Result<()> {
    if !world.followers.contains_key(&relation) {
        return Ok(());
    }
    for (id, version) in lineage(world, relation).into_iter().filter_map(|id| Some((id, world.version(id)?))) {
        let name = catalog.name_of(id);
        let skips = || catalog.relation(id).is_ok_and(|relation| relation.options.on_error == OnError::Skip);
        let named = |mut error: Error| {
            let may_read = |id: &Oid| catalog.check_readable(role, *id).is_ok();
            if !world.followers.get(&id).is_some_and(|follower| follower.inputs.iter().all(may_read)) {
                error = Error::new(error.state, "a row fails")
                    .with_detail("The cause is shown to those who may read that stream's inputs.");
            }
            error.message = format!("{} in stream \"{name}\"", error.message);
            error
        };
        if let Some(failure) = &version.status.failure {
            return Err(named(failure.clone()).with_hint("The stream has stopped. The server's log says more."));
        }
        if let Some(error) = version.status.row_error.as_ref().filter(|_| !skips()) {
            let name = freshet_types::text::quote_ident(name);
            return Err(named(error.clone()).with_hint(format!(
                "freshet.errors lists the failing rows. Fix or delete them, or read without them: \
                 ALTER STREAM {name} SET (on_error = 'skip')."
            )));
        }
    }
    Ok(())
}

pub struct Snapshot {
    host: Arc<SessionHost>,
    now: Micros,
    views: Vec<(Oid, View)>,
}

impl Snapshot {
    /// Waits for the derived streams among `relations` to reach `world`.
    pub async fn take(
        host: &Arc<SessionHost>,
        world: &World,
        transaction: &mut Transaction,
        relations: &[Oid],
    ) -> Result<Arc<Self>> {
        let mut views = Vec::with_capacity(relations.len());
        for &id in relations.iter().filter(|&&id| id >= FIRST_USER_OID) {
            // An older snapshot lacks a derived stream that was made since, perhaps by this very transaction.
            let source = if world.cell(id).is_some() { world } else { &host.world };
            let view = match source.followers.contains_key(&id) {
                true => {
                    host.backend.catch_up(source, [id]).await?;
                    check_health(source, &host.catalog, id, host.scope.role)?;
                    View::of(source.version(id).cloned().ok_or_else(|| Error::internal("a world lacks a stream"))?)
                }
                false => transaction.view(world, id)?,
            };
            views.push((id, view));
        }
        Ok(Arc::new(Self { host: host.clone(), now: transaction.start(), views }))
    }

    fn rows(&self, scan: &Scan, keys: Option<Vec<Vec<Value>>>) -> Result<Rows> {
        let Some((_, view)) = self.views.iter().find(|(id, _)| *id == scan.relation) else {
            let slot = |part| {
                if let Part::Slot(slot) = part {
                    Ok(slot)
                } else {
                    Err(Error::unsupported("this column of a system view"))
                }
            };
            let slots = parts(scan).into_iter().map(slot).collect::<Result<Vec<_>>>()?;
            return Ok(Box::new(std::iter::once(system::scan(scan.relation, &slots, &self.host))));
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
    rows: Rows,
    columns: Vec<ScanColumn>,
    now: Micros,
}

impl Batches for Scanning {
    fn next(&mut self) -> Result<Option<RecordBatch>> {
        self.rows.next().map(|batch| with_proc_time(&self.columns, batch?, self.now)).transpose()
    }
}
