//! Follows a PostgreSQL's publications by logical replication.
//!
//! **The invariant:** at every commit here, each copy equals its original as of one position in the upstream's WAL, and
//! that position commits with it. The slot is told only of positions that have.
//!
//! The `stream` of changes keeps that true for as long as it tells the whole story. It does not when the slot
//! has been lost or moved, or after DDL that changes rows or membership without a message. So the upstream's catalog is
//! compared with what it was at the copy, each second and whenever a table is announced anew. A table that differs is
//! *stale*: `copy` reads it again in the snapshot of a new slot, the stream brings the other tables up to that slot's
//! position, and all that commits as one.
//!
//! The counters are the position, and the upstream's system identifier and timeline.

mod changes;
mod copy;
mod difference;
mod origin;
mod pgoutput;
mod rows;
mod stream;
mod table;

use std::collections::BTreeSet;
use std::convert::Infallible;

use freshet_catalog::{Subscription, Upstream};
use freshet_protocol::Session as _;
use freshet_types::{Error, Result, error};

use self::origin::{Origin, is_unchanged};
use self::stream::{Ending, Stream};
use super::run::Run;
use crate::link::publication::{check_tables, qualified};
use crate::link::slot::{Lsn, Sender, Slot};
use crate::session::Session;

pub(super) async fn follow(run: &Run) -> Result<Infallible> {
    let mut stale = BTreeSet::new();
    loop {
        let object = run.current()?;
        let upstream =
            object.subscription().and_then(Subscription::upstream).ok_or_else(|| Error::internal("no upstream"))?;
        let mut origin = Origin::open(upstream).await?;
        let mut sender = origin.sender().await?;
        let position = resumable(run, &mut origin, &sender).await?;
        let mut session = Session::unlisted(&run.database, run.backend.clone())?;
        let survey = origin.survey(&upstream.tables).await?;
        stale = match position.filter(|_| stale.is_empty() && !survey.is_stale) {
            Some(position) => {
                sender.start(&Slot(run.name.clone()), &upstream.publications, position).await?;
                let stream = Stream::new(run, &mut session, &mut origin, sender, position, upstream.tables.clone());
                stream.follow().await?
            }
            None => copy_again(run, &mut session, &mut origin, sender, position, stale).await?,
        };
    }
}

/// The stored position, if the slot can go on from there with no gap.
async fn resumable(run: &Run, origin: &mut Origin<'_>, sender: &Sender) -> Result<Option<Lsn>> {
    let [position, system, timeline] = run.counters();
    if system.is_some_and(|system| system != sender.system) {
        return Err(error!(
            OBJECT_NOT_IN_PREREQUISITE_STATE,
            "the publisher is another database cluster than the one that was being followed"
        )
        .with_hint("To make the tables equal to its own, run ALTER SUBSCRIPTION ... RESTART FROM SNAPSHOT."));
    }
    // A primary that has vanished would keep the slot until the publisher's timeout.
    if run.database.group.is_some() {
        Slot(run.name.clone()).vacate(&mut origin.session).await?;
    }
    let confirmed = Slot(run.name.clone()).confirmed(&mut origin.session).await?;
    let Some(position) = position.and_then(|position| u64::try_from(position).ok()).map(Lsn) else { return Ok(None) };
    // Asked for a position before the slot's, PostgreSQL would skip the gap in silence.
    let is_whole = confirmed.is_some_and(|confirmed| confirmed <= position)
        && position <= sender.end
        && timeline == Some(sender.timeline);
    if !is_whole {
        tracing::warn!(subscription = ?run.object.name, "the replication slot has been lost or moved, so the tables are copied again");
    }
    Ok(is_whole.then_some(position))
}

/// Copies the tables that have changed or are `stale`, or all if there is no `position` to go on from. Gives the tables
/// for which it must be done once more.
async fn copy_again(
    run: &Run,
    session: &mut Session,
    origin: &mut Origin<'_>,
    mut sender: Sender,
    position: Option<Lsn>,
    mut stale: BTreeSet<u32>,
) -> Result<BTreeSet<u32>> {
    let (Upstream { tables: before, publications, .. }, slot) = (origin.upstream, Slot(run.name.clone()));
    let is_kept = |now: &_, stale: &BTreeSet<u32>| {
        before.iter().any(|old| is_unchanged(&old.published, now) && !stale.contains(&old.published.oid))
    };
    let published = origin.tables().await?;
    check_tables(&mut origin.session, &published, &Default::default()).await?;
    // What can go wrong here is tried first, so that a subscription which stops does not make slot after slot.
    session.shape_copies(&*run.current()?, published.clone(), sender.system, false).await?;
    session.roll_back();
    let can_keep =
        published.iter().any(|now| is_kept(now, &stale)) && Slot::check_room(&mut origin.session).await.is_ok();
    let position = position.filter(|_| can_keep);
    run.show("copying: waiting for the publisher's open transactions to end".to_owned());
    let at = match position {
        Some(_) => sender.snapshot(&Slot(format!("{}_{:08x}", run.name, rand::random::<u32>())), true).await?,
        None => {
            slot.remove(&mut origin.session).await?;
            sender.snapshot(&slot, false).await?
        }
    };
    let published = origin.publications.tables(&mut sender.session).await?;
    stale.extend(
        published.iter().filter(|now| position.is_none() || !is_kept(now, &BTreeSet::new())).map(|table| table.oid),
    );
    // A table that is rewritten after the snapshot looks empty in it. Once it is locked, that can be ruled out.
    for table in published.iter().filter(|table| stale.contains(&table.oid)) {
        sender.session.query(&format!("SELECT FROM {} LIMIT 0", qualified(table))).await?;
    }
    let now = origin.tables().await?;
    if published.iter().any(|table| stale.contains(&table.oid) && !now.iter().any(|now| is_unchanged(table, now))) {
        return Ok(stale);
    }
    let mut copies = session.shape_copies(&*run.current()?, published, sender.system, false).await?;
    let rows = copy::tables(run, session, &mut sender.session, &copies.tables, &stale).await?;
    let counters = [Some(at.0 as i64), Some(sender.system), Some(sender.timeline)];
    drop(sender);
    if let Some(position) = position {
        let mut sender = origin.sender().await?;
        sender.start(&slot, publications, position).await?;
        let stream = Stream::new(run, session, origin, sender, position, copies.tables);
        match stream.catch_up(at, &stale).await? {
            Ending::Reached(tables) => copies.tables = tables,
            Ending::Stale(more) => return Ok(stale.into_iter().chain(more).collect()),
        }
    }
    session.follow_copies(run.object.id, copies).await?;
    run.record(session.work(), counters)?;
    session.finish().await?;
    run.backend.notices.take();
    run.succeed(rows, None);
    Ok(BTreeSet::new())
}
