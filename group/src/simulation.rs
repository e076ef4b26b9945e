//! The rules of `member` and `following`, run on a simulated network.
//!
//! Messages are lost, late and repeated, links are cut one way or both, and servers freeze, crash and lose their directories.
//! Raft is a register that takes proposals late, while it has a majority. `FRESHET_TEST_RUNS` is how many seeds are run,
//! from `FRESHET_TEST_SEED` on.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use freshet_txn::{LogEnd, Term};
use freshet_types::Epoch;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::charter::{Charter, NodeId, Seat, Standing};
use crate::following::{Arrival, Following};
use crate::member::{Member, Sign};

const STEP: Duration = Duration::from_millis(100);
const STEPS_OF_FAULTS: u32 = 400;
const STEPS_OF_CALM: u32 = 300;

/// The term that made it, and what tells it from any other.
type Record = (Term, u32);

#[derive(Clone)]
enum Message {
    /// With when it was sent.
    Pong(usize, Duration, Sign, Charter),
    Agreed(Charter),
    Greeting {
        from: usize,
        link: u32,
        term: Term,
        to: NodeId,
        committed: Epoch,
        is_in_sync: bool,
    },
    Ship {
        link: u32,
        record: Option<(Epoch, Record)>,
        committed: Epoch,
    },
    Ack {
        link: u32,
        verified: Epoch,
    },
}

struct Outbound {
    link: u32,
    acked: Option<Epoch>,
    answered_at: Duration,
}

struct Server {
    member: Member,
    log: Vec<Record>,
    applied: usize,
    is_down: bool,
    is_frozen: bool,
    /// When the last answer that it has had from each peer was sent.
    answered: BTreeMap<usize, Duration>,
    /// The link, the server at its other end, and the term.
    inbound: Option<(u32, usize, Term, Following)>,
    outbound: BTreeMap<NodeId, Outbound>,
}

impl Server {
    fn start(id: NodeId, promised: Term, log: Vec<Record>, is_witness: bool, now: Duration) -> Self {
        let mut member = Member::new(id, promised, now);
        member.is_fit = !is_witness;
        let applied = log.len().saturating_sub(1);
        Self {
            member,
            log,
            applied,
            is_down: false,
            is_frozen: false,
            answered: BTreeMap::new(),
            inbound: None,
            outbound: BTreeMap::new(),
        }
    }

    fn end(&self) -> LogEnd {
        LogEnd { applied: Epoch(self.applied as u64), staged: self.log.get(self.applied).map(|record| record.0) }
    }
}

struct Simulation {
    random: SmallRng,
    now: Duration,
    is_calm: bool,
    has_witness: bool,
    servers: Vec<Server>,
    charter: Charter,
    proposals: Vec<(Duration, usize, Charter)>,
    network: Vec<(Duration, usize, Message)>,
    cut: BTreeSet<(usize, usize)>,
    /// Whatever any server has shown.
    shown: Vec<Record>,
    serial: u32,
}

impl Simulation {
    fn new(seed: u64) -> Self {
        let mut random = SmallRng::seed_from_u64(seed);
        let (count, has_witness) =
            [(3, false), (3, false), (3, true), (5, false), (2, false)][random.random_range(0..5)];
        let is_witness = |at: usize| has_witness && at == count - 1;
        let seat = |at| Seat {
            address: String::new(),
            id: Some(at as NodeId),
            is_witness: is_witness(at),
            standing: Standing::Voter,
        };
        let seats = (0..count).map(|at| (at.to_string(), seat(at))).collect();
        let charter = Charter { group: 1, version: 1, term: 1, primary: 0, in_sync: [0].into(), seats };
        let servers =
            (0..count).map(|at| Server::start(at as NodeId, 0, Vec::new(), is_witness(at), Duration::ZERO)).collect();
        let (now, is_calm, proposals, network, cut, shown) = Default::default();
        Self { random, now, is_calm, has_witness, servers, charter, proposals, network, cut, shown, serial: 100 }
    }

    fn is_witness(&self, at: usize) -> bool {
        self.has_witness && at == self.servers.len() - 1
    }

    fn delay(&mut self) -> Duration {
        let most = if !self.is_calm && self.random.random_bool(0.03) { 60 } else { 2 };
        self.now + STEP * self.random.random_range(0..most)
    }

    fn send(&mut self, from: usize, to: usize, message: Message) {
        let copies = if self.is_calm { 1 } else { [0, 2, 1][self.random.random_range(0..30usize).min(2)] };
        for _ in 0..if self.cut.contains(&(from, to)) { 0 } else { copies } {
            let due = self.delay();
            self.network.push((due, to, message.clone()));
        }
    }

    fn show(&mut self, at: usize) {
        let server = &mut self.servers[at];
        let Some(&record) = server.log.get(server.applied) else { return };
        assert_eq!(*self.shown.get(server.applied).unwrap_or(&record), record, "two servers show different epochs");
        self.shown.extend((server.applied == self.shown.len()).then_some(record));
        server.applied += 1;
    }

    fn receive(&mut self, at: usize, message: Message) {
        let (now, server) = (self.now, &mut self.servers[at]);
        match message {
            Message::Agreed(charter) => server.member.observe(&charter, now),
            Message::Pong(from, sent, sign, charter) => {
                server.member.observe(&charter, now);
                // A server has one ping out to each peer at a time, so no answer comes after a later one.
                if server.answered.get(&from).is_none_or(|last| *last <= sent) {
                    server.answered.insert(from, sent);
                    server.member.hear(&from.to_string(), sign, now);
                }
            }
            Message::Greeting { from, link, term, to, committed, is_in_sync } => {
                if to == server.member.id && server.member.accept(term) {
                    server.inbound = Some((link, from, term, Following::new(server.end(), committed, is_in_sync)));
                    self.follow(at, link, None, committed);
                }
            }
            Message::Ship { link, record, committed } => self.follow(at, link, record, committed),
            Message::Ack { link, verified } => {
                let Some(term) = server.member.reigning() else { return };
                if let Some((&id, outbound)) = server.outbound.iter_mut().find(|(_, own)| own.link == link) {
                    (outbound.acked, outbound.answered_at) = (outbound.acked.max(Some(verified)), now);
                    server.member.note_link(term, id, Some(verified), now);
                }
            }
        }
    }

    fn follow(&mut self, at: usize, link: u32, record: Option<(Epoch, Record)>, committed: Epoch) {
        let Some((_, from, term, mut following)) = self.servers[at].inbound.take_if(|inbound| inbound.0 == link) else {
            return;
        };
        if !self.servers[at].member.accept(term) {
            return;
        }
        following.note_committed(committed);
        for record in [None, record] {
            let server = &mut self.servers[at];
            match record.map(|(epoch, record)| (following.take(server.end(), epoch, record.0), record)) {
                Some((Arrival::New, record)) => {
                    server.log.truncate(server.applied);
                    self.check_nothing_is_lost();
                    self.servers[at].log.push(record);
                }
                Some((Arrival::Stray, _)) => return,
                _ => {}
            }
            if following.may_confirm(self.servers[at].end()) {
                self.show(at);
            }
        }
        self.send(at, from, Message::Ack { link, verified: following.verified() });
        self.servers[at].inbound = Some((link, from, term, following));
    }

    fn ship(&mut self, at: usize, term: Term) {
        let Some(charter) = self.servers[at].member.charter().cloned() else { return };
        for (name, seat) in charter.seats.iter().filter(|(name, seat)| !seat.is_witness && **name != at.to_string()) {
            let (to, id, now, server) = (name.parse().unwrap(), seat.id.unwrap(), self.now, &mut self.servers[at]);
            let (committed, _) = server.member.progress(term).unwrap();
            match server.outbound.get(&id).filter(|own| now - own.answered_at < 10 * STEP) {
                Some(&Outbound { link, acked: Some(acked), .. }) => {
                    let records = (acked.0 + 1..).map(Epoch).zip(server.log.iter().skip(acked.0 as usize).copied());
                    let records: Vec<_> = records.take(6).map(Some).chain([None]).collect();
                    let due = self.delay();
                    for record in records.into_iter().filter(|_| !self.cut.contains(&(at, to))) {
                        self.network.push((due, to, Message::Ship { link, record, committed }));
                    }
                }
                Some(_) => {}
                None => {
                    self.serial += 1;
                    server.member.note_link(term, id, None, now);
                    server.outbound.insert(id, Outbound { link: self.serial, acked: None, answered_at: now });
                    let is_in_sync = charter.in_sync.contains(&id);
                    self.send(
                        at,
                        to,
                        Message::Greeting { from: at, link: self.serial, term, to: id, committed, is_in_sync },
                    );
                }
            }
        }
    }

    fn act(&mut self, at: usize) {
        let (now, is_witness, server) = (self.now, self.is_witness(at), &mut self.servers[at]);
        let (proposal, end) = (server.member.tick(now), server.end());
        if server.member.begin(end, now).is_some() {
            server.outbound.clear();
        }
        let sign = Sign { id: server.member.id, is_witness, term: server.member.reigning() };
        if let Some(charter) = server.member.charter().cloned() {
            (0..self.servers.len())
                .filter(|to| *to != at)
                .for_each(|to| self.send(at, to, Message::Pong(at, now, sign, charter.clone())));
        }
        if let Some(proposal) = proposal.filter(|_| self.has_majority(at)) {
            let due = self.delay();
            self.proposals.push((due, at, proposal));
        }
        let Some(term) = sign.term else { return };
        if self.servers[at].member.commit(term) == Some(true) {
            self.show(at);
            let server = &mut self.servers[at];
            if self.random.random_bool(0.7) && server.member.offer(term, Epoch(server.log.len() as u64 + 1), now) {
                self.serial += 1;
                server.log.push((term, self.serial));
            }
        }
        self.ship(at, term);
    }

    fn has_majority(&self, at: usize) -> bool {
        let voters = || self.charter.seats.values().enumerate().filter(|(_, seat)| seat.standing == Standing::Voter);
        let is_reached = |other: usize, seat: &Seat| {
            let server = &self.servers[other];
            let is_cut = self.cut.contains(&(at, other)) || self.cut.contains(&(other, at));
            seat.id == Some(server.member.id) && !server.is_down && !server.is_frozen && !is_cut
        };
        voters().filter(|(other, seat)| is_reached(*other, seat)).count() * 2 > voters().count()
    }

    fn restart(&mut self, at: usize) {
        let (is_witness, old) = (self.is_witness(at), &mut self.servers[at]);
        *old = Server::start(old.member.id, old.member.promised(), std::mem::take(&mut old.log), is_witness, self.now);
    }

    fn fault(&mut self) {
        let [at, other] = [(); 2].map(|()| self.random.random_range(0..self.servers.len()));
        let at = if self.random.random_bool(0.4) {
            self.charter.name_of(self.charter.primary).map_or(at, |name| name.parse().unwrap())
        } else {
            at
        };
        // A group outlives the loss of one directory at a time, and only of one that is not its sole copy.
        let is_whole = self
            .charter
            .seats
            .values()
            .zip(&self.servers)
            .all(|(seat, own)| seat.standing == Standing::Voter && seat.id == Some(own.member.id));
        let may_wipe = is_whole && self.servers.len() > 2 && !self.has_witness && self.charter.in_sync.len() > 1;
        match self.random.random_range(0..12) {
            0 | 1 => self.servers[at].is_down = true,
            2..=4 => self.restart(at),
            5 => self.servers[at].is_frozen ^= true,
            6 => self.cut.extend((at != other).then_some((at, other))),
            7 => self.cut.extend(
                (0..self.servers.len()).filter(|other| *other != at).flat_map(|other| [(at, other), (other, at)]),
            ),
            8 if may_wipe => {
                self.serial += 1;
                self.servers[at] = Server::start(self.serial.into(), 0, Vec::new(), false, self.now);
            }
            9 => {
                let switch = self.charter.appointing(self.servers[other].member.id);
                self.proposals.extend(switch.map(|switch| (self.now, at, switch)));
            }
            _ => self.heal(),
        }
    }

    fn heal(&mut self) {
        self.cut.clear();
        for at in 0..self.servers.len() {
            self.servers[at].is_frozen = false;
            if self.servers[at].is_down {
                self.restart(at);
            }
        }
    }

    fn check_nothing_is_lost(&self) {
        let (count, last) = (self.shown.len(), self.shown.last());
        for Server { member, log, .. } in
            self.servers.iter().filter(|own| self.charter.in_sync.contains(&own.member.id))
        {
            assert!(count == 0 || log.get(count - 1) == last, "{} lacks {last:?}: {:?}", member.id, self.charter);
        }
        assert!(count == 0 || self.charter.in_sync.len() >= self.charter.quorum(), "the set is no majority");
    }

    fn step(&mut self) {
        self.now += STEP;
        let now = self.now;
        for (_, from, proposal) in self.proposals.extract_if(.., |own| own.0 <= now).collect::<Vec<_>>() {
            if proposal.version == self.charter.version + 1 {
                self.charter = proposal;
            }
            self.send(from, from, Message::Agreed(self.charter.clone()));
        }
        let arrived = self.network.extract_if(.., |(due, to, _)| *due <= now && !self.servers[*to].is_frozen);
        for (_, to, message) in arrived.collect::<Vec<_>>() {
            if !self.servers[to].is_down {
                self.receive(to, message);
            }
        }
        for at in 0..self.servers.len() {
            if self.random.random_bool(0.1) && self.has_majority(at) {
                self.send(at, at, Message::Agreed(self.charter.clone()));
            }
            if !self.servers[at].is_down && !self.servers[at].is_frozen {
                self.act(at);
            }
            self.check_nothing_is_lost();
        }
    }

    /// Gives how many terms there were.
    fn run(mut self) -> Term {
        for _ in 0..STEPS_OF_FAULTS {
            if self.random.random_bool(0.04) {
                self.fault();
            }
            self.step();
        }
        self.heal();
        self.is_calm = true;
        let (before, servers) = (self.shown.len(), self.servers.len() - usize::from(self.has_witness));
        let has_recovered = (0..STEPS_OF_CALM).any(|_| {
            self.step();
            self.shown.len() > before + 5
                && self.charter.in_sync.iter().filter_map(|id| self.charter.name_of(*id)).count() == servers
        });
        assert!(has_recovered, "the group has not become whole: {:?}", self.charter);
        for member in self.servers.iter().filter(|server| self.charter.in_sync.contains(&server.member.id)) {
            assert!(member.log.starts_with(&self.shown));
        }
        self.charter.term
    }
}

#[test]
fn no_commit_is_lost_and_the_group_recovers() {
    let setting = |name, default| std::env::var(name).map_or(default, |value| value.parse().unwrap());
    let (first, runs): (u64, u64) = (setting("FRESHET_TEST_SEED", 0), setting("FRESHET_TEST_RUNS", 300));
    let run =
        |seed| std::panic::catch_unwind(|| Simulation::new(seed).run()).unwrap_or_else(|_| panic!("with seed {seed}"));
    let terms: Term = (first..first + runs).map(run).sum();
    println!("{runs} runs had {terms} terms");
    assert!(terms > 2 * runs, "too few failovers to show anything");
}
