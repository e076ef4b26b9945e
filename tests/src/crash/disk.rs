//! A server's data directory on a disk that can fail and lose power.
//!
//! `tests/faults/faults.c` journals what the server does to its files. This keeps each file and directory as a list of
//! changes, and knows which of them a sync has made safe. A power cut keeps those and any of the others, promising no
//! more than POSIX does: syncing a file does not save its name, and a sync that follows a failed one does not save
//! what that one was to.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use rand::Rng;
use rand::rngs::StdRng;

use crate::harness::{Server, repository, succeed};

/// What a disk writes whole.
const SECTOR: usize = 512;
const ROOT: usize = 0;

/// The changes that need room, and then all of them.
pub const GROWTH: &str = "create,write,mkdir,link";
pub const ANYTHING: &str = "create,write,mkdir,link,truncate,sync,rename,remove";

/// Says which paths, from the data directory, are meant.
pub type Paths = fn(&str) -> bool;

enum Change {
    Write(usize, Vec<u8>),
    Truncate(usize),
    /// Names that are set or removed in one step.
    Names(Vec<(String, Option<usize>)>),
}

#[derive(Clone, Copy, PartialEq)]
enum Safety {
    Unsynced,
    Synced,
    SyncFailed,
}

#[derive(Default)]
struct Node {
    is_directory: bool,
    /// A directory's entries, as the running system sees them.
    names: BTreeMap<String, usize>,
    changes: Vec<(Change, Safety)>,
}

pub struct Disk {
    root: PathBuf,
    journal: PathBuf,
    rule: PathBuf,
    nodes: Vec<Node>,
    /// Syncs of these are taken not to have happened.
    pub ignores_sync: Paths,
}

impl Disk {
    /// Puts the data directory of a server that is not running on such a disk.
    pub fn under(server: &mut Server) -> Self {
        let (library, source) = (server.path("faults.so"), repository().join("tests/faults/faults.c"));
        succeed(Command::new("cc").args(["-shared", "-fPIC", "-Wall", "-Werror", "-o"]).arg(&library).arg(source));
        let (root, journal, rule) = (server.data_dir(), server.path("journal"), server.path("rule"));
        fs::create_dir_all(&root).unwrap();
        assert_eq!(root.canonicalize().unwrap(), root, "the temporary directory must not be behind a symbolic link");
        let variables =
            [("LD_PRELOAD", &library), ("FAULTS_ROOT", &root), ("FAULTS_JOURNAL", &journal), ("FAULTS_RULE", &rule)];
        server.env.extend(variables.map(|(name, path)| (name.to_owned(), path.display().to_string())));
        let nodes = vec![Node { is_directory: true, ..Node::default() }];
        let mut disk = Self { root, journal, rule, nodes, ignores_sync: |_| false };
        disk.adopt("");
        disk
    }

    /// Takes what a directory holds already to be safely on disk.
    fn adopt(&mut self, directory: &str) {
        for entry in fs::read_dir(self.root.join(directory)).unwrap().map(Result::unwrap) {
            let path = Path::new(directory).join(entry.file_name()).display().to_string();
            if entry.path().is_dir() {
                self.apply("mkdir", &path, 0, &[]);
                self.adopt(&path);
            } else {
                self.apply("create", &path, 0, &[]);
                self.apply("write", &path, 0, &fs::read(entry.path()).unwrap());
                self.apply("sync", &path, 0, &[]);
            }
        }
        self.apply("sync", directory, 0, &[]);
    }

    /// From now on, the changes of these kinds to paths that match, counted from 1, meet with `action`: `kill`, `full`
    /// or `broken`.
    pub fn strike(&self, action: &str, kinds: &str, pattern: &str, numbers: std::ops::RangeInclusive<u32>) {
        self.set_rule(&format!("{action} {kinds} {pattern} {} {}", numbers.start(), numbers.end()));
    }

    pub fn mend(&self) {
        self.set_rule("");
    }

    fn set_rule(&self, rule: &str) {
        let draft = self.rule.with_extension("new");
        fs::write(&draft, rule).and_then(|()| fs::rename(&draft, &self.rule)).unwrap();
    }

    /// Kills the server. With `power_cut`, which decides what is lost, the machine goes down too. Gives whether the
    /// rule struck while the server ran.
    pub fn crash(&mut self, server: &mut Server, power_cut: Option<&mut StdRng>) -> bool {
        let Some(rng) = power_cut else { return self.stop(server, |_| ()) };
        let share_kept = [0.0, 0.5, 0.9][rng.random_range(0..3_usize)];
        self.stop(server, |node| node.lose_power(&mut || rng.random_bool(share_kept)))
    }

    pub fn lose_all_unsynced(&mut self, server: &mut Server) {
        self.stop(server, |node| node.lose_power(&mut || false));
    }

    /// As a power cut that comes just after the system has written everything out.
    pub fn lose_nothing(&mut self, server: &mut Server) {
        self.stop(server, |node| node.lose_power(&mut || true));
    }

    fn stop(&mut self, server: &mut Server, harm: impl FnMut(&mut Node)) -> bool {
        server.kill();
        self.mend();
        let has_struck = self.read_journal();
        self.nodes.iter_mut().for_each(harm);
        // Even a kill can fall between a change and its entry, so the directory is always made to match the journal.
        fs::remove_dir_all(&self.root).unwrap();
        self.write_out(ROOT, &self.root, &mut HashMap::new());
        has_struck
    }

    fn read_journal(&mut self) -> bool {
        let journal = fs::read(&self.journal).unwrap_or_default();
        fs::write(&self.journal, "").unwrap();
        let (mut rest, mut has_struck) = (journal.as_slice(), false);
        while let Some(end) = rest.iter().position(|&byte| byte == b'\n') {
            let line: Vec<_> = str::from_utf8(&rest[..end]).unwrap().splitn(4, ' ').collect();
            let Some((data, after)) = rest[end + 1..].split_at_checked(line[2].parse().unwrap()) else { break };
            has_struck |= line[0] == "struck";
            self.apply(line[0], line[3], line[1].parse().unwrap(), data);
            rest = after;
        }
        has_struck
    }

    fn find(&self, path: &str) -> Option<usize> {
        let mut names = path.split('/').filter(|name| !name.is_empty());
        names.try_fold(ROOT, |node, name| self.nodes[node].names.get(name).copied())
    }

    fn apply(&mut self, kind: &str, path: &str, number: usize, data: &[u8]) {
        let source = || str::from_utf8(data).unwrap();
        match (kind, self.find(path)) {
            ("create" | "mkdir", None) => {
                self.nodes.push(Node { is_directory: kind == "mkdir", ..Node::default() });
                self.name(&[(path, Some(self.nodes.len() - 1))]);
            }
            ("create", Some(node)) if number == 1 => self.nodes[node].push(Change::Truncate(0)),
            ("create" | "struck", _) => {}
            ("write", Some(node)) => self.nodes[node].push(Change::Write(number, data.to_vec())),
            ("truncate", Some(node)) => self.nodes[node].push(Change::Truncate(number)),
            ("sync", Some(_)) if (self.ignores_sync)(path) => {}
            ("sync", Some(node)) => {
                let unsynced = self.nodes[node].changes.iter_mut().rev().take_while(|(_, s)| *s == Safety::Unsynced);
                unsynced
                    .for_each(|(_, safety)| *safety = if number == 0 { Safety::Synced } else { Safety::SyncFailed });
            }
            ("remove", _) => self.name(&[(path, None)]),
            ("link", _) => self.name(&[(path, self.find(source()))]),
            ("rename", _) => self.name(&[(source(), None), (path, self.find(source()))]),
            _ => panic!("the journal has \"{kind}\" of {path}, which does not exist"),
        }
    }

    /// Sets names that are in one directory.
    fn name(&mut self, paths: &[(&str, Option<usize>)]) {
        let split = |path: &str| {
            let (directory, name) = path.rsplit_once('/').unwrap_or(("", path));
            (self.find(directory).unwrap(), name.to_owned())
        };
        let directory = split(paths[0].0).0;
        assert!(paths.iter().all(|(path, _)| split(path).0 == directory), "{paths:?} are in two directories");
        let names = paths.iter().map(|(path, node)| (split(path).1, *node)).collect();
        self.nodes[directory].push(Change::Names(names));
    }

    fn write_out(&self, node: usize, path: &Path, written: &mut HashMap<usize, PathBuf>) {
        if self.nodes[node].is_directory {
            fs::create_dir(path).unwrap();
            self.nodes[node].names.iter().for_each(|(name, node)| self.write_out(*node, &path.join(name), written));
        } else if let Some(first_name) = written.get(&node) {
            fs::hard_link(first_name, path).unwrap();
        } else {
            fs::write(path, self.nodes[node].bytes()).unwrap();
            written.insert(node, path.to_owned());
        }
    }
}

impl Node {
    fn push(&mut self, change: Change) {
        if let Change::Names(names) = &change {
            for (name, node) in names {
                match node {
                    Some(node) => self.names.insert(name.clone(), *node),
                    None => self.names.remove(name),
                };
            }
        }
        self.changes.push((change, Safety::Unsynced));
    }

    fn bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        for (change, _) in &self.changes {
            match change {
                Change::Write(at, data) => {
                    bytes.resize(bytes.len().max(at + data.len()), 0);
                    bytes[*at..at + data.len()].copy_from_slice(data);
                }
                Change::Truncate(length) => bytes.resize(*length, 0),
                Change::Names(_) => {}
            }
        }
        bytes
    }

    fn lose_power(&mut self, is_kept: &mut dyn FnMut() -> bool) {
        self.names.clear();
        for (change, safety) in std::mem::take(&mut self.changes) {
            match change {
                _ if safety == Safety::Synced => self.push(change),
                Change::Write(at, data) => {
                    let (head, rest) = data.split_at(data.len().min(SECTOR - at % SECTOR));
                    let mut at = at;
                    for sector in std::iter::once(head).chain(rest.chunks(SECTOR)) {
                        if is_kept() {
                            self.push(Change::Write(at, sector.to_vec()));
                        }
                        at += sector.len();
                    }
                }
                _ if is_kept() => self.push(change),
                _ => {}
            }
        }
        self.changes.iter_mut().for_each(|(_, safety)| *safety = Safety::Synced);
    }
}
