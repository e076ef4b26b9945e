//! The rows by which one server follows another's stream: `EMIT CHANGES ... WITH (envelope = true)`.
//!
//! Each row is `stream_offset`, `pg_state`, `commit_time`, `stream_identity`, `stream_end` and the query's. Between
//! commits come markers, whose state is [`MARKER`] and whose offset is that of the next change. A follower stores a
//! marker with the changes before it, and gives its time and identity back when it resumes. If the stream is another
//! one now, or the query's names stand for other things, or its past has been rewritten by restoring a backup, they no longer match.

use std::collections::BTreeSet;

use arrow::array::{RecordBatch, new_null_array};
use freshet_plan::{Query, ScanColumn};
use freshet_planner::bound::Use;
use freshet_storage::Version;
use freshet_txn::World;
use freshet_types::{Field, Offset, Oid, Result, Type, Value, batch_of, error};
use xxhash_rust::xxh3::xxh3_64;

use crate::caller::Caller;
use crate::database::IDENTITY;
use freshet_engine::Piece;

pub const MARKER: &str = ".";
pub const ENVELOPE_COLUMNS: usize = 5;

pub fn fields() -> [Field; ENVELOPE_COLUMNS] {
    let columns = [
        ("stream_offset", Type::INT8),
        ("pg_state", Type::TEXT),
        ("commit_time", Type::INT8),
        ("stream_identity", Type::INT8),
        ("stream_end", Type::INT8),
    ];
    columns.map(|(name, ty)| Field::new(name, ty))
}

fn identity(world: &World, stream: Oid) -> i64 {
    world.registers.get(&IDENTITY).copied().unwrap_or(0).wrapping_add(stream.0.into())
}

/// A number for the columns that a query reads, and for when its views were last replaced.
pub fn meaning(caller: &Caller, query: &Query, uses: &[Use]) -> i64 {
    let columns = query.rel.scans().into_iter().flat_map(|scan| &scan.columns);
    let slots =
        columns.filter_map(|(_, source)| if let ScanColumn::Slot(slot) = source { Some(*slot as i64) } else { None });
    let replaced =
        |used: &Use| caller.world.registers.get(&caller.catalog.get(used.relation)?.view()?.replaced?).copied();
    let numbers = BTreeSet::from_iter(slots.chain(uses.iter().filter_map(replaced)));
    xxh3_64(&Vec::from_iter(numbers.into_iter().flat_map(i64::to_le_bytes))) as i64
}

/// When the change before `offset` was committed, if it is still kept.
fn time_before(version: &Version, offset: Offset) -> Result<Option<i64>> {
    let last = offset.checked_sub(1).filter(|&last| last >= version.kept_from());
    Ok(last.map(|last| version.stamp(last)).transpose()?.flatten().map(|stamp| stamp.time))
}

pub fn changes(piece: &Piece) -> Result<RecordBatch> {
    let mut columns = piece.with_offsets()?.columns().to_vec();
    columns.splice(2..2, vec![new_null_array(&Type::INT8.arrow(), piece.delta.len()); ENVELOPE_COLUMNS - 2]);
    batch_of(columns, piece.delta.len())
}

/// `types` are those of the whole row.
pub fn marker(world: &World, version: &Version, offset: Offset, meaning: i64, types: &[Type]) -> Result<RecordBatch> {
    let (time, identity) = (time_before(version, offset)?, identity(world, version.layout.relation));
    let values = [
        Value::Int(offset as i64),
        MARKER.into(),
        time.into(),
        identity.wrapping_add(meaning).into(),
        Value::Int(version.next_offset() as i64),
    ];
    let columns = types.iter().enumerate().map(|(at, ty)| values.get(at).unwrap_or(&Value::Null).to_array(*ty, 1));
    batch_of(columns.collect::<Result<_>>()?, 1)
}

/// Checks that a follower's last marker came from this very stream.
pub fn check_resume(
    world: &World,
    version: &Version,
    name: &str,
    offset: Offset,
    meaning: i64,
    seen: (i64, Option<i64>),
) -> Result<()> {
    let times = time_before(version, offset)?.zip(seen.1);
    // Format 1 stored identities with no meaning added.
    let cause = if ![meaning, 0].contains(&seen.0.wrapping_sub(identity(world, version.layout.relation))) {
        "it has been dropped and made again, or the query now reads other columns or views, or this is another server"
    } else if offset > version.next_offset() || times.is_some_and(|(ours, theirs)| ours != theirs) {
        "it has been restored from an older backup"
    } else {
        return Ok(());
    };
    Err(error!(OBJECT_NOT_IN_PREREQUISITE_STATE, "stream \"{name}\" is not the one that was being followed: {cause}")
        .with_hint("Choose where to go on with ALTER SUBSCRIPTION ... RESTART FROM."))
}
