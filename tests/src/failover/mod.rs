//! Groups of real servers. On a busy machine any of them may become the primary at any time, so tests look for it anew.

mod membership;
mod replication;

use std::process::Command;

use crate::clients::in_namespaces;
use crate::harness::{Client, Port, Server, eventually};

const NAMES: [&str; 5] = ["a", "b", "c", "d", "e"];

struct Group {
    nodes: Vec<Server>,
    /// For peers, and for `/health`.
    ports: Vec<(Port, Port)>,
}

impl Group {
    /// None is running yet.
    fn prepare(count: usize) -> Self {
        let mut group =
            Self { nodes: Vec::new(), ports: (0..count).map(|_| (Port::reserve(), Port::reserve())).collect() };
        (0..count).for_each(|at| group.nodes.push(group.node(at)));
        group
    }

    fn start() -> Self {
        let mut group = Self::prepare(3);
        group.nodes.iter_mut().for_each(Server::spawn);
        group
    }

    fn address(&self, at: usize) -> String {
        format!("127.0.0.1:{}", self.ports[at].0.number)
    }

    /// With an empty directory.
    fn node(&self, at: usize) -> Server {
        let peers: Vec<_> = (0..self.ports.len()).map(|at| format!("{}={}", NAMES[at], self.address(at))).collect();
        let flags = [
            "--node-name",
            NAMES[at],
            "--peers",
            &peers.join(","),
            "--http-port",
            &self.ports[at].1.number.to_string(),
        ];
        Server::prepare(&flags, &[("FRESHET_PEER_SECRET", "quince")])
    }

    /// Waits until the primary has this many servers in sync.
    fn primary_with(&self, in_sync: usize) -> (usize, Client) {
        let query = "SELECT count(*) FROM freshet.nodes WHERE in_sync AND status = 'ok' AND NOT pg_is_in_recovery()";
        let mut found = None;
        eventually("there is a primary", || {
            let mut clients = self
                .nodes
                .iter()
                .enumerate()
                .filter(|(_, node)| !node.is_frozen())
                .filter_map(|(at, node)| Some((at, node.try_connect().ok()?)));
            found = clients
                .find_map(|(at, mut db)| (db.try_run(query).ok()?.rows() == [in_sync.to_string()]).then_some((at, db)));
            found.is_some()
        });
        found.unwrap()
    }

    fn whole(&self) -> (usize, Client) {
        self.primary_with(self.nodes.len())
    }

    /// Waits until every server gives what the primary does.
    fn agree(&self, query: &str) -> Vec<String> {
        let expected = self.whole().1.rows(query);
        for node in &self.nodes {
            eventually(query, || {
                node.try_connect().and_then(|mut db| db.try_run(query)).is_ok_and(|answer| answer.rows() == expected)
            });
        }
        expected
    }

    /// The body, and then the status.
    fn get(&self, at: usize, path: &str) -> String {
        let url = format!("http://127.0.0.1:{}{path}", self.ports[at].1.number);
        let output =
            Command::new("curl").args(["--silent", "--noproxy", "*", "--write-out", "%{http_code}", &url]).output();
        String::from_utf8(output.unwrap().stdout).unwrap()
    }
}

fn history(stream: &str) -> String {
    format!(
        "SELECT stream_offset(), pg_state(xmax), * FROM {stream} EMIT CHANGES FROM OFFSET 0 WITH (timeout = '300 ms')"
    )
}

/// `FRESHET_TEST_FAILOVERS` is how many there are.
#[test]
fn no_commit_is_lost_under_faults_in_network_namespaces() {
    in_namespaces("failovers.py", &[std::env::var("FRESHET_TEST_FAILOVERS").unwrap_or("5".to_owned())]);
}
