//! `POST /v1/streams/NAME`: a body of rows, stored by a COPY.

use freshet_catalog::{Object, Privilege};
use freshet_formats::{CopyReader, named_columns};
use freshet_protocol::Session as _;
use freshet_types::copy::CopyHeader;
use freshet_types::text::quote_literal;
use freshet_types::{Error, Result, Value, error};
use hyper::StatusCode;
use hyper::body::Incoming;
use hyper::http::request::Parts;
use sha2::{Digest, Sha256};

use super::client::Client;
use super::reply::{self, Refusal, Reply};
use super::request::{find_stream, media_parameter, media_type, read_body};
use crate::receipts::ReceiptKey;
use crate::session::Session;

/// The options of COPY that a query string may give.
const OPTIONS: &[&str] = &["delimiter", "header", "null", "quote", "escape", "encoding", "on_error", "on_conflict"];

/// The settings by which it may have dates and times read.
const SETTINGS: &[&str] = &["datestyle", "timezone"];

const MOST_KEY_BYTES: usize = 255;

/// Small enough to stay in cache.
const PIECE_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    Json,
    JsonLines,
    Csv,
}

/// The form of the body, and the options of a COPY that reads it. The session is given the request's settings.
fn layout(head: &Parts, session: &Session) -> Result<(Form, String), Refusal> {
    let mut options = std::collections::BTreeMap::new();
    let form = match media_type(head).as_str() {
        "application/json" => Form::Json,
        "application/x-ndjson"
        | "application/ndjson"
        | "application/jsonl"
        | "application/x-jsonl"
        | "application/jsonlines"
        | "application/x-jsonlines"
        | "application/json-lines" => Form::JsonLines,
        "text/csv" | "application/csv" => Form::Csv,
        "text/tab-separated-values" => {
            options.insert("delimiter", "\t".to_owned());
            Form::Csv
        }
        _ => {
            let error = error!(FEATURE_NOT_SUPPORTED, "the Content-Type does not name a form that rows can have")
                .with_hint("Use application/json, application/x-ndjson or text/csv.");
            return Err(Refusal::with(StatusCode::UNSUPPORTED_MEDIA_TYPE, error));
        }
    };
    options.insert("format", if form == Form::Csv { "csv" } else { "jsonl" }.to_owned());
    if form == Form::Csv {
        options.insert("header", (media_parameter(head, "header") != Some("absent")).to_string());
    }
    options.extend(
        media_parameter(head, "charset")
            .filter(|name| !name.eq_ignore_ascii_case("us-ascii"))
            .map(|name| ("encoding", name.to_owned())),
    );
    for (name, value) in url::form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes()) {
        if SETTINGS.iter().any(|known| known.eq_ignore_ascii_case(&name)) {
            session
                .caller()?
                .backend
                .variables
                .lock()
                .change(false, |profile| profile.settings.set(&name, Some(&value)))?;
            continue;
        }
        let known = OPTIONS.iter().find(|known| known.eq_ignore_ascii_case(&name));
        options.insert(
            known.ok_or_else(|| freshet_planner::command::unknown_option(&name, &[OPTIONS, SETTINGS]))?,
            value.into_owned(),
        );
    }
    if options.values().any(|value| value.contains('\0')) {
        return Err(error!(CHARACTER_NOT_IN_REPERTOIRE, "an option holds a zero byte").into());
    }
    let options: Vec<_> = options.iter().map(|(name, value)| format!("{name} {}", quote_literal(value))).collect();
    Ok((form, options.join(", ")))
}

pub(super) async fn post(
    client: &Client,
    name: &str,
    head: &Parts,
    body: Incoming,
    reply: &mut Reply,
) -> Result<(), Refusal> {
    let (mut session, stream) = find_stream(client, client.log_in(&head.headers)?, name)?;
    let user = session.caller().and_then(|caller| {
        caller.catalog.check_privilege(caller.scope.role, stream.id, Privilege::Insert).map(|()| caller.scope.role)
    })?;
    let ((form, options), key) = (layout(head, &session)?, head.headers.get("idempotency-key"));
    if key.is_some_and(|key| !(1..=MOST_KEY_BYTES).contains(&key.len())) {
        return Err(
            error!(INVALID_PARAMETER_VALUE, "an Idempotency-Key must have from 1 to {MOST_KEY_BYTES} bytes").into()
        );
    }
    let body = read_body(&client.database, head, body).await?;
    session.set_busy(true);
    let key = key.map(|key| {
        (ReceiptKey::new("http", user, stream.id, key.as_bytes()), Value::Bytes(Sha256::digest(&body).to_vec()))
    });
    let seen = match &key {
        Some((key, digest)) => {
            key.claim(session.work()).await?.map(|receipt| (receipt.digest == *digest, receipt.rows))
        }
        None => None,
    };
    let rows = match seen {
        Some((true, rows)) => rows,
        Some((false, _)) => {
            let error = error!(INVALID_PARAMETER_VALUE, "this Idempotency-Key has been used with another body");
            return Err(Refusal::with(StatusCode::UNPROCESSABLE_ENTITY, error));
        }
        None => {
            let rows = copy(&mut session, &stream, form, &options, body.as_ref()).await.map_err(in_web_terms)?;
            key.map_or(Ok(()), |(key, digest)| key.store(session.work(), digest, rows))?;
            rows
        }
    };
    session.finish().await?;
    let mut response = reply::json(format!("{{\"rows\":{rows}}}").into());
    reply::add_notices(&mut response, &session.notices().take());
    if seen.is_some() {
        reply::add_header(&mut response, "idempotent-replayed", "true");
    }
    reply.send(response);
    Ok(())
}

/// COPY's hints name its options.
fn in_web_terms(mut error: Error) -> Error {
    let names_option = |hint: &&mut String| {
        hint.contains("DateStyle") || OPTIONS.iter().any(|option| hint.contains(&option.to_ascii_uppercase()))
    };
    if let Some(hint) = error.hint.as_mut().filter(names_option) {
        hint.push_str(" Over HTTP these go in the query string, as in ?delimiter=%09&encoding=WIN1252&datestyle=DMY.");
    } else if let Some(hint) = error.hint.as_mut().filter(|hint| hint.contains("on each line")) {
        hint.push_str(" Other JSON has the Content-Type application/json.");
    }
    error
}

async fn copy(session: &mut Session, stream: &Object, form: Form, written: &str, body: &[u8]) -> Result<u64> {
    let (mut fields, mut options) = session.start_copy(stream, &[], written).await?;
    if options.header == CopyHeader::Present {
        let all = fields.clone();
        let named: Vec<_> = named_columns(body, &stream.name, all.clone(), &options)?
            .into_iter()
            .map(|at| all[at].name.as_str())
            .collect();
        fields = session.start_copy(stream, &named, written).await?.0;
        options.has_column_list = false;
    }
    options.has_end_marker = false;
    let read = if form == Form::Json { CopyReader::of_json_document } else { CopyReader::new };
    let mut reader = read(stream.name.clone(), fields, options, session.context(), session.notices())?;
    for piece in body.chunks(PIECE_BYTES).map(Some).chain([None]) {
        session.interrupt().check()?;
        match piece {
            Some(piece) => reader.push(piece)?,
            None => reader.finish()?,
        }
        while let Some(rows) = reader.next_batch() {
            session.copy_rows(rows).await?;
        }
    }
    session.copy_done().await
}
