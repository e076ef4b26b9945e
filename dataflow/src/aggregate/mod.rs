//! GROUP BY and DISTINCT with no window: each step emits the groups whose results it changed.
//!
//! A step that touches many groups emits them as it goes. Should the rows that exist at the start keep coming back to groups
//! that have been emitted, the rest of them go through [`piles`], so that each group is loaded and emitted only once more.

mod calls;
mod distinct;
mod groups;
mod holdings;
mod layout;
mod percentile;
mod piles;

use std::sync::Arc;

pub use calls::is_first_or_last;
use freshet_state::Space;
use freshet_types::key::Packed;
use freshet_types::{Delta, Result};
pub use groups::{Change, Groups, Role};
pub use layout::{Grouping, Layout, has_spellings};

use self::calls::Method;
use self::piles::Piles;
use crate::exchange::{Emitted, Exchange, Queue};
use crate::operator::{Inputs, Operator, Sink, Step};
use crate::outcome::{self, Outcomes};
use crate::rows::{pick, types_of};
use crate::state::caches;

/// The child of its space that has the piles. Its groups and calls have the first few.
const PILED: u16 = 0xff00;

impl Layout {
    /// Where its rows are gathered: the group's columns, then the results.
    pub fn output(&self) -> Outcomes {
        Outcomes::new(&self.keys.types, self.calls.iter().map(|call| call.function.result()))
    }
}

/// Some of the groups.
struct Lane {
    groups: Groups,
    /// For each touched group, how many rows the operator had taken before it was.
    ordinals: Vec<u64>,
}

caches!(Lane: groups);

impl Lane {
    /// Adds these `rows` of a chunk, before which the operator had taken `passed`.
    fn update(&mut self, keys: &Packed, delta: &Delta, rows: &[u32], passed: u64) -> Result<()> {
        let (own_keys, delta) = ((rows.len() < keys.len()).then(|| keys.pick(rows)), pick(delta, rows)?);
        let slots = self.groups.resolve(own_keys.as_ref().unwrap_or(keys), Some(&delta))?;
        self.groups.touch(slots.iter().copied())?;
        for (slot, &row) in slots.iter().zip(rows) {
            if self.groups.touched().get(self.ordinals.len()) == Some(slot) {
                self.ordinals.push(passed + u64::from(row));
            }
        }
        self.groups.update(&slots, &delta)
    }

    /// The queue has one item: the place of the first touched group that has yet to be settled.
    fn settle(&mut self, queue: &mut Queue<usize>, emitted: &mut Emitted) -> Result<()> {
        let Some((_, first)) = queue.pop_front() else { return Ok(()) };
        let next = self.groups.settle_some(first, |groups, change| {
            emitted.ordinal = self.ordinals[change.place];
            outcome::emit(emitted, groups.values(change.slot), change.outcome, change.weight);
            Ok(())
        })?;
        match next {
            Some(next) => queue.push_back((self.ordinals[next], next)),
            None => self.ordinals = Vec::new(),
        }
        Ok(())
    }
}

pub struct Aggregate {
    layout: Arc<Layout>,
    lanes: Exchange<Lane>,
    /// How many rows it has taken since it was opened.
    passed: u64,
    output: Outcomes,
    piled: Space,
}

caches!(Aggregate: lanes);

impl Aggregate {
    pub fn open(layout: Arc<Layout>, space: &Space) -> Result<Self> {
        let lane = || Ok(Lane { groups: Groups::open(&layout, Role::Global, space)?, ordinals: Vec::new() });
        // Dealing a row costs more than an accumulator does. Stored rows are numbered by one count for all groups.
        let stores_rows = layout.methods.iter().any(|method| matches!(method, Method::Stored(..)));
        let is_whole = layout.keys.is_empty() || !layout.keeps_values || stores_rows;
        Ok(Self {
            lanes: if is_whole { Exchange::of_one(lane()?) } else { Exchange::open(lane)? },
            passed: 0,
            output: layout.output(),
            piled: space.child(PILED),
            layout,
        })
    }

    fn groups(&mut self) -> impl Iterator<Item = &Groups> {
        self.lanes.lanes().map(|lane| &lane.groups)
    }

    fn touched(&mut self) -> usize {
        self.groups().map(|groups| groups.touched().len()).sum()
    }

    fn update(&mut self, keys: &Packed, delta: &Delta) -> Result<()> {
        let passed = self.passed;
        self.passed += delta.len() as u64;
        self.lanes
            .fork(keys.iter().zip(0..), delta.len(), |lane, rows| lane.update(keys, delta, &rows, passed))
            .map(drop)
    }

    /// Whether more than a quarter of the touched groups had a result before.
    fn are_many_revisited(&mut self) -> bool {
        4 * self.groups().map(Groups::revisited).sum::<usize>() > self.touched()
    }

    fn settle(&mut self, step: &mut Step<'_>, out: &mut Sink<'_>) -> Result<()> {
        let touched = self.touched();
        let queues = self
            .lanes
            .lanes()
            .map(|lane| Queue::from_iter(lane.ordinals.first().map(|&ordinal| (ordinal, 0))))
            .collect();
        self.lanes.merge(step, queues, touched, Lane::settle, |step, emitted, weight| {
            self.output.take(step, emitted, weight)?;
            // A group's two changes stay in one chunk, where operators above can see that they nearly cancel.
            if weight > 0 && self.output.rows.is_full() { out(step, self.output.rows.finish()?) } else { Ok(()) }
        })?;
        self.output.rows.drain(|delta| out(step, delta))
    }
}

impl Operator for Aggregate {
    fn step(&mut self, inputs: &mut Inputs<'_>, step: &mut Step<'_>, out: &mut Sink<'_>) -> Result<()> {
        if step.tick.is_first && self.layout.keys.is_empty() {
            let mut key = Packed::default();
            key.push(&[]);
            let Lane { groups, ordinals } = self.lanes.of(&[]);
            let slot = groups.resolve(&key, None)?[0];
            groups.touch_unsent(slot);
            ordinals.push(0);
        }
        // DISTINCT emits a group once in any case, and keeps the order of its input.
        let (may_pile, mut piles) = (step.tick.is_first && !self.layout.calls.is_empty(), None::<Piles>);
        inputs.run(0, step, &mut |step, delta| {
            let keys = self.layout.keys.keys(&delta.batch)?;
            if let Some(piles) = &mut piles {
                piles.push(&keys, &delta)?;
            } else {
                self.update(&keys, &delta)?;
            }
            if Groups::must_settle(self.groups()) {
                let is_revisiting = may_pile && self.are_many_revisited();
                piles = is_revisiting.then(|| Piles::new(self.piled.clone()));
                self.settle(step, out)?;
            }
            step.pause(self)
        })?;
        if let Some(piles) = piles {
            piles.drain(&types_of(&self.layout.input), |delta, is_last| {
                self.update(&self.layout.keys.keys(&delta.batch)?, &delta)?;
                if is_last || Groups::must_settle(self.groups()) {
                    self.settle(step, out)?;
                }
                step.pause(self)
            })?;
        }
        self.settle(step, out)
    }

    fn forget(&mut self, keys: &Packed) -> Result<()> {
        self.lanes.fork(keys.iter().zip(0..), keys.len(), |lane, own| lane.groups.forget(&keys.pick(&own))).map(drop)
    }

    fn describe(&self, detail: &str) -> String {
        let state = match (self.layout.keys.is_empty(), self.layout.keeps_values) {
            (true, false) => "one row, bounded",
            (true, true) => "the input's values, unbounded",
            (false, false) => "one row for each group, unbounded",
            (false, true) => "each group and its values, unbounded",
        };
        format!("Aggregate{detail}  [state: {state}]")
    }
}
