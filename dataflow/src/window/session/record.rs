//! How a session is stored.

use freshet_types::{Micros, Result};
use freshet_window::Span;

use crate::state::{Fields, damaged, sortable, write_field};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Unsent,
    /// Emitted while still open.
    Early,
    Closed,
    /// Only its span is left, so that rows that belong to it are known to be late. It stays for one more gap, and then
    /// for as long as the group's next session takes changes.
    Freed,
}

pub const STAGES: [Stage; 4] = [Stage::Unsent, Stage::Early, Stage::Closed, Stage::Freed];

#[derive(Clone, Copy)]
pub struct Session<'a> {
    pub span: Span,
    pub stage: Stage,
    /// The group's columns.
    pub values: &'a [u8],
    /// Its accumulators, if rows are not kept. Of a freed one that stays for the next, when that was to end.
    pub saved: &'a [u8],
    /// What was emitted.
    pub outcome: &'a [u8],
}

impl<'a> Session<'a> {
    pub fn read(bytes: &'a [u8]) -> Result<Self> {
        let (&stage, rest) = bytes.split_first().ok_or_else(damaged)?;
        let (stage, mut rest) = (*STAGES.get(usize::from(stage)).ok_or_else(damaged)?, Fields(rest));
        let span = Span { begin: rest.number()?, end: rest.number()? };
        Ok(Self { span, stage, values: rest.field()?, saved: rest.field()?, outcome: rest.0 })
    }

    pub fn write(self, out: &mut Vec<u8>) {
        out.push(self.stage as u8);
        out.extend_from_slice([self.span.begin, self.span.end].map(sortable).as_flattened());
        [self.values, self.saved].into_iter().for_each(|field| write_field(out, |out| out.extend_from_slice(field)));
        out.extend_from_slice(self.outcome);
    }

    pub fn unsent(span: Span, values: &'a [u8], saved: &'a [u8]) -> Self {
        Self { span, stage: Stage::Unsent, values, saved, outcome: &[] }
    }

    /// When the watermark takes it out of its stage.
    pub fn due(self, gap: Micros) -> Micros {
        match self.stage {
            Stage::Freed if self.saved.is_empty() => self.span.end.saturating_add(gap),
            Stage::Freed => Fields(self.saved).number().unwrap_or(self.span.end),
            _ => self.span.end,
        }
    }
}
