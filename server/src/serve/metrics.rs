//! The figures of the `freshet` views, in Prometheus's text format. They are gathered afresh for each scrape.

use std::fmt;

use freshet_cluster::{Worker, WorkerFigures};
use freshet_group::{Group, NodeFigures};
use freshet_types::{Error, Result};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

use crate::database::Database;
use crate::system::figures::{StreamFigures, SubscriptionFigures};

pub(super) const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

type Labels = Vec<(&'static str, String)>;

/// A name, its help, and how to measure it for one of some things. `None` leaves that one out.
type Metric<T> = (&'static str, &'static str, fn(&T) -> Option<f64>);

#[rustfmt::skip]
const STREAMS: &[Metric<StreamFigures>] = &[
    ("stream_running", "1 while the status of the stream is running.", |s| Some((s.status == "running").into())),
    ("stream_rows", "Rows that the stream holds.", |s| Some(s.rows as f64)),
    ("stream_changes_total", "Changes so far, which is the next offset.", |s| Some(s.next_offset as f64)),
    ("stream_first_offset", "The earliest offset that is kept.", |s| Some(s.first_offset as f64)),
    ("stream_watermark_seconds", "The watermark, as Unix time.", |s| s.watermark.map(|at| seconds(at as f64))),
    ("stream_late_rows_total", "Rows that came after their window was freed.", |s| Some(s.late_rows as f64)),
    ("stream_error_rows", "Rows on which the stream's query fails.", |s| Some(s.error_rows as f64)),
    ("stream_queue_depth", "Changes to its inputs that it has yet to take.", |s| Some(s.queue_depth as f64)),
    ("stream_state_bytes", "The size of its query's state.", |s| Some(s.state_bytes as f64)),
    ("stream_disk_bytes", "The size of its changes on disk.", |s| Some(s.disk_bytes as f64)),
    ("stream_lag_seconds", "The age of the oldest commit that it has yet to take.", |s| s.lag_seconds),
    ("stream_cpu_seconds_total", "Processor time that its query has used.", |s| s.cpu_seconds),
];

#[rustfmt::skip]
const SUBSCRIPTIONS: &[Metric<SubscriptionFigures>] = &[
    ("subscription_active", "1 unless it is disabled, connecting, copying or failing.", |s| Some((s.status == "active").into())),
    ("subscription_acked_offset", "The last offset acknowledged.", |s| s.acked_offset.map(|offset| offset as f64)),
    ("subscription_lag", "Changes that are not yet acknowledged, or bytes of a PostgreSQL's WAL.", |s| s.lag.map(|lag| lag as f64)),
    ("subscription_connected", "1 while a remote subscription is connected to its publisher.",
        |s| s.publisher.as_ref().map(|_| s.state.is_connected.into())),
    ("subscription_processed_total", "Changes that the server has applied to its target.",
        |s| s.target.as_ref().map(|_| s.state.processed as f64)),
    ("subscription_failed_total", "Changes that the server could not apply to its target.",
        |s| s.target.as_ref().map(|_| s.state.failed as f64)),
    ("subscription_latency_seconds_total", "Time from commit to being applied, summed over changes.",
        |s| s.target.as_ref().map(|_| seconds(s.state.total_latency as f64))),
];

pub(super) fn page(database: &Database) -> Result<String> {
    let mut page = Page::default();
    add_server(&mut page, database);
    page.add_each(STREAMS, &database.streams()?, |s| {
        labels([("database", &s.database), ("schema", &s.schema), ("stream", &s.object.name), ("kind", s.kind)])
    });
    let subscriptions = database.subscriptions()?;
    page.add_each(SUBSCRIPTIONS, &subscriptions, |s| {
        labels([("database", &s.database), ("subscription", &s.object.name), ("stream", &s.stream)])
    });
    add_queues(&mut page, database, &subscriptions);
    let workers = database.clusters.workers(&database.now()?.1);
    if !workers.is_empty() {
        page.add_each(WORKERS, &workers, |own| labels([("cluster", &own.cluster), ("address", &own.address)]));
    }
    if let Some(group) = &database.group {
        add_group(&mut page, group, database.is_primary());
    }
    page.render()
}

#[rustfmt::skip]
const WORKERS: &[Metric<WorkerFigures>] = &[
    ("worker_connected", "1 while the worker answers.", |w| Some(w.trouble.is_none().into())),
    ("worker_state_bytes", "The size of the cluster's state on the worker.", |w| Some(w.state_bytes? as f64)),
];

pub(super) fn page_of_worker(worker: &Worker) -> Result<String> {
    let (mut page, streams) = (Page::default(), worker.streams());
    page.single("worker_streams", "How many streams have shards here.", streams.len() as f64);
    page.single("worker_state_bytes", "The size of their state.", streams.iter().map(|own| own.1 as f64).sum());
    add_process(&mut page);
    page.render()
}

/// Of a witness, or of a server whose database is not open yet.
pub(super) fn page_without_data(group: &Group) -> Result<String> {
    let mut page = Page::default();
    add_group(&mut page, group, false);
    page.render()
}

#[rustfmt::skip]
const NODES: &[Metric<NodeFigures>] = &[
    ("node_up", "1 if the node answers, and is not busy with a copy.", |n| Some((n.status == "ok").into())),
    ("node_in_sync", "1 if the node has every commit, and could be the primary.", |n| Some(n.is_in_sync.into())),
    ("node_lag_seconds", "The age of the oldest commit that the node lacks.", |n| n.lag_seconds),
];

fn add_group(page: &mut Page, group: &Group, is_primary: bool) {
    page.single("primary", "1 while this server takes writes.", is_primary.into());
    page.single("terms_total", "How many primaries the group has chosen.", group.term() as f64);
    page.single("diverged", "1 while this standby's results differ from the primary's.", group.has_diverged().into());
    page.add_each(NODES, &group.nodes(), |node| labels([("peer", &node.name), ("role", node.role)]));
}

fn add_server(page: &mut Page, database: &Database) {
    let build = labels([("version", env!("CARGO_PKG_VERSION")), ("node", &database.config.node_name)]);
    page.add("build_info", "Always 1; its labels say which server this is.", [(build, 1.0)]);
    page.single("healthy", "1 if /health succeeds.", database.health().is_ok().into());
    page.single("start_time_seconds", "When the server started, as Unix time.", seconds(database.started as f64));
    let clients = database.backends.all().iter().filter(|backend| backend.peer.is_some()).count();
    page.single("connections", "Clients that have a session.", clients as f64);
    page.single("connections_limit", "The value of --max-connections.", database.config.max_connections as f64);
    page.single("memory_limit_bytes", "The value of --memory-limit.", database.config.memory_limit as f64);
    add_process(page);
}

fn add_process(page: &mut Page) {
    if let Some(bytes) = crate::usage::resident_bytes() {
        page.single("resident_memory_bytes", "Memory that the process occupies.", bytes as f64);
    }
    page.single(
        "cpu_seconds_total",
        "Processor time that the process has used.",
        crate::usage::cpu_time().as_secs_f64(),
    );
}

fn add_queues(page: &mut Page, database: &Database, subscriptions: &[SubscriptionFigures]) {
    page.single("queue_depth_limit", "The value of --max-queue-depth.", database.config.max_queue_depth as f64);

    // Readers come and go, and a label for each would fill Prometheus with dead series.
    let readers = database.readers();
    let furthest = readers.iter().map(|reader| reader.queue_depth).max().unwrap_or(0);
    page.single("readers", "Clients that are following changes.", readers.len() as f64);
    page.single("reader_max_queue_depth", "Changes by which the slowest reader is behind.", furthest as f64);

    let depth = |id: u64, depth: u64| (labels([("worker", &id.to_string())]), depth as f64);
    let workers = database.subscription_workers(subscriptions).into_iter();
    let depths = workers.map(|(id, worker)| depth(id, worker.queue_depth));
    page.add("subscription_worker_queue_depth", "Changes that the worker has yet to apply.", depths);
    let workers = (0..).zip(database.sequencer.storage.blocks().queued_rows());
    let depths = workers.map(|(id, rows)| depth(id, rows));
    page.add("persist_worker_queue_depth", "Rows that the worker has yet to write.", depths);
}

fn seconds(micros: f64) -> f64 {
    micros / 1e6
}

/// The encoder writes values as they are, and a name in SQL may hold anything.
fn labels<const N: usize>(pairs: [(&'static str, &str); N]) -> Labels {
    pairs.map(|(key, value)| (key, value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"))).into()
}

#[derive(Debug, Default)]
struct Page(Vec<Family>);

#[derive(Debug)]
struct Family {
    /// Without the prefix. One that ends in `_total` is a counter, and any other a gauge.
    name: &'static str,
    help: &'static str,
    samples: Vec<(Labels, f64)>,
}

impl Page {
    fn add(&mut self, name: &'static str, help: &'static str, samples: impl IntoIterator<Item = (Labels, f64)>) {
        self.0.push(Family { name, help, samples: samples.into_iter().collect() });
    }

    fn single(&mut self, name: &'static str, help: &'static str, value: f64) {
        self.add(name, help, [(Labels::new(), value)]);
    }

    fn add_each<T>(&mut self, metrics: &[Metric<T>], things: &[T], labels_of: impl Fn(&T) -> Labels) {
        for (name, help, measure) in metrics {
            self.add(name, help, things.iter().filter_map(|thing| Some((labels_of(thing), measure(thing)?))));
        }
    }

    fn render(self) -> Result<String> {
        let mut registry = Registry::with_prefix("freshet");
        registry.register_collector(Box::new(self));
        let mut out = String::new();
        text::encode_registry(&mut out, &registry).map_err(Error::internal)?;
        Ok(out)
    }
}

impl Collector for Page {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        for Family { name, help, samples } in &self.0 {
            let kind = if name.ends_with("_total") { MetricType::Counter } else { MetricType::Gauge };
            let mut family = encoder.encode_descriptor(name, help, None, kind)?;
            // Every sample is written as a gauge is. The encoder's counters follow OpenMetrics, where HELP and TYPE
            // leave `_total` out, and readers of the text format do not match those to their samples.
            for (labels, value) in samples {
                match labels.is_empty() {
                    true => family.encode_gauge(value)?,
                    false => family.encode_family(labels)?.encode_gauge(value)?,
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_counter_keeps_its_name_and_a_label_is_escaped() {
        let mut page = Page::default();
        page.add("rows_total", "Rows.", [(labels([("stream", "a\"b\\c\nd")]), 2.0)]);
        let expected = [
            "# HELP freshet_rows_total Rows.",
            "# TYPE freshet_rows_total counter",
            r#"freshet_rows_total{stream="a\"b\\c\nd"} 2.0"#,
        ];
        assert_eq!(page.render().unwrap().lines().collect::<Vec<_>>(), expected);
    }
}
