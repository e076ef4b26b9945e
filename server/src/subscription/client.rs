//! Subscriptions that clients read: FETCH and ACK.

use std::sync::Arc;
use std::time::Duration;

use freshet_protocol::{Flow, Rows};
use freshet_storage::Op;
use freshet_txn::{Interest, Key, Mode};
use freshet_types::{Offset, Oid, Result, SqlState, bail, error};
use tokio::time::Instant;

use super::{definition, subscription_fields};
use crate::caller::Caller;
use crate::snapshot::check_columns_committed;
use crate::spool::Spool;
use crate::transaction::SessionTransaction;
use freshet_catalog::{Catalog, ContinuousQuery, Object, Privilege, Publisher, Subscription};
use freshet_engine::check_health;
use freshet_engine::{Replay, resume_offset};

pub struct Fetch {
    /// `None` is ALL.
    pub count: Option<u64>,
    pub timeout: Duration,
    pub whole_commits: bool,
    /// Whether the transaction goes on after it, so that others must wait their turn.
    pub takes_lock: bool,
}

/// The subscription of this name, if the session may read it.
pub fn readable<'a>(
    caller: &'a Caller,
    name: &str,
) -> Result<(&'a Arc<Object>, &'a ContinuousQuery, &'a Subscription)> {
    let object = caller.catalog.subscription(caller.scope.database, name)?;
    caller.catalog.check_subscription(caller.scope.role, object)?;
    match definition(object)? {
        subscription @ Subscription {
            source: Publisher::Local { plan, .. },
            target: None,
            sink: None,
            group: None,
            ..
        } => Ok((object, plan, subscription)),
        _ => {
            bail!(WRONG_OBJECT_TYPE, "subscription \"{name}\" is run by the server, and cannot be read or acknowledged")
        }
    }
}

fn check_may_acknowledge(caller: &Caller, object: &Object) -> Result<()> {
    if caller.catalog.acts_as(caller.scope.role, object.owner) {
        return Ok(());
    }
    let hint = "ACK discards changes for all its readers, so it needs UPDATE on the subscription.";
    caller
        .catalog
        .check_privilege(caller.scope.role, object.id, Privilege::Update)
        .map_err(|error| error.with_hint(hint))
}

fn position(work: &SessionTransaction, object: &Object) -> Result<Offset> {
    let position = work.transaction.register(object.id).and_then(|position| position.try_into().ok());
    position.ok_or_else(|| error!(UNDEFINED_OBJECT, "subscription \"{}\" has been dropped", object.name))
}

/// Where reading starts.
pub fn start(work: &SessionTransaction, catalog: &Catalog, role: Oid, object: &Object) -> Result<Offset> {
    if !definition(object)?.is_enabled {
        bail!(OBJECT_NOT_IN_PREREQUISITE_STATE, "subscription \"{}\" is disabled", object.name);
    }
    let (position, database) = (position(work, object)?, &work.database);
    let known = database.consumers.state(object.id).filtered;
    let first = if known.contains(&position) { known.end } else { position };
    super::check_past(&database.sequencer.world(), catalog, role, object, first)?;
    Ok(first)
}

pub async fn fetch(work: &mut SessionTransaction, caller: &Caller, name: &str, fetch: Fetch) -> Result<Rows> {
    let (object, plan, subscription) = readable(caller, name)?;
    check_columns_committed(&caller.database.sequencer.world(), &plan.query)?;
    // One who cannot acknowledge takes no turn, and so cannot keep the others waiting.
    if fetch.takes_lock && check_may_acknowledge(caller, object).is_ok() {
        work.lock(&[Key::object(object.id)], Mode::Exclusive, "subscription").await?;
        work.is_consumer = true;
    }
    let (replay, fields, sequencer) =
        (Replay::new(&plan.query, &plan.context()?)?, subscription_fields(plan), &caller.database.sequencer);
    let mut spool = Spool::new(&sequencer.storage, fields.iter().map(|field| field.ty.ty).collect());
    let (wanted, whole_commits) =
        (fetch.count.unwrap_or(u64::MAX), fetch.whole_commits || subscription.options.whole_commits);
    let watch = sequencer.watch(vec![Interest::Object(replay.stream), Interest::Documents]);
    let (mut started, mut next, deadline) = (None, 0, Instant::now().checked_add(fetch.timeout));
    loop {
        let (world, catalog) = caller.database.now()?;
        // While it waited, for the lock or for changes, others may have altered the subscription or acknowledged.
        let own = caller.backend.uncommitted.lock().clone();
        let edits =
            Vec::from_iter(own.into_iter().map(|id| (id, caller.catalog.get(id).map(|own| Object::clone(own)))));
        let rules = &if edits.is_empty() { catalog.clone() } else { Arc::new(catalog.apply(&edits)) };
        let current = rules.get(object.id).unwrap_or(object);
        rules.check_subscription(caller.scope.role, current)?;
        let first = start(work, rules, caller.scope.role, current)?;
        if started.replace(first) != Some(first) {
            next = first;
        }
        caller.backend.catch_up(&caller.database.engine, &world, &[replay.stream]).await?;
        check_health(&world, &catalog, replay.stream, caller.scope.role)?;
        if let Some(version) = world.version(replay.stream) {
            next = resume_offset(version, catalog.name_of(replay.stream), next)?;
            let mut end = Offset::MAX;
            while spool.rows() < wanted || next < end && end != Offset::MAX {
                caller.backend.interrupt.check()?;
                let mut piece = match replay.read(version, next..end) {
                    Ok(Some(piece)) => piece,
                    // The changes before one that fails are given first, so that they can be acknowledged.
                    Err(error) if spool.rows() == 0 || whole_commits => return Err(error),
                    _ => break,
                };
                let room = wanted.saturating_sub(spool.rows());
                if end == Offset::MAX && piece.delta.len() as u64 >= room {
                    piece = piece.first(room as usize);
                    let last = piece.offsets.value(room as usize - 1) as Offset;
                    end = if whole_commits { version.commit_end(last)? } else { last };
                }
                next = piece.end;
                spool.push(piece.with_offsets()?)?;
            }
        }
        if spool.rows() > 0 || wanted == 0 || deadline.is_some_and(|deadline| deadline <= Instant::now()) {
            return Ok(Rows { fields, source: Box::new(spool), flow: Flow::Pull, tag: "FETCH" });
        }
        let changed = tokio::time::timeout_at(
            deadline.unwrap_or_else(|| Instant::now() + Duration::from_secs(3600)),
            watch.changed(),
        );
        caller.backend.wait(("Activity", "StreamChanges"), changed).await?.ok();
    }
}

pub async fn acknowledge(work: &mut SessionTransaction, caller: &Caller, name: &str, offset: i64) -> Result<()> {
    let (object, plan, _) = readable(caller, name)?;
    check_may_acknowledge(caller, object)?;
    work.lock(&[Key::object(object.id)], Mode::Exclusive, "subscription").await?;
    work.is_consumer = true;
    let world = caller.database.sequencer.world();
    match caller.backend.catch_up(&caller.database.engine, &world, &plan.inputs).await {
        // What was fetched before a pause can be acknowledged during it.
        Err(paused) if paused.state == SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE => {}
        outcome => outcome?,
    }
    let end = plan
        .inputs
        .first()
        .and_then(|stream| caller.database.recent_version(&world, *stream))
        .map_or(0, |version| version.next_offset());
    if !(0..end as i64).contains(&offset) {
        let error = error!(INVALID_PARAMETER_VALUE, "cannot acknowledge offset {offset} of subscription \"{name}\"");
        return Err(error.with_detail(format!("The stream's next offset is {end}.")));
    }
    if offset as Offset >= position(work, object)? {
        work.transaction.push(object.id, Op::Register(Some(offset + 1)));
    }
    Ok(())
}
