//! What the log holds for an epoch: its inputs, and all that a dataflow may know of the clock.
//!
//! A record is a length, that many bytes of JSON, and then the columns of the small blocks that the JSON mentions.
//! Large blocks are in segment files, and only named.

use std::sync::Arc;

use arrow::array::ArrayRef;
use freshet_types::{Epoch, Error, Micros, Offset, Oid, Result, Type};
use serde::{Deserialize, Serialize};

use crate::block::cache::Blocks;
use crate::block::files::Place;
use crate::block::segment::Compression;
use crate::block::{Block, BlockInfo, SYSTEM_COLUMNS};
use crate::column::{self, Bytes, damaged};
use crate::index::{Index, IndexSpec};
use crate::intake::Intake;
use crate::layout::Slot;
use crate::save::{LoggedSave, Save};
use crate::state::Stores;
use crate::stored::{Named, Pin, Renamed};
use crate::version::NewestTime;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Record {
    pub epoch: Epoch,
    pub time: Micros,
    /// In a group, the term of the primary that made it. No two records have the same epoch and term.
    #[serde(default, skip_serializing_if = "is_default")]
    pub term: u64,
    /// How long the server was down before this epoch.
    #[serde(default, skip_serializing_if = "is_default")]
    pub downtime: Micros,
    /// Whether every dataflow that uses the clock takes a step, as all do after a restart.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_tick: bool,
    /// For each relation with an open writer, the earliest `now()` among them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub holds: Vec<(Oid, Micros)>,
    /// In commit order.
    pub ops: Vec<(Oid, Op)>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Something that happens to the relation, catalog object or counter with a given id.
#[derive(Clone, Serialize, Deserialize)]
pub enum Op {
    Create(Vec<Slot>),
    /// Makes it a derived stream, which takes a step whenever one of its inputs does.
    Follow(Derivation),
    /// Follows the `Backfilled` and `Follow` that replace a derived stream, if the save has yet to be filled.
    Refill,
    /// Comes before `Follow`: the derived stream as its backfill left it. For one that exists, its successor.
    Backfilled(LoggedSave),
    /// Gives a derived stream a step, because the clock has reached something that it waits for.
    Tick,
    /// Keeps a derived stream from taking its turns after this epoch.
    Pause(Epoch),
    Resume,
    /// Stops a paused stream for good, so that the changes which it has missed need not be kept.
    Abandon,
    Drop,
    AddSlot(Slot),
    /// Changes a slot's type. The same commit replaces every row, unless both types are stored alike.
    Retype(usize, Type),
    AddIndex {
        spec: IndexSpec,
        /// The index, if the transaction has filled it already.
        #[serde(skip)]
        built: Option<Arc<Index>>,
    },
    DropIndex(Oid),
    Compress(Compression),
    /// One transaction's changes to one relation.
    Change(Change),
    /// Stands in the log for the changes of a stream that is kept in memory.
    Skip(u64),
    /// Empties a stream that was kept in memory.
    Reset,
    /// Follows a `Reset` that took rows which readers may hold. They cannot go on as if nothing had happened.
    StrandReaders,
    /// Passes over the offsets that a crash may have taken from the log, so that none is used twice.
    Gap,
    /// Retention: forgets the rows and changes below an offset.
    Forget(Offset),
    /// History: forgets the changes below an offset, and keeps the rows.
    Trim(Offset),
    Advance(Micros),
    /// Says how far a source that writes to the relation has read, or with `None` that it has been dropped.
    Intake(Oid, Option<Intake>),
    /// Sets or removes a catalog object, which storage treats as text.
    Document(Option<Arc<str>>),
    /// Sets or removes a counter: a sequence's value or a subscription's position.
    Register(Option<i64>),
    /// Sets a counter to the time of this commit.
    Mark,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Derivation {
    pub inputs: Vec<Oid>,
    pub uses_clock: bool,
    /// For some inputs, what a change must have for the stream to need it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub guards: Vec<Guard>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pause: Option<Pause>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pause {
    /// The stream takes its turns up to this epoch.
    pub after: Epoch,
    /// Whether it fails at the next, and does not wait.
    pub is_abandoned: bool,
}

/// Only the changes to `input` whose value in `slot` is NULL, or has a key in one of `ranges`, can affect a stream.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Guard {
    pub input: Oid,
    pub slot: usize,
    pub ranges: Vec<std::ops::RangeInclusive<Vec<u8>>>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Change {
    /// Retractions first.
    #[serde(skip)]
    pub blocks: Vec<Arc<Block>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub times: Vec<NewestTime>,
    /// If it gives new values in some slots to every row that it does not delete, those slots.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rewritten: Vec<usize>,
    /// With those, how many blocks of ordinary retractions come first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub deletions: usize,
}

impl Change {
    /// The size of those of its blocks that have been written.
    pub fn file_bytes(&self) -> u64 {
        self.blocks.iter().map(|block| block.file_bytes()).sum()
    }

    pub fn rows(&self) -> u64 {
        self.blocks.iter().map(|block| block.rows() as u64).sum()
    }
}

/// What follows a block's shape in the log: its columns; its size and id; or those and its place.
const INLINE: u8 = 0;
const FIRST_IN_FILE: u8 = 1;
const PLACED: u8 = 2;

/// A block as the log has it.
enum Logged {
    Named(BlockInfo, Place),
    Inline { columns: Vec<Option<ArrayRef>>, rows: usize },
}

impl Record {
    fn changes(&self) -> impl Iterator<Item = &Change> {
        self.ops.iter().filter_map(|(_, op)| if let Op::Change(change) = op { Some(change) } else { None })
    }

    /// Keeps the files that it names. They must be written before it is, and kept as long.
    pub fn pins(&self) -> Vec<Pin> {
        let large = self.changes().flat_map(|change| &change.blocks).filter(|block| block.is_large());
        let mut pins: Vec<_> = large.map(|block| block.clone() as Pin).collect();
        for (_, op) in &self.ops {
            if let Op::Backfilled(LoggedSave { save: Some(save), .. }) = op {
                pins.extend(save.pins());
            }
        }
        pins
    }

    pub fn encode(&self, out: &mut Vec<u8>) -> Result<()> {
        out.clear();
        out.extend([0; 4]);
        serde_json::to_writer(&mut *out, self).map_err(Error::internal)?;
        let json_len = (out.len() - 4) as u32;
        out[..4].copy_from_slice(&json_len.to_le_bytes());
        for change in self.changes() {
            out.extend((change.blocks.len() as u32).to_le_bytes());
            for block in &change.blocks {
                let BlockInfo { id, rows, slots, system, bytes } = block.info;
                let place = block.is_large().then(|| block.place()).transpose()?;
                let kind = place.map_or(INLINE, |own| if own == Place::first(id) { FIRST_IN_FILE } else { PLACED });
                out.extend([kind, system]);
                out.extend([rows as u32, slots as u32].into_iter().flat_map(u32::to_le_bytes));
                if let Some(place) = place {
                    out.extend((bytes as u32).to_le_bytes());
                    out.extend(id.to_le_bytes());
                    if kind == PLACED {
                        out.extend([place.file, place.start].into_iter().flat_map(u64::to_le_bytes));
                    }
                } else {
                    let places: Vec<_> = block.info.places().collect();
                    block.read(&places)?.iter().try_for_each(|array| column::encode(array, out))?;
                }
            }
        }
        Ok(())
    }

    pub(crate) fn decode(bytes: &[u8], blocks: &Arc<Blocks>, stores: &Stores, renamed: &Renamed) -> Result<Self> {
        let mut record = Self::decode_with(bytes, |logged| match logged {
            Logged::Named(info, place) => {
                let place = renamed.blocks.get(&info.id).copied().map_or(place, Place::first);
                blocks.reopen(renamed.block(info), place).map(Some)
            }
            Logged::Inline { columns, rows } => {
                Ok(Some(Block::new(blocks, Oid(0), columns, rows, Compression::default())))
            }
        })?;
        for (id, op) in &mut record.ops {
            if let Op::Backfilled(logged) = op {
                Arc::get_mut(&mut logged.stored).ok_or_else(damaged)?.rename(renamed);
                logged.places.retain(|id, _| !renamed.blocks.contains_key(id));
                logged.named().reopen_blocks(blocks)?;
                logged.save = Some(Save::restore(*id, logged.stored.clone(), blocks, stores)?);
            }
        }
        Ok(record)
    }

    /// The files that an encoded record names.
    pub(crate) fn files_named(bytes: &[u8]) -> Result<Named> {
        let mut named = Named::default();
        let record = Self::decode_with(bytes, |logged| {
            if let Logged::Named(info, place) = logged {
                named.places.insert(info.id, place);
                named.blocks.push(info);
            }
            Ok(None)
        })?;
        for (_, op) in &record.ops {
            if let Op::Backfilled(logged) = op {
                named.extend(logged.named());
            }
        }
        Ok(named)
    }

    fn decode_with(bytes: &[u8], mut block: impl FnMut(Logged) -> Result<Option<Arc<Block>>>) -> Result<Self> {
        let mut bytes = Bytes(bytes);
        let json_len = bytes.u32()? as usize;
        let mut record: Self = serde_json::from_slice(bytes.take(json_len)?).map_err(|_| damaged())?;
        for (_, op) in &mut record.ops {
            let Op::Change(change) = op else { continue };
            for _ in 0..bytes.u32()? {
                let (kind, system) = (bytes.u8()?, bytes.u8()?);
                let (rows, slots) = (bytes.u32()? as usize, bytes.u32()? as usize);
                change.blocks.extend(block(if kind != INLINE {
                    let (size, id) = (bytes.u32()? as usize, bytes.u64()?);
                    let place = if kind == PLACED {
                        Place { file: bytes.u64()?, start: bytes.u64()? }
                    } else {
                        Place::first(id)
                    };
                    Logged::Named(BlockInfo { id, rows, slots, system, bytes: size }, place)
                } else {
                    let mut columns = vec![None; SYSTEM_COLUMNS + slots];
                    for place in (BlockInfo { id: 0, rows, slots, system, bytes: 0 }).places() {
                        columns[place] = Some(column::read(&mut bytes)?);
                    }
                    Logged::Inline { columns, rows }
                })?);
            }
        }
        Ok(record)
    }
}
