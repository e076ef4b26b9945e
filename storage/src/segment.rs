//! The file that holds one block: a header, then each column compressed on its own so that a scan reads only the
//! columns that it needs. The header and every column carry a checksum. A segment is written once and never changed.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::Path;

use arrow::array::ArrayRef;
use freshet_types::{Error, Result, error};
use serde::{Deserialize, Serialize};

use crate::column::{self, Bytes, damaged};

const MAGIC: &[u8; 8] = b"freshet1";

/// For each column: its compression, its stored and plain sizes, and its checksum.
const ENTRY_BYTES: usize = 13;

/// How much of a column is compressed to see whether the rest is worth it.
const SAMPLE_BYTES: usize = 16 << 10;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Compression {
    None = 0,
    #[default]
    Lz4 = 1,
    Zstd = 2,
}

fn header_bytes(columns: usize) -> usize {
    MAGIC.len() + 8 + columns * ENTRY_BYTES + 4
}

/// Appends `plain` to `out`, compressed if that saves an eighth or more.
fn compress(plain: &[u8], compression: Compression, out: &mut Vec<u8>) -> Compression {
    let saves = |packed: &Vec<u8>, len: usize| packed.len() < len - len / 8;
    let packed = match compression {
        Compression::None => None,
        Compression::Lz4 => {
            // The end of a column is its values, and random text costs as much to try as any other.
            let sample = plain.get(plain.len().wrapping_sub(SAMPLE_BYTES)..).filter(|_| plain.len() > 4 * SAMPLE_BYTES);
            let is_promising = sample.is_none_or(|sample| saves(&lz4_flex::compress(sample), SAMPLE_BYTES));
            is_promising.then(|| lz4_flex::compress(plain))
        }
        Compression::Zstd => zstd::bulk::compress(plain, 1).ok(),
    };
    let packed = packed.filter(|packed| saves(packed, plain.len()));
    out.extend_from_slice(packed.as_deref().unwrap_or(plain));
    if packed.is_some() { compression } else { Compression::None }
}

/// The bytes of the file. An absent column takes none.
pub fn encode(id: u64, columns: &[Option<ArrayRef>], compression: Compression) -> Result<Vec<u8>> {
    let size: usize = columns.iter().flatten().map(|column| column.get_buffer_memory_size()).sum();
    let mut out = Vec::with_capacity(header_bytes(columns.len()) + size);
    out.resize(header_bytes(columns.len()), 0);
    let (mut header, mut plain) = ([MAGIC, &id.to_le_bytes()[..]].concat(), Vec::new());
    for array in columns {
        plain.clear();
        if let Some(array) = array {
            column::encode(array, &mut plain)?;
        }
        let start = out.len();
        header.push(compress(&plain, compression, &mut out) as u8);
        let numbers = [(out.len() - start) as u32, plain.len() as u32, crc32fast::hash(&out[start..])];
        header.extend(numbers.into_iter().flat_map(u32::to_le_bytes));
    }
    header.extend(crc32fast::hash(&header).to_le_bytes());
    out[..header.len()].copy_from_slice(&header);
    Ok(out)
}

/// Writes and syncs the file, but not its directory, and gives its size.
pub(crate) fn write(path: &Path, id: u64, columns: &[Option<ArrayRef>], compression: Compression) -> Result<u64> {
    let out = encode(id, columns, compression)?;
    let written = File::create(path).and_then(|mut file| file.write_all(&out).and_then(|()| file.sync_data()));
    if let Err(cause) = written {
        // A part of a file would only hold space that a full disk needs. Start-up removes it if this fails too.
        std::fs::remove_file(path).ok();
        return Err(Error::io("write file", path, &cause));
    }
    Ok(out.len() as u64)
}

/// Reads the columns in `wanted` from a segment of `columns` columns and `rows` rows.
pub(crate) fn read(path: &Path, id: u64, columns: usize, rows: usize, wanted: &[usize]) -> Result<Vec<ArrayRef>> {
    let file = File::open(path).map_err(|cause| Error::io("open file", path, &cause))?;
    let read_at = |start: u64, len: usize| {
        let mut bytes = vec![0; len];
        file.read_exact_at(&mut bytes, start).map(|()| bytes).map_err(|cause| match cause.kind() {
            std::io::ErrorKind::UnexpectedEof => damaged(),
            _ => Error::io("read file", path, &cause),
        })
    };
    let arrays = decode(read_at, id, columns, wanted);
    let arrays =
        arrays.and_then(|all| if all.iter().all(|array| array.len() == rows) { Ok(all) } else { Err(damaged()) });
    arrays.map_err(|cause| match cause == damaged() {
        true => error!(DATA_CORRUPTED, "file \"{}\" is damaged", path.display()).with_hint("Restore a backup."),
        false => cause,
    })
}

/// The columns in `wanted`. `read_at` gives so many bytes of the file from a position.
pub fn decode(
    read_at: impl Fn(u64, usize) -> Result<Vec<u8>>,
    id: u64,
    columns: usize,
    wanted: &[usize],
) -> Result<Vec<ArrayRef>> {
    let header = read_at(0, header_bytes(columns))?;
    let (body, checksum) = header.split_at(header.len() - 4);
    let mut body_bytes = Bytes(body);
    if checksum != crc32fast::hash(body).to_le_bytes()
        || body_bytes.take(16)? != [MAGIC, &id.to_le_bytes()[..]].concat()
    {
        return Err(damaged());
    }
    let (mut entries, mut start) = (Vec::with_capacity(columns), header.len() as u64);
    for _ in 0..columns {
        let entry =
            (start, body_bytes.u8()?, body_bytes.u32()? as usize, body_bytes.u32()? as usize, body_bytes.u32()?);
        start += entry.2 as u64;
        entries.push(entry);
    }
    let read_column = |&column: &usize| {
        let &(start, compression, stored_len, plain_len, checksum) = entries.get(column).ok_or_else(damaged)?;
        let stored = read_at(start, stored_len)?;
        if crc32fast::hash(&stored) != checksum {
            return Err(damaged());
        }
        let plain = match compression {
            0 => Some(stored),
            1 => lz4_flex::decompress(&stored, plain_len).ok(),
            2 => zstd::bulk::decompress(&stored, plain_len).ok(),
            _ => None,
        };
        column::decode(&plain.ok_or_else(damaged)?)
    };
    wanted.iter().map(read_column).collect()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::Int64Array;
    use freshet_types::SqlState;

    use super::*;

    #[test]
    fn any_damaged_byte_is_reported_with_the_name_of_the_file() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("segment");
        let array: ArrayRef = Arc::new(Int64Array::from_iter_values((0..100).map(|n| n % 3)));
        for compression in [Compression::None, Compression::Lz4, Compression::Zstd] {
            write(&path, 5, &[None, Some(array.clone())], compression).unwrap();
            assert_eq!(&read(&path, 5, 2, 100, &[1]).unwrap()[0], &array);
            let good = std::fs::read(&path).unwrap();
            for at in 0..good.len() {
                let mut bad = good.clone();
                bad[at] ^= 0x10;
                std::fs::write(&path, bad).unwrap();
                let error = read(&path, 5, 2, 100, &[1]).unwrap_err();
                assert!(error.state == SqlState::DATA_CORRUPTED && error.message.contains("segment"));
            }
        }
    }
}
