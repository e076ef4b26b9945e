//! What was computed for a group or a row, as bytes, so that exactly the same can be retracted later.

use freshet_types::{Result, Type, row, text};

use crate::exchange::Emitted;
use crate::operator::Step;
use crate::rows::RowBuffer;
use crate::state::{Fields, join, write_field};

#[derive(Clone, Copy)]
pub enum Outcome<'a> {
    /// No row is emitted. Its bytes are empty.
    Absent,
    /// Encoded as a row.
    Values(&'a [u8]),
    /// Encoded by [`Failures::encode`](crate::failures::Failures::encode).
    Failed(&'a [u8]),
}

impl<'a> Outcome<'a> {
    #[inline]
    pub fn read(bytes: &'a [u8]) -> Self {
        match bytes {
            [] => Self::Absent,
            [0, values @ ..] => Self::Values(values),
            [_, error @ ..] => Self::Failed(error),
        }
    }

    #[inline]
    pub fn write(self, out: &mut Vec<u8>) {
        if let Self::Values(bytes) | Self::Failed(bytes) = self {
            out.push(matches!(self, Self::Failed(_)).into());
            out.extend_from_slice(bytes);
        }
    }
}

/// Emits from a lane what [`Outcomes::take`] takes.
#[inline]
pub fn emit(emitted: &mut Emitted, leading: &[u8], outcome: &[u8], weight: i64) {
    if !outcome.is_empty() {
        emitted.push(weight, |out| {
            write_field(out, |out| out.extend_from_slice(leading));
            out.extend_from_slice(outcome);
        });
    }
}

/// Gathers rows that are some columns followed by an outcome. Failed ones go to the step's failures instead.
pub struct Outcomes {
    leading: Vec<Type>,
    pub rows: RowBuffer,
    buffer: Vec<u8>,
}

impl Outcomes {
    pub fn new(leading: &[Type], results: impl Iterator<Item = Type>) -> Self {
        let types: Vec<_> = leading.iter().copied().chain(results).collect();
        Self { leading: leading.to_vec(), rows: RowBuffer::new(&types), buffer: Vec::new() }
    }

    #[inline]
    pub fn take(&mut self, step: &mut Step<'_>, emitted: &[u8], weight: i64) -> Result<()> {
        let mut emitted = Fields(emitted);
        self.push(step, emitted.field()?, emitted.0, weight).map(drop)
    }

    /// Gives whether a row was added.
    #[inline]
    pub fn push(&mut self, step: &mut Step<'_>, leading: &[u8], outcome: &[u8], weight: i64) -> Result<bool> {
        match Outcome::read(outcome) {
            Outcome::Absent => Ok(false),
            Outcome::Values(values) => {
                self.rows.push(join(&mut self.buffer, &[leading, values]), weight).map(|()| true)
            }
            Outcome::Failed(error) => {
                let columns = row::decode(&self.leading, [leading].into_iter())?;
                let data = text::describe_row(&self.leading, &columns, 0, step.context);
                step.failures.add(error, &data, weight, &[]).map(|()| false)
            }
        }
    }
}
