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
//! The exception is a leaf that reads another stream of the cluster, which runs on a worker that has a [`Carbon`] of its changes.
//!
//! The server's space has every shard's state as it once was, and a [`Journal`] of all that the leaves have dealt since. That is
//! all there is to save, so no checkpoint needs a worker, and any shard can be brought back anywhere.

mod briefed;
mod briefing;
mod carbon;
mod collation;
mod cut;
mod deal;
mod division;
mod journal;
mod packing;
mod parcel;
mod runner;
mod share;

use std::collections::BTreeMap;
use std::ops::Range;

use freshet_state::Space;
use freshet_types::{Context, Micros, Offset, Oid, Result};

pub use self::briefed::Post;
pub use self::briefing::Standing;
use self::briefing::{Briefing, Gist};
pub use self::carbon::{Carbon, Draft};
use self::collation::Collator;
pub use self::cut::Cut;
use self::deal::Dealer;
pub use self::journal::Journal;
use self::parcel::{Address, FAILURES};
pub use self::parcel::{Destination, Parcel, Parcels};
pub use self::share::Share;
use crate::build::Builder;
use crate::input::Input;
use crate::node::Node;
use crate::operator::{Closer, Sink, Step};
use crate::physical::PhysicalPlan;
pub use crate::shards::SHARDS;
use crate::state::{Stored, caches};

/// The children of a dataflow's space that are kept here. Those up to 4, and 10, are a whole tree's.
const JOURNAL: u16 = 5;
const DIVIDED: u16 = 6;
const GIST: u16 = 7;
const RESULTS: u16 = 8;
const INBOX: u16 = 9;

/// What the server keeps for a plan's shards.
pub struct Books {
    pub cut: Cut,
    /// Each shard's state is under its [homes](Cut::homes), as it was before the journal.
    pub state: Space,
    pub journal: Journal,
    /// The journal's last step starts with these entries, which a crew that has claimed their carbons can do without.
    pub noted: Range<u32>,
    /// What the shards have sent the server in the last step.
    pub results: Parcels,
}

caches!(Books: journal);

/// Runs the shards in other processes.
pub trait Crew: Send {
    /// Whether shards that run here should leave for the workers.
    fn is_wanted(&self) -> bool;

    /// Whether a worker has a carbon of these changes, and holds it for the coming step.
    fn claim(&mut self, relation: Oid, offsets: Range<Offset>, check: &dyn Fn() -> Result<()>) -> Result<bool>;

    /// The results of the last step have been stored at these offsets, so that readers can claim them.
    fn announce(&mut self, offsets: Range<Offset>);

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
    collator: Collator,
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
    fn open(&mut self) -> Result<()> {
        Ok(())
    }

    fn send(&mut self, parcel: Parcel) -> Result<()> {
        if parcel.destination() == Destination::Server { self.results.put(parcel) } else { Ok(()) }
    }

    fn await_room(&mut self) -> bool {
        true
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
        Ok(Self {
            leaves: cut.leaves.iter().map(|leaf| leaf.build_leaf(&own)).collect::<Result<_>>()?,
            dealers: cut.leaves.iter().map(|leaf| Dealer::new(leaf, context)).collect::<Result<_>>()?,
            books: Books {
                cut,
                state: space.clone(),
                journal: Journal::open(&space.child(JOURNAL))?,
                noted: 0..0,
                results: Parcels::new(space.child(RESULTS)),
            },
            plan: plan.clone(),
            context: context.clone(),
            here: None,
            crew: None,
            gist: Stored::open(space.child(GIST))?,
            pin: None,
            collator: Collator::of(plan)?,
            outline,
        })
    }

    /// `scanned` has the relations that the plan reads.
    pub fn run(&mut self, step: &mut Step<'_>, scanned: &[Oid], out: &mut Sink<'_>) -> Result<()> {
        let (input, failing, mut fed) = (step.input, step.failures.count(), Vec::new());
        let (lent, Books { cut, journal, .. }) = (self.lend_leaves(input)?, &mut self.books);
        let leaves = self.leaves.iter_mut().zip(&mut self.dealers).zip(&cut.leaves);
        for ((leaf, dealer), _) in leaves.filter(|(_, stage)| !lent.contains_key(&stage.id)) {
            let mut send = |parcel| journal.push(parcel);
            leaf.run_aside(step, &mut |step, delta| dealer.push(&delta, step.failures.blamed(), &mut send))?;
            fed.extend(dealer.finish(&mut send)?.then_some(dealer.address.stage));
        }
        journal.push(Briefing { fed, lent, ..Briefing::of(step, scanned, failing, self.pin) }.parcel()?)?;
        let Standing { report, observations, gist, .. } = self.work(&|| input.check())?;
        self.books.journal.shed()?;
        *self.gist = gist;
        step.report.absorb(report);
        step.observations.extend(observations);

        while let Some(parcel) = self.books.results.take(&[FAILURES])? {
            input.check().and_then(|()| step.failures.absorb(parcel.body()))?;
        }
        self.collator.collate(&mut self.books.results, &|| input.check(), &mut |delta| out(step, delta))?;
        self.books.results.clear()
    }

    /// Gives the leaves whose changes a worker has already, and notes those in the journal.
    fn lend_leaves(&mut self, input: &dyn Input) -> Result<BTreeMap<u16, Offset>> {
        let (Books { cut, journal, noted, .. }, mut lent) = (&mut self.books, BTreeMap::new());
        noted.start = journal.len();
        for relation in cut.sources() {
            let (Some(crew), Some(offsets)) = (&mut self.crew, input.offsets(relation)) else { continue };
            if !crew.claim(relation, offsets.clone(), &|| input.check())? {
                continue;
            }
            for (leaf, scan) in cut.readers(relation) {
                for (number, changes) in (0..).zip(input.changes(scan)?) {
                    journal.note(Address { number, ..leaf.own_address() }, changes?)?;
                }
                lent.insert(leaf.id, offsets.start);
            }
        }
        noted.end = journal.len();
        Ok(lent)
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
            standing = share.take(journal.get(at)?.into_owned(), &mut LocalPost { results, check })?;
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

    /// What the shards hold in the memory of other processes, and the journal on the disk.
    pub fn bytes_elsewhere(&self) -> usize {
        let efforts = self.gist.efforts.values().filter(|_| self.here.is_none());
        efforts.map(|effort| effort.bytes).sum::<usize>() + self.books.journal.other_bytes()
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
