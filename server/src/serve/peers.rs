//! How this process proves itself to the servers of its group, and to workers.

use freshet_peer::{Credentials, PeerTls};
use freshet_protocol::Tls;
use freshet_storage::FORMAT_VERSION;
use freshet_types::Result;

use crate::config::Config;

/// Raised whenever processes of two releases would misunderstand each other.
const PROTOCOL_VERSION: u32 = 5;

pub(super) fn credentials(config: &Config, tls: Option<Tls>) -> Result<Credentials> {
    let edition = format!(
        "protocol {PROTOCOL_VERSION} with format {FORMAT_VERSION}, functions {} and time zones {}",
        freshet_functions::RESULTS_VERSION,
        freshet_types::time::zone_data_version()
    );
    let tls = tls.map(|server| crate::link::tls::unverified().map(|client| PeerTls { server, client })).transpose()?;
    Ok(Credentials::new(&config.peer_secret, edition, tls))
}
