//! Reads many partitions of a table in one pass. To make an iterator costs more than to move one.

use freshet_state::{Direction, PrefixVisitor, Store, prefix_end};
use freshet_types::Result;
use rocksdb::{ErrorKind, ReadOptions};

use super::{Rocks, in_total_order, rocks_error};
use crate::part::RowId;

/// An iterator that meets this many deleted keys in a row gives up, since it may have left its partition long ago.
const MOST_PASSED_KEYS: u64 = if cfg!(test) { 5 } else { 200 };

pub(super) fn first_entry(prefix: &[u8]) -> Vec<u8> {
    [prefix, &RowId::MIN.to_be_bytes()].concat()
}

impl Rocks {
    /// As [`Store::scan_each`], for keys of an index. Its filters tell which files have a key.
    pub(super) fn scan_index(&self, prefixes: &[Vec<u8>], last: &[u8], visit: &mut PrefixVisitor<'_>) -> Result<()> {
        let (db, mut options) = (self.db(), ReadOptions::default());
        options.set_prefix_same_as_start(true);
        // Without it, a seek that finds nothing steps through every key of a deleted range that follows.
        options.set_iterate_upper_bound(prefix_end(last));
        let mut cursor = db.raw_iterator_opt(options);
        for (at, prefix) in prefixes.iter().enumerate() {
            cursor.seek(first_entry(prefix));
            while let Some((key, value)) = cursor.item()
                && visit(at, key, value)?
            {
                cursor.next();
            }
            cursor.status().map_err(rocks_error)?;
        }
        Ok(())
    }

    /// The same for any other partitions.
    pub(super) fn scan_together(&self, prefixes: &[Vec<u8>], last: &[u8], visit: &mut PrefixVisitor<'_>) -> Result<()> {
        let (db, mut options) = (self.db(), in_total_order());
        options.set_iterate_upper_bound(prefix_end(last));
        options.set_max_skippable_internal_keys(MOST_PASSED_KEYS);
        let mut cursor = db.raw_iterator_opt(options);
        for (at, prefix) in prefixes.iter().enumerate() {
            if cursor.key().is_none_or(|key| *key < **prefix) {
                cursor.seek(prefix);
            }
            let mut visited = 0_usize;
            while let Some((key, value)) = cursor.item()
                && key.starts_with(prefix)
                && visit(at, key, value)?
            {
                visited += 1;
                cursor.next();
            }
            match cursor.status() {
                Err(error) if error.kind() == ErrorKind::Incomplete => {
                    self.scan(prefix, &prefix_end(prefix), Direction::Forward, &mut |key, value| {
                        visited
                            .checked_sub(1)
                            .map(|left| visited = left)
                            .map_or_else(|| visit(at, key, value), |()| Ok(true))
                    })?;
                }
                status => status.map_err(rocks_error)?,
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use freshet_types::Oid;

    use super::*;
    use crate::state::{Owner, Tuning};

    #[test]
    fn the_entries_of_a_key_are_found_in_every_file_and_a_scan_goes_past_them() {
        let directory = tempfile::tempdir().unwrap();
        let rocks = Rocks::open(&directory.path().join("state"), &Tuning::new(1 << 20)).unwrap();
        let prefix = |key: u64| {
            [Owner::Index(Oid(7)).prefix(), format!("{key:03}{};", "x".repeat(key as usize % 9)).into()].concat()
        };
        let entry = |key: u64, id: u64| [prefix(key), id.to_be_bytes().into()].concat();
        let mut model = BTreeSet::new();
        for file in 1..6 {
            let added = (0..300).step_by(file as usize + 1).map(|key| (entry(key, file), Some(&[][..])));
            let changes: Vec<_> = added.chain((0..300).step_by(7).map(|key| (entry(key, file - 1), None))).collect();
            rocks.write(&mut |write| changes.iter().try_for_each(|(key, value)| write(key, *value))).unwrap();
            rocks.db().flush().unwrap();
            for (key, value) in changes {
                _ = if value.is_some() { model.insert(key) } else { model.remove(&key) };
            }
        }
        let (prefixes, mut by_key, mut scanned) = (Vec::from_iter((0..310).map(prefix)), Vec::new(), Vec::new());
        let mut visit = |at: usize, key: &[u8], _: &[u8]| {
            by_key.push(key.to_vec());
            Ok(key.starts_with(&prefixes[at]))
        };
        rocks.scan_each(&prefixes, &mut visit).unwrap();
        let mut visit = |key: &[u8], _: &[u8]| {
            scanned.push(key.to_vec());
            Ok(true)
        };
        rocks.scan(&entry(1, 0), &entry(999, 0), Direction::Forward, &mut visit).unwrap();
        assert_eq!(by_key, Vec::from_iter(model.iter().cloned()));
        assert_eq!(scanned, Vec::from_iter(model.range(entry(1, 0)..).cloned()));
    }

    #[test]
    fn partitions_are_read_together_past_deleted_keys_and_only_as_far_as_is_wanted() {
        let directory = tempfile::tempdir().unwrap();
        let rocks = Rocks::open(&directory.path().join("state"), &Tuning::new(1 << 20)).unwrap();
        let key = |name: u8, entry: u8| [Owner::Dataflow(Oid(7)).prefix(), vec![name, entry]].concat();
        let all = Vec::from_iter((0..60).flat_map(|name| (0..name % 20).map(move |entry| (name, entry))));
        let is_deleted = |&(name, entry): &(u8, u8)| name % 7 < 2 || (name % 3 == 0 && (2..12).contains(&entry));
        rocks.write(&mut |write| all.iter().try_for_each(|own| write(&key(own.0, own.1), Some(&[])))).unwrap();
        rocks.db().flush().unwrap();
        let deleted = all.iter().filter(|own| is_deleted(own));
        rocks.write(&mut |write| deleted.clone().try_for_each(|own| write(&key(own.0, own.1), None))).unwrap();
        let (names, mut seen) = (Vec::from_iter((0..70).filter(|name| name % 5 != 4)), Vec::new());
        let prefixes = Vec::from_iter(names.iter().map(|&name| key(name, 0)[..6].to_vec()));
        let mut visit = |at: usize, key: &[u8], _: &[u8]| {
            seen.push((names[at], key[6]));
            Ok(key[6] < 15)
        };
        rocks.scan_each(&prefixes, &mut visit).unwrap();
        let expected = all.iter().filter(|own| !is_deleted(own) && names.contains(&own.0) && own.1 <= 15);
        assert_eq!(seen, Vec::from_iter(expected.copied()));
    }
}
