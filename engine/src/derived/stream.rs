//! One derived stream: a dataflow, its feed, and the relation that its output goes into.

use std::sync::Arc;

use arrow::array::RecordBatch;
use freshet_dataflow::Dataflow;
use freshet_storage::{Index, IndexSpec, NewestTime, Op, Owner, Record, Stamp, Storage, Version};
use freshet_txn::World;
use freshet_types::{Delta, Error, Oid, Result, SqlState};
use serde::{Deserialize, Serialize};

use crate::{Feed, Moment, for_each_copy};
use freshet_catalog::Derived;
use freshet_catalog::documents;

/// What a checkpoint keeps of a derived stream besides its rows and state. The catalog may not have the stream yet.
#[derive(Serialize, Deserialize)]
pub struct Definition {
    pub derived: Derived,
    /// The index on the query's key. Without one, retracted rows are found by a hash of all their values.
    pub key_index: Option<Oid>,
    pub append_only: bool,
}

pub struct Stream {
    pub id: Oid,
    definition: Definition,
    /// `definition`, as checkpoints keep it.
    pub document: Arc<str>,
    /// `None` once the stream has failed.
    feed: Option<Feed>,
    version: Version,
    /// How often its inputs had been emptied by restarts when it last looked.
    input_resets: u64,
}

/// Whether the fault is the disk's and not the stream's, so that replay could get past it once the disk is mended.
pub(super) fn is_disk_fault(error: &Error) -> bool {
    [SqlState::DISK_FULL, SqlState::IO_ERROR, SqlState::DATA_CORRUPTED].contains(&error.state)
}

fn resets(world: &World, inputs: &[Oid]) -> u64 {
    inputs.iter().filter_map(|input| world.version(*input)).map(|version| version.extent().resets).sum()
}

impl Stream {
    /// A new stream, filled from the rows that its inputs have at `moment`.
    pub fn backfill(
        storage: &Storage,
        mut version: Version,
        definition: Definition,
        key: Option<IndexSpec>,
        moment: &Moment,
    ) -> Result<Self> {
        let id = version.layout.relation;
        let by_hash = IndexSpec { id, slots: (0..version.layout.slots.len()).collect(), is_hashed: true };
        if let Some(spec) = key.or((!definition.append_only).then_some(by_hash)) {
            version.add_index(storage.index(&version.layout, spec)?, || Ok(()))?;
        }
        let mut stream =
            Self { id, document: documents::document(&definition)?, definition, feed: None, version, input_resets: 0 };
        stream.start_over(storage, moment).inspect_err(|_| stream.discard(storage))?;
        Ok(stream)
    }

    /// The stream as a checkpoint left it at `world`.
    pub fn restore(storage: &Storage, id: Oid, document: Arc<str>, world: &World) -> Result<Self> {
        let version = world.version(id).ok_or_else(|| Error::internal("a checkpoint lacks a derived stream"))?;
        let definition: Definition = documents::parse(&document)?;
        let input_resets = resets(world, &definition.derived.plan.inputs);
        let mut stream = Self { id, definition, document, feed: None, version: Version::clone(version), input_resets };
        if stream.version.status.failure.is_none() {
            match stream.make_feed(storage.space(Owner::Dataflow(id)).reopened(), world) {
                Ok(feed) => stream.feed = Some(feed),
                // The next checkpoint would make the failure permanent.
                Err(error) if is_disk_fault(&error) => return Err(error),
                Err(error) => stream.fail(error),
            }
        }
        Ok(stream)
    }

    fn make_feed(&self, space: freshet_state::Space, world: &World) -> Result<Feed> {
        let Derived { plan, options, .. } = &self.definition.derived;
        Ok(Feed::new(
            Dataflow::new(&plan.query, *options, &plan.context()?, space.clone())?,
            space,
            &plan.inputs,
            world,
        ))
    }

    fn start_over(&mut self, storage: &Storage, moment: &Moment) -> Result<()> {
        self.feed = None;
        storage.space(Owner::Dataflow(self.id)).clear()?;
        self.input_resets = resets(moment.world, self.inputs());
        self.feed = Some(self.make_feed(storage.space(Owner::Dataflow(self.id)), moment.world)?);
        self.run(moment, |feed, out| feed.rows(moment, 0..usize::MAX, out).map(|_| true)).map(drop)
    }

    /// Deletes the dataflow and its state.
    pub fn discard(&mut self, storage: &Storage) {
        self.feed = None;
        // Start-up deletes whatever this leaves behind.
        if let Err(error) = storage.space(Owner::Dataflow(self.id)).clear() {
            tracing::warn!("could not delete the state of a derived stream: {error}");
        }
    }

    pub fn inputs(&self) -> &[Oid] {
        &self.definition.derived.plan.inputs
    }

    pub fn version(&self) -> &Version {
        &self.version
    }

    pub fn load(&self) -> (u64, u64) {
        let load =
            |feed: &Feed| (feed.cursors().iter().map(|cursor| cursor.1).sum(), feed.dataflow.cached_bytes() as u64);
        self.feed.as_ref().map(load).unwrap_or_default()
    }

    pub fn dataflow(&mut self) -> Option<&mut Dataflow> {
        self.feed.as_mut().map(|feed| &mut feed.dataflow)
    }

    pub fn apply(&mut self, storage: &Storage, op: &Op, record: &Record) -> Result<()> {
        storage.apply(&mut self.version, op, record)
    }

    /// From now on the stream's indexes outlive it in memory.
    pub fn keep(&self) {
        self.version.layout.keep_indexes();
    }

    /// Takes, one by one, the epochs that it has missed up to the moment's.
    pub fn catch_up(&mut self, moment: &Moment) -> Result<()> {
        while self.run(moment, |feed, out| feed.next_epoch(moment, out).map(|report| report.is_some()))? {}
        Ok(())
    }

    /// Takes the moment's epoch.
    pub fn step(&mut self, storage: &Storage, moment: &Moment, record: &Record) -> Result<()> {
        if resets(moment.world, self.inputs()) != self.input_resets {
            self.apply(storage, &Op::Reset, record)?;
            return self.start_over(storage, moment);
        }
        self.run(moment, |feed, out| feed.advance(moment, out).map(|_| true)).map(drop)
    }

    /// Stops the stream, with its rows as they were in `before`.
    pub fn fail_at(&mut self, before: Version, error: Error) {
        self.version = before;
        self.fail(error);
    }

    fn fail(&mut self, error: Error) {
        tracing::error!(stream = self.id.0, "a derived stream has stopped: {error}");
        self.feed = None;
        self.version.status_mut().failure = Some(error);
    }

    /// Stores what one step gives as one commit.
    fn run(
        &mut self,
        moment: &Moment,
        step: impl FnOnce(&mut Feed, &mut dyn FnMut(Delta) -> Result<()>) -> Result<bool>,
    ) -> Result<bool> {
        let Some(feed) = &mut self.feed else { return Ok(false) };
        let version = &mut self.version;
        let stamp = Stamp { commit: version.next_offset(), epoch: moment.world.epoch, time: moment.world.time };
        let finder = version.layout.index(self.definition.key_index.unwrap_or(self.id)).cloned();
        let stepped = step(feed, &mut |delta| {
            let retractions = (0..delta.len()).take_while(|&row| delta.weight(row) < 0).count();
            if retractions > 0 {
                let finder = finder.as_ref().ok_or_else(|| Error::internal("an append-only query retracted a row"))?;
                for_each_copy(delta.slice(0, retractions), |copies| retract(version, finder, &copies.batch, stamp))?;
            }
            for_each_copy(delta.slice(retractions, delta.len() - retractions), |copies| {
                version.append(version.layout.insertions(copies.batch.columns().to_vec(), copies.len())?, stamp)
            })
        })?;
        let dataflow = &mut feed.dataflow;
        let mut status = freshet_storage::Status::clone(&version.status);
        let stamped = |(slot, offset)| NewestTime { slot, time: 0, stamp_offset: Some(offset) };
        status.newest = dataflow.stamped_columns().into_iter().map(stamped).collect();
        (status.frontiers, status.watermark, status.late_rows) =
            (dataflow.frontiers(), dataflow.watermark(), dataflow.late_count());
        status.error_rows = dataflow.error_count();
        status.row_error = if status.error_rows > 0 { dataflow.errors(1)?.pop().map(|found| found.0) } else { None };
        if status != *version.status {
            version.status = Arc::new(status);
        }
        Ok(stepped)
    }
}

/// Retracts, for each of `rows`, the oldest stored row that is equal to it. Equal rows are next to each other.
fn retract(version: &mut Version, finder: &Index, rows: &RecordBatch, stamp: Stamp) -> Result<()> {
    let columns: Vec<_> = finder.spec.slots.iter().map(|&slot| rows.column(slot).clone()).collect();
    let (keys, count) = (finder.keys(&columns, rows.num_rows())?, rows.num_rows());
    let (mut ids, mut found) = (Vec::with_capacity(count), Vec::new());
    while ids.len() < count {
        let (first, key) = (ids.len(), keys.get(ids.len()));
        let copies = (first..count).take_while(|&row| keys.get(row) == key).count();
        found.clear();
        finder.newest(key, copies, &mut found)?;
        ids.extend(found.iter().map(|&id| id as i64));
        // The rest have been forgotten by retention.
        ids.resize(first + copies, -1);
    }
    version.append(version.retraction_of(ids, rows.columns().to_vec())?, stamp)
}
