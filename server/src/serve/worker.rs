//! The life of a `freshet worker`.

use std::sync::Arc;

use freshet_cluster::{Worker, WorkerOptions};
use freshet_protocol::Tls;
use freshet_storage::Scratch;
use freshet_types::{Result, error};
use tokio::signal::unix::{SignalKind, signal};

use super::http::{self, Watched};
use super::listener::Listener;
use super::{cannot_start, peers, process, reload_on, stop_signal};
use crate::config::Config;
use crate::usage;

/// Each stream has one from the server, and one from each other worker.
const MOST_CONNECTIONS: usize = 50_000;

/// Works for servers at `address`, until SIGTERM or SIGINT.
pub fn run(config: &Config, address: &str) -> Result<()> {
    process::prepare();
    process::start_logging(config);
    crate::system::register_functions();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(cannot_start)?;
    let served = runtime.block_on(async {
        let found = tokio::net::lookup_host(address).await.ok().and_then(|mut all| all.next());
        let own = found
            .ok_or_else(|| error!(INVALID_PARAMETER_VALUE, "--listen needs a host and a port, not \"{address}\""))?;
        let (listener, stop_signal) = (Listener::bind(own.ip(), own.port(), "--listen")?, stop_signal()?);
        let http = config.http_port.map(|port| Listener::bind(own.ip(), port, "--http-port")).transpose()?;
        let tls = config.tls.as_ref().map(|(cert, key)| Tls::load(cert, key, true)).transpose()?;
        tokio::spawn(reload_on(signal(SignalKind::hangup()).map_err(cannot_start)?, tls.clone()));
        process::make_data_dir(&config.data_dir)?;
        // It caches no rows and runs no pull query, so state has the shares of those too.
        let scratch = Scratch::open(&config.data_dir, config.memory_limit / 2, config.memory_limit / 4)?;
        let credentials = peers::credentials(config, tls)?;
        let worker = Worker::new(WorkerOptions { credentials, scratch, cpu_time: usage::cpu_time });
        if let Some(http) = http {
            tokio::spawn(http::serve(http, Arc::new(Watched { worker: Some(worker.clone()), ..Watched::default() })));
        }
        tracing::info!(version = env!("CARGO_PKG_VERSION"), address = %listener.address, "ready to work");
        let admit = |socket, permit| {
            let serving = worker.clone().serve(socket);
            tokio::spawn(async move { (serving.await, drop(permit)) });
        };
        tokio::select! {
            () = listener.accept(MOST_CONNECTIONS, admit) => {}
            signal = stop_signal => tracing::info!(signal, "shutting down"),
        }
        Ok(())
    });
    // Its sessions go on using the runtime until the process ends.
    std::mem::forget(runtime);
    served
}
