//! `ASOF JOIN`. The rows of both sides are sorted together, by key and towards the left rows' times. One pass then gives
//! each left row the last right row before it. The sort spills, and the pass holds one row.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, UInt32Array, new_null_array};
use arrow::compute::{interleave, take_arrays};
use freshet_plan::{AsOf, Column, ColumnId, SortKey};
use freshet_types::{BATCH_BYTES, Result, Type, Widths, batch_of};
use futures::{StreamExt, TryStreamExt, stream};

use crate::lower::Run;
use crate::rows::{Picked, Rows};

/// A right row: in which of a pass's three sources, and where.
type Partner = (usize, usize);

const NONE: Partner = (0, 0);
const CARRIED: Partner = (1, 0);
const IN_BATCH: usize = 2;

impl Run {
    pub fn asof(&self, join: &AsOf) -> Result<Rows> {
        let sides = [self.lower(&join.left)?, self.lower(&join.right)?];
        let own = [sides[0].columns.clone(), sides[1].columns.clone()];
        // After those come the keys, the time, and a flag that is true of the side which goes second at one time.
        let types = join.keys.iter().chain([&join.times]).map(|pair| pair[0].ty).chain([Type::BOOL]);
        let added: Vec<_> = (0..).zip(types).map(|(at, ty)| Column { id: ColumnId(u32::MAX - at), ty }).collect();
        let (all, left_flag) = ([&own[0][..], &own[1], &added].concat(), join.allows_equal_times());
        let (mut streams, mut inputs) = (Vec::new(), Vec::new());
        for (side, rows) in sides.into_iter().enumerate() {
            let sorted_by = rows.pick(join.keys_of(side).into_iter().chain([join.times[side]]))?;
            let others = own[1 - side].clone();
            let padded = rows.map(all.clone(), move |batch| {
                let count = batch.num_rows();
                let mut parts = [batch.columns().to_vec(), nulls(&others, count)];
                parts.swap(0, side);
                let flags: ArrayRef = Arc::new(BooleanArray::from(vec![left_flag == (side == 0); count]));
                batch_of([parts.concat(), sorted_by.arrays(&batch), vec![flags]].concat(), count)
            });
            streams.push(padded.batches);
            inputs.extend(padded.inputs);
        }
        let both = Rows { inputs, ..Rows::new(all, stream::iter(streams).flatten()) };
        let (keys, rest) = added.split_at(join.keys.len());
        let order =
            [SortKey { descending: !join.looks_back(), ..SortKey::ascending(rest[0]) }, SortKey::ascending(rest[1])];
        let sorted = self.sort(both, keys, &order, usize::MAX)?;
        let mut pass = Pass {
            left: sorted.pick(own[0].clone())?,
            right: sorted.pick(own[1].clone())?,
            keys: sorted.pick(keys.iter().copied())?,
            left_flag,
            is_outer: join.is_outer,
            missing: nulls(&own[1], 1),
            carried: nulls(&own[1], 1),
            carried_key: None,
        };
        let pieces = move |batch: Result<RecordBatch>| pass.take(&batch?).map(stream::iter);
        Ok(sorted.pipe(own.concat(), |batches| batches.map(pieces).try_flatten()))
    }
}

fn nulls(columns: &[Column], rows: usize) -> Vec<ArrayRef> {
    columns.iter().map(|column| new_null_array(&column.ty.arrow(), rows)).collect()
}

struct Pass {
    left: Picked,
    right: Picked,
    keys: Picked,
    left_flag: bool,
    is_outer: bool,
    /// A right row of NULLs.
    missing: Vec<ArrayRef>,
    /// The last right row of the batches so far, and its key.
    carried: Vec<ArrayRef>,
    carried_key: Option<Vec<u8>>,
}

impl Pass {
    /// The joined rows, in pieces: one wide right row may go with every left row.
    fn take(&mut self, batch: &RecordBatch) -> Result<impl Iterator<Item = Result<RecordBatch>> + use<>> {
        let (keys, left, right) = (self.keys.keys(batch)?, self.left.arrays(batch), self.right.arrays(batch));
        let last = batch.num_columns() - 1;
        let (flags, compared) = (batch.column(last).as_boolean(), &batch.columns()[left.len() + right.len()..last]);
        let sources = [self.missing.clone(), self.carried.clone(), right];
        let widths = sources.each_ref().map(|source| Widths::of(source));
        let (mut pieces, mut bytes) = (Vec::<(Vec<u32>, Vec<Partner>)>::new(), BATCH_BYTES);
        let mut nearest = self.carried_key.as_deref().map(|key| (key, CARRIED));
        for row in 0..batch.num_rows() {
            let can_match = compared.iter().all(|column| column.is_valid(row));
            if flags.value(row) != self.left_flag {
                nearest = can_match.then(|| (keys.get(row), (IN_BATCH, row))).or(nearest);
                continue;
            }
            let found = nearest.filter(|(key, _)| can_match && *key == keys.get(row)).map(|(_, partner)| partner);
            let Some(partner) = found.or(self.is_outer.then_some(NONE)) else { continue };
            if bytes >= BATCH_BYTES {
                pieces.push(Default::default());
                bytes = 0;
            }
            bytes += widths[partner.0].get(partner.1);
            if let Some((rows, partners)) = pieces.last_mut() {
                rows.push(row as u32);
                partners.push(partner);
            }
        }
        if let Some((_, (IN_BATCH, row))) = nearest {
            self.carried = sources[IN_BATCH].iter().map(|column| column.slice(row, 1)).collect();
            self.carried_key = Some(keys.get(row).to_vec());
        }
        Ok(pieces.into_iter().map(move |(rows, partners)| {
            let mut columns = take_arrays(&left, &UInt32Array::from(rows), None)?;
            for at in 0..sources[0].len() {
                columns.push(interleave(&sources.each_ref().map(|source| source[at].as_ref()), &partners)?);
            }
            batch_of(columns, partners.len())
        }))
    }
}
