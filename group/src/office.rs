//! Makes the server the primary when the charter says so, and a standby again when its term ends.

use std::collections::BTreeSet;
use std::sync::Arc;

use freshet_engine::threads::{spawn, spawn_blocking};
use freshet_txn::Term;
use freshet_types::Result;

use crate::node::{Attached, Node, TICK};
use crate::ship;

pub fn run(node: &Arc<Node>, attached: &Attached) {
    loop {
        let mut state = node.state.lock();
        while state.member.appointed().is_none() {
            node.changed.wait(&mut state);
        }
        drop(state);
        if let Err(error) = hold(node, attached) {
            tracing::warn!(%error, "could not become the primary");
            std::thread::sleep(TICK);
        }
        node.update(|state, now| state.member.resign(now));
        attached.sequencer.stand_by();
    }
}

/// Returns when the term has ended.
fn hold(node: &Arc<Node>, attached: &Attached) -> Result<()> {
    let Attached { sequencer, host, .. } = attached;
    let turn = node.turn.lock();
    // Its log counts as any member's does, and so must be on disk.
    sequencer.sync()?;
    let end = sequencer.log_end();
    let begun = node.update(|state, now| {
        state.tail.cut_after(end.last());
        state.needs.clear();
        state.primary_digests.clear();
        state.link += 1;
        state.member.begin(end, now)
    });
    drop(turn);
    let Some(term) = begun else { return Ok(()) };
    node.keep_promise(term)?;
    let shipper = node.clone();
    spawn_blocking("links", move || keep_links(&shipper, term))?;
    if !node.await_last(node.state.lock(), term) {
        return Ok(());
    }
    {
        let _turn = node.turn.lock();
        if node.state.lock().member.reigning() != Some(term) {
            return Ok(());
        }
        sequencer.confirm();
        sequencer.begin_term(term);
    }
    host.promote()?;
    sequencer.open_for_writes();
    tracing::info!(term, "this server is the primary");
    host.serve();
    let mut state = node.state.lock();
    // Each commit would wake it from `changed`.
    while state.member.reigning() == Some(term) {
        parking_lot::MutexGuard::unlocked(&mut state, || std::thread::sleep(TICK / 5));
    }
    drop(state);
    sequencer.stand_by();
    tracing::warn!(term, "this server has ceased to be the primary");
    host.demote();
    Ok(())
}

/// Gives each standby a thread, as it gets a seat.
fn keep_links(node: &Arc<Node>, term: Term) {
    let mut linked = BTreeSet::new();
    while node.state.lock().member.reigning() == Some(term) {
        let seated: BTreeSet<_> =
            node.charter().iter().flat_map(|charter| charter.servers()).filter(|id| *id != node.id).collect();
        linked.retain(|id| seated.contains(id));
        for id in &seated - &linked {
            let node = node.clone();
            let started = spawn("ship", move || async move {
                if let Some(attached) = node.attached.get() {
                    ship::run(&node, attached, term, id).await;
                }
            });
            linked.extend(started.ok().map(|()| id));
        }
        std::thread::sleep(TICK);
    }
}
