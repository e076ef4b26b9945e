//! A Kafka for sources and sinks: krafka's stand-in, or the real brokers that `FRESHET_TEST_KAFKA` names.

use std::sync::Arc;
use std::time::Duration;

use krafka::testing::{ApiKey, FakeBroker};
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio::sync::watch;

pub const TIMEOUT: Duration = Duration::from_secs(30);
const END_TRANSACTION: [u8; 2] = [0, 26];

pub struct Cluster {
    pub brokers: String,
    /// It has three partitions.
    pub topic: String,
    stand_in: Option<(Arc<FakeBroker>, watch::Sender<bool>)>,
    producer: BaseProducer,
    runtime: Runtime,
}

async fn read_frame(from: &mut (impl AsyncReadExt + Unpin)) -> std::io::Result<Vec<u8>> {
    let mut frame = vec![0; from.read_u32().await? as usize];
    from.read_exact(&mut frame).await.map(|_| frame)
}

async fn write_frame(to: &mut TcpStream, frame: &[u8]) -> std::io::Result<()> {
    to.write_all(&[&(frame.len() as u32).to_be_bytes(), frame].concat()).await
}

/// The stand-in reads EndTxn only in version 3's compact layout, which librdkafka does not write. So that one is translated.
async fn translate(mut client: TcpStream, broker: String) -> std::io::Result<()> {
    let mut broker = TcpStream::connect(broker).await?;
    client.set_nodelay(true).and(broker.set_nodelay(true))?;
    loop {
        let mut request = read_frame(&mut client).await?;
        let is_end = request.starts_with(&END_TRANSACTION);
        if is_end {
            // The high byte of the id's length becomes the header's count of tags.
            let id = 10 + usize::from(request[9]);
            (request[3], request[id + 1]) = (3, request[id + 1] + 1);
            request.push(0);
        }
        write_frame(&mut broker, &request).await?;
        let mut answer = read_frame(&mut broker).await?;
        if is_end {
            answer.remove(4);
            answer.truncate(10);
        }
        write_frame(&mut client, &answer).await?;
    }
}

impl Cluster {
    pub fn start() -> Self {
        let Ok(brokers) = std::env::var("FRESHET_TEST_KAFKA") else { return Self::stand_in() };
        let cluster = Self::at(brokers, None, Runtime::new().unwrap());
        let admin: AdminClient<_> = cluster.config().create().unwrap();
        let topic = NewTopic::new(&cluster.topic, 3, TopicReplication::Fixed(-1));
        cluster.runtime.block_on(admin.create_topics([&topic], &AdminOptions::new())).unwrap().remove(0).unwrap();
        cluster
    }

    /// For tests that do to it what they cannot do to a real one.
    pub fn stand_in() -> Self {
        let runtime = Runtime::new().unwrap();
        let (broker, listener) = runtime
            .block_on(async { (FakeBroker::start().await.unwrap(), TcpListener::bind("127.0.0.1:0").await.unwrap()) });
        let (address, inner, (is_up, watched)) =
            (listener.local_addr().unwrap(), broker.bootstrap_servers(), watch::channel(true));
        broker.with_state(|state| state.brokers[0].port = address.port().into());
        broker.set_api_versions(ApiKey::EndTxn, 1, 1);
        broker.set_api_versions(ApiKey::TxnOffsetCommit, 3, 3);
        runtime.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let (relay, mut is_up) = (translate(client, inner.clone()), watched.clone());
                tokio::spawn(async move {
                    tokio::select! { _ = relay => {}, _ = is_up.wait_for(|is_up| !is_up) => {} }
                });
            }
        });
        let cluster = Self::at(address.to_string(), Some((Arc::new(broker), is_up)), runtime);
        cluster.broker().create_topic(&cluster.topic, 3);
        cluster
    }

    fn at(brokers: String, stand_in: Option<(Arc<FakeBroker>, watch::Sender<bool>)>, runtime: Runtime) -> Self {
        let producer =
            ClientConfig::new().set("bootstrap.servers", &brokers).set("enable.idempotence", "true").create().unwrap();
        Self { brokers, topic: format!("test-{:08x}", rand::random::<u32>()), stand_in, producer, runtime }
    }

    pub fn broker(&self) -> &FakeBroker {
        &self.stand_in.as_ref().unwrap().0
    }

    pub fn set_reachable(&self, is_up: bool) {
        self.stand_in.as_ref().unwrap().1.send_replace(is_up);
    }

    pub fn config(&self) -> ClientConfig {
        ClientConfig::new().set("bootstrap.servers", &self.brokers).clone()
    }

    /// What follows FROM or INTO. `more` starts with a comma.
    pub fn clause(&self, more: &str) -> String {
        format!("KAFKA (brokers = '{}', topic = '{}'{more})", self.brokers, self.topic)
    }

    /// Each is a value, or a key and a value with a tab between. An empty value is null.
    pub fn produce(&self, partition: i32, records: impl IntoIterator<Item = impl AsRef<str>>) {
        self.produce_by(&self.producer, partition, records);
    }

    pub fn produce_by(
        &self,
        producer: &BaseProducer,
        partition: i32,
        records: impl IntoIterator<Item = impl AsRef<str>>,
    ) {
        for record in records {
            let (key, value) =
                record.as_ref().split_once('\t').map_or((None, record.as_ref()), |(key, value)| (Some(key), value));
            let payload = Some(value).filter(|value| !value.is_empty());
            producer.send(BaseRecord { key, payload, ..BaseRecord::to(&self.topic).partition(partition) }).unwrap();
        }
        producer.flush(TIMEOUT).unwrap();
    }

    /// The committed records, one partition after another, written as for [`produce`](Self::produce).
    pub fn records(&self) -> Vec<String> {
        let mut config = self.config();
        config.set("group.id", "test").set("enable.auto.commit", "false").set("enable.partition.eof", "true");
        let consumer: BaseConsumer = config.set("fetch.wait.max.ms", "10").create().unwrap();
        let (mut assignment, mut partitions, mut ended) = (TopicPartitionList::new(), vec![Vec::new(); 3], [false; 3]);
        (0..3).for_each(|at| assignment.add_partition_offset(&self.topic, at, Offset::Beginning).unwrap());
        consumer.assign(&assignment).unwrap();
        while ended.contains(&false) {
            match consumer.poll(TIMEOUT).unwrap() {
                Err(KafkaError::PartitionEOF(at)) => ended[at as usize] = true,
                record => {
                    let record = record.unwrap();
                    let key = record.key().map(|key| String::from_utf8_lossy(key) + "\t").unwrap_or_default();
                    let value = String::from_utf8_lossy(record.payload().unwrap_or_default());
                    partitions[record.partition() as usize].push(format!("{key}{value}"));
                }
            }
        }
        partitions.concat()
    }
}
