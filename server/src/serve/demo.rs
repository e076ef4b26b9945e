//! `--demo`: the streams of `demo.sql`, and a generator that writes to them in plain SQL, as a client would.

use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use freshet_types::Result;
use tokio::time::MissedTickBehavior;
use tokio_util::sync::CancellationToken;

use crate::config::{Config, LogFormat};
use crate::database::Database;
use freshet_engine::threads;

/// Often enough to look live, and seldom enough to read.
const TICKS_PER_SECOND: u32 = 4;
const QUERY: &str = "SELECT pg_state(xmax), * FROM demo_totals EMIT CHANGES;";

pub(super) async fn start(database: &Arc<Database>, rate: u32, stopping: CancellationToken) -> Result<()> {
    let created = super::run_sql(database, include_str!("demo.sql").into()).await;
    created.map_err(|error| error.with_context("--demo"))?;
    let database = database.clone();
    threads::spawn("demo", move || async move {
        if let Err(error) = generate(&database, rate, &stopping).await
            && !stopping.is_cancelled()
        {
            tracing::warn!(%error, "the demo's generator has stopped until the next start");
        }
    })
}

async fn generate(database: &Arc<Database>, rate: u32, stopping: &CancellationToken) -> Result<()> {
    let mut session = crate::session::local_session(database, "postgres")?;
    let mut ticks = tokio::time::interval(Duration::from_secs(1) / TICKS_PER_SECOND);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    let mut remainder = 0;
    while stopping.run_until_cancelled(ticks.tick()).await.is_some() {
        let rows = (remainder + rate) / TICKS_PER_SECOND;
        remainder = (remainder + rate) % TICKS_PER_SECOND;
        // The amounts swell and ebb every few minutes, to give a chart something to show.
        let insert = format!(
            "INSERT INTO demo_orders (shop, amount)
             SELECT 1 + floor(random() * 4), 5 + random() * (45 + 30 * sin(date_part('epoch', now()) / 30))
             FROM generate_series(1, {rows})"
        );
        session.run(&insert).await?;
    }
    Ok(())
}

pub(super) fn invite(address: SocketAddr, config: &Config) {
    let host = if address.ip().is_unspecified() { Ipv4Addr::LOCALHOST.into() } else { address.ip() };
    let connect = format!("psql -h {host} -p {} -U postgres -d postgres", address.port());
    let scheme = if config.tls.is_some() { "https" } else { "http" };
    let console = config.web_port.map(|port| format!("{scheme}://{}/", SocketAddr::new(host, port)));
    if config.log_format == LogFormat::Json {
        return tracing::info!(connect, console, query = QUERY, "the demo is running");
    }
    let console = console.map_or(String::new(), |url| format!("Watch it in a browser:\n\n    {url}\n\nOr connect "));
    let lead = if console.is_empty() { "In" } else { "in" };
    // The server is of use even if nobody reads its output.
    let _ = writeln!(
        std::io::stdout(),
        "
The demo is running. {console}{lead} another terminal:

    {connect}

Watch the totals change, as - for the old row and + for the new (Ctrl-C ends the query):

    {QUERY}

Or see a window close every five seconds:

    SELECT * FROM demo_sales EMIT CHANGES FROM NOW;
"
    );
}
