//! A relation's first commit, if it is large. Its index entries would only pass through the cache, so they go round it.

use std::sync::Arc;

use freshet_types::Result;
use freshet_types::key::Packed;

use crate::block::System;
use crate::part::{Part, as_ids};
use crate::record::Change;
use crate::run::Stamp;
use crate::version::Version;

/// A smaller index is worth keeping in the cache.
const LEAST_ROWS: u64 = 1 << 20;

/// Entries are sorted and written this many bytes at a time.
const PIECE_BYTES: usize = 8 << 20;

impl Version {
    pub(crate) fn is_loaded_by(&self, change: &Change) -> bool {
        self.extent.rows == 0
            && !self.layout.indexes.is_empty()
            && change.rows() >= LEAST_ROWS
            && change.blocks.iter().all(|block| !block.has(System::Retracts))
    }

    pub(crate) fn load(&mut self, change: &Change, stamp: Stamp) -> Result<()> {
        let layout = Arc::clone(&self.layout);
        self.layout_mut().indexes.clear();
        change.blocks.iter().try_for_each(|block| self.append(block.clone(), stamp))?;
        self.layout = layout;
        for index in &self.layout.indexes {
            let mut entries = Packed::default();
            for rows in self.scan([index.parts(), vec![Part::Offset]].concat()) {
                let rows = rows?;
                let (columns, ids) = rows.columns().split_at(rows.num_columns() - 1);
                let keys = index.keys(columns, rows.num_rows())?;
                for (row, id) in as_ids(&ids[0]).values().iter().enumerate().filter(|(row, _)| keys.is_held(*row)) {
                    entries.push_with(|entry| {
                        entry.extend_from_slice(keys.get(row));
                        entry.extend_from_slice(&id.to_be_bytes());
                    });
                }
                if entries.bytes() >= PIECE_BYTES {
                    index.load(&std::mem::take(&mut entries));
                }
            }
            index.load(&entries);
        }
        Ok(())
    }
}
