//! Pings the peers, and at each tick does what follows from their answers. Nothing here waits for the database.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use freshet_types::{Epoch, Error, Result, SqlState, bail};
use tokio::task::{JoinHandle, spawn_blocking, spawn_local};

use crate::charter::Charter;
use crate::consensus::Consensus;
use crate::forming;
use crate::member::{SILENCE, Sign};
use crate::messages::{Request, Status};
use crate::node::{Event, Node, TICK};
use freshet_peer::{Connection, lost};

/// The log is kept for a standby that does not answer until it takes this much, or a quarter of the free disk.
const KEPT_FOR_THE_ABSENT: u64 = 256 << 20;

const REALIGNMENT_TIMEOUT: Duration = Duration::from_secs(5);

async fn ping(node: &Node, (name, address): (&str, &str), kept: &mut Option<Connection>) -> Result<()> {
    let mut connection = match kept.take() {
        Some(connection) => connection,
        None => node.options.credentials.dial(address).await?,
    };
    let status: Status = tokio::time::timeout(SILENCE, connection.ask(&Request::Ping)).await.map_err(lost)??;
    *kept = Some(connection);
    if status.name != name {
        bail!(INVALID_AUTHORIZATION, "the server at that address is called \"{}\"", status.name);
    }
    status.charter.iter().for_each(|charter| node.observe(charter));
    let group = node.charter().map(|charter| charter.group).or(node.home.read(|papers| papers.group));
    let is_foreign = group.is_some() && status.group != group && (status.group.is_some() || status.has_data);
    node.update(|state, now| {
        if !is_foreign {
            state.member.hear(name, Sign { id: status.id, is_witness: status.is_witness, term: status.term }, now);
        }
        state.statuses.insert(name.to_owned(), (status, now));
    });
    if is_foreign {
        Err(Error::new(SqlState::INVALID_AUTHORIZATION, "its data directory belongs to another group"))
    } else {
        Ok(())
    }
}

/// Asks each peer once.
pub async fn probe(node: &Node) {
    let once = async |(name, address): (String, String)| ping(node, (&name, &address), &mut None).await;
    futures::future::join_all(node.peers().into_iter().map(once)).await;
}

async fn keep_pinging(node: Arc<Node>, name: String, address: String) {
    let (mut connection, mut last) = (None, None);
    loop {
        let outcome = ping(&node, (&name, &address), &mut connection).await;
        let is_refusal = outcome.as_ref().is_err_and(|error| error.state != SqlState::CONNECTION_FAILURE);
        // One failure to connect is much like another.
        let news = Some(outcome.clone().map_err(|error| is_refusal.then_some(error)));
        match outcome {
            _ if news == last => {}
            Ok(()) => tracing::info!(node = name, address, "a peer answers"),
            Err(error) if is_refusal => tracing::error!(node = name, address, "a peer is refused: {error}"),
            Err(error) => tracing::warn!(node = name, address, "a peer does not answer: {error}"),
        }
        last = news;
        tokio::time::sleep(if is_refusal { 5 * TICK } else { TICK }).await;
    }
}

pub fn recent_statuses(node: &Node) -> Vec<Status> {
    let (state, now) = (node.state.lock(), node.now());
    state
        .statuses
        .values()
        .filter(|(_, at)| now.saturating_sub(*at) < SILENCE)
        .map(|(status, _)| status.clone())
        .collect()
}

/// Returns only when the server must stop.
pub async fn run(node: Arc<Node>, consensus: Consensus) -> Error {
    let mut pings = BTreeMap::<(String, String), JoinHandle<()>>::new();
    let (mut errands, mut logged) = ([const { None::<JoinHandle<()>> }; 3], None);
    loop {
        let peers = node.peers();
        pings.extract_if(.., |(name, address), _| peers.get(name) != Some(address)).for_each(|(_, task)| task.abort());
        for peer in peers {
            pings.entry(peer.clone()).or_insert_with(|| spawn_local(keep_pinging(node.clone(), peer.0, peer.1)));
        }
        if let Err(error) = forming::check(&node.status(), &recent_statuses(&node)) {
            return error;
        }
        let proposal = match node.charter() {
            Some(_) => node.update(|state, now| state.member.tick(now)),
            None => match found(&node, &consensus).await {
                Ok(first) => first,
                Err(error) => return error,
            },
        };
        log_change(&mut logged, node.charter());
        let [proposing, aligning, tidying] =
            errands.each_mut().map(|errand| errand.as_ref().is_none_or(JoinHandle::is_finished).then_some(errand));
        if let (Some(errand), Some(proposal)) = (proposing, proposal) {
            let consensus = consensus.clone();
            *errand = Some(spawn_local(async move { _ = consensus.propose(&proposal).await }));
        }
        if let (Some(errand), Some(charter)) = (aligning, node.charter()) {
            let consensus = consensus.clone();
            *errand = Some(spawn_local(async move {
                _ = tokio::time::timeout(REALIGNMENT_TIMEOUT, consensus.align_voters(&charter)).await
            }));
        }
        if let Some(errand) = tidying {
            let node = node.clone();
            *errand = Some(spawn_blocking(move || tidy(&node)));
        }
        tokio::time::sleep(TICK / 2).await;
    }
}

/// The first charter, if this server is to propose it.
async fn found(node: &Arc<Node>, consensus: &Consensus) -> Result<Option<Charter>> {
    if let Some(draft) = forming::draft(&node.status(), &recent_statuses(node), &node.options.peers)? {
        tracing::info!("founding the group");
        node.home.update(|papers| {
            (papers.group, papers.founding, papers.is_unsettled) = (Some(draft.group), Some(draft), true)
        })?;
        node.update(|state, _| (state.has_data, state.activity) = (true, Some("opening its database".to_owned())));
        node.events.send(Event::Open).ok();
    }
    let Some(first) = node.home.read(|papers| papers.founding.clone()) else { return Ok(None) };
    consensus.initialise(&first).await.map(|()| Some(first))
}

fn log_change(logged: &mut Option<u64>, charter: Option<Charter>) {
    if let Some(charter) = charter.filter(|charter| logged.replace(charter.version) != Some(charter.version)) {
        let mut in_sync: Vec<_> = charter.in_sync.iter().filter_map(|id| charter.name_of(*id)).collect();
        in_sync.sort_unstable();
        tracing::info!(
            term = charter.term,
            primary = charter.name_of(charter.primary),
            in_sync = in_sync.join(","),
            "the group has changed"
        );
    }
}

/// Does what may wait for the disk: notes the group that it has joined, and gives up the records that no standby needs.
fn tidy(node: &Node) {
    if let Some(charter) = node.charter()
        && node.home.read(|papers| papers.group.is_none() || papers.founding.is_some())
    {
        node.home.update(|papers| (papers.group, papers.founding) = (Some(charter.group), None)).ok();
    }
    let Some(attached) = node.attached.get() else { return };
    // A staged record is never given up: it may have to be shipped by this server as the next primary.
    let (free, settled) = (attached.host.free_disk_bytes(), attached.sequencer.world().epoch);
    let (mut state, now) = (node.state.lock(), node.now());
    let mut needed_by_the_present = settled;
    if let (Some(_), Some(charter)) = (state.member.reigning(), state.member.charter()) {
        let needs = || {
            charter
                .servers()
                .filter(|id| *id != node.id)
                .map(|id| (id, state.needs.get(&id).map_or(Epoch(0), |own| own.0)))
        };
        needed_by_the_present =
            needs().filter(|(id, _)| state.member.hears(*id, now)).map(|own| own.1).fold(settled, Epoch::min);
        // A server that starts again cannot tell whether its last record was committed, and is sent it once more.
        state.floor = Epoch(needs().map(|own| own.1).fold(settled, Epoch::min).0.saturating_sub(1));
    }
    let limits = [
        (state.floor.min(settled), 0),
        (needed_by_the_present, KEPT_FOR_THE_ABSENT.min(free / 4)),
        (settled, node.options.most_backlog.min(free / 2)),
    ];
    let gone = limits.map(|(floor, allowed)| state.tail.trim(floor, allowed));
    drop(state);
    drop(gone);
}
