//! Turns a sink's changes into records, and sends those.

use std::collections::BTreeMap;

use freshet_catalog::{Envelope, Topic};
use freshet_formats::avro::RowSchema;
use freshet_types::{Context, Micros, Offset, Result};

use crate::connector::run::Run;
use crate::cursor::Chunk;
use crate::link::kafka::{Producer, Registry};
use crate::record_shape::{Half, Shape};

/// Of retracted rows that wait for the other halves of their updates. Past it, they are sent as deletions.
const MOST_WAITING_BYTES: usize = 16 << 20;

pub(super) struct Writer<'a> {
    run: &'a Run,
    producer: &'a Producer,
    pub shape: Shape,
    is_debezium: bool,
    /// For Avro, the schema of any keys and that of the values, each with its id.
    schemas: [Option<(RowSchema, u32)>; 2],
    /// By key, the rows that the present commit has retracted, each with its offset. A commit has its retractions first.
    waiting: BTreeMap<Vec<u8>, (i64, Vec<u8>)>,
    waiting_bytes: usize,
    /// Of the present commit.
    time: Option<Micros>,
}

impl<'a> Writer<'a> {
    pub async fn new(run: &'a Run, producer: &'a Producer, topic: &Topic, shape: &Shape) -> Result<Self> {
        let mut schemas = [None, None];
        let halves = [("Key", "key", &shape.key), ("Value", "value", &shape.value)];
        for (own, (name, suffix, fields)) in schemas.iter_mut().zip(halves) {
            let Some(url) = topic.registry.as_ref().filter(|_| !fields.is_empty()) else { continue };
            let schema = RowSchema::new(name, fields)?;
            let id = Registry::new(url)?.register(&format!("{}-{suffix}", topic.name), &schema.text).await?;
            *own = Some((schema, id));
        }
        let (shape, is_debezium) = (shape.clone(), topic.envelope == Envelope::Debezium);
        Ok(Self { run, producer, shape, is_debezium, schemas, waiting: BTreeMap::new(), waiting_bytes: 0, time: None })
    }

    /// `time_of` gives when the change at an offset was committed.
    pub async fn write(
        &mut self,
        chunk: &Chunk,
        is_snapshot: bool,
        mut time_of: impl FnMut(Offset) -> Result<Option<Micros>>,
    ) -> Result<()> {
        let (context, shape, schemas) = (Context::default(), self.shape.clone(), std::mem::take(&mut self.schemas));
        let halves = shape.halves(&chunk.delta.batch, &context)?;
        let encoders = schemas.iter().map(|own| own.as_ref().map(|(schema, id)| schema.encoder(*id)).transpose());
        let encoders = encoders.collect::<Result<Vec<_>>>()?;
        let print = |at: usize, row: usize, bytes: &mut Vec<u8>| {
            let half: &Half = &halves[at];
            let Some(encoder) = &encoders[at] else { return Ok(half.print(row, bytes).is_some()) };
            bytes.clear();
            encoder.write(&half.rows, row, &context, bytes).map(|()| true)
        };
        let (mut key, mut value) = (Vec::new(), Vec::new());
        for (row, &offset) in chunk.offsets.values().iter().enumerate() {
            let (is_added, time) = (chunk.delta.weight(row) > 0, time_of(offset as Offset)?);
            if time != self.time || self.waiting_bytes > MOST_WAITING_BYTES {
                self.send_waiting().await?;
                self.time = time;
            }
            let printed = print(0, row, &mut key)
                .and_then(|has_key| Ok((has_key, (is_added || self.is_debezium) && print(1, row, &mut value)?)));
            let (key, value) = match printed {
                Ok((has_key, has_value)) => (has_key.then_some(&key[..]), has_value.then_some(&value[..])),
                Err(error) => {
                    self.run.skip(error, &format!("the change at offset {offset}"))?;
                    continue;
                }
            };
            match (self.is_debezium, key, value) {
                (true, Some(key), Some(row)) if !is_added => {
                    self.waiting_bytes += key.len() + row.len();
                    self.waiting.insert(key.to_vec(), (offset, row.to_vec()));
                }
                (true, _, row) => {
                    let before = key.and_then(|key| self.waiting.remove(key)).map(|waiting| waiting.1);
                    let event = match is_added {
                        true => self.event(before.as_deref(), row, is_snapshot),
                        false => self.event(row, None, false),
                    };
                    self.send(key, Some(&event), offset).await?;
                }
                (false, ..) => self.send(key, value, offset).await?,
            }
        }
        drop(encoders);
        self.schemas = schemas;
        Ok(())
    }

    pub async fn send_waiting(&mut self) -> Result<()> {
        self.waiting_bytes = 0;
        for (key, (offset, before)) in std::mem::take(&mut self.waiting) {
            self.send(Some(&key), Some(&self.event(Some(&before), None, false)), offset).await?;
        }
        Ok(())
    }

    fn event(&self, before: Option<&[u8]>, after: Option<&[u8]>, is_snapshot: bool) -> Vec<u8> {
        let op = match (before, after) {
            (_, None) => 'd',
            (Some(_), _) => 'u',
            _ if is_snapshot => 'r',
            _ => 'c',
        };
        let time_ms = self.time.unwrap_or_else(freshet_types::time::now).div_euclid(1000);
        let (null, tail) = (&b"null"[..], format!(",\"op\":\"{op}\",\"ts_ms\":{time_ms}}}"));
        [b"{\"before\":", before.unwrap_or(null), b",\"after\":", after.unwrap_or(null), tail.as_bytes()].concat()
    }

    async fn send(&self, key: Option<&[u8]>, value: Option<&[u8]>, offset: i64) -> Result<()> {
        let sent = self.producer.send(key, value, self.time).await;
        sent.or_else(|error| self.run.skip(error, &format!("the change at offset {offset}")))
    }
}
