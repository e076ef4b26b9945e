//! Where a push query's rows come from: a dataflow of its own, or one stream's changes with their offsets.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use freshet_plan::eval;
use freshet_plan::{Comparison, Expr, Rel, ScanColumn};
use freshet_storage::Scan;
use freshet_txn::{Interest, World};
use freshet_types::{BATCH_ROWS, Context, Delta, Micros, Offset, Result, key, time};
use tokio::time::Instant;

use super::envelope;
use super::large_commit::{BYTES_PER_CHANGE, LargeCommit};
use super::ledger::Ledger;
use super::outbox::Outbox;
use freshet_engine::{Feed, Moment, Replay, resume_offset};

/// How long a follower may go without a marker, by which it knows that we are alive.
const HEARTBEAT: Duration = Duration::from_secs(5);

/// How soon a window that is due, but held back by an open writer, is looked at again.
const HELD_RETRY: Duration = Duration::from_millis(10);

pub enum Origin {
    Computed(Box<Computed>),
    Replayed(Box<Replayed>),
}

pub struct Computed {
    pub feed: Feed,
    /// Whether it only filters and projects one stream.
    pub is_simple: bool,
    /// Whether it gives the same rows each time that it is given the same changes.
    pub can_repeat: bool,
    pub large_commit: Option<LargeCommit>,
    /// The world whose rows have yet to be read, the clock then, and the next piece of them.
    pub snapshot: Option<Snapshot>,
    /// Kept while it may have to be computed again.
    pub ledger: Option<Ledger>,
}

pub struct Snapshot {
    pub world: Arc<World>,
    pub clock: (Micros, Vec<(freshet_types::Oid, Micros)>),
    pub next_piece: usize,
    /// FROM NOW.
    pub is_hidden: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Query,
    Subscription,
    /// With the query's [meaning](envelope::meaning).
    Envelope(i64),
}

pub struct Replayed {
    pub replay: Replay,
    pub form: Form,
    pub snapshot: Option<Scan>,
    pub next: Offset,
    pub last_marker: Option<Instant>,
}

impl Origin {
    /// Does one bounded piece of work, and gives whether there may be more. `quiet_from` is given if the query is woken
    /// only for its key, and says from which offset no change has had it.
    pub fn work(&mut self, moment: &Moment, quiet_from: Option<Offset>, outbox: &mut Outbox) -> Result<bool> {
        match self {
            Self::Computed(computed) => computed.work(moment, quiet_from, outbox),
            Self::Replayed(replayed) => replayed.work(moment, outbox),
        }
    }

    /// Whether it has yet to give the whole of the current result, or of a commit.
    pub fn is_partway(&self) -> bool {
        match self {
            Self::Computed(computed) => computed.snapshot.is_some() || computed.large_commit.is_some(),
            Self::Replayed(replayed) => replayed.snapshot.is_some(),
        }
    }

    /// The offsets of the next commit, if it is one of more than a batch that it must net and can read twice.
    pub fn large_commit(&self, world: &World) -> Result<Option<Range<Offset>>> {
        let Self::Computed(computed) = self else { return Ok(None) };
        let cursor = computed.feed.cursors().first().filter(|_| computed.can_repeat && !self.is_partway());
        let Some((version, start)) = cursor.and_then(|cursor| Some((world.version(cursor.0)?, cursor.1))) else {
            return Ok(None);
        };
        let batch = BATCH_ROWS as u64;
        if version.changes_from(start) <= batch {
            return Ok(None);
        }
        let first = version.changes(start..start + 1, &[])?;
        let offsets = start..version.commit_end(start)?;
        Ok(Some(offsets).filter(|all| all.end > start + batch && first.is_some_and(|first| first.delta.weight(0) < 0)))
    }

    /// Begins that commit, unless there is no memory even for its hashes. It is then netted on disk.
    pub fn survey(&mut self, moment: &Moment, world: &Arc<World>, offsets: Range<Offset>) -> Result<()> {
        if let Self::Computed(computed) = self
            && let Some(_memory) =
                computed.feed.space().reserve((offsets.end - offsets.start) as usize * BYTES_PER_CHANGE)
        {
            computed.large_commit = Some(LargeCommit::survey(&mut computed.feed, moment, world.clone(), offsets)?);
        }
        Ok(())
    }

    /// The sum of its offsets in its inputs.
    pub fn position(&self) -> u64 {
        match self {
            Self::Computed(computed) => computed.feed.cursors().iter().map(|cursor| cursor.1).sum(),
            Self::Replayed(replayed) => replayed.next,
        }
    }

    /// When there is work although nothing has changed.
    pub fn deadline(&self) -> Option<Instant> {
        match self {
            Self::Computed(computed) => {
                let wait = computed.feed.dataflow.next_deadline()?.saturating_sub(time::now());
                Instant::now().checked_add(u64::try_from(wait).map_or(HELD_RETRY, Duration::from_micros))
            }
            Self::Replayed(replayed) => replayed.last_marker.map(|last| last + HEARTBEAT),
        }
    }
}

impl Drop for Computed {
    fn drop(&mut self) {
        // Start-up deletes whatever this leaves behind.
        if let Err(error) = self.feed.space().clear() {
            tracing::warn!("could not delete the state of a push query: {error}");
        }
    }
}

impl Computed {
    fn work(&mut self, moment: &Moment, quiet_from: Option<Offset>, outbox: &mut Outbox) -> Result<bool> {
        let (feed, ledger) = (&mut self.feed, &mut self.ledger);
        let is_hidden = self.snapshot.as_ref().is_some_and(|snapshot| snapshot.is_hidden);
        let out = &mut |delta: Delta| {
            ledger.as_mut().map_or(Ok(()), |ledger| ledger.note(&delta))?;
            if is_hidden { Ok(()) } else { outbox.push(delta) }
        };
        let stepped = if let Some(snapshot) = &mut self.snapshot {
            let pieces = match (self.is_simple, snapshot.is_hidden) {
                (true, true) => 0..0,
                (true, false) => snapshot.next_piece..snapshot.next_piece + 1,
                (false, _) => 0..usize::MAX,
            };
            let then = Moment { world: &snapshot.world, time: snapshot.clock.0, holds: &snapshot.clock.1, ..*moment };
            let report = feed.rows(&then, pieces.clone(), out)?;
            snapshot.next_piece = pieces.end;
            let only_input = feed.cursors().first().and_then(|cursor| snapshot.world.version(cursor.0));
            if pieces.is_empty() || only_input.is_none_or(|version| pieces.end >= version.pieces()) {
                self.snapshot = None;
            }
            Some(report)
        } else if let Some(commit) = &mut self.large_commit {
            if !commit.give(feed, moment, out)? {
                self.large_commit = None;
            }
            Some(Default::default())
        } else if self.is_simple {
            // Retention may have overtaken the query while it slept, taking only changes that it had no use for.
            if let Some(&(stream, _)) =
                feed.cursors().first().filter(|cursor| quiet_from.is_some_and(|from| from <= cursor.1))
            {
                feed.skip_to(moment.world.version(stream).map_or(0, |version| version.kept_from()));
            }
            feed.next_commits(moment, out)?
        } else {
            feed.next_epoch(moment, out)?
        };
        let is_busy = stepped.is_some();
        let report = if is_busy || !feed.dataflow.uses_clock() {
            stepped.unwrap_or_default()
        } else {
            feed.advance(moment, out)?
        };
        if feed.dataflow.error_count() > 0
            && let Some((error, ..)) = feed.dataflow.errors(1)?.pop()
        {
            return Err(error);
        }
        outbox.report(&report);
        self.ledger.as_mut().map_or(Ok(()), |ledger| ledger.tidy(moment.interrupt))?;
        Ok(is_busy)
    }

    /// Computes its hidden snapshot, and gives only how that differs from the result that `old` has.
    pub fn take_over(&mut self, old: Ledger, moment: &Moment, outbox: &mut Outbox) -> Result<()> {
        let is_needed_later = self.ledger.replace(old.blank()).is_some();
        while self.snapshot.is_some() {
            self.work(moment, None, outbox)?;
        }
        let mut own = self.ledger.take();
        own.as_mut().map_or(Ok(()), |own| own.changes_since(old, moment.interrupt, &mut |delta| outbox.push(delta)))?;
        self.ledger = own.filter(|_| is_needed_later);
        Ok(())
    }
}

impl Replayed {
    fn work(&mut self, moment: &Moment, outbox: &mut Outbox) -> Result<bool> {
        let Some(version) = moment.world.version(self.replay.stream) else { return Ok(false) };
        let had_snapshot = self.snapshot.is_some();
        let piece = match self.snapshot.as_mut().map(Scan::next) {
            Some(Some(rows)) => Some(self.replay.convert(Delta::inserts(rows?), self.next)?),
            Some(None) => self.snapshot.take().and(None),
            None => {
                self.next = resume_offset(version, moment.catalog.name_of(self.replay.stream), self.next)?;
                self.replay.read(version, self.next..version.piece_end(self.next)?)?
            }
        };
        let is_busy = had_snapshot || piece.is_some();
        if let Some(piece) = piece {
            self.next = piece.end;
            match self.form {
                Form::Query => outbox.push(piece.delta)?,
                Form::Subscription => outbox.push_rows(piece.with_offsets()?)?,
                Form::Envelope(_) => outbox.push_rows(envelope::changes(&piece)?)?,
            }
        }
        let is_due = is_busy || self.last_marker.is_none_or(|last| last.elapsed() >= HEARTBEAT);
        if let Form::Envelope(meaning) = self.form
            && is_due
            && self.snapshot.is_none()
        {
            // A follower that started inside a commit gets its first marker at the end of it.
            if version.stamp(self.next)?.is_none_or(|stamp| stamp.commit >= self.next) {
                outbox.push_marker(envelope::marker(moment.world, version, self.next, meaning, &outbox.types)?)?;
            }
            self.last_marker = Some(Instant::now());
        }
        Ok(is_busy)
    }
}

/// The one key that a query which only filters and projects looks for, if there is one.
pub fn key_interest(rel: &Rel, context: &Context) -> Option<Interest> {
    let Rel::Filter { input, predicate } = rel else { return key_interest(rel.inputs().first()?, context) };
    let Rel::Scan(scan) = &**input else { return key_interest(input, context) };
    predicate.clone().into_conjuncts().iter().find_map(|term| {
        let Expr::Compare { op: Comparison::Eq, left, right } = term else { return None };
        let (column, value) =
            [(left, right), (right, left)].into_iter().find_map(|(a, b)| Some((a.as_column()?, b)))?;
        let ScanColumn::Slot(slot) = scan.columns.iter().find(|found| found.0 == column)?.1 else { return None };
        let value = value.is_constant().then(|| eval::constant(value, &[], context).ok())??;
        let key = key::encode(&[column.ty], &[value.to_array(column.ty, 1).ok()?], None, 1).ok()?;
        Some(Interest::Key(scan.relation, slot, key.get(0).to_vec()))
    })
}
