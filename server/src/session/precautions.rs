//! What keeps a replacement from losing history between its statement and its COMMIT, or in a crash after that.

use freshet_engine::{cannot_keep, lineage, pause_over};
use freshet_storage::Durability;
use freshet_txn::{Key, Mode};
use freshet_types::{Error, Oid, Result};

use super::control::Open;
use super::waiting;
use crate::caller::Caller;
use crate::snapshot::check_not_replaced;

/// What a commit must see to before it replaces a stream.
pub(super) enum Precaution {
    /// The stream is filled at the commit, and these must have all their rows then. Else it is refused with this.
    Whole(Vec<Oid>, Error),
    /// The new query passes over the rows that the old one has had, so that must have emitted them.
    NoFailingRow,
    /// The stream will no longer derive from this one, whose changes are not logged. A restart will then not empty it, so a
    /// checkpoint must have them.
    Unlogged(Oid),
}

pub(super) fn has_forgotten(caller: &Caller, id: Oid) -> bool {
    caller.database.recent_version(&caller.database.sequencer.world(), id).is_some_and(|rows| rows.extent().floor > 0)
}

fn check_whole(caller: &Caller, streams: &[Oid], refusal: &Error, has_forgotten: impl Fn(Oid) -> bool) -> Result<()> {
    streams.iter().find(|id| has_forgotten(**id)).map_or(Ok(()), |&id| {
        Err(refusal.clone().with_detail(format!("\"{}\" has forgotten rows.", caller.catalog.name_of(id))))
    })
}

/// Fails with `refusal` if `stream` or one of its `inputs` has forgotten rows, and keeps them from it until the transaction ends.
pub(super) async fn keep_whole(
    caller: &Caller,
    open: &mut Open,
    stream: Oid,
    inputs: &[Oid],
    refusal: &Error,
) -> Result<()> {
    let streams = [inputs, &[stream]].concat();
    let keys: Vec<_> = streams.iter().flat_map(|&id| [Key::object(id), Key::retention(id)]).collect();
    open.work.lock(&keys, Mode::Shared, "object").await?;
    // A derived stream forgets in a turn, which it may have been given already.
    let world = caller.database.sequencer.world();
    let may_be_forgetting = |id: &Oid| {
        let options = caller.catalog.relation(*id).map(|relation| &relation.options);
        options.is_ok_and(|own| own.retention.is_some() || own.retention_rows.is_some())
            && pause_over(&world, *id).is_none()
    };
    waiting::catch_up(caller, &world, &Vec::from_iter(streams.iter().copied().filter(may_be_forgetting))).await?;
    check_whole(caller, &streams, refusal, |id| has_forgotten(caller, id))?;
    if check_not_replaced(&open.work.transaction, &world, inputs).is_err() {
        check_whole(caller, inputs, refusal, |id| open.work.transaction.forgets(id))?;
        open.precautions.push((stream, Precaution::Whole(inputs.to_vec(), refusal.clone())));
    }
    Ok(())
}

/// Notes the streams with `durability = 'memory'` that `stream` derives from now, and will not through these `inputs`.
pub(super) fn note_unlogged(caller: &Caller, open: &mut Open, stream: Oid, inputs: &[Oid]) {
    let world = caller.database.sequencer.world();
    let is_unlogged = |id: &Oid| {
        caller.catalog.relation(*id).is_ok_and(|own| own.is_base() && own.options.durability == Durability::Memory)
    };
    let is_left = |id: &Oid| inputs.iter().all(|&input| !lineage(&world, input).contains(id));
    let left = lineage(&world, stream).into_iter().filter(is_unlogged).filter(is_left);
    open.precautions.extend(left.map(|id| (stream, Precaution::Unlogged(id))));
}

/// Waits for a running stream to catch up, and fails if it has rows that it has not emitted.
pub(super) async fn check_no_failing_row(caller: &Caller, stream: Oid) -> Result<()> {
    let world = caller.database.sequencer.world();
    waiting::catch_up(caller, &world, &[stream]).await?;
    if caller.database.recent_version(&world, stream).is_some_and(|version| version.status.error_rows > 0) {
        return Err(cannot_keep("It has failing rows, which neither query would emit."));
    }
    Ok(())
}

/// Just before the commit.
pub(super) async fn take(caller: &Caller, open: &mut Open) -> Result<()> {
    for (stream, precaution) in std::mem::take(&mut open.precautions) {
        let transaction = &open.work.transaction;
        match precaution {
            // A savepoint has taken it back.
            _ if !transaction.replaces(stream) => {}
            Precaution::Whole(inputs, refusal) => check_whole(caller, &inputs, &refusal, |id| transaction.forgets(id))?,
            Precaution::NoFailingRow => check_no_failing_row(caller, stream).await?,
            Precaution::Unlogged(id) => {
                open.work.lock(&[Key::object(id)], Mode::Exclusive, "object").await?;
                open.needs_checkpoint = true;
            }
        }
    }
    Ok(())
}
