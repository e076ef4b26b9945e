//! Nets more changes than fit in memory, to the same weights as [`net_weights`](crate::cancel::net_weights) gives.
//!
//! The changes wait in the store in their chunks, and are matched by their hashes. That leaves two bits for each: nearly
//! all keep their weight or lose it whole, and the few other weights go to the store.

use arrow::array::BooleanBufferBuilder;
use foldhash::HashMap;
use freshet_state::{Parts, Space};
use freshet_types::{Delta, Result, Type};
use xxhash_rust::xxh3::xxh3_128;

use super::Output;
use crate::rows::{RowBuffer, encode, has_retractions};
use crate::state::{Fields, damaged, sortable, write_field};

pub struct Spill {
    /// By number: a chunk of changes, each a weight and a row.
    chunks: Space,
    chunk_count: i64,
    changes: usize,
    has_retractions: bool,
    hashes: Space,
    /// By a change's number: its weight, if that has changed and is not zero.
    new_weights: Space,
}

/// For each change, by its number.
struct Verdicts {
    is_gone: BooleanBufferBuilder,
    has_new_weight: BooleanBufferBuilder,
}

/// What is left of the retractions of one row.
struct Retracted {
    first: u64,
    first_weight: i64,
    weight: i64,
}

impl Spill {
    pub fn new(space: &Space) -> Result<Self> {
        // An abandoned step may have left its changes here.
        space.clear()?;
        let [chunks, hashes, new_weights] = [0, 1, 2].map(|number| space.child(number));
        Ok(Self { chunks, chunk_count: 0, changes: 0, has_retractions: false, hashes, new_weights })
    }

    pub fn push(&mut self, delta: &Delta) -> Result<()> {
        let rows = encode(delta);
        let mut chunk = Vec::with_capacity(rows.bytes() + 12 * rows.len());
        for (row, bytes) in rows.iter().enumerate() {
            chunk.extend(sortable(delta.weight(row)));
            write_field(&mut chunk, |out| out.extend_from_slice(bytes));
        }
        self.chunks.write([(sortable(self.chunk_count), Some(&chunk))])?;
        self.chunk_count += 1;
        self.changes += delta.len();
        self.has_retractions |= has_retractions(delta);
        Ok(())
    }

    /// Gives each change's number, weight and row.
    fn visit(
        &self,
        check: &dyn Fn() -> Result<()>,
        mut visit: impl FnMut(usize, i64, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut number = 0;
        for key in (0..self.chunk_count).map(sortable) {
            let chunk = check().and_then(|()| self.chunks.get(&key))?.ok_or_else(damaged)?;
            let mut chunk = Fields(&chunk);
            while !chunk.0.is_empty() {
                visit(number, chunk.number()?, chunk.field()?)?;
                number += 1;
            }
        }
        Ok(())
    }

    /// Also says whether any retraction is left.
    fn cancel(&self, verdicts: &mut Verdicts, check: &dyn Fn() -> Result<()>) -> Result<bool> {
        let mut parts = Parts::new(self.hashes.clone(), self.changes as u64);
        self.visit(check, |_, weight, row| parts.add(xxh3_128(row), weight))?;
        let (mut rows, mut is_any_left) = (HashMap::<u128, Retracted>::default(), false);
        for part in 0..parts.count() {
            check()?;
            let mut new_weights = Vec::new();
            let mut set_weight = |number: u64, weight: i64| match weight {
                0 => verdicts.is_gone.set_bit(number as usize, true),
                _ => {
                    verdicts.has_new_weight.set_bit(number as usize, true);
                    new_weights.push((number.to_be_bytes(), Some(sortable(weight))));
                }
            };
            parts.visit(part, |change| {
                if change.weight < 0 {
                    let first = Retracted { first: change.number, first_weight: change.weight, weight: 0 };
                    let row = rows.entry(change.hash).or_insert(first);
                    row.weight += change.weight;
                    if row.first != change.number {
                        set_weight(change.number, 0);
                    }
                }
            })?;
            parts.visit(part, |change| {
                if let Some(row) = rows.get_mut(&change.hash).filter(|row| change.weight > 0 && row.weight < 0) {
                    let moved = change.weight.min(-row.weight);
                    row.weight += moved;
                    set_weight(change.number, change.weight - moved);
                }
            })?;
            for (_, row) in rows.drain() {
                is_any_left |= row.weight < 0;
                if row.weight != row.first_weight {
                    set_weight(row.first, row.weight);
                }
            }
            self.new_weights.write(new_weights.iter().copied())?;
        }
        Ok(is_any_left)
    }

    pub fn finish(self, types: &[Type], check: &dyn Fn() -> Result<()>, out: &mut Output<'_>) -> Result<()> {
        let [is_gone, has_new_weight] = [(); 2].map(|()| {
            let mut bits = BooleanBufferBuilder::new(self.changes);
            bits.append_n(self.changes, false);
            bits
        });
        let (mut verdicts, mut buffer) = (Verdicts { is_gone, has_new_weight }, RowBuffer::new(types));
        let retracts = self.has_retractions && self.cancel(&mut verdicts, check)?;
        for sign in retracts.then_some(-1).into_iter().chain([1]) {
            self.visit(check, |number, mut weight, row| {
                if weight.signum() != sign || verdicts.is_gone.get_bit(number) {
                    return Ok(());
                }
                if verdicts.has_new_weight.get_bit(number) {
                    weight =
                        Fields(&self.new_weights.get(&(number as u64).to_be_bytes())?.ok_or_else(damaged)?).number()?;
                }
                buffer.push(row, weight)?;
                if buffer.is_full() { buffer.drain(&mut *out) } else { Ok(()) }
            })?;
            buffer.drain(&mut *out)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{AsArray, Int32Array};
    use arrow::datatypes::Int32Type;
    use freshet_types::batch_of;
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;
    use crate::cancel::net_weights;

    fn changes(delta: &Delta) -> Vec<(i32, i64)> {
        let values = delta.batch.column(0).as_primitive::<Int32Type>();
        (0..delta.len()).map(|row| (values.value(row), delta.weight(row))).collect()
    }

    #[test]
    fn gives_the_changes_that_memory_would_in_their_order() {
        let mut random = StdRng::seed_from_u64(5);
        for (chunks, rows, values) in [(3, 10, 4), (20, 50, 300), (35, 8000, 200_000)] {
            let mut chunk = |_| {
                let column = Int32Array::from_iter_values((0..rows).map(|_| random.random_range(0..values)));
                let weights: Vec<_> = (0..rows).map(|_| [-2, -1, -1, 1, 1, 3][random.random_range(0..6)]).collect();
                Delta::weighted(batch_of(vec![Arc::new(column)], rows).unwrap(), weights)
            };
            let chunks: Vec<_> = (0..chunks).map(&mut chunk).collect();
            let values = chunks.iter().flat_map(changes).map(|change| change.0);
            let mut expected: Vec<_> =
                values.zip(net_weights(&chunks).concat()).filter(|change| change.1 != 0).collect();
            expected.sort_by_key(|change| change.1 > 0);

            let (mut spill, mut given) = (Spill::new(&Space::in_memory()).unwrap(), Vec::new());
            chunks.iter().for_each(|chunk| spill.push(chunk).unwrap());
            let mut out = |delta| {
                given.extend(changes(&delta));
                Ok(())
            };
            spill.finish(&[Type::INT4], &|| Ok(()), &mut out).unwrap();
            assert!(given == expected);
        }
    }
}
