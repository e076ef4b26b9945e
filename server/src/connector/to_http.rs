//! A sink to HTTP: at least once, and in order.
//!
//! Before a batch is sent, where it ends is stored as the sink's note. So after a crash the same batch is sent again,
//! with the same `Idempotency-Key`, and the receiver can tell that it is a repeat.

use std::convert::Infallible;
use std::time::Duration;

use bytes::Bytes;
use freshet_catalog::Secret;
use freshet_types::{Context, Error, Offset, Result, SqlState};
use hyper::StatusCode;
use sha2::{Digest, Sha256};

use super::outflow::Outflow;
use super::run::Run;
use crate::link::webhook::Webhook;
use crate::row_json::{RowJson, state};

const DEFAULT_BATCH: u64 = 1000;

/// A batch takes no more changes once it is this long.
const FULL_BYTES: usize = 512 << 10;

const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(300);

pub(super) async fn send(run: &Run, url: &Secret, secret: Option<&Secret>) -> Result<Infallible> {
    let (mut hook, mut outflow) = (Webhook::new(url, secret)?, Outflow::open(run, None).await?);
    let limit = run.options.batch_size.unwrap_or(DEFAULT_BATCH) as usize;
    let mut most = limit;
    loop {
        if !outflow.refresh().await? {
            outflow.store(outflow.cursor.place(), None)?;
            outflow.idle().await;
            continue;
        }
        let start = outflow.cursor.place();
        let planned = outflow.note.map(|end| end as Offset).filter(|end| *end > start.next);
        let changes = gather(&mut outflow, most, planned)?;
        let end = outflow.cursor.place();
        outflow.store(start, Some(end.next as i64))?;
        if changes.is_empty() || deliver(run, &mut hook, &changes).await? {
            most = limit.min(most + most.div_ceil(8));
            run.succeed(changes.len() as u64, outflow.time_before(end.change())?);
        } else {
            most = changes.len() / 2;
            outflow.cursor.move_to(start);
        }
    }
}

/// The next batch, as a JSON object for each change. It ends at `planned`, if that has been stored.
fn gather(outflow: &mut Outflow, most: usize, planned: Option<Offset>) -> Result<Vec<String>> {
    let (mut changes, mut bytes, context) = (Vec::new(), 0, Context::default());
    while changes.len() < most && (planned.is_some() || bytes < FULL_BYTES) {
        let Some(chunk) = outflow.read(most - changes.len(), planned.unwrap_or(Offset::MAX))? else { break };
        let json = RowJson::new(&outflow.sent.fields, &context);
        for (row, offset) in chunk.offsets.values().iter().enumerate() {
            let mut change = format!("{{\"offset\":{offset},\"state\":\"{}\",\"row\":", state(chunk.delta.weight(row)));
            json.object(&chunk.delta.batch, row, &mut change);
            change.push('}');
            bytes += change.len();
            changes.push(change);
        }
    }
    Ok(changes)
}

/// Posts until the changes are taken or skipped. Gives false if fewer should be tried.
async fn deliver(run: &Run, hook: &mut Webhook, changes: &[String]) -> Result<bool> {
    let body = Bytes::from(format!("[{}]", changes.join(",")));
    let generation = run.object.subscription().map_or(0, |own| own.generation);
    let digest = Sha256::new().chain_update(format!("{} {generation}", run.name)).chain_update(&body).finalize();
    let key = hex::encode(&digest[..16]);
    loop {
        let answer = match hook.post(body.clone(), &key).await {
            Ok(answer) if answer.status.is_success() => return Ok(true),
            Ok(answer) => answer,
            Err(error) => {
                run.back_off(error, Duration::ZERO).await;
                continue;
            }
        };
        let is_too_large = answer.status == StatusCode::PAYLOAD_TOO_LARGE;
        let is_refused =
            is_too_large || matches!(answer.status, StatusCode::BAD_REQUEST | StatusCode::UNPROCESSABLE_ENTITY);
        let state = if is_refused { SqlState::DATA_EXCEPTION } else { SqlState::CONNECTION_FAILURE };
        let aside = if answer.status.is_redirection() { ", and no redirect is followed" } else { "" };
        let error = Error::new(state, format!("the endpoint answers {}{aside}", answer.status));
        match changes {
            [only] if is_refused && run.skips() => return run.skip(error, only).map(|()| true),
            [_, _, ..] if is_too_large || (is_refused && run.skips()) => return Ok(false),
            _ => run.back_off(error, answer.retry_after.unwrap_or_default().min(LONGEST_RETRY_AFTER)).await,
        }
    }
}
