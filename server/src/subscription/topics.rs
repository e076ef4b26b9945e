//! A source's topic, as the statements that make and alter one see it.

use std::time::{Duration, Instant};

use freshet_catalog::{Catalog, Column, Envelope, Object, RecordFormat, Topic, TopicStart};
use freshet_formats::Proposal;
use freshet_formats::debezium::{self, Event};
use freshet_storage::{Intake, Op, PartitionPlace};
use freshet_txn::{Transaction, World};
use freshet_types::text::quote_ident;
use freshet_types::{Error, Oid, Result, Type, bail, error};

use crate::consumers::intake;
use crate::link::kafka::{BEGINNING, Cluster, END, Partitions, Records, Registry, Schemas};
use crate::record_shape::raw_columns;
use crate::transaction::SessionTransaction;

/// The columns that say where a record was: its partition, offset and timestamp.
pub const PLACE_COLUMNS: [&str; 3] = ["kafka_partition", "kafka_offset", "kafka_timestamp"];

const SAMPLED_RECORDS: usize = 100;
const SAMPLING_TIME: Duration = Duration::from_secs(3);

/// The other sources that have the same target.
pub fn siblings<'a>(catalog: &'a Catalog, source: &'a Object) -> impl Iterator<Item = Oid> {
    let target_of = |object: &Object| Some(object.subscription()?.intake()?.1);
    let others = target_of(source).into_iter().flat_map(|target| catalog.dependents(target));
    others.filter(move |other| other.id != source.id && target_of(other).is_some()).map(|other| other.id)
}

/// Which of a target's columns a topic's records fill.
pub struct Filled<'a> {
    pub is_raw: bool,
    /// From the records' values, and for a raw topic their keys.
    pub given: Vec<&'a Column>,
    /// Each with its place in [`PLACE_COLUMNS`].
    pub places: Vec<(usize, &'a Column)>,
    /// The primary key and its columns, unless records are only appended.
    pub key: Option<(Oid, Vec<&'a Column>)>,
}

impl<'a> Filled<'a> {
    pub fn of(catalog: &'a Catalog, topic: &Topic, target: Oid) -> Result<Self> {
        let (relation, name) = (catalog.relation(target)?, catalog.name_of(target));
        let is_raw = topic.format.map_or(relation.options.is_raw_topic, |format| format == RecordFormat::Raw);
        let writable = |name: &str| relation.column(name).filter(|column| column.generated.is_none());
        let places: Vec<_> =
            PLACE_COLUMNS.iter().enumerate().filter_map(|(at, name)| Some((at, writable(name)?))).collect();
        for (at, column) in &places {
            let types =
                [&[Type::INT4, Type::INT8, Type::INT2][..], &[Type::INT8], &[Type::TIMESTAMPTZ, Type::TIMESTAMP]][*at];
            if !types.contains(&column.ty.ty) {
                bail!(DATATYPE_MISMATCH, "column \"{}\" of \"{name}\" must be of type {}", column.name, types[0]);
            }
        }
        let given: Vec<_> = if is_raw {
            let missing = || error!(UNDEFINED_COLUMN, "format = 'raw' needs a column \"value\" in \"{name}\"");
            raw_columns(relation).into_iter().map(|name| writable(name).ok_or_else(missing)).collect::<Result<_>>()?
        } else {
            let is_given =
                |column: &&Column| column.generated.is_none() && !PLACE_COLUMNS.contains(&column.name.as_str());
            relation.columns.iter().filter(is_given).collect()
        };
        if topic.envelope == Envelope::Append {
            return Ok(Self { is_raw, given, places, key: None });
        }
        if relation.append_only {
            bail!(WRONG_OBJECT_TYPE, "this envelope updates and deletes rows, but \"{name}\" is APPEND ONLY");
        }
        let is_key = |column: &&Column| if is_raw { column.name == "key" } else { given.contains(column) };
        let key = catalog.indexes(target).find(|(_, index)| index.is_primary).and_then(|(object, index)| {
            let columns = index.slots.iter().map(|slot| relation.column_at(*slot).filter(is_key));
            Some((object.id, columns.collect::<Option<_>>()?))
        });
        if key.is_none() || (is_raw && topic.envelope == Envelope::Debezium) {
            let filled = if is_raw { "on its column \"key\"" } else { "whose columns the records fill" };
            bail!(INVALID_COLUMN_REFERENCE, "this envelope needs \"{name}\" to have a primary key {filled}");
        }
        Ok(Self { is_raw, given, places, key })
    }
}

/// Fails unless the topic, and any registry, can be reached.
pub async fn check(topic: &Topic, cluster: &Cluster) -> Result<()> {
    if let Some(url) = &topic.registry {
        Registry::new(url)?.check().await?;
    }
    cluster.partitions().await.map(drop)
}

async fn places_at(topic: &Topic, start: TopicStart) -> Result<Vec<PartitionPlace>> {
    let cluster = Cluster::of_source(topic)?;
    let count = cluster.partitions().await?;
    let time_ms = match start {
        TopicStart::Earliest => BEGINNING,
        TopicStart::Latest => END,
        TopicStart::Time(time) => time.saturating_add(999).max(0) / 1000,
    };
    let (ends, found) = (cluster.offsets(count, END).await?, cluster.offsets(count, time_ms).await?);
    let place = |(end, found)| PartitionPlace { next: if found == END { end } else { found }, last: None };
    Ok(ends.into_iter().zip(found).map(place).collect())
}

/// Has the commit put a source at `start`. With `only_on`, no partition goes back.
pub async fn move_to(work: &mut SessionTransaction, source: &Object, start: TopicStart, only_on: bool) -> Result<()> {
    let (topic, target) = super::definition(source)?.intake().ok_or_else(|| Error::internal("a source is not one"))?;
    let mut partitions = work.backend.wait(("Client", "Kafka"), places_at(topic, start)).await??;
    let world = work.database.sequencer.world();
    if let Some(Intake { partitions: before, .. }) = intake(&world, source).filter(|_| only_on) {
        partitions.resize(partitions.len().max(before.len()), PartitionPlace::default());
        partitions.iter_mut().zip(before).filter(|(new, old)| old.next >= new.next).for_each(|(new, old)| *new = *old);
    }
    work.transaction.push(target, Op::Intake(source.id, Some(Intake { partitions, is_behind: true })));
    Ok(())
}

/// Has the commit say that a source is behind. The transaction has had its lock since before `world`.
pub fn hold(transaction: &mut Transaction, world: &World, source: &Object) {
    // One that the transaction has moved is behind already.
    if let Some((_, target)) = source.subscription().and_then(|own| own.intake())
        && let Some(stored) = intake(world, source).filter(|stored| !stored.is_behind && !transaction.places(source.id))
    {
        transaction.push(target, Op::Intake(source.id, Some(Intake { is_behind: true, ..stored.clone() })));
    }
}

/// A statement that makes a target of this name for the topic's first records, if it has any that can be read.
pub async fn propose(name: &str, topic: &Topic) -> Result<Option<String>> {
    let is_append = topic.envelope == Envelope::Append;
    let (mut columns, mut key) = (vec!["key bytea".to_owned(), "value bytea".to_owned()], vec!["key".to_owned()]);
    if topic.format != Some(RecordFormat::Raw) {
        let mut proposal = Proposal::default();
        key = sample(topic, &mut proposal).await?;
        columns = proposal.definitions();
    }
    if columns.is_empty() || (!is_append && key.is_empty()) {
        return Ok(None);
    }
    let key: Vec<_> = key.iter().map(|name| quote_ident(name)).collect();
    columns.extend((!is_append).then(|| format!("PRIMARY KEY ({})", key.join(", "))));
    Ok(Some(format!("CREATE STREAM {name} ({}){}", columns.join(", "), if is_append { " APPEND ONLY" } else { "" })))
}

/// Gives the members of the keys, if the envelope has use for those.
async fn sample(topic: &Topic, proposal: &mut Proposal) -> Result<Vec<String>> {
    let mut partitions = Partitions::open(topic, "freshet", &places_at(topic, TopicStart::Earliest).await?).await?;
    let (mut schemas, mut key, mut left, began) = (Schemas::new(topic)?, Vec::new(), SAMPLED_RECORDS, Instant::now());
    while left > 0
        && partitions.behind() > 0
        && began.elapsed() < SAMPLING_TIME
        && partitions.wait(SAMPLING_TIME / 10).await?
    {
        let mut records = Records::default();
        partitions.read(&mut records, left, 1 << 20)?;
        let decoders = schemas.decoders(&records).await?;
        left = left.saturating_sub(records.list.len());
        for record in &records.list {
            let own_key = records.key(record).filter(|_| topic.envelope != Envelope::Append);
            if let Some(Ok(own)) = own_key.map(|bytes| decoders.key(bytes)) {
                let named = proposal.see(&debezium::payload(&own).unwrap_or_default());
                key = if named.is_empty() { proposal.see(r#"{"key": null}"#) } else { named };
            }
            match records.value(record).map(|bytes| decoders.value(bytes)) {
                Some(Ok(value)) if topic.envelope != Envelope::Debezium => {
                    _ = proposal.see(&debezium::payload(&value).unwrap_or_default())
                }
                Some(Ok(value)) if let Ok(Event::Put { after, .. }) = debezium::event(&value) => {
                    _ = proposal.see(&after)
                }
                _ => {}
            }
        }
    }
    Ok(key)
}
