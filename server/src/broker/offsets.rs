//! A group's offset in a topic is a subscription, made at its first commit. So it is durable, keeps the stream's changes,
//! shows its lag, and goes with DROP SUBSCRIPTION.
//!
//! While the group is among the rows below the stream's history, the subscription stands at the start of the history, and
//! its second counter has the group's offset.

use std::sync::Arc;

use freshet_catalog::ddl::parse_query;
use freshet_catalog::{Catalog, Object, Publisher};
use freshet_kafka::response::Writer;
use freshet_kafka::{ByTopic, Code};
use freshet_planner::command::{CreateSubscription, Ddl};
use freshet_protocol::Session as _;
use freshet_storage::{Op, Version};
use freshet_txn::{Key, Mode};
use freshet_types::text::quote_ident;
use freshet_types::{Error, Oid, Result, SqlState};

use super::client::{Client, code_of};
use super::history::bounds;
use super::topic::{find, name_of};
use crate::session::Session;
use crate::subscription::registers;

/// Every group's subscriptions, oldest first.
pub(super) fn stored(catalog: &Catalog) -> impl Iterator<Item = (&str, &Arc<Object>)> {
    catalog.subscriptions().filter_map(|object| Some((object.subscription()?.group.as_deref()?, object)))
}

fn stream_of(object: &Object) -> Option<Oid> {
    if let Publisher::Local { stream, .. } = object.subscription()?.source { Some(stream) } else { None }
}

fn subscription(catalog: &Catalog, group: &str, stream: Oid) -> Option<Oid> {
    catalog
        .dependents(stream)
        .find(|object| object.subscription().is_some_and(|own| own.group.as_deref() == Some(group)))
        .map(|object| object.id)
}

/// The first has the group's name, and others that of their stream too.
async fn subscribe(session: &mut Session, group: &str, stream: &Object) -> Result<()> {
    let caller = session.caller()?;
    let names = [
        group.to_owned(),
        format!("{group}/{}", stream.name),
        format!("{group}/{}/{:08x}", stream.name, rand::random::<u32>()),
    ];
    let name = names
        .into_iter()
        .find(|name| caller.catalog.subscription(caller.scope.database, name).is_err())
        .unwrap_or_default();
    // It names no column, and so stands in the way of no ALTER.
    let sql = format!(
        "SELECT true AS changed FROM {}.{}",
        quote_ident(caller.catalog.name_of(stream.parent)),
        quote_ident(&stream.name)
    );
    let query = parse_query(&sql).ok_or_else(|| Error::internal("a group's query is not one"))?;
    let create = CreateSubscription { name, connection: None, target: None, group: Some(group.to_owned()), query };
    session.define(&Ddl::CreateSubscription(create), false).await.map(drop)
}

async fn commit_one(session: &mut Session, group: &str, stream: &Object, offset: i64) -> Result<()> {
    session
        .work()
        .lock(&[Key::value(stream.id, format!("group {group}").as_bytes())], Mode::Exclusive, "subscription")
        .await?;
    let caller = session.caller()?;
    caller.catalog.check_readable(caller.scope.role, stream.id)?;
    if subscription(&caller.catalog, group, stream.id).is_none() {
        subscribe(session, group, stream).await?;
    }
    let id = subscription(&session.caller()?.catalog, group, stream.id)
        .ok_or_else(|| Error::internal("a group has no subscription"))?;
    session.work().lock(&[Key::object(id)], Mode::Exclusive, "subscription").await?;
    session.caller()?.catalog.object(id)?;
    let version = caller.database.recent_version(&caller.database.sequencer.world(), stream.id);
    let bounds = |version: Arc<Version>| {
        let bounds = bounds(&caller.world, &caller.catalog, caller.scope.role, stream.id, &version);
        bounds.map(|bounds| (bounds.history_from as i64, version.next_offset() as i64))
    };
    let (first, end) = version.map_or(Ok((0, 0)), bounds)?;
    let position = offset.clamp(first, end);
    for (register, value) in registers(id).into_iter().zip([Some(position), (position != offset).then_some(offset)]) {
        if session.work().transaction.register(register) != value {
            session.work().transaction.push(register, Op::Register(value));
        }
    }
    session.finish().await
}

pub(super) async fn commit<'a>(
    client: &mut Client,
    group: &str,
    offsets: &ByTopic<'a, i64>,
    allowed: Result<(), Code>,
) -> ByTopic<'a, Result<(), Code>> {
    let code = |error: Error| match code_of(&error) {
        _ if error.state == SqlState::TOO_MANY_CONNECTIONS => Code::GROUP_MAX_SIZE_REACHED,
        code @ (Code::TOPIC_AUTHORIZATION_FAILED | Code::UNKNOWN_TOPIC_OR_PARTITION) => code,
        _ => Code::COORDINATOR_NOT_AVAILABLE,
    };
    let mut outcomes = Vec::new();
    for (topic, partitions) in offsets {
        let mut own = Vec::new();
        for (partition, offset) in partitions {
            let outcome = match allowed.and_then(|()| find(client, topic, *partition).map_err(code)) {
                Ok((session, stream)) => {
                    let outcome = commit_one(session, group, &stream, *offset).await;
                    session.roll_back();
                    session.notices().take();
                    outcome.map_err(code)
                }
                Err(code) => Err(code),
            };
            own.push((*partition, outcome));
        }
        outcomes.push((*topic, own));
    }
    outcomes
}

/// With no `topics`, all in which the group has an offset.
pub(super) fn fetch(
    client: &mut Client,
    group: &str,
    topics: Option<ByTopic<()>>,
    allowed: Result<(), Code>,
    out: &mut Writer,
) -> Result<()> {
    let (world, catalog) = client.database.now()?;
    let streams = stored(&catalog)
        .filter(|(own, _)| *own == group && allowed.is_ok())
        .filter_map(|(_, object)| catalog.get(stream_of(object)?));
    let all: Vec<_> = streams.map(|stream| name_of(&catalog, stream)).collect();
    let topics = topics.unwrap_or_else(|| all.iter().map(|name| (name.as_str(), vec![(0, ())])).collect());
    let mut offset = |topic: &str, partition: i32| {
        let stream = find(client, topic, partition).ok().filter(|_| allowed.is_ok())?.1;
        let [position, own, _] =
            registers(subscription(&catalog, group, stream.id)?).map(|id| world.registers.get(&id).copied());
        // Behind a barrier it is as if it had no offset, and so does what its `auto.offset.reset` says.
        let version = client.database.recent_version(&world, stream.id)?;
        let barrier = bounds(&world, &catalog, client.role().ok()?, stream.id, &version).ok()?.barrier;
        own.or(position).filter(|_| position >= Some(barrier as i64))
    };
    let mut offsets = Vec::new();
    for (topic, partitions) in topics {
        offsets.push((
            topic,
            partitions.into_iter().map(|(partition, ())| (partition, offset(topic, partition))).collect(),
        ));
    }
    out.offset_fetch(&offsets, allowed.err().unwrap_or(Code::NONE));
    Ok(())
}
