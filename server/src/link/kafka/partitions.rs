//! Reads a topic in *rounds*. A round starts by asking where each partition ends, and reads each up to there and no
//! further. So between rounds, every record that is older than one which has been read has been read too.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use freshet_catalog::Topic;
use freshet_storage::PartitionPlace;
use freshet_types::{Error, Result, error};
use rdkafka::consumer::base_consumer::PartitionQueue;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::OwnedMessage;
use rdkafka::{Message, Offset, TopicPartitionList};
use tokio::sync::Notify;

use super::{BEGINNING, Cluster, Diagnosis, END, config};

/// How often it looks for new partitions.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// How long a partition whose last offsets may have no records is waited for, once its client has said that it is at the end.
const SETTLING_TIME: Duration = Duration::from_secs(3);

/// Fetched ahead, for all partitions together. Each gets at least a megabyte.
const PREFETCHED_KB: usize = 32 << 10;

/// How many records a partition gives before it is the next one's turn.
const TURN_RECORDS: usize = 4096;

/// In place of the last record that was read.
const REFUSED: Option<(i64, i64)> = Some((-1, -1));

pub struct Record {
    pub partition: usize,
    pub offset: i64,
    /// -1 if it has none.
    pub time_ms: i64,
    key: Option<Range<usize>>,
    value: Option<Range<usize>>,
}

#[derive(Default)]
pub struct Records {
    pub list: Vec<Record>,
    bytes: Vec<u8>,
}

impl Records {
    fn push(&mut self, message: &impl Message) {
        let [key, value] = [message.key(), message.payload()].map(|part| {
            let start = self.bytes.len();
            part.map(|part| self.bytes.extend_from_slice(part)).map(|()| start..self.bytes.len())
        });
        let (partition, offset) = (message.partition() as usize, message.offset());
        self.list.push(Record { partition, offset, time_ms: time_of(message), key, value });
    }

    pub fn reaches(&self, most: usize, most_bytes: usize) -> bool {
        self.list.len() >= most || self.bytes.len() >= most_bytes
    }

    /// Whether the last has the time of a tombstone, as the records of one commit do. That one's row may yet come again.
    pub fn may_end_within_update(&self) -> bool {
        let mut latest =
            self.list.iter().rev().take_while(|own| Some(own.time_ms) == self.list.last().map(|last| last.time_ms));
        latest.any(|own| own.value.is_none())
    }

    pub fn key(&self, record: &Record) -> Option<&[u8]> {
        record.key.clone().map(|range| &self.bytes[range])
    }

    pub fn value(&self, record: &Record) -> Option<&[u8]> {
        record.value.clone().map(|range| &self.bytes[range])
    }
}

fn time_of(message: &impl Message) -> i64 {
    message.timestamp().to_millis().unwrap_or(-1)
}

struct Partition {
    queue: PartitionQueue<Diagnosis>,
    place: PartitionPlace,
    /// Of this round.
    end: i64,
    /// A record of a later round.
    ahead: Option<OwnedMessage>,
    /// When its client last said that it had reached the end, if no record has come since.
    ended_at: Option<Instant>,
    /// Whether it has nothing more before `end`, though it is not known to have got there.
    is_settled: bool,
}

pub struct Partitions {
    cluster: Cluster,
    consumer: Arc<BaseConsumer<Diagnosis>>,
    partitions: Vec<Partition>,
    arrival: Arc<Notify>,
    /// The partition that goes first in the next read.
    turn: usize,
    checked_at: Instant,
    round_began: Instant,
}

fn made_again(partition: usize) -> Error {
    error!(OBJECT_NOT_IN_PREREQUISITE_STATE, "partition {partition} no longer has the records that were read from it")
        .with_hint("If the topic has been made again, run ALTER SOURCE ... RESTART FROM SNAPSHOT, or FROM NOW.")
}

fn refusal(partition: usize) -> Error {
    error!(
        OBJECT_NOT_IN_PREREQUISITE_STATE,
        "the next offset of partition {partition} has been refused as out of range"
    )
    .with_hint("Its records may have been rewritten. Run ALTER SOURCE ... RESTART FROM SNAPSHOT, or FROM NOW.")
}

/// If `error` refuses the next offset of one of `places`, marks that one, and says so. Another try might be taken for a new reader's.
pub fn mark_refused(places: &mut [PartitionPlace], error: &Error) -> bool {
    let mut unmarked = places.iter_mut().enumerate().filter(|(_, place)| place.last != REFUSED);
    unmarked.find(|(at, _)| refusal(*at) == *error).map(|(_, place)| place.last = REFUSED).is_some()
}

impl Partitions {
    /// Goes on from `places`. A partition that has none is new, and is read from its first offset.
    pub async fn open(topic: &Topic, name: &str, places: &[PartitionPlace]) -> Result<Self> {
        let cluster = Cluster::of_source(topic)?;
        let count = cluster.partitions().await?.max(places.len());
        let prefetched = (PREFETCHED_KB / count.max(1)).max(1024).to_string();
        let own = [
            ("group.id", name),
            ("enable.auto.commit", "false"),
            ("enable.auto.offset.store", "false"),
            ("enable.partition.eof", "true"),
            ("auto.offset.reset", "error"),
            ("isolation.level", "read_committed"),
            ("queued.max.messages.kbytes", &prefetched),
            ("fetch.wait.max.ms", "100"),
            ("fetch.queue.backoff.ms", "5"),
        ];
        let (diagnosis, arrival) = (Diagnosis::default(), Arc::new(Notify::new()));
        let explain = |cause| diagnosis.explain(cause);
        let consumer: Arc<BaseConsumer<_>> =
            Arc::new(config(topic, name, &own).create_with_context(diagnosis.clone()).map_err(explain)?);
        let (mut partitions, mut assignment) = (Vec::new(), TopicPartitionList::new());
        for (at, first) in cluster.offsets(count, BEGINNING).await?.into_iter().enumerate() {
            let place = places.get(at).copied().unwrap_or_default();
            if place.next < first {
                let (from, to) = (place.next, first - 1);
                return Err(error!(
                    OBJECT_NOT_IN_PREREQUISITE_STATE,
                    "Kafka has deleted offsets {from} to {to} of partition {at} before they were read"
                )
                .with_hint("To go on without them, run ALTER SOURCE ... SET (start = 'earliest')."));
            }
            if place.last == REFUSED {
                return Err(refusal(at));
            }
            // The last record is fetched again, to see that it is the same.
            let start = place.last.map(|last| last.0).filter(|last| *last >= first).unwrap_or(place.next);
            assignment.add_partition_offset(&topic.name, at as i32, Offset::Offset(start)).map_err(explain)?;
            // A queue that is split off before the assignment stays so, and no record goes to the common one.
            let queue = consumer.split_partition_queue(&topic.name, at as i32);
            let (mut queue, arrival) =
                (queue.ok_or_else(|| Error::internal("a partition has no queue"))?, arrival.clone());
            queue.set_nonempty_callback(move || arrival.notify_one());
            partitions.push(Partition {
                queue,
                place,
                end: place.next,
                ahead: None,
                ended_at: None,
                is_settled: false,
            });
        }
        consumer.assign(&assignment).map_err(explain)?;
        let now = Instant::now();
        let mut opened = Self { cluster, consumer, partitions, arrival, turn: 0, checked_at: now, round_began: now };
        opened.begin_round().await.map(|()| opened)
    }

    pub fn places(&self) -> Vec<PartitionPlace> {
        self.partitions.iter().map(|partition| partition.place).collect()
    }

    /// How many offsets of the round are left.
    pub fn behind(&self) -> u64 {
        self.partitions.iter().filter(|own| !own.is_settled).map(|own| (own.end - own.place.next).max(0) as u64).sum()
    }

    async fn begin_round(&mut self) -> Result<()> {
        let began = Instant::now();
        let ends = self.cluster.offsets(self.partitions.len(), END).await?;
        for (at, (partition, end)) in self.partitions.iter_mut().zip(ends).enumerate() {
            if end < partition.place.next {
                return Err(made_again(at));
            }
            partition.is_settled &= end == partition.end;
            partition.end = end;
        }
        self.round_began = began;
        Ok(())
    }

    pub fn round_began(&self) -> Instant {
        self.round_began
    }

    /// Waits until there may be more to [`read`](Self::read). A round begins at least every `pace`, if the last is complete.
    /// Gives false if the topic has new partitions.
    pub async fn wait(&mut self, pace: Duration) -> Result<bool> {
        let has_next_round = |own: &Self| own.behind() == 0 && own.partitions.iter().any(|own| own.ahead.is_some());
        if !has_next_round(self) {
            tokio::time::timeout(pace, self.arrival.notified()).await.ok();
        }
        if self.checked_at.elapsed() >= CHECK_INTERVAL {
            self.checked_at = Instant::now();
            if self.cluster.partitions().await? > self.partitions.len() {
                return Ok(false);
            }
            if self.behind() > 0 {
                // It fails if a partition has no leader, for which the fetches would wait in silence.
                self.cluster.offsets(self.partitions.len(), END).await?;
            }
        }
        if has_next_round(self) || (self.behind() == 0 && self.round_began.elapsed() >= pace) {
            self.begin_round().await?;
        }
        Ok(true)
    }

    /// Replaces `records` with such of the round as have arrived, up to about these limits.
    pub fn read(&mut self, records: &mut Records, most: usize, most_bytes: usize) -> Result<()> {
        records.list.clear();
        records.bytes.clear();
        self.read_on(records, most, most_bytes)
    }

    /// The same, after those that `records` has.
    pub fn read_on(&mut self, records: &mut Records, most: usize, most_bytes: usize) -> Result<()> {
        // What comes here is about connections, which the client makes again by itself.
        while let Some(event) = self.consumer.poll(Duration::ZERO) {
            if let Err(cause @ KafkaError::MessageConsumptionFatal(_)) = event {
                return Err(self.consumer.context().explain(cause));
            }
        }
        let mut idle = 0;
        while idle < self.partitions.len() {
            let (at, before) = (self.turn, records.list.len());
            if records.reaches(most, most_bytes) {
                self.arrival.notify_one();
                return Ok(());
            }
            self.turn = (at + 1) % self.partitions.len();
            let read = self.partitions[at].read(at, records, most.min(before + TURN_RECORDS), most_bytes);
            read.map_err(|cause| cause.map_or_else(|| made_again(at), |cause| self.explain(cause, at)))?;
            idle = if records.list.len() == before { idle + 1 } else { 0 };
        }
        self.pass_empty_offsets()
    }

    fn explain(&self, cause: KafkaError, partition: usize) -> Error {
        match cause.rdkafka_error_code() {
            Some(Code::AutoOffsetReset) => refusal(partition),
            _ => self.consumer.context().explain(cause),
        }
    }

    /// A transaction's marker has an offset but is no record, and neither is what has been aborted or compacted away.
    fn pass_empty_offsets(&mut self) -> Result<()> {
        if self.behind() == 0 {
            return Ok(());
        }
        let positions = self.consumer.position().map_err(|cause| self.consumer.context().explain(cause))?;
        for position in positions.elements() {
            let Some(own) = self.partitions.get_mut(position.partition() as usize) else { continue };
            if let Offset::Offset(next) = position.offset() {
                own.place.next = own.place.next.max(next.min(own.end));
            }
            own.is_settled |= own.ended_at.is_some_and(|at| at.max(self.round_began).elapsed() >= SETTLING_TIME);
        }
        Ok(())
    }
}

impl Partition {
    /// Fails with `None` if the record that was last read has become another.
    fn read(
        &mut self,
        at: usize,
        records: &mut Records,
        most: usize,
        most_bytes: usize,
    ) -> Result<(), Option<KafkaError>> {
        if let Some(message) = self.ahead.take_if(|message| message.offset() < self.end) {
            records.push(&message);
        }
        loop {
            if let Some(last) =
                records.list.last().filter(|last| last.partition == at && last.offset >= self.place.next)
            {
                self.place = PartitionPlace { next: last.offset + 1, last: Some((last.offset, last.time_ms)) };
            }
            if self.ahead.is_some() {
                self.place.next = self.end;
            }
            if self.ahead.is_some() || records.reaches(most, most_bytes) {
                return Ok(());
            }
            match self.queue.poll(Duration::ZERO) {
                None => return Ok(()),
                Some(Err(KafkaError::PartitionEOF(_))) => self.ended_at = Some(Instant::now()),
                Some(Err(cause)) => return Err(Some(cause)),
                Some(Ok(message)) => {
                    self.ended_at = None;
                    if message.offset() >= self.end {
                        self.ahead = Some(message.detach());
                    } else if message.offset() >= self.place.next {
                        records.push(&message);
                    } else if self
                        .place
                        .last
                        .is_some_and(|last| last.0 == message.offset() && last.1 != time_of(&message))
                    {
                        return Err(None);
                    }
                }
            }
        }
    }
}
