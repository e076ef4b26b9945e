//! Computes the results of sessions, from their accumulators or their rows.

use std::ops::Bound;

use freshet_state::{Direction, Table};
use freshet_types::key::Packed;
use freshet_types::{Delta, Result};
use freshet_window::{Frontier, Span};
use hashbrown::HashMap;

use super::lane::Lane;
use super::record::Session;
use super::running::LEAST_ROWS;
use crate::aggregate::{Groups, Role};
use crate::rows::{RowBuffer, types_of};
use crate::state::{Cache, sortable};

impl Lane {
    /// The outcomes of sessions, each given with its group.
    pub(super) fn evaluate(&mut self, frontier: Frontier, sessions: &[(&[u8], Session<'_>)]) -> Result<Packed> {
        let (layout, space) = (self.trial.layout.clone(), self.sessions.space().clone());
        let input = types_of(&layout.input);
        let mut groups = Groups::scratch(&layout, Role::Scratch, sessions.len())?;
        let (mut rows, mut slots, mut known) = (RowBuffer::new(&input), Vec::new(), HashMap::new());
        for (slot, &(group, session)) in (0..).zip(sessions) {
            if self.rows.is_none() {
                groups.merge(slot, session.saved)?;
                continue;
            }
            let may_change = session.span.end > frontier.freed;
            let mut running = self.running.as_mut().and_then(|running| running.take(group, session.span));
            if running.is_none() && may_change && self.running.is_some() && self.is_long(group, session.span)? {
                let (mut own, mut rows) = (Groups::scratch(&layout, Role::Running, 1)?, RowBuffer::new(&input));
                let mut feed =
                    |delta: Delta| own.update(&vec![0; delta.len()], &delta).and(space.check_fits(own.cached_bytes()));
                self.read_rows(group, session.span, &mut rows, |rows| {
                    if rows.is_full() { rows.drain(&mut feed) } else { Ok(()) }
                })?;
                rows.drain(feed)?;
                running = Some(own);
            }
            if let (Some(mut own), Some(cache)) = (running, &mut self.running) {
                known.insert(slot as usize, own.outcomes(&[0])?);
                if may_change {
                    cache.put(group, session.span, own);
                }
                continue;
            }
            self.read_rows(group, session.span, &mut rows, |rows| {
                slots.push(slot);
                if rows.is_full() {
                    groups.update(&std::mem::take(&mut slots), &rows.finish()?)?;
                    space.check_fits(groups.cached_bytes()).and(layout.context.interrupt.check())?;
                }
                Ok(())
            })?;
        }
        rows.drain(|delta| groups.update(&slots, &delta))?;
        let (computed, mut outcomes) =
            (groups.outcomes(&(0..sessions.len() as u32).collect::<Vec<_>>())?, Packed::default());
        if known.is_empty() {
            return Ok(computed);
        }
        (0..sessions.len()).for_each(|at| outcomes.push(known.get(&at).map_or(computed.get(at), |own| own.get(0))));
        Ok(outcomes)
    }

    fn is_long(&mut self, group: &[u8], span: Span) -> Result<bool> {
        let (Some(stored), mut count) = (&mut self.rows, 0) else { return Ok(false) };
        stored.rows.scan(group, Bound::Included(&sortable(span.begin)), Direction::Forward, |key, _| {
            let is_inside = *key < sortable(span.end)[..];
            count += usize::from(is_inside);
            Ok(is_inside && count < LEAST_ROWS)
        })?;
        Ok(count == LEAST_ROWS)
    }

    /// Adds a session's rows to `rows`, and calls `added` after each.
    fn read_rows(
        &mut self,
        group: &[u8],
        span: Span,
        rows: &mut RowBuffer,
        mut added: impl FnMut(&mut RowBuffer) -> Result<()>,
    ) -> Result<()> {
        let Some(stored) = &mut self.rows else { return Ok(()) };
        stored.rows.scan(group, Bound::Included(&sortable(span.begin)), Direction::Forward, |key, value| {
            if *key >= sortable(span.end)[..] {
                return Ok(false);
            }
            let (weight, row) = Table::counted(value)?;
            rows.push(row, weight)?;
            added(rows).map(|()| true)
        })
    }
}
