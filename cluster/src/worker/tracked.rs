//! A store that also keeps a list of what is written to it, for the server.

use std::path::Path;
use std::sync::Arc;

use freshet_state::{Direction, Fill, Store, Visitor};
use freshet_types::Result;
use parking_lot::Mutex;

use crate::changes::{PIECE_BYTES, Pieces, push_write, range_deletion};

/// The child of a session's space that stands for the dataflow's. The server is sent keys without its prefix.
pub const STATE: u16 = 0;
const PREFIX_BYTES: usize = size_of::<u16>();

pub struct Tracked {
    inner: Arc<dyn Store>,
    pieces: Mutex<Pieces>,
}

impl Tracked {
    pub fn new(inner: Arc<dyn Store>, directory: &Path) -> Self {
        Self { inner, pieces: Mutex::new(Pieces::new(directory)) }
    }

    pub fn drain(&self, visit: impl FnMut(Vec<u8>) -> Result<()>) -> Result<()> {
        self.pieces.lock().drain(visit)
    }
}

impl Store for Tracked {
    fn get_many(&self, keys: &[Vec<u8>]) -> Result<Vec<Option<Vec<u8>>>> {
        self.inner.get_many(keys)
    }

    fn scan(&self, from: &[u8], to: &[u8], direction: Direction, visit: &mut Visitor<'_>) -> Result<()> {
        self.inner.scan(from, to, direction, visit)
    }

    fn write(&self, fill: &mut Fill<'_>) -> Result<()> {
        let mut piece = Vec::new();
        fill(&mut |key, value| {
            push_write(&mut piece, &key[PREFIX_BYTES..], value);
            if piece.len() >= PIECE_BYTES { self.pieces.lock().push(&std::mem::take(&mut piece)) } else { Ok(()) }
        })?;
        if !piece.is_empty() {
            self.pieces.lock().push(&piece)?;
        }
        self.inner.write(fill)
    }

    fn delete_range(&self, from: &[u8], to: &[u8]) -> Result<()> {
        self.pieces.lock().push(&range_deletion(&from[PREFIX_BYTES..], &to[PREFIX_BYTES..]))?;
        self.inner.delete_range(from, to)
    }
}
