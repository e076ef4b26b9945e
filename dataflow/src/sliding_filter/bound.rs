//! A sliding filter's bound as a function of the clock: where it is, when it gets somewhere, and when it steps back.

use arrow::array::Array;
use freshet_plan::eval::Evaluator;
use freshet_types::{Micros, Result, batch_of};

use crate::band::HOUR;
use crate::rows::{integers, timestamps};

/// How many clock times are tried at once in narrowing a search.
const PROBES: i64 = 32;

/// A search ends when it is this close.
const PRECISION: Micros = 1 << 10;

/// A bound steps back by half an hour at least, and by a day at most. An outlook is made from samples over twice the
/// time for which it is used.
const SAMPLE_INTERVAL: Micros = HOUR / 4;
const OUTLOOK_LIFE: Micros = 48 * HOUR;

pub struct MovingBound(pub Evaluator);

#[derive(Clone, Copy)]
pub struct Outlook {
    /// The bound does not step back before this.
    pub until: Micros,
    /// The least to which it then steps back, if it does.
    pub lowest: Option<i64>,
}

impl Outlook {
    /// The last clock that is sure to be before the step back.
    pub fn just_before(self) -> Micros {
        self.until - PRECISION
    }
}

impl MovingBound {
    pub fn at(&self, clock: Micros) -> Result<Option<i64>> {
        Ok(self.at_each(&[clock])?.pop().flatten())
    }

    fn at_each(&self, clocks: &[Micros]) -> Result<Vec<Option<i64>>> {
        let bounds = self.0.evaluate(&batch_of(vec![timestamps(clocks.to_vec())], clocks.len())?)?;
        Ok(integers(&bounds)?.iter().enumerate().map(|(at, &bound)| bounds.is_valid(at).then_some(bound)).collect())
    }

    /// The first clock after `now`, and up to `until`, at which it reaches `target`. `None` if not within seventy years.
    pub fn reaches(&self, now: Micros, until: Micros, target: i64) -> Result<Option<Micros>> {
        let clocks = (10..52).map(|power| now.saturating_add(1 << power).min(until)).collect();
        match self.first(now, clocks, |bound| bound >= Some(target)) {
            Err(error) if error.state.is_caused_by_data() => Ok(None),
            found => found,
        }
    }

    /// `test` fails at `before`, and passes from some time on. It is looked for up to the last of `clocks`.
    fn first(
        &self,
        mut before: Micros,
        mut clocks: Vec<Micros>,
        test: impl Fn(Option<i64>) -> bool,
    ) -> Result<Option<Micros>> {
        loop {
            let Some(at) = self.at_each(&clocks)?.into_iter().position(&test) else { return Ok(None) };
            let after = clocks[at];
            before = at.checked_sub(1).map_or(before, |at| clocks[at]);
            if after - before <= PRECISION {
                return Ok(Some(after));
            }
            clocks = (0..PROBES).rev().map(|back| after - (after - before) / PROBES * back).collect();
        }
    }

    pub fn outlook(&self, now: Micros) -> Result<Outlook> {
        let clocks: Vec<_> = (0..=2 * OUTLOOK_LIFE / SAMPLE_INTERVAL).map(|n| now + n * SAMPLE_INTERVAL).collect();
        let (bounds, mut outlook) = (self.at_each(&clocks)?, Outlook { until: now + OUTLOOK_LIFE, lowest: None });
        for at in (1..clocks.len()).filter(|&at| bounds[at] < bounds[at - 1]) {
            let fall =
                self.first(clocks[at - 1], vec![clocks[at]], |bound| bound < bounds[at - 1])?.unwrap_or(clocks[at]);
            let lowest = self.at(fall)?.map(|bound| bound.saturating_sub(PRECISION));
            outlook =
                Outlook { until: outlook.until.min(fall), lowest: outlook.lowest.into_iter().chain(lowest).min() };
        }
        Ok(outlook)
    }
}
