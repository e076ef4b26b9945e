//! Lets scans jump over keys that have been deleted.
//!
//! Deleting in key order, with a scan for each key, would otherwise pass all the keys deleted so far every time: first as
//! the cache's removed keys, and after a flush as the store's own tombstones.

use std::ops::Range;

use crate::{Direction, Space, Visitor};
use freshet_types::Result;

/// A place between keys.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Edge {
    Before(Vec<u8>),
    End,
}

impl Edge {
    pub fn after(key: &[u8]) -> Self {
        Self::Before([key, &[0]].concat())
    }

    fn key(&self) -> Option<&[u8]> {
        if let Self::Before(key) = self { Some(key) } else { None }
    }
}

/// A range in which the store has nothing to add to the cache. That holds until the cache drops an entry.
pub(super) struct Gap {
    range: Range<Edge>,
    /// Whether a scan met removed keys in it. Such a gap does not give way to one that may save nothing.
    has_removed: bool,
}

impl Default for Gap {
    fn default() -> Self {
        Self { range: Edge::End..Edge::End, has_removed: false }
    }
}

impl Gap {
    /// Visits the stored keys in `range` but outside the gap, removed or not. What lies before the first key that is not
    /// removed then becomes the gap, or part of it.
    pub fn scan(
        &mut self,
        space: &Space,
        range: Range<Edge>,
        direction: Direction,
        is_removed: impl Fn(&[u8]) -> bool,
        visit: &mut Visitor<'_>,
    ) -> Result<()> {
        let mut legs =
            [&range.start..(&range.end).min(&self.range.start), (&range.start).max(&self.range.end)..&range.end];
        if direction == Direction::Backward {
            legs.reverse();
        }
        let (mut reached, mut has_removed, mut goes_on) = (None, false, true);
        for leg in legs.into_iter().filter(|leg| !leg.is_empty()) {
            let (Some(from), true) = (leg.start.key(), goes_on) else { break };
            space.scan(from, leg.end.key(), direction, |key, value| {
                goes_on = visit(key, value)?;
                if reached.is_none() {
                    let is_passed = is_removed(key);
                    has_removed |= is_passed;
                    reached = (!is_passed || !goes_on).then(|| key.to_vec());
                }
                Ok(goes_on)
            })?;
        }
        let range = match (reached, direction) {
            (None, _) => range,
            (Some(key), Direction::Forward) => range.start..Edge::Before(key),
            (Some(key), Direction::Backward) => Edge::after(&key)..range.end,
        };
        self.learn(Self { range, has_removed });
        Ok(())
    }

    fn learn(&mut self, new: Self) {
        if new.range.start <= self.range.end && self.range.start <= new.range.end {
            let old = std::mem::take(self);
            self.range = old.range.start.min(new.range.start)..old.range.end.max(new.range.end);
            self.has_removed = old.has_removed || new.has_removed;
        } else if new.has_removed || !self.has_removed {
            *self = new;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn deleting_in_order_passes_each_key_once() {
        for direction in [Direction::Forward, Direction::Backward] {
            let (space, mut gap, mut passed) = (Space::in_memory(), Gap::default(), 0);
            space.write((0..200u8).map(|key| ([key], Some([0])))).unwrap();
            for count in 1..200 {
                let is_removed =
                    |key: &[u8]| if direction == Direction::Forward { key[0] < count } else { key[0] >= 200 - count };
                let mut visit = |key: &[u8], _: &[u8]| {
                    passed += usize::from(is_removed(key));
                    Ok(is_removed(key))
                };
                gap.scan(&space, Edge::Before(Vec::new())..Edge::End, direction, is_removed, &mut visit).unwrap();
            }
            assert_eq!(passed, 199);
        }
    }
}
