//! A place by rank among ordered, counted entries. Moving it costs the distance moved, so a rank that follows small
//! changes is found without reading the rows before it.

use std::ops::Bound;

use freshet_state::{Direction, Table};
use freshet_types::Result;

use super::{Fields, sortable, write_field};

/// Before it are all entries below `key`, and `taken` copies of that one: `count` rows in all.
#[derive(Default)]
pub struct Cut {
    pub key: Vec<u8>,
    taken: i64,
    pub count: i64,
}

impl Cut {
    pub fn read(&mut self, from: &mut Fields<'_>) -> Result<()> {
        if from.0.is_empty() {
            self.key.clear();
            (self.taken, self.count) = (0, 0);
        } else {
            (self.taken, self.count) = (from.number()?, from.number()?);
            from.field()?.clone_into(&mut self.key);
        }
        Ok(())
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        out.extend([sortable(self.taken), sortable(self.count)].as_flattened());
        write_field(out, |out| out.extend_from_slice(&self.key));
    }

    /// Notes that the entry `key` changed by `weight`, to `count`. Gives the change in what is before the cut.
    pub fn apply(&mut self, key: &[u8], weight: i64, count: i64) -> i64 {
        let change = match key.cmp(&self.key) {
            std::cmp::Ordering::Less => weight,
            std::cmp::Ordering::Equal => {
                let change = (count - self.taken).min(0);
                self.taken += change;
                change
            }
            std::cmp::Ordering::Greater => 0,
        };
        self.count += change;
        change
    }

    /// Moves to just after the first `n` rows, showing `crossed` the rows that it passes.
    pub fn settle(
        &mut self,
        rows: &mut Table,
        partition: &[u8],
        n: i64,
        mut crossed: impl FnMut(&[u8], i64),
    ) -> Result<()> {
        for direction in [Direction::Forward, Direction::Backward] {
            let is_forward = direction == Direction::Forward;
            let must_move = |cut: &Self| {
                if is_forward { cut.count < n } else { cut.count > n || (cut.taken == 0 && cut.count > 0) }
            };
            if !must_move(self) {
                continue;
            }
            let (from, taken_there) = (self.key.clone(), self.taken);
            rows.scan(partition, Bound::Included(&from), direction, |key, value| {
                let count = Table::counted(value)?.0;
                let taken = if key == from {
                    taken_there
                } else if is_forward {
                    0
                } else {
                    count
                };
                let change = (n - self.count).clamp(-taken, count - taken);
                if change != 0 {
                    crossed(key, change);
                }
                key.clone_into(&mut self.key);
                (self.taken, self.count) = (taken + change, self.count + change);
                Ok(must_move(self))
            })?;
        }
        Ok(())
    }
}
