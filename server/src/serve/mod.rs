//! The life of the process: take the ports, open the data, run the start-up SQL, serve until a signal, shut down.
//!
//! Whatever can be refused cheaply is refused before the data directory is touched, and no client is admitted until the
//! start-up SQL has run.

mod clients;
mod corrections;
mod demo;
mod group;
mod housekeeping;
mod http;
mod init;
mod lifecycle;
mod listener;
mod metrics;
mod peers;
mod process;
pub mod worker;

use std::sync::Arc;

use freshet_cluster::Clusters;
use freshet_protocol::Tls;
use freshet_types::{Error, Result, error};
use futures::future::OptionFuture;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use self::http::Watched;
use self::listener::Listener;
use crate::broker::Broker;
use crate::config::Config;
use crate::database::Database;
use crate::web::Site;
use freshet_engine::threads;

/// Runs a server until SIGTERM or SIGINT.
pub fn run(config: Config) -> Result<()> {
    process::prepare();
    process::start_logging(&config);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(cannot_start)?;

    let (sql, http, web, kafka, stop_signal, hang_up) = {
        let _inside = runtime.enter();
        let http = config.http_port.map(|port| Listener::bind(config.host, port, "--http-port"));
        let web = config.web_port.map(|port| Listener::bind(config.host, port, "--web-port"));
        let kafka = config.kafka_port.map(|port| Listener::bind(config.host, port, "--kafka-port"));
        let hang_up = signal(SignalKind::hangup()).map_err(cannot_start)?;
        (
            Listener::bind(config.host, config.port, "--port")?,
            http.transpose()?,
            web.transpose()?,
            kafka.transpose()?,
            stop_signal()?,
            hang_up,
        )
    };
    let tls = config.tls.as_ref().map(|(cert, key)| Tls::load(cert, key, config.forbids_plaintext())).transpose()?;
    runtime.spawn(reload_on(hang_up, tls.clone()));
    // A directory that is in use may hold a password.
    crate::password::check(&config, config.data_dir.join("FORMAT").exists())?;
    let scripts = init::find_scripts(&config.init)?;
    process::make_data_dir(&config.data_dir)?;
    let (mut http, mut stop_signal) = (http, std::pin::pin!(stop_signal));
    let mut watch = |watched: &Arc<Watched>| {
        if let Some(http) = http.take() {
            tracing::info!(address = %http.address, "serving /health and /metrics");
            runtime.spawn(http::serve(http, watched.clone()));
        }
    };
    let (group, mut events) = match config.peers.is_empty() {
        true => group::check_is_no_member(&config).map(|()| (None, None))?,
        false => Some(runtime.block_on(group::join(&config, tls.clone()))?).unzip(),
    };
    let watched = Arc::new(Watched { group: group.clone(), ..Watched::default() });
    let credentials = (!config.peer_secret.is_empty()).then(|| peers::credentials(&config, tls.clone()));
    let clusters = Clusters::new(credentials.transpose()?);
    let database = match (&group, &mut events) {
        (Some(group), Some(events)) => {
            watch(&watched);
            let open = async {
                group::next_opening(events).await?;
                let (config, group) = (config.clone(), Some(group.clone()));
                let (opened, database) = oneshot::channel();
                threads::spawn_blocking("start-up", move || _ = opened.send(lifecycle::open(config, group, clusters)))?;
                database.await.map_err(Error::internal)?
            };
            let opened = runtime.block_on(async {
                tokio::select! {
                    database = open => Some(database),
                    () = clients::refuse(&sql, group, tls.clone()) => None,
                    _ = &mut stop_signal => None,
                }
            });
            let Some(database) = opened else { return Ok(()) };
            database?
        }
        _ => lifecycle::open(config.clone(), None, clusters)?,
    };

    let stopping = CancellationToken::new();
    let serving = async {
        if database.is_primary() {
            corrections::start(&database).await?;
            init::run_once(&database, scripts).await?;
        }
        let demo = {
            let (database, rate, stopping) =
                (database.clone(), config.demo.then_some(config.demo_rate), stopping.clone());
            move || start_demo(database.clone(), rate, stopping.clone())
        };
        match &group {
            None => demo().await?,
            Some(group) => {
                let runtime = tokio::runtime::Handle::current();
                group::attach(&database, group.clone(), move || drop(runtime.spawn(demo()))).await?;
            }
        }
        watched.database.get_or_init(|| database.clone());
        watch(&watched);
        if let Some(web) = web {
            tracing::info!(address = %web.address, "serving the console and the HTTP API");
            let site = Site::open(database.clone(), tls.clone())?;
            tokio::spawn(clients::serve_others(web, database.clone(), move |socket| site.clone().serve(socket)));
        }
        if let Some(kafka) = kafka {
            tracing::info!(address = %kafka.address, "serving Kafka clients");
            let broker = Broker::open(database.clone(), tls.clone())?;
            tokio::spawn(clients::serve_others(kafka, database.clone(), move |socket| broker.clone().serve(socket)));
        }
        announce(&database, &sql);
        clients::serve(sql, &database, tls).await;
        Ok(())
    };
    let served: Result<()> = runtime.block_on(async {
        tokio::select! {
            served = serving => served,
            Some(ended) = OptionFuture::from(events.as_mut().map(group::next_opening)) => ended,
            signal = stop_signal => {
                tracing::info!(signal, "shutting down");
                Ok(())
            }
        }
    });

    if let Some(group) = &group {
        runtime.block_on(group::leave(&database, group));
    }
    // This closes the ports, so that new clients are refused at once instead of waiting through the checkpoint.
    runtime.shutdown_background();
    stopping.cancel();
    served.and(lifecycle::shut_down(&database)).inspect(|()| tracing::info!("stopped"))
}

async fn start_demo(database: Arc<Database>, rate: Option<u32>, stopping: CancellationToken) -> Result<()> {
    let Some(rate) = rate else { return Ok(()) };
    demo::start(&database, rate, stopping).await
}

/// The handlers are in place when this returns, so a signal that comes during recovery waits for it to end.
fn stop_signal() -> Result<impl Future<Output = &'static str>> {
    let mut terminate = signal(SignalKind::terminate()).map_err(cannot_start)?;
    let mut interrupt = signal(SignalKind::interrupt()).map_err(cannot_start)?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => "SIGTERM",
            _ = interrupt.recv() => "SIGINT",
        }
    })
}

async fn reload_on(mut hang_up: Signal, tls: Option<Tls>) {
    while hang_up.recv().await.is_some() {
        match tls.as_ref().map(Tls::reload) {
            Some(Ok(())) => tracing::info!("reloaded the certificate"),
            Some(Err(error)) => tracing::error!(%error, "kept the certificate that was loaded before"),
            None => tracing::info!("SIGHUP: there is no certificate to reload"),
        }
    }
}

fn announce(database: &Database, sql: &Listener) {
    let config = &database.config;
    tracing::info!(
        version = env!("CARGO_PKG_VERSION"),
        address = %sql.address,
        data_dir = %config.data_dir.display(),
        memory_limit_mb = config.memory_limit >> 20,
        tls = config.tls.is_some(),
        "ready to accept connections"
    );
    if !database.requires_password() && !config.is_loopback() {
        tracing::warn!("--auth trust: anyone who can reach this port is a superuser");
    }
    if config.demo {
        demo::invite(sql.address, config);
    }
}

/// Runs statements in the database `postgres`, on a thread such as a client would get.
async fn run_sql(database: &Arc<Database>, sql: Arc<str>) -> Result<()> {
    let (sender, outcome) = oneshot::channel();
    let database = database.clone();
    threads::spawn("start-up", move || async move {
        let ran = async { crate::session::local_session(&database, "postgres")?.run(&sql).await };
        // Nobody waits if a signal has come meanwhile.
        let _ = sender.send(ran.await);
    })?;
    outcome.await.map_err(|_| Error::internal("a start-up statement panicked"))?
}

fn cannot_start(cause: std::io::Error) -> Error {
    error!(IO_ERROR, "could not start: {cause}")
}
