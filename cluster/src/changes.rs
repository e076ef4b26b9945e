//! Changes to state, as they travel. A *piece* is some writes, or the deletion of one range.

use std::fs::File;
use std::io::{BufReader, Read, Seek, Write};
use std::path::{Path, PathBuf};

use freshet_state::{Direction, Space};
use freshet_types::{Error, Result, error};

/// A piece of writes ends at about this size.
pub const PIECE_BYTES: usize = 1 << 20;

const PUT: u8 = 0;
const DELETE: u8 = 1;
const DELETE_RANGE: u8 = 2;

fn push(piece: &mut Vec<u8>, kind: u8, first: &[u8], second: &[u8]) {
    piece.push(kind);
    piece.extend([first, second].into_iter().flat_map(|part| (part.len() as u32).to_le_bytes()));
    piece.extend_from_slice(first);
    piece.extend_from_slice(second);
}

pub fn push_write(piece: &mut Vec<u8>, key: &[u8], value: Option<&[u8]>) {
    push(piece, if value.is_some() { PUT } else { DELETE }, key, value.unwrap_or_default());
}

pub fn range_deletion(from: &[u8], to: &[u8]) -> Vec<u8> {
    let mut piece = Vec::new();
    push(&mut piece, DELETE_RANGE, from, to);
    piece
}

fn take<'a>(piece: &mut &'a [u8]) -> Result<(u8, &'a [u8], &'a [u8])> {
    let mut take = || {
        let (kind, lengths) = (*piece.split_off_first()?, piece.split_off(..8)?.as_chunks().0);
        let mut part = |at: usize| piece.split_off(..u32::from_le_bytes(lengths[at]) as usize);
        Some((kind, part(0)?, part(1)?))
    };
    take().ok_or_else(|| error!(PROTOCOL_VIOLATION, "changes to state are cut short"))
}

pub fn apply(piece: &[u8], space: &Space) -> Result<()> {
    if let (DELETE_RANGE, from, to) = take(&mut &*piece)? {
        return space.delete_range(from, to);
    }
    space.write_with(|write| {
        let mut rest = piece;
        while !rest.is_empty() {
            let (kind, key, value) = take(&mut rest)?;
            write(key, (kind == PUT).then_some(value))?;
        }
        Ok(())
    })
}

/// The next piece of what is stored in `from..to`, and moves `from` past it. It is empty at the end.
pub fn read_stored(space: &Space, from: &mut Vec<u8>, to: &[u8]) -> Result<Vec<u8>> {
    let mut piece = Vec::new();
    space.scan(&std::mem::replace(from, to.to_vec()), Some(to), Direction::Forward, |key, value| {
        if piece.len() >= PIECE_BYTES {
            *from = key.to_vec();
            return Ok(false);
        }
        push_write(&mut piece, key, Some(value));
        Ok(true)
    })?;
    Ok(piece)
}

/// Pieces that wait in a temporary file, in their order.
pub struct Pieces {
    directory: PathBuf,
    file: Option<File>,
    lengths: Vec<usize>,
}

impl Pieces {
    pub fn new(directory: &Path) -> Self {
        Self { directory: directory.to_owned(), file: None, lengths: Vec::new() }
    }

    pub fn push(&mut self, piece: &[u8]) -> Result<()> {
        let file = self.file.take().map_or_else(|| tempfile::tempfile_in(&self.directory), Ok);
        let written = file.and_then(|file| self.file.insert(file).write_all(piece));
        self.lengths.push(piece.len());
        written.map_err(|cause| Error::io("write a file in", &self.directory, &cause))
    }

    pub fn drain(&mut self, mut visit: impl FnMut(Vec<u8>) -> Result<()>) -> Result<()> {
        let Some(mut file) = self.file.take().map(BufReader::new) else { return Ok(()) };
        let unreadable = |cause| Error::io("read a file in", &self.directory, &cause);
        file.rewind().map_err(unreadable)?;
        std::mem::take(&mut self.lengths).into_iter().try_for_each(|length| {
            let mut piece = vec![0; length];
            file.read_exact(&mut piece).map_err(unreadable).and_then(|()| visit(piece))
        })
    }
}
