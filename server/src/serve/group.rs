//! Joins the group that `--peers` names, and does what the server must as it becomes the primary or ceases to be.

use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::os::unix::process::CommandExt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use freshet_group::{Event, Group, Host, KafkaPort, Options};
use freshet_protocol::Tls;
use freshet_storage::{Durability, GROUP_FILE};
use freshet_types::{Error, Result, SqlState, error};
use tokio::sync::mpsc::UnboundedReceiver;

use super::lifecycle;
use crate::config::Config;
use crate::database::Database;

/// How long a primary that is stopping gives another server to take over.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(3);

/// Alone, a member's directory would take commits that its group never hears of.
pub(super) fn check_is_no_member(config: &Config) -> Result<()> {
    let path = config.data_dir.join(GROUP_FILE);
    if !path.exists() {
        return Ok(());
    }
    Err(error!(OBJECT_NOT_IN_PREREQUISITE_STATE, "the data directory belongs to a group, but --peers is not given")
        .with_hint(format!("To make it a server of its own for good, remove {}.", path.display())))
}

/// At its own address, or on every one if clients are served there.
fn listen(config: &Config) -> Result<TcpListener> {
    let own = config.peers.iter().find(|peer| peer.0 == config.node_name).map_or("", |peer| &peer.1);
    let port = own.rsplit(':').next().and_then(|port| port.parse().ok()).unwrap_or(0);
    let addresses = match config.host.is_unspecified() {
        true => Ok(vec![SocketAddr::new(config.host, port)].into_iter()),
        false => own.to_socket_addrs(),
    };
    let listener = addresses.and_then(|addresses| TcpListener::bind(addresses.as_slice()));
    listener.map_err(|cause| error!(IO_ERROR, "could not listen for peers on {own}: {cause}"))
}

pub(super) async fn join(config: &Config, tls: Option<Tls>) -> Result<(Arc<Group>, UnboundedReceiver<Event>)> {
    let options = Options {
        name: config.node_name.clone(),
        peers: config.peers.iter().cloned().collect(),
        is_witness: config.witness,
        data_dir: config.data_dir.clone(),
        credentials: super::peers::credentials(config, tls)?,
        kafka: config.kafka_port.map(|port| KafkaPort { host: config.advertised_host.clone(), port }),
        most_backlog: config.max_backlog as u64,
    };
    Group::start(options, listen(config)?).await
}

/// Waits until the database must be opened. Any other event ends this process, one way or another.
pub(super) async fn next_opening(events: &mut UnboundedReceiver<Event>) -> Result<()> {
    match events.recv().await {
        Some(Event::Open) => Ok(()),
        Some(Event::Stop(reason)) => Err(reason),
        Some(Event::Restart) => {
            tracing::info!("starting again, to open the copy");
            // An upgrade may have replaced its file.
            let program = std::env::current_exe().ok().filter(|own| own.exists()).unwrap_or("/proc/self/exe".into());
            let cause = std::process::Command::new(program).args(std::env::args_os().skip(1)).exec();
            Err(error!(IO_ERROR, "could not start again: {cause}")
                .with_hint("Start the server, and it opens the copy."))
        }
        None => Err(Error::internal("the group's thread has ended")),
    }
}

struct Duties {
    database: Arc<Database>,
    /// Starts what only a primary runs.
    serve: Box<dyn Fn() + Send + Sync>,
}

impl Host for Duties {
    fn promote(&self) -> Result<()> {
        self.database.sequences.forget_all();
        self.database.sequencer.submit(lifecycle::take_over(&self.database, false)?, Durability::Sync)
    }

    fn serve(&self) {
        (self.serve)();
    }

    /// Its clients have chosen it for being the primary, and must choose again.
    fn demote(&self) {
        for backend in self.database.backends.all().iter().filter(|backend| !backend.is_switching.swap(false, Relaxed))
        {
            let reason =
                error!(ADMIN_SHUTDOWN, "terminating connection because this server has ceased to be the primary");
            backend.interrupt.terminate(reason);
        }
        self.database.sequences.forget_all();
    }

    fn free_disk_bytes(&self) -> u64 {
        crate::usage::disk(&self.database.config.data_dir).map_or(u64::MAX, |(_, free)| free)
    }
}

pub(super) async fn attach(
    database: &Arc<Database>,
    group: Arc<Group>,
    serve: impl Fn() + Send + Sync + 'static,
) -> Result<()> {
    if group.is_unsettled() {
        crate::receipts::prepare(database)?;
        // A stream that is being filled afresh cannot be copied.
        let world = database.sequencer.world();
        world
            .catch_up(
                database.engine.unfilled().into_iter().filter(|id| freshet_engine::pause_over(&world, *id).is_none()),
            )
            .await;
        let file = database.config.data_dir.join(GROUP_FILE);
        let advice = format!("Remove {}, mend that without --peers, and begin again with empty peers.", file.display());
        database.sequencer.stand_by();
        database.engine.checkpoint().await.map_err(|error| match error.state {
            SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE => error.with_hint(advice),
            _ => error,
        })?;
        group.settle()?;
    }
    let (sequencer, engine) = (database.sequencer.clone(), database.engine.clone());
    let duties = Box::new(Duties { database: database.clone(), serve: Box::new(serve) });
    tokio::task::spawn_blocking(move || group.attach(sequencer, engine, duties)).await.map_err(Error::internal)?
}

/// Before a server stops. If it is the primary, another takes over at once, and no sequence skips a value.
pub(super) async fn leave(database: &Database, group: &Group) {
    group.retire();
    if database.is_primary() && database.sequences.settle().is_ok() {
        tokio::time::timeout(HANDOVER_TIMEOUT, group.switch(None)).await.ok();
    }
    database.sequencer.stand_by();
}
