//! Notices a standby whose results differ from the primary's.
//!
//! Both take a digest at the first epoch of each second: for each relation that has changed, its next offset and a checksum
//! of its last changes. So any difference in the number of changes is found, and most in their values.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use freshet_storage::Version;
use freshet_txn::World;
use freshet_types::{Offset, Oid, Result, row};
use xxhash_rust::xxh3::Xxh3;

use crate::home::Fitness;
use crate::messages::Digest;
use crate::node::{Node, TICK};

/// How many of a relation's last changes a checksum covers.
const COVERED_CHANGES: u64 = 4096;

/// A derived stream that has not reached the epoch after this long is left out.
const PATIENCE: Duration = Duration::from_secs(3);

const KEPT_DIGESTS: usize = 16;

pub fn keep(digests: &mut VecDeque<Digest>, digest: Digest) {
    digests.push_back(digest);
    if digests.len() > KEPT_DIGESTS {
        digests.pop_front();
    }
}

/// It does not depend on how the changes are divided into blocks.
fn checksum(version: &Version) -> Result<u64> {
    let (end, parts, mut sum) = (version.next_offset(), version.layout.all_slots(), Xxh3::new());
    let mut next = end.saturating_sub(COVERED_CHANGES).max(version.extent().first_offset).max(version.readable_from()?);
    while let Some(changes) = version.changes(next..end, &parts)? {
        for (at, bytes) in row::encode(changes.delta.batch.columns(), changes.delta.len()).iter().enumerate() {
            sum.update(&changes.delta.weight(at).to_le_bytes());
            sum.update(bytes);
        }
        next = changes.offsets.end;
    }
    Ok(sum.digest())
}

/// `audited` has each relation's next offset when it was last in a digest.
fn digest(world: &World, audited: &mut HashMap<Oid, Offset>) -> Digest {
    audited.retain(|id, _| world.cell(*id).is_some());
    let relations = world.relations().filter_map(|id| {
        // One that has stopped may have done so for want of this machine's memory or disk.
        let version = world.version(id).filter(|version| version.status.failure.is_none())?;
        let is_new = audited.insert(id, version.next_offset()) != Some(version.next_offset());
        Some((id, (version.next_offset(), is_new.then(|| checksum(version))?.ok()?)))
    });
    Digest { epoch: world.epoch, relations: relations.collect() }
}

/// A relation in which a digest of ours differs from the primary's.
fn difference(ours: &Digest, theirs: &Digest) -> Option<Oid> {
    let differs = |(id, own): &(&Oid, _)| theirs.relations.get(id).is_some_and(|other| other != *own);
    ours.relations.iter().filter(|_| ours.epoch == theirs.epoch).find(differs).map(|(id, _)| *id)
}

pub fn run(node: &Node) {
    let mut audited = HashMap::new();
    loop {
        std::thread::sleep(TICK);
        let next = node.state.lock().unaudited.front().cloned();
        if let Some((world, since)) = next
            && (since.elapsed() > PATIENCE || world.derivations.keys().all(|id| world.version(*id).is_some()))
        {
            let digest = digest(&world, &mut audited);
            let mut state = node.state.lock();
            state.unaudited.pop_front();
            keep(&mut state.digests, digest);
        }
        let mut state = node.state.lock();
        let found = state
            .digests
            .iter()
            .find_map(|ours| state.primary_digests.iter().find_map(|theirs| difference(ours, theirs)));
        if let Some(relation) = found.filter(|_| state.member.reigning().is_none()) {
            (state.member.is_fit, state.link) = (false, state.link + 1);
            state.activity = Some("its results differ from the primary's".to_owned());
            state.primary_digests.clear();
            drop(state);
            tracing::error!(
                relation = relation.0,
                "this standby's results differ from the primary's: it leaves the in-sync set, and copies the primary's data"
            );
            while let Err(error) = node.home.update(|papers| papers.fitness = Fitness::Diverged) {
                tracing::error!(%error, "could not note that");
                std::thread::sleep(PATIENCE);
            }
            return;
        }
    }
}
