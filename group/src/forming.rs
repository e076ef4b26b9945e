//! How a server finds out where it belongs: it founds a group, waits for a seat in one, or finds that it has none.

use std::collections::BTreeMap;

use freshet_types::{Error, Result, bail, error};

use crate::charter::{Charter, Seat, Standing};
use crate::messages::Status;

fn from_elsewhere() -> Error {
    error!(OBJECT_NOT_IN_PREREQUISITE_STATE, "the data directory does not belong to the group that --peers names")
        .with_hint("Nothing in it has been changed. To join, start with an empty one.")
}

/// Fails if a server must not go on. `peers` are the answers that it has had lately.
pub fn check(own: &Status, peers: &[Status]) -> Result<()> {
    let has_company = own.group.is_some() && peers.iter().any(|peer| peer.group == own.group);
    let is_foreign = |peer: &Status| peer.group.is_some() && peer.group != own.group;
    match own.group {
        None if own.has_data && peers.iter().any(is_foreign) => Err(from_elsewhere()),
        // Two that differ cannot tell which is in the wrong, unless one of them has a group that works.
        Some(_)
            if !has_company && own.term.is_none() && peers.iter().any(|peer| is_foreign(peer) && peer.takes_writes) =>
        {
            Err(from_elsewhere())
        }
        _ if own.charter.as_ref().is_some_and(|charter| !charter.seats.contains_key(&own.name)) => {
            Err(error!(OBJECT_NOT_IN_PREREQUISITE_STATE, "node \"{}\" has been dropped from its group", own.name)
                .with_hint("ALTER SYSTEM ADD NODE on the primary takes it back."))
        }
        _ => Ok(()),
    }
}

/// The first charter, if every one of `addresses` has answered, none has a group, and it falls to this server to found one.
pub fn draft(own: &Status, peers: &[Status], addresses: &BTreeMap<String, String>) -> Result<Option<Charter>> {
    let all = || peers.iter().chain([own]);
    if all().count() < addresses.len() || all().any(|node| node.is_committed) {
        return Ok(None);
    }
    let mut with_data: Vec<_> = all().filter(|node| node.has_data).map(|node| node.name.as_str()).collect();
    with_data.sort_unstable();
    let founder = match with_data[..] {
        [] => all().filter(|node| !node.is_witness).map(|node| node.name.as_str()).min(),
        [only] => Some(only),
        _ if !own.has_data => return Ok(None),
        _ => {
            return Err(error!(
                OBJECT_NOT_IN_PREREQUISITE_STATE,
                "nodes {} all have data, but only one may",
                with_data.join(", ")
            )
            .with_hint("Nothing has been changed. Give the others empty directories."));
        }
    };
    let Some(founder) = founder else { bail!(INVALID_PARAMETER_VALUE, "every node is a witness") };
    let seat = |node: &Status| {
        let address = addresses.get(&node.name).cloned().unwrap_or_default();
        (node.name.clone(), Seat { address, id: Some(node.id), is_witness: node.is_witness, standing: Standing::Voter })
    };
    Ok((founder == own.name).then(|| Charter {
        group: rand::random(),
        version: 1,
        term: 1,
        primary: own.id,
        in_sync: [own.id].into(),
        seats: all().map(seat).collect(),
    }))
}
