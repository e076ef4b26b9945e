//! From an accepted socket to an authenticated client. Every error here ends the connection.

use std::net::SocketAddr;

use freshet_types::{Error, Result, bail, error};

use crate::Tls;
use crate::backend::Authentication;
use crate::frontend::{Message, Reader, utf8};
use crate::scram::{self, Exchange, Verifier};
use crate::session::{Credential, Database, Startup};
use crate::wire::Wire;

/// A first packet starts with a version, major then minor, or with one of the requests.
const VERSION: i32 = 3 << 16;
const CANCEL_REQUEST: i32 = (1234 << 16) | 5678;
const SSL_REQUEST: i32 = (1234 << 16) | 5679;
const GSS_REQUEST: i32 = (1234 << 16) | 5680;

/// Gives `None` if the client came only to cancel another's statement.
pub(crate) async fn greet(
    wire: &mut Wire,
    database: &impl Database,
    tls: Option<&Tls>,
    peer: SocketAddr,
) -> Result<Option<Startup>> {
    let (mut has_asked_ssl, mut has_asked_gss) = (false, false);
    loop {
        let packet = wire.receive_packet().await?;
        let mut reader = Reader(&packet);
        match reader.i32()? {
            CANCEL_REQUEST => {
                database.cancel(reader.i32()?, reader.i32()?);
                return Ok(None);
            }
            SSL_REQUEST if !has_asked_ssl => {
                has_asked_ssl = true;
                match tls {
                    Some(tls) => wire.start_tls(tls).await?,
                    None => wire.out.answer(b'N'),
                }
            }
            GSS_REQUEST if !has_asked_gss => {
                has_asked_gss = true;
                wire.out.answer(b'N');
            }
            version if version >> 16 == VERSION >> 16 => {
                let (startup, extensions) = read_startup(reader, peer)?;
                if version != VERSION || !extensions.is_empty() {
                    wire.out.negotiate_version(VERSION, &extensions);
                }
                if let Credential::Scram(verifier) = database.credential(&startup.user) {
                    authenticate(wire, &startup.user, verifier.as_deref()).await?;
                }
                wire.out.authentication(Authentication::Ok, &[]);
                return Ok(Some(startup));
            }
            version => {
                let (major, minor) = (version as u32 >> 16, version & 0xffff);
                bail!(
                    FEATURE_NOT_SUPPORTED,
                    "unsupported frontend protocol {major}.{minor}: server supports 3.0 to 3.0"
                )
            }
        }
        wire.flush().await?;
    }
}

/// Also gives the protocol extensions that the client asked for.
fn read_startup(mut reader: Reader<'_>, peer: SocketAddr) -> Result<(Startup, Vec<&str>)> {
    let mut startup = Startup { user: String::new(), database: String::new(), parameters: Vec::new(), peer };
    let mut extensions = Vec::new();
    loop {
        let name = reader.string()?;
        if name.is_empty() {
            break;
        }
        match (name, reader.string()?) {
            ("user", user) => startup.user = user.to_owned(),
            ("database", database) => startup.database = database.to_owned(),
            // They go first, so that a parameter of the same name wins.
            ("options", options) => drop(startup.parameters.splice(..0, unpack_options(options)?)),
            ("replication", "false" | "off" | "no" | "0") => {}
            ("replication", _) => return Err(Error::unsupported("the replication protocol")),
            _ if name.starts_with("_pq_.") => extensions.push(name),
            (_, value) => startup.parameters.push((name.to_owned(), value.to_owned())),
        }
    }
    reader.end()?;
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

async fn authenticate(wire: &mut Wire, user: &str, verifier: Option<&str>) -> Result<()> {
    let verifier = verifier.and_then(Verifier::parse).unwrap_or_else(|| Verifier::made_up(user));
    wire.out.authentication(Authentication::Sasl, format!("{}\0\0", scram::MECHANISM).as_bytes());

    let first = sasl_response(wire).await?;
    let mut reader = first.reader();
    if reader.string()? != scram::MECHANISM {
        bail!(PROTOCOL_VIOLATION, "client selected an invalid SASL authentication mechanism");
    }
    let exchange = Exchange::start(verifier, utf8(reader.value()?.unwrap_or_default())?, &scram::random_nonce())?;
    reader.end()?;
    wire.out.authentication(Authentication::SaslContinue, exchange.challenge().as_bytes());

    let Some(proof) = exchange.finish(utf8(&sasl_response(wire).await?.body)?)? else {
        bail!(INVALID_PASSWORD, "password authentication failed for user \"{user}\"");
    };
    wire.out.authentication(Authentication::SaslFinal, proof.as_bytes());
    Ok(())
}

async fn sasl_response(wire: &mut Wire) -> Result<Message> {
    let message = wire.receive().await?;
    if message.tag != b'p' {
        bail!(PROTOCOL_VIOLATION, "expected SASL response, got message type {}", message.tag);
    }
    Ok(message)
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
