//! A store that also passes on what is written to it, for the server.

use std::path::Path;
use std::sync::Arc;

use freshet_state::{Direction, Fill, Gathered, PrefixVisitor, Store, Visitor};
use freshet_types::Result;
use parking_lot::Mutex;

use crate::changes::{Kind, PIECE_BYTES, Piece, Pieces};

/// The child of a session's space that stands for the dataflow's. The server is sent keys without its prefix.
pub const STATE: u16 = 0;
const PREFIX_BYTES: usize = size_of::<u16>();

pub type Outlet = Box<dyn Fn(Piece) -> Result<()> + Send>;

pub struct Tracked {
    inner: Arc<dyn Store>,
    /// They wait here while there is no outlet.
    pieces: Mutex<Pieces>,
    outlet: Mutex<Option<Outlet>>,
}

impl Tracked {
    pub fn new(inner: Arc<dyn Store>, directory: &Path) -> Self {
        Self { inner, pieces: Mutex::new(Pieces::new(directory)), outlet: Mutex::default() }
    }

    /// Gives `outlet` all that has been written since it was last drained, and then what `flush` writes.
    pub fn drain(&self, outlet: Outlet, flush: impl FnOnce() -> Result<()>) -> Result<()> {
        self.pieces.lock().drain(&outlet)?;
        *self.outlet.lock() = Some(outlet);
        let flushed = flush();
        *self.outlet.lock() = None;
        flushed
    }

    fn pass(&self, piece: Piece) -> Result<()> {
        match &*self.outlet.lock() {
            Some(outlet) => outlet(piece),
            None => self.pieces.lock().push(piece),
        }
    }
}

/// It drops no stash, since the server would not hear of that. A space that is cleared has its range deleted instead.
impl Store for Tracked {
    fn get_many(&self, keys: &[Vec<u8>]) -> Result<Vec<Option<Vec<u8>>>> {
        self.inner.get_many(keys)
    }

    fn scan(&self, from: &[u8], to: &[u8], direction: Direction, visit: &mut Visitor<'_>) -> Result<()> {
        self.inner.scan(from, to, direction, visit)
    }

    fn scan_each(&self, prefixes: &[Vec<u8>], visit: &mut PrefixVisitor<'_>) -> Result<()> {
        self.inner.scan_each(prefixes, visit)
    }

    fn write(&self, fill: &mut Fill<'_>) -> Result<()> {
        self.write_under(&STATE.to_be_bytes(), false, fill)
    }

    fn write_under(&self, prefix: &[u8], may_stash: bool, fill: &mut Fill<'_>) -> Result<()> {
        let (mut changes, kind) = (Gathered::default(), if may_stash { Kind::Stash } else { Kind::Writes });
        let pass = |changes: Gathered| {
            if may_stash {
                self.inner.clone().set_aside(prefix.to_vec(), changes.clone())?()?;
            }
            self.pass(Piece::new(kind, &prefix[PREFIX_BYTES..], changes))
        };
        fill(&mut |key, value| changes.push_within(PIECE_BYTES, &key[prefix.len()..], value).map_or(Ok(()), pass))?;
        if changes.count > 0 {
            pass(changes)?;
        }
        if may_stash { Ok(()) } else { self.inner.write_under(prefix, false, fill) }
    }

    fn can_stash(&self) -> bool {
        self.inner.can_stash()
    }

    fn delete_range(&self, from: &[u8], to: &[u8]) -> Result<()> {
        self.pass(Piece::range_deletion(&from[PREFIX_BYTES..], &to[PREFIX_BYTES..]))?;
        self.inner.delete_range(from, to)
    }
}
