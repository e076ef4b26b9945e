//! GROUP BY and DISTINCT with no window: each step emits the groups whose results it changed.
//!
//! A step that touches many groups emits them as it goes. Should the rows that exist at the start keep coming back to groups
//! that have been emitted, the rest of them go through [`piles`], so that each group is loaded and emitted only once more.

mod calls;
mod distinct;
mod groups;
mod holdings;
mod lanes;
mod layout;
mod percentile;
mod piles;

use std::sync::Arc;

use freshet_state::Space;
use freshet_types::key::Packed;
use freshet_types::{Delta, Result};
pub use groups::{Groups, Role};
pub use lanes::{GroupLanes, Shown};
pub use layout::{Grouping, Layout, has_spellings};

use self::piles::Piles;
use crate::operator::{Inputs, Operator, Sink, Step};
use crate::outcome::Outcomes;
use crate::rows::types_of;
use crate::state::caches;

/// The child of its space that has the piles. Its groups and calls have the first few.
const PILED: u16 = 0xff00;

impl Layout {
    /// Where its rows are gathered: the group's columns, then the results.
    pub fn output(&self) -> Outcomes {
        Outcomes::new(&self.keys.types, self.calls.iter().map(|call| call.function.result()))
    }
}

pub struct Aggregate {
    layout: Arc<Layout>,
    groups: GroupLanes,
    output: Outcomes,
    piled: Space,
}

caches!(Aggregate: groups);

impl Aggregate {
    pub fn open(layout: Arc<Layout>, space: &Space) -> Result<Self> {
        let groups = GroupLanes::open(&layout, Role::Global, layout.keeps_values, space)?;
        Ok(Self { groups, output: layout.output(), piled: space.child(PILED), layout })
    }

    fn update(&mut self, keys: &Packed, delta: &Delta) -> Result<()> {
        self.groups.update(keys, delta, |_| true)
    }

    fn settle(&mut self, step: &mut Step<'_>, out: &mut Sink<'_>) -> Result<()> {
        self.groups.settle(step, |step, group, weight| {
            self.output.push(step, group.values, group.outcome, weight)?;
            // A group's two changes stay in one chunk, where operators above can see that they nearly cancel.
            if weight > 0 && self.output.rows.is_full() { out(step, self.output.rows.finish()?) } else { Ok(()) }
        })?;
        self.output.rows.drain(|delta| out(step, delta))
    }
}

impl Operator for Aggregate {
    fn step(&mut self, inputs: &mut Inputs<'_>, step: &mut Step<'_>, out: &mut Sink<'_>) -> Result<()> {
        if step.tick.is_first && self.layout.keys.is_empty() {
            self.groups.start_total()?;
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
            if self.groups.must_settle() {
                let is_revisiting = may_pile && self.groups.are_many_revisited();
                piles = is_revisiting.then(|| Piles::new(self.piled.clone()));
                self.settle(step, out)?;
            }
            step.pause(self)
        })?;
        if let Some(piles) = piles {
            piles.drain(&types_of(&self.layout.input), |delta, is_last| {
                self.update(&self.layout.keys.keys(&delta.batch)?, &delta)?;
                if is_last || self.groups.must_settle() {
                    self.settle(step, out)?;
                }
                step.pause(self)
            })?;
        }
        self.settle(step, out)
    }

    fn forget(&mut self, keys: &Packed) -> Result<()> {
        self.groups.forget(keys)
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
