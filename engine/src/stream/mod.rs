//! One derived stream: a dataflow, its feed, and the relation that its output goes into.

mod backfill;
mod definition;
mod difference;
mod failure;
mod guards;
mod history;
mod inputs;
mod output;
mod placement;
mod succession;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use freshet_catalog::documents;
use freshet_dataflow::{Dataflow, StepReport};
use freshet_state::Space;
use freshet_storage::{Capture, Derivation, Op, Position, Save, Stamp, Storage, Version};
use freshet_types::{Context, Delta, Error, Interrupt, Micros, Oid, Result};

pub use self::definition::{Definition, Doubt};
pub use self::history::cannot_keep;
use self::inputs::TurnInputs;
use self::output::Output;
use crate::crews::Crews;
use crate::feed::{Feed, Upstream};
use crate::turn::{News, Report, Turn, TurnKind};

pub struct Stream {
    /// `None` if it cannot be read.
    definition: Option<Arc<Definition>>,
    /// `definition`, as saves keep it.
    document: Arc<str>,
    /// `None` once the stream has stopped.
    feed: Option<Feed>,
    plan: Arc<[String]>,
    version: Version,
    position: Position,
    /// Ends the long loops of its expressions.
    interrupt: Arc<Interrupt>,
    crews: Arc<dyn Crews>,
    /// From its first turn on, its crew goes by the catalog.
    has_turns: Arc<AtomicBool>,
    is_provisional: bool,
    /// Whether an earlier release may have computed its rows in another way, so that a retraction need not find one.
    is_dated: bool,
    /// Whether what its dataflow gives is thrown away, because the stream that it succeeds has emitted those results.
    is_muted: bool,
    /// How much longer its latest steps would take after a restart, which has no locator of its rows.
    pub(crate) spared: Duration,
}

impl Stream {
    fn new(
        document: Arc<str>,
        version: Version,
        position: Position,
        interrupt: Arc<Interrupt>,
        crews: Arc<dyn Crews>,
    ) -> Self {
        Self {
            definition: None,
            document,
            feed: None,
            plan: Arc::default(),
            version,
            position,
            interrupt,
            crews,
            has_turns: Arc::default(),
            is_provisional: false,
            is_dated: false,
            is_muted: false,
            spared: Duration::ZERO,
        }
    }

    /// What must raise its interrupt from now on.
    pub(crate) fn interrupt(&self) -> &Arc<Interrupt> {
        &self.interrupt
    }

    /// The stream as it was saved. One that cannot be opened has stopped, and can still be dropped.
    pub(crate) fn open(storage: &Storage, save: &Save, interrupt: &Arc<Interrupt>, crews: &Arc<dyn Crews>) -> Self {
        let (version, position) = (Version::clone(&save.version), save.position().clone());
        let mut stream = Self::new(save.definition().clone(), version, position, interrupt.clone(), crews.clone());
        if let Err(error) = stream.resume(storage, save) {
            stream.fail_at(stream.version.clone(), error, true);
        }
        stream
    }

    fn resume(&mut self, storage: &Storage, save: &Save) -> Result<()> {
        self.version = storage.open_save(save)?;
        self.definition = Some(Arc::new(documents::parse(&self.document)?));
        self.is_dated = self.definition()?.is_current() != Some(true);
        if self.version.status.failure.is_none() {
            let finder = self.version.layout.index(self.finder());
            finder.map_or(Ok(()), |finder| self.version.tend(finder, 0, true, &|| self.interrupt.check()))?;
            let ends: Vec<_> = self.position.inputs.iter().map(|input| input.end).collect();
            self.make_feed(storage.dataflow_space(&self.version.layout).reopened(), ends, self.position.time)?;
            self.feed.iter_mut().for_each(|feed| feed.joined_late.clone_from(&self.version.status.joined_late));
        }
        Ok(())
    }

    fn definition(&self) -> Result<Arc<Definition>> {
        self.definition.clone().ok_or_else(|| Error::internal("the definition of a derived stream cannot be read"))
    }

    /// The index by which retracted rows are found.
    fn finder(&self) -> Oid {
        self.definition.as_ref().and_then(|definition| definition.key_index).unwrap_or(self.id())
    }

    fn make_feed(&mut self, space: Space, ends: Vec<u64>, time: Micros) -> Result<()> {
        let definition = self.definition()?;
        let context = Context { interrupt: self.interrupt.clone(), ..definition.derived.plan.context()? };
        let dataflow = Dataflow::open(&*definition.physical_plan(&context)?, &context, space.clone())?;
        self.plan = dataflow.explain(false).into();
        self.feed = Some(Feed::at(dataflow, space, definition.inputs().iter().copied().zip(ends).collect(), time));
        self.hire_crew()
    }

    /// `reports` and `versions` have an entry for each input.
    pub(crate) fn take_turn(
        &mut self,
        storage: &Storage,
        turn: &Turn,
        reports: &[Option<Arc<Report>>],
        mut versions: Vec<Option<Arc<Version>>>,
        check: &(dyn Fn() -> Result<()> + Sync),
    ) -> Result<()> {
        let predecessor = turn.successor.as_ref().map(|successor| self.hand_over(storage, successor)).transpose();
        self.position.epoch = turn.epoch;
        let mut predecessor = predecessor?;
        if !self.has_turns.swap(true, Relaxed) {
            self.set_guest(false);
        }
        for (at, (arrival, report)) in turn.arrivals.iter().zip(reports).enumerate() {
            if let Some(report) = report {
                self.position.inputs[at] = report.bookmark.clone();
                self.is_provisional |= report.is_provisional;
            } else if let News::Written { start, bookmark } = &arrival.news {
                self.position.inputs[at] = bookmark.clone();
                if let Some(feed) = self.feed.as_mut().filter(|_| turn.kind == TurnKind::Step) {
                    feed.skip_input_to(at, *start);
                }
            }
        }
        if predecessor.is_none() {
            self.apply_ops(storage, turn)?;
        }
        if self.feed.is_none() && (turn.kind != TurnKind::StartOver || !self.version.layout.has_state()) {
            return Ok(());
        }
        let (definition, bookmarks) = (self.definition()?, self.position.inputs.clone());
        let ids = definition.inputs();
        if turn.kind == TurnKind::StartOver {
            storage.apply(&mut self.version, &Op::Reset, turn.epoch, turn.time)?;
            self.is_provisional = turn.world.is_none() || reports.iter().flatten().any(|report| report.is_provisional);
            if turn.world.is_none() {
                self.feed = None;
                return storage.apply(&mut self.version, &Op::StrandReaders, turn.epoch, turn.time);
            }
        }
        if let Some(world) = &turn.world {
            // A cell is still empty only if its stream has had nothing to do since it was saved.
            for (id, version) in ids.iter().zip(&mut versions) {
                *version = world.version(*id).cloned().or(version.take());
            }
        }
        let upstream = &TurnInputs { turn, ids, versions, bookmarks: &bookmarks, check };
        match turn.kind {
            TurnKind::StartOver => {
                self.fill(storage, upstream)?;
                // Only a list of events that has nothing to say twice can go on where it was.
                if !definition.append_only || self.version.extent().rows > 0 {
                    storage.apply(&mut self.version, &Op::StrandReaders, turn.epoch, turn.time)?;
                }
            }
            TurnKind::Replace if turn.world.is_some() => self.fill(storage, upstream)?,
            TurnKind::Attach | TurnKind::Replace | TurnKind::Step => {
                if let Some(predecessor) = predecessor.take_if(|_| definition.keeps_history) {
                    self.carry_on_from(storage, predecessor, upstream)?;
                    self.apply_ops(storage, turn)?;
                } else if turn.kind != TurnKind::Step {
                    self.take_missed(upstream, turn.epoch.next())?;
                } else if turn.was_held && self.has_timed_out(turn.time) {
                    self.run(upstream, |feed, out| feed.idle(upstream, out).map(Some))?;
                }
                if turn.has_cluster {
                    self.divide(check)?;
                }
                let start = self.version.next_offset();
                self.run(upstream, |feed, out| feed.advance(upstream, out).map(Some))?;
                // In any other turn, readers may get other changes than the dataflow gave.
                if turn.kind == TurnKind::Step && turn.successor.is_none() {
                    self.announce(start);
                }
            }
        }
        if let Some(predecessor) = predecessor {
            self.inherit(storage, predecessor, upstream)?;
            self.apply_ops(storage, turn)?;
        }
        self.position.time = self.feed.as_ref().map_or(turn.time, Feed::time);
        Ok(())
    }

    /// Whether the clock would have closed an idle window by now, had it been able to give the stream a turn.
    fn has_timed_out(&self, now: Micros) -> bool {
        let dataflow = self.feed.as_ref().map(|feed| &feed.dataflow).filter(|dataflow| dataflow.has_idle_timeout());
        dataflow.and_then(Dataflow::next_deadline).is_some_and(|deadline| deadline <= now)
    }

    fn apply_ops(&mut self, storage: &Storage, turn: &Turn) -> Result<()> {
        turn.ops.iter().try_for_each(|op| storage.apply(&mut self.version, op, turn.epoch, turn.time))
    }

    /// Stores what one step gives as one commit.
    fn run(
        &mut self,
        upstream: &dyn Upstream,
        step: impl FnOnce(&mut Feed, &mut dyn FnMut(Delta) -> Result<()>) -> Result<Option<StepReport>>,
    ) -> Result<bool> {
        let definition = self.definition()?;
        let finder = self.version.layout.index(self.finder()).cloned();
        let (Some(feed), version, (epoch, time)) = (&mut self.feed, &mut self.version, upstream.commit()) else {
            return Ok(false);
        };
        let stamp = Stamp { commit: version.next_offset(), epoch, time };
        let inputs = || definition.derived.plan.inputs.iter().filter_map(|input| upstream.version(*input));
        let has_partial_input = inputs().any(|input| input.status.is_partial);
        let may_repeat_keys =
            definition.derived.options.state_ttl.is_some() || inputs().any(|input| input.extent().floor > 0);
        let has_every_row = !(has_partial_input || self.is_dated || may_repeat_keys) && version.extent().floor == 0;
        let finder = finder.as_deref();
        let mut output = Output {
            version,
            finder,
            stamp,
            upstream,
            may_repeat_keys,
            has_every_row,
            has_unmatched: false,
            spared: Duration::ZERO,
        };
        let report = step(feed, &mut |delta| if self.is_muted { Ok(()) } else { output.append(&delta) })?;
        self.spared += output.spared;
        output.finish(feed, report.as_ref(), has_partial_input || self.is_dated)?;
        Ok(report.is_some())
    }

    /// Writes about `most` changes to its state, and gives whether few are left.
    pub(crate) fn clean(&mut self, mut most: usize) -> Result<bool> {
        self.dataflow().map_or(Ok(()), |dataflow| dataflow.flush_some(&mut most))?;
        self.version.layout.indexes.iter().try_for_each(|index| index.flush_some(&mut most))?;
        Ok(most > 0)
    }

    pub(crate) fn capture(&mut self) -> Result<Capture> {
        self.dataflow().map_or(Ok(()), Dataflow::flush)?;
        let cached_bytes = self.dataflow().map_or(0, |dataflow| dataflow.cached_bytes());
        Capture::new(&self.version, self.document.clone(), self.position.clone(), cached_bytes)
    }

    pub(crate) fn derivation(&self) -> Derivation {
        // Of one that has yet to be filled, it is not known.
        let uses_clock = self.feed.as_ref().is_none_or(|feed| feed.dataflow.uses_clock());
        let plan = self.definition.as_ref().map(|definition| &definition.derived.plan);
        let guards = plan.filter(|_| !uses_clock).and_then(|plan| Some(guards::of(&plan.query, &plan.context().ok()?)));
        Derivation { inputs: self.inputs().to_vec(), uses_clock, guards: guards.unwrap_or_default(), pause: None }
    }

    pub fn inputs(&self) -> &[Oid] {
        self.definition.as_ref().map_or(&[], |definition| definition.inputs())
    }

    pub(crate) fn id(&self) -> Oid {
        self.version.layout.relation
    }

    pub(crate) fn version(&self) -> &Version {
        &self.version
    }

    pub(crate) fn position(&self) -> &Position {
        &self.position
    }

    pub(crate) fn dataflow(&mut self) -> Option<&mut Dataflow> {
        self.feed.as_mut().map(|feed| &mut feed.dataflow)
    }

    /// A line for each operator, unless it has stopped.
    pub(crate) fn plan(&self) -> Option<Arc<[String]>> {
        self.feed.as_ref().map(|_| self.plan.clone())
    }

    pub(crate) fn is_provisional(&self) -> bool {
        self.is_provisional
    }
}
