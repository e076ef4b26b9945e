//! Parses a long text or CSV on several cores.
//!
//! The input is cut at line feeds into *stretches* of a batch each, and a helper reads each with a
//! [fork](CopyReader::fork). If a cut turns out to be inside quotes, or a stretch has anything but good rows, the reader
//! reads that stretch again itself. So rows, notices and errors are those of reading in order.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, sync_channel};
use std::sync::{Arc, LazyLock};

use freshet_types::{BATCH_BYTES, BATCH_ROWS, Result, STACK_BYTES};
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::loader::CopiedRows;
use crate::reader::CopyReader;

/// Bytes are parsed in pieces of about this size, which stay in the processor's cache.
pub const PIECE_BYTES: usize = 64 << 10;

const STRETCH_LINES: usize = if cfg!(test) { 3 } else { BATCH_ROWS };

/// An input is shared once it has had this many bytes.
const LEAST_BYTES: usize = if cfg!(test) { 1 } else { PIECE_BYTES };

/// One socket brings no more than this many helpers can parse.
const MOST_AHEAD: usize = 4;

static HELPERS: LazyLock<Option<ThreadPool>> = LazyLock::new(|| {
    let pool = ThreadPoolBuilder::new().stack_size(STACK_BYTES).thread_name(|_| "parse".to_owned()).panic_handler(drop);
    pool.num_threads(if cfg!(test) { 64 } else { 0 }).build().ok()
});

/// How many inputs are being shared. One for every two cores keeps them all busy, and bounds the memory of stretches.
static SHARED: AtomicUsize = AtomicUsize::new(0);

/// One input's right to the helpers.
struct Seat(&'static ThreadPool);

impl Seat {
    fn take() -> Option<Self> {
        let helpers = HELPERS.as_ref()?;
        let with_this = |shared: usize| (shared < helpers.current_num_threads() / 2).then_some(shared + 1);
        SHARED.fetch_update(Relaxed, Relaxed, with_this).is_ok().then(|| Self(helpers))
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        SHARED.fetch_sub(1, Relaxed);
    }
}

struct Stretch {
    bytes: Arc<Vec<u8>>,
    /// Gives the fork that has read it, unless that failed.
    fork: Option<Receiver<CopyReader>>,
}

/// Is used as a [`CopyReader`] is, but may hold bytes back until it is told to [`catch_up`](Self::catch_up).
pub struct ReadAhead {
    reader: CopyReader,
    seat: Option<Seat>,
    waiting: VecDeque<Stretch>,
    /// The part of the last stretch that the reader has not had, and the size of all of it.
    open: Vec<u8>,
    lines: usize,
    bytes: usize,
    /// Whether it starts after a line feed.
    starts_line: bool,
}

fn read(reader: &mut CopyReader, bytes: &[u8]) -> Result<()> {
    bytes.chunks(PIECE_BYTES).try_for_each(|piece| reader.push(piece))
}

impl ReadAhead {
    pub fn new(reader: CopyReader) -> Self {
        Self { reader, seat: None, waiting: VecDeque::new(), open: Vec::new(), lines: 0, bytes: 0, starts_line: true }
    }

    /// The batches that are ready after an error are from before it.
    pub fn push(&mut self, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            if self.seat.is_none() && self.bytes >= LEAST_BYTES && self.reader.can_fork() {
                self.seat = Seat::take();
            }
            let (piece, is_cut) = self.next_piece(&mut bytes);
            match self.seat {
                Some(_) => self.open.extend_from_slice(piece),
                None => self.reader.push(piece)?,
            }
            if is_cut {
                self.cut(piece.ends_with(b"\n"));
            }
            if let Some(Seat(helpers)) = self.seat {
                // One that no helper has is read once they have the next.
                let is_own = self.waiting.front().is_some_and(|first| first.fork.is_none());
                self.take_all_but(if is_own { 1 } else { helpers.current_num_threads().min(MOST_AHEAD) })?;
            }
        }
        Ok(())
    }

    /// Takes the front of `bytes` into the last stretch, and gives whether that ends there.
    fn next_piece<'a>(&mut self, bytes: &mut &'a [u8]) -> (&'a [u8], bool) {
        let feeds = || memchr::memchr_iter(b'\n', bytes);
        let (count, room) = (feeds().count(), STRETCH_LINES - self.lines);
        let is_full = self.bytes + bytes.len() >= BATCH_BYTES;
        let end = if count >= room { feeds().nth(room - 1) } else { feeds().next_back().filter(|_| is_full) };
        let (piece, rest) = bytes.split_at(end.map_or(bytes.len(), |feed| feed + 1));
        (self.lines, self.bytes, *bytes) = (self.lines + count.min(room), self.bytes + piece.len(), rest);
        // Bytes with no line feed must reach the reader, which limits the length of a line.
        (piece, end.is_some() || self.bytes >= 2 * BATCH_BYTES)
    }

    fn cut(&mut self, ends_line: bool) {
        // One that starts or ends within a line may do so within a character.
        let is_lines = std::mem::replace(&mut self.starts_line, ends_line) && ends_line;
        let (lines, is_whole) = (std::mem::take(&mut self.lines), std::mem::take(&mut self.bytes) == self.open.len());
        let Some(Seat(helpers)) = self.seat else { return };
        let next = Vec::with_capacity(self.open.len() + PIECE_BYTES);
        let bytes = Arc::new(std::mem::replace(&mut self.open, next));
        let start = |mut fork: CopyReader| {
            let (bytes, (done, outcome)) = (bytes.clone(), sync_channel(1));
            fork.expect(lines);
            helpers.spawn(move || _ = read(&mut fork, &bytes).is_ok() && done.send(fork).is_ok());
            outcome
        };
        let fork = (is_lines && is_whole).then(|| self.reader.fork()).flatten().map(start);
        self.waiting.push_back(Stretch { bytes, fork });
    }

    /// Reads the stretches that helpers have finished, and as many more as leave only `left`.
    fn take_all_but(&mut self, left: usize) -> Result<()> {
        while let Some(Stretch { bytes, fork }) = self.waiting.front() {
            let fork = match fork {
                _ if self.waiting.len() > left => fork.as_ref().and_then(|outcome| outcome.recv().ok()),
                Some(outcome) if let Ok(fork) = outcome.try_recv() => Some(fork),
                _ => break,
            };
            if !fork.map_or(Ok(false), |fork| self.reader.join(fork))? {
                read(&mut self.reader, bytes)?;
            }
            self.waiting.pop_front();
        }
        Ok(())
    }

    pub fn is_behind(&self) -> bool {
        self.seat.is_some()
    }

    /// Reads all the bytes so far, and leaves the helpers to others until more come.
    pub fn catch_up(&mut self) -> Result<()> {
        self.take_all_but(0)?;
        self.seat = None;
        read(&mut self.reader, &std::mem::take(&mut self.open))
    }

    pub fn finish(&mut self) -> Result<()> {
        self.catch_up()?;
        self.reader.finish()
    }

    pub fn next_batch(&mut self) -> Option<CopiedRows> {
        self.reader.next_batch()
    }
}
