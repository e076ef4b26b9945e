//! `POST /v1/sql`: statements in one transaction, and the last one's rows.

use std::fmt::Write;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use freshet_formats::from_json;
use freshet_protocol::{Flow, Response, Rows, Session as _, TransactionStatus};
use freshet_types::{Error, Field, Result, Value, bail, error};
use hyper::body::Incoming;
use hyper::http::request::Parts;
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;

use super::client::{Client, DEFAULT_DATABASE};
use super::reply::{self, HEARTBEAT, Refusal, Reply, named_event, write_data};
use super::request::{MOST_BODY_BYTES, read_body};
use crate::held::Held;
use crate::row_json::RowJson;
use crate::session::Session;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Query<'a> {
    query: String,
    #[serde(borrow, default)]
    params: Option<Vec<&'a RawValue>>,
    database: Option<String>,
}

fn parse(body: &[u8]) -> Result<Query<'_>> {
    let invalid = |cause: &dyn std::fmt::Display| {
        error!(INVALID_TEXT_REPRESENTATION, "invalid body: {cause}")
            .with_hint(r#"Send {"query": "SELECT $1::int", "params": [1]}."#)
    };
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    let query: Query = serde_json::from_slice(body).map_err(|cause| invalid(&cause))?;
    if body.trim_ascii_start().starts_with(b"[") {
        return Err(invalid(&"it is not an object"));
    }
    if query.query.contains('\0') {
        bail!(CHARACTER_NOT_IN_REPERTOIRE, "the query holds a zero byte");
    }
    Ok(query)
}

pub(super) async fn run(client: &Client, head: &Parts, body: Incoming, reply: &mut Reply) -> Result<(), Refusal> {
    let user = client.log_in(&head.headers)?;
    let body = read_body(&client.database, head, body).await?;
    let Query { query, params, database } = parse(body.as_ref())?;
    let mut session = client.session(user, database.as_deref().unwrap_or(DEFAULT_DATABASE))?;
    session.caller()?.backend.always_shows_state.store(true, Relaxed);
    let (mut statements, params) = (session.parse(&query)?.peekable(), params.unwrap_or_default());
    let (mut answer, mut is_first) = (None, true);
    while let Some(statement) = statements.next() {
        let (statement, is_last) = (statement?, statements.peek().is_none());
        let is_alone = std::mem::take(&mut is_first) && is_last;
        let (prepared, description) = session.prepare(statement, &[])?;
        let (given, wanted) = (params.len(), description.parameters.len());
        if given < wanted || (is_alone && given != wanted) {
            return Err(
                error!(PROTOCOL_VIOLATION, "the request has {given} params, but the statement takes {wanted}").into()
            );
        }
        session.set_busy(true);
        let context = session.context();
        let values = description.parameters.iter().zip(&params).map(|(ty, json)| from_json(*ty, json.get(), &context));
        let response = session.execute(&Rc::new(prepared), values.collect::<Result<_>>()?, is_alone).await?;
        drop(context);
        answer = Some(match response {
            Response::Done(tag) => (tag, None),
            Response::Rows(rows) if rows.flow == Flow::Pull => {
                table(&session, rows).await.map(|(tag, held)| (tag, Some(held)))?
            }
            Response::Rows(rows) if is_last => {
                // What came before it must not wait for an end that may never come.
                finish(&mut session).await?;
                return Ok(events(&session, rows, reply).await?);
            }
            Response::Rows(_) => return Err(Error::unsupported("a statement after a push query").into()),
            _ => {
                return Err(Error::unsupported("COPY or a cursor over HTTP")
                    .with_hint("POST rows to /v1/streams/NAME.")
                    .into());
            }
        });
    }
    finish(&mut session).await?;
    let (tag, rows) = answer.unwrap_or_default();
    let mut response = reply::json(rows.map_or(Bytes::from_static(br#"{"columns":[],"rows":[]}"#), Bytes::from_owner));
    reply::add_header(&mut response, "freshet-command", &tag);
    reply::add_notices(&mut response, &session.notices().take());
    reply.send(response);
    Ok(())
}

async fn finish(session: &mut Session) -> Result<()> {
    if session.status() != TransactionStatus::Idle {
        return Err(error!(ACTIVE_SQL_TRANSACTION, "the request ends inside a transaction, which is rolled back")
            .with_hint("Each request is one transaction. Send all its statements together."));
    }
    session.finish().await
}

/// The command tag, and the whole answer. It is sent only after the commit, so that its status can tell of any failure.
async fn table(session: &Session, mut rows: Rows) -> Result<(String, Held)> {
    let (context, interrupt, database) = (session.context(), session.interrupt(), session.caller()?.database.clone());
    let columns: Vec<_> =
        rows.fields.iter().map(|field| json!({"name": field.name, "type": field.ty.ty.to_string()})).collect();
    let (mut held, mut text, mut count) =
        (Held::default(), format!("{{\"columns\":{},\"rows\":[", json!(columns)), 0u64);
    let json = RowJson::new(&rows.fields, &context);
    loop {
        let next =
            tokio::select! { biased; reason = interrupt.raised() => Err(reason), next = rows.source.next() => next };
        let Some(batch) = next? else { break };
        for row in 0..batch.num_rows() {
            text.extend((count > 0).then_some(','));
            json.array(&batch, row, &mut text);
            count += 1;
            held.push(&database, text.as_bytes())?;
            text.clear();
            if held.as_ref().len() > MOST_BODY_BYTES {
                return Err(error!(PROGRAM_LIMIT_EXCEEDED, "the answer is longer than 64 MB")
                    .with_hint("Ask for it in pages, or use a SQL client."));
            }
        }
    }
    held.push(&database, (text + "]}").as_bytes())?;
    Ok((format!("{} {count}", rows.tag), held))
}

async fn events(session: &Session, mut rows: Rows, reply: &mut Reply) -> Result<()> {
    // A subscription's rows start with their offset, and a push query's with their state.
    let is_subscription = rows.fields.first().is_some_and(|field| field.name != "pg_state");
    let state = usize::from(is_subscription);
    let (fields, interrupt): (Vec<Field>, _) = (rows.fields[state + 1..].to_vec(), session.interrupt());
    if let Some(twice) =
        fields.iter().enumerate().find(|(at, field)| fields[..*at].iter().any(|other| other.name == field.name))
    {
        return Err(error!(DUPLICATE_COLUMN, "column \"{}\" specified more than once", twice.1.name)
            .with_hint("An event's row is a JSON object. Give the columns different names, with AS."));
    }
    let mut text = String::new();
    loop {
        for notice in session.notices().take() {
            text += &named_event("notice", &reply::report(&notice.report));
        }
        reply.events(std::mem::take(&mut text), &interrupt).await?;
        let next = tokio::select! {
            biased;
            reason = interrupt.raised() => return Err(reason),
            next = tokio::time::timeout(HEARTBEAT, rows.source.next()) => next,
        };
        let Ok(next) = next else { continue };
        let Some(batch) = next? else { return reply.events("event: end\ndata: {}\n\n".to_owned(), &interrupt).await };
        if batch.num_rows() == 0 {
            continue;
        }
        let (own, context) = (batch.project(&Vec::from_iter(state + 1..batch.num_columns()))?, session.context());
        let json = RowJson::new(&fields, &context);
        for row in 0..batch.num_rows() {
            if let Some(offset) = Value::at(batch.column(0), row).as_int() {
                writeln!(text, "id: {offset}").map_err(Error::internal)?;
            }
            let is_added = Value::at(batch.column(state), row) == Value::from("+");
            write_data(&mut text, |out| json.change(if is_added { 1 } else { -1 }, &own, row, out));
        }
    }
}
