//! CREATE and ALTER of connectors: sinks, and subscriptions to PostgreSQL. No error here repeats a secret.

use freshet_planner::bound::Start;
use freshet_planner::command::{Alteration, CreateSink, Options, unknown_option};
use freshet_types::text::quote_ident;
use freshet_types::{Error, Oid, Result, bail, error};

use super::draft::{Draft, not_a};
use super::{Effect, parse_query};
use crate::model::{
    Dependency, Kind, Namespace, Object, ObjectKind, Publisher, Secret, Sink, Subscription, SubscriptionOptions, Topic,
    Upstream,
};

pub(super) const UPSTREAM_OPTIONS: &[&str] = &["on_error"];
pub(super) const SINK_OPTIONS: &[&str] = &["on_error", "batch_size", "max_lag"];

fn options_of(given: &Options, known: &[&str], others: &[&str]) -> Result<SubscriptionOptions> {
    let mut options = SubscriptionOptions::default();
    for (name, value) in given.iter().filter(|(name, _)| !others.contains(&name.as_str())) {
        if !known.contains(&name.as_str()) {
            return Err(unknown_option(name, &[known, others]));
        }
        options.set(name, Some(value))?;
    }
    Ok(options)
}

/// The settings that a kind of sink has.
fn setting_names(kind: &str) -> Result<&'static [&'static str]> {
    match kind {
        "postgres" | "postgresql" => Ok(&["connection", "table"]),
        "http" => Ok(&["url", "secret"]),
        "kafka" => Ok(Topic::SINK_SETTINGS),
        _ => Err(Error::unsupported(format_args!("a sink into {}", kind.to_ascii_uppercase()))
            .with_hint("Sinks go INTO KAFKA, POSTGRES or HTTP.")),
    }
}

fn sink_of(kind: &str, settings: &[(String, Secret)]) -> Result<Sink> {
    let given = |name: &str| settings.iter().rfind(|setting| setting.0 == name).map(|setting| setting.1.clone());
    let required = |name: &str| given(name).ok_or_else(|| error!(SYNTAX_ERROR, "the sink needs the option \"{name}\""));
    Ok(match kind {
        "http" => Sink::Http { url: required("url")?, secret: given("secret") },
        _ => Sink::Postgres { connection: required("connection")?, table: required("table")?.0 },
    })
}

impl Draft<'_> {
    pub(super) fn add_connector(
        &mut self,
        name: &str,
        subscription: Subscription,
        dependencies: Vec<Dependency>,
        start: Start,
    ) -> Result<()> {
        let (id, database) = (self.new_oid()?, self.env.scope.database);
        self.check_free(Namespace::Subscriptions(database), name)?;
        self.create(Object {
            dependencies,
            ..Object::new(id, name, database, self.role(), Kind::Subscription(subscription))
        })?;
        self.effect(Effect::StartSubscription { subscription: id, start });
        self.effect(Effect::Connect(id));
        Ok(())
    }

    pub fn follow_publication(
        &mut self,
        name: &str,
        connection: &Secret,
        publications: &[String],
        given: &Options,
    ) -> Result<String> {
        self.check_connection(connection)?;
        let options = options_of(given, UPSTREAM_OPTIONS, &["schema"])?;
        let schema = given.iter().rfind(|option| option.0 == "schema").map(|option| option.1.clone());
        let upstream = Upstream {
            connection: connection.clone(),
            publications: publications.to_vec(),
            schema,
            tables: Vec::new(),
        };
        let subscription = Subscription::new(Publisher::Postgres(upstream), options, String::new());
        self.add_connector(name, subscription, Vec::new(), Start::Snapshot)?;
        Ok("CREATE SUBSCRIPTION".to_owned())
    }

    pub fn create_sink(&mut self, create: &CreateSink) -> Result<String> {
        self.check_may_send()?;
        let known = setting_names(&create.kind)?;
        // Options are taken in either pair of parentheses.
        let mut given: Options = create.settings.iter().map(|(name, value)| (name.clone(), value.0.clone())).collect();
        given.extend(options_of(&create.options, SINK_OPTIONS, &[])?.written());
        let (sink, options) = match create.kind.as_str() {
            "kafka" => self.sink_topic(&given).map(|(topic, options)| (Sink::Kafka(topic), options))?,
            kind => {
                let options = options_of(&given, SINK_OPTIONS, known)?;
                (sink_of(kind, &create.settings)?, options)
            }
        };

        let stream = self.find(ObjectKind::Stream, &create.stream)?;
        if !stream.relation().is_some_and(|relation| relation.is_stored()) {
            return Err(not_a(&stream, ObjectKind::Stream)
                .with_hint("Derive a stream with CREATE STREAM ... AS, and send that."));
        }
        let sql =
            format!("SELECT * FROM {}.{}", quote_ident(self.catalog.name_of(stream.parent)), quote_ident(&stream.name));
        let query = parse_query(&sql).ok_or_else(|| Error::internal("a sink's query is not one"))?;
        let (push, uses) = self.bind_continuous(&query, self, "a sink")?;
        let plan = self.continuous_query(push.query, self.env.binder.context())?;
        self.catalog.check_filled(stream.id)?;
        let source = Publisher::Local { stream: stream.id, plan };
        let subscription = Subscription { sink: Some(sink), ..Subscription::new(source, options, sql) };
        self.add_connector(&create.name, subscription, self.dependencies(&uses), create.start)?;
        Ok("CREATE SINK".to_owned())
    }

    pub(super) fn check_may_send(&self) -> Result<()> {
        if !self.is_superuser() {
            bail!(INSUFFICIENT_PRIVILEGE, "must be superuser to choose what a source or a sink connects to");
        }
        Ok(())
    }

    pub(super) fn alter_connector(&mut self, id: Oid, action: &Alteration) -> Result<()> {
        if self.alter_topic(id, action)? {
            return Ok(());
        }
        let is_sink = self.catalog.object(id)?.object_kind() == ObjectKind::Sink;
        match action {
            Alteration::Restart(Start::Now | Start::Offset(_)) if !is_sink => {
                return Err(Error::unsupported("passing over some of a publication's changes")
                    .with_hint("RESTART FROM SNAPSHOT copies the tables again, and commits the difference."));
            }
            Alteration::Connection(connection) => self.check_connection(connection)?,
            Alteration::SetOptions(given)
                if is_sink && given.iter().all(|(name, _)| name == "url" || name == "secret") =>
            {
                self.check_may_send()?;
            }
            Alteration::Publications(_) if !is_sink => {}
            Alteration::SetOptions(given) => {
                options_of(given, if is_sink { SINK_OPTIONS } else { UPSTREAM_OPTIONS }, &[])?;
                return self.change_subscription(id, action);
            }
            _ => return self.change_subscription(id, action),
        }
        self.edit(id, |object| {
            let noun = object.noun();
            let Kind::Subscription(Subscription { source, sink, .. }) = &mut object.kind else { return Ok(()) };
            match (action, source, sink) {
                (Alteration::Connection(new), Publisher::Postgres(Upstream { connection, .. }), _)
                | (Alteration::Connection(new), _, Some(Sink::Postgres { connection, .. })) => {
                    *connection = new.clone()
                }
                (Alteration::Publications(new), Publisher::Postgres(upstream), _) => {
                    upstream.publications.clone_from(new)
                }
                (Alteration::SetOptions(given), _, Some(Sink::Http { url, secret })) => {
                    for (name, value) in given {
                        match name.as_str() {
                            "url" => *url = Secret(value.clone()),
                            _ => *secret = Some(Secret(value.clone())),
                        }
                    }
                }
                _ => bail!(WRONG_OBJECT_TYPE, "{noun} \"{}\" has no such setting", object.name),
            }
            Ok(())
        })?;
        self.effect(Effect::Connect(id));
        Ok(())
    }
}
