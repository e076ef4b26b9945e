//! Copies whole tables, in the snapshot that a replication connection has open.

use std::collections::BTreeSet;

use arrow::array::RecordBatch;
use freshet_catalog::{FollowedTable, PublishedTable};
use freshet_types::Result;

use super::difference::Difference;
use super::pgoutput::copied_cells;
use super::rows::{Rows, describe};
use super::table::Table;
use crate::connector::run::Run;
use crate::link::publication::{qualified, quoted};
use crate::link::slot::{Conversation, Copied};
use crate::session::Session;

/// Makes the `stale` ones of `all` equal to their originals, and gives how many rows it has read.
pub(super) async fn tables(
    run: &Run,
    session: &mut Session,
    upstream: &mut Conversation,
    all: &[FollowedTable],
    stale: &BTreeSet<u32>,
) -> Result<u64> {
    let ids: Vec<_> = stale.iter().map(u32::to_string).collect();
    let estimate = format!(
        "SELECT sum(greatest(reltuples, 0))::int8 FROM pg_class WHERE oid = ANY ('{{{}}}'::oid[])",
        ids.join(",")
    );
    let expected: u64 = upstream.query_row(&estimate).await?.and_then(|[rows]| rows.parse().ok()).unwrap_or(0);
    let (mut read, mut last) = (0, None);
    for followed in all.iter().filter(|table| stale.contains(&table.published.oid)) {
        let mut table = Table::open(run, session, followed, all).await?;
        let mut difference = Difference::new(session.work(), &table)?;
        if !table.target.has_keys_to_check() {
            session.work().transaction.forgo_indexes(followed.relation)?;
        }
        let mut rows = Rows::new(table.fields.clone());
        upstream.start_copy(&statement(&followed.published)).await?;
        let mut is_done = false;
        while !is_done {
            let total = if expected >= read.max(1) { format!(" of about {expected}") } else { String::new() };
            run.show(format!("copying: {read}{total} rows, now from table \"{}\"", table.name()));
            let batch;
            (batch, is_done) = next_batch(run, upstream, &mut rows, table.name()).await?;
            read += batch.num_rows() as u64;
            match &mut difference {
                Some(difference) => difference.add(batch)?,
                None => table.add(run, session.work(), &table.defaults.complete(&batch, &[])?).await?,
            }
        }
        upstream.rows().await?;
        if let Some(difference) = difference {
            difference.apply(run, session.work(), &mut table).await?;
        }
        last = Some(table);
    }
    if let Some(table) = last {
        table.settle(session.work()).await?;
    }
    Ok(read)
}

fn statement(table: &PublishedTable) -> String {
    let columns: Vec<_> = table.columns.iter().map(|column| quoted(&column.name)).collect();
    // A table that inherits is published by itself.
    let only = if table.is_partitioned { "" } else { "ONLY " };
    let filter = table.filter.as_ref().map_or(String::new(), |filter| format!(" WHERE {filter}"));
    format!("COPY (SELECT {} FROM {only}{}{filter}) TO STDOUT", columns.join(", "), qualified(table))
}

/// Also gives whether it is the last.
async fn next_batch(
    run: &Run,
    upstream: &mut Conversation,
    rows: &mut Rows,
    table: &str,
) -> Result<(RecordBatch, bool)> {
    run.backend.interrupt.check()?;
    while !rows.is_full() {
        match upstream.copied()? {
            // Each message is one row.
            Copied::Data(line) => {
                if let Err(error) = rows.push(copied_cells(&line)) {
                    run.skip(error, &describe(table, copied_cells(&line)))?;
                }
            }
            Copied::NothingYet => upstream.receive().await?,
            Copied::Done => return Ok((rows.take()?, true)),
        }
    }
    Ok((rows.take()?, false))
}
