//! Aggregates over frames that move forward, at a constant amortised cost for each row that enters or leaves.

use std::ops::Range;

use arrow::array::ArrayRef;
use freshet_types::{ColumnBuilder, Context, Result, Type, Value, bail};

use super::fold::{Fold, Removal};

/// The rows of a frame, in order. EXCLUDE cuts it in up to three pieces; otherwise the last two are `0..0`.
pub(crate) type FrameRows = [Range<usize>; 3];

/// Results that grow with their frames take quadratic space, which a short query could make enormous.
const MAX_RESULT_BYTES: usize = 1 << 30;

/// The state of one piece of a frame: that of the last of `suffixes`, followed by `tail`.
#[derive(Default)]
struct Slider<S> {
    rows: Range<usize>,
    /// For each of the first rows, last row first: the state from that row up to where `tail` starts.
    suffixes: Vec<S>,
    tail: S,
}

impl<S: Clone + Default> Slider<S> {
    fn move_to<F: Fold<State = S>>(&mut self, to: &Range<usize>, fold: &F, add: &impl Fn(&mut S, usize, i64)) {
        let from = std::mem::replace(&mut self.rows, to.clone());
        let overlaps = (from.start..from.end).contains(&to.start) && to.end >= from.end;
        let leaving = from.start..to.start;
        let mut entering = from.end..to.end;
        match fold.removal() {
            _ if overlaps && leaving.is_empty() => {}
            Removal::Invert if overlaps => leaving.for_each(|row| add(&mut self.tail, row, -1)),
            Removal::Combine if overlaps && leaving.len() <= self.suffixes.len() => {
                self.suffixes.truncate(self.suffixes.len() - leaving.len());
            }
            Removal::Combine if overlaps => {
                self.suffixes.clear();
                self.tail = S::default();
                for row in (to.start..from.end).rev() {
                    let mut state = S::default();
                    add(&mut state, row, 1);
                    if let Some(later) = self.suffixes.last() {
                        fold.combine(&mut state, later);
                    }
                    self.suffixes.push(state);
                }
            }
            _ => {
                self.suffixes.clear();
                self.tail = S::default();
                entering = to.clone();
            }
        }
        entering.for_each(|row| add(&mut self.tail, row, 1));
    }
}

pub(super) fn evaluate<F: Fold>(
    fold: &F,
    add: impl Fn(&mut F::State, usize, i64),
    frames: &mut dyn Iterator<Item = FrameRows>,
    result: Type,
    context: &Context,
) -> Result<ArrayRef> {
    let mut out = ColumnBuilder::new(result, frames.size_hint().0);
    let mut sliders: [Slider<F::State>; 3] = Default::default();
    let (mut previous, mut value, mut value_bytes, mut total_bytes) = (None, Value::Null, 0, 0);
    for (row, frame) in frames.enumerate() {
        if row % 1024 == 0 {
            context.interrupt.check()?;
        }
        if previous.as_ref() != Some(&frame) {
            let pieces = if frame[1] == (0..0) && frame[2] == (0..0) { 1 } else { 3 };
            let sliders = &mut sliders[..pieces];
            sliders.iter_mut().zip(&frame).for_each(|(slider, rows)| slider.move_to(rows, fold, &add));
            let mut whole = F::State::default();
            let state = if pieces == 1 && sliders[0].suffixes.is_empty() {
                &sliders[0].tail
            } else {
                let parts = sliders.iter().flat_map(|slider| slider.suffixes.last().into_iter().chain([&slider.tail]));
                parts.for_each(|part| fold.combine(&mut whole, part));
                &whole
            };
            (previous, value) = (Some(frame), fold.finish(state)?);
            value_bytes = if fold.removal() == Removal::Replay { F::heap(state) } else { 0 };
        }
        total_bytes += value_bytes;
        if total_bytes > MAX_RESULT_BYTES {
            bail!(PROGRAM_LIMIT_EXCEEDED, "the results of a window function exceed 1 GB");
        }
        out.push(&value)?;
    }
    Ok(out.finish())
}
