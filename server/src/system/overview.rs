//! The views that show the server as a whole: `freshet.server`, `freshet.nodes`, `freshet.workers` and `freshet.flows`.

use freshet_catalog::{Object, Subscription};
use freshet_types::{Type, Value};

use super::SystemView;
use super::monitor::{FLOAT8, INT8, TEXT, TIME, ViewRows, count, is_readable, view};
use crate::caller::Caller;
use crate::usage;

#[rustfmt::skip]
pub static VIEWS: &[SystemView] = &[
    view(15010, "server", &[
        ("name", TEXT), ("version", TEXT), ("started", TIME), ("health", TEXT), ("memory_bytes", INT8),
        ("memory_limit", INT8), ("cpu_seconds", FLOAT8), ("disk_size", INT8), ("disk_free", INT8), ("connections", INT8),
        ("connections_limit", INT8),
    ], server),
    view(15011, "flows", &[
        ("from_kind", TEXT), ("from_schema", TEXT), ("from_name", TEXT), ("to_kind", TEXT), ("to_schema", TEXT),
        ("to_name", TEXT),
    ], flows),
    view(15012, "nodes", &[
        ("name", TEXT), ("address", TEXT), ("role", TEXT), ("in_sync", Type::BOOL), ("lag_seconds", FLOAT8), ("status", TEXT),
    ], nodes),
    view(15013, "workers", &[
        ("cluster", TEXT), ("address", TEXT), ("connected", Type::BOOL), ("state_bytes", INT8), ("cpu_seconds", FLOAT8),
        ("status", TEXT),
    ], workers),
];

fn server(caller: &Caller) -> ViewRows {
    let (database, config) = (&caller.database, &caller.database.config);
    // The cause may name the server's files.
    let health = match database.health() {
        Ok(()) => "ok".to_owned(),
        Err(error) if caller.catalog.is_superuser(caller.scope.role) => format!("error: {error}"),
        Err(_) => "error".to_owned(),
    };
    let (size, free) = usage::disk(&config.data_dir).unzip();
    let clients = database.backends.all().iter().filter(|backend| backend.peer.is_some()).count();
    let known = |figure: Option<u64>| figure.map_or(Value::Null, count);
    Ok(vec![vec![
        config.node_name.as_str().into(),
        env!("CARGO_PKG_VERSION").into(),
        database.started.into(),
        health.into(),
        known(usage::resident_bytes()),
        count(config.memory_limit as u64),
        Value::Float(usage::cpu_time().as_secs_f64()),
        known(size),
        known(free),
        count(clients as u64),
        count(config.max_connections as u64),
    ]])
}

fn nodes(caller: &Caller) -> ViewRows {
    let Some(group) = &caller.database.group else {
        let name = caller.database.config.node_name.as_str();
        return Ok(vec![vec![name.into(), Value::Null, "primary".into(), true.into(), Value::Float(0.0), "ok".into()]]);
    };
    let row = |node: freshet_group::NodeFigures| {
        let lag = node.lag_seconds.map_or(Value::Null, Value::Float);
        vec![node.name.into(), node.address.into(), node.role.into(), node.is_in_sync.into(), lag, node.status.into()]
    };
    Ok(group.nodes().into_iter().map(row).collect())
}

fn workers(caller: &Caller) -> ViewRows {
    let row = |own: freshet_cluster::WorkerFigures| {
        let (bytes, seconds) =
            (own.state_bytes.map_or(Value::Null, count), own.cpu_seconds.map_or(Value::Null, Value::Float));
        let is_connected = own.trouble.is_none();
        vec![
            own.cluster.into(),
            own.address.into(),
            is_connected.into(),
            bytes,
            seconds,
            own.trouble.unwrap_or("ok".to_owned()).into(),
        ]
    };
    Ok(caller.database.clusters.workers(&caller.catalog).into_iter().map(row).collect())
}

/// Its kind, schema and name.
fn describe(caller: &Caller, object: &Object) -> [Value; 3] {
    let (kind, schema) = match object.subscription() {
        None => ("stream", Some(caller.catalog.name_of(object.parent))),
        Some(Subscription { group: Some(_), .. }) => ("group", None),
        Some(own) if own.connects() && own.sink.is_none() => ("source", None),
        Some(_) => (object.noun(), None),
    };
    [kind.into(), schema.into(), object.name.as_str().into()]
}

fn flows(caller: &Caller) -> ViewRows {
    let mut edges = Vec::new();
    for object in caller.catalog.objects().filter(|object| is_readable(caller, object)) {
        edges.extend(object.derived().iter().flat_map(|own| &own.plan.inputs).map(|input| (*input, object.id)));
        let Some(subscription) = object.subscription() else { continue };
        if let freshet_catalog::Publisher::Local { stream, .. } = subscription.source {
            edges.push((stream, object.id));
        }
        edges.extend(subscription.target.iter().map(|target| (object.id, target.relation)));
        edges.extend(
            subscription.upstream().iter().flat_map(|own| &own.tables).map(|table| (object.id, table.relation)),
        );
    }
    let end =
        |id| caller.catalog.get(id).filter(|object| is_readable(caller, object)).map(|object| describe(caller, object));
    Ok(edges.into_iter().filter_map(|(from, to)| Some([end(from)?, end(to)?].concat())).collect())
}
