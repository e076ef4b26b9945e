//! What a derived stream's rows do for the index by which it finds them: fill its locator, and be filed. See `index/locating.rs`.

use std::time::{Duration, Instant};

use freshet_types::Result;
use freshet_types::key::Packed;

use crate::index::{Index, Keys};
use crate::part::RowId;
use crate::version::Version;

/// About how long it takes to find a key in a large index that is not in memory.
const LOOKUP: Duration = Duration::from_micros(20);

/// The entries of about this many bytes are sorted and written together.
const FILED_BYTES: usize = if cfg!(test) { 1 << 10 } else { 4 << 20 };

/// A reader that needs the order of keys files rows for this long, and scans if that was not enough.
const READER_PATIENCE: Duration = Duration::from_millis(400);

pub struct Located {
    /// For each key, or for none: its row, if that is sure to be its only one.
    pub ids: Vec<Option<RowId>>,
    /// About how much longer a restart would take, which has no locator.
    pub spared: Duration,
}

impl Version {
    /// Gives the index a locator, or files its rows, as `changes` more call for. Its only writer calls this before it looks for rows
    /// and after it has added some. With `is_exact` no key that is looked for is missing, and unless they are hashed, none is repeated.
    pub fn tend(&self, index: &Index, changes: usize, is_exact: bool, check: &dyn Fn() -> Result<()>) -> Result<()> {
        if !is_exact {
            index.drop_locator();
        } else if index.wants_locator(changes, self.extent.rows) {
            let rows = self.scan(index.parts_and_id()).map(|rows| check().and(rows));
            index.make_locator(self.extent.rows as usize, rows)?;
        }
        if let Some(owed) = index.rows_to_file(changes, self.next_offset())
            && self.file(index, |filed| check().map(|()| filed < owed))?
        {
            index.stop_leaving_unfiled();
        }
        Ok(())
    }

    /// Files rows for as long as `goes_on` says, given how many it has. Gives whether it has filed all of its own.
    fn file(&self, index: &Index, goes_on: impl Fn(usize) -> Result<bool>) -> Result<bool> {
        let end = self.next_offset();
        let Some(from) = index.unfiled_from().filter(|&from| from < end) else { return Ok(true) };
        let (mut entries, mut filed) = (Packed::default(), 0);
        for rows in self.scan_from(from, index.parts_and_id()) {
            let rows = rows?;
            let ((keys, ids), mut until) = (index.keys_and_ids(&rows)?, from);
            for (row, id) in ids.enumerate().filter(|&(_, id)| id >= from) {
                entries.push_with(|out| {
                    [keys.get(row), &id.to_be_bytes()].iter().for_each(|part| out.extend_from_slice(part))
                });
                (until, filed) = (id + 1, filed + 1);
            }
            let is_last = until > from && !goes_on(filed)?;
            if is_last || entries.bytes() >= FILED_BYTES {
                let is_current = index.file(&std::mem::take(&mut entries), until, end);
                if is_last || !is_current {
                    return Ok(false);
                }
            }
        }
        Ok(index.file(&entries, end, end))
    }

    /// Gives whether all its rows have entries, after a while of seeing to that.
    pub(crate) fn file_to_walk(&self, index: &Index) -> Result<bool> {
        let Some(may_file) = index.note_walk(self.next_offset()) else { return Ok(true) };
        let deadline = Instant::now() + READER_PATIENCE;
        Ok(may_file && self.file(index, |_| Ok(Instant::now() < deadline))?)
    }

    /// What the locator knows of `keys`, each of which has a row. The index must just have been [tended](Self::tend).
    pub fn locate(&self, index: &Index, keys: &Keys) -> Result<Located> {
        let (mut ids, has_unfiled) = (Vec::new(), index.unfiled_from().is_some());
        for (row, half) in index.halves(keys).into_iter().enumerate() {
            let id = half.map_or(Ok(None), |half| self.whole_id(half))?;
            ids.push(if id.is_none() && has_unfiled { self.tell_apart(index, keys.get(row))? } else { id });
        }
        Ok(Located { spared: LOOKUP * ids.iter().flatten().count() as u32, ids })
    }

    /// The row that has `key`, of the few that the locator cannot tell apart.
    fn tell_apart(&self, index: &Index, key: &[u8]) -> Result<Option<RowId>> {
        let mut ids = Vec::new();
        self.lookup(index, key, &mut ids)?;
        let rows = self.fetch(&ids, &index.parts_and_id())?;
        let (keys, ids) = index.keys_and_ids(&rows)?;
        Ok(ids.enumerate().find(|&(row, _)| keys.get(row) == key).map(|(_, id)| id))
    }
}
