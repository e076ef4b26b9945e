//! SESSION windows: a session begins at its first row and ends `gap` after its last.

use std::ops::Range;

use freshet_types::Micros;

use crate::Span;

impl Span {
    /// The session of a single row.
    pub fn session(time: Micros, gap: Micros) -> Self {
        Self { begin: time, end: time.saturating_add(gap) }
    }

    /// Sessions that overlap are one. Those that only touch are not.
    pub fn overlaps(self, other: Self) -> bool {
        self.begin < other.end && other.begin < self.end
    }

    pub fn merge(self, other: Self) -> Self {
        Self { begin: self.begin.min(other.begin), end: self.end.max(other.end) }
    }

    /// What is left of a session when its only row at `time` goes. `previous` and `next` are the nearest rows of its
    /// group.
    pub fn split(self, time: Micros, previous: Option<Micros>, next: Option<Micros>, gap: Micros) -> [Option<Self>; 2] {
        debug_assert!(self.contains(time));
        let previous = previous.filter(|&previous| self.contains(previous));
        let head = previous.map(|previous| Self { begin: self.begin, end: previous.saturating_add(gap) });
        let tail = next.filter(|&next| self.contains(next)).map(|begin| Self { begin, end: self.end });
        match (head, tail) {
            (Some(head), Some(tail)) if head.overlaps(tail) => [Some(self), None],
            _ => [head, tail],
        }
    }
}

/// The sessions of one group's ascending times, each with the positions of its rows.
pub fn sessions(times: &[Micros], gap: Micros) -> impl Iterator<Item = (Span, Range<usize>)> {
    let mut next = 0;
    std::iter::from_fn(move || {
        let (start, mut span) = (next, Span::session(*times.get(next)?, gap));
        next += 1;
        while let Some(&time) = times.get(next).filter(|&&time| time < span.end) {
            span.end = time.saturating_add(gap);
            next += 1;
        }
        Some((span, start..next))
    })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn merging_and_splitting_agree_with_starting_again() {
        let (mut rng, gap) = (StdRng::seed_from_u64(3), 3);
        let (mut times, mut spans) = (BTreeSet::new(), Vec::<Span>::new());
        for _ in 0..3000 {
            let time = rng.random_range(-20..20);
            if times.remove(&time) {
                let span = spans.remove(spans.iter().position(|span| span.contains(time)).unwrap());
                let (previous, next) = (times.range(..time).next_back(), times.range(time..).next());
                spans.extend(span.split(time, previous.copied(), next.copied(), gap).into_iter().flatten());
            } else {
                times.insert(time);
                let own = Span::session(time, gap);
                let merged = spans.extract_if(.., |span| span.overlaps(own)).fold(own, Span::merge);
                spans.push(merged);
            }
            spans.sort();
            let sorted: Vec<_> = times.iter().copied().collect();
            assert_eq!(spans, sessions(&sorted, gap).map(|(span, _)| span).collect::<Vec<_>>());
        }
    }
}
