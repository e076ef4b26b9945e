//! Puts the results that shards have sent in one order, which does not depend on where they ran.

use arrow::array::Array;
use freshet_types::{BATCH_ROWS, Delta, Result, Type};

use super::packing::Bundle;
use super::parcel::{Parcels, RESULT};
use crate::physical::PhysicalPlan;
use crate::rows::{integers, pick, position, types_of};

/// This much of a result is sorted at once. It is fixed, so that replay agrees.
const SORTED_BYTES: usize = 16 << 20;

pub struct Collator {
    types: Vec<Type>,
    /// The position of a window's bound, by which the results are sorted.
    time: Option<usize>,
}

impl Collator {
    pub fn of(plan: &PhysicalPlan) -> Result<Self> {
        let columns = plan.rel.columns();
        let time = plan.times.first().map(|time| position(&columns, plan.columns[time.0])).transpose()?;
        Ok(Self { types: types_of(&columns), time })
    }

    pub fn collate(
        &self,
        results: &mut Parcels,
        check: &dyn Fn() -> Result<()>,
        out: &mut dyn FnMut(Delta) -> Result<()>,
    ) -> Result<()> {
        for prefix in [[RESULT, 0], [RESULT, 1]] {
            let mut bundle = Bundle::default();
            while let Some(parcel) = results.take(&prefix)? {
                check().and_then(|()| bundle.push(parcel))?;
                let is_full = if self.time.is_some() { bundle.bytes >= SORTED_BYTES } else { bundle.is_full() };
                if is_full || !results.has(&prefix) {
                    bundle.unpack(&self.types)?.map_or(Ok(()), |delta| self.pass(delta, out))?;
                }
            }
        }
        Ok(())
    }

    fn pass(&self, delta: Delta, out: &mut dyn FnMut(Delta) -> Result<()>) -> Result<()> {
        let Some(time) = self.time else { return out(delta) };
        let (times, mut order) = (integers(delta.batch.column(time))?, Vec::from_iter(0..delta.len() as u32));
        let nulls = delta.batch.column(time).nulls();
        order.sort_by_key(|&row| nulls.is_none_or(|own| own.is_valid(row as usize)).then(|| times[row as usize]));
        order.chunks(BATCH_ROWS).try_for_each(|part| out(pick(&delta, part)?))
    }
}
