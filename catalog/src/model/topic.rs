//! The Kafka topic of a source or a sink, and the keys that a stream's records have.

use freshet_planner::command::{Options, Secret, unknown_option};
use freshet_storage::Version;
use freshet_types::text::{format, parse};
use freshet_types::{Context, Epoch, Error, Micros, Oid, Result, Type, Value, bail, error};
use serde::{Deserialize, Serialize};

use super::{Catalog, Column, Index, Object, Relation};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Topic {
    pub brokers: String,
    pub name: String,
    /// With `None`, it is the stream's `kafka_format`.
    pub format: Option<RecordFormat>,
    pub envelope: Envelope,
    /// Its URL may hold a login.
    pub registry: Option<Secret>,
    pub start: TopicStart,
    /// The options with a dot, which go to Kafka's client.
    pub client: Vec<(String, Secret)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RecordFormat {
    Json,
    Avro,
    Raw,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Envelope {
    #[default]
    Append,
    Upsert,
    Debezium,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum TopicStart {
    #[default]
    Earliest,
    Latest,
    Time(Micros),
}

const FORMATS: [(&str, RecordFormat); 3] =
    [("json", RecordFormat::Json), ("avro", RecordFormat::Avro), ("raw", RecordFormat::Raw)];
const ENVELOPES: [(&str, Envelope); 3] =
    [("append", Envelope::Append), ("upsert", Envelope::Upsert), ("debezium", Envelope::Debezium)];

/// Exactly-once rests on the first of these. The others would have the server load or run other code.
const RESERVED: &[&str] = &[
    "auto.offset.reset",
    "enable.auto.",
    "enable.idempotence",
    "enable.partition.eof",
    "isolation.level",
    "bootstrap.servers",
    "metadata.broker.list",
    "topic.auto.",
    "plugin.",
    "sasl.kerberos.",
    "ssl.engine.",
    "ssl.providers",
    "test.",
];

/// A client's option is not shown if its name has one of these.
const SECRET_WORDS: &[&str] = &["password", "secret", "passphrase", "key.pem", "oauthbearer", "jaas"];

fn choice<T: Copy>(name: &str, value: &str, choices: &[(&str, T); 3]) -> Result<T> {
    choices.iter().find(|choice| choice.0.eq_ignore_ascii_case(value)).map(|choice| choice.1).ok_or_else(|| {
        let [first, second, third] = choices.map(|choice| choice.0);
        error!(INVALID_PARAMETER_VALUE, "invalid value for option \"{name}\": \"{value}\"")
            .with_hint(format!("It may be '{first}', '{second}' or '{third}'."))
    })
}

fn word_for<T: PartialEq>(value: &T, choices: &[(&str, T)]) -> String {
    choices.iter().filter(|choice| choice.1 == *value).map(|choice| choice.0).collect()
}

impl Topic {
    pub const SINK_SETTINGS: &[&str] = &["brokers", "topic", "format", "envelope", "schema_registry"];
    pub const SOURCE_SETTINGS: &[&str] = &["brokers", "topic", "format", "envelope", "schema_registry", "start"];

    /// `known` are the names that the statement takes, besides those with a dot.
    pub fn set(&mut self, name: &str, value: &str, known: &[&[&str]], context: &Context) -> Result<()> {
        match name {
            _ if RESERVED.iter().any(|reserved| name.starts_with(reserved)) => {
                let error = error!(INVALID_PARAMETER_VALUE, "option \"{name}\" of Kafka's client cannot be set");
                return Err(match name {
                    "auto.offset.reset" => error.with_hint("A source takes start = 'earliest', 'latest' or a time."),
                    "bootstrap.servers" => error.with_hint("Give it as brokers."),
                    _ => error,
                });
            }
            _ if name.contains('.') => {
                self.client.retain(|option| option.0 != name);
                self.client.push((name.to_owned(), Secret(value.to_owned())));
            }
            _ if !known.iter().any(|names| names.contains(&name)) => return Err(unknown_option(name, known)),
            "brokers" => value.clone_into(&mut self.brokers),
            "topic" => value.clone_into(&mut self.name),
            "format" => self.format = Some(choice(name, value, &FORMATS)?),
            "envelope" => self.envelope = choice(name, value, &ENVELOPES)?,
            "schema_registry" => self.registry = Some(Secret(value.to_owned())),
            "start" if value.eq_ignore_ascii_case("earliest") => self.start = TopicStart::Earliest,
            "start" if value.eq_ignore_ascii_case("latest") => self.start = TopicStart::Latest,
            "start" => {
                let time = parse(Type::TIMESTAMPTZ.into(), value, context)
                    .map_err(|error| error.with_hint("start may be 'earliest', 'latest' or a time."))?;
                self.start = TopicStart::Time(time.as_int().unwrap_or(0));
            }
            _ => {}
        }
        Ok(())
    }

    pub fn check(&self) -> Result<()> {
        let is_avro = self.format == Some(RecordFormat::Avro);
        let required = [
            ("brokers", self.brokers.trim().is_empty()),
            ("topic", self.name.is_empty()),
            ("schema_registry", is_avro && self.registry.is_none()),
        ];
        if let Some((name, _)) = required.iter().find(|option| option.1) {
            bail!(SYNTAX_ERROR, "the option \"{name}\" is needed");
        }
        if self.name.len() > 249
            || !self.name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
        {
            bail!(
                INVALID_PARAMETER_VALUE,
                "a topic's name has up to 249 letters, digits, dots, underscores and hyphens"
            );
        }
        if self.brokers.contains('@') {
            return Err(error!(INVALID_PARAMETER_VALUE, "brokers is a list of host:port")
                .with_hint("A login goes in \"sasl.username\" and \"sasl.password\"."));
        }
        if self.registry.is_some() && !is_avro {
            bail!(INVALID_PARAMETER_VALUE, "schema_registry is only for format = 'avro'");
        }
        if (self.format, self.envelope) == (Some(RecordFormat::Raw), Envelope::Debezium) {
            return Err(Error::unsupported("envelope = 'debezium' with format = 'raw'"));
        }
        Ok(())
    }

    /// Its settings as they would be written, but for the registry and what is secret.
    pub fn written(&self) -> Options {
        let start = match self.start {
            TopicStart::Earliest => None,
            TopicStart::Latest => Some("latest".to_owned()),
            TopicStart::Time(time) => Some(format(Type::TIMESTAMPTZ, &Value::Int(time), &Context::default())),
        };
        let own = [
            ("brokers", Some(self.brokers.clone())),
            ("topic", Some(self.name.clone())),
            ("format", self.format.map(|format| word_for(&format, &FORMATS))),
            ("envelope", (self.envelope != Envelope::Append).then(|| word_for(&self.envelope, &ENVELOPES))),
            ("start", start),
        ];
        let client = self.client.iter().filter(|(name, _)| !SECRET_WORDS.iter().any(|word| name.contains(word)));
        let own = own.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?)));
        own.chain(client.map(|(name, value)| (name.clone(), value.0.clone()))).collect()
    }
}

impl Catalog {
    /// The indexes whose columns tell a stream's rows apart. A key that `state_ttl` has forgotten may come again.
    fn row_keys(&self, stream: Oid) -> impl Iterator<Item = (&Object, &Index)> {
        let relation = self.relation(stream).ok();
        let has_ttl = self.get(stream).and_then(|own| own.derived()).is_some_and(|own| own.options.state_ttl.is_some());
        let is_required =
            move |slot: &usize| relation.and_then(|own| own.column_at(*slot)).is_some_and(|column| column.not_null);
        self.indexes(stream).filter(move |(_, index)| {
            let is_enforced =
                relation.is_some_and(Relation::is_base) && index.is_unique && index.slots.iter().all(is_required);
            index.keys.is_empty() && (is_enforced || (index.is_implicit && !has_ttl))
        })
    }

    /// The one of those that its Kafka records go by.
    fn record_key(&self, stream: Oid) -> Option<&Index> {
        self.row_keys(stream).map(|own| own.1).min_by_key(|index| !index.is_primary)
    }

    /// The columns of the key of its Kafka records, if they have any.
    pub fn unique_key(&self, stream: Oid) -> Option<Vec<&Column>> {
        let (relation, key) = (self.relation(stream).ok()?, self.record_key(stream)?);
        key.slots.iter().map(|slot| relation.column_at(*slot)).collect()
    }

    /// The last epoch of the changes that [`unique_key`](Self::unique_key) need not tell apart, since it came after them.
    pub fn keyed_after(&self, version: &Version) -> Option<Epoch> {
        let stream = version.layout.relation;
        let key = self.record_key(stream)?;
        let added_at = |(object, index): (&Object, &Index)| {
            let id = if index.is_implicit { stream } else { object.id };
            version.status.indexed.iter().find(|indexed| indexed.0 == id).map(|indexed| indexed.1)
        };
        let is_raw = self.relation(stream).is_ok_and(|relation| relation.options.is_raw_topic);
        self.row_keys(stream).filter(|own| !is_raw && own.1.slots == key.slots).map(added_at).min()?
    }
}
