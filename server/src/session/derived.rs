//! What DDL does to derived streams: starting, replacing and pausing them.

use freshet_catalog::Derived;
use freshet_engine::{SeenBy, cannot_keep, descendants, lineage, pause_over, paused_error};
use freshet_txn::Transaction;
use freshet_types::text::quote_ident;
use freshet_types::{Error, Oid, Result, error};

use super::backfill::{self, Backfill};
use super::control::{Open, Undo};
use super::precautions::{self, Precaution};
use crate::caller::Caller;
use crate::snapshot::check_not_replaced;

fn definition(caller: &Caller, id: Oid) -> Result<&Derived> {
    caller.catalog.object(id)?.derived().ok_or_else(|| Error::internal("a derived stream is not one"))
}

pub(super) async fn start(caller: &Caller, open: &mut Open, id: Oid) -> Result<()> {
    let derived = definition(caller, id)?;
    open.work.transaction.check_settled(&derived.plan.inputs)?;
    check_not_replaced(&open.work.transaction, &caller.world, &derived.plan.inputs)?;
    caller.database.engine.attach(Backfill::new(caller, id, derived)?.run(false).await?)?;
    open.undo.push(Undo::Detach(id));
    Ok(())
}

pub(super) async fn replace(caller: &Caller, open: &mut Open, id: Oid, keeps_history: bool) -> Result<()> {
    let (derived, transaction, engine) = (definition(caller, id)?, &mut open.work.transaction, &caller.database.engine);
    transaction.check_settled(&derived.plan.inputs)?;
    let has_settled_inputs = check_not_replaced(transaction, &caller.world, &derived.plan.inputs);
    if keeps_history {
        has_settled_inputs.clone().and(check_not_replaced(transaction, &caller.world, &[id]))?;
        check_can_go_on(caller, id, derived)?;
        check_dependants_keep_time(caller, id)?;
    }
    let is_released = is_released(caller, transaction, id, &derived.plan.inputs)?;
    let name = caller.catalog.name_of(id);
    let awaited = derived.plan.inputs.iter().chain([&id]).flat_map(|&relation| lineage(&caller.world, relation));
    let _urged = caller.database.clusters.urge(awaited.collect());
    let successor = match has_settled_inputs {
        Ok(()) => Backfill::new(caller, id, derived)?.run(keeps_history).await?,
        Err(_) => backfill::unfilled(caller, id, derived, false).map_err(|mut error| {
            error.message = format!("stream \"{name}\" cannot be rebuilt: {}", error.message);
            error
        })?,
    };
    if caller.world.pause_of(id).is_some() {
        caller.backend.notices.notice(format!("paused stream \"{name}\" is computed afresh, and will run again"));
    }
    // No checkpoint is taken from the commit until the old dataflow has finished, so that must not be far off.
    if !is_released {
        super::waiting::catch_up(caller, &caller.database.sequencer.world(), &[id]).await?;
    }
    engine.replacement(successor)?.into_iter().for_each(|op| transaction.push(id, op));
    open.precautions.extend(keeps_history.then_some((id, Precaution::NoFailingRow)));
    precautions::note_unlogged(caller, open, id, &derived.plan.inputs);
    Ok(())
}

/// Whether the commit will end a pause that the stream is under. Fails if it, or its new `inputs`, would stay under one.
fn is_released(caller: &Caller, transaction: &Transaction, id: Oid, inputs: &[Oid]) -> Result<bool> {
    let world = caller.database.sequencer.world();
    let mut upstream = inputs.iter().chain([&id]).flat_map(|&relation| lineage(&world, relation));
    let stays_paused =
        |other: &Oid| *other != id && !transaction.replaces(*other) && world.paused().any(|paused| paused == *other);
    match upstream.find(stays_paused) {
        Some(paused) => Err(paused_error(&caller.catalog, paused)),
        None => Ok(pause_over(&world, id).is_some()),
    }
}

fn check_can_go_on(caller: &Caller, id: Oid, successor: &Derived) -> Result<()> {
    let relations = SeenBy(&caller.catalog, caller.catalog.object(id)?.owner);
    match caller.database.engine.definition(id)? {
        Some(running) if !running.holds_back_as(successor, &relations)? => Err(cannot_keep(
            "The two queries hold back different rows: their windows, sessions or bounds in time differ.",
        )),
        _ => Ok(()),
    }
}

/// With `keep_history = true` they are not rebuilt, so their watermarks must come from where they did.
fn check_dependants_keep_time(caller: &Caller, id: Oid) -> Result<()> {
    for other in descendants(&caller.world, id).into_iter().skip(1) {
        let (Some(object), Some(definition)) = (caller.catalog.get(other), caller.database.engine.definition(other)?)
        else {
            continue;
        };
        if !definition.keeps_time_under(&SeenBy(&caller.catalog, object.owner))? {
            return Err(cannot_keep(format!("The windows of \"{}\" would follow other times.", object.name))
                .with_hint("Keep the column that they use as it is computed now, or give keep_history = false."));
        }
    }
    Ok(())
}

pub(super) fn set_paused(caller: &Caller, open: &mut Open, id: Oid, is_paused: bool) -> Result<()> {
    let world = caller.database.sequencer.world();
    if world.derivations.keys().any(|stream| open.work.transaction.replaces(*stream)) {
        return Err(Error::unsupported("PAUSE or RESUME in a transaction that has replaced a stream")
            .with_hint("Commit first."));
    }
    if world.pause_of(id).is_some() != is_paused {
        caller.database.engine.set_paused(id, is_paused)?;
        open.undo.push(Undo::SetPaused(id, !is_paused));
    }
    if !is_paused && caller.database.sequencer.world().pause_of(id).is_some() {
        let name = caller.catalog.name_of(id);
        return Err(error!(OBJECT_NOT_IN_PREREQUISITE_STATE, "the changes that stream \"{name}\" has missed are gone")
            .with_detail("They had passed --max-backlog.")
            .with_hint(format!("ALTER STREAM {} REBUILD computes it afresh.", quote_ident(name))));
    }
    Ok(())
}
