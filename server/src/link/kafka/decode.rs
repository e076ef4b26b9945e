//! The keys and values of a topic's records as JSON, whichever format they have.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use freshet_catalog::{Envelope, Topic};
use freshet_formats::avro::{Decoder, WriterSchema, unframe};
use freshet_formats::utf8;
use freshet_types::{Error, Result};

use super::{Records, Registry};

/// Past this many, the schemas that have been fetched are forgotten.
const MOST_SCHEMAS: usize = 256;

/// Those that records have named. One that is unknown or invalid is the fault of each record that names it.
pub struct Schemas {
    registry: Option<Registry>,
    reads_keys: bool,
    known: BTreeMap<u32, Result<WriterSchema>>,
}

/// With `None`, the records are JSON already.
pub struct Decoders<'a>(Option<BTreeMap<u32, Result<Decoder<'a>>>>);

impl Schemas {
    pub fn new(topic: &Topic) -> Result<Self> {
        let registry = topic.registry.as_ref().map(Registry::new).transpose()?;
        Ok(Self { registry, reads_keys: topic.envelope != Envelope::Append, known: BTreeMap::new() })
    }

    /// Fetches what these records need.
    pub async fn decoders(&mut self, records: &Records) -> Result<Decoders<'_>> {
        let Some(registry) = &self.registry else { return Ok(Decoders(None)) };
        let parts =
            records.list.iter().flat_map(|own| [records.key(own).filter(|_| self.reads_keys), records.value(own)]);
        let ids: BTreeSet<_> = parts.filter_map(|part| Some(unframe(part?).ok()?.0)).collect();
        let has_room = self.known.len() < MOST_SCHEMAS;
        self.known.retain(|_, schema| has_room && schema.is_ok());
        for id in &ids {
            if !self.known.contains_key(id) {
                match registry.schema(*id).await {
                    Err(error) if !error.state.is_caused_by_data() => return Err(error),
                    schema => self.known.insert(*id, schema),
                };
            }
        }
        let named = self.known.iter().filter(|(id, _)| ids.contains(id));
        let decoders =
            named.map(|(id, schema)| (*id, schema.as_ref().map_err(Error::clone).and_then(WriterSchema::decoder)));
        Ok(Decoders(Some(decoders.collect())))
    }
}

impl Decoders<'_> {
    pub fn value<'a>(&self, bytes: &'a [u8]) -> Result<Cow<'a, str>> {
        let Some(decoders) = &self.0 else {
            let hint = "It starts as Avro does, which needs format = 'avro' and a schema_registry.";
            return utf8(bytes)
                .map(Cow::Borrowed)
                .map_err(|error| if unframe(bytes).is_ok() { error.with_hint(hint) } else { error });
        };
        let (id, body) = unframe(bytes)?;
        let decoder = decoders.get(&id).ok_or_else(|| Error::internal("a schema has not been fetched"))?;
        decoder.as_ref().map_err(Error::clone)?.to_json(body).map(Cow::Owned)
    }

    /// A topic whose values are Avro often has plain text for keys, and no text starts with a zero.
    pub fn key<'a>(&self, bytes: &'a [u8]) -> Result<Cow<'a, str>> {
        if bytes.first() == Some(&0) { self.value(bytes) } else { utf8(bytes).map(Cow::Borrowed) }
    }
}
