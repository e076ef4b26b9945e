//! `freshet worker` processes.

use std::ops::RangeBounds;

use super::{Client, Port, Server};

pub const SECRET: (&str, &str) = ("FRESHET_PEER_SECRET", "quince");

pub struct Workers {
    pub all: Vec<Server>,
    ports: Vec<Port>,
}

impl Workers {
    /// None is running yet.
    pub fn prepare(count: usize, flags: &[&str]) -> Self {
        let mut workers = Self { all: Vec::new(), ports: (0..count).map(|_| Port::reserve()).collect() };
        for at in 0..count {
            workers
                .all
                .push(Server::prepare(&[&["worker", "--listen", &workers.address(at)], flags].concat(), &[SECRET]));
        }
        workers
    }

    pub fn start(count: usize) -> Self {
        let mut workers = Self::prepare(count, &[]);
        workers.all.iter_mut().for_each(Server::spawn);
        workers
    }

    /// One, two or three for every third seed, or for each with `FRESHET_TEST_CLUSTER`.
    pub fn for_seed(seed: u64) -> Option<Self> {
        let is_wanted = seed % 3 == 1 || std::env::var_os("FRESHET_TEST_CLUSTER").is_some();
        is_wanted.then(|| Self::start(1 + (seed + seed / 3) as usize % 3))
    }

    pub fn address(&self, at: usize) -> String {
        format!("127.0.0.1:{}", self.ports[at].number)
    }

    /// As an option of a cluster.
    pub fn listed(&self, range: impl RangeBounds<usize>) -> String {
        let addresses: Vec<_> =
            (0..self.all.len()).filter(|at| range.contains(at)).map(|at| self.address(at)).collect();
        format!("(workers = '{}')", addresses.join(","))
    }

    /// Makes the cluster `big` of them all, and waits until they answer.
    pub fn form(&self, db: &mut Client) {
        db.run(&format!("CREATE CLUSTER big WITH {}", self.listed(..)));
        db.wait_for("SELECT bool_and(connected) FROM freshet.workers", &["t"]);
    }

    /// `kill -9`, and a start that is not waited for.
    pub fn crash(&mut self, at: usize) {
        self.all[at].kill();
        self.all[at].spawn();
    }
}
