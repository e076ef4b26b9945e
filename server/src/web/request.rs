//! What a request holds: its body, and the stream that it names.

use std::sync::Arc;
use std::time::Duration;

use freshet_catalog::Object;
use freshet_planner::catalog::Name;
use freshet_types::{Error, Result, error};
use http_body_util::BodyExt;
use hyper::StatusCode;
use hyper::body::{Body as _, Incoming};
use hyper::header::{CONTENT_ENCODING, CONTENT_TYPE};
use hyper::http::request::Parts;
use percent_encoding::percent_decode_str;
use tokio::time::Instant;

use super::client::{Client, DEFAULT_DATABASE, User};
use super::reply::Refusal;
use crate::database::Database;
use crate::held::Held;
use crate::session::Session;

/// Of a request's body, and of an answer that is not a stream of events.
pub(super) const MOST_BODY_BYTES: usize = 64_000_000;

/// A body may pause for this long, and must keep up this many bytes a second after that much grace.
const BODY_PATIENCE: Duration = Duration::from_secs(10);
const LEAST_RATE: f64 = 10_000.0;

/// The whole body is read before a transaction starts, so that a slow client holds no locks.
pub(super) async fn read_body(database: &Database, head: &Parts, mut body: Incoming) -> Result<Held, Refusal> {
    if head.headers.get(CONTENT_ENCODING).is_some_and(|encoding| encoding != "identity") {
        return Err(Refusal::with(StatusCode::UNSUPPORTED_MEDIA_TYPE, Error::unsupported("a compressed body")));
    }
    let (mut held, started) = (Held::default(), Instant::now());
    loop {
        if (held.as_ref().len() as u64).saturating_add(body.size_hint().lower()) > MOST_BODY_BYTES as u64 {
            let error = error!(PROGRAM_LIMIT_EXCEEDED, "the body is longer than 64 MB")
                .with_hint("Send it in parts, or with COPY.");
            return Err(Refusal::with(StatusCode::PAYLOAD_TOO_LARGE, error));
        }
        let earned = started + Duration::from_secs_f64(held.as_ref().len() as f64 / LEAST_RATE);
        let frame = tokio::time::timeout_at(earned.min(Instant::now()) + BODY_PATIENCE, body.frame()).await;
        match frame.map_err(|_| error!(QUERY_CANCELED, "the body is coming too slowly"))? {
            Some(Ok(frame)) => held.push(database, frame.data_ref().map_or(&[], |data| data))?,
            Some(Err(cause)) => return Err(error!(PROTOCOL_VIOLATION, "could not read the body: {cause}").into()),
            None => return Ok(held),
        }
    }
}

/// Without its parameters, and in lower case.
pub(super) fn media_type(head: &Parts) -> String {
    content_type(head).next().unwrap_or_default().to_ascii_lowercase()
}

pub(super) fn media_parameter<'a>(head: &'a Parts, name: &str) -> Option<&'a str> {
    let mut parameters = content_type(head).filter_map(|part| part.split_once('='));
    parameters.find(|(own, _)| own.eq_ignore_ascii_case(name)).map(|(_, value)| value.trim_matches('"'))
}

fn content_type(head: &Parts) -> impl Iterator<Item = &str> {
    head.headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default().split(';').map(str::trim)
}

/// Reads `[[database.]schema.]name`. A part that holds a dot is in double quotes.
fn parse_name(text: &str) -> Option<Name> {
    let (mut parts, mut is_quoted) = (vec![String::new()], false);
    let mut characters = text.chars().peekable();
    while let Some(character) = characters.next() {
        match character {
            '"' if !is_quoted || characters.next_if_eq(&'"').is_none() => is_quoted = !is_quoted,
            '.' if !is_quoted => parts.push(String::new()),
            _ => parts.last_mut()?.push(character),
        }
    }
    let name = Name { name: parts.pop()?, schema: parts.pop(), database: parts.pop() };
    parts.is_empty().then_some(name)
}

/// A session in the database of the relation that a path names, and that relation.
pub(super) fn find_stream(client: &Client, user: User, encoded: &str) -> Result<(Session, Arc<Object>), Refusal> {
    let missing = |error: Error| match error.state.as_str() {
        "42P01" | "3F000" | "3D000" => Refusal::with(StatusCode::NOT_FOUND, error),
        _ => error.into(),
    };
    let text = percent_decode_str(encoded).decode_utf8_lossy();
    let mut name =
        parse_name(&text).ok_or_else(|| missing(error!(UNDEFINED_TABLE, "a stream's name has at most three parts")))?;
    let session = client.session(user, name.database.take().as_deref().unwrap_or(DEFAULT_DATABASE)).map_err(missing)?;
    let caller = session.caller()?;
    // As in SQL, `Orders` finds what CREATE STREAM Orders has made.
    let folded = Name {
        name: name.name.to_ascii_lowercase(),
        schema: name.schema.as_deref().map(str::to_ascii_lowercase),
        database: None,
    };
    let found = caller
        .catalog
        .resolve(&caller.scope, &name)
        .or_else(|error| caller.catalog.resolve(&caller.scope, &folded).map_err(|_| error));
    Ok((session, found.map_err(missing)?.clone()))
}
