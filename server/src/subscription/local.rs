//! Runs subscriptions from a stream of this server into a table or stream.
//!
//! Subscriptions that are pinned to one worker run as a group, which always serves the member whose next change was
//! committed first.

use std::sync::Arc;

use freshet_storage::Version;
use freshet_txn::{Interest, World};
use freshet_types::{Delta, Epoch, Error, Micros, Offset, Oid, Result};
use tokio::time::Instant;

use super::apply::Applier;
use super::worker::{Retry, backend_for};
use super::{AT_SNAPSHOT, definition};
use crate::backend::Backend;
use crate::database::Database;
use crate::push::DEFAULT_THROTTLE;
use freshet_catalog::Object;
use freshet_engine::{Replay, resume_offset};
use freshet_engine::{check_health, lineage, pause_over};

/// A transaction takes about this many batches of changes, so that catching up does not pay a sync for each.
const BATCHES_PER_COMMIT: u64 = 8;

struct Member {
    object: Arc<Object>,
    backend: Arc<Backend>,
    replay: Replay,
    columns: usize,
    retry: Retry,
    /// How far changes have been counted towards a batch, how many there were, and when the first was seen.
    batch: (Offset, u64, Option<Instant>),
}

pub(super) async fn run(database: Arc<Database>, objects: Vec<Arc<Object>>) {
    let mut members = Vec::new();
    for object in objects {
        match Member::new(&database, &object) {
            Ok(member) => members.push(member),
            Err(error) => Retry::default().failed(&database, &object, error),
        }
    }
    let interests = members.iter().map(|member| Interest::Object(member.replay.stream));
    let watch = database.sequencer.watch(interests.collect());
    while !database.is_stopping() {
        let world = database.sequencer.world();
        let is_running = |stream: Oid| pause_over(&world, stream).is_none();
        let streams: Vec<_> = members.iter().map(|member| member.replay.stream).filter(|id| is_running(*id)).collect();
        // One has been paused just now.
        if database.engine.catch_up(&world, &streams).await.is_err() {
            continue;
        }
        let mut ready = Vec::new();
        let is_due = |member: &Member| member.retry.is_due() && streams.contains(&member.replay.stream);
        for (at, member) in members.iter_mut().enumerate().filter(|(_, member)| is_due(member)) {
            match member.next_epoch(&database, &world) {
                Ok(epoch) => ready.extend(epoch.map(|epoch| (epoch, at))),
                Err(error) => member.retry.failed(&database, &member.object, error),
            }
        }
        ready.sort_unstable();
        if let Some(&(_, first)) = ready.first() {
            let member = &mut members[first];
            match member.turn(&database, &world, ready.get(1).map(|second| second.0)).await {
                Ok(()) => member.retry = Retry::default(),
                Err(error) => member.retry.failed(&database, &member.object, error),
            }
            tokio::task::yield_now().await;
            continue;
        }
        match members.iter().filter(|member| streams.contains(&member.replay.stream)).filter_map(Member::deadline).min()
        {
            Some(deadline) => _ = tokio::time::timeout_at(deadline, watch.changed()).await,
            None => watch.changed().await,
        }
    }
}

impl Member {
    fn new(database: &Database, object: &Arc<Object>) -> Result<Self> {
        let Some(plan) = definition(object)?.plan() else {
            return Err(Error::internal("a local subscription is not one"));
        };
        let (replay, backend) = (Replay::new(&plan.query, &plan.context()?)?, backend_for(database, object));
        Ok(Self {
            object: object.clone(),
            backend,
            replay,
            columns: plan.query.columns.len(),
            retry: Retry::default(),
            batch: (0, 0, None),
        })
    }

    fn throttled_until(&self) -> Option<Instant> {
        self.batch.2?.checked_add(self.object.subscription()?.options.throttle.unwrap_or(DEFAULT_THROTTLE))
    }

    fn deadline(&self) -> Option<Instant> {
        self.retry.at().or_else(|| self.throttled_until())
    }

    /// The stream, and the position in it; `None` before the snapshot.
    fn place<'a>(&self, database: &Database, world: &'a World) -> Result<(&'a Version, Option<Offset>)> {
        let catalog = database.now()?.1;
        check_health(world, &catalog, self.replay.stream, self.object.owner)?;
        let version =
            world.version(self.replay.stream).ok_or_else(|| Error::internal("a subscription has no stream"))?;
        let resume = |position| resume_offset(version, catalog.name_of(self.replay.stream), position);
        let position = super::position(world, self.object.id).map(resume).transpose()?;
        if let Some(position) = position {
            super::check_past(world, &catalog, self.object.owner, &self.object, position)?;
        }
        Ok((version, position))
    }

    /// Whether the target's watermarks must be held once it has the commits up to `time`, if that is not as they are. A source's
    /// backlog reaches it in pieces too.
    fn changes_hold(&self, world: &World, time: Micros) -> Option<bool> {
        let sources = lineage(world, self.replay.stream).into_iter().filter_map(|id| world.version(id));
        let is_behind = sources.map(|version| version.status.intakes.held_until()).any(|until| time < until);
        (is_behind != crate::consumers::intake(world, &self.object).is_some()).then_some(is_behind)
    }

    /// The epoch of the next change, if there are changes and their batch is ready.
    fn next_epoch(&mut self, database: &Database, world: &World) -> Result<Option<Epoch>> {
        let (version, Some(position)) = self.place(database, world)? else { return Ok(Some(Epoch::default())) };
        let Some(stamp) = version.stamp(position)? else {
            if self.changes_hold(world, world.time).is_some() {
                return Ok(Some(world.epoch));
            }
            if std::mem::take(&mut self.retry).at().is_some() {
                database.consumers.update(self.object.id, |state| state.error = None);
            }
            return Ok(None);
        };
        let Some(size) = definition(&self.object)?.options.batch_size else { return Ok(Some(stamp.epoch)) };
        self.batch.0 = self.batch.0.max(position);
        while self.batch.1 < size {
            let Ok(piece) = self.replay.read(version, self.batch.0..Offset::MAX) else { return Ok(Some(stamp.epoch)) };
            let Some(piece) = piece else { break };
            (self.batch.0, self.batch.1) = (piece.end, self.batch.1 + piece.delta.len() as u64);
        }
        if self.batch.1 > 0 {
            self.batch.2.get_or_insert_with(Instant::now);
        }
        // Writers that wait for the subscription would never fill its batch.
        let lag_limit = definition(&self.object)?.options.max_lag.unwrap_or(database.config.max_queue_depth);
        let is_due = self.throttled_until().is_none_or(|until| until <= Instant::now());
        Ok((self.batch.1 >= size || is_due || version.changes_from(position) >= lag_limit).then_some(stamp.epoch))
    }

    /// Applies whole commits in one transaction, stopping before the epoch in which another member has work.
    async fn turn(&mut self, database: &Arc<Database>, world: &World, others_from: Option<Epoch>) -> Result<()> {
        let (version, position) = self.place(database, world)?;
        let start = world.registers.get(&self.object.id).copied();
        let mut applier = Applier::begin(database, &self.backend, &self.object, self.columns, start).await?;
        let mut end = version.next_offset();
        if let Some(mut next) = position.filter(|next| *next < end) {
            let before_others =
                others_from.map_or(Ok(end), |epoch| version.epoch_end(Epoch(epoch.0.saturating_sub(1))))?;
            // After a failure one commit is tried alone, so that all before the culprit get through.
            let most =
                if self.retry.at().is_some() { 1 } else { database.config.max_batch_rows as u64 * BATCHES_PER_COMMIT };
            end = version.commit_end(next.max(before_others.min(next + most).saturating_sub(1)))?;
            while next < end {
                match self.replay.read(version, next..end) {
                    Ok(Some(piece)) => next = applier.apply(&piece.delta, Ok).await.map(|()| piece.end)?,
                    Ok(None) => break,
                    Err(error) => next = applier.skip(error).map(|()| next + 1)?,
                }
            }
        } else if start == Some(AT_SNAPSHOT) {
            for rows in self.replay.rows(version) {
                let converted = |rows| self.replay.convert(Delta::inserts(rows), end).map(|piece| piece.delta.batch);
                applier.apply(&Delta::inserts(rows?), converted).await?;
            }
        }
        self.batch = (0, 0, None);
        let committed_at = version.stamp(end.saturating_sub(1))?.map(|stamp| stamp.time);
        let reached = if end == version.next_offset() { world.time } else { committed_at.unwrap_or(0) };
        if let Some(is_behind) = self.changes_hold(world, reached) {
            applier.set_behind(is_behind);
        }
        applier.commit([Some(end as i64), None, None], committed_at).await
    }
}
