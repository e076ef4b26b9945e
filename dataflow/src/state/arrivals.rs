//! Multisets of rows that are read in the order of a sort key, and among equal keys in the order of arrival.

use std::ops::Bound;

use freshet_state::{Direction, Space, Table};
use freshet_types::key::Packed;
use freshet_types::{BATCH_ROWS, Result};

use super::{Counter, Cursor, Then, caches, join, sortable};

pub struct Arrivals {
    /// From the sort key and the arrival's number to a counted row.
    pub rows: Table,
    /// The sort key, the row and the number of each arrival, to find what a retraction takes back.
    by_row: Option<Table>,
    arrived: Counter,
    buffer: Vec<u8>,
}

caches!(Arrivals: rows, by_row, arrived);

impl Arrivals {
    pub fn open(space: &Space, is_append_only: bool) -> Result<Self> {
        let (rows, by_row) = (Table::new(space.child(0)), (!is_append_only).then(|| Table::new(space.child(1))));
        Ok(Self { rows, by_row, arrived: Counter::open(space.child(2))?, buffer: Vec::new() })
    }

    /// As [`Counter::link`].
    pub fn link(&mut self, other: &Self) {
        self.arrived.link(&other.arrived);
    }

    /// Gives the weight applied, which is less than asked if there is less to retract.
    pub fn add(&mut self, partition: &[u8], sort_key: &[u8], row: &[u8], weight: i64) -> Result<i64> {
        if weight > 0 {
            let number = sortable(self.arrived.next());
            let (key, value) = join(&mut self.buffer, &[sort_key, &number, &weight.to_le_bytes(), row])
                .split_at(sort_key.len() + number.len());
            self.rows.put(partition, key, value);
            if let Some(by_row) = &mut self.by_row {
                by_row.put(partition, join(&mut self.buffer, &[sort_key, row, &number]), &[]);
            }
            return Ok(weight);
        }
        let Some(by_row) = &mut self.by_row else { return Ok(0) };
        let (prefix, mut left) = ([sort_key, row].concat(), weight);
        while left < 0 {
            let mut found = None;
            by_row.scan(partition, Bound::Included(&prefix), Direction::Forward, |key, _| {
                found = key.starts_with(&prefix).then(|| key.to_vec());
                Ok(false)
            })?;
            let Some(found) = found else { break };
            let count =
                self.rows.add(partition, join(&mut self.buffer, &[sort_key, &found[prefix.len()..]]), left, &[])?;
            if count <= 0 {
                by_row.remove(partition, &found);
            }
            left = count.min(0);
        }
        Ok(weight - left)
    }

    /// If no row can be retracted, forgets all but the first that a scan in this direction meets.
    pub fn keep_only(&mut self, partition: &[u8], direction: Direction) -> Result<()> {
        if self.by_row.is_some() {
            return Ok(());
        }
        let Self { rows, buffer: kept, .. } = self;
        rows.scan(partition, Bound::Unbounded, direction, |key, _| {
            key.clone_into(kept);
            Ok(false)
        })?;
        rows.remove_while(partition, &[], |key| key != kept)?;
        kept.push(0);
        rows.remove_while(partition, kept, |_| true)
    }

    /// Removes the rows from the sort key `from` on, for as long as `is_doomed` holds for their keys.
    pub fn remove_while(&mut self, partition: &[u8], from: &[u8], is_doomed: impl Fn(&[u8]) -> bool) -> Result<()> {
        let Some(by_row) = &mut self.by_row else { return self.rows.remove_while(partition, from, is_doomed) };
        let mut cursor = Cursor::at(from);
        loop {
            let (mut keys, mut rows) = (Packed::default(), Packed::default());
            let has_more = cursor.scan(&mut self.rows, partition, |key, value| {
                if !is_doomed(key) {
                    return Ok(Then::Stop);
                }
                keys.push(key);
                rows.push(Table::counted(value)?.1);
                Ok(Then::pause_if(keys.len() >= BATCH_ROWS))
            })?;
            for (key, row) in keys.iter().zip(rows.iter()) {
                self.rows.remove(partition, key);
                let (sort_key, number) = key.split_at(key.len().saturating_sub(8));
                by_row.remove(partition, join(&mut self.buffer, &[sort_key, row, number]));
            }
            if !has_more {
                return Ok(());
            }
        }
    }
}
