//! Freshet as a Kafka broker: a front end to the same sessions, writes and changes as SQL's.
//!
//! A connection has a thread, and answers its requests in order. `login` admits it, and `topic` finds streams. A produced
//! batch is a COPY (`produce`), a fetch reads the stream's changes (`fetch`), and a group's offset in a topic is a
//! subscription (`offsets`). Who is in a group is known only in memory (`groups`): after a restart, members join again.

mod client;
mod fetch;
mod frames;
mod groups;
mod history;
mod login;
mod offsets;
mod produce;
mod topic;

use std::os::fd::AsRawFd;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use freshet_kafka::Code;
use freshet_kafka::request::{self, Header, Request};
use freshet_kafka::response::{Address, Brokers, Writer};
use freshet_protocol::{Peer, Tls};
use freshet_types::{Error, Result, bail, error};
use futures::FutureExt;
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use self::client::Client;
use self::frames::Frames;
use self::groups::Groups;
use self::login::Login;
use crate::database::{Database, IDENTITY};

const MOST_REQUEST_BYTES: usize = 32 << 20;
const MOST_STRANGER_BYTES: usize = 64 << 10;

/// For a login, for a request once it has started to come, and for the client to take any of an answer.
const PATIENCE: Duration = Duration::from_secs(60);

/// Clients close a connection that has been idle for nine minutes.
const IDLE_TIMEOUT: Duration = Duration::from_secs(600);

/// The first byte of a TLS handshake. A request's length cannot start with it.
const TLS_HANDSHAKE: u8 = 22;

const NO_TRANSACTIONS: (Code, &str) =
    (Code::TRANSACTIONAL_ID_AUTHORIZATION_FAILED, "Freshet does not support Kafka's transactions");

pub struct Broker {
    database: Arc<Database>,
    tls: Option<Tls>,
    groups: Groups,
    /// The bytes that connections may read ahead.
    room: Semaphore,
}

fn lost(cause: impl std::fmt::Display) -> Error {
    error!(CONNECTION_FAILURE, "connection to client lost: {cause}")
}

impl Broker {
    pub fn open(database: Arc<Database>, tls: Option<Tls>) -> Result<Arc<Self>> {
        crate::receipts::prepare(&database)?;
        let room = Semaphore::new(database.config.memory_limit / 64);
        Ok(Arc::new(Self { database, tls, groups: Groups::default(), room }))
    }

    /// Serves one connection. It expects a thread to itself.
    pub async fn serve(self: Arc<Self>, socket: TcpStream) {
        let peer = socket.peer_addr().ok().map(tracing::field::display);
        if let Ok(Err(error)) = AssertUnwindSafe(self.greet(socket)).catch_unwind().await
            && error.state != freshet_types::SqlState::CONNECTION_FAILURE
        {
            tracing::info!(peer, error = ?error.message, "closed a Kafka client's connection");
        }
    }

    async fn greet(&self, socket: TcpStream) -> Result<()> {
        socket
            .set_nodelay(true)
            .and_then(|()| SockRef::from(&socket).set_tcp_user_timeout(Some(PATIENCE)))
            .map_err(lost)?;
        let (peer, local) = (
            Peer { address: socket.peer_addr().map_err(lost)?, socket: socket.as_raw_fd() },
            socket.local_addr().map_err(lost)?,
        );
        let host =
            self.database.config.advertised_host.clone().unwrap_or_else(|| local.ip().to_canonical().to_string());
        let (address, mut first) = (Address { node: 0, host, port: local.port() }, [0]);
        timeout(PATIENCE, socket.peek(&mut first)).await.map_err(lost)?.map_err(lost)?;
        match &self.tls {
            Some(tls) if first == [TLS_HANDSHAKE] => {
                let socket =
                    timeout(PATIENCE, tls.http_acceptor().accept(socket)).await.map_err(lost)?.map_err(lost)?;
                self.converse(socket, peer, &address, true).await
            }
            Some(tls) if tls.is_required => {
                bail!(INVALID_AUTHORIZATION, "this server takes only encrypted connections")
            }
            _ => self.converse(socket, peer, &address, false).await,
        }
    }

    async fn converse(
        &self,
        socket: impl AsyncRead + AsyncWrite + Unpin,
        peer: Peer,
        address: &Address,
        is_encrypted: bool,
    ) -> Result<()> {
        let (mut login, login_deadline) = (Login::Stranger, tokio::time::Instant::now() + PATIENCE);
        let (mut client, mut frames) = (None::<Client>, Frames::new(socket, &self.database, &self.room));
        loop {
            let is_known = client.is_some() || login.user(&self.database).is_some();
            let idle_until = if is_known { tokio::time::Instant::now() + IDLE_TIMEOUT } else { login_deadline };
            tokio::select! {
                biased;
                reason = Client::ended(client.as_ref()) => return Err(reason),
                begun = tokio::time::timeout_at(idle_until, frames.begun()) => begun.map_err(lost)??,
            };
            let frame = frames.next(if is_known { MOST_REQUEST_BYTES } else { MOST_STRANGER_BYTES }).await?;
            let mut ending = Ok(());
            let answer = if login.takes_bare_tokens() {
                let token = login.step(&self.database, frame.as_ref())?;
                Some([&(token.len() as u32).to_be_bytes()[..], &token].concat())
            } else {
                let malformed = || {
                    error!(PROTOCOL_VIOLATION, "a request is malformed, or of a kind or version that was not offered")
                };
                let (header, request) = request::decode(frame.as_ref()).ok_or_else(malformed)?;
                let (mut out, mut is_wanted) = (Writer::answering(header), true);
                match request {
                    Request::ApiVersions => out.api_versions(),
                    Request::SaslHandshake(mechanism) if client.is_none() => {
                        let is_exposed = !is_encrypted && self.database.config.forbids_plaintext();
                        let offers_plain = !(is_exposed && self.database.requires_password());
                        login.choose(mechanism, header.version, offers_plain, &mut out)
                    }
                    Request::SaslAuthenticate(token) if client.is_none() => {
                        ending = login.authenticate(&self.database, token, &mut out)
                    }
                    request => {
                        if client.is_none() {
                            let user = login
                                .user(&self.database)
                                .ok_or_else(|| error!(INVALID_AUTHORIZATION, "this server needs a login by SASL"))?;
                            client = Some(Client::new(self.database.clone(), user, peer)?);
                        }
                        if let Some(client) = &mut client {
                            if let Some(first) = produce::lone_batch(&request).filter(|_| client.stored.is_empty()) {
                                produce::store_together(client, first, frames.pipelined().await).await;
                            }
                            is_wanted = self.answer(client, header, request, address, &mut out).await?;
                        }
                    }
                }
                is_wanted.then(|| out.finish())
            };
            if let Some(answer) = answer {
                frames.socket.write_all(&answer).await.and(frames.socket.flush().await).map_err(lost)?;
            }
            ending?;
        }
    }

    /// In a group, the primary leads. `own` is this server as the client has reached it.
    fn brokers(&self, own: &Address) -> Brokers {
        let Some(group) = &self.database.group else { return Brokers { all: vec![own.clone()], leader: Some(0) } };
        let mut brokers = Brokers { all: Vec::new(), leader: None };
        for peer in group.nodes() {
            let Some(kafka) = peer.kafka.filter(|_| peer.status == "ok") else { continue };
            let known_host = peer.address.rsplit_once(':').map_or("", |(host, _)| host.trim_matches(['[', ']']));
            let node = xxhash_rust::xxh3::xxh3_64(peer.name.as_bytes()) as i32 & (i32::MAX >> 8);
            brokers.leader = brokers.leader.or((peer.role == "primary").then_some(brokers.all.len()));
            brokers.all.push(Address {
                node,
                host: kafka.host.unwrap_or_else(|| known_host.to_owned()),
                port: kafka.port,
            });
        }
        brokers
    }

    /// Gives whether the client expects the answer.
    async fn answer(
        &self,
        client: &mut Client,
        header: Header<'_>,
        request: Request<'_>,
        address: &Address,
        out: &mut Writer,
    ) -> Result<bool> {
        // A client whose connection is closed asks who the leader is.
        if !self.database.is_primary()
            && !matches!(
                request,
                Request::Metadata(_) | Request::FindCoordinator { .. } | Request::InitProducerId { .. }
            )
        {
            return Err(lost("it has taken a standby for the leader"));
        }
        match request {
            Request::Metadata(names) => {
                let identity = self.database.sequencer.world().registers.get(&IDENTITY).copied().unwrap_or(0);
                out.metadata(
                    &self.brokers(address),
                    &format!("freshet-{identity:016x}"),
                    &topic::describe(client, names)?,
                );
            }
            Request::InitProducerId { is_transactional: true } => out.producer_id(Err(NO_TRANSACTIONS.0)),
            Request::InitProducerId { .. } => out.producer_id(Ok(rand::random_range(0..i64::MAX))),
            Request::Produce { is_transactional, acks, batches } => {
                let refusal = if is_transactional {
                    Some(NO_TRANSACTIONS)
                } else {
                    (!(-1..=1).contains(&acks)).then_some((Code::INVALID_REQUIRED_ACKS, "acks must be 0, 1 or all"))
                };
                let outcomes = produce::store(client, &batches, refusal).await;
                // Closing the connection is the only way to tell a producer that takes no answers.
                if acks == 0
                    && let Some(refused) =
                        outcomes.iter().flat_map(|topic| &topic.1).find_map(|(_, outcome)| outcome.as_ref().err())
                {
                    bail!(DATA_EXCEPTION, "a batch with acks = 0 was refused: {}", refused.message);
                }
                out.produce(&outcomes);
                return Ok(acks != 0);
            }
            Request::Fetch { wait_ms, most_bytes, wanted } => {
                out.fetch(&fetch::records(client, &wanted, wait_ms, most_bytes).await?)
            }
            Request::ListOffsets(times) => out.list_offsets(&fetch::offsets(client, &times).await),
            Request::FindCoordinator { is_for_group } => {
                out.coordinator(&self.brokers(address), (!is_for_group).then_some(NO_TRANSACTIONS))
            }
            Request::JoinGroup(join) => out.join_group(self.groups.join(client, header.client, &join).await?),
            Request::SyncGroup(speaker, assignments) => {
                out.sync_group(
                    self.groups
                        .wait(client, speaker.group, |group, now| group.sync(speaker, &assignments, now))
                        .await?,
                );
            }
            Request::Heartbeat(speaker) => {
                out.plain(self.groups.with(client, speaker.group, |group, now| group.heartbeat(speaker, now)).flatten())
            }
            Request::LeaveGroup { group, member } => {
                out.plain(self.groups.with(client, group, |group, now| group.leave(member, now)).flatten())
            }
            Request::OffsetCommit(speaker, offsets) => {
                let allowed =
                    self.groups.with(client, speaker.group, |group, now| group.check_commit(speaker, now)).flatten();
                out.offset_commit(&offsets::commit(client, speaker.group, &offsets, allowed).await);
            }
            Request::OffsetFetch { group, topics } => {
                offsets::fetch(client, group, topics, self.groups.with(client, group, |_, _| ()), out)?
            }
            Request::DescribeGroups(names) => {
                out.describe_groups(
                    &names
                        .into_iter()
                        .map(|name| (name, self.groups.with(client, name, |group, _| group.describe())))
                        .collect::<Vec<_>>(),
                );
            }
            Request::ListGroups => out.list_groups(&self.groups.list(client)?),
            Request::ApiVersions | Request::SaslHandshake(_) | Request::SaslAuthenticate(_) => {
                bail!(PROTOCOL_VIOLATION, "a login comes after other requests")
            }
        }
        Ok(true)
    }
}
