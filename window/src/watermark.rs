//! How far event time has come.
//!
//! A [`Watermark`] is told once in each step what every input of its time column did, and never goes back. It knows
//! the clock only as an argument, so replaying the same steps gives the same watermarks.

use freshet_types::Micros;
use serde::{Deserialize, Serialize};

/// How soon to look again when the clock has come but something else, such as an open writer, holds time back.
const RETRY: Micros = 25_000;

/// Event time that moves with the clock: from `not_before` on, it is at best the clock less `lag`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pace {
    pub not_before: Micros,
    pub lag: Micros,
}

impl Pace {
    fn reaches(self, time: Micros) -> Micros {
        self.not_before.max(time.saturating_add(self.lag))
    }
}

/// The progress of a time column. `Micros::MIN` means none yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Frontier {
    /// Windows that end at or before this are emitted.
    pub closed: Micros,
    /// Windows that end at or before this take no more changes.
    pub freed: Micros,
    pub pace: Option<Pace>,
}

impl Default for Frontier {
    fn default() -> Self {
        Self { closed: Micros::MIN, freed: Micros::MIN, pace: None }
    }
}

fn shift(time: Micros, by: Micros) -> Micros {
    if time == Micros::MIN { time } else { time.saturating_add(by) }
}

impl Frontier {
    /// The progress of the column plus a constant.
    pub fn shifted(self, by: Micros) -> Self {
        let pace = self.pace.map(|pace| Pace { lag: pace.lag.saturating_sub(by), ..pace });
        Self { closed: shift(self.closed, by), freed: shift(self.freed, by), pace }
    }

    /// The progress of a column that both supply.
    pub fn meet(self, other: Self) -> Self {
        let slower = |(a, b): (Pace, Pace)| Pace { not_before: a.not_before.max(b.not_before), lag: a.lag.max(b.lag) };
        let pace = self.pace.zip(other.pace).map(slower);
        Self { closed: self.closed.min(other.closed), freed: self.freed.min(other.freed), pace }
    }
}

/// What one input's time column did in one step.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Observation {
    pub has_rows: bool,
    /// Of the step's new rows, leaving out times too far in the future.
    pub newest: Option<Micros>,
    /// If the server stamped the input's newest time: how far its stamps are ahead of the clock.
    pub stamp_offset: Option<Micros>,
    /// The earliest `now()` of an open writer.
    pub hold: Option<Micros>,
    /// Whether older rows may be on their way from a source, so that neither rows nor idleness move time.
    pub has_backlog: bool,
    pub advanced_to: Option<Micros>,
    /// Set if the column is a bound of other windows, whose progress then stands in for the rows'.
    pub frontier: Option<Frontier>,
}

/// The clock of one step.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tick {
    pub now: Micros,
    /// How long the server was down since the last step.
    pub downtime: Micros,
    /// Whether the step's rows were there before the query.
    pub is_first: bool,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Rules {
    pub delay: Micros,
    pub allowed_lateness: Micros,
    pub idle_timeout: Option<Micros>,
    /// Whether a join below holds rows back until all of its inputs have passed them. ADVANCE TO then moves only its input.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub follows_final_join: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Track {
    newest: Option<Micros>,
    /// The clock at its last row, or at the start, moved on by any downtime since.
    active_at: Micros,
    /// With the delay and the lateness taken off.
    frontier: Frontier,
}

impl Track {
    fn observe(&mut self, seen: &Observation, tick: Tick, idle_timeout: Option<Micros>) -> Frontier {
        let is_active = seen.has_rows || tick.is_first || seen.has_backlog;
        self.active_at = if is_active { tick.now } else { self.active_at.saturating_add(tick.downtime).min(tick.now) };
        self.newest = self.newest.max(seen.newest);
        if let Some(frontier) = seen.frontier {
            return frontier;
        }
        let (mut time, mut pace) = (self.newest.unwrap_or(Micros::MIN), None);
        if let Some(offset) = seen.stamp_offset {
            let hold = seen.hold.map_or(Micros::MAX, |hold| hold.saturating_add(offset));
            time = time.max(tick.now.saturating_add(offset)).min(hold);
            pace = Some(Pace { not_before: Micros::MIN, lag: offset.saturating_neg() });
        } else if seen.has_backlog {
            time = Micros::MIN;
        } else if let (Some(timeout), Some(newest)) = (idle_timeout, self.newest) {
            let idle =
                Pace { not_before: self.active_at.saturating_add(timeout), lag: self.active_at.saturating_sub(newest) };
            if tick.now >= idle.not_before {
                time = tick.now.saturating_sub(idle.lag);
            }
            pace = Some(idle);
        }
        Frontier { closed: time, freed: time, pace }
    }

    fn idle_at(&self, rules: Rules) -> Option<Micros> {
        rules.idle_timeout.map(|timeout| self.active_at.saturating_add(timeout))
    }
}

/// The watermark of one window clause, or of one side of an interval join. Its serialised form is stored.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Watermark {
    sources: Vec<Track>,
    frontier: Frontier,
    now: Micros,
}

impl Watermark {
    pub fn frontier(&self) -> Frontier {
        self.frontier
    }

    /// Ends a step. Each input comes with the constant that the query adds to its times, always in the same order.
    pub fn advance(&mut self, rules: Rules, tick: Tick, inputs: impl Iterator<Item = (Observation, Micros)>) {
        let (mut active, mut idle, mut advanced_to) = (None::<Frontier>, Frontier::default(), Micros::MIN);
        for (number, (seen, by)) in inputs.enumerate() {
            if number == self.sources.len() {
                self.sources.push(Track { active_at: tick.now, ..Track::default() });
            }
            let source = &mut self.sources[number];
            let mut own = source.observe(&seen, tick, rules.idle_timeout).shifted(by.saturating_sub(rules.delay));
            match seen.advanced_to.filter(|_| seen.frontier.is_none()) {
                Some(to) if rules.follows_final_join => {
                    (own.closed, own.freed) = (own.closed.max(shift(to, by)), own.freed.max(shift(to, by)));
                }
                Some(to) => advanced_to = advanced_to.max(to),
                None => {}
            }
            own.freed = shift(own.freed, -rules.allowed_lateness);
            source.frontier = own;
            // A stamped input keeps time by itself, and its open writers must hold the others back.
            if seen.stamp_offset.is_none() && source.idle_at(rules).is_some_and(|at| at <= tick.now) {
                idle = std::cmp::max_by_key(idle, own, |frontier| frontier.closed);
            } else {
                active = Some(active.map_or(own, |others| others.meet(own)));
            }
        }
        let reached = active.unwrap_or(idle);
        self.now = tick.now;
        self.frontier = Frontier {
            closed: self.frontier.closed.max(reached.closed).max(advanced_to),
            freed: self.frontier.freed.max(reached.freed).max(shift(advanced_to, -rules.allowed_lateness)),
            pace: if rules.idle_timeout.is_some() { self.quickest_pace() } else { reached.pace },
        };
    }

    /// Puts it where another query's watermark is, whatever its inputs say. The next step goes on from there.
    pub fn set(&mut self, at: Micros) {
        self.frontier = Frontier { closed: at, freed: at, pace: None };
    }

    fn quickest_pace(&self) -> Option<Pace> {
        let quicker = |a: Pace, b: Pace| Pace { not_before: a.not_before.min(b.not_before), lag: a.lag.min(b.lag) };
        self.sources.iter().filter_map(|source| source.frontier.pace).reduce(quicker)
    }

    /// When, with no more rows, the clock may bring `closed` to `target`. Always after the last step.
    pub fn deadline(&self, rules: Rules, target: Micros) -> Option<Micros> {
        let reaches = |source: &Track| match source.frontier.closed >= target {
            true => Some(Micros::MIN),
            false => source.frontier.pace.map(|pace| pace.reaches(target)),
        };
        let mut due = self.sources.iter().filter_map(reaches).min()?;
        for source in &self.sources {
            let is_stamped = source.frontier.pace.is_some_and(|pace| pace.not_before == Micros::MIN);
            let steps_aside = source.idle_at(rules).filter(|_| !is_stamped);
            due = due.max(reaches(source).into_iter().chain(steps_aside).min()?);
        }
        Some(if due > self.now { due } else { self.now.saturating_add(RETRY) })
    }

    /// When the clock may bring `freed` to `target`.
    pub fn deadline_to_free(&self, rules: Rules, target: Micros) -> Option<Micros> {
        let lateness = self.frontier.closed.saturating_sub(self.frontier.freed).max(rules.allowed_lateness);
        self.deadline(rules, target.saturating_add(lateness))
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    fn row(time: Option<Micros>) -> Observation {
        Observation { has_rows: time.is_some(), newest: time, ..Observation::default() }
    }

    fn step(watermark: &mut Watermark, rules: Rules, now: Micros, inputs: &[Observation]) -> Micros {
        watermark.advance(rules, Tick { now, ..Tick::default() }, inputs.iter().map(|&seen| (seen, 0)));
        watermark.frontier().closed
    }

    #[test]
    fn is_the_lowest_newest_time_less_the_delay() {
        let (mut rng, rules) = (StdRng::seed_from_u64(4), Rules { delay: 5, allowed_lateness: 3, ..Rules::default() });
        let (mut watermark, mut newest) = (Watermark::default(), [None; 2]);
        for now in 0..500 {
            let times = [(); 2].map(|()| rng.random_bool(0.4).then(|| now - rng.random_range(0..300)));
            newest = [newest[0].max(times[0]), newest[1].max(times[1])];
            let expected = newest[0].min(newest[1]).map_or(Micros::MIN, |time| time - 5);
            assert_eq!(step(&mut watermark, rules, now, &times.map(row)), expected);
            assert_eq!(watermark.frontier().freed, shift(expected, -3));
        }
    }

    #[test]
    fn a_deadline_is_the_first_tick_that_reaches_its_target() {
        let (mut rng, rules) =
            (StdRng::seed_from_u64(5), Rules { delay: 2, idle_timeout: Some(7), ..Rules::default() });
        for _ in 0..500 {
            let mut watermark = Watermark::default();
            step(&mut watermark, rules, 0, &[row(Some(0)), row(None)]);
            for now in 1..10 {
                let times = [(); 2].map(|()| rng.random_bool(0.2).then(|| rng.random_range(0..30)));
                step(&mut watermark, rules, now, &times.map(row));
            }
            let target = watermark.frontier().closed.max(0) + rng.random_range(1..20);
            let deadline = watermark.deadline(rules, target);
            assert_eq!(deadline, (10..200).find(|&now| step(&mut watermark, rules, now, &[row(None); 2]) >= target));
        }
    }

    #[test]
    fn stamped_time_follows_the_clock_up_to_a_hold() {
        let (mut watermark, rules) = (Watermark::default(), Rules::default());
        let stamped = |time, hold| [Observation { stamp_offset: Some(0), hold, ..row(time) }];
        assert_eq!(step(&mut watermark, rules, 10, &stamped(Some(9), None)), 10);
        assert_eq!(watermark.deadline(rules, 15), Some(15));
        assert_eq!(step(&mut watermark, rules, 20, &stamped(Some(19), Some(12))), 12);
        assert_eq!(step(&mut watermark, rules, 30, &stamped(None, None)), 30);
    }

    #[test]
    fn a_backlog_holds_time_until_it_has_been_read() {
        let (mut watermark, rules) = (Watermark::default(), Rules { idle_timeout: Some(5), ..Rules::default() });
        let behind = |time| [Observation { has_backlog: true, ..row(time) }];
        assert_eq!(step(&mut watermark, rules, 0, &[row(Some(1))]), 1);
        assert_eq!(step(&mut watermark, rules, 1, &behind(Some(90))), 1);
        assert_eq!(step(&mut watermark, rules, 50, &behind(None)), 1);
        assert_eq!(step(&mut watermark, rules, 51, &[row(Some(2))]), 90);
    }

    #[test]
    fn downtime_is_not_idle_time() {
        let (mut watermark, rules) = (Watermark::default(), Rules { idle_timeout: Some(5), ..Rules::default() });
        step(&mut watermark, rules, 100, &[row(Some(1))]);
        watermark.advance(rules, Tick { now: 1002, downtime: 900, is_first: false }, [(row(None), 0)].into_iter());
        assert_eq!(watermark.frontier().closed, 1);
        assert_eq!(step(&mut watermark, rules, 1005, &[row(None)]), 6);
    }
}
