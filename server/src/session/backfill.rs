//! Fills a new derived stream on the thread of its CREATE, where it can be cancelled and holds up no other.

use std::time::{Duration, Instant};

use freshet_storage::{IndexSpec, Slot, Version};
use freshet_types::{Oid, Result};

use crate::caller::Caller;
use freshet_catalog::Derived;
use freshet_engine::Moment;
use freshet_engine::lineage;
use freshet_engine::{Definition, SeenBy, Stream};

/// A backfill goes on privately until it is this close to the latest commit, so that attaching it holds up nobody.
const CLOSE_ENOUGH: Duration = Duration::from_millis(20);

/// Or for this many rounds, if writers keep ahead of it.
const MOST_ROUNDS: usize = 8;

/// An empty relation for a derived stream, its definition, and the index on its key.
fn parts(caller: &Caller, id: Oid, derived: &Derived) -> Result<(Version, Definition, Option<IndexSpec>)> {
    let (relation, storage) = (caller.catalog.relation(id)?, &caller.database.sequencer.storage);
    let mut version = storage.derived_relation(id, relation.slots.iter().copied().map(Slot::from).collect());
    version.layout_mut().compression = relation.options.compression;
    let key = caller.catalog.indexes(id).find(|(_, index)| index.is_implicit);
    let key = key.map(|(object, index)| IndexSpec { id: object.id, slots: index.slots.clone(), is_hashed: false });
    let key_index = key.as_ref().map(|key| key.id);
    let relations = SeenBy(&caller.catalog, caller.catalog.object(id)?.owner);
    Ok((version, Definition::new(&relations, derived, key_index, relation.append_only)?, key))
}

/// A successor that is to be filled at its commit, since its inputs change then.
pub fn unfilled(caller: &Caller, id: Oid, derived: &Derived) -> Result<Stream> {
    let (version, definition, key) = parts(caller, id, derived)?;
    Stream::unfilled(version, definition, key, &caller.database.sequencer.storage)
}

/// A stream that is ready to be attached, or to take over.
pub async fn backfill(caller: &Caller, id: Oid, derived: &Derived) -> Result<Stream> {
    let ((version, definition, key), storage) = (parts(caller, id, derived)?, &caller.database.sequencer.storage);
    // This keeps a table's history until the backfill has read it.
    let _reader = caller.backend.add_reader(definition.inputs().to_vec());
    let mut started = Instant::now();
    let mut stream = at_latest(caller, derived, |now| Stream::backfill(storage, version, definition, key, now)).await?;
    for _ in 1..MOST_ROUNDS {
        if std::mem::replace(&mut started, Instant::now()).elapsed() < CLOSE_ENOUGH {
            break;
        }
        at_latest(caller, derived, |now| stream.catch_up(now)).await?;
    }
    Ok(stream)
}

/// Runs `work` at the latest commit, once the stream's inputs have reached it.
async fn at_latest<T>(caller: &Caller, derived: &Derived, work: impl FnOnce(&Moment) -> Result<T>) -> Result<T> {
    let Caller { catalog, database, backend, .. } = caller;
    let ((time, holds), world) = (database.sequencer.clock(), database.sequencer.world());
    backend.catch_up(&world, derived.plan.inputs.iter().flat_map(|&input| lineage(&world, input))).await?;
    work(&Moment { world: &world, catalog, time, holds: &holds, interrupt: &backend.interrupt })
}
