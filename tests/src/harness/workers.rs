//! `freshet worker` processes.

use std::ops::RangeBounds;
use std::time::Duration;

use rand::Rng;
use rand::rngs::StdRng;

use super::network::{Host, has_own_network};
use super::{Client, Port, Server};

pub const SECRET: (&str, &str) = ("FRESHET_PEER_SECRET", "quince");

pub struct Workers {
    pub all: Vec<Server>,
    ports: Vec<Port>,
    /// One for each, if the test has a network of its own.
    hosts: Vec<Host>,
}

impl Workers {
    /// None is running yet.
    pub fn prepare(count: usize, flags: &[&str]) -> Self {
        let hosts = (0..count).filter(|_| has_own_network()).map(|_| Host::add()).collect();
        let mut workers = Self { all: Vec::new(), ports: (0..count).map(|_| Port::reserve()).collect(), hosts };
        for at in 0..count {
            let mut worker =
                Server::prepare(&[&["worker", "--listen", &workers.address(at)], flags].concat(), &[SECRET]);
            worker.namespace = workers.hosts.get(at).map(Host::name);
            workers.all.push(worker);
        }
        workers
    }

    pub fn start(count: usize) -> Self {
        let mut workers = Self::prepare(count, &[]);
        workers.all.iter_mut().for_each(Server::spawn);
        workers
    }

    /// One, two or three for every third seed, or for each if the test has a network of its own.
    pub fn for_seed(seed: u64) -> Option<Self> {
        let is_wanted = seed % 3 == 1 || has_own_network();
        is_wanted.then(|| Self::start(1 + (seed + seed / 3) as usize % 3))
    }

    pub fn address(&self, at: usize) -> String {
        format!("{}:{}", self.hosts.get(at).map_or("127.0.0.1".to_owned(), Host::address), self.ports[at].number)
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

    /// Kills one of them or, if it has a host, may cut it off from the server, another worker or all.
    /// Some cuts are too short to be noticed.
    pub fn strike(&mut self, rng: &mut StdRng) {
        let [at, other] = [(); 2].map(|()| rng.random_range(0..self.all.len()));
        let target = match rng.random_range(0..5) {
            _ if self.hosts.is_empty() => return self.crash(at),
            0 | 1 => return self.crash(at),
            2 => self.hosts[at].router(),
            3 if other != at => self.hosts[other].address(),
            _ => "all".to_owned(),
        };
        self.hosts[at].cut_off(&target, Duration::from_millis(rng.random_range(200..5000)));
    }

    /// `kill -9`, and a start that is not waited for.
    pub fn crash(&mut self, at: usize) {
        self.all[at].kill();
        self.all[at].spawn();
    }
}
