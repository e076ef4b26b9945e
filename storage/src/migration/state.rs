//! Format 1 kept every derived stream at the checkpoint's epoch, with its state in the shared store.
//!
//! Each is given a store of its own and a save. Nothing of the old checkpoint changes, and the next one replaces it.

use std::collections::BTreeMap;
use std::sync::Arc;

use freshet_state::{Direction, Store, prefix_end};
use freshet_types::{Error, Oid, Result};

use crate::Storage;
use crate::manifest::{Image, StreamImage};
use crate::save::{Bookmark, Capture, Position};
use crate::state::Owner;

pub(crate) fn separate(storage: &Storage, image: &mut Image, definitions: BTreeMap<Oid, Arc<str>>) -> Result<()> {
    let bookmarks: BTreeMap<_, _> = image.relations.iter().map(|(id, version)| (*id, Bookmark::of(version))).collect();
    for (id, mut version) in image.relations.extract_if(.., |(id, _)| image.derivations.contains_key(id)) {
        // Its CREATE never committed.
        let Some(definition) = definitions.get(&id) else { continue };
        let store = storage.stores.empty();
        let indexes = version.layout.indexes.iter().map(|index| Owner::Index(index.id()));
        for prefix in indexes.chain([Owner::Dataflow(id)]).map(Owner::prefix) {
            store.write(&mut |write| {
                let mut copy = |key: &[u8], value: &[u8]| write(key, Some(value)).map(|()| true);
                storage.state.scan(&prefix, &prefix_end(&prefix), Direction::Forward, &mut copy)
            })?;
        }
        version.layout_mut().store = Some(store);
        let derivation = image.derivations.get(&id).ok_or_else(|| Error::internal("a derived stream has no inputs"))?;
        let inputs = derivation.inputs.iter().map(|input| bookmarks.get(input).cloned().unwrap_or_default()).collect();
        let position = Position { epoch: image.epoch, time: image.time, inputs };
        let save = Capture::new(&version, definition.clone(), position, 0)?.finish()?;
        image.streams.insert(id, StreamImage { save, journal: Vec::new(), is_starting_over: false });
    }
    image.derivations = image
        .derivations
        .iter()
        .filter(|(id, _)| image.streams.contains_key(id))
        .map(|(id, found)| (*id, found.clone()))
        .collect();
    Ok(())
}
