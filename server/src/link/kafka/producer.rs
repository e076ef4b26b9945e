//! Writes records in transactions, each of which also stores a note as the offset of a group that has no members.

use std::sync::Arc;
use std::time::{Duration, Instant};

use freshet_catalog::Topic;
use freshet_types::{Error, Micros, Result, error};
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer as _, ProducerContext};
use rdkafka::{Offset, TopicPartitionList};

use super::{Cluster, Diagnosis, blocking, config};

const TIMEOUT: Duration = Duration::from_secs(15);

/// After a lost connection the client may wait for ever, whatever timeouts it was given. A new one then takes over.
const LONGEST_COMMIT: Duration = Duration::from_secs(30);

/// How long it waits for acknowledgements before it looks again.
const POLL: Duration = Duration::from_millis(1);

impl ProducerContext for Diagnosis {
    type DeliveryOpaque = ();

    /// A failed record fails its transaction.
    fn delivery(&self, outcome: &DeliveryResult<'_>, (): ()) {
        if let Err((cause, _)) = outcome {
            self.0.lock().get_or_insert_with(|| cause.to_string());
        }
    }
}

pub struct Producer {
    client: Arc<BaseProducer<Diagnosis>>,
    topic: String,
}

impl Producer {
    /// Ends any transaction that an earlier producer of this name has left, and keeps that one from writing any more.
    pub async fn open(topic: &Topic, name: &str) -> Result<Self> {
        let own = [
            ("transactional.id", name),
            // The same keys then go to the same partitions as those of Java's producers.
            ("partitioner", "murmur2_random"),
            ("queue.buffering.max.kbytes", "16384"),
        ];
        let client = config(topic, name, &own).create_with_context(Diagnosis::default());
        let client = Arc::new(client.map_err(|cause| Diagnosis::default().explain(cause))?);
        let producer = Self { client, topic: topic.name.clone() };
        producer.call(|client| client.init_transactions(TIMEOUT)).await.map(|()| producer)
    }

    async fn call(
        &self,
        call: impl FnOnce(&BaseProducer<Diagnosis>) -> KafkaResult<()> + Send + 'static,
    ) -> Result<()> {
        let client = self.client.clone();
        blocking(move || call(&client)).await?.map_err(|cause| self.client.context().explain(cause))
    }

    pub fn begin(&self) -> Result<()> {
        self.client.begin_transaction().map_err(|cause| self.client.context().explain(cause))
    }

    /// Waits while too much is on its way.
    pub async fn send(&self, key: Option<&[u8]>, value: Option<&[u8]>, time: Option<Micros>) -> Result<()> {
        let timestamp = time.map(|time| time.div_euclid(1000));
        loop {
            match self.client.send(BaseRecord { key, payload: value, timestamp, ..BaseRecord::to(&self.topic) }) {
                Ok(()) => return Ok(()),
                Err((KafkaError::MessageProduction(Code::QueueFull), _)) => self.client.poll(POLL),
                Err((KafkaError::MessageProduction(Code::MessageSizeTooLarge), _)) => {
                    return Err(error!(DATA_EXCEPTION, "the record is larger than \"message.max.bytes\""));
                }
                Err((cause, _)) => {
                    self.client.poll(POLL);
                    return Err(self.client.context().explain(cause));
                }
            }
            tokio::task::yield_now().await;
        }
    }

    /// A transaction that is left open keeps the topic's readers waiting until Kafka gives up on it.
    pub async fn abort(&self) {
        let abort = |client: &BaseProducer<Diagnosis>| {
            client.purge(rdkafka::producer::PurgeConfig::default().queue());
            client.flush(super::CONNECT_TIMEOUT).and_then(|()| client.abort_transaction(super::CONNECT_TIMEOUT))
        };
        self.call(abort).await.ok();
    }

    /// [`Cluster::note`] then gives `note`. Tools show `offset` as the group's.
    pub async fn commit(&self, cluster: &Cluster, offset: i64, note: String) -> Result<()> {
        let (topic, group) = (self.topic.clone(), cluster.client.group_metadata());
        let group = group.ok_or_else(|| Error::internal("a sink has no group"))?;
        let commit = self.call(move |client| {
            let mut offsets = TopicPartitionList::new();
            let mut own = offsets.add_partition(&topic, 0);
            own.set_metadata(note);
            own.set_offset(Offset::Offset(offset))?;
            client.send_offsets_to_transaction(&offsets, &group, TIMEOUT)?;
            // A flush would look only every 100 ms. A record that is not acknowledged in time fails, which ends this.
            while client.in_flight_count() > 0 {
                client.poll(POLL);
            }
            client.commit_transaction(TIMEOUT)
        });
        // With the brokers away, that would take a minute to fail.
        let watch = async {
            let started = Instant::now();
            while started.elapsed() < LONGEST_COMMIT {
                tokio::time::sleep(Duration::from_secs(2)).await;
                cluster.partitions().await?;
            }
            Err(error!(
                CONNECTION_FAILURE,
                "Kafka has not committed a transaction in {} seconds",
                LONGEST_COMMIT.as_secs()
            ))
        };
        tokio::select! { outcome = commit => outcome, outcome = watch => outcome }
    }
}
