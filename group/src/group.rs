//! What the server asks of its group.

use std::fs::File;
use std::sync::Arc;
use std::time::{Duration, Instant};

use freshet_engine::Engine;
use freshet_engine::threads::{spawn, spawn_blocking};
use freshet_storage::{adopt_copy, holds_data};
use freshet_txn::{Replicas, Sequencer};
use freshet_types::{Error, Result, bail, error};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use crate::charter::{Charter, NodeId};
use crate::consensus::Consensus;
use crate::home::{Fitness, Home, Papers};
use crate::member::Member;
use crate::messages::KafkaPort;
use crate::node::{Attached, Event, Host, Node, Options, State, TICK};
use crate::tail::Tail;
use crate::{audit, door, forming, office, watch};

/// For the group to agree on a change that an operator has asked for.
const CHANGE_TIMEOUT: Duration = Duration::from_secs(8);

pub struct Group {
    node: Arc<Node>,
    consensus: Consensus,
    _lock: File,
}

pub struct NodeFigures {
    pub name: String,
    pub address: String,
    /// `primary`, `standby` or `witness`.
    pub role: &'static str,
    pub is_in_sync: bool,
    pub lag_seconds: Option<f64>,
    /// `ok`, or what is amiss.
    pub status: String,
    pub kafka: Option<KafkaPort>,
}

fn open_home(options: &Options) -> Result<(Home, bool)> {
    let Options { name, is_witness, data_dir, .. } = options;
    adopt_copy(data_dir)?;
    let has_data = holds_data(data_dir)?;
    let home = Home::open(
        data_dir,
        Papers { name: name.clone(), id: rand::random(), is_witness: *is_witness, ..Papers::default() },
    )?;
    let own = home.read(Papers::clone);
    if (own.name != *name || own.is_witness != *is_witness) && (own.group.is_some() || own.vote.is_some()) {
        let kind = if own.is_witness { "the witness" } else { "the server" };
        bail!(OBJECT_NOT_IN_PREREQUISITE_STATE, "the data directory belongs to {kind} \"{}\"", own.name);
    }
    if has_data && *is_witness {
        bail!(OBJECT_NOT_IN_PREREQUISITE_STATE, "a witness stores no rows, but its data directory has a database");
    }
    if !has_data
        && !own.is_unsettled
        && own.fitness == Fitness::Sound
        && own.promised > 0
        && data_dir.join("LOCK").exists()
    {
        return Err(error!(DATA_CORRUPTED, "the data directory has lost its database")
            .with_hint("Empty it, and the server copies the primary's."));
    }
    if !has_data {
        home.update(|papers| (papers.name, papers.is_witness) = (name.clone(), *is_witness))?;
    }
    Ok((home, has_data || own.is_unsettled))
}

impl Group {
    /// Changes nothing in a directory that turns out to be another group's. `listener` is at this server's own address.
    pub async fn start(
        options: Options,
        listener: std::net::TcpListener,
    ) -> Result<(Arc<Self>, mpsc::UnboundedReceiver<Event>)> {
        let directory = &options.data_dir;
        let lock = File::open(directory).map_err(|cause| Error::io("open directory", directory, &cause))?;
        lock.try_lock().map_err(|_| {
            error!(OBJECT_IN_USE, "data directory \"{}\" is in use by another server", directory.display())
        })?;
        let ((home, has_data), (events, receiver)) = (open_home(&options)?, mpsc::unbounded_channel());
        let (id, promised, is_member) = home.read(|papers| (papers.id, papers.promised, papers.group.is_some()));
        let (statuses, needs, floor, link, rests_until, unaudited, digests, primary_digests) = Default::default();
        let activity = if has_data && is_member { "opening its database" } else { "waiting for its group" };
        let state = State {
            member: Member::new(id, promised, Duration::ZERO),
            tail: Tail::new(directory.join("work")),
            activity: (!options.is_witness).then(|| activity.to_owned()),
            statuses,
            needs,
            floor,
            has_data,
            link,
            rests_until,
            unaudited,
            digests,
            primary_digests,
        };
        let (attached, turn, changed, news) = Default::default();
        let (home, state, started) = (Arc::new(home), Mutex::new(state), Instant::now());
        let node = Arc::new(Node { options, id, home, events, attached, turn, state, changed, news, started });
        watch::probe(&node).await;
        forming::check(&node.status(), &watch::recent_statuses(&node))?;

        let ((ready, started), own) = (oneshot::channel(), node.clone());
        spawn("group", move || async move {
            let consensus = Consensus::start(own.clone()).await;
            ready.send(consensus.clone()).ok();
            let Ok(consensus) = consensus else { return };
            let reason = tokio::select! {
                reason = door::accept(listener, &own, &consensus) => reason,
                reason = watch::run(own.clone(), consensus.clone()) => reason,
            };
            own.events.send(Event::Stop(reason)).ok();
        })?;
        let consensus = started.await.map_err(Error::internal)??;
        if has_data && is_member {
            node.events.send(Event::Open).ok();
        }
        Ok((Arc::new(Self { node, consensus, _lock: lock }), receiver))
    }

    pub fn replicas(&self) -> Arc<dyn Replicas> {
        self.node.clone()
    }

    /// Whether this server has founded the group, and must first do by itself all that a lone server does at start.
    pub fn is_unsettled(&self) -> bool {
        self.node.home.read(|papers| papers.is_unsettled)
    }

    /// Notes that a checkpoint now has all that the server held when it founded the group.
    pub fn settle(&self) -> Result<()> {
        self.node.home.update(|papers| papers.is_unsettled = false)
    }

    /// Makes an open database a standby, and from then on whatever the group decides.
    pub fn attach(&self, sequencer: Arc<Sequencer>, engine: Arc<Engine>, host: Box<dyn Host>) -> Result<()> {
        sequencer.stand_by();
        self.node.attached.get_or_init(|| Attached { sequencer, engine, host });
        let (for_office, for_audit) = (self.node.clone(), self.node.clone());
        spawn_blocking("office", move || {
            for_office.attached.get().map_or((), |attached| office::run(&for_office, attached))
        })?;
        spawn_blocking("audit", move || audit::run(&for_audit))?;
        let activity = match self.node.home.read(|papers| papers.fitness) {
            Fitness::Sound => None,
            Fitness::Copied => Some("catching up".to_owned()),
            Fitness::Diverged => Some("its results differ from the primary's".to_owned()),
        };
        self.node.update(|state, _| (state.member.is_fit, state.activity) = (activity.is_none(), activity));
        Ok(())
    }

    /// What keeps this server from being a standby or a primary yet.
    pub fn activity(&self) -> Option<String> {
        self.node.state.lock().activity.clone()
    }

    /// Whether its rows must not be shown.
    pub fn has_diverged(&self) -> bool {
        self.node.home.read(|papers| papers.fitness == Fitness::Diverged)
    }

    /// How long this server has been the primary.
    pub fn tenure(&self) -> Duration {
        self.node.state.lock().member.tenure(self.node.now())
    }

    pub fn term(&self) -> u64 {
        self.node.charter().map_or(0, |charter| charter.term)
    }

    /// As far as this server knows.
    pub fn nodes(&self) -> Vec<NodeFigures> {
        let Some(charter) = self.node.charter() else { return Vec::new() };
        let mut statuses = watch::recent_statuses(&self.node);
        statuses.push(self.node.status());
        statuses.retain(|status| charter.seats.get(&status.name).is_some_and(|seat| seat.id == Some(status.id)));
        let primary = statuses.iter().find(|status| status.takes_writes && status.term == Some(charter.term));
        let figures = charter.seats.iter().map(|(name, seat)| {
            let (status, is_primary) =
                (statuses.iter().find(|status| status.name == *name), primary.is_some_and(|own| own.name == *name));
            NodeFigures {
                name: name.clone(),
                address: self.node.address_of(name, &seat.address),
                role: if is_primary {
                    "primary"
                } else if seat.is_witness {
                    "witness"
                } else {
                    "standby"
                },
                is_in_sync: seat.id.is_some_and(|id| charter.in_sync.contains(&id) && self.consensus.has_vote(id)),
                lag_seconds: if is_primary { Some(0.0) } else { primary.and_then(|own| own.lags.get(name).copied()) },
                status: status
                    .map_or(Some("does not answer".to_owned()), |own| own.activity.clone())
                    .unwrap_or("ok".to_owned()),
                kafka: status.and_then(|own| own.kafka.clone()),
            }
        });
        figures.collect()
    }

    /// Proposes what `change` makes of the charter, again if another change comes between, while the term lasts.
    async fn amend(&self, change: impl Fn(&Charter) -> Result<Charter>) -> Result<()> {
        let (term, deadline, mut doubtful) = (self.term(), Instant::now() + CHANGE_TIMEOUT, None::<Charter>);
        while let Some(charter) = self.node.charter().filter(|_| Instant::now() < deadline) {
            if doubtful.as_ref() == Some(&charter) {
                return Ok(());
            }
            if charter.term != term {
                bail!(READ_ONLY_SQL_TRANSACTION, "this server has ceased to be the primary");
            }
            match self.consensus.propose(doubtful.insert(change(&charter)?)).await {
                Ok(true) => return Ok(()),
                _ => tokio::time::sleep(TICK).await,
            }
        }
        bail!(
            TRANSACTION_RESOLUTION_UNKNOWN,
            "no majority of the group has answered, so the change may or may not be made"
        )
    }

    pub async fn add_node(&self, name: &str, address: &str) -> Result<()> {
        self.amend(|charter| charter.adding(name, address)).await
    }

    pub async fn drop_node(&self, name: &str) -> Result<()> {
        self.amend(|charter| charter.dropping(name)).await?;
        let deadline = Instant::now() + CHANGE_TIMEOUT;
        while Instant::now() < deadline && self.node.charter().is_some_and(|own| !self.consensus.is_aligned(&own)) {
            tokio::time::sleep(TICK / 5).await;
        }
        Ok(())
    }

    /// The member of the set that has this name, or any other than this server, if it could take over now.
    fn successor(&self, name: Option<&str>) -> Option<NodeId> {
        let charter = self.node.charter()?;
        let mut ready = watch::recent_statuses(&self.node)
            .into_iter()
            .filter(|own| own.activity.is_none() && charter.in_sync.contains(&own.id));
        ready.find(|own| name.is_none_or(|name| own.name == name)).map(|own| own.id)
    }

    /// Makes another server the primary, once the commit under way has ended, and waits until it takes writes.
    pub async fn switch(&self, name: Option<&str>) -> Result<()> {
        if let (Some(name), Some(charter)) = (name, self.node.charter())
            && charter.seat(name)?.id == Some(self.node.id)
        {
            return Ok(());
        }
        let not_ready = || {
            error!(
                OBJECT_NOT_IN_PREREQUISITE_STATE,
                "node \"{}\" is not a standby that is in sync",
                name.unwrap_or("any")
            )
        };
        let id = self.successor(name).ok_or_else(not_ready)?;
        if let Some(attached) = self.node.attached.get() {
            attached.sequencer.stand_by();
        }
        self.node.update(|state, now| state.member.resign(now));
        self.amend(|charter| charter.appointing(id).ok_or_else(not_ready)).await?;
        let deadline = Instant::now() + CHANGE_TIMEOUT;
        while !watch::recent_statuses(&self.node).iter().any(|peer| peer.id == id && peer.takes_writes) {
            if Instant::now() > deadline {
                bail!(TRANSACTION_RESOLUTION_UNKNOWN, "the node has been made the primary, but takes no writes yet");
            }
            tokio::time::sleep(TICK / 10).await;
        }
        Ok(())
    }

    /// Keeps a server that is stopping from being chosen.
    pub fn retire(&self) {
        self.node.update(|state, _| (state.member.is_fit, state.activity) = (false, Some("stopping".to_owned())));
    }
}
