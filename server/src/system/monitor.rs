//! The views in the schema `freshet`, and `pg_stat_activity`. Each shows only what its reader may know.

use std::time::{Duration, Instant};

use freshet_dataflow::Dataflow;
use freshet_engine::pause_over;
use freshet_storage::{Durability, Status};
use freshet_types::{BATCH_ROWS, Micros, Oid, Result, Severity, Type, Value, error, time};

use super::SystemView;
use super::figures::{self, StreamFigures, SubscriptionFigures};
use crate::caller::Caller;
use freshet_catalog::{Object, Privilege};

/// How many failing rows of each stream `freshet.errors` lists.
const LISTED_ERRORS: usize = 10_000;

const SETTLING: Duration = Duration::from_millis(250);

pub(super) const TEXT: Type = Type::TEXT;
const INT4: Type = Type::INT4;
pub(super) const INT8: Type = Type::INT8;
pub(super) const FLOAT8: Type = Type::FLOAT8;
pub(super) const TIME: Type = Type::TIMESTAMPTZ;

pub(super) type ViewRows = Result<Vec<Vec<Value>>>;

pub(super) const fn view(
    oid: u32,
    name: &'static str,
    columns: &'static [(&'static str, Type)],
    rows: fn(&Caller) -> ViewRows,
) -> SystemView {
    SystemView { oid, schema: "freshet", name, columns, rows }
}

#[rustfmt::skip]
pub static VIEWS: &[SystemView] = &[
    view(15000, "streams", &[
        ("name", TEXT), ("kind", TEXT), ("status", TEXT), ("rows", INT8), ("first_offset", INT8), ("next_offset", INT8),
        ("watermark", TIME), ("late_rows", INT8), ("error_rows", INT8), ("queue_depth", INT8), ("state_bytes", INT8),
        ("disk_bytes", INT8), ("durability", TEXT), ("definition", TEXT), ("schema", TEXT), ("lag_seconds", FLOAT8),
        ("cpu_seconds", FLOAT8), ("progress", FLOAT8),
    ], streams),
    view(15001, "subscriptions", &[
        ("name", TEXT), ("topic", TEXT), ("stream", TEXT), ("target", TEXT), ("acked_offset", INT8), ("lag", INT8),
        ("status", TEXT),
    ], subscriptions),
    view(15002, "pub_conns", &[
        ("pid", INT4), ("client", TEXT), ("streams", TEXT), ("queue_depth", INT8), ("queue_depth_limit", INT8),
    ], pub_conns),
    view(15003, "sub_conns", &[
        ("subscription", TEXT), ("publisher", TEXT), ("connected", Type::BOOL), ("cum_msg_count", INT8),
        ("cum_msg_latency_ms", FLOAT8), ("last_msg_latency_ms", FLOAT8), ("last_update", TIME),
    ], sub_conns),
    view(15004, "sub_workers", &[
        ("worker_id", INT8), ("queue_depth", INT8), ("queue_depth_limit", INT8), ("processed_msg_count", INT8),
        ("failed_msg_count", INT8), ("last_err_msg", TEXT), ("topics", TEXT),
    ], sub_workers),
    view(15005, "persist_workers", &[
        ("worker_id", INT8), ("queue_depth", INT8), ("queue_depth_limit", INT8), ("streams", TEXT),
    ], persist_workers),
    view(15006, "late_rows", &[("stream", TEXT), ("event_time", TIME), ("watermark", TIME), ("data", TEXT)], late_rows),
    view(15007, "errors", &[("stream", TEXT), ("sqlstate", TEXT), ("message", TEXT), ("data", TEXT)], errors),
    SystemView { oid: 15008, schema: "pg_catalog", name: "pg_stat_activity", rows: activity, columns: &[
        ("datid", Type::OID), ("datname", Type::NAME), ("pid", INT4), ("usesysid", Type::OID), ("usename", Type::NAME),
        ("application_name", TEXT), ("client_addr", TEXT), ("client_port", INT4), ("backend_start", TIME),
        ("xact_start", TIME), ("query_start", TIME), ("state_change", TIME), ("wait_event_type", TEXT),
        ("wait_event", TEXT), ("state", TEXT), ("query", TEXT), ("backend_type", TEXT),
    ] },
    SystemView { oid: 15009, schema: "pg_catalog", name: "pg_cursors", rows: cursors, columns: &[
        ("name", TEXT), ("is_holdable", Type::BOOL), ("is_scrollable", Type::BOOL),
    ] },
];

fn cursors(caller: &Caller) -> ViewRows {
    Ok(caller
        .backend
        .cursors
        .lock()
        .iter()
        .map(|(name, cursor)| vec![name.as_str().into(), cursor.with_hold.into(), false.into()])
        .collect())
}

pub(super) fn count(number: u64) -> Value {
    Value::Int(number.try_into().unwrap_or(i64::MAX))
}

pub(super) fn is_readable(caller: &Caller, object: &Object) -> bool {
    let (catalog, role) = (&caller.catalog, caller.scope.role);
    catalog.database_of(object) == Some(caller.scope.database)
        && catalog.has_privilege(role, object, Privilege::Select)
        && (object.subscription().is_some() || catalog.check_privilege(role, object.parent, Privilege::Usage).is_ok())
}

/// The names of those of these relations that the reader may know of.
fn names(caller: &Caller, relations: &[Oid]) -> Value {
    let readable =
        relations.iter().filter_map(|id| caller.catalog.get(*id)).filter(|object| is_readable(caller, object));
    readable.map(|object| object.name.as_str()).collect::<Vec<_>>().join(",").into()
}

/// Gives derived streams a moment, so that the views show the commits that have just returned. One that is further
/// behind than [`SETTLING`] is shown as far as it has got.
fn catch_up(caller: &Caller) -> Result<()> {
    let is_settling = |(id, since): &(Oid, Micros)| {
        caller.world.cell(*id).is_some_and(|cell| cell.get().is_none())
            && pause_over(&caller.world, *id).is_none()
            && time::now() - caller.database.started.max(*since) < SETTLING.as_micros() as Micros
    };
    let deadline = Instant::now() + SETTLING;
    while Instant::now() < deadline && caller.database.engine.lagging().iter().any(is_settling) {
        caller.backend.interrupt.check()?;
        std::thread::sleep(Duration::from_micros(500));
    }
    Ok(())
}

/// Looks at a stream's dataflow, unless it has stopped. Of one that is busy beyond `deadline`, the reader is warned.
fn inspect<T>(caller: &Caller, object: &Object, deadline: Instant, look: impl FnOnce(&mut Dataflow) -> T) -> Option<T> {
    caller.database.engine.inspect(object.id, deadline, look).unwrap_or_else(|_| {
        let warning =
            error!(WARNING, "the rows of stream \"{}\" are not listed, because it is in a long step", object.name);
        caller.backend.notices.push(Severity::Warning, warning.with_hint("freshet.streams counts them."));
        None
    })
}

pub(super) fn readable_streams(caller: &Caller) -> Result<Vec<StreamFigures>> {
    catch_up(caller)?;
    let mut all = caller.database.streams_in(&caller.database.sequencer.world(), &caller.catalog);
    all.retain(|stream| is_readable(caller, &stream.object));
    Ok(all)
}

fn streams(caller: &Caller) -> ViewRows {
    let row = |stream: StreamFigures| {
        let StreamFigures { object, kind, status, rows, first_offset, next_offset, late_rows, error_rows, .. } =
            &stream;
        let mut row = vec![object.name.as_str().into(), (*kind).into(), status.as_str().into()];
        row.extend([*rows, *first_offset, *next_offset].map(count));
        row.push(stream.watermark.into());
        row.extend([*late_rows, *error_rows, stream.queue_depth, stream.state_bytes, stream.disk_bytes].map(count));
        row.push(object.relation().map(|relation| relation.options.durability.name()).into());
        row.extend([object.derived().map(|derived| derived.sql.as_str()).into(), stream.schema.as_str().into()]);
        row.extend(
            [stream.lag_seconds, stream.cpu_seconds, stream.progress]
                .map(|figure| figure.map_or(Value::Null, Value::Float)),
        );
        row
    };
    Ok(readable_streams(caller)?.into_iter().map(row).collect())
}

fn readable_subscriptions(caller: &Caller) -> Result<Vec<SubscriptionFigures>> {
    catch_up(caller)?;
    let mut all = caller.database.subscriptions()?;
    all.retain(|subscription| is_readable(caller, &subscription.object));
    // An error may quote any row that the owner can read or write.
    for other in
        all.iter_mut().filter(|subscription| !caller.catalog.acts_as(caller.scope.role, subscription.object.owner))
    {
        const HIDDEN: &str = "its cause is shown to the subscription's owner";
        if other.status.starts_with("error") {
            other.status = format!("error: {HIDDEN}");
        }
        other.state.last_error = other.state.last_error.as_ref().map(|_| HIDDEN.to_owned());
    }
    Ok(all)
}

fn subscriptions(caller: &Caller) -> ViewRows {
    let row = |SubscriptionFigures { object, topic, stream, target, acked_offset, lag, status, .. }| {
        vec![
            object.name.as_str().into(),
            topic.into(),
            stream.into(),
            target.into(),
            acked_offset.into(),
            lag.map_or(Value::Null, count),
            status.into(),
        ]
    };
    Ok(readable_subscriptions(caller)?.into_iter().map(row).collect())
}

fn pub_conns(caller: &Caller) -> ViewRows {
    let row = |reader: figures::ReaderFigures| {
        let client = reader.backend.peer.map(|peer| peer.address.to_string());
        let limit = count(caller.database.config.max_queue_depth);
        vec![reader.backend.pid.into(), client.into(), names(caller, &reader.streams), count(reader.queue_depth), limit]
    };
    let is_visible = |reader: &figures::ReaderFigures| {
        reader.backend.database == caller.scope.database
            && caller.catalog.acts_as(caller.scope.role, reader.backend.user)
    };
    Ok(caller.database.readers().into_iter().filter(is_visible).map(row).collect())
}

fn sub_conns(caller: &Caller) -> ViewRows {
    let row = |SubscriptionFigures { object, publisher, state, .. }| {
        let latency = |micros: f64| if state.processed > 0 { Value::Float(micros / 1e3) } else { Value::Null };
        let (mean, last) =
            (latency(state.total_latency as f64 / state.processed as f64), latency(state.last_latency as f64));
        Some(vec![
            object.name.as_str().into(),
            publisher?.into(),
            state.is_connected.into(),
            count(state.processed),
            mean,
            last,
            state.last_update.into(),
        ])
    };
    Ok(readable_subscriptions(caller)?.into_iter().filter_map(row).collect())
}

fn sub_workers(caller: &Caller) -> ViewRows {
    let row = |(id, worker): (u64, figures::WorkerFigures)| {
        let counts = [id, worker.queue_depth, caller.database.config.max_queue_depth, worker.processed, worker.failed]
            .map(count);
        counts.into_iter().chain([worker.last_error.into(), worker.topics.join(",").into()]).collect()
    };
    Ok(caller.database.subscription_workers(&readable_subscriptions(caller)?).into_iter().map(row).collect())
}

fn persist_workers(caller: &Caller) -> ViewRows {
    let limit = (freshet_storage::QUEUED_BLOCKS * BATCH_ROWS) as u64;
    // Blocks are dealt out in turn, so every worker serves every stream that is kept on disk.
    let is_kept = |object: &Object| object.relation().is_some_and(|kept| kept.options.durability != Durability::Memory);
    let streams: Vec<_> = caller.catalog.objects().filter(|object| is_kept(object)).map(|object| object.id).collect();
    let workers = caller.database.sequencer.storage.blocks().queued_rows().into_iter().zip(0..);
    Ok(workers.map(|(queued, id)| vec![count(id), count(queued), count(limit), names(caller, &streams)]).collect())
}

/// The derived streams whose late and failing rows the reader may see. Those rows come from the streams' inputs.
fn inspectable(caller: &Caller, has_rows: fn(&Status) -> bool) -> Result<impl Iterator<Item = &Object>> {
    catch_up(caller)?;
    let may_read = |id: &Oid| {
        caller.catalog.get(*id).is_some_and(|object| is_readable(caller, object))
            && caller.catalog.check_readable(caller.scope.role, *id).is_ok()
    };
    let objects = caller.catalog.objects().map(|object| &**object);
    Ok(objects.filter(move |object| {
        object.derived().is_some_and(|derived| may_read(&object.id) && derived.plan.inputs.iter().all(may_read))
            && caller.database.engine.latest(object.id).is_some_and(|version| has_rows(&version.status))
    }))
}

fn late_rows(caller: &Caller) -> ViewRows {
    let (mut rows, deadline) = (Vec::new(), Instant::now() + SETTLING);
    for object in inspectable(caller, |status| status.late_rows > 0)? {
        let late = inspect(caller, object, deadline, |dataflow| dataflow.late_rows()).unwrap_or_default();
        rows.extend(late.into_iter().map(|row| {
            vec![object.name.as_str().into(), row.event_time.into(), row.watermark.into(), row.data.into()]
        }));
    }
    Ok(rows)
}

fn errors(caller: &Caller) -> ViewRows {
    let (mut rows, deadline) = (Vec::new(), Instant::now() + SETTLING);
    for object in inspectable(caller, |status| status.error_rows > 0)? {
        let errors = inspect(caller, object, deadline, |dataflow| dataflow.errors(LISTED_ERRORS)).transpose()?;
        let copies = errors.into_iter().flatten().flat_map(|(error, data, count)| {
            let row = vec![
                object.name.as_str().into(),
                error.state.as_str().into(),
                error.message.as_str().into(),
                data.into(),
            ];
            std::iter::repeat_n(row, count.max(0) as usize)
        });
        rows.extend(copies.take(LISTED_ERRORS));
    }
    let (catalog, role, mut skipped) = (&caller.catalog, caller.scope.role, crate::skipped::list(&caller.world)?);
    for connector in catalog.subscriptions().filter(|own| is_readable(caller, own) && catalog.acts_as(role, own.owner))
    {
        for values in skipped.remove(&connector.id).unwrap_or_default().into_rows() {
            rows.push(std::iter::once(connector.name.as_str().into()).chain(values).collect());
        }
    }
    Ok(rows)
}

fn activity(caller: &Caller) -> ViewRows {
    let row = |backend: std::sync::Arc<crate::backend::Backend>| {
        let (catalog, activity) = (&caller.catalog, backend.activity.lock().clone());
        let application = backend.variables.lock().current.settings.application_name().to_owned();
        let mut row: Vec<Value> =
            vec![backend.database.0.into(), catalog.name_of(backend.database).into(), backend.pid.into()];
        row.extend([backend.user.0.into(), catalog.name_of(backend.user).into(), application.into()]);
        let private: [Value; 10] = [
            backend.peer.map(|peer| peer.address.ip().to_string()).into(),
            backend.peer.map(|peer| i32::from(peer.address.port())).into(),
            backend.started.into(),
            activity.transaction_start.into(),
            activity.query_start.into(),
            activity.state_change.into(),
            activity.wait.map(|wait| wait.0).into(),
            activity.wait.map(|wait| wait.1).into(),
            activity.state.into(),
            activity.query.as_deref().unwrap_or_default().into(),
        ];
        match catalog.acts_as(caller.scope.role, backend.user) {
            true => row.extend(private),
            false => row
                .extend(std::iter::repeat_n(Value::Null, private.len() - 1).chain(["<insufficient privilege>".into()])),
        }
        row.push(if backend.peer.is_some() { "client backend" } else { "background worker" }.into());
        row
    };
    Ok(caller.database.backends.all().into_iter().map(row).collect())
}
