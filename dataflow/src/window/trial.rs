//! Finds out which closed groups give a row that fails, in the aggregate or just above it.

use std::sync::Arc;

use freshet_types::Result;
use freshet_window::Span;

use super::with_windows;
use crate::aggregate::Layout;
use crate::outcome::Outcome;
use crate::sequel::Sequel;

pub struct Trial {
    pub layout: Arc<Layout>,
    pub sequel: Sequel,
}

impl Trial {
    pub fn may_fail(&self) -> bool {
        self.sequel.computes || self.layout.calls.iter().any(|call| call.function.name() != "count")
    }

    /// Which of some closed groups give a row that fails. Each comes with its window, its columns and its outcome.
    pub fn failing(&self, groups: &[(Span, &[u8], &[u8])]) -> Result<Vec<usize>> {
        let (mut failing, mut places, mut windows) = (Vec::new(), Vec::new(), Vec::new());
        let mut rows = self.layout.output().rows;
        for (at, &(span, values, outcome)) in groups.iter().enumerate() {
            match Outcome::read(outcome) {
                Outcome::Absent => {}
                Outcome::Failed(_) => failing.push(at),
                Outcome::Values(results) => {
                    rows.push(&[values, results].concat(), 1)?;
                    places.push(at);
                    windows.push((span, true));
                }
            }
        }
        let rows = with_windows(rows.finish()?, self.layout.keys.types.len(), &windows)?;
        failing.extend(self.sequel.failing(&rows.batch)?.into_iter().map(|row| places[row]));
        Ok(failing)
    }
}
