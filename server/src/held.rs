//! Bytes of a request or an answer, which count against `--memory-limit`.

use freshet_state::memory::Reservation;
use freshet_types::{Result, error};

use crate::database::Database;

#[derive(Default)]
pub struct Held {
    bytes: Vec<u8>,
    reserved: Vec<Reservation>,
}

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Held {
    const RESERVED_AT_ONCE: usize = 256 << 10;

    /// With room for about `bytes`, which counts only once it is used.
    pub fn expecting(bytes: usize) -> Self {
        Self { bytes: Vec::with_capacity(bytes.min(4 * Self::RESERVED_AT_ONCE)), reserved: Vec::new() }
    }

    pub fn push(&mut self, database: &Database, more: &[u8]) -> Result<()> {
        while (self.reserved.len() + 1) * Self::RESERVED_AT_ONCE < self.bytes.len() + more.len() {
            let reservation = database.statement_memory.account().reserve(Self::RESERVED_AT_ONCE);
            let full = || {
                error!(OUT_OF_MEMORY, "out of memory")
                    .with_hint("Other large requests are using it. Try again, or send less at a time.")
            };
            self.reserved.push(reservation.ok_or_else(full)?);
        }
        self.bytes.extend_from_slice(more);
        Ok(())
    }
}
