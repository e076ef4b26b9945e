//! CREATE and ALTER of what reads or writes Kafka. No error here repeats a secret.

use freshet_planner::bound::Start;
use freshet_planner::command::{Alteration, CreateSource, Options};
use freshet_types::text::quote_ident;
use freshet_types::{Error, Oid, Result, SqlState, bail};

use super::Effect;
use super::connector::{SINK_OPTIONS, UPSTREAM_OPTIONS};
use super::draft::Draft;
use crate::model::{
    Catalog, Dependency, Envelope, Kind, Object, Publisher, RecordFormat, Sink, Subscription, SubscriptionOptions,
    Topic,
};

/// What may be set while a topic's records keep their meaning.
const ALTERABLE: &[&str] = &["brokers", "schema_registry", "start"];

fn topic_of(subscription: &mut Subscription) -> Option<&mut Topic> {
    match (&mut subscription.source, &mut subscription.sink) {
        (Publisher::Kafka(topic), _) | (_, Some(Sink::Kafka(topic))) => Some(topic),
        _ => None,
    }
}

/// The members of the keys of a stream's records.
fn key_names(catalog: &Catalog, stream: Oid) -> Option<Vec<&str>> {
    let relation = catalog.relation(stream).ok()?;
    Some(match catalog.unique_key(stream) {
        _ if relation.options.is_raw_topic => vec!["key"],
        Some(columns) => columns.iter().map(|column| column.name.as_str()).collect(),
        None if relation.append_only => Vec::new(),
        None => vec!["row_id"],
    })
}

impl Draft<'_> {
    /// `known` has the names of the topic's settings, and those of the subscription's options.
    fn configure(
        &self,
        (topic, options): (&mut Topic, &mut SubscriptionOptions),
        given: &Options,
        known: [&[&str]; 2],
    ) -> Result<()> {
        for (name, value) in given {
            match known[1].contains(&name.as_str()) {
                true => options.set(name, Some(value))?,
                false => topic.set(name, value, &known, self.env.binder.context())?,
            }
        }
        topic.check()
    }

    pub(super) fn sink_topic(&self, given: &Options) -> Result<(Box<Topic>, SubscriptionOptions)> {
        let (mut topic, mut options) = (Box::<Topic>::default(), SubscriptionOptions::default());
        self.configure((&mut topic, &mut options), given, [Topic::SINK_SETTINGS, SINK_OPTIONS])?;
        if (topic.format, topic.envelope) == (Some(RecordFormat::Avro), Envelope::Debezium) {
            return Err(Error::unsupported("a sink with both envelope = 'debezium' and format = 'avro'"));
        }
        Ok((topic, options))
    }

    pub fn create_source(&mut self, create: &CreateSource) -> Result<String> {
        self.check_may_send()?;
        if create.kind != "kafka" {
            return Err(Error::unsupported(format_args!("a source from {}", create.kind.to_ascii_uppercase())).with_hint(
                "Sources are FROM KAFKA. To follow a PostgreSQL, use CREATE SUBSCRIPTION ... CONNECTION ... PUBLICATION.",
            ));
        }
        let (mut topic, mut options) = (Box::<Topic>::default(), SubscriptionOptions::default());
        let given = create.settings.iter().map(|(name, value)| (name.clone(), value.0.clone())).collect();
        self.configure((&mut topic, &mut options), &given, [Topic::SOURCE_SETTINGS, UPSTREAM_OPTIONS])?;
        match self.target(&create.target) {
            Err(refusal) if refusal.state == SqlState::UNDEFINED_TABLE => {
                let parts = create.target.schema.iter().chain([&create.target.name]);
                let name = parts.map(|part| quote_ident(part)).collect::<Vec<_>>().join(".");
                self.effect(Effect::ProposeTarget { name, topic, refusal });
            }
            target => {
                // Columns are matched by name at each commit, so they may come and go.
                let target = target?;
                let on_target = Dependency { object: target.relation, slots: Vec::new() };
                let source = Subscription::new(Publisher::Kafka(topic), options, String::new());
                let source = Subscription { target: Some(target), ..source };
                self.add_connector(&create.name, source, vec![on_target], Start::Offset(0))?;
            }
        }
        Ok("CREATE SOURCE".to_owned())
    }

    /// Gives whether the connector is Kafka's, and the action one that is particular to those.
    pub(super) fn alter_topic(&mut self, id: Oid, action: &Alteration) -> Result<bool> {
        let Some(mut changed) = self.catalog.object(id)?.subscription().cloned() else { return Ok(false) };
        let (is_source, mut options) = (changed.intake().is_some(), changed.options.clone());
        let Some(topic) = topic_of(&mut changed) else { return Ok(false) };
        let known =
            if is_source { [Topic::SOURCE_SETTINGS, UPSTREAM_OPTIONS] } else { [Topic::SINK_SETTINGS, SINK_OPTIONS] };
        match action {
            Alteration::Restart(Start::Offset(_)) if is_source => {
                return Err(Error::unsupported("RESTART FROM OFFSET for a source")
                    .with_hint("Each partition has offsets of its own. SET (start = a time) moves all of them on."));
            }
            Alteration::Restart(_) => return self.change_subscription(id, action).map(|()| true),
            Alteration::SetOptions(given) if given.iter().any(|(name, _)| !known[1].contains(&name.as_str())) => {
                let is_fixed = |name: &&str| known[0].contains(name) && !ALTERABLE.contains(name);
                if let Some(name) = given.iter().map(|option| option.0.as_str()).find(is_fixed) {
                    return Err(Error::unsupported(format_args!("changing the option \"{name}\""))
                        .with_hint("Drop it, and create another."));
                }
                self.configure((topic, &mut options), given, known)?;
                if given.iter().any(|option| option.0 == "start") {
                    self.effect(Effect::SkipToStart(id));
                }
            }
            Alteration::ResetOptions(names) if names.iter().any(|name| name.contains('.')) => {
                topic.client.retain(|option| !names.contains(&option.0));
                names.iter().filter(|name| !name.contains('.')).try_for_each(|name| options.set(name, None))?;
            }
            _ => return Ok(false),
        }
        self.check_may_send()?;
        changed.options = options;
        self.edit(id, |object| {
            object.kind = Kind::Subscription(changed);
            Ok(())
        })?;
        self.effect(Effect::Connect(id));
        Ok(true)
    }

    /// A tombstone must have the key that its row was sent with, so keys cannot change under those who follow them.
    pub(super) fn check_record_keys(&self) -> Result<()> {
        let (before, after) = (self.env.catalog, &self.catalog);
        let follows_keys = |object: &Object| {
            object.subscription().is_some_and(|own| own.group.is_some() || matches!(own.sink, Some(Sink::Kafka(_))))
        };
        for object in self.edited.iter().filter_map(|id| after.get(*id).or(before.get(*id))) {
            let stream = object.index().map_or(object.id, |index| index.relation);
            let Some((old, new)) = key_names(before, stream).zip(key_names(after, stream)) else { continue };
            if old != new
                && let Some(reader) = after.dependents(stream).find(|reader| follows_keys(reader))
            {
                let (stream, noun, reader) = (after.name_of(stream), reader.noun(), &reader.name);
                bail!(
                    DEPENDENT_OBJECTS_STILL_EXIST,
                    "cannot change the key of the Kafka records of \"{stream}\" until {noun} \"{reader}\" is dropped"
                );
            }
        }
        Ok(())
    }
}
