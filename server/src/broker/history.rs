//! Who may read a topic as if it were compacted.
//!
//! One who starts afresh may. One who already holds rows would miss the tombstones of those that have gone, which Kafka
//! allows once they are old. It is not allowed across a *barrier*: a change of a column's type or of the records' key, or a
//! grant made anew.

use std::collections::HashMap;

use freshet_catalog::Catalog;
use freshet_storage::Version;
use freshet_txn::World;
use freshet_types::{Offset, Oid, Result};

/// Of a stream, for one role.
pub(super) struct Bounds {
    /// The first change that it can be given.
    pub history_from: Offset,
    /// The last barrier, which is no later than that.
    pub barrier: Offset,
}

pub(super) fn bounds(world: &World, catalog: &Catalog, role: Oid, stream: Oid, version: &Version) -> Result<Bounds> {
    let (granted, first) = (
        catalog.earliest_readable(role, [stream].into_iter(), version, &world.registers)?,
        version.extent().first_offset,
    );
    let keyed = catalog.keyed_after(version).map_or(Ok(0), |epoch| version.epoch_end(epoch))?;
    let barrier = granted.max(keyed).max(version.readable_from()?).min(version.next_offset());
    Ok(Bounds { history_from: first.max(barrier), barrier: if barrier > first { barrier } else { 0 } })
}

/// The stream that each topic was when a connection last fetched from it, and its key and barrier then.
#[derive(Default)]
pub(super) struct Readings(HashMap<String, (Keyed, Offset)>);

/// A stream, and the slot and name of each column of its records' key.
#[derive(PartialEq)]
struct Keyed(Oid, Vec<(usize, String)>);

impl Readings {
    /// It is refused once, after which the client starts where its `auto.offset.reset` says.
    pub fn may_go_on(&mut self, catalog: &Catalog, topic: &str, stream: Oid, barrier: Offset, offset: i64) -> bool {
        let key = catalog.unique_key(stream).into_iter().flatten().map(|column| (column.slot, column.name.clone()));
        let now = (Keyed(stream, key.collect()), barrier);
        let Some((was, before)) = self.0.insert(topic.to_owned(), now) else { return true };
        offset == 0 || (was == self.0[topic].0 && (barrier <= before || offset as Offset >= barrier))
    }
}
