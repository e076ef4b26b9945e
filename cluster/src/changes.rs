//! Changes to state, as they travel. A *piece* is some writes to one space, or the deletion of one range.

use std::fs::File;
use std::io::{BufReader, Read, Seek, Write};
use std::path::{Path, PathBuf};

use freshet_state::{Direction, Gathered, LEAST_SET_ASIDE_BYTES, Pending, Space};
use freshet_types::{BATCH_BYTES, Error, Result, error};
use serde::{Deserialize, Serialize};

/// A piece of writes ends at about this size.
pub const PIECE_BYTES: usize = BATCH_BYTES;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    Writes,
    /// Writes in no order, which nobody will soon read.
    Stash,
    /// Its one change has the range's start for a key, and its end for a value.
    RangeDeletion,
}

/// All of a piece but its changes.
#[derive(Clone, Serialize, Deserialize)]
pub struct Label {
    kind: Kind,
    /// Of the space, in the dataflow's. The keys leave it out.
    path: Vec<u8>,
    count: usize,
}

pub struct Piece {
    pub label: Label,
    pub bytes: Vec<u8>,
}

impl Piece {
    pub fn new(kind: Kind, path: &[u8], Gathered { bytes, count }: Gathered) -> Self {
        Self { label: Label { kind, path: path.to_vec(), count }, bytes }
    }

    pub fn range_deletion(from: &[u8], to: &[u8]) -> Self {
        let mut range = Gathered::default();
        range.push(from, Some(to));
        Self::new(Kind::RangeDeletion, &[], range)
    }

    /// Gives the space that it is for, and its changes.
    fn open(self, state: &Space) -> (Space, Gathered) {
        (state.descendant(&self.label.path), Gathered { bytes: self.bytes, count: self.label.count })
    }

    pub fn apply(self, state: &Space) -> Result<()> {
        match (self.label.kind, self.open(state)) {
            (Kind::Writes, (space, changes)) => space.write_with(|write| changes.write_to(write)),
            (Kind::Stash, (space, changes)) => space.set_aside(changes)?(),
            (Kind::RangeDeletion, (space, range)) => match Gathered::take(&mut &range.bytes[..])? {
                (from, Some(to)) => space.delete_range(from, to),
                _ => Err(error!(PROTOCOL_VIOLATION, "a range has no end")),
            },
        }
    }
}

/// All that is stored under `path`.
pub fn read_stored(state: &Space, path: Vec<u8>) -> impl Iterator<Item = Result<Piece>> {
    let (space, mut next) = (state.descendant(&path), Some(Vec::new()));
    std::iter::from_fn(move || {
        let (from, mut changes) = (next.take()?, Gathered::default());
        let scanned = space.scan(&from, None, Direction::Forward, |key, value| {
            next = (changes.bytes.len() >= PIECE_BYTES / 2).then(|| key.to_vec());
            if next.is_none() {
                changes.push(key, Some(value));
            }
            Ok(next.is_none())
        });
        scanned.map(|()| (changes.count > 0).then(|| Piece::new(Kind::Writes, &path, changes))).transpose()
    })
}

enum Waiting {
    /// With its length in the file.
    Filed(Label, usize),
    SetAside(Pending),
}

/// Pieces that wait on the disk, in their order.
pub struct Pieces {
    directory: PathBuf,
    file: Option<File>,
    waiting: Vec<Waiting>,
}

impl Pieces {
    pub fn new(directory: &Path) -> Self {
        Self { directory: directory.to_owned(), file: None, waiting: Vec::new() }
    }

    pub fn push(&mut self, Piece { label, bytes }: Piece) -> Result<()> {
        let file = self.file.take().map_or_else(|| tempfile::tempfile_in(&self.directory), Ok);
        let written = file.and_then(|file| self.file.insert(file).write_all(&bytes));
        self.waiting.push(Waiting::Filed(label, bytes.len()));
        written.map_err(|cause| Error::io("write a file in", &self.directory, &cause))
    }

    /// As [`push`](Self::push), of a piece that is for `state`. A large stash is then written only once, where it will stay.
    pub fn push_for(&mut self, piece: Piece, state: &Space) -> Result<()> {
        if piece.label.kind != Kind::Stash || piece.bytes.len() < LEAST_SET_ASIDE_BYTES {
            return self.push(piece);
        }
        let (space, changes) = piece.open(state);
        space.set_aside(changes).map(|pending| self.waiting.push(Waiting::SetAside(pending)))
    }

    /// A stash that has been [put in its place](Self::push_for) is not visited, but is applied in its turn.
    pub fn drain(&mut self, mut visit: impl FnMut(Piece) -> Result<()>) -> Result<()> {
        let unreadable = |cause| Error::io("read a file in", &self.directory, &cause);
        let mut file = self.file.take().map(BufReader::new);
        file.iter_mut().try_for_each(Seek::rewind).map_err(unreadable)?;
        std::mem::take(&mut self.waiting).into_iter().try_for_each(|waiting| match waiting {
            Waiting::SetAside(pending) => pending(),
            Waiting::Filed(label, length) => {
                let mut bytes = vec![0; length];
                file.iter_mut().try_for_each(|file| file.read_exact(&mut bytes)).map_err(unreadable)?;
                visit(Piece { label, bytes })
            }
        })
    }
}
