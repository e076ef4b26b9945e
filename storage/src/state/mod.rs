//! Where state lives: operators' groups and rows, and indexes.
//!
//! Each derived stream has an [`OwnStore`] for its dataflow and its indexes, so that it can be saved, dropped or left
//! behind alone. The indexes of tables and the state of transactions and push queries share one [`Rocks`]. In both, a
//! key starts with its [`Owner`]: a byte for the kind, then the owner's number.

pub(crate) mod copies;
mod depot;
mod own;
mod rocks;
mod stash;

use freshet_state::{Direction, Store, prefix_end};
use freshet_types::{Oid, Result};

pub(crate) use self::own::{Contents, Frozen, OwnStore, Stores};
pub(crate) use self::rocks::{Rocks, Tuning, base_options, rocks_error};
pub(crate) use self::stash::Pieces;
use crate::part::RowId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Owner {
    Dataflow(Oid),
    Index(Oid),
    /// A push query or a transaction. Its state does not outlive the server.
    Temporary(u64),
}

impl Owner {
    pub(crate) fn prefix(self) -> Vec<u8> {
        match self {
            Self::Dataflow(id) => [&b"d"[..], &id.0.to_be_bytes()].concat(),
            Self::Index(id) => [&b"i"[..], &id.0.to_be_bytes()].concat(),
            Self::Temporary(number) => [&b"t"[..], &number.to_be_bytes()].concat(),
        }
    }
}

/// Whether a key is an entry of an index: its owner, its key in the index, and a row's id.
fn is_index_entry(key: &[u8]) -> bool {
    key.first() == Some(&b'i') && key.len() >= 1 + size_of::<Oid>() + size_of::<RowId>()
}

/// Deletes the keys of every owner but these.
pub(crate) fn keep_only(store: &dyn Store, owners: &[Owner]) -> Result<()> {
    let mut prefixes: Vec<_> = owners.iter().map(|owner| owner.prefix()).collect();
    prefixes.sort_unstable();
    let mut from = Vec::new();
    for prefix in prefixes.into_iter().chain([vec![0xfe]]) {
        let mut is_empty = true;
        if from < prefix {
            store.scan(&from, &prefix, Direction::Forward, &mut |_, _| {
                is_empty = false;
                Ok(false)
            })?;
        }
        if !is_empty {
            store.delete_range(&from, &prefix)?;
        }
        from = prefix_end(&prefix);
    }
    Ok(())
}
