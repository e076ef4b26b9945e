//! Follows a time through a join. A row that has already come may yet be joined to one that the other side has still to send.

use freshet_plan::{AsOf, Column, Expr, Join, JoinKind, Rel};
use freshet_types::{Interval, Micros, Type, Value};

use super::named::{in_terms_of, with_named_times};
use super::trace::{Supply, all, only, replaced, shifted};
use super::tracer::Tracer;
use crate::band::Band;

/// What supplies the other side's time, and how much later than a row its partner may be.
type Partners = (Vec<Supply>, i64);

impl Tracer<'_> {
    pub(super) fn join(&self, join: &Join, time: &Expr) -> Option<Vec<Supply>> {
        let (join, time) = &with_named_times(join, time);
        let (sides, read) = ([&join.left, &join.right], time.columns());
        let side = sides.into_iter().position(|side| side.gives(&read))?;
        let own = self.trace(sides[side], time)?;
        let partners = Band::all(join, self.context).into_iter().find_map(|band| {
            let reach =
                self.lead(sides[side], only(&read)?, band.columns[side])?.checked_add(band.partners(side).1?)?;
            let other = self.of_partners(sides[1 - side], band.columns[1 - side], reach, time)?;
            // A table of validity periods does not move through time.
            (band.holds_back || own.iter().chain(&other).all(|supply| !supply.is_table)).then_some((other, reach))
        });
        let delay = self.holds_rows_for().filter(|_| !matches!(join.kind, JoinKind::Inner | JoinKind::Semi));
        joined(own, partners.unwrap_or_default(), delay)
    }

    /// Its later side waits for the other to come as far. So does the earlier side, if the join holds its rows back.
    pub(super) fn asof(&self, join: &AsOf, time: &Expr) -> Option<Vec<Supply>> {
        let (sides, delay) = ([&join.left, &join.right], self.holds_rows_for());
        let side = sides.into_iter().position(|side| side.gives(&time.columns()))?;
        let (own, time) = (self.trace(sides[side], time)?, in_terms_of(join.times[side], time, sides[side]));
        let waits = (side == 0) == join.looks_back() || delay.is_some();
        let partners = only(&time.columns()).filter(|_| waits).and_then(|column| {
            let reach = self.lead(sides[side], column, join.times[side])?;
            let other = self.of_partners(sides[1 - side], join.times[1 - side], reach, &time);
            Some((other.filter(|all| all.iter().all(|one| !one.is_table)).unwrap_or_default(), reach))
        });
        joined(own, partners.unwrap_or_default(), delay)
    }

    /// The supply of `time`, which reads one column, if that were `reach` before the `partner` column of `other`.
    fn of_partners(&self, other: &Rel, partner: Column, reach: i64, time: &Expr) -> Option<Vec<Supply>> {
        if time.as_column().is_some() {
            return Some(shifted(self.trace(other, &partner.into())?, reach.saturating_neg()));
        }
        let earliest = if reach == 0 { partner.into() } else { minus(partner, reach)? };
        self.trace(other, &replaced(time, |column| Some(earliest.clone().cast(column.ty))))
    }

    /// How far behind the newest time a join's rows come out, under `final_only`.
    fn holds_rows_for(&self) -> Option<Micros> {
        self.options.watermark.filter(|_| self.options.final_only)
    }
}

/// With a `delay`, a row comes out only when the join's own watermark has passed the last partner that it could have.
fn joined(own: Vec<Supply>, (other, reach): Partners, delay: Option<Micros>) -> Option<Vec<Supply>> {
    let Some(delay) = delay else { return all([Some(own), Some(other)]) };
    let supplies = shifted(all([Some(shifted(own, reach.saturating_neg())), Some(other)])?, -delay);
    Some(supplies.into_iter().map(|supply| Supply { is_held: true, ..supply }).collect())
}

/// A timestamp or an integer, less an amount in its own unit.
fn minus(column: Column, amount: i64) -> Option<Expr> {
    let length = Expr::Literal(Value::Interval(Interval { months: 0, days: 0, micros: amount }), Type::INTERVAL);
    let args = match column.ty.is_timestamp() {
        true => vec![column.into(), length],
        false => vec![Expr::from(column).cast(Type::INT8), Expr::bigint(amount)],
    };
    Expr::call("-", args).ok()
}
