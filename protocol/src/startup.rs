//! From an accepted socket to an authenticated client. Every error here ends the connection.

use bytes::{Buf, BytesMut};
use freshet_types::{Error, Result, bail, error};
use pgwire::messages::cancel::CancelRequest;
use pgwire::messages::response::{GssEncResponse, SslResponse};
use pgwire::messages::startup::{
    self as messages, Authentication, GssEncRequest, NegotiateProtocolVersion, SASLInitialResponse, SASLResponse,
    SslRequest,
};

use crate::Tls;
use crate::frontend::{decode, utf8};
use crate::scram::{self, Exchange, Verifier};
use crate::session::{Credential, Database, Peer, Startup};
use crate::wire::Wire;

/// The major version in the high half, and the minor in the low.
const VERSION: i32 = messages::Startup::PROTOCOL_VERSION_3_0;

/// Gives `None` if the client came only to cancel another's statement.
pub(crate) async fn greet(
    wire: &mut Wire,
    database: &impl Database,
    tls: Option<&Tls>,
    peer: Peer,
) -> Result<Option<Startup>> {
    let (mut has_asked_ssl, mut has_asked_gss, mut binding) = (false, false, None);
    loop {
        let mut packet = wire.receive_packet().await?;
        if CancelRequest::is_cancel_request_packet(&packet) {
            let request: CancelRequest = decode(packet.split_off(4))?;
            if let Some(secret) = request.secret_key.as_i32() {
                database.cancel(request.pid, secret);
            }
            return Ok(None);
        } else if SslRequest::is_ssl_request_packet(&packet) && !has_asked_ssl {
            has_asked_ssl = true;
            match tls.map(Tls::identity) {
                Some(identity) => {
                    wire.start_tls(&identity.acceptor).await?;
                    binding = identity.binding;
                }
                None => wire.out.send(SslResponse::Refuse),
            }
        } else if GssEncRequest::is_gss_enc_request_packet(&packet) && !has_asked_gss {
            has_asked_gss = true;
            wire.out.send(GssEncResponse::Refuse);
        } else {
            let body = packet.split_off(4);
            let version = (&body[..]).get_i32();
            if version >> 16 != VERSION >> 16 {
                let (major, minor) = (version as u32 >> 16, version & 0xffff);
                bail!(
                    FEATURE_NOT_SUPPORTED,
                    "unsupported frontend protocol {major}.{minor}: server supports 3.0 to 3.0"
                );
            }
            if tls.is_some_and(|tls| tls.is_required) && !has_asked_ssl {
                return Err(error!(INVALID_AUTHORIZATION, "this server takes only encrypted connections")
                    .with_hint("Connect with sslmode=require, or start the server with --allow-plaintext."));
            }
            let (startup, extensions) = read_startup(&decode(body)?, peer)?;
            if version != VERSION || !extensions.is_empty() {
                wire.out.send(NegotiateProtocolVersion::new(VERSION, extensions));
            }
            if let Credential::Scram(verifier) = database.credential(&startup.user) {
                authenticate(wire, &startup.user, verifier.as_deref(), binding.as_deref()).await?;
            }
            wire.out.send(Authentication::Ok);
            return Ok(Some(startup));
        }
        wire.flush().await?;
    }
}

/// Also gives the protocol extensions that the client asked for.
fn read_startup(message: &messages::Startup, peer: Peer) -> Result<(Startup, Vec<String>)> {
    let mut startup = Startup { user: String::new(), database: String::new(), parameters: Vec::new(), peer };
    let mut extensions = Vec::new();
    for (name, value) in &message.parameters {
        match (name.as_str(), value.as_str()) {
            ("user", user) => startup.user = user.to_owned(),
            ("database", database) => startup.database = database.to_owned(),
            // They go first, so that a parameter of the same name wins.
            ("options", options) => drop(startup.parameters.splice(..0, unpack_options(options)?)),
            ("replication", "false" | "off" | "no" | "0") => {}
            ("replication", _) => return Err(Error::unsupported("the replication protocol")),
            _ if name.starts_with("_pq_.") => extensions.push(name.clone()),
            (_, value) => startup.parameters.push((name.to_owned(), value.to_owned())),
        }
    }
    if startup.user.is_empty() {
        bail!(INVALID_AUTHORIZATION, "no PostgreSQL user name specified in startup packet");
    }
    if startup.database.is_empty() {
        startup.database.clone_from(&startup.user);
    }
    Ok((startup, extensions))
}

/// Reads `-c name=value --name=value`, in which a backslash protects a space.
fn unpack_options(options: &str) -> Result<Vec<(String, String)>> {
    let mut words = Vec::new();
    let mut word = String::new();
    let mut characters = options.chars();
    while let Some(character) = characters.next() {
        match character {
            '\\' => word.extend(characters.next()),
            _ if character.is_ascii_whitespace() => words.push(std::mem::take(&mut word)),
            _ => word.push(character),
        }
    }
    words.push(word);

    let mut settings = Vec::new();
    let mut words = words.iter().map(String::as_str).filter(|word| !word.is_empty());
    while let Some(word) = words.next() {
        let setting = if word == "-c" { words.next() } else { word.strip_prefix("--").or(word.strip_prefix("-c")) };
        let Some((name, value)) = setting.and_then(|setting| setting.split_once('=')) else {
            let error = error!(SYNTAX_ERROR, "invalid command-line argument for server process: {word}");
            return Err(error.with_hint("Write each option as -c name=value."));
        };
        settings.push((name.replace('-', "_"), value.to_owned()));
    }
    Ok(settings)
}

async fn authenticate(wire: &mut Wire, user: &str, verifier: Option<&str>, binding: Option<&[u8]>) -> Result<()> {
    let verifier = verifier.and_then(Verifier::parse).unwrap_or_else(|| Verifier::made_up(user));
    let offered = binding.map(|_| scram::BOUND_MECHANISM).into_iter().chain([scram::MECHANISM]);
    wire.out.send(Authentication::SASL(offered.map(str::to_owned).collect()));

    let first: SASLInitialResponse = decode(sasl_response(wire).await?)?;
    let message = first.data.unwrap_or_default();
    let exchange = Exchange::start(verifier, &first.auth_method, binding, utf8(&message)?, &scram::random_nonce())?;
    wire.out.send(Authentication::SASLContinue(exchange.challenge().into()));

    let last: SASLResponse = decode(sasl_response(wire).await?)?;
    let Some(proof) = exchange.finish(utf8(&last.data)?)? else {
        bail!(INVALID_PASSWORD, "password authentication failed for user \"{user}\"");
    };
    wire.out.send(Authentication::SASLFinal(proof.into()));
    Ok(())
}

async fn sasl_response(wire: &mut Wire) -> Result<BytesMut> {
    let message = wire.receive().await?;
    if message.tag != b'p' {
        bail!(PROTOCOL_VIOLATION, "expected SASL response, got message type {}", message.tag);
    }
    Ok(message.body)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_are_unpacked() {
        let settings = unpack_options(r" -c a=1  -cb=x\ y --lock-timeout=2").unwrap();
        let expected = [("a", "1"), ("b", "x y"), ("lock_timeout", "2")];
        assert_eq!(settings, expected.map(|(name, value)| (name.to_owned(), value.to_owned())));
        assert!(unpack_options("-c").is_err());
    }
}
