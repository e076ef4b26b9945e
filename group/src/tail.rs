//! The last records of the log, as they are shipped, for as long as some standby may need them.

use std::collections::VecDeque;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use freshet_storage::{Op, Pin, Record};
use freshet_txn::Term;
use freshet_types::{Epoch, Error, Micros, Result};

/// Records past this many bytes are kept in files, each of about this size.
const MEMORY_BYTES: u64 = 16 << 20;

/// What an entry costs besides its record.
const ENTRY_BYTES: u64 = 128;

enum Body {
    Memory(Vec<u8>),
    Spilled { file: Arc<File>, start: u64, len: usize },
}

pub struct Entry {
    pub epoch: Epoch,
    pub term: Term,
    pub time: Micros,
    /// Keeps the files that it names.
    pub pins: Vec<Pin>,
    body: Body,
    /// About what keeping it costs, with those files.
    weight: u64,
}

impl Entry {
    pub fn bytes(&self) -> Result<std::borrow::Cow<'_, [u8]>> {
        match &self.body {
            Body::Memory(bytes) => Ok(bytes.into()),
            Body::Spilled { file, start, len } => {
                let mut bytes = vec![0; *len];
                file.read_exact_at(&mut bytes, *start)
                    .map_err(|cause| Error::io("read", Path::new("the log's tail"), &cause))?;
                Ok(bytes.into())
            }
        }
    }

    fn memory(&self) -> u64 {
        if let Body::Memory(bytes) = &self.body { bytes.len() as u64 } else { 0 }
    }
}

/// Its epochs are consecutive.
pub struct Tail {
    entries: VecDeque<Arc<Entry>>,
    weight: u64,
    memory: u64,
    directory: PathBuf,
    /// The file that is being filled, and its length.
    spill: Option<(Arc<File>, u64)>,
}

impl Tail {
    pub fn new(directory: PathBuf) -> Self {
        Self { entries: VecDeque::new(), weight: 0, memory: 0, directory, spill: None }
    }

    fn spill(&mut self, bytes: &[u8]) -> std::io::Result<Body> {
        let (file, start) = match self.spill.take().filter(|spill| spill.1 < MEMORY_BYTES) {
            Some(spill) => spill,
            None => (Arc::new(tempfile::tempfile_in(&self.directory)?), 0),
        };
        file.write_all_at(bytes, start)?;
        self.spill = Some((file.clone(), start + bytes.len() as u64));
        Ok(Body::Spilled { file, start, len: bytes.len() })
    }

    /// It takes the place of any from its epoch on.
    pub fn push(&mut self, record: &Record, bytes: &[u8]) {
        self.cut_after(Epoch(record.epoch.0 - 1));
        if self.entries.back().is_some_and(|last| last.epoch.next() != record.epoch) {
            self.trim(record.epoch, 0);
        }
        // If the disk is full the log is too, and few more records will come.
        let spilled = (self.memory > MEMORY_BYTES).then(|| self.spill(bytes).ok()).flatten();
        let files = record.ops.iter().map(|(_, op)| if let Op::Change(change) = op { change.file_bytes() } else { 0 });
        let entry = Entry {
            epoch: record.epoch,
            term: record.term,
            time: record.time,
            pins: record.pins(),
            body: spilled.unwrap_or_else(|| Body::Memory(bytes.to_vec())),
            weight: ENTRY_BYTES + bytes.len() as u64 + files.sum::<u64>(),
        };
        (self.weight, self.memory) = (self.weight + entry.weight, self.memory + entry.memory());
        self.entries.push_back(Arc::new(entry));
    }

    pub fn get(&self, epoch: Epoch) -> Option<&Arc<Entry>> {
        self.entries.get(epoch.0.checked_sub(self.entries.front()?.epoch.0)? as usize)
    }

    fn forget(&mut self, entry: &Entry) {
        (self.weight, self.memory) = (self.weight - entry.weight, self.memory - entry.memory());
    }

    pub fn cut_after(&mut self, last: Epoch) {
        while let Some(entry) = self.entries.pop_back_if(|entry| entry.epoch > last) {
            self.forget(&entry);
        }
    }

    /// Gives up the oldest records, up to `floor` at most, while it weighs more than `allowed`. Dropping what this gives may
    /// delete files.
    pub fn trim(&mut self, floor: Epoch, allowed: u64) -> Vec<Arc<Entry>> {
        let mut gone = Vec::new();
        while self.weight > allowed
            && let Some(entry) = self.entries.pop_front_if(|entry| entry.epoch <= floor)
        {
            self.forget(&entry);
            gone.push(entry);
        }
        if self.entries.len() < 2 {
            self.spill = None;
        }
        gone
    }
}
