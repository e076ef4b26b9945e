//! The benchmarks' data, written as CSV that every engine reads. The same arguments always give the same bytes.

pub mod auctions;
pub mod tpch;

use std::fs::{self, File};
use std::io::{self, BufWriter};
use std::path::Path;

fn create(path: &Path) -> io::Result<BufWriter<File>> {
    if let Some(parent) = path.parent() {
        fs::create_dir_all(parent)?;
    }
    Ok(BufWriter::with_capacity(1 << 20, File::create(path)?))
}
