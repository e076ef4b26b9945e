//! Any one file of a data directory or a backup may be damaged, cut short or gone. The server then either refuses by
//! name or gives the right data, and a start that is refused changes nothing.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::harness::{Server, freshet, output_of, repository, setting, succeed};

/// Reads every column of every segment, the indexes, and the derived stream's state.
const QUESTIONS: &str = "INSERT INTO t SELECT n, 'again' FROM generate_series(1, 3000) n ON CONFLICT DO NOTHING;
    DELETE FROM t WHERE n % 100 = 1; SELECT count(*), sum(n), max(note), (TABLE kinds), (SELECT length + count FROM merged), (TABLE stashed) FROM t";

fn contents(server: &Server) -> BTreeMap<PathBuf, Vec<u8>> {
    server.files().into_iter().map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

fn copy_of(directory: &Path) -> Server {
    let server = Server::prepare(&[], &[]);
    succeed(Command::new("cp").arg("-R").arg(directory).arg(server.data_dir()));
    server
}

fn check(server: &Server) -> Result<(), String> {
    let (status, output) = output_of(freshet().arg("check").arg(server.data_dir()));
    if status.success() { Ok(()) } else { Err(output) }
}

/// A file of the log ends with zeros, which are not data.
fn data_len(bytes: &[u8]) -> usize {
    bytes.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1)
}

fn harm_every_file(original: &Path, rng: &mut StdRng) {
    let mut sound = copy_of(original);
    let mut files: Vec<_> = contents(&sound).into_iter().collect();
    files.retain(|(path, _)| !path.starts_with(sound.data_dir().join("work")));
    assert_eq!(check(&sound), Ok(()));
    sound.launch();
    let right = sound.connect().rows(QUESTIONS);
    assert!(files.len() >= 8, "{} files", files.len());
    for (path, bytes) in &files {
        let (name, at) = (path.strip_prefix(sound.data_dir()).unwrap(), rng.random_range(0..data_len(bytes).max(1)));
        let mut flipped = bytes.clone();
        flipped.get_mut(at).into_iter().for_each(|byte| *byte ^= 1 << rng.random_range(0..8));
        for (harm, left) in [("damaged", Some(&flipped[..])), ("cut", bytes.get(..at)), ("removed", None)] {
            let (mut server, case) = (copy_of(original), format!("{} {harm} at {at}", name.display()));
            let harmed = server.data_dir().join(name);
            left.map_or_else(|| fs::remove_file(&harmed), |left| fs::write(&harmed, left)).unwrap();
            let before = contents(&server);
            let verdict = check(&server);
            // A file that is gone from the log is known only by its directory, and a start renumbers the checkpoint.
            let named =
                if name.starts_with("log") && left.is_none() { name.parent() } else { name.file_name().map(Path::new) };
            let names_it = |complaint: &str| complaint.contains(named.unwrap().to_str().unwrap());
            assert!(verdict.as_ref().err().is_none_or(|complaint| names_it(complaint)), "{case}: {verdict:?}");
            if server.try_launch().is_err() {
                assert!(names_it(&server.log()) && verdict.is_err(), "{case}: {}", server.log());
                assert!(contents(&server) == before, "{case}: the directory was changed");
                continue;
            }
            match server.connect().try_run(QUESTIONS) {
                Ok(answer) => assert_eq!(answer.rows(), right, "{case}"),
                Err(error) => assert!(names_it(&error.message) && verdict.is_err(), "{case}: {error}"),
            }
        }
    }
}

#[test]
fn a_harmed_file_is_refused_by_name_or_makes_no_difference() {
    let (mut server, mut rng) = (Server::start(), StdRng::seed_from_u64(setting("FRESHET_TEST_SEED", 0)));
    let mut db = server.connect();
    db.run("CREATE TABLE t (n int PRIMARY KEY, note text); CREATE STREAM kinds AS SELECT count(DISTINCT note) FROM t");
    db.run("INSERT INTO t SELECT n, 'note ' || n % 700 FROM generate_series(1, 3000) n");
    let padded = "SELECT count(DISTINCT repeat(md5(n::text), 5)) FROM t";
    db.run("CREATE STREAM merged AS SELECT length(min(repeat(md5(n::text), 5))), count(DISTINCT md5(n::text)) FROM t");
    // When they are first read back, the values of `min` go into a RocksDB, and those that are counted into a depot.
    server.restart();
    let mut db = server.connect();
    db.run(&format!("INSERT INTO t VALUES (4000, 'note 0'); COMMIT; FLUSH; CREATE STREAM stashed AS {padded}"));
    db.run(&format!("BACKUP TO '{}'", server.path("backup").display()));
    assert!(server.path("backup/states").read_dir().unwrap().next().is_some(), "no state is large enough for files");
    db.run("INSERT INTO t SELECT n, 'late' FROM generate_series(5001, 8000) n");
    (1..20).for_each(|n| _ = db.run(&format!("INSERT INTO t VALUES (-{n}, 'small')")));
    assert!(check(&server).is_err_and(|complaint| complaint.contains("in use")));
    server.kill();
    harm_every_file(&server.data_dir(), &mut rng);
    harm_every_file(&server.path("backup"), &mut rng);
}

#[test]
fn a_backup_that_lacks_a_directory_is_refused_and_left_alone() {
    let server = Server::start();
    server.connect().run("CREATE TABLE t AS SELECT generate_series(1, 3000)");
    server.connect().run(&format!("BACKUP TO '{}'", server.path("backup").display()));
    for name in ["checkpoints", "checkpoints/1", "checkpoints/1/state", "segments", "log"] {
        let mut copy = copy_of(&server.path("backup"));
        fs::remove_dir_all(copy.data_dir().join(name)).unwrap();
        let before = contents(&copy);
        assert!(copy.try_launch().is_err() && check(&copy).is_err() && contents(&copy) == before, "{name}");
    }
}

#[test]
fn a_backup_of_a_damaged_segment_fails_and_one_that_fails_leaves_nothing() {
    let mut server = Server::start();
    server.connect().run("CREATE TABLE t AS SELECT md5(n::text) FROM generate_series(1, 3000) n");
    server.restart();
    let (segment, mut bytes) =
        contents(&server).into_iter().rfind(|(path, _)| path.parent().unwrap().ends_with("segments")).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    fs::write(&segment, bytes).unwrap();
    let error = server.connect().fails(&format!("BACKUP TO '{}'", server.path("new/backup").display()), "XX001");
    assert!(error.message.contains(segment.to_str().unwrap()) && !server.path("new").exists(), "{error}");
    let inside = server.data_dir().join("checkpoints/2026");
    server.connect().fails(&format!("BACKUP TO '{}'", inside.display()), "22023");
    assert!(!inside.exists());
}

#[test]
fn damage_to_a_directory_of_format_1_is_refused_before_it_is_migrated() {
    type Harm = fn(&mut Vec<u8>);
    let before_the_last_record: Harm = |bytes| {
        let records: Vec<_> = (0..bytes.len()).filter(|&at| bytes[at..].starts_with(b"{\"epoch\":")).collect();
        let epoch = |at: &&usize| {
            bytes[**at + 9..].iter().take_while(|b| b.is_ascii_digit()).fold(0, |n, b| n * 10 + u64::from(b - b'0'))
        };
        let last = *records.iter().max_by_key(epoch).unwrap();
        let at = *records.iter().rfind(|at| **at < last).unwrap();
        bytes[at] ^= 1;
    };
    let harms: [(&str, Harm); 2] =
        [(".log", before_the_last_record), ("state/MANIFEST", |bytes| bytes.truncate(bytes.len() / 2))];
    for (part, harm) in harms {
        let mut server = Server::prepare(&[], &[]);
        let archive = repository().join("tests/fixtures/basic/format-1.tar.gz");
        succeed(Command::new("tar").arg("-xzf").arg(archive).arg("-C").arg(server.path("")));
        assert_eq!(check(&server), Ok(()));
        fs::remove_file(server.data_dir().join("log/SYNCED")).unwrap();
        let (path, mut bytes) =
            contents(&server).into_iter().rfind(|(path, _)| path.to_str().unwrap().contains(part)).unwrap();
        harm(&mut bytes);
        fs::write(&path, bytes).unwrap();
        let before = contents(&server);
        assert!(server.try_launch().is_err() && contents(&server) == before, "{part}");
        assert!(server.log().contains(path.parent().unwrap().to_str().unwrap()), "{}", server.log());
    }
}
