//! Which TUMBLE and HOP windows a time falls in.
//!
//! A window is named by its end on the local timeline, an [`End`]. Ends sort as the windows close.

use freshet_types::time::Zone;
use freshet_types::{Micros, Result, error};

use crate::timeline::Timeline;
use crate::{Span, is_finite};

/// The most windows that one row may fall in.
pub const MAX_WINDOWS_PER_ROW: i64 = 100_000;

/// A range of at most this many windows is cut into single ones, which costs less than going by halves.
const SHORT_RANGE: i64 = 8;

/// A window's end in local time.
pub type End = Micros;

/// Windows of one size that begin at every multiple of the slide.
#[derive(Clone)]
pub struct Hop {
    size: Micros,
    slide: Micros,
    timeline: Timeline,
}

/// A stretch of time in which no window begins or ends, so that all its rows are in the same windows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pane {
    /// In UTC.
    pub span: Span,
    pub first: End,
    /// Zero in a gap between windows.
    pub windows: i64,
}

fn clamp(time: i128) -> Micros {
    time.clamp(Micros::MIN.into(), Micros::MAX.into()) as Micros
}

impl Hop {
    pub fn new(size: Micros, slide: Micros, zone: Option<&str>) -> Result<Self> {
        if size <= 0 || slide <= 0 {
            return Err(error!(INVALID_PARAMETER_VALUE, "a window's size and slide must be positive"));
        }
        if (size - 1) / slide >= MAX_WINDOWS_PER_ROW {
            let message = error!(INVALID_PARAMETER_VALUE, "HOP would put a row in over {MAX_WINDOWS_PER_ROW} windows");
            return Err(message.with_hint("Use a larger slide or a smaller size."));
        }
        let timeline = match zone {
            Some(name) => Timeline::new(Zone::parse(name)?, size, slide),
            None => Timeline::Offset(0),
        };
        Ok(Self { size, slide, timeline })
    }

    /// Whether a row may be in more than one window.
    pub fn overlaps(&self) -> bool {
        self.size > self.slide
    }

    /// The first window that a watermark of `time` leaves open.
    pub fn first_end_after(&self, time: Micros) -> End {
        if time == Micros::MIN {
            return time;
        }
        clamp(self.end_after(self.timeline.to_local(time).into()))
    }

    fn end_after(&self, local: i128) -> i128 {
        let (size, slide) = (i128::from(self.size), i128::from(self.slide));
        ((local - size).div_euclid(slide) + 1) * slide + size
    }

    /// `None` for an infinite time, and for one whose windows reach past the range of timestamps.
    pub fn pane(&self, time: Micros) -> Option<Pane> {
        let (size, slide) = (i128::from(self.size), i128::from(self.slide));
        let local = i128::from(self.timeline.to_local(time));
        let (first, last_begin) = (self.end_after(local), local.div_euclid(slide) * slide);
        if ![time, clamp(first - size), clamp(first), clamp(last_begin + size)].into_iter().all(is_finite) {
            return None;
        }
        let (begin, end) = (last_begin.max(first - slide), first.min(last_begin + slide));
        let span = Span { begin: self.timeline.to_utc(clamp(begin)), end: self.timeline.to_utc(clamp(end)) };
        Some(Pane { span, first: clamp(first), windows: ((last_begin + size - first) / slide + 1) as i64 })
    }

    /// The windows of a pane, earliest first.
    pub fn ends(&self, first: End, windows: i64) -> impl Iterator<Item = End> + use<> {
        let slide = self.slide;
        (0..windows).map(move |n| first.saturating_add(n * slide))
    }

    /// Cuts a range of windows into its first and shorter ranges, each given as a first window and a count.
    ///
    /// The counts are powers of two and the ranges start at multiples of them, so the ranges cut from neighbouring
    /// panes coincide. Cutting each again when its first window closes takes a pane to `n` windows in `log n` moves.
    pub fn split(&self, mut first: End, mut windows: i64) -> impl Iterator<Item = (End, i64)> + use<> {
        let (slide, is_short, mut length) = (self.slide, windows <= SHORT_RANGE, 1);
        std::iter::from_fn(move || {
            let range = (windows > 0).then_some((first, length))?;
            (first, windows) = (first.saturating_add(length * slide), windows - length);
            if !is_short {
                length = 1 << first.div_euclid(slide).trailing_zeros().min(windows.max(1).ilog2());
            }
            Some(range)
        })
    }

    /// A window's bounds in UTC.
    #[inline]
    pub fn span(&self, end: End) -> Span {
        Span { begin: self.timeline.to_utc(end.saturating_sub(self.size)), end: self.timeline.to_utc(end) }
    }

    /// The windows that hold `time`, earliest first.
    pub fn windows(&self, time: Micros) -> impl Iterator<Item = Span> {
        let (first, windows) = self.pane(time).map_or((0, 0), |pane| (pane.first, pane.windows));
        self.ends(first, windows).map(|end| self.span(end))
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    const HOUR: Micros = 3_600_000_000;

    #[test]
    fn agrees_with_trying_every_window() {
        let mut rng = StdRng::seed_from_u64(1);
        for _ in 0..5000 {
            let (size, slide, time) = (rng.random_range(1..20), rng.random_range(1..20), rng.random_range(-50..50));
            let hop = Hop::new(size, slide, None).unwrap();
            let all = || (-100..100).map(|n| Span { begin: n * slide, end: n * slide + size });
            let holding = |time| all().filter(|span| span.contains(time)).collect::<Vec<_>>();
            assert_eq!(hop.windows(time).collect::<Vec<_>>(), holding(time));
            assert_eq!(Some(hop.first_end_after(time)), all().map(|span| span.end).find(|&end| end > time));
            let span = hop.pane(time).unwrap().span;
            assert!(span.contains(time) && holding(span.begin) == holding(span.end - 1));
        }
    }

    #[test]
    fn local_windows_tile_time_across_clock_changes() {
        let mut rng = StdRng::seed_from_u64(2);
        for (change, day) in [(1_710_054_000_000_000, 23), (1_730_613_600_000_000, 25)] {
            let length = |size| {
                let hop = Hop::new(size, size, Some("America/New_York")).unwrap();
                hop.windows(change).map(|span| span.end - span.begin).sum::<Micros>()
            };
            assert_eq!((length(24 * HOUR), length(HOUR)), (day * HOUR, HOUR));
            for _ in 0..500 {
                let (size, time) =
                    (rng.random_range(1..200) * HOUR / 60, change + rng.random_range(-3 * HOUR..3 * HOUR));
                let hop = Hop::new(size, size, Some("America/New_York")).unwrap();
                let span = hop.windows(time).next().unwrap();
                assert!(span.contains(time));
                assert_eq!(hop.windows(span.end).next().unwrap().begin, span.end);
                assert_eq!(hop.span(hop.first_end_after(span.end - 1)), span);
            }
        }
    }

    #[test]
    fn a_range_splits_into_few_that_cover_it() {
        let (mut rng, hop) = (StdRng::seed_from_u64(3), Hop::new(100, 7, None).unwrap());
        for _ in 0..1000 {
            let (first, windows) = (hop.first_end_after(rng.random_range(-5000..5000)), rng.random_range(1..1000));
            let ranges: Vec<_> = hop.split(first, windows).collect();
            assert!(ranges.iter().flat_map(|&(first, count)| hop.ends(first, count)).eq(hop.ends(first, windows)));
            assert!(ranges[0].1 == 1 && ranges.len() <= 20, "{ranges:?}");
        }
    }

    #[test]
    fn extreme_times_are_in_no_window() {
        let hop = Hop::new(HOUR, HOUR / 2, None).unwrap();
        assert!([Micros::MIN, Micros::MAX - 1, Micros::MAX].iter().all(|&time| hop.pane(time).is_none()));
    }
}
