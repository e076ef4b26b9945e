//! A connector's other end, as the statements that make and drop one see it. The `connector` module runs them.

use std::time::Duration;

use freshet_catalog::{Catalog, Object, PublishedTable, Publisher, RecordFormat, Sink, Upstream};
use freshet_formats::avro::RowSchema;
use freshet_storage::Part;
use freshet_types::{Error, Field, Notices, Oid, Result, Severity, error};

use crate::database::{Database, IDENTITY};
use crate::link::kafka::{Cluster, Producer};
use crate::link::publication::{Publications, check_tables};
use crate::link::slot::{Conversation, Sender, Slot};
use crate::link::table::RemoteTable;
use crate::link::timed_out;
use crate::link::webhook::Webhook;
use crate::record_shape::Shape;

/// How long DROP waits for the other side.
const PARTING_TIMEOUT: Duration = Duration::from_secs(15);

/// What other systems know a connector by. No two data directories give the same.
pub fn name(database: &Database, id: Oid) -> String {
    let identity = database.sequencer.world().registers.get(&IDENTITY).copied().unwrap_or(0);
    format!("freshet_{identity:016x}_{id}")
}

/// What a sink sends of its stream.
#[derive(PartialEq)]
pub struct Sent {
    pub stream: Oid,
    pub slots: Vec<usize>,
    pub fields: Vec<Field>,
    /// How many of those the stream had when the sink was made. A table need not have the others.
    pub required: usize,
    /// The sets of fields that tell the rows apart.
    pub keys: Vec<Vec<usize>>,
    /// Of a sink to Kafka.
    pub shape: Option<Shape>,
}

impl Sent {
    pub fn of(catalog: &Catalog, sink: &Object) -> Result<Self> {
        let Publisher::Local { stream, .. } = super::definition(sink)?.source else {
            return Err(Error::internal("a sink has no stream"));
        };
        let is_required =
            |slot: &&usize| sink.dependencies.iter().any(|on| on.object == stream && on.slots.contains(slot));
        let columns = catalog.relation(stream)?.columns.iter();
        let (slots, fields): (Vec<_>, _) =
            columns.map(|column| (column.slot, Field::new(&column.name, column.ty))).unzip();
        let is_derived = catalog.object(stream)?.derived().is_some();
        let unique = catalog
            .indexes(stream)
            .filter(|(_, index)| index.keys.is_empty() && if is_derived { index.is_implicit } else { index.is_unique });
        let keys = unique.filter_map(|(_, index)| {
            index.slots.iter().map(|slot| slots.iter().position(|sent| sent == slot)).collect()
        });
        let shape = match &super::definition(sink)?.sink {
            Some(Sink::Kafka(topic)) => {
                let is_raw = catalog.relation(stream)?.options.is_raw_topic
                    && topic.envelope != freshet_catalog::Envelope::Debezium;
                Some(Shape::of(catalog, stream, topic.format.map_or(is_raw, |format| format == RecordFormat::Raw))?)
            }
            _ => None,
        };
        Ok(Self {
            stream,
            keys: keys.collect(),
            required: slots.iter().filter(is_required).count(),
            slots,
            fields,
            shape,
        })
    }

    /// What is read of each change.
    pub fn parts(&self) -> Vec<Part> {
        self.shape
            .as_ref()
            .map_or_else(|| self.slots.iter().copied().map(Part::Slot).collect(), |shape| shape.parts.clone())
    }
}

pub async fn check_sink(
    database: &Database,
    catalog: &Catalog,
    object: &Object,
    sink: &Sink,
    is_new: bool,
    notices: &Notices,
) -> Result<()> {
    match sink {
        Sink::Kafka(topic) => {
            let (sent, name) = (Sent::of(catalog, object)?, name(database, object.id));
            if topic.registry.is_some() {
                RowSchema::new("Value", &sent.fields)?;
            }
            super::topics::check(topic, &Cluster::of_sink(topic, &name)?).await?;
            // Opening one would fence the producer of a sink that is at work.
            if is_new { Producer::open(topic, &name).await.map(drop) } else { Ok(()) }
        }
        Sink::Http { url, secret } => Webhook::new(url, secret.as_ref())?.connect().await.map(drop),
        Sink::Postgres { connection, table } => {
            let sent = Sent::of(catalog, object)?;
            let remote = RemoteTable::open(&connection.0, table, &sent.fields, sent.required, &sent.keys).await?;
            remote.prepare().await?;
            if is_new && !remote.is_empty().await? {
                notices.notice(format!(
                    "table \"{table}\" on the remote server already has rows, which the sink does not remove"
                ));
            }
            Ok(())
        }
    }
}

/// Fails unless the publications can be followed. Gives their tables, and the identity of their server.
pub async fn check_upstream(
    upstream: &Upstream,
    is_new: bool,
    notices: &Notices,
) -> Result<(Vec<PublishedTable>, i64)> {
    let mut session = Conversation::open(&upstream.connection.0, false).await?;
    let tables = Publications::check(&mut session, upstream).await?.tables(&mut session).await?;
    let sender = Sender::open(&upstream.connection.0, &mut session).await?;
    if is_new {
        Slot::check_room(&mut session).await?;
    }
    check_tables(&mut session, &tables, notices).await?;
    Ok((tables, sender.system))
}

/// Removes what a connector that has been dropped keeps on the other side.
pub async fn part(database: &Database, object: &Object, notices: &Notices) {
    let (Some(subscription), name) = (object.subscription(), name(database, object.id)) else { return };
    let leave = async {
        let _turn = database.consumers.take_turn(object.id).await;
        match (subscription.upstream(), &subscription.sink) {
            (Some(upstream), _) => {
                Slot(name.clone()).remove(&mut Conversation::open(&upstream.connection.0, false).await?).await
            }
            (_, Some(Sink::Postgres { connection, table })) => {
                RemoteTable::forget(&connection.0, table, &format!("{name}_")).await
            }
            _ => Ok(()),
        }
    };
    // A sink's position is one small row, but a slot keeps WAL until the upstream's disk is full.
    if let Err(cause) = tokio::time::timeout(PARTING_TIMEOUT, leave).await.map_err(timed_out).flatten()
        && subscription.upstream().is_some()
    {
        let warning =
            error!(WARNING, "replication slot \"{name}\" was not dropped, and keeps the publisher's WAL: {cause}")
                .with_hint(format!("Run this on the publisher: SELECT pg_drop_replication_slot('{name}');"));
        tracing::warn!(warning = ?warning.message);
        notices.push(Severity::Warning, warning);
    }
}
