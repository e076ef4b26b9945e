//! Join conditions that bound one side's time by the other's.

use freshet_planner::bound::ContinuousOptions;
use freshet_planner::plan::{Column, Comparison, Expr, Join};
use freshet_planner::properties;
use freshet_types::{Context, Micros};

use crate::progress::Shifted;

/// In every pair that matches, the right time less the left is at least `least` and at most `most`.
#[derive(Clone, Copy)]
pub struct Band {
    pub columns: [Column; 2],
    least: Option<Micros>,
    most: Option<Micros>,
    /// Whether both sides move through time together, so that either holds back the other's watermark.
    pub holds_back: bool,
}

fn conjuncts<'a>(expr: &'a Expr, all: &mut Vec<(&'a Expr, Comparison, &'a Expr)>) {
    match expr {
        Expr::And(terms) => terms.iter().for_each(|term| conjuncts(term, all)),
        Expr::Compare { op, left, right } => all.push((left, *op, right)),
        _ => {}
    }
}

impl Band {
    /// Those with both bounds come first.
    pub fn all(join: &Join, context: &Context) -> Vec<Self> {
        let keys = join.keys.iter().filter(|key| !key.nulls_equal);
        let mut comparisons: Vec<_> = keys.map(|key| (&key.left, Comparison::Eq, &key.right)).collect();
        join.condition.iter().for_each(|condition| conjuncts(condition, &mut comparisons));
        let (left_columns, mut bands) = (join.left.columns(), Vec::<Self>::new());
        let are_streams =
            [&join.left, &join.right].map(|side| properties::append_only(side, ContinuousOptions::default()));
        for (a, op, b) in comparisons.into_iter().filter(|_| !join.is_lookup) {
            let Some((a, b)) = Shifted::of(a, context).zip(Shifted::of(b, context)) else { continue };
            let (left, op, right) = match [a, b].map(|time| left_columns.contains(&time.column)) {
                [true, false] => (a, op, b),
                [false, true] => (b, op.flipped(), a),
                _ => continue,
            };
            let is_below = matches!(op, Comparison::Eq | Comparison::Lt | Comparison::LtEq);
            let is_above = matches!(op, Comparison::Eq | Comparison::Gt | Comparison::GtEq);
            let band = Self {
                columns: [left.column, right.column],
                least: is_below.then(|| left.least.saturating_sub(right.most)),
                most: is_above.then(|| left.most.saturating_sub(right.least)),
                holds_back: op == Comparison::Eq || are_streams == [true; 2],
            };
            match bands.iter_mut().find(|other| other.columns == band.columns) {
                _ if !is_below && !is_above => {}
                Some(other) => {
                    other.least = other.least.max(band.least);
                    other.most = other.most.into_iter().chain(band.most).min();
                    other.holds_back |= band.holds_back;
                }
                None => bands.push(band),
            }
        }
        bands.sort_by_key(|band| !band.is_closed());
        bands
    }

    pub fn is_closed(&self) -> bool {
        self.least.is_some() && self.most.is_some()
    }

    /// The least and the most by which a partner's time may exceed that of a row of `side`.
    pub fn partners(&self, side: usize) -> (Option<Micros>, Option<Micros>) {
        let negated = |bound: Option<Micros>| bound.map(Micros::saturating_neg);
        if side == 0 { (self.least, self.most) } else { (negated(self.most), negated(self.least)) }
    }
}
