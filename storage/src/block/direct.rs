//! Writes a large segment straight to the disk.
//!
//! A segment is synced at once, and its block is in our own cache. A second copy in the kernel's would cost more processor time
//! than parsing and compressing its rows did.

use std::fs::OpenOptions;
use std::io::{Result, Seek, SeekFrom, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use arrow::buffer::Buffer;

/// The kernel takes only whole pages, from memory that starts at one.
pub(super) const PAGE_BYTES: usize = 4 << 10;

/// A smaller segment gains little, and would grow by much to fill its last page.
pub(super) const LEAST_BYTES: usize = 128 << 10;

const STAGED_BYTES: usize = 2 << 20;

pub(super) fn suits(bytes: usize) -> bool {
    bytes >= LEAST_BYTES && bytes.is_multiple_of(PAGE_BYTES)
}

/// `pieces` make whole pages, and a page starts `at`. Fails with `InvalidInput` on a file system that cannot do it.
pub(super) fn write_synced(mut options: OpenOptions, path: &Path, at: u64, pieces: &[Buffer]) -> Result<()> {
    let mut file = options.custom_flags(libc::O_DIRECT).open(path)?;
    file.seek(SeekFrom::Start(at))?;
    let size = STAGED_BYTES.min(pieces.iter().map(Buffer::len).sum());
    let mut staged = Vec::<u8>::with_capacity(PAGE_BYTES + size);
    let start = staged.as_ptr().addr().wrapping_neg() % PAGE_BYTES;
    staged.resize(start, 0);
    for piece in pieces {
        let mut rest = piece.as_slice();
        while !rest.is_empty() {
            let (part, after) = rest.split_at(rest.len().min(start + size - staged.len()));
            staged.extend_from_slice(part);
            rest = after;
            if staged.len() == start + size {
                file.write_all(&staged[start..])?;
                staged.truncate(start);
            }
        }
    }
    file.write_all(&staged[start..])?;
    file.sync_data()
}
