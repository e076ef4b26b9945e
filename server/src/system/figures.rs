//! The figures behind the `freshet` views and `/metrics`, measured when they are asked for.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use freshet_engine::{StreamLoad, check_health, lineage, pause_over};
use freshet_txn::World;
use freshet_types::{Micros, Offset, Oid, Result, time};

use crate::backend::{Backend, ChangeReader};
use crate::consumers::{self, ConsumerState};
use crate::database::Database;
use crate::link::Address;
use crate::link::webhook::Webhook;
use freshet_catalog::{Catalog, Object, Publisher, RelationKind, Sink};

pub struct StreamFigures {
    pub object: Arc<Object>,
    pub database: String,
    pub schema: String,
    /// `stream` or `derived`.
    pub kind: &'static str,
    /// `running`, `backfilling`, `paused`, `waiting` (for a paused input), `failing` (it or its input has failing rows that
    /// are not skipped) or `stopped`.
    pub status: String,
    pub rows: u64,
    pub first_offset: Offset,
    pub next_offset: Offset,
    pub watermark: Option<Micros>,
    pub late_rows: u64,
    pub error_rows: u64,
    /// The changes to its inputs that it has yet to take.
    pub queue_depth: u64,
    pub state_bytes: u64,
    pub disk_bytes: u64,
    /// The age of the oldest commit that a derived stream has yet to take.
    pub lag_seconds: Option<f64>,
    /// What a derived stream has used since the server started.
    pub cpu_seconds: Option<f64>,
    /// The part of its inputs that a backfill, of the stream or its successor, has read.
    pub progress: Option<f64>,
}

pub struct SubscriptionFigures {
    pub object: Arc<Object>,
    pub database: String,
    pub topic: String,
    pub stream: String,
    pub target: Option<String>,
    /// The host and port of a remote one.
    pub publisher: Option<String>,
    pub acked_offset: Option<i64>,
    /// Unknown for a remote one that is not connected.
    pub lag: Option<u64>,
    /// `active`, `disabled`, `connecting`, `copying: ` and how far, or `error: ` and a message.
    pub status: String,
    pub worker: Option<u64>,
    pub state: ConsumerState,
}

/// A client that is reading changes.
pub struct ReaderFigures {
    pub backend: Arc<Backend>,
    pub streams: Vec<Oid>,
    pub queue_depth: u64,
}

#[derive(Default)]
pub struct WorkerFigures {
    pub queue_depth: u64,
    pub processed: u64,
    pub failed: u64,
    pub last_error: Option<String>,
    pub topics: Vec<String>,
}

/// The stream that a remote subscription's query names.
fn remote_stream(select: &str) -> &str {
    let (mut words, mut depth, mut is_quoted, mut last) = (select.split_whitespace(), 0, false, "");
    while let Some(word) = words.next() {
        // FROM is also a part of `extract(year FROM t)` and `IS DISTINCT FROM`.
        if word.eq_ignore_ascii_case("from") && depth == 0 && !is_quoted && !last.eq_ignore_ascii_case("distinct") {
            return words.next().unwrap_or("?");
        }
        for character in word.chars() {
            is_quoted ^= character == '\'';
            depth += if is_quoted { 0 } else { i32::from(character == '(') - i32::from(character == ')') };
        }
        last = word;
    }
    "?"
}

fn publisher(connection: &str) -> Option<String> {
    Address::parse(connection).ok()?.shown()
}

impl Database {
    fn next_offset(&self, world: &World, relation: Oid) -> Offset {
        self.recent_version(world, relation).map_or(0, |version| version.next_offset())
    }

    /// Of every database. Derived streams are shown as far as they have got.
    pub fn streams(&self) -> Result<Vec<StreamFigures>> {
        let (world, catalog) = self.now()?;
        Ok(self.streams_in(&world, &catalog))
    }

    pub fn streams_in(&self, world: &World, catalog: &Catalog) -> Vec<StreamFigures> {
        let (backfills, waits) = (self.backfills.all(), self.clusters.waits());
        let figures = |object: &Arc<Object>| {
            let kind = match &object.relation()?.kind {
                RelationKind::Stream => "stream",
                RelationKind::Derived(_) => "derived",
                RelationKind::Table | RelationKind::View(_) => return None,
            };
            let (stored, load) = (self.recent_version(world, object.id), self.engine.load(object.id));
            let filling = backfills.iter().find(|filling| filling.stream.id == object.id);
            let empty = || filling.map(|_| Arc::new(self.sequencer.storage.relation(object.id, Vec::new())));
            let (is_new, version) = (stored.is_none(), stored.or_else(empty)?);
            let is_paused = world.paused().any(|paused| paused == object.id);
            let lag = |load: &StreamLoad| load.due_since.map_or(0, |since| (time::now() - since).max(0));
            let is_stranded = || !waits.is_empty() && lineage(world, object.id).iter().any(|id| waits.contains_key(id));
            let is_failing = || {
                check_health(world, catalog, object.id, object.owner)
                    .and_then(|()| catalog.check_views_below(object))
                    .is_err()
            };
            Some(StreamFigures {
                object: object.clone(),
                database: catalog.database_of(object).map_or("", |id| catalog.name_of(id)).to_owned(),
                schema: catalog.name_of(object.parent).to_owned(),
                kind,
                status: match () {
                    () if let Some(cause) = waits.get(&object.id).filter(|_| !is_paused) => format!("waiting: {cause}"),
                    () if is_new => "backfilling".to_owned(),
                    () if version.status.failure.is_some() => "stopped".to_owned(),
                    () if is_paused => "paused".to_owned(),
                    () if pause_over(world, object.id).is_some() || is_stranded() => "waiting".to_owned(),
                    () if is_failing() => "failing".to_owned(),
                    () => "running".to_owned(),
                },
                rows: version.extent().rows,
                first_offset: version.extent().first_offset,
                next_offset: version.next_offset(),
                watermark: version.status.watermark,
                late_rows: version.status.late_rows,
                error_rows: version.status.error_rows,
                queue_depth: load.as_ref().filter(|load| load.due_since.is_some()).map_or(0, |load| {
                    load.cursors
                        .iter()
                        .map(|&(input, taken)| self.next_offset(world, input).saturating_sub(taken))
                        .sum()
                }),
                // State that is both cached and stored is counted once.
                state_bytes: load.as_ref().map_or(0, |load| version.layout.state_bytes().max(load.cached_bytes)),
                disk_bytes: version.disk_bytes()
                    + if is_paused || waits.contains_key(&object.id) {
                        self.engine.backlog_bytes(object.id)
                    } else {
                        0
                    },
                lag_seconds: load.as_ref().map(|load| lag(load) as f64 / 1e6),
                cpu_seconds: load.as_ref().map(|load| load.cpu.as_secs_f64()),
                progress: filling.map(|filling| filling.fraction()),
            })
        };
        let unborn = backfills.iter().map(|filling| &filling.stream).filter(|stream| catalog.get(stream.id).is_none());
        catalog.objects().chain(unborn).filter_map(figures).collect()
    }

    /// Of every database.
    pub fn subscriptions(&self) -> Result<Vec<SubscriptionFigures>> {
        let (world, catalog) = self.now()?;
        let figures = |object: &Arc<Object>| {
            let (subscription, mut state) = (object.subscription()?, self.consumers.state(object.id));
            let mut position = consumers::position(&world, object.id);
            let (node, stream, publisher, lag) = match &subscription.source {
                Publisher::Local { stream, .. } => {
                    let version = self.recent_version(&world, *stream)?;
                    let pending =
                        position.map(|position| self.consumers.first_pending(object, &version, position)).transpose();
                    state.error = check_health(&world, &catalog, *stream, object.owner)
                        .and(pending.clone())
                        .err()
                        .or(state.error.take());
                    let lag = pending
                        .unwrap_or(position.map(|position| position.max(version.extent().first_offset)))
                        .map_or(version.extent().rows, |next| version.changes_from(next));
                    let rows_left = world.registers.get(&consumers::registers(object.id)[1]);
                    let lag = lag
                        + rows_left
                            .zip(position)
                            .map_or(0, |(next, base)| version.extent().rows.min(base.saturating_sub(*next as u64)));
                    (self.config.node_name.clone(), catalog.name_of(*stream).to_owned(), None, Some(lag))
                }
                Publisher::Postgres(upstream) => {
                    let address = publisher(&upstream.connection.0);
                    (address.clone().unwrap_or_default(), upstream.publications.join(","), address, state.behind)
                }
                Publisher::Kafka(topic) => {
                    if let Some([only]) = consumers::intake(&world, object).map(|intake| &intake.partitions[..]) {
                        position = Some(only.next as u64);
                    }
                    (topic.brokers.clone(), topic.name.clone(), Some(topic.brokers.clone()), state.behind)
                }
                Publisher::Remote { connection, select, .. } => {
                    let lag = state.publisher_offset.zip(position).map(|(end, next)| end.saturating_sub(next));
                    (
                        publisher(&connection.0).unwrap_or_default(),
                        remote_stream(select).to_owned(),
                        publisher(&connection.0),
                        lag.filter(|_| state.is_connected),
                    )
                }
            };
            let status = match &state.error {
                _ if !subscription.is_enabled => "disabled".to_owned(),
                _ if !self.is_primary() && (subscription.connects() || subscription.target.is_some()) => {
                    "on the primary".to_owned()
                }
                Some(error)
                    if subscription.is_connector()
                        && let Some(hint) = &error.hint =>
                {
                    format!("error: {error}. {hint}")
                }
                Some(error) => format!("error: {error}"),
                None if subscription.connects() && !state.is_connected => "connecting".to_owned(),
                None => state.phase.clone().unwrap_or_else(|| "active".to_owned()),
            };
            let target = match (&subscription.sink, subscription.upstream()) {
                (Some(Sink::Http { url, .. }), _) => Webhook::new(url, None).ok().map(|hook| hook.origin()),
                (Some(Sink::Kafka(topic)), _) => Some(format!("{}/{}", topic.brokers, topic.name)),
                (Some(Sink::Postgres { connection, table }), _) => {
                    self::publisher(&connection.0).map(|at| format!("{at}/{table}"))
                }
                (_, Some(upstream)) => Some(
                    upstream.tables.iter().map(|table| catalog.name_of(table.relation)).collect::<Vec<_>>().join(","),
                ),
                _ => subscription.target.as_ref().map(|target| catalog.name_of(target.relation).to_owned()),
            };
            Some(SubscriptionFigures {
                object: object.clone(),
                database: catalog.name_of(object.parent).to_owned(),
                topic: format!("{node}/{stream}/{}", object.name),
                stream,
                target,
                acked_offset: position.map(|next| next as i64 - i64::from(subscription.upstream().is_none())),
                worker: consumers::worker_of(&self.config, object),
                publisher,
                lag,
                status,
                state,
            })
        };
        Ok(catalog.objects().filter_map(figures).collect())
    }

    pub fn readers(&self) -> Vec<ReaderFigures> {
        let world = self.sequencer.world();
        let figures = |backend: Arc<Backend>| {
            let readers: Vec<_> = backend.readers.lock().iter().filter_map(std::sync::Weak::upgrade).collect();
            let streams: Vec<_> = readers.iter().flat_map(|reader| &reader.streams).copied().collect();
            let behind = |reader: &Arc<ChangeReader>| {
                let end: u64 = reader.streams.iter().map(|id| self.next_offset(&world, *id)).sum();
                end.saturating_sub(reader.position.load(Relaxed))
            };
            let queue_depth = readers.iter().map(behind).sum();
            (!readers.is_empty()).then_some(ReaderFigures { backend, streams, queue_depth })
        };
        self.backends.all().into_iter().filter_map(figures).collect()
    }

    /// The pool's workers, and any others that subscriptions are pinned to.
    pub fn subscription_workers(&self, subscriptions: &[SubscriptionFigures]) -> BTreeMap<u64, WorkerFigures> {
        let mut workers: BTreeMap<_, _> =
            (0..self.config.subscription_workers as u64).map(|id| (id, WorkerFigures::default())).collect();
        for (id, subscription) in
            subscriptions.iter().filter_map(|subscription| Some((subscription.worker?, subscription)))
        {
            let worker = workers.entry(id).or_default();
            worker.queue_depth += subscription.lag.unwrap_or(0);
            worker.processed += subscription.state.processed;
            worker.failed += subscription.state.failed;
            worker.last_error = subscription.state.last_error.clone().or(worker.last_error.take());
            worker.topics.push(subscription.topic.clone());
        }
        workers
    }
}
