//! How far each subscription has got, which decides who may write and what may be forgotten.

use std::collections::HashMap;
use std::sync::Arc;

use freshet_catalog::{Catalog, Object, Publisher};
use freshet_engine::{Replay, lineage, resume_offset};
use freshet_plan::Rel;
use freshet_storage::{Intake, Version};
use freshet_txn::World;
use freshet_types::{Error, Micros, Offset, Oid, Result};
use parking_lot::Mutex;

use crate::config::Config;
use crate::sequences::OBJECT_ID_LIMIT;

/// What is known of a subscription while the server runs.
#[derive(Clone, Default)]
pub struct ConsumerState {
    pub error: Option<Error>,
    pub is_connected: bool,
    pub processed: u64,
    pub failed: u64,
    /// The last error, even if it has been overcome or skipped since.
    pub last_error: Option<String>,
    /// From commit to apply, summed over the changes, and of the last one.
    pub total_latency: Micros,
    pub last_latency: Micros,
    pub last_update: Option<Micros>,
    /// How far a remote publisher is known to have got.
    pub publisher_offset: Option<Offset>,
    /// What a connector is doing, while that is not yet its steady work.
    pub phase: Option<String>,
    /// The bytes of its upstream's WAL that a subscription to PostgreSQL has yet to read, or the offsets that a source has.
    pub behind: Option<u64>,
    /// When the last round that a source has completed began.
    pub current_at: Option<std::time::Instant>,
    /// The filter drops every change in this range.
    pub filtered: std::ops::Range<Offset>,
}

impl ConsumerState {
    /// Counts changes that have been applied. The last of them was first committed at `committed_at`.
    pub fn count(&mut self, changes: u64, committed_at: Option<Micros>) {
        self.processed += changes;
        if let (Some(then), 1..) = (committed_at, changes) {
            let now = freshet_types::time::now();
            (self.last_latency, self.last_update) = ((now - then).max(0), Some(now));
            self.total_latency = self.total_latency.saturating_add(self.last_latency.saturating_mul(changes as i64));
        }
    }

    pub fn fail(&mut self, name: &str, error: Error) {
        if self.error.as_ref() != Some(&error) {
            tracing::warn!(subscription = ?name, error = ?error.message, hint = ?error.hint, "a subscription has stopped, and will retry");
            self.failed += u64::from(!error.state.as_str().starts_with("08"));
        }
        (self.last_error, self.error) = (Some(error.message.clone()), Some(error));
    }
}

#[derive(Default)]
pub struct Consumers {
    states: Mutex<HashMap<Oid, ConsumerState>>,
    turns: Mutex<HashMap<Oid, Arc<tokio::sync::Mutex<()>>>>,
    pub gates: Gates,
}

impl Consumers {
    pub fn state(&self, id: Oid) -> ConsumerState {
        self.states.lock().get(&id).cloned().unwrap_or_default()
    }

    pub fn retain(&self, is_kept: impl Fn(Oid) -> bool) {
        self.states.lock().retain(|id, _| is_kept(*id));
        self.turns.lock().retain(|id, turn| is_kept(*id) || Arc::strong_count(turn) > 1);
    }

    /// Held by whoever talks to a connector's other side, so that one who starts has seen the last one end.
    pub async fn take_turn(&self, id: Oid) -> tokio::sync::OwnedMutexGuard<()> {
        let turn = self.turns.lock().entry(id).or_default().clone();
        turn.lock_owned().await
    }

    pub fn update(&self, id: Oid, change: impl FnOnce(&mut ConsumerState)) {
        change(self.states.lock().entry(id).or_default());
    }

    /// The first change from `position` on that a local subscription's filter lets through, or the stream's end.
    /// Those before it need no acknowledgement.
    pub fn first_pending(&self, object: &Object, version: &Version, position: Offset) -> Result<Offset> {
        let Some(plan) = object.subscription().and_then(|subscription| subscription.plan()) else {
            return Ok(position);
        };
        let known = self.states.lock().get(&object.id).map(|state| state.filtered.clone());
        let mut next = known.filter(|known| known.contains(&position)).map_or(position, |known| known.end);
        next = resume_offset(
            version,
            &plan.query.rel.scans().first().map_or(String::new(), |scan| scan.name.clone()),
            next,
        )?;
        if next < version.next_offset() && plan.query.rel.any(|rel| matches!(rel, Rel::Filter { .. })) {
            let replay = Replay::new(&plan.query, &plan.context()?)?;
            // A change that fails is pending, and whoever reads it is told why.
            while let Ok(Some(piece)) = replay.read(version, next..Offset::MAX) {
                next = piece.first(0).end;
                if !piece.delta.is_empty() {
                    break;
                }
            }
            self.update(object.id, |state| state.filtered = position..next);
        }
        Ok(next)
    }
}

/// A subscription's counters: its position, and two more whose meaning depends on its kind.
pub fn registers(id: Oid) -> [Oid; 3] {
    [0, 1, 2].map(|number| Oid(id.0 + number * OBJECT_ID_LIMIT))
}

/// The committed position, unless the subscription has yet to find its start.
pub fn position(world: &World, id: Oid) -> Option<Offset> {
    world.registers.get(&id).and_then(|&position| position.try_into().ok())
}

/// How far a source has read. A subscription has one while it passes on the backlog of a source.
pub fn intake<'a>(world: &'a World, source: &Object) -> Option<&'a Intake> {
    world.version(source.subscription()?.target.as_ref()?.relation)?.status.intakes.of(source.id)
}

type ByStream = HashMap<Oid, Arc<[Arc<Object>]>>;

/// For each stream, the subscriptions that can hold its writers back, as of the last catalog asked about.
#[derive(Default)]
pub struct Gates(Mutex<(Arc<Catalog>, ByStream)>);

impl Gates {
    pub fn of(&self, world: &World, catalog: &Arc<Catalog>, relation: Oid) -> Option<Arc<[Arc<Object>]>> {
        let mut last = self.0.lock();
        if !Arc::ptr_eq(&last.0, catalog) {
            let mut gates = HashMap::<_, Vec<_>>::new();
            for (object, subscription) in
                catalog.subscriptions().filter_map(|object| Some((object, object.subscription()?)))
            {
                if let Publisher::Local { stream, .. } = subscription.source
                    && (subscription.options.max_lag.is_some()
                        || subscription.is_enabled && subscription.target.is_some())
                    && catalog.check_may_hold(object.owner, stream).is_ok()
                {
                    lineage(world, stream)
                        .into_iter()
                        .for_each(|source| gates.entry(source).or_default().push(object.clone()));
                }
            }
            *last = (catalog.clone(), gates.into_iter().map(|(stream, all)| (stream, all.into())).collect());
        }
        last.1.get(&relation).cloned()
    }
}

/// The worker that runs a subscription, if the server does.
pub fn worker_of(config: &Config, object: &Object) -> Option<u64> {
    let subscription = object.subscription().filter(|own| own.target.is_some() && !own.is_connector())?;
    Some(subscription.options.worker.unwrap_or(u64::from(object.id.0) % config.subscription_workers.max(1) as u64))
}
