use std::fs;

use freshet_types::SqlState;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::*;

fn records(directory: &Path, after: u64) -> Result<(Vec<Vec<u8>>, Ending)> {
    let mut records = Vec::new();
    let ending = read(directory, Epoch(after), &mut |record| {
        records.push(record.to_vec());
        Ok(())
    })?;
    Ok((records, ending))
}

/// Ten records of eight bytes, of which the first `synced` are synced. Gives the file, and the size of a frame.
fn ten(directory: &Path, synced: u64) -> (PathBuf, usize) {
    let mut log = Log::create(directory, Epoch(0)).unwrap();
    for epoch in 1..=10u64 {
        log.append(Epoch(epoch), &epoch.to_le_bytes(), epoch <= synced).unwrap();
    }
    (log.open.unwrap().path, file::HEADER_BYTES + 8)
}

fn flip(path: &Path, at: u64) {
    let (file, mut byte) = (File::options().read(true).write(true).open(path).unwrap(), [0]);
    file.read_exact_at(&mut byte, at).unwrap();
    file.write_all_at(&[byte[0] ^ 1], at).unwrap();
}

#[test]
fn any_bad_byte_of_a_synced_record_is_damage_with_or_without_the_note() {
    let directory = tempfile::tempdir().unwrap();
    let (path, frame) = ten(directory.path(), 10);
    for (has_note, frames) in [(true, 10), (false, 9)] {
        if !has_note {
            fs::remove_file(directory.path().join(note::NOTE)).unwrap();
        }
        for at in (0..frames * frame as u64).step_by(5) {
            flip(&path, at);
            let error = records(directory.path(), 0).err().unwrap();
            assert!(error.state == SqlState::DATA_CORRUPTED && error.message.contains(path.to_str().unwrap()));
            flip(&path, at);
        }
    }
}

#[test]
fn a_hole_among_records_that_were_never_synced_is_the_end() {
    let directory = tempfile::tempdir().unwrap();
    let (path, frame) = ten(directory.path(), 4);
    flip(&path, 6 * frame as u64);
    let (found, ending) = records(directory.path(), 0).unwrap();
    assert_eq!((found.len(), ending.synced, ending.unsynced.len()), (6, Epoch(4), 2));

    let mut log = Log::open(directory.path(), Epoch(0), ending).unwrap();
    log.append(Epoch(7), b"another", true).unwrap();
    assert_eq!(records(directory.path(), 5).unwrap().0, [&6u64.to_le_bytes()[..], b"another"]);
}

#[test]
fn it_holds_what_a_list_would_through_failures_checkpoints_and_restarts() {
    for seed in 0..10 {
        let (directory, mut rng) = (tempfile::tempdir().unwrap(), StdRng::seed_from_u64(seed));
        let (mut log, mut model, mut floor) = (Log::create(directory.path(), Epoch(0)).unwrap(), Vec::new(), 0);
        for _ in 0..60 {
            let next = Epoch(model.len() as u64 + 1);
            let record = vec![rng.random::<u8>(); [0, 30, 100_000][rng.random_range(0..3)]];
            match rng.random_range(0..8) {
                0 => {
                    log.sync().unwrap();
                    floor = rng.random_range(floor..=model.len());
                    log.truncate(Epoch(floor as u64)).unwrap();
                }
                1 => {
                    // The record reaches the file, and then its sync fails.
                    let frame = Frame { epoch: next, synced: log.synced, term: 0, record: &record };
                    let failed = log.with_file(|open, buffer| {
                        buffer.clear();
                        frame.write(open.salt, buffer)?;
                        open.append(buffer, false).and(Err(Error::internal("a failed sync")))
                    });
                    assert!(failed.is_err());
                    log.settle().unwrap();
                }
                2 => {
                    let ending = records(directory.path(), floor as u64).unwrap().1;
                    log = Log::open(directory.path(), Epoch(floor as u64), ending).unwrap();
                }
                _ => {
                    log.append(next, &record, rng.random()).unwrap();
                    model.push(record);
                }
            }
            assert!(records(directory.path(), floor as u64).unwrap().0 == model[floor..], "seed {seed}");
        }
    }
}
