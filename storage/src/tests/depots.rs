//! Depots that have all the room they need, some, or none.

use freshet_state::Space;
use freshet_types::SqlState;

use super::*;

type Model = BTreeMap<Vec<u8>, Vec<u8>>;

fn key(number: u32) -> Vec<u8> {
    number.to_be_bytes().into()
}

/// As a cache of groups does.
fn flush(space: &Space, changes: Vec<(Vec<u8>, Option<Vec<u8>>)>, model: &mut Model) {
    let fill = |write: &mut Writer| changes.iter().try_for_each(|(key, value)| write(key, value.as_deref()));
    space.write_or_stash(space.keep_depot(changes.len()).unwrap(), fill).unwrap();
    for (key, value) in changes {
        model.remove(&key);
        model.extend(value.map(|value| (key, value)));
    }
}

fn finds_all(space: &Space, numbers: impl Iterator<Item = u32>, model: &Model) -> bool {
    let keys = Vec::from_iter(numbers.map(key));
    let found = space.get_many(&Vec::from_iter(keys.iter().map(|key| &key[..]))).unwrap();
    found.iter().map(Option::as_ref).eq(keys.iter().map(|key| model.get(key)))
}

#[test]
fn a_depot_has_the_last_value_of_each_key_through_sweeps_saves_and_want_of_room() {
    for (seed, memory) in (0..12).zip([0, 4 << 10, 16 << 10, 1 << 20].into_iter().cycle()) {
        let (storage, _directory) = storage_within(1 << 16, memory);
        let (mut rng, mut version) = (StdRng::seed_from_u64(seed), storage.derived_relation(Oid(1), Vec::new()));
        let (mut model, keys) = (Model::new(), [100, 2000, 700][seed as usize % 3]);
        for _ in 0..60 {
            let space = storage.dataflow_space(&version.layout).child(0);
            match rng.random_range(0..30) {
                0..4 => {
                    let save = capture(&version).finish().unwrap();
                    version.layout.blocks.make_durable(save.filed.iter()).unwrap();
                    version = if rng.random() { storage.open_save(&save).unwrap() } else { version };
                    storage.dataflow_space(&version.layout).child(0).keep_depot(0).unwrap();
                }
                4 => {
                    let mut seen = Model::new();
                    let visit = |key: &[u8], value: &[u8]| Ok(seen.insert(key.to_vec(), value.to_vec()).is_none());
                    space.scan(&[], None, Direction::Forward, visit).unwrap();
                    assert!(seen == model, "seed {seed}");
                }
                5 if rng.random() => {
                    space.clear().unwrap();
                    model.clear();
                }
                _ => {
                    let (count, kept) = ([1, 30, 300][rng.random_range(0..3)], [0.2, 0.9][rng.random_range(0..2)]);
                    let change = |_| {
                        let len = if rng.random_bool(0.002) { 9000 } else { rng.random_range(0..150) };
                        (key(rng.random_range(0..keys)), rng.random_bool(kept).then(|| vec![rng.random(); len]))
                    };
                    flush(&space, (0..count).map(change).collect(), &mut model);
                }
            }
            let space = storage.dataflow_space(&version.layout).child(0);
            assert!(finds_all(&space, (0..keys).rev().step_by(rng.random_range(1..9)), &model), "seed {seed}");
        }
    }
}

#[test]
fn a_depot_with_room_sorts_nothing_and_does_not_grow_with_its_updates() {
    let (storage, _directory) = storage_within(1 << 16, 1 << 20);
    let (version, mut model) = (storage.derived_relation(Oid(1), Vec::new()), Model::new());
    let space = storage.dataflow_space(&version.layout);
    for round in 0..100_u32 {
        let changes = (0..200).map(|at| (key((round * 200 + at) * 7 % 1000), Some(vec![round as u8; 38])));
        flush(&space, changes.collect(), &mut model);
    }
    assert!(finds_all(&space, 0..1100, &model));
    assert!(version.layout.store.as_ref().unwrap().bytes() < 2 * 1000 * 50);
    assert!(!capture(&version).is_large(), "it has a RocksDB");
}

#[test]
fn a_depots_file_that_is_damaged_while_it_is_in_use_gives_an_error() {
    let (storage, directory) = storage_within(0, 1 << 20);
    let (version, mut model) = (storage.derived_relation(Oid(1), Vec::new()), Model::new());
    let space = storage.dataflow_space(&version.layout);
    flush(&space, (0..300).map(|number| (key(number), Some(vec![7; 200]))).collect(), &mut model);
    version.layout.blocks.make_durable(capture(&version).finish().unwrap().filed.iter()).unwrap();
    assert!(finds_all(&space, 0..300, &model));
    for file in directory.path().join("segments").read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        let mut bytes = std::fs::read(&file).unwrap();
        let middle = bytes.windows(100).position(|run| run == [7; 100]).unwrap() + 50;
        bytes[middle] = 8;
        std::fs::write(file, bytes).unwrap();
    }
    assert_eq!(space.get(&key(0)).unwrap_err().state, SqlState::DATA_CORRUPTED);
}
