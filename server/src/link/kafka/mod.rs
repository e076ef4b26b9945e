//! Connections to Kafka, through librdkafka. Its calls block, so they are made on other threads, and a statement or a
//! connector that waits for one can still be stopped.

mod decode;
mod partitions;
mod producer;
mod registry;

use std::sync::Arc;
use std::time::Duration;

use freshet_catalog::Topic;
use freshet_types::{Error, Result, SqlState, error};
use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::{ClientConfig, ClientContext, Offset, TopicPartitionList};

pub use self::decode::{Decoders, Schemas};
pub use self::partitions::{Partitions, Record, Records, mark_refused};
pub use self::producer::Producer;
pub use self::registry::Registry;
use super::CONNECT_TIMEOUT;

/// Times that [`Cluster::offsets`] takes for the two ends of a partition.
pub const BEGINNING: i64 = -2;
pub const END: i64 = -1;

/// Keeps the client's last word on a failure. A call that times out does not say why.
#[derive(Clone, Default)]
struct Diagnosis(Arc<Mutex<Option<String>>>);

impl ClientContext for Diagnosis {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!(facility, message = ?message, "Kafka's client");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        if !matches!(error.rdkafka_error_code(), Some(Code::AllBrokersDown | Code::PartitionEOF)) {
            *self.0.lock() = Some(reason.to_owned());
        }
    }
}

impl ConsumerContext for Diagnosis {}

impl Diagnosis {
    fn explain(&self, cause: KafkaError) -> Error {
        let code = match &cause {
            // Its own text has the value, which may be a secret.
            KafkaError::ClientConfig(_, reason, ..) | KafkaError::ClientCreation(reason) => {
                return error!(INVALID_PARAMETER_VALUE, "Kafka's client refuses its options: {reason}");
            }
            KafkaError::Transaction(cause) => return error!(CONNECTION_FAILURE, "Kafka: {}", cause.string()),
            other => other.rdkafka_error_code(),
        };
        let state = match code {
            Some(Code::UnknownTopicOrPartition | Code::UnknownTopic) => SqlState::UNDEFINED_OBJECT,
            Some(Code::TopicAuthorizationFailed | Code::GroupAuthorizationFailed) => SqlState::INSUFFICIENT_PRIVILEGE,
            _ => SqlState::CONNECTION_FAILURE,
        };
        let reason = self.0.lock().take().filter(|_| state == SqlState::CONNECTION_FAILURE);
        // How long the attempt took would make each failure a new one.
        let reason = reason.as_deref().map(|reason| reason.split(" (after ").next().unwrap_or(reason).to_owned());
        Error::new(
            state,
            format!("Kafka: {}", reason.or(code.map(|code| code.to_string())).unwrap_or(cause.to_string())),
        )
    }
}

/// `defaults` give way to the user's options. The user's ids of a group or a transaction become prefixes of `name`, so
/// that they can match an ACL and no two connectors share one.
fn config(topic: &Topic, name: &str, defaults: &[(&str, &str)]) -> ClientConfig {
    let mut config = ClientConfig::new();
    for (option, value) in [("client.id", "freshet"), ("ssl.ca.location", "probe"), ("socket.keepalive.enable", "true")]
        .iter()
        .chain(defaults)
    {
        config.set(*option, *value);
    }
    let is_id = |option: &str| ["group.id", "transactional.id"].contains(&option);
    for (option, value) in &topic.client {
        match is_id(option) {
            true if config.get(option).is_none() => continue,
            true => config.set(option, format!("{}.{name}", value.0)),
            false => config.set(option, &value.0),
        };
    }
    if config.get("ssl.ca.pem").is_some() {
        config.remove("ssl.ca.location");
    }
    config.set("bootstrap.servers", &topic.brokers).set_log_level(RDKafkaLogLevel::Warning);
    config
}

async fn blocking<T: Send + 'static>(call: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(call).await.map_err(Error::internal)
}

/// Asks a cluster about one topic. It fetches no records, so its questions never queue behind a fetch that waits.
pub struct Cluster {
    client: Arc<BaseConsumer<Diagnosis>>,
    topic: String,
}

impl Cluster {
    pub fn of_source(topic: &Topic) -> Result<Self> {
        Self::new(topic, &config(topic, "", &[]))
    }

    /// It reads the offsets of the group `name` without waiting for a transaction that a crash has left open.
    pub fn of_sink(topic: &Topic, name: &str) -> Result<Self> {
        let own = [("group.id", name), ("isolation.level", "read_uncommitted"), ("allow.auto.create.topics", "true")];
        Self::new(topic, config(topic, name, &own).set("enable.auto.commit", "false"))
    }

    fn new(topic: &Topic, config: &ClientConfig) -> Result<Self> {
        let client =
            config.create_with_context(Diagnosis::default()).map_err(|cause| Diagnosis::default().explain(cause))?;
        Ok(Self { client: Arc::new(client), topic: topic.name.clone() })
    }

    async fn ask<T: Send + 'static>(
        &self,
        call: impl FnOnce(&BaseConsumer<Diagnosis>, &str) -> KafkaResult<T> + Send + 'static,
    ) -> Result<T> {
        let (client, topic) = (self.client.clone(), self.topic.clone());
        let outcome = blocking(move || call(&client, &topic)).await?;
        while self.client.poll(Duration::from_millis(outcome.is_err().into())).is_some() {}
        match outcome.map_err(|cause| self.client.context().explain(cause)) {
            Err(error) if error.state == SqlState::UNDEFINED_OBJECT => {
                Err(error!(UNDEFINED_OBJECT, "Kafka has no topic \"{}\"", self.topic))
            }
            outcome => outcome.inspect(|_| *self.client.context().0.lock() = None),
        }
    }

    /// How many the topic has. One that is just being made has none.
    pub async fn partitions(&self) -> Result<usize> {
        self.ask(|client, topic| {
            let metadata = client.fetch_metadata(Some(topic), CONNECT_TIMEOUT)?;
            let Some(own) = metadata.topics().first() else { return Ok(0) };
            match own.error().map(Code::from) {
                None | Some(Code::LeaderNotAvailable) => Ok(own.partitions().len()),
                Some(code) => Err(KafkaError::MetadataFetch(code)),
            }
        })
        .await
    }

    /// In each of the first `count` partitions, the offset of the first record at `time_ms` or later, or else [`END`].
    pub async fn offsets(&self, count: usize, time_ms: i64) -> Result<Vec<i64>> {
        self.ask(move |client, topic| {
            let mut times = TopicPartitionList::new();
            (0..count).try_for_each(|at| times.add_partition_offset(topic, at as i32, Offset::from_raw(time_ms)))?;
            let found = if count == 0 { times } else { client.offsets_for_times(times, CONNECT_TIMEOUT)? };
            let mut offsets = vec![END; count];
            for partition in found.elements() {
                match (partition.error().map(|()| partition.offset())?, offsets.get_mut(partition.partition() as usize))
                {
                    (Offset::Offset(offset), Some(own)) => *own = offset,
                    _ if time_ms < 0 => return Err(KafkaError::MetadataFetch(Code::OffsetNotAvailable)),
                    _ => {}
                }
            }
            Ok(offsets)
        })
        .await
    }

    /// What a sink's last transaction has stored with its group's offset.
    pub async fn note(&self) -> Result<Option<String>> {
        self.ask(|client, topic| {
            let mut wanted = TopicPartitionList::new();
            wanted.add_partition(topic, 0);
            let found = client.committed_offsets(wanted, CONNECT_TIMEOUT)?;
            let Some(own) = found.find_partition(topic, 0) else { return Ok(None) };
            own.error().map(|()| matches!(own.offset(), Offset::Offset(_)).then(|| own.metadata().to_owned()))
        })
        .await
    }
}
