//! Join conditions that bound one side's time by the other's. An integer will do for a time.

use freshet_plan::ContinuousOptions;
use freshet_plan::eval;
use freshet_plan::properties;
use freshet_plan::{Column, Comparison, Expr, Join};
use freshet_types::{Context, Micros, Type, Value};
use freshet_window::is_finite;
use serde::{Deserialize, Serialize};

pub const HOUR: Micros = 3_600_000_000;

/// A timestamp column plus a constant, which is between `least` and `most` since days differ in length.
#[derive(Clone, Copy)]
pub struct Shifted {
    pub column: Column,
    pub least: Micros,
    pub most: Micros,
}

impl Shifted {
    pub fn of(expr: &Expr, context: &Context) -> Option<Self> {
        let is_utc = context.zone.name().eq_ignore_ascii_case("UTC");
        match expr {
            _ if !expr.ty().is_timestamp() => None,
            Expr::Column(column) => Some(Self { column: *column, least: 0, most: 0 }),
            Expr::Cast { input, to, .. } if to.fraction_digits().is_none() && (is_utc || input.ty() == to.ty) => {
                Self::of(input, context)
            }
            Expr::Call { function, args, ty } => {
                let (time, amount, sign) = match (function.name, args.as_slice()) {
                    ("+", [amount, time]) if amount.ty() == Type::INTERVAL => (time, amount, 1),
                    ("+", [time, amount]) => (time, amount, 1),
                    ("-", [time, amount]) => (time, amount, -1),
                    _ => return None,
                };
                let amount = amount.is_constant().then(|| eval::constant(amount, &[], context).ok())??;
                let Value::Interval(amount) = amount else { return None };
                let days = Micros::from(amount.days) + 30 * Micros::from(amount.months);
                let by = days.checked_mul(24 * HOUR)?.checked_add(amount.micros)?.checked_mul(sign)?;
                let clock_change = if days != 0 && !is_utc && *ty == Type::TIMESTAMPTZ { 2 * HOUR } else { 0 };
                let slack =
                    (Micros::from(amount.months).abs() * 3).checked_mul(24 * HOUR)?.checked_add(clock_change)?;
                let inner = Self::of(time, context)?;
                let (least, most) = (inner.least.checked_add(by)?, inner.most.checked_add(by)?);
                Some(Self { least: least.checked_sub(slack)?, most: most.checked_add(slack)?, ..inner })
            }
            _ => None,
        }
    }
}

/// In every pair that matches, the right time less the left is at least `least` and at most `most`.
#[derive(Clone, Copy, Serialize, Deserialize)]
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
        Expr::Compare { op, left, right } if left.is_constant() => all.push((right, op.flipped(), left)),
        Expr::Compare { op, left, right } => all.push((left, *op, right)),
        _ => {}
    }
}

/// An integer column plus a constant.
fn shifted_integer(expr: &Expr, context: &Context) -> Option<Shifted> {
    match expr {
        _ if !matches!(expr.ty(), Type::INT2 | Type::INT4 | Type::INT8) => None,
        Expr::Column(column) => Some(Shifted { column: *column, least: 0, most: 0 }),
        Expr::Cast { input, .. } => shifted_integer(input, context),
        Expr::Call { function, args, .. } => {
            let (operand, amount, sign) = match (function.name, args.as_slice()) {
                ("+", [amount, operand]) if amount.is_constant() => (operand, amount, 1),
                ("+", [operand, amount]) if amount.is_constant() => (operand, amount, 1),
                ("-", [operand, amount]) if amount.is_constant() => (operand, amount, -1),
                _ => return None,
            };
            let inner = shifted_integer(operand, context)?;
            let by =
                eval::constant(amount, &[], context).ok()?.as_int()?.checked_mul(sign)?.checked_add(inner.least)?;
            // The difference of two such must not overflow.
            (by.unsigned_abs() < 1 << 62).then_some(Shifted { least: by, most: by, ..inner })
        }
        _ => None,
    }
}

/// `x - y` compared with a constant interval is `x` compared with `y` plus that interval.
fn apart(difference: &Expr, length: &Expr, context: &Context) -> Option<(Shifted, Shifted)> {
    let Expr::Call { function, args, .. } = difference else { return None };
    let ("-", [x, y], true) = (function.name, args.as_slice(), length.is_constant()) else { return None };
    let Value::Interval(length) = eval::constant(length, &[], context).ok()? else { return None };
    let (by, y) = (Micros::try_from(length.span()).ok()?, Shifted::of(y, context)?);
    Some((Shifted::of(x, context)?, Shifted { least: y.least.checked_add(by)?, most: y.most.checked_add(by)?, ..y }))
}

impl Band {
    /// Those with both bounds come first, and of those, the ones on timestamps.
    pub fn all(join: &Join, context: &Context) -> Vec<Self> {
        let keys = join.keys.iter().filter(|key| !key.nulls_equal);
        let mut comparisons: Vec<_> = keys.map(|key| (&key.left, Comparison::Eq, &key.right)).collect();
        join.condition.iter().for_each(|condition| conjuncts(condition, &mut comparisons));
        let (left_columns, mut bands) = (join.left.columns(), Vec::<Self>::new());
        let are_streams =
            [&join.left, &join.right].map(|side| properties::append_only(side, ContinuousOptions::default()));
        for (a, op, b) in comparisons.into_iter().filter(|_| !join.is_lookup) {
            // Equal integers are a key already.
            let shifted = |expr| {
                Shifted::of(expr, context).or_else(|| shifted_integer(expr, context).filter(|_| op != Comparison::Eq))
            };
            let Some((a, b)) = shifted(a).zip(shifted(b)).or_else(|| apart(a, b, context)) else { continue };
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
        bands.sort_by_key(|band| (!band.is_closed(), !band.is_of_time()));
        bands
    }

    pub fn is_of_time(&self) -> bool {
        self.columns[0].ty.is_timestamp()
    }

    /// The earliest and the latest time that a partner of a row of `side` may have. `None` if there can be none.
    pub fn range(&self, side: usize, time: Micros) -> Option<[Option<Micros>; 2]> {
        let (least, most) = self.partners(side);
        if self.is_of_time() && !is_finite(time) {
            return Some([least, most].map(|by| by.map(|_| time)));
        }
        let is_past_all =
            |by: Option<Micros>, sign| by.is_some_and(|by| by.signum() == sign && time.checked_add(by).is_none());
        (!is_past_all(least, 1) && !is_past_all(most, -1))
            .then(|| [least, most].map(|by| Some(time.saturating_add(by?))))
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
