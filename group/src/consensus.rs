//! Changes the charter by compare-and-set, through openraft. Any server may propose, and Raft's leader need not be the primary.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use freshet_types::{Error, Result};
use openraft::async_runtime::WatchReceiver;
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{RPCOption, RaftNetworkFactory, RaftNetworkV2};
use openraft::raft::{AppendEntriesRequest, AppendError, AppendResult, SnapshotResponse, VoteRequest, VoteResponse};
use openraft::storage::Snapshot;
use openraft::type_config::alias::{SnapshotOf, VoteOf};
use openraft::{AnyError, ChangeMembers, Config, Raft, SnapshotPolicy};
use serde::de::DeserializeOwned;

use crate::charter::{Charter, NodeId, Standing};
use crate::home::{Types, Voter};
use crate::messages::{Appended, RaftRequest, Request};
use crate::node::{Node, TICK};
use crate::raft_store::{Data, Machine, Store};
use freshet_peer::{Connection, Sender, lost};

const ANSWER_TIMEOUT: Duration = Duration::from_secs(1);

struct Network(Arc<Node>);

/// Raft's way to one voter.
pub struct Line {
    node: Arc<Node>,
    id: NodeId,
    voter: Voter,
    connection: Option<Connection>,
}

impl Line {
    async fn ask<T: DeserializeOwned>(&mut self, request: RaftRequest) -> Result<T> {
        let exchange = async {
            let mut connection = match self.connection.take() {
                Some(connection) => connection,
                None => {
                    self.node
                        .options
                        .credentials
                        .dial(&self.node.address_of(&self.voter.name, &self.voter.address))
                        .await?
                }
            };
            let answer = connection.ask(&Request::Raft(self.id, Box::new(request))).await?;
            self.connection = Some(connection);
            Ok(answer)
        };
        tokio::time::timeout(ANSWER_TIMEOUT, exchange).await.map_err(lost)?
    }
}

fn unreachable(cause: Error) -> Unreachable<Types> {
    Unreachable::new(&AnyError::error(cause))
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Line;

    async fn new_client(&mut self, id: NodeId, voter: &Voter) -> Line {
        Line { node: self.0.clone(), id, voter: voter.clone(), connection: None }
    }
}

impl RaftNetworkV2<Types> for Line {
    type SnapshotData = Data;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        Ok(match self.ask(RaftRequest::Append(request)).await.map_err(unreachable)? {
            Appended::Matching(last) => Ok(last),
            Appended::Conflict(log_id) => Err(AppendError::Conflict { log_id, hint: None }),
            Appended::HigherVote(vote) => Err(AppendError::HigherVote(vote)),
        })
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        Ok(self.ask(RaftRequest::Vote(request)).await.map_err(unreachable)?)
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        Ok(self.ask(RaftRequest::PreVote(request)).await.map_err(unreachable)?)
    }

    async fn full_snapshot(
        &mut self,
        vote: VoteOf<Types>,
        snapshot: SnapshotOf<Types, Data>,
        _: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        Ok(self.ask(RaftRequest::Snapshot(vote, snapshot.meta, snapshot.snapshot)).await.map_err(unreachable)?)
    }
}

#[derive(Clone)]
pub struct Consensus {
    node: Arc<Node>,
    raft: Raft<Types, Machine>,
}

fn voters_of(charter: &Charter) -> BTreeMap<NodeId, Voter> {
    let seats = charter.seats.iter().filter(|(_, seat)| seat.standing == Standing::Voter);
    seats
        .filter_map(|(name, seat)| Some((seat.id?, Voter { name: name.clone(), address: seat.address.clone() })))
        .collect()
}

impl Consensus {
    /// Raft's tasks run on the caller's runtime.
    pub async fn start(node: Arc<Node>) -> Result<Self> {
        let config = Config {
            heartbeat_interval: TICK.as_millis() as u64,
            election_timeout_min: 300,
            election_timeout_max: 600,
            enable_pre_vote: Some(true),
            snapshot_policy: SnapshotPolicy::LogsSinceLast(32),
            max_in_snapshot_log_to_keep: 8,
            purge_batch_size: 1,
            backoff: Some("100ms".to_owned()),
            ..Config::default()
        };
        let (machine, config) = (Machine::open(node.clone()), config.validate().map_err(Error::internal)?);
        let raft = Raft::new(node.id, Arc::new(config), Network(node.clone()), Store(node.home.clone()), machine).await;
        Ok(Self { node, raft: raft.map_err(Error::internal)? })
    }

    /// Starts Raft's log with the voters of the first charter, unless that has been done.
    pub async fn initialise(&self, charter: &Charter) -> Result<()> {
        match self.raft.is_initialized().await.map_err(Error::internal)? {
            true => Ok(()),
            false => self.raft.initialize(voters_of(charter)).await.map_err(Error::internal),
        }
    }

    /// Gives whether the proposal is now the charter. After an error, it may yet become so.
    pub async fn propose(&self, proposal: &Charter) -> Result<bool> {
        let leader = self.raft.current_leader().await.ok_or_else(|| lost("no majority of the group answers"))?;
        let agreed = if leader == self.node.id {
            self.write(proposal.clone()).await?
        } else {
            let known = self.node.charter();
            let voter = known.iter().chain([proposal]).find_map(|charter| voters_of(charter).remove(&leader));
            let voter = voter.ok_or_else(|| lost("Raft's leader has no seat"))?;
            let mut line = Line { node: self.node.clone(), id: leader, voter, connection: None };
            line.ask(RaftRequest::Propose(proposal.clone())).await?
        };
        agreed.iter().for_each(|charter| self.node.observe(charter));
        Ok(agreed.as_ref() == Some(proposal))
    }

    async fn write(&self, proposal: Charter) -> Result<Data> {
        let written = tokio::time::timeout(ANSWER_TIMEOUT, self.raft.client_write(proposal)).await.map_err(lost)?;
        Ok(written.map_err(lost)?.data)
    }

    pub async fn answer(&self, request: RaftRequest, sender: &mut Sender) -> Result<()> {
        match request {
            RaftRequest::Append(request) => {
                let answer = match self.raft.append_entries(request).await.map_err(lost)? {
                    Ok(last) => Appended::Matching(last),
                    Err(AppendError::Conflict { log_id, .. }) => Appended::Conflict(log_id),
                    Err(AppendError::HigherVote(vote)) => Appended::HigherVote(vote),
                };
                sender.send(&answer).await
            }
            RaftRequest::Vote(request) => sender.send(&self.raft.vote(request).await.map_err(lost)?).await,
            RaftRequest::PreVote(request) => sender.send(&self.raft.pre_vote(request).await.map_err(lost)?).await,
            RaftRequest::Snapshot(vote, meta, snapshot) => {
                sender
                    .send(&self.raft.install_full_snapshot(vote, Snapshot { meta, snapshot }).await.map_err(lost)?)
                    .await
            }
            RaftRequest::Propose(proposal) => sender.send(&self.write(proposal).await?).await,
        }
    }

    /// Raft's voters: one set, or two while it goes from one to the other.
    fn electorates(&self) -> Vec<BTreeSet<NodeId>> {
        self.raft.metrics().borrow_watched().membership_config.membership().get_joint_config().clone()
    }

    pub fn has_vote(&self, id: NodeId) -> bool {
        self.electorates().iter().all(|voters| voters.contains(&id))
    }

    /// Whether Raft has the charter's voters. Until then, the loss of a node may stop a group that could otherwise bear it.
    pub fn is_aligned(&self, charter: &Charter) -> bool {
        self.electorates() == [voters_of(charter).into_keys().collect()]
    }

    /// On Raft's leader, takes a step towards the voters that the charter has.
    pub async fn align_voters(&self, charter: &Charter) -> Result<()> {
        if !self.raft.is_leader() || self.is_aligned(charter) {
            return Ok(());
        }
        let (wanted, present) = (voters_of(charter), self.raft.voter_ids().collect::<Vec<_>>());
        for (id, voter) in wanted.iter().filter(|(id, _)| !present.contains(id)) {
            self.raft.add_learner(*id, voter.clone(), true).await.map_err(lost)?;
        }
        self.raft
            .change_membership(ChangeMembers::ReplaceAllVoters(wanted.into_keys().collect()), false)
            .await
            .map(drop)
            .map_err(lost)
    }
}
