//! Applies the upstream's transactions in order. Several may share a commit here, and none is ever split.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use freshet_catalog::{FollowedTable, PublishedTable};
use freshet_protocol::Session as _;
use freshet_types::{Micros, Result, bail};
use futures::FutureExt;
use tokio::time::Instant;

use super::changes::{Changes, Fit};
use super::origin::Origin;
use super::pgoutput::{self, AnnouncedColumn, Message};
use super::table::Table;
use crate::connector::run::{Run, is_data_error};
use crate::link::slot::{Lsn, Sender, Sent};
use crate::session::Session;

/// How often the upstream is told of our position, and at most how often its catalog is read unprompted.
const TICK: Duration = Duration::from_secs(1);

/// A catalog that is slow to read is read less often, to take no more than this share of one of its cores.
const SURVEY_SHARE: u32 = 20;

/// A sender that is busy with a large transaction answers at half its `wal_sender_timeout`, which is 60 s by default.
const SILENCE: Duration = Duration::from_secs(90);

/// While there is a backlog, a commit takes the transactions that come in this long, or in a few times as long as the last
/// commit took. Scattered updates of a table that is not in memory cost a pass over it, however few they are.
const GATHERING: Duration = Duration::from_millis(250);
const GATHERING_FACTOR: u32 = 4;
const LONGEST_GATHERING: Duration = Duration::from_secs(10);

/// For the same reason, changes wait unapplied until they take this share of the memory limit, or this many bytes.
const HELD_SHARE: usize = 32;
const MOST_HELD_BYTES: usize = 64 << 20;

/// With a backlog it waits this long between reads, so that each finds many messages.
const READ_PAUSE: Duration = Duration::from_millis(2);

/// A transaction that comes later than this after its commit is part of a backlog.
const BACKLOG_AGE: Micros = 100_000;

pub(super) enum Ending {
    /// With the tables as they should be recorded.
    Reached(Vec<FollowedTable>),
    /// These must be copied again.
    Stale(BTreeSet<u32>),
}

pub(super) struct Stream<'a, 'b> {
    run: &'a Run,
    session: &'a mut Session,
    origin: &'a mut Origin<'b>,
    sender: Sender,
    /// In the order of their upstream ids.
    tables: Vec<FollowedTable>,
    /// The columns of each table's replica identity. `None` if its columns are not those of the copy.
    announced: HashMap<u32, Option<Vec<usize>>>,
    /// What has been committed here, and what has been received in whole transactions.
    durable: Lsn,
    reached: Lsn,
    /// Where the commit of the transaction that is being received starts.
    receiving: Option<Lsn>,
    transaction: u32,
    /// Since the last commit here: each table's changes, their number, and when the first came.
    changes: BTreeMap<u32, Changes>,
    count: u64,
    first_came: Option<Instant>,
    gathering: Duration,
    /// The size of the messages whose changes have yet to be applied.
    held_bytes: usize,
    /// Each table that has been truncated, and by which transaction.
    truncated: BTreeSet<(u32, u32)>,
    committed_at: Option<Micros>,
    /// The tables that have new files, and the position by which a TRUNCATE must have explained that.
    unexplained: Option<(Vec<PublishedTable>, Lsn)>,
    next_survey: Instant,
    next_tick: Instant,
    last_heard: Instant,
    upstream_end: Lsn,
    stale: BTreeSet<u32>,
}

/// No table has this id. It stands for a change in which tables there are.
const THE_SET_OF_TABLES: u32 = 0;

impl<'a, 'b> Stream<'a, 'b> {
    pub fn new(
        run: &'a Run,
        session: &'a mut Session,
        origin: &'a mut Origin<'b>,
        sender: Sender,
        from: Lsn,
        tables: Vec<FollowedTable>,
    ) -> Self {
        let now = Instant::now();
        Self {
            upstream_end: sender.end,
            announced: HashMap::new(),
            durable: from,
            reached: from,
            receiving: None,
            transaction: 0,
            changes: BTreeMap::new(),
            count: 0,
            first_came: None,
            gathering: GATHERING,
            held_bytes: 0,
            truncated: BTreeSet::new(),
            committed_at: None,
            unexplained: None,
            next_survey: now,
            next_tick: now,
            last_heard: now,
            stale: BTreeSet::new(),
            run,
            session,
            origin,
            sender,
            tables,
        }
    }

    /// Goes on until some tables are stale, and gives those. What it has not committed by then is to be rolled back.
    pub async fn follow(mut self) -> Result<BTreeSet<u32>> {
        if self.run.careful_until.get() <= self.durable.0 {
            self.run.succeed(0, None);
        }
        while self.stale.is_empty() {
            if let Err(error) = self.step().await {
                if is_data_error(&error) {
                    self.run.careful_until.set(self.receiving.map_or(self.reached.0, |start| start.0 + 1));
                }
                return Err(error);
            }
        }
        Ok(self.stale)
    }

    async fn step(&mut self) -> Result<()> {
        let is_between = self.receiving.is_none();
        let is_due = self
            .first_came
            .is_some_and(|first| first.elapsed() >= self.gathering || self.reached.0 <= self.run.careful_until.get());
        if is_between && is_due && self.unexplained.is_none() {
            return self.commit().await;
        }
        // A transaction is taken without looking at the clock.
        while let Some(sent) = self.sender.sent()? {
            self.take(sent, &BTreeSet::new()).await?;
            if self.receiving.is_none() || !self.stale.is_empty() {
                return Ok(());
            }
        }
        let is_between = self.receiving.is_none();
        let is_late = self.committed_at.is_some_and(|time| freshet_types::time::now() - time > BACKLOG_AGE);
        let has_backlog = self.reached < self.upstream_end && is_late;
        if self.next_tick <= Instant::now() {
            if is_between && (self.first_came.is_none() || !has_backlog) {
                self.commit().await?;
            }
            return self.tick().await;
        }
        if has_backlog {
            if let Some(received) = self.sender.session.receive().now_or_never() {
                return received.map(|()| self.last_heard = Instant::now());
            }
            // The runtime's own sleep would be woken by each packet, at the publisher's cost. The thread is ours alone.
            std::thread::sleep(READ_PAUSE);
        }
        if self.first_came.is_some() && is_between && self.unexplained.is_none() {
            if has_backlog {
                return tokio::time::timeout(READ_PAUSE, self.sender.session.receive()).await.unwrap_or(Ok(()));
            }
            return match self.sender.session.receive().now_or_never() {
                Some(received) => received,
                None => self.commit().await,
            };
        }
        self.receive().await
    }

    async fn receive(&mut self) -> Result<()> {
        match tokio::time::timeout_at(self.next_tick, self.sender.session.receive()).await {
            Ok(received) => received.map(|()| self.last_heard = Instant::now()),
            Err(_) if self.last_heard.elapsed() > SILENCE => bail!(CONNECTION_FAILURE, "the publisher does not answer"),
            Err(_) => Ok(()),
        }
    }

    async fn tick(&mut self) -> Result<()> {
        self.next_tick = Instant::now() + TICK;
        self.show_lag();
        self.sender.acknowledge(self.durable, true).await
    }

    fn show_lag(&self) {
        self.run.update(|state| state.behind = Some(self.upstream_end.0.saturating_sub(self.durable.0)));
    }

    /// Brings the tables that were not `copied` up to `end`, in the session's open transaction.
    pub async fn catch_up(mut self, end: Lsn, copied: &BTreeSet<u32>) -> Result<Ending> {
        while self.stale.is_empty() && self.receiving.unwrap_or(self.reached) < end {
            match self.sender.sent()? {
                Some(sent) => self.take(sent, copied).await?,
                None if self.next_tick <= Instant::now() => self.tick().await?,
                None => self.receive().await?,
            }
            // A table that is not published as of `end` has no copy to be stale.
            self.stale.retain(|id| self.tables.iter().any(|table| table.published.oid == *id));
        }
        self.apply().await?;
        Ok(if self.stale.is_empty() { Ending::Reached(self.tables) } else { Ending::Stale(self.stale) })
    }

    fn place(&self, id: u32) -> Option<usize> {
        self.tables.binary_search_by_key(&id, |table| table.published.oid).ok()
    }

    async fn take(&mut self, sent: Sent, passed_over: &BTreeSet<u32>) -> Result<()> {
        let data = match sent {
            Sent::Change(data) => data,
            Sent::Keepalive { reached, wants_reply } => {
                if self.receiving.is_none() {
                    self.reached = self.reached.max(reached);
                }
                if wants_reply {
                    self.next_tick = Instant::now();
                }
                return Ok(());
            }
        };
        match pgoutput::decode(&data)? {
            Message::Begin { commit_start, transaction } => {
                (self.receiving, self.transaction) = (Some(commit_start), transaction)
            }
            Message::Commit { end, time } => {
                (self.receiving, self.reached, self.committed_at) = (None, self.reached.max(end), Some(time));
                self.last_heard = Instant::now();
                if !self.changes.is_empty() {
                    self.first_came.get_or_insert(self.last_heard);
                }
            }
            Message::Relation(id, columns) => {
                let identity = self.place(id).and_then(|place| identity(&self.tables[place].published, &columns));
                self.announced.insert(id, identity);
                self.next_survey = Instant::now();
            }
            Message::Change { table, old, new } if !passed_over.contains(&table) => {
                if self.open(table).await?
                    && let (Some(changes), Some(Some(identity))) =
                        (self.changes.get_mut(&table), self.announced.get(&table))
                {
                    changes.add(self.run, self.session.work(), identity, old, new).await?;
                    self.count += 1;
                    self.held_bytes += data.len();
                }
                if self.held_bytes > MOST_HELD_BYTES.min(self.run.database.config.memory_limit / HELD_SHARE) {
                    self.held_bytes = 0;
                    for changes in self.changes.values_mut() {
                        changes.apply(self.run, self.session.work()).await?;
                    }
                }
            }
            Message::Truncate(tables) => {
                for table in tables.into_iter().filter(|table| !passed_over.contains(table)) {
                    if self.open(table).await?
                        && let Some(changes) = self.changes.get_mut(&table)
                    {
                        changes.truncate(self.session.work()).await?;
                        self.truncated.insert((table, self.transaction));
                    }
                }
                self.next_survey = Instant::now();
            }
            Message::Change { .. } | Message::Other => {}
        }
        Ok(())
    }

    /// Gets ready to change a table, unless it is stale.
    async fn open(&mut self, id: u32) -> Result<bool> {
        let Some(place) = self.place(id).filter(|_| matches!(self.announced.get(&id), Some(Some(_)))) else {
            self.stale.insert(id);
            return Ok(false);
        };
        if !self.changes.contains_key(&id) {
            let table = Table::open(self.run, self.session, &self.tables[place], &self.tables).await?;
            self.changes.insert(id, Changes::new(table));
        }
        Ok(true)
    }

    async fn apply(&mut self) -> Result<()> {
        let mut all = std::mem::take(&mut self.changes);
        self.held_bytes = 0;
        for (id, changes) in &mut all {
            if changes.finish(self.run, self.session.work()).await? == Fit::Lacking {
                tracing::warn!(subscription = ?self.run.object.name, table = ?changes.table.name(), "a change does not fit the copy, so the table is copied again");
                self.stale.insert(*id);
            }
        }
        match all.values().next().filter(|_| self.stale.is_empty()) {
            Some(any) => any.table.settle(self.session.work()).await,
            None => Ok(()),
        }
    }

    /// Gives whether the catalog shows nothing that the stream has left out, as far as it has got.
    async fn is_accounted_for(&mut self) -> Result<bool> {
        if self.unexplained.is_none() && self.next_survey <= Instant::now() {
            let started = Instant::now();
            let survey = self.origin.survey(&self.tables).await?;
            self.next_survey = started + TICK.max(started.elapsed() * SURVEY_SHARE);
            self.upstream_end = survey.end;
            if survey.is_stale {
                self.stale.insert(THE_SET_OF_TABLES);
                return Ok(false);
            }
            self.unexplained = (!survey.rewritten.is_empty()).then_some((survey.rewritten, survey.end));
        }
        let Some((rewritten, _)) = self.unexplained.take_if(|(_, end)| *end <= self.reached) else {
            return Ok(self.unexplained.is_none());
        };
        for table in rewritten {
            match self.place(table.oid).filter(|_| self.truncated.contains(&(table.oid, table.changed_by))) {
                Some(place) => self.tables[place].published = table,
                None => _ = self.stale.insert(table.oid),
            }
        }
        self.session.record_copies(self.run.object.id, self.tables.clone()).await?;
        Ok(self.stale.is_empty())
    }

    /// Commits what has been received, unless the catalog casts doubt on it.
    async fn commit(&mut self) -> Result<()> {
        if !self.is_accounted_for().await? {
            return Ok(());
        }
        let started = Instant::now();
        self.apply().await?;
        if !self.stale.is_empty() {
            return Ok(());
        }
        self.run.record(
            self.session.work(),
            [Some(self.reached.0 as i64), Some(self.sender.system), Some(self.sender.timeline)],
        )?;
        self.session.finish().await?;
        self.run.backend.notices.take();
        (self.durable, self.first_came) = (self.reached, None);
        self.gathering = (started.elapsed() * GATHERING_FACTOR).clamp(GATHERING, LONGEST_GATHERING);
        self.truncated.clear();
        if self.run.careful_until.get() <= self.durable.0 {
            self.run.succeed(std::mem::take(&mut self.count), self.committed_at);
        }
        self.show_lag();
        Ok(())
    }
}

/// The columns by which changes name a table's rows, if it is announced with the columns that were copied.
fn identity(table: &PublishedTable, announced: &[AnnouncedColumn]) -> Option<Vec<usize>> {
    let ours = table.columns.iter().map(|column| (column.name.as_bytes(), column.type_oid, column.modifier));
    if !ours.eq(announced.iter().map(|column| (column.name, column.type_oid, column.modifier))) {
        return None;
    }
    // A partitioned table may leave its identity to its partitions.
    let has_identity = announced.iter().any(|column| column.is_identity);
    let is_in_identity = |at: &usize| {
        if has_identity { announced[*at].is_identity } else { table.key.contains(&table.columns[*at].name) }
    };
    Some((0..announced.len()).filter(is_in_identity).collect())
}
