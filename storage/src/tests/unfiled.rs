//! The index of a stream whose rows have unique keys, while it leaves them to its locator.

use super::*;
use crate::{Keys, Span};

fn column(values: &[i64]) -> Vec<ArrayRef> {
    vec![Arc::new(Int64Array::from(values.to_vec()))]
}

fn keys(version: &Version, values: &[i64]) -> Keys {
    version.layout.indexes[0].keys(&column(values), values.len()).unwrap()
}

/// Retracts `gone` and adds `new`, as a stream's step does. `live` has each value's row.
fn step(version: &mut Version, gone: &[i64], new: &[i64], is_exact: bool, live: &mut BTreeMap<i64, u64>) {
    let (index, stamp) = (version.layout.indexes[0].clone(), Stamp::default());
    version.tend(&index, gone.len(), is_exact, &|| Ok(())).unwrap();
    let (keys, mut ids) = (keys(version, gone), Vec::new());
    let located = version.locate(&index, &keys).unwrap().ids;
    for row in 0..gone.len() {
        match located.get(row).copied().flatten() {
            Some(id) => ids.push(id),
            None => index.current(keys.get(row), Direction::Forward, usize::MAX, &mut ids).unwrap(),
        }
    }
    assert!(ids.iter().copied().eq(gone.iter().map(|value| live.remove(value).unwrap())));
    let retraction = version.retraction_of(ids.iter().map(|&id| id as i64).collect(), column(gone));
    version.append(retraction.unwrap(), stamp).unwrap();
    live.extend(new.iter().copied().zip(version.next_offset()..));
    version.append(version.layout.insertions(column(new), new.len()).unwrap(), stamp).unwrap();
    version.tend(&index, new.len(), is_exact, &|| Ok(())).unwrap();
}

/// `None` if only a scan can tell.
fn walk(version: &Version) -> Option<Vec<u64>> {
    let (span, mut entries) = (Span::between(Vec::new(), &[]), Vec::new());
    let is_served = version.entries(&version.layout.indexes[0], &span, usize::MAX, &mut entries).unwrap();
    entries.sort();
    let ids = entries.iter().map(|entry| u64::from_be_bytes(*entry.last_chunk().unwrap()));
    is_served.then(|| ids.collect())
}

#[test]
fn rows_are_found_by_key_and_in_order_whether_or_not_they_have_been_filed() {
    let (mut unfiled_steps, mut filed_again) = (0, 0);
    for (seed, memory) in (0..12).zip([64 << 10, 128 << 10, 512 << 10].into_iter().cycle()) {
        let (storage, _directory) = storage_within(1 << 20, memory);
        let (mut rng, mut live) = (StdRng::seed_from_u64(seed), BTreeMap::new());
        let mut version = storage.derived_relation(Oid(1), vec![Type::INT8.into()]);
        version
            .add_index(storage.index(&version.layout, IndexSpec::plain(Oid(2), vec![0])).unwrap(), || Ok(()))
            .unwrap();
        for round in 0..50 {
            let (before, old) = (version.clone(), live.clone());
            let was_unfiled = version.layout.indexes[0].unfiled_from().is_some();
            let count = [1, 40, 900][rng.random_range(0..3)];
            let touched: std::collections::BTreeSet<i64> = (0..count).map(|_| rng.random_range(0..9000)).collect();
            let gone = Vec::from_iter(touched.iter().copied().filter(|value| live.contains_key(value)));
            let new = Vec::from_iter(touched.into_iter().filter(|_| rng.random_bool(0.9)));
            step(&mut version, &gone, &new, round < 45 || seed % 2 == 0, &mut live);
            let is_unfiled = version.layout.indexes[0].unfiled_from().is_some();
            (unfiled_steps, filed_again) =
                (unfiled_steps + u32::from(is_unfiled), filed_again + u32::from(was_unfiled && !is_unfiled));
            for (version, rows) in [(&before, &old), (&version, &live)] {
                let (value, mut ids) = (*gone.first().unwrap_or(&7), Vec::new());
                assert!(version.lookup(&version.layout.indexes[0], keys(version, &[value]).get(0), &mut ids).unwrap());
                assert!(rows.get(&value).is_none_or(|id| ids.contains(id)), "seed {seed}");
            }
            match rng.random_range(0..25) {
                0 => assert!(walk(&before).is_none_or(|ids| old.values().all(|id| ids.contains(id))), "seed {seed}"),
                1 => assert!(walk(&version).is_none_or(|ids| ids.iter().eq(live.values())), "seed {seed}"),
                2..5 => {
                    let save = capture(&version).finish().unwrap();
                    drop((before, version));
                    version = storage.open_save(&save).unwrap();
                    version.tend(&version.layout.indexes[0], 0, true, &|| Ok(())).unwrap();
                }
                5 => version.skip(1 << 32),
                _ => {}
            }
        }
        let walked = std::iter::repeat_with(|| walk(&version)).flatten().next().unwrap();
        assert!(walked.iter().eq(live.values()), "seed {seed}");
    }
    assert!(unfiled_steps > 100 && filed_again > 5, "{unfiled_steps} and {filed_again}");
}
