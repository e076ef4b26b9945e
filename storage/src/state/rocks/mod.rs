//! A RocksDB with no write-ahead log, made durable only by copies of it.

mod partitions;
mod renewal;
mod writing;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use freshet_state::{Direction, Fill, PrefixVisitor, Store, Visitor, scan_one_by_one, sort_by_bytes};
use freshet_types::{Error, Result, SqlState};
use parking_lot::RwLock;
use rocksdb::checkpoint::Checkpoint;
use rocksdb::{
    BlockBasedOptions, Cache, DB, DBCompressionType, DEFAULT_COLUMN_FAMILY_NAME, LogLevel, Options, ReadOptions,
    SliceTransform, WriteBatch, WriteOptions,
};

use self::partitions::first_entry;
use self::writing::Writing;
use super::{Owner, is_index_entry};
use crate::part::RowId;

pub(crate) fn rocks_error(error: rocksdb::Error) -> Error {
    let is_full = ["No space left", "Disk quota", "File too large"].iter().any(|text| error.as_ref().contains(text));
    let state = match error.kind() {
        _ if is_full => SqlState::DISK_FULL,
        rocksdb::ErrorKind::Corruption => SqlState::DATA_CORRUPTED,
        _ => SqlState::IO_ERROR,
    };
    Error::new(state, format!("could not use storage: {error}"))
}

pub(crate) fn base_options() -> Options {
    let mut options = Options::default();
    options.set_log_level(LogLevel::Warn);
    options.set_keep_log_file_num(2);
    options.set_max_log_file_size(1 << 20);
    options.set_stats_dump_period_sec(0);
    options.set_stats_persist_period_sec(0);
    options.set_max_open_files(256);
    options.set_max_file_opening_threads(1);
    options.set_max_manifest_file_size(4 << 20);
    // A commit's sync waits behind whatever the disk has been given, so a large file is written out a piece at a time.
    options.set_bytes_per_sync(1 << 20);
    options.get_options_from_string("strict_bytes_per_sync=true").expect("RocksDB knows this option")
}

/// Less than this is not worth a compaction.
const LEAST_RECLAIMED_BYTES: u64 = 256 << 10;

/// This many keys are looked up together. Each value that is found keeps its block in memory meanwhile.
const PINNED_VALUES: usize = 32;

fn without_id(entry: &[u8]) -> &[u8] {
    &entry[..entry.len() - size_of::<RowId>()]
}

/// For an iterator that goes from one key of an index to the next, as by default it need not.
fn in_total_order() -> ReadOptions {
    let mut options = ReadOptions::default();
    options.set_total_order_seek(true);
    options
}

fn apply(db: &DB, batch: WriteBatch) -> Result<()> {
    let mut options = WriteOptions::new();
    options.disable_wal(true);
    // Caches write in key order, so each insertion starts where the last one ended.
    options.set_memtable_insert_hint_per_batch(true);
    db.write_opt(batch, &options).map_err(rocks_error)
}

pub(crate) struct Rocks {
    db: RwLock<Arc<DB>>,
    tuning: Arc<Tuning>,
    /// Shared by writers, so that [`renewal`] can shut them out.
    writers: RwLock<()>,
    has_failed: AtomicBool,
    /// About how much of the store's files belongs to owners that are gone.
    dead_bytes: AtomicU64,
    /// Numbers the files that are written beside the store.
    files: AtomicU64,
}

/// What all of a server's RocksDBs share: their options, and through those one cache and one allowance for buffers.
pub(crate) struct Tuning {
    options: Options,
    /// For the table files that are written beside a store.
    file_options: Options,
}

impl Tuning {
    pub fn new(memory: usize) -> Arc<Self> {
        let mut table = BlockBasedOptions::default();
        table.set_block_cache(&Cache::new_lru_cache(memory / 2));
        table.set_bloom_filter(10.0, false);
        table.set_cache_index_and_filter_blocks(true);
        table.set_index_type(rocksdb::BlockBasedIndexType::TwoLevelIndexSearch);
        table.set_partition_filters(true);
        table.set_pin_top_level_index_and_filter(true);
        let mut options = base_options();
        options.create_if_missing(true);
        options.set_block_based_table_factory(&table);
        // The filters then tell which files have any row of a key, though its id is not known.
        options.set_prefix_extractor(SliceTransform::create("freshet.index-key", without_id, Some(is_index_entry)));
        let buffer = (memory / 4).clamp(4 << 20, 128 << 20);
        options.set_write_buffer_size(buffer);
        options.set_write_buffer_manager(&rocksdb::WriteBufferManager::new_write_buffer_manager(2 * buffer, false));
        // Evictions write keys from all over a space. Levelled compaction would rewrite the whole next level for each
        // few of them, and stall the dataflow.
        options.set_compaction_style(rocksdb::DBCompactionStyle::Universal);
        options.set_level_zero_file_num_compaction_trigger(8);
        // Compressing costs more than all the rest of writing, so it waits until keys have reached the oldest tier.
        options.set_compression_type(DBCompressionType::None);
        let file_options = options.clone();
        options.set_bottommost_compression_type(DBCompressionType::Lz4);
        // The default of 4 MB is taken from the disk for each derived stream.
        options.set_manifest_preallocation_size(64 << 10);
        options.set_avoid_unnecessary_blocking_io(true);
        Arc::new(Self { options, file_options })
    }

    fn open(&self, path: &Path) -> Result<DB> {
        DB::open_cf_with_opts(&self.options, path, [(DEFAULT_COLUMN_FAMILY_NAME, self.options.clone())])
            .map_err(rocks_error)
    }
}

impl Rocks {
    pub fn open(path: &Path, tuning: &Arc<Tuning>) -> Result<Self> {
        Ok(Self {
            db: RwLock::new(Arc::new(tuning.open(path)?)),
            tuning: tuning.clone(),
            writers: RwLock::default(),
            has_failed: false.into(),
            dead_bytes: 0.into(),
            files: 0.into(),
        })
    }

    fn db(&self) -> Arc<DB> {
        self.db.read().clone()
    }

    /// Makes `target` a copy of the store, by hard links.
    pub fn checkpoint(&self, target: &Path) -> Result<()> {
        self.change(|db| db.flush().and_then(|()| Checkpoint::new(db)?.create_checkpoint(target)).map_err(rocks_error))
    }

    fn size_between(&self, from: &[u8], to: &[u8]) -> u64 {
        self.db().get_approximate_sizes(&[rocksdb::Range::new(from, to)]).iter().sum()
    }

    /// About how large its files are.
    pub fn bytes(&self) -> u64 {
        self.size_between(&[], &[0xff])
    }

    /// Compacts the store if an eighth of it is dead. A deleted range would otherwise stay until new keys push it out.
    pub fn reclaim(&self) -> bool {
        let dead = self.dead_bytes.load(Relaxed);
        if dead < LEAST_RECLAIMED_BYTES || dead < self.bytes() / 8 {
            return false;
        }
        self.dead_bytes.fetch_sub(dead, Relaxed);
        self.db().compact_range::<&[u8], &[u8]>(None, None);
        true
    }
}

impl Store for Rocks {
    fn get_many(&self, keys: &[Vec<u8>]) -> Result<Vec<Option<Vec<u8>>>> {
        let db = self.db();
        if let [key] = keys {
            return Ok(vec![db.get(key).map_err(rocks_error)?]);
        }
        let family = db.cf_handle(DEFAULT_COLUMN_FAMILY_NAME).ok_or_else(|| Error::internal("a store has no keys"))?;
        let (mut order, mut values) = (Vec::from_iter(0..keys.len() as u32), vec![None; keys.len()]);
        sort_by_bytes(&mut order, |at| &keys[at as usize]);
        for order in order.chunks(PINNED_VALUES) {
            let found = db.batched_multi_get_cf(family, order.iter().map(|&at| &keys[at as usize]), true);
            for (&at, value) in order.iter().zip(found) {
                values[at as usize] = value.map_err(rocks_error)?.map(|value| value.to_vec());
            }
        }
        Ok(values)
    }

    fn scan(&self, from: &[u8], to: &[u8], direction: Direction, visit: &mut Visitor<'_>) -> Result<()> {
        let mut options = in_total_order();
        options.set_iterate_lower_bound(from);
        options.set_iterate_upper_bound(to);
        let db = self.db();
        let mut cursor = db.raw_iterator_opt(options);
        let is_forward = direction == Direction::Forward;
        if is_forward {
            cursor.seek(from)
        } else {
            cursor.seek_to_last()
        }
        while let Some((key, value)) = cursor.item() {
            if !visit(key, value)? {
                break;
            }
            if is_forward { cursor.next() } else { cursor.prev() }
        }
        cursor.status().map_err(rocks_error)
    }

    fn scan_each(&self, prefixes: &[Vec<u8>], visit: &mut PrefixVisitor<'_>) -> Result<()> {
        match prefixes {
            [.., last] if is_index_entry(&first_entry(last)) => self.scan_index(prefixes, last, visit),
            [_, _, .., last] => self.scan_together(prefixes, last, visit),
            _ => scan_one_by_one(self, prefixes, visit),
        }
    }

    fn write(&self, fill: &mut Fill<'_>) -> Result<()> {
        self.change(|db| {
            let mut writing = Writing::new(self, db);
            fill(&mut |key, value| writing.push(key, value))?;
            writing.finish()
        })
    }

    fn delete_range(&self, from: &[u8], to: &[u8]) -> Result<()> {
        let mut batch = WriteBatch::default();
        batch.delete_range(from, to);
        self.change(|db| apply(db, batch))?;
        // An owner that goes on writes new keys, which push out those that it has deleted.
        if from.len() <= Owner::Temporary(0).prefix().len() {
            self.dead_bytes.fetch_add(self.size_between(from, to), Relaxed);
        }
        Ok(())
    }
}
