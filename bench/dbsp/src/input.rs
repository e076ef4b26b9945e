//! The harness's CSV files, cut into the same commits of at most 50,000 rows that Freshet is sent.
//! Every byte is scanned for separators, but only the columns that a query uses are converted.
//! Nothing is unquoted or checked for UTF-8, so this parser does less than Freshet's COPY.

use std::fs::File;
use std::os::unix::fs::FileExt;

pub struct Piece {
    table: String,
    file: usize,
    offset: u64,
    bytes: usize,
    rows: usize,
}

pub fn commits(directory: &str, tables: &[&str]) -> Vec<Vec<Piece>> {
    let mut blocks: Vec<(u64, Vec<Piece>)> = Vec::new();
    for line in std::fs::read_to_string(format!("{directory}/blocks.csv")).unwrap().lines() {
        let f: Vec<_> = line.split(',').collect();
        let n = |at: usize| f[at].parse::<usize>().unwrap();
        if tables.contains(&f[1]) {
            if blocks.last().is_none_or(|last| last.0 != n(0) as u64) {
                blocks.push((n(0) as u64, Vec::new()));
            }
            let piece = Piece { table: f[1].into(), file: n(2), offset: n(3) as u64, bytes: n(4), rows: n(5) };
            blocks.last_mut().unwrap().1.push(piece);
        }
    }
    let (mut commits, mut room) = (Vec::<Vec<Piece>>::new(), 0);
    for (_, block) in blocks {
        let rows: usize = block.iter().map(|piece| piece.rows).sum();
        if rows > room || commits.is_empty() {
            commits.push(Vec::new());
            room = 50_000;
        }
        commits.last_mut().unwrap().extend(block);
        room -= rows;
    }
    commits
}

pub struct Row<'a> {
    bytes: &'a [u8],
    starts: [usize; 12],
}

impl<'a> Row<'a> {
    #[inline]
    pub fn text(&self, column: usize) -> &'a str {
        // SAFETY: the generator writes ASCII.
        unsafe { std::str::from_utf8_unchecked(&self.bytes[self.starts[column]..self.starts[column + 1] - 1]) }
    }

    #[inline]
    pub fn int(&self, column: usize) -> i64 {
        digits(self.text(column).as_bytes())
    }

    /// Milliseconds since 2024-01-01.
    #[inline]
    pub fn time(&self, column: usize) -> i64 {
        let t = self.text(column).as_bytes();
        let hours = (digits(&t[8..10]) - 1) * 24 + digits(&t[11..13]);
        ((hours * 60 + digits(&t[14..16])) * 60 + digits(&t[17..19])) * 1000 + digits(&t[20..23])
    }
}

#[inline]
fn digits(bytes: &[u8]) -> i64 {
    bytes.iter().fold(0, |n, byte| n * 10 + (byte - b'0') as i64)
}

pub fn parse<T>(directory: &str, commit: &[Piece], table: &str, convert: impl Fn(&Row) -> T) -> Vec<T> {
    let pieces = || commit.iter().filter(|piece| piece.table == table);
    let (mut rows, mut buffer) = (Vec::with_capacity(pieces().map(|piece| piece.rows).sum()), Vec::new());
    let files = [0, 1].map(|file| File::open(format!("{directory}/{table}/{file}.csv")).unwrap());
    for piece in pieces() {
        buffer.resize(piece.bytes, 0);
        files[piece.file].read_exact_at(&mut buffer, piece.offset).unwrap();
        let (mut row, mut column) = (Row { bytes: &buffer, starts: [0; 12] }, 0);
        for at in memchr::memchr2_iter(b',', b'\n', &buffer) {
            column += 1;
            row.starts[column] = at + 1;
            if buffer[at] == b'\n' {
                rows.push(convert(&row));
                (row.starts[0], column) = (at + 1, 0);
            }
        }
    }
    rows
}
