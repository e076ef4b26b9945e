//! Seeded runs of a relation and of a stream's state against plain models, through saves and reopenings.

mod depots;
mod unfiled;

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array};
use freshet_state::{Direction, Writer};
use freshet_types::{Epoch, Oid, Type};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::{Capture, IndexSpec, Options, Part, Position, Retained, Stamp, Storage, Version, as_ids};

fn storage() -> (Storage, tempfile::TempDir) {
    storage_caching(1 << 16)
}

fn storage_caching(block_cache_bytes: usize) -> (Storage, tempfile::TempDir) {
    storage_within(block_cache_bytes, 1 << 16)
}

fn storage_within(block_cache_bytes: usize, state_cache_bytes: usize) -> (Storage, tempfile::TempDir) {
    let directory = tempfile::tempdir().unwrap();
    let options = Options { block_cache_bytes, state_cache_bytes, state_store_bytes: 1 << 20, persist_workers: 1 };
    (Storage::open(directory.path(), &options).unwrap().0, directory)
}

fn capture(version: &Version) -> Capture {
    Capture::new(version, "".into(), Position::default(), 8 << 10).unwrap()
}

fn rows(version: &Version) -> BTreeMap<u64, i64> {
    let mut rows = BTreeMap::new();
    for batch in version.scan(vec![Part::Offset, Part::Slot(0)]).map(Result::unwrap) {
        rows.extend(
            as_ids(batch.column(0))
                .values()
                .iter()
                .map(|&id| id as u64)
                .zip(as_ids(batch.column(1)).values().iter().copied()),
        );
    }
    rows
}

fn changes(version: &Version, mut from: u64) -> Vec<(i64, i64)> {
    let mut all = Vec::new();
    while let Some(found) = version.changes(from..u64::MAX, &[Part::Slot(0)]).unwrap() {
        let values = as_ids(found.delta.batch.column(0));
        all.extend((0..values.len()).map(|row| (values.value(row), found.delta.weight(row))));
        from = found.offsets.end;
    }
    all
}

#[test]
fn a_relation_has_the_rows_the_changes_and_the_keys_of_its_model() {
    let (storage, _directory) = storage();
    for seed in 0..4 {
        let (mut rng, mut version) =
            (StdRng::seed_from_u64(seed), storage.derived_relation(Oid(1), vec![Type::INT8.into()]));
        let index = storage.index(&version.layout, IndexSpec::plain(Oid(2), vec![0])).unwrap();
        version.add_index(index, || Ok(())).unwrap();
        let (mut live, mut history, mut retained) = (BTreeMap::new(), Vec::new(), Retained::default());
        for epoch in (1..120).map(Epoch) {
            let (before, stamp) = (version.clone(), Stamp { commit: version.next_offset(), epoch, time: 0 });
            let old_rows = live.clone();
            match rng.random_range(0..10) {
                0..4 => {
                    let values: Vec<i64> =
                        (0..[1, 5, 40, 2100][rng.random_range(0..4)]).map(|_| rng.random_range(0..500)).collect();
                    live.extend((history.len() as u64..).zip(values.iter().copied()));
                    history.extend(values.iter().map(|&value| (value, 1)));
                    let block =
                        version.layout.insertions(vec![Arc::new(Int64Array::from(values.clone()))], values.len());
                    version.append(block.unwrap(), stamp).unwrap();
                }
                4..7 => {
                    let share = [0.001, 0.1, 0.9][rng.random_range(0..3)];
                    let gone: Vec<_> = live.extract_if(.., |_, _| rng.random_bool(share)).collect();
                    history.extend(gone.iter().map(|&(_, value)| (value, -1)));
                    for block in before.retractions(&gone.iter().map(|(id, _)| *id).collect::<Vec<_>>()) {
                        version.append(block.unwrap(), stamp).unwrap();
                    }
                }
                7 => version.trim(rng.random_range(0..=history.len() as u64), epoch),
                8 => {
                    let floor = rng.random_range(0..=history.len() as u64);
                    version.forget(floor, epoch).unwrap();
                    live = live.split_off(&floor);
                }
                _ => version = storage.open_save(&capture(&version).finish().unwrap()).unwrap(),
            }
            retained.absorb(&before, &version);
            assert_eq!(
                (rows(&version), version.extent().rows),
                (live.clone(), live.len() as u64),
                "seed {seed}, {epoch:?}"
            );
            assert_eq!(rows(&before), old_rows, "an older version never changes");
            let from = rng.random_range(0..=history.len());
            assert_eq!(
                changes(&retained.complete(&Arc::new(version.clone()), from as u64), from as u64),
                history[from..]
            );
            let (index, value, mut ids) = (&version.layout.indexes[0], rng.random_range(0..500), Vec::new());
            let keys = index.keys(&[Arc::new(Int64Array::from(vec![value]))], 1).unwrap();
            index.current(keys.get(0), freshet_state::Direction::Forward, usize::MAX, &mut ids).unwrap();
            assert!(ids.iter().eq(live.iter().filter(|(_, other)| **other == value).map(|(id, _)| id)));
        }
    }
}

#[test]
fn a_save_has_the_state_of_its_moment_whatever_is_written_while_it_is_made() {
    let (storage, _directory) = storage();
    for seed in 0..6 {
        let (mut rng, mut version) = (StdRng::seed_from_u64(seed), storage.derived_relation(Oid(1), Vec::new()));
        let (mut model, mut captured) = (BTreeMap::<[u8; 1], Vec<u8>>::new(), None);
        for _ in 0..150 {
            let space = storage.dataflow_space(&version.layout);
            match (rng.random_range(0..20), captured.take()) {
                (0..2, None) => captured = Some((capture(&version), model.clone())),
                (0..4, Some((capture, then))) => {
                    let save = capture.finish().unwrap();
                    if rng.random() {
                        (version, model) = (storage.open_save(&save).unwrap(), then);
                    }
                }
                (4, None) => {
                    space.clear().unwrap();
                    model.clear();
                }
                (_, under_way) => {
                    let (key, value) =
                        ([rng.random_range(0..60)], rng.random_bool(0.7).then(|| vec![rng.random(); 20]));
                    space.write([(key, value.clone())]).unwrap();
                    model.remove(&key);
                    model.extend(value.map(|value| (key, value)));
                    captured = under_way;
                }
            }
            let (space, key, mut seen) =
                (storage.dataflow_space(&version.layout), [rng.random_range(0..60)], Vec::new());
            assert_eq!(space.get(&key).unwrap().as_ref(), model.get(&key));
            let visit = |key: &[u8], value: &[u8]| {
                seen.push(([key[0]], value.to_vec()));
                Ok(true)
            };
            space.scan(&key, None, Direction::Backward, visit).unwrap();
            assert_eq!(
                seen,
                Vec::from_iter(model.range(key..).rev().map(|(key, value)| (*key, value.clone()))),
                "seed {seed}"
            );
        }
    }
}

#[test]
fn stashed_changes_are_read_saved_and_merged_as_if_they_had_been_written() {
    let (storage, _directory) = storage();
    for seed in 0..12 {
        let (mut rng, mut version) = (StdRng::seed_from_u64(seed), storage.derived_relation(Oid(1), Vec::new()));
        let (mut models, mut captured) = (<[BTreeMap<Vec<u8>, Vec<u8>>; 2]>::default(), None);
        for _ in 0..100 {
            let child = rng.random_range(0..2);
            let space = storage.dataflow_space(&version.layout).child(child as u16);
            let (action, model) = (rng.random_range(0..20), &mut models[child]);
            // Only stashing goes on while a save is made. The rest would wait for it.
            if let Some((capture, then)) = captured.take_if(|_| action < 8) {
                let save = Capture::finish(capture).unwrap();
                if rng.random() {
                    (version, models) = (storage.open_save(&save).unwrap(), then);
                }
                continue;
            }
            match action {
                0..3 => captured = Some((capture(&version), models.clone())),
                3 if rng.random() => {
                    space.clear().unwrap();
                    model.clear();
                }
                3..5 => {
                    let key = [rng.random_range(0..200)];
                    assert_eq!(space.get(&key).unwrap().as_ref(), model.get(&key[..]), "seed {seed}");
                }
                5..7 => {
                    let mut seen = BTreeMap::new();
                    let visit = |key: &[u8], value: &[u8]| Ok(seen.insert(key.to_vec(), value.to_vec()).is_none());
                    space.scan(&[], None, Direction::Forward, visit).unwrap();
                    assert_eq!(seen, *model, "seed {seed}");
                }
                _ => {
                    let count = [1, 30, 400][rng.random_range(0..3)];
                    let change =
                        |_| (vec![rng.random_range(0..200)], rng.random_bool(0.8).then(|| vec![rng.random(); 20]));
                    let changes: Vec<_> = (0..count).map(change).collect();
                    let fill =
                        |write: &mut Writer| changes.iter().try_for_each(|(key, value)| write(key, value.as_deref()));
                    space.write_or_stash(action > 7, fill).unwrap();
                    for (key, value) in changes {
                        model.remove(&key);
                        model.extend(value.map(|value| (key, value)));
                    }
                }
            }
        }
    }
}

#[test]
fn blocks_that_have_been_followed_leave_memory_and_are_cached_when_read_again() {
    let (storage, _directory) = storage_caching(1 << 30);
    let mut version = storage.relation(Oid(1), vec![Type::INT8.into()]);
    let (stamp, mut blocks) = (Stamp::default(), Vec::new());
    for first in (0..10).map(|block| block * 4096) {
        let values = Int64Array::from_iter_values(first..first + 4096);
        blocks.push(version.layout.insertions(vec![Arc::new(values)], 4096).unwrap());
        version.append(blocks.last().unwrap().clone(), stamp).unwrap();
    }
    version.layout.blocks.make_durable(blocks.iter()).unwrap();
    let first_values = || version.scan(vec![Part::Slot(0)]).next().unwrap().unwrap().column(0).clone();
    let is_shared = |a: &ArrayRef, b: &ArrayRef| as_ids(a).values().as_ptr() == as_ids(b).values().as_ptr();
    let written = first_values();
    assert!(is_shared(&written, &first_values()));
    assert_eq!(changes(&version, 0).len(), 40_960);
    let reread = first_values();
    assert!(!is_shared(&written, &reread) && *written == *reread);
    assert_eq!(changes(&version, 0).len(), 40_960);
    assert!(is_shared(&reread, &first_values()));
}
