//! A source's target as one transaction writes to it.
//!
//! With an envelope, each record puts or deletes the row of a key. Only the last for each key reaches the table.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, UInt32Array};
use arrow::compute::{cast, concat_batches, take_record_batch};
use freshet_catalog::{Column, Envelope, Privilege, Topic};
use freshet_formats::debezium::{self, Event};
use freshet_formats::{CopyReader, complete_key, key_object};
use freshet_storage::{Part, RowId, as_ids};
use freshet_types::copy::{CopyFormat, CopyOptions};
use freshet_types::time::checked_timestamp;
use freshet_types::{ColumnType, Context, Error, Field, Notices, Oid, Result, bail, batch_of, error, key};
use hashbrown::HashMap;

use crate::caller::Caller;
use crate::connector::run::Run;
use crate::link::kafka::{Decoders, Record, Records};
use crate::subscription::topics::Filled;
use crate::transaction::SessionTransaction;
use crate::write::{Defaults, Target, enter_as_worker};

pub(super) struct Filling {
    target: Target,
    defaults: Defaults,
    context: Context,
    envelope: Envelope,
    is_raw: bool,
    /// Whether all its records are in one order.
    is_ordered: bool,
    given: Arc<[Field]>,
    /// Which of a record's partition, offset and time each further column takes, and its type.
    places: Vec<(usize, ColumnType)>,
    primary_key: Oid,
    key: Arc<[Field]>,
    /// Where the key's columns are among all.
    key_places: Vec<usize>,
}

#[derive(Clone, Copy, PartialEq)]
enum Change {
    Delete,
    Put,
    /// Of a row that names the key that it had.
    Update,
}

/// What some records say, in their order.
struct Gathered {
    rows: CopyReader,
    /// The keys of the rows to delete.
    gone: CopyReader,
    /// All but a `Put` take the next of `gone`, and all but a `Delete` the next of `rows`.
    changes: Vec<Change>,
    /// Whether every row goes before those changes are made.
    truncates: bool,
}

fn fields(columns: &[&Column]) -> Arc<[Field]> {
    columns.iter().map(|column| Field::new(&column.name, column.ty)).collect()
}

fn whole(batches: &[RecordBatch]) -> Result<Option<RecordBatch>> {
    Ok(batches.first().map(|first| concat_batches(&first.schema(), batches)).transpose()?)
}

fn pick(rows: &RecordBatch, picked: Vec<u32>) -> Result<RecordBatch> {
    Ok(take_record_batch(rows, &UInt32Array::from(picked))?)
}

impl Filling {
    pub async fn open(
        run: &Run,
        work: &mut SessionTransaction,
        topic: &Topic,
        id: Oid,
        partitions: usize,
    ) -> Result<Self> {
        let (catalog, database) = (enter_as_worker(work, id, false).await?, &run.database);
        catalog.check_not_followed(id)?;
        catalog.check_privilege(run.object.owner, id, Privilege::Insert)?;
        let (relation, filled) = (catalog.relation(id)?, Filled::of(&catalog, topic, id)?);
        let slots: Vec<_> =
            filled.given.iter().chain(filled.places.iter().map(|place| &place.1)).map(|own| own.slot).collect();
        let caller =
            Caller::new(database, &run.backend, database.sequencer.world(), catalog.clone(), work.transaction.id());
        let (context, (primary_key, key)) =
            (caller.context(Some(work.transaction.start())), filled.key.unwrap_or((Oid(0), Vec::new())));
        Ok(Self {
            target: Target::new(&catalog, id, &Defaults::stamped(relation, &[]), &context)?,
            defaults: Defaults::new(&catalog, relation, &slots, &context)?,
            envelope: topic.envelope,
            is_raw: filled.is_raw,
            is_ordered: partitions == 1,
            given: fields(&filled.given),
            places: filled.places.iter().map(|(at, column)| (*at, column.ty)).collect(),
            key_places: key
                .iter()
                .filter_map(|own| relation.columns.iter().position(|column| column.slot == own.slot))
                .collect(),
            key: fields(&key),
            primary_key,
            context,
        })
    }

    fn reader(&self, fields: &Arc<[Field]>) -> Result<CopyReader> {
        let name = self.target.relation.name.clone();
        CopyReader::new(
            name,
            fields.clone(),
            CopyOptions::new(CopyFormat::JsonLines),
            self.context.clone(),
            Notices::default(),
        )
    }

    fn nothing_gathered(&self, truncates: bool) -> Result<Gathered> {
        Ok(Gathered { rows: self.reader(&self.given)?, gone: self.reader(&self.key)?, changes: Vec::new(), truncates })
    }

    /// A failure may leave some of them stored. Errors call the nth record line n, from 0.
    pub async fn apply(
        &mut self,
        work: &mut SessionTransaction,
        all: &Records,
        records: &[Record],
        decoders: &Decoders<'_>,
    ) -> Result<()> {
        let mut gathered = self.nothing_gathered(false)?;
        for (number, record) in (0..).zip(records) {
            self.gather(&mut gathered, [all.key(record), all.value(record)], number, decoders)?;
        }
        let (mut rows, mut gone) = (Vec::new(), Vec::new());
        gathered.rows.flush().and(gathered.gone.flush())?;
        gone.extend(std::iter::from_fn(|| gathered.gone.next_batch()).map(|keys| keys.batch));
        while let Some(given) = gathered.rows.next_batch() {
            let records = || given.lines.iter().map(|line| &records[*line as usize]);
            let places = self.places.iter().map(|&(at, ty)| place_column(at, ty, records(), &self.context));
            let columns = given.batch.columns().iter().cloned().map(Ok).chain(places).collect::<Result<_>>()?;
            rows.push(self.defaults.complete(&batch_of(columns, given.lines.len())?, &given.absent)?);
        }
        if gathered.truncates {
            for stored in work.latest(self.target.id)?.scan(self.parts()?) {
                let (ids, stored) = self.claim(work, &stored?).await?;
                self.target.remove(work, &ids, &stored).await?;
            }
        }
        if self.envelope == Envelope::Append {
            for rows in &rows {
                self.target.add(work, rows).await?;
            }
        } else {
            self.merge(work, [whole(&gone)?, whole(&rows)?], &gathered.changes).await?;
        }
        self.target.integrity().settle(work, true).await?;
        self.target.integrity().check_deferred(work, |_| true).await?;
        work.duties = Default::default();
        Ok(())
    }

    fn gather(
        &self,
        into: &mut Gathered,
        [key, value]: [Option<&[u8]>; 2],
        number: u64,
        decoders: &Decoders,
    ) -> Result<()> {
        let no_key = || error!(NOT_NULL_VIOLATION, "the record deletes a row, but has no key");
        if self.is_raw {
            into.changes.push(if value.is_some() { Change::Put } else { Change::Delete });
            return match value {
                None if self.envelope == Envelope::Upsert => {
                    into.gone.push_raw(&[Some(key.ok_or_else(no_key)?)], number)
                }
                _ => into.rows.push_raw(&[key, value][2 - self.given.len()..], number),
            };
        }
        let own_key = || {
            let text = key.map(|bytes| decoders.key(bytes)).transpose().map_err(|mut error| {
                error.message = format!("the record's key is neither text nor Avro: {error}");
                error
            })?;
            text.map(|text| debezium::payload(&text).map(Cow::into_owned)).transpose()
        };
        let named_by_key = || key_object(&own_key()?.ok_or_else(no_key)?, &self.key);
        let mut value = value.map(|bytes| decoders.value(bytes)).transpose()?;
        // Kafka Connect starts its wrapper in just this way.
        if let Some(wrapped) =
            value.as_mut().filter(|text| text.starts_with("{\"schema\":") && self.envelope != Envelope::Debezium)
            && self.given.iter().all(|field| field.name != "payload")
        {
            *wrapped = debezium::payload(wrapped)?.into_owned().into();
        }
        let (gone, row) = match (self.envelope, value) {
            (Envelope::Append, Some(row)) => return into.rows.push_object(row.as_bytes(), number),
            (Envelope::Append, None) => {
                return Err(error!(NULL_VALUE_NOT_ALLOWED, "the record's value is null")
                    .with_hint("With envelope = 'upsert', such a record deletes the row of its key."));
            }
            (Envelope::Upsert, Some(row)) => (None, Some(row)),
            (Envelope::Upsert, None) => (Some(named_by_key()?), None),
            // It follows a deletion, for the sake of Kafka's compaction.
            (Envelope::Debezium, None) => (None, None),
            (Envelope::Debezium, Some(event)) => {
                let named = |before: Option<String>| key_object(&before?, &self.key).ok();
                match debezium::event(&event)? {
                    Event::Put { before, after } => (named(before), Some(after.into())),
                    Event::Delete { before } => (Some(named(before).map_or_else(named_by_key, Ok)?), None),
                    Event::Truncate if !self.is_ordered => {
                        bail!(DATA_EXCEPTION, "a truncation cannot be placed among the records of other partitions")
                    }
                    Event::Truncate => return self.nothing_gathered(true).map(|nothing| *into = nothing),
                    Event::Other => (None, None),
                }
            }
        };
        into.changes.push(match (&gone, &row) {
            (None, None) => return Ok(()),
            (Some(_), None) => Change::Delete,
            (None, Some(_)) => Change::Put,
            (Some(_), Some(_)) => Change::Update,
        });
        if let Some(gone) = gone {
            into.gone.push_object(gone.as_bytes(), number)?;
        }
        if let Some(row) = row {
            into.rows.push_object(complete_key(row, [&self.key, &self.given], own_key)?.as_bytes(), number)?;
        }
        Ok(())
    }

    /// What reads a stored row's columns, and then its id.
    fn parts(&self) -> Result<Vec<Part>> {
        Ok(self
            .target
            .definition()?
            .columns
            .iter()
            .map(|column| Part::Slot(column.slot))
            .chain([Part::Offset])
            .collect())
    }

    /// Locks rows that were read by [`parts`](Self::parts), and takes their ids off.
    async fn claim(&self, work: &mut SessionTransaction, stored: &RecordBatch) -> Result<(Vec<RowId>, RecordBatch)> {
        let (ids, columns) = stored.columns().split_last().ok_or_else(|| Error::internal("no ids"))?;
        let ids: Vec<_> = as_ids(ids).values().iter().map(|id| *id as RowId).collect();
        let stored = batch_of(columns.to_vec(), ids.len())?;
        if !self.target.claim(work, &ids, &stored).await? {
            bail!(
                SERIALIZATION_FAILURE,
                "a row of \"{}\" was changed while a source was changing it",
                self.target.relation.name
            );
        }
        Ok((ids, stored))
    }

    async fn merge(
        &mut self,
        work: &mut SessionTransaction,
        [gone, rows]: [Option<RecordBatch>; 2],
        changes: &[Change],
    ) -> Result<()> {
        let (view, types) =
            (work.latest(self.target.id)?, self.key.iter().map(|field| field.ty.ty).collect::<Vec<_>>());
        let encode = |keys: &RecordBatch| key::encode(&types, keys.columns(), None, keys.num_rows());
        let gone_keys = gone.as_ref().map(encode).transpose()?;
        let put_keys = rows.as_ref().map(|rows| encode(&rows.project(&self.key_places)?)).transpose()?;
        let (mut gone_keys, mut put_keys) =
            (gone_keys.iter().flat_map(|keys| keys.iter()), (0..).zip(put_keys.iter().flat_map(|keys| keys.iter())));
        // For each key, the row that it is left with.
        let mut last = HashMap::<&[u8], Option<u32>>::with_capacity(changes.len());
        // For a key that updates have moved a row to or from: the key that its row had before them, if it had one.
        let mut origins = HashMap::<&[u8], Option<&[u8]>>::new();
        for &change in changes {
            let gone = (change != Change::Put).then(|| gone_keys.next()).flatten();
            let put = (change != Change::Delete).then(|| put_keys.next()).flatten();
            last.extend(gone.map(|key| (key, None)));
            last.extend(put.map(|(row, key)| (key, Some(row))));
            if let (Some(from), Some((_, to))) = (gone, put)
                && from != to
            {
                let origin = origins.insert(from, None).unwrap_or(Some(from));
                origins.insert(to, origin);
            }
        }
        let moves: HashMap<_, _> = origins.into_iter().filter_map(|(key, origin)| Some((origin?, key))).collect();
        let stored = view.lookup(self.primary_key, last.keys().copied(), self.parts()?)?.collect::<Result<Vec<_>>>()?;
        let mut replaced = None;
        if let Some(stored) = whole(&stored)? {
            let (ids, stored) = self.claim(work, &stored).await?;
            let (mut deleted, mut updated) = (Vec::new(), Vec::new());
            let keys = encode(&stored.project(&self.key_places)?)?;
            // A row that has moved takes its new key's row before one that was stored under that key can.
            let (moved, stayed): (Vec<_>, Vec<_>) =
                (0..).zip(keys.iter()).partition(|(_, key)| moves.contains_key(key));
            for (old, key) in moved.into_iter().chain(stayed) {
                match last.get_mut(moves.get(key).copied().unwrap_or(key)).map(Option::take) {
                    Some(Some(new)) => updated.push((new, old)),
                    Some(None) => deleted.push(old),
                    None => {}
                }
            }
            updated.sort_unstable();
            let ids_of = |olds: &[u32]| olds.iter().map(|old| ids[*old as usize]).collect::<Vec<_>>();
            let (news, olds): (Vec<_>, Vec<_>) = updated.into_iter().unzip();
            self.target.remove(work, &ids_of(&deleted), &pick(&stored, deleted)?).await?;
            replaced = Some((ids_of(&olds), pick(&stored, olds)?, news));
        }
        let Some(rows) = rows else { return Ok(()) };
        if let Some((ids, olds, news)) = replaced {
            self.target.replace(work, &ids, &olds, &pick(&rows, news)?).await?;
        }
        let mut added: Vec<_> = last.into_values().flatten().collect();
        added.sort_unstable();
        self.target.add(work, &pick(&rows, added)?).await.map(drop)
    }
}

/// The partitions, offsets or times of records, as `at` says.
fn place_column<'a>(
    at: usize,
    ty: ColumnType,
    records: impl Iterator<Item = &'a Record>,
    context: &Context,
) -> Result<ArrayRef> {
    let value = |record: &Record| match at {
        0 => Ok(Some(record.partition as i64)),
        1 => Ok(Some(record.offset)),
        _ => (record.time_ms >= 0).then(|| checked_timestamp(i128::from(record.time_ms) * 1000)).transpose(),
    };
    let values = cast(&records.map(value).collect::<Result<Int64Array>>()?, &ty.ty.arrow())?;
    freshet_functions::cast(&values, ty.ty, ty, false, context)
}
