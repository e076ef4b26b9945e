//! The file `GROUP` in a member's directory: who it is, what it has promised, and Raft's log. It is small, and written whole.

use std::path::{Path, PathBuf};

use freshet_storage::{GROUP_FILE, write_atomically};
use freshet_txn::Term;
use freshet_types::{Error, Result, error};
use openraft::type_config::alias::{EntryOf, LogIdOf, SnapshotMetaOf, VoteOf};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::charter::{Charter, NodeId};

/// How Raft reaches a voter, before a charter is known.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Voter {
    pub name: String,
    pub address: String,
}

openraft::declare_raft_types!(pub Types: D = Charter, R = Option<Charter>, Node = Voter);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fitness {
    #[default]
    Sound,
    /// Its results differ from the primary's.
    Diverged,
    /// It has taken a copy, and has yet to get as far as its log had.
    Copied,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Papers {
    pub name: String,
    pub id: NodeId,
    pub is_witness: bool,
    /// Once it has had a seat.
    pub group: Option<u64>,
    /// The first charter, from when this server has drafted it until it is agreed.
    pub founding: Option<Charter>,
    /// Whether it has founded the group, and has yet to do what a lone server does at start.
    pub is_unsettled: bool,
    pub promised: Term,
    pub fitness: Fitness,
    pub vote: Option<VoteOf<Types>>,
    pub purged: Option<LogIdOf<Types>>,
    pub entries: Vec<EntryOf<Types>>,
    pub snapshot: Option<(SnapshotMetaOf<Types>, Option<Charter>)>,
}

pub struct Home {
    root: PathBuf,
    /// As they are on disk.
    papers: Mutex<Papers>,
    writing: Mutex<()>,
}

impl Home {
    /// Writes nothing. `blank` stands in if there is no file.
    pub fn open(root: &Path, blank: Papers) -> Result<Self> {
        let path = root.join(GROUP_FILE);
        let papers = match std::fs::read(&path) {
            Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => blank,
            bytes => {
                let bytes = bytes.map_err(|cause| Error::io("read file", &path, &cause))?;
                let json = bytes.split_at_checked(17).filter(|(sum, json)| *sum == checksum(json).as_bytes());
                json.and_then(|(_, json)| serde_json::from_slice(json).ok()).ok_or_else(|| {
                    error!(DATA_CORRUPTED, "file \"{}\" is damaged", path.display())
                        .with_hint("Empty the directory, and the server copies the primary's data.")
                })?
            }
        };
        Ok(Self { root: root.to_owned(), papers: Mutex::new(papers), writing: Mutex::default() })
    }

    pub fn read<T>(&self, look: impl FnOnce(&Papers) -> T) -> T {
        look(&self.papers.lock())
    }

    /// The change is durable when this returns, or else has not been made.
    pub fn update(&self, change: impl FnOnce(&mut Papers)) -> Result<()> {
        let (_writing, mut papers) = (self.writing.lock(), self.read(Papers::clone));
        change(&mut papers);
        let json = serde_json::to_vec(&papers).map_err(Error::internal)?;
        write_atomically(&self.root, GROUP_FILE, &[checksum(&json).as_bytes(), &json].concat())?;
        *self.papers.lock() = papers;
        Ok(())
    }
}

fn checksum(json: &[u8]) -> String {
    format!("{:016x}\n", xxhash_rust::xxh3::xxh3_64(json))
}
