//! One block as it is in a [file](super::files): a header, then each column compressed on its own so that a scan reads only the
//! columns that it needs. The header and every column carry a checksum. A segment is written once and never changed.
//!
//! In a large segment the first absent column holds zeros, as many as bring it to whole pages.

use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::fs::FileExt;
use std::path::Path;

use arrow::array::ArrayRef;
use arrow::buffer::Buffer;
use freshet_types::{Error, Result, error};
use serde::{Deserialize, Serialize};

use crate::block::files::Place;
use crate::block::{BlockInfo, SYSTEM_COLUMNS, direct};
use crate::column::{self, Bytes, damaged};

const MAGIC: &[u8; 8] = b"freshet1";

/// For each column: its compression, its stored size, how much of that is not compressed, its plain size, and its
/// checksum.
const ENTRY_BYTES: usize = 17;

/// How much of a column is compressed to see whether the rest is worth it.
const SAMPLE_BYTES: usize = 8 << 10;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Compression {
    None = 0,
    #[default]
    Lz4 = 1,
    Zstd = 2,
}

/// How much of each segment is read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Depth {
    /// Its header and its size. A column's checksum is tested whenever the column is read.
    Headers,
    Everything,
}

/// Where a column is in the segment.
struct Entry {
    start: u64,
    compression: u8,
    stored_len: usize,
    bare_len: usize,
    plain_len: usize,
    checksum: u32,
}

impl Entry {
    fn stored(&self, read_at: impl Fn(u64, usize) -> Result<Vec<u8>>) -> Result<Vec<u8>> {
        let stored = read_at(self.start, self.stored_len)?;
        if crc32fast::hash(&stored) == self.checksum { Ok(stored) } else { Err(damaged()) }
    }
}

fn header_bytes(columns: usize) -> usize {
    MAGIC.len() + 8 + columns * ENTRY_BYTES + 4
}

/// `None` unless compression saves an eighth or more.
fn compress(plain: &[u8], compression: Compression) -> Option<Vec<u8>> {
    let saves = |packed: &Vec<u8>, len: usize| packed.len() < len - len / 8;
    let packed = match compression {
        Compression::None => None,
        Compression::Lz4 => {
            // Random text costs as much to try as any other.
            let sample = plain.get(..SAMPLE_BYTES).filter(|_| plain.len() > 4 * SAMPLE_BYTES);
            let pack = |plain| lz4::block::compress(plain, None, false).ok();
            let is_promising = sample.and_then(pack).is_none_or(|packed| saves(&packed, SAMPLE_BYTES));
            is_promising.then(|| pack(plain)).flatten()
        }
        Compression::Zstd => zstd::bulk::compress(plain, 1).ok(),
    };
    packed.filter(|packed| saves(packed, plain.len()))
}

/// A column as it is stored.
#[derive(Default)]
struct Stored {
    /// `None` if the body is plain.
    compression: Option<Compression>,
    head: Vec<u8>,
    body: Buffer,
    plain_len: usize,
}

impl Stored {
    fn of(array: &ArrayRef, compression: Compression) -> Result<Self> {
        let mut head = Vec::new();
        let mut body = column::encode_head(array, &mut head)?;
        if compression == Compression::Zstd {
            // It is chosen for size, and finds more to save in narrowed integers.
            body = Buffer::from_vec([&std::mem::take(&mut head)[..], &body].concat());
        }
        let (plain_len, packed) = (head.len() + body.len(), compress(&body, compression));
        let compression = packed.is_some().then_some(compression);
        Ok(Self { compression, head, body: packed.map_or(body, Buffer::from_vec), plain_len })
    }

    fn len(&self) -> usize {
        self.head.len() + self.body.len()
    }

    fn write_entry(&self, header: &mut Vec<u8>) {
        let mut checksum = crc32fast::Hasher::new();
        checksum.update(&self.head);
        checksum.update(&self.body);
        header.push(self.compression.unwrap_or(Compression::None) as u8);
        let numbers = [self.len() as u32, self.head.len() as u32, self.plain_len as u32, checksum.finalize()];
        header.extend(numbers.into_iter().flat_map(u32::to_le_bytes));
    }
}

/// The bytes of the segment, in pieces.
pub fn encode(id: u64, columns: &[Option<ArrayRef>], compression: Compression) -> Result<Vec<Buffer>> {
    let store = |array: &Option<_>| array.as_ref().map_or(Ok(Stored::default()), |own| Stored::of(own, compression));
    let mut stored = columns.iter().map(store).collect::<Result<Vec<_>>>()?;
    let size = header_bytes(columns.len()) + stored.iter().map(Stored::len).sum::<usize>();
    if let Some(absent) = columns.iter().position(Option::is_none).filter(|_| size >= direct::LEAST_BYTES) {
        stored[absent].head = vec![0; size.next_multiple_of(direct::PAGE_BYTES) - size];
    }
    let mut header = [MAGIC, &id.to_le_bytes()[..]].concat();
    stored.iter().for_each(|column| column.write_entry(&mut header));
    header.extend(crc32fast::hash(&header).to_le_bytes());
    let pieces = stored.into_iter().flat_map(|column| [Buffer::from_vec(column.head), column.body]);
    Ok(std::iter::once(Buffer::from_vec(header)).chain(pieces).filter(|piece| !piece.is_empty()).collect())
}

pub(super) type ReadAt<'a> = &'a dyn Fn(u64, usize) -> Result<Vec<u8>>;

/// Opens the file for `work`, and names it if that finds damage.
pub(super) fn with_file<T>(
    directory: &Path,
    place: Place,
    work: impl FnOnce(&File, ReadAt<'_>) -> Result<T>,
) -> Result<T> {
    let path = &place.path(directory);
    let file = File::open(path).map_err(|cause| match cause.kind() {
        ErrorKind::NotFound => error!(DATA_CORRUPTED, "file \"{}\" is missing", path.display()),
        _ => Error::io("open file", path, &cause),
    })?;
    let read_at = |start: u64, len: usize| {
        let mut bytes = vec![0; len];
        file.read_exact_at(&mut bytes, place.start + start).map(|()| bytes).map_err(|cause| match cause.kind() {
            ErrorKind::UnexpectedEof => damaged(),
            _ => Error::io("read file", path, &cause),
        })
    };
    work(&file, &read_at).map_err(|cause| match cause == damaged() {
        true => error!(DATA_CORRUPTED, "file \"{}\" is damaged", path.display()).with_hint("Restore a backup."),
        false => cause,
    })
}

/// Reads the columns in `wanted`.
pub(crate) fn read(directory: &Path, place: Place, block: &BlockInfo, wanted: &[usize]) -> Result<Vec<ArrayRef>> {
    with_file(directory, place, |_, read_at| {
        let arrays = decode(read_at, block.id, SYSTEM_COLUMNS + block.slots, wanted)?;
        if arrays.iter().all(|array| array.len() == block.rows) { Ok(arrays) } else { Err(damaged()) }
    })
}

/// Where the body of a block's first slot starts in its segment, unless that is compressed.
pub(super) fn plain_body(read_at: ReadAt<'_>, block: &BlockInfo) -> Result<Option<u64>> {
    let entries = read_header(read_at, block.id, SYSTEM_COLUMNS + block.slots)?;
    let first = entries.get(SYSTEM_COLUMNS).ok_or_else(damaged)?;
    Ok((first.compression == Compression::None as u8).then_some(first.start + first.bare_len as u64))
}

/// Gives its size.
pub(crate) fn verify(directory: &Path, place: Place, block: &BlockInfo, depth: Depth) -> Result<u64> {
    with_file(directory, place, |file, read_at| {
        let entries = read_header(read_at, block.id, SYSTEM_COLUMNS + block.slots)?;
        let size = entries.last().map_or(0, |last| last.start + last.stored_len as u64);
        let about = file.metadata().map_err(|cause| Error::io("read file", &place.path(directory), &cause))?;
        if about.len() < place.start + size {
            return Err(damaged());
        }
        if depth == Depth::Everything {
            entries.iter().try_for_each(|entry| entry.stored(read_at).map(drop))?;
        }
        Ok(size)
    })
}

/// Moves a file of one segment, which has been verified, to `to`, as that of the block `id`. Syncs it, but not its directory.
pub(crate) fn adopt(from: &Path, to: &Path, block: &BlockInfo, id: u64) -> Result<()> {
    let relabel = || {
        let (file, mut header) = (
            File::options().read(true).write(true).open(from)?,
            vec![0; header_bytes(SYSTEM_COLUMNS + block.slots) - 4],
        );
        file.read_exact_at(&mut header, 0)?;
        header[MAGIC.len()..][..8].copy_from_slice(&id.to_le_bytes());
        header.extend(crc32fast::hash(&header).to_le_bytes());
        file.write_all_at(&header, 0)?;
        file.sync_data().and_then(|()| std::fs::rename(from, to))
    };
    relabel().map_err(|cause| Error::io("write file", to, &cause))
}

fn read_header(read_at: impl Fn(u64, usize) -> Result<Vec<u8>>, id: u64, columns: usize) -> Result<Vec<Entry>> {
    let header = read_at(0, header_bytes(columns))?;
    let (body, checksum) = header.split_at(header.len() - 4);
    let mut fields = Bytes(body);
    if checksum != crc32fast::hash(body).to_le_bytes() || fields.take(16)? != [MAGIC, &id.to_le_bytes()[..]].concat() {
        return Err(damaged());
    }
    let (mut entries, mut start) = (Vec::with_capacity(columns), header.len() as u64);
    for _ in 0..columns {
        let compression = fields.u8()?;
        let [stored_len, bare_len, plain_len] = [fields.u32()?, fields.u32()?, fields.u32()?].map(|size| size as usize);
        entries.push(Entry { start, compression, stored_len, bare_len, plain_len, checksum: fields.u32()? });
        start += stored_len as u64;
    }
    Ok(entries)
}

/// The columns in `wanted`. `read_at` gives so many bytes of the segment from a position.
pub fn decode(
    read_at: impl Fn(u64, usize) -> Result<Vec<u8>>,
    id: u64,
    columns: usize,
    wanted: &[usize],
) -> Result<Vec<ArrayRef>> {
    let entries = read_header(&read_at, id, columns)?;
    let read_column = |&column: &usize| {
        let entry = entries.get(column).ok_or_else(damaged)?;
        let stored = entry.stored(&read_at)?;
        if entry.compression == Compression::None as u8 {
            return column::decode(&stored);
        }
        let (bare, packed) = stored.split_at_checked(entry.bare_len).ok_or_else(damaged)?;
        let mut plain = vec![0; entry.plain_len];
        let (head, body) = plain.split_at_mut_checked(entry.bare_len).ok_or_else(damaged)?;
        head.copy_from_slice(bare);
        let unpacked = match entry.compression {
            // The C library repeats a value many times faster than `lz4_flex`, and columns are full of such runs.
            1 => lz4::block::decompress_to_buffer(packed, Some(body.len() as i32), body).ok(),
            2 => zstd::bulk::decompress_to_buffer(packed, body).ok(),
            _ => None,
        };
        if unpacked == Some(body.len()) { column::decode(&plain) } else { Err(damaged()) }
    };
    wanted.iter().map(read_column).collect()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::StringArray;
    use freshet_types::{Oid, SqlState};

    use super::*;
    use crate::block::files::{Files, Room};

    fn write(files: &Arc<Files>, id: u64, array: &ArrayRef, compression: Compression) -> (Room, BlockInfo) {
        let columns = [vec![None; SYSTEM_COLUMNS], vec![Some(array.clone())]].concat();
        let room = files.write(id, Oid(1), &encode(id, &columns, compression).unwrap(), false).unwrap();
        (room, BlockInfo { id, rows: array.len(), slots: 1, system: 0, bytes: 0 })
    }

    #[test]
    fn a_large_segment_fills_whole_pages_and_is_read_back() {
        let directory = tempfile::tempdir().unwrap();
        let (files, mut rooms) = (Files::open(directory.path().to_owned()).unwrap(), Vec::new());
        for (id, rows) in [(5, 20_000), (6, 700_001)] {
            let array: ArrayRef = Arc::new(StringArray::from_iter_values((0..rows).map(|n| format!("{n:07}"))));
            let (room, block) = write(&files, id, &array, Compression::None);
            assert!(direct::suits(room.bytes as usize) && room.place().file == 5);
            assert_eq!(verify(directory.path(), room.place(), &block, Depth::Everything), Ok(room.bytes));
            assert_eq!(&read(directory.path(), room.place(), &block, &[SYSTEM_COLUMNS]).unwrap()[0], &array);
            rooms.push(room);
        }
    }

    #[test]
    fn any_damaged_byte_is_reported_with_the_name_of_the_file() {
        let directory = tempfile::tempdir().unwrap();
        let (files, mut rooms) = (Files::open(directory.path().to_owned()).unwrap(), Vec::new());
        let array: ArrayRef = Arc::new(StringArray::from_iter_values((0..100).map(|n| "ab".repeat(n % 3))));
        for (id, compression) in (5..).zip([Compression::None, Compression::Lz4, Compression::Zstd]) {
            let (room, block) = write(&files, id, &array, compression);
            let (place, path) = (room.place(), room.place().path(directory.path()));
            assert_eq!(&read(directory.path(), place, &block, &[SYSTEM_COLUMNS]).unwrap()[0], &array);
            let good = std::fs::read(&path).unwrap();
            for at in place.start as usize..good.len() {
                let mut bad = good.clone();
                bad[at] ^= 0x10;
                std::fs::write(&path, bad).unwrap();
                let error = read(directory.path(), place, &block, &[SYSTEM_COLUMNS]).unwrap_err();
                assert!(error.state == SqlState::DATA_CORRUPTED && error.message.contains("0000000000000005"));
            }
            rooms.push(room);
        }
    }
}
