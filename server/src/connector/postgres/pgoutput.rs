//! Decodes the messages of pgoutput, version 1, and the rows of COPY's text format.

use std::borrow::Cow;

use bytes::Buf;
use freshet_types::{Micros, Result, error};

use crate::link::slot::{Lsn, POSTGRES_EPOCH};

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Cell<'a> {
    Null,
    /// A large value that an UPDATE has left alone.
    Unchanged,
    Text(Cow<'a, [u8]>),
}

pub(super) type Tuple<'a> = Vec<Cell<'a>>;

/// What a change says of the row that it replaces.
#[derive(Debug, PartialEq)]
pub(super) enum Old<'a> {
    /// Its identity's columns, with NULL in the others.
    Key(Tuple<'a>),
    Row(Tuple<'a>),
    /// Its identity is the same as the new row's.
    Same,
}

#[derive(Debug, PartialEq)]
pub(super) struct AnnouncedColumn<'a> {
    pub name: &'a [u8],
    pub type_oid: u32,
    pub modifier: i32,
    pub is_identity: bool,
}

#[derive(Debug, PartialEq)]
pub(super) enum Message<'a> {
    Begin {
        commit_start: Lsn,
        transaction: u32,
    },
    Commit {
        end: Lsn,
        time: Micros,
    },
    /// Comes before a table's first change, and again after any DDL on it.
    Relation(u32, Vec<AnnouncedColumn<'a>>),
    Change {
        table: u32,
        old: Option<Old<'a>>,
        new: Option<Tuple<'a>>,
    },
    Truncate(Vec<u32>),
    Other,
}

pub(super) fn decode(mut data: &[u8]) -> Result<Message<'_>> {
    message(&mut data).ok_or_else(|| error!(PROTOCOL_VIOLATION, "the publisher has sent a malformed change"))
}

fn message<'a>(data: &mut &'a [u8]) -> Option<Message<'a>> {
    Some(match data.try_get_u8().ok()? {
        b'B' => {
            let (commit_start, _time) = (Lsn(data.try_get_u64().ok()?), data.try_get_i64().ok()?);
            Message::Begin { commit_start, transaction: data.try_get_u32().ok()? }
        }
        b'C' => {
            let _flags_and_start = data.split_off(..9)?;
            Message::Commit {
                end: Lsn(data.try_get_u64().ok()?),
                time: data.try_get_i64().ok()?.saturating_add(POSTGRES_EPOCH),
            }
        }
        b'R' => {
            let table = data.try_get_u32().ok()?;
            let _schema_name_and_identity = (string(data)?, string(data)?, data.try_get_u8().ok()?);
            let count = data.try_get_u16().ok()?;
            Message::Relation(table, (0..count).map(|_| announced_column(data)).collect::<Option<_>>()?)
        }
        tag @ (b'I' | b'U' | b'D') => {
            let (table, mut old, mut new) = (data.try_get_u32().ok()?, (tag != b'I').then_some(Old::Same), None);
            while let Ok(kind) = data.try_get_u8() {
                match kind {
                    b'K' => old = Some(Old::Key(tuple(data)?)),
                    b'O' => old = Some(Old::Row(tuple(data)?)),
                    b'N' => new = Some(tuple(data)?),
                    _ => return None,
                }
            }
            Message::Change { table, old, new }
        }
        b'T' => {
            let (count, _options) = (data.try_get_u32().ok()?, data.try_get_u8().ok()?);
            Message::Truncate((0..count).map(|_| data.try_get_u32().ok()).collect::<Option<_>>()?)
        }
        _ => Message::Other,
    })
}

fn string<'a>(data: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = memchr::memchr(0, data)?;
    data.split_off(..=length).map(|text| &text[..length])
}

fn announced_column<'a>(data: &mut &'a [u8]) -> Option<AnnouncedColumn<'a>> {
    let (is_identity, name) = (data.try_get_u8().ok()? & 1 == 1, string(data)?);
    Some(AnnouncedColumn { name, is_identity, type_oid: data.try_get_u32().ok()?, modifier: data.try_get_i32().ok()? })
}

fn tuple<'a>(data: &mut &'a [u8]) -> Option<Tuple<'a>> {
    let count = data.try_get_u16().ok()?;
    let mut cells = Vec::with_capacity(count.into());
    for _ in 0..count {
        cells.push(match data.try_get_u8().ok()? {
            b'n' => Cell::Null,
            b'u' => Cell::Unchanged,
            b't' => {
                let length = data.try_get_u32().ok()? as usize;
                Cell::Text(data.split_off(..length)?.into())
            }
            _ => return None,
        });
    }
    Some(cells)
}

/// The cells of one line, as PostgreSQL writes it. Unlike a person's file, it needs no interpreting.
pub(super) fn copied_cells(line: &[u8]) -> impl Iterator<Item = Cell<'_>> + Clone {
    let line = line.strip_suffix(b"\n").unwrap_or(line);
    let has_escapes = memchr::memchr(b'\\', line).is_some();
    let mut start = 0;
    memchr::memchr_iter(b'\t', line).chain([line.len()]).map(move |end| {
        match &line[std::mem::replace(&mut start, end + 1)..end] {
            cell if !has_escapes => Cell::Text(cell.into()),
            b"\\N" => Cell::Null,
            cell if !cell.contains(&b'\\') => Cell::Text(cell.into()),
            cell => Cell::Text(unescaped(cell).into()),
        }
    })
}

fn unescaped(cell: &[u8]) -> Vec<u8> {
    let (mut text, mut bytes) = (Vec::with_capacity(cell.len()), cell.iter().copied());
    while let Some(byte) = bytes.next() {
        text.push(match (byte == b'\\').then(|| bytes.next()).flatten() {
            None => byte,
            Some(b'b') => 8,
            Some(b't') => b'\t',
            Some(b'n') => b'\n',
            Some(b'v') => 11,
            Some(b'f') => 12,
            Some(b'r') => b'\r',
            Some(other) => other,
        });
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_that_is_cut_anywhere_is_an_error_or_a_shorter_change() {
        let update = b"U\0\0\0\x07K\0\x02t\0\0\0\x011nN\0\x02t\0\0\0\x012u";
        let text = |text: &'static [u8]| Cell::Text(text.into());
        let (old, new) = (Some(Old::Key(vec![text(b"1"), Cell::Null])), Some(vec![text(b"2"), Cell::Unchanged]));
        assert_eq!(decode(update).unwrap(), Message::Change { table: 7, old, new });
        let whole: Vec<_> = (0..update.len()).filter(|end| decode(&update[..*end]).is_ok()).collect();
        assert_eq!(whole, [5, 15]);
    }

    #[test]
    fn a_copied_line_keeps_empty_and_escaped_values() {
        let cells: Vec<_> = copied_cells(b"\t\\N\t\\\\N\ta\\tb\\n\n").collect();
        let text = |text: &'static [u8]| Cell::Text(text.into());
        assert_eq!(cells, [text(b""), Cell::Null, text(b"\\N"), text(b"a\tb\n")]);
    }
}
