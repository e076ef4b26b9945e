//! Rows that fail in a query.
//!
//! A failing row goes no further, and is counted here with its weight. Its retraction fails in the same way and takes
//! the count back, so the collection is empty exactly when the plain SELECT would succeed.

use std::ops::Bound;

use freshet_state::{Direction, Space, Table};
use freshet_types::{Error, Result};

use crate::state::{Stored, caches, damaged};

pub struct Failures {
    /// Keyed by the error, a zero and the row's text.
    rows: Table,
    count: Stored<u64>,
}

caches!(Failures: rows, count);

impl Failures {
    pub fn new(space: &Space) -> Result<Self> {
        Ok(Self { rows: Table::new(space.child(0)), count: Stored::open(space.child(1))? })
    }

    pub fn encode(error: &Error) -> Result<Vec<u8>> {
        serde_json::to_vec(error).map_err(Error::internal)
    }

    pub fn add(&mut self, error: &[u8], row: &str, weight: i64) -> Result<()> {
        let count = self.rows.add(&[], &[error, &[0], row.as_bytes()].concat(), weight, &[])?;
        *self.count = self.count.saturating_add_signed(weight - count.min(0));
        Ok(())
    }

    pub fn count(&self) -> u64 {
        *self.count
    }

    pub fn list(&mut self, limit: usize) -> Result<Vec<(Error, String, i64)>> {
        let mut found = Vec::new();
        if limit > 0 && *self.count > 0 {
            self.rows.scan(&[], Bound::Unbounded, Direction::Forward, |key, value| {
                let zero = key.iter().position(|&byte| byte == 0).ok_or_else(damaged)?;
                let error = serde_json::from_slice(&key[..zero]).map_err(|_| damaged())?;
                found.push((error, String::from_utf8_lossy(&key[zero + 1..]).into_owned(), Table::counted(value)?.0));
                Ok(found.len() < limit)
            })?;
        }
        Ok(found)
    }
}
