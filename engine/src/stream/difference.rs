//! Turns one relation's rows into another's, by one commit that has only their difference.
//!
//! Rows are compared by hashes of all their values, as the old ones need not be unique on any key. That leaves a
//! bit for each row, so the commit is in the rows' own order.

use arrow::array::{BooleanArray, BooleanBufferBuilder, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::filter_record_batch;
use foldhash::HashMap;
use freshet_state::{Parts, Space};
use freshet_storage::{Index, Part, Stamp, Version, as_ids};
use freshet_types::{Error, Result};

use crate::feed::Upstream;

/// Makes the rows of `version`, which has no index, those of `new`. `hasher` is a hashed index on all their slots.
pub(super) fn append_difference(
    version: &mut Version,
    new: &Version,
    hasher: &Index,
    space: Space,
    upstream: &dyn Upstream,
) -> Result<()> {
    let (old, (epoch, time)) = (version.clone(), upstream.commit());
    let (slots, stamp) = (old.layout.all_slots(), Stamp { commit: old.next_offset(), epoch, time });
    let differs = if old.extent().floor > 0 {
        // Forgotten rows would come back as the newest, and retention would take the others in their place.
        BooleanBuffer::new_set((old.extent().rows + new.extent().rows) as usize)
    } else {
        let differs = compare([&old, new], hasher, &space, upstream);
        space.clear().and(differs)?
    };
    let mut passed = 0;
    let mut differing = |rows: Result<RecordBatch>| {
        let rows = upstream.check().and(rows)?;
        let wanted = BooleanArray::from(differs.slice(passed, rows.num_rows()));
        passed += rows.num_rows();
        filter_record_batch(&rows, &wanted).map_err(Error::from)
    };
    for rows in old.scan([slots.clone(), vec![Part::Offset]].concat()) {
        let rows = differing(rows)?;
        let (columns, ids) = rows.columns().split_at(slots.len());
        version.append(old.retraction_of(as_ids(&ids[0]).values().to_vec(), columns.to_vec())?, stamp)?;
    }
    for rows in new.scan(slots) {
        let rows = differing(rows)?;
        version.append(version.layout.insertions(rows.columns().to_vec(), rows.num_rows())?, stamp)?;
    }
    Ok(())
}

/// Which of the old rows go, followed by which of the new ones come. Of equal rows, those are the first.
fn compare(sides: [&Version; 2], hasher: &Index, space: &Space, upstream: &dyn Upstream) -> Result<BooleanBuffer> {
    let all_rows = sides.iter().map(|side| side.extent().rows).sum();
    let mut parts = Parts::new(space.clone(), all_rows);
    for (side, weight) in sides.into_iter().zip([-1, 1]) {
        for rows in side.scan(side.layout.all_slots()) {
            let rows = upstream.check().and(rows)?;
            let hashes = hasher.keys(rows.columns(), rows.num_rows())?;
            let hash = |row| hashes.get(row).first_chunk().map_or(0, |bytes| u128::from_le_bytes(*bytes));
            (0..rows.num_rows()).try_for_each(|row| parts.add(hash(row), weight))?;
        }
    }
    let mut differs = BooleanBufferBuilder::new(all_rows as usize);
    differs.append_n(all_rows as usize, false);
    let mut surplus = HashMap::<u128, i64>::default();
    for part in 0..parts.count() {
        upstream.check()?;
        surplus.clear();
        parts.visit(part, |row| *surplus.entry(row.hash).or_default() += row.weight)?;
        parts.visit(part, |row| {
            if let Some(left) = surplus.get_mut(&row.hash).filter(|left| left.signum() == row.weight) {
                *left -= row.weight;
                differs.set_bit(row.number as usize, true);
            }
        })?;
    }
    Ok(differs.finish())
}
