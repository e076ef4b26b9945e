//! Runs a plan in *stages*, whose *shards* may be in other processes.
//!
//! A stage is one operator that keeps state, with those above it that need no other key. It has an instance for each shard, over
//! state of its own. The leaves, which read the inputs, stay with the server. Rows pass between stages in *parcels*:
//!
//! ```text
//! server    Scan, Filter ──┐ dealt by the join's key                              ┌─► the result
//! shards                   └─► Join, Project ──┐ dealt by the group's key         │
//! shards                                       └─► Aggregate, Project ────────────┘
//! ```
//!
//! A shard takes its parcels in the order of their addresses, whoever sent them and whenever they came. So what a step emits
//! does not depend on where the shards run.
//!
//! The server's space has every shard's state as it once was, and a [`Journal`] of all that the leaves have dealt since. That is
//! all there is to save, so no checkpoint needs a worker, and any shard can be brought back anywhere.

mod briefed;
mod briefing;
mod cut;
mod deal;
mod division;
mod journal;
mod parcel;
mod share;

use arrow::array::Array;
use freshet_state::Space;
use freshet_types::{BATCH_ROWS, Context, Micros, Oid, Result, Type};

pub use self::briefed::Post;
pub use self::briefing::Standing;
use self::briefing::{Briefing, Gist};
pub use self::cut::Cut;
use self::deal::Dealer;
pub use self::journal::Journal;
pub use self::parcel::{Destination, Parcel, Parcels};
use self::parcel::{FAILURES, RESULT};
pub use self::share::Share;
use crate::build::Builder;
use crate::node::Node;
use crate::operator::{Closer, Sink, Step};
use crate::physical::PhysicalPlan;
use crate::rows::{RowBuffer, integers, pick, position, types_of};
pub use crate::shards::SHARDS;
use crate::state::{Stored, caches};

/// The children of a dataflow's space that are kept here. Those up to 4, and 10, are a whole tree's.
const JOURNAL: u16 = 5;
const DIVIDED: u16 = 6;
const GIST: u16 = 7;
const RESULTS: u16 = 8;
const INBOX: u16 = 9;

/// This much of a result is sorted at once. It is fixed, so that replay agrees.
const SORTED_BYTES: usize = 16 << 20;

/// What the server keeps for a plan's shards.
pub struct Books {
    pub cut: Cut,
    /// Each shard's state is under its [homes](Cut::homes), as it was before the journal.
    pub state: Space,
    pub journal: Journal,
    /// What the shards have sent the server in the last step.
    pub results: Parcels,
}

caches!(Books: journal);

/// Runs the shards in other processes.
pub trait Crew: Send {
    /// Whether shards that run here should leave for the workers.
    fn is_wanted(&self) -> bool;

    /// Brings the shards to the end of the journal, however long a worker is away. Gives `None` if they are to run here.
    fn work(&mut self, books: &mut Books, check: &dyn Fn() -> Result<()>) -> Result<Option<Standing>>;
}

pub struct Spread {
    plan: PhysicalPlan,
    context: Context,
    leaves: Vec<Node>,
    /// One for each leaf.
    dealers: Vec<Dealer>,
    books: Books,
    /// Every shard, while they run in this process. The journal is then empty between steps.
    here: Option<Share>,
    pub crew: Option<Box<dyn Crew>>,
    gist: Stored<Gist>,
    pin: Option<Micros>,
    types: Vec<Type>,
    /// The position of a window's bound, by which the shards' results are put in order.
    time: Option<usize>,
    /// EXPLAIN's lines, which are in the order of the nodes' ids.
    outline: Vec<String>,
}

caches!(Spread: leaves, books, here, gist);

/// Takes what shards in this process send the server.
struct LocalPost<'a> {
    results: &'a mut Parcels,
    check: &'a dyn Fn() -> Result<()>,
}

impl Post for LocalPost<'_> {
    fn send(&mut self, parcel: Parcel) -> Result<()> {
        if parcel.destination() == Destination::Server { self.results.put(parcel) } else { Ok(()) }
    }

    fn collect(&mut self) -> Result<Vec<Parcel>> {
        (self.check)().map(|()| Vec::new())
    }

    fn end_wave(&mut self) {}

    fn await_others(&mut self) -> bool {
        true
    }
}

impl Spread {
    /// Takes over the state that a whole tree has flushed to `space`. Its shards run here until its crew is wanted.
    pub fn from_whole(
        plan: &PhysicalPlan,
        context: &Context,
        space: &Space,
        check: &dyn Fn() -> Result<()>,
    ) -> Result<Self> {
        division::divide(plan, context, space, check)?;
        let mut spread = Self::open(plan, context, space)?;
        spread.here = Some(spread.hold_all()?);
        Ok(spread)
    }

    pub fn open(plan: &PhysicalPlan, context: &Context, space: &Space) -> Result<Self> {
        let (cut, own, mut outline) = (Cut::of(plan), Builder::new(plan, context, space), Vec::new());
        let whole = Builder::new(plan, context, &Space::in_memory()).build_whole()?;
        whole.explain(0, false, &mut outline);
        let leaves =
            cut.leaves.iter().map(|leaf| own.build_stage(&leaf.path, leaf.depth, &|_, _| Err(cut::no_input())));
        Ok(Self {
            leaves: leaves.collect::<Result<_>>()?,
            dealers: cut.leaves.iter().map(|leaf| Dealer::new(leaf, context)).collect::<Result<_>>()?,
            books: Books {
                cut,
                state: space.clone(),
                journal: Journal::open(&space.child(JOURNAL))?,
                results: Parcels::new(space.child(RESULTS)),
            },
            plan: plan.clone(),
            context: context.clone(),
            here: None,
            crew: None,
            gist: Stored::open(space.child(GIST))?,
            pin: None,
            types: types_of(&plan.rel.columns()),
            time: plan.times.first().map(|time| position(&plan.rel.columns(), plan.columns[time.0])).transpose()?,
            outline,
        })
    }

    /// `scanned` has the relations that the plan reads.
    pub fn run(&mut self, step: &mut Step<'_>, scanned: &[Oid], out: &mut Sink<'_>) -> Result<()> {
        let (failing, journal, mut fed) = (step.failures.count(), &mut self.books.journal, Vec::new());
        for (leaf, dealer) in self.leaves.iter_mut().zip(&mut self.dealers) {
            let mut send = |parcel| journal.push(&parcel);
            leaf.run_aside(step, &mut |step, delta| dealer.push(&delta, step.failures.blamed(), &mut send))?;
            fed.extend(dealer.finish(&mut send)?.then_some(dealer.address.stage));
        }
        journal.push(&Briefing { fed, ..Briefing::of(step, scanned, failing, self.pin) }.parcel()?)?;
        let input = step.input;
        let Standing { report, observations, gist } = self.work(&|| input.check())?;
        *self.gist = gist;
        step.report.absorb(report);
        step.observations.extend(observations);

        while let Some(parcel) = self.books.results.take(&FAILURES.to_be_bytes())? {
            input.check().and_then(|()| step.failures.absorb(parcel.body()))?;
        }
        self.emit_results(step, out)?;
        self.books.results.clear()
    }

    fn emit_results(&mut self, step: &mut Step<'_>, out: &mut Sink<'_>) -> Result<()> {
        let (results, prefix) = (&mut self.books.results, RESULT.to_be_bytes());
        let (mut rows, mut bytes) = (RowBuffer::new(&self.types), 0);
        while let Some(parcel) = results.take(&prefix)? {
            step.input.check().and_then(|()| parcel.unpack(&mut rows))?;
            bytes += parcel.bytes().len();
            let is_full = if self.time.is_some() { bytes >= SORTED_BYTES } else { rows.is_full() };
            if !is_full && results.first(&prefix).is_some() {
                continue;
            }
            let delta = rows.finish()?;
            bytes = 0;
            let Some(time) = self.time else {
                out(step, delta)?;
                continue;
            };
            let (times, mut order) = (integers(delta.batch.column(time))?, Vec::from_iter(0..delta.len() as u32));
            let nulls = delta.batch.column(time).nulls();
            order.sort_by_key(|&row| nulls.is_none_or(|own| own.is_valid(row as usize)).then(|| times[row as usize]));
            order.chunks(BATCH_ROWS).try_for_each(|part| out(step, pick(&delta, part)?))?;
        }
        Ok(())
    }

    fn hold_all(&self) -> Result<Share> {
        let mut share = Share::new(self.plan.clone(), self.context.clone(), self.books.state.child(INBOX))?;
        (0..SHARDS).try_for_each(|shard| share.hold(shard, &self.books.state))?;
        Ok(share)
    }

    fn work(&mut self, check: &dyn Fn() -> Result<()>) -> Result<Standing> {
        if let Some(crew) = self.crew.as_mut().filter(|crew| self.here.is_none() || crew.is_wanted()) {
            crate::state::Cache::flush(&mut self.here.take())?;
            self.books.state = self.books.state.reopened();
            if let Some(standing) = crew.work(&mut self.books, check)? {
                return Ok(standing);
            }
        }
        let share = self.here.take().map_or_else(|| self.hold_all(), Ok)?;
        let (share, Books { journal, results, .. }) = (self.here.insert(share), &mut self.books);
        let mut standing = None;
        for at in 0..journal.len() {
            if standing.is_some() {
                results.clear()?;
            }
            standing = share.take(journal.get(at)?, &mut LocalPost { results, check })?;
        }
        journal.clear().map(|()| standing.unwrap_or_default())
    }

    pub fn watermark(&self) -> Option<Micros> {
        self.gist.watermark
    }

    pub fn deadline(&self) -> Option<Micros> {
        self.gist.deadline
    }

    pub fn closer(&mut self) -> Option<&mut dyn Closer> {
        self.books.cut.closer.is_some().then_some(self)
    }

    /// What the shards hold in the memory of other processes.
    pub fn bytes_elsewhere(&self) -> usize {
        if self.here.is_some() { 0 } else { self.gist.efforts.values().map(|effort| effort.bytes).sum() }
    }

    pub fn explain(&self, analyze: bool) -> Vec<String> {
        let line = |(id, line): (u16, &String)| match self.gist.efforts.get(&id).filter(|_| analyze) {
            Some(own) => format!(
                "{line} (rows={} time={:.3} ms state={} bytes in memory, shards={})",
                own.rows,
                own.busy.as_secs_f64() * 1000.0,
                own.bytes,
                own.shards
            ),
            None => line.clone(),
        };
        (1..).zip(&self.outline).map(line).collect()
    }
}

impl Closer for Spread {
    fn closed_until(&self) -> Micros {
        self.gist.closed_until.unwrap_or(Micros::MIN)
    }

    fn pin(&mut self, at: Option<Micros>) {
        self.pin = at;
    }

    fn open_from(&mut self) -> Result<Micros> {
        Ok(self.gist.open_from.unwrap_or(Micros::MIN))
    }
}
