//! `ASOF JOIN`.

use freshet_plan::{AsOf, Column, Comparison, Expr, JoinKind, Rel};
use freshet_types::{Error, Result, error};

use super::Binder;

const HINT: &str = "Its condition is equalities between the sides, and one inequality: ON a.k = b.k AND a.t >= b.t.";

/// A comparison of an expression over each side, with the left one first.
fn between_sides(term: Expr, sides: &[Rel; 2]) -> Option<(Comparison, [Expr; 2])> {
    let Expr::Compare { op, left, right } = term else { return None };
    let is_of = |expr: &Expr, side: &Rel| !expr.columns().is_empty() && side.gives(&expr.columns());
    if is_of(&left, &sides[0]) && is_of(&right, &sides[1]) {
        return Some((op, [*left, *right]));
    }
    (is_of(&right, &sides[0]) && is_of(&left, &sides[1])).then(|| (op.flipped(), [*right, *left]))
}

impl Binder<'_> {
    /// `is_listed` for USING, whose last column is the time.
    pub(super) fn asof_join(
        &mut self,
        left: Rel,
        kind: JoinKind,
        right: Rel,
        condition: Expr,
        is_listed: bool,
    ) -> Result<Rel> {
        if right.outer_columns().iter().any(|column| left.gives(&[*column])) {
            return Err(Error::unsupported("a LATERAL reference in an ASOF JOIN"));
        }
        self.refuse_recursion(&right, "within an ASOF JOIN")?;
        let (sides, terms) = ([left, right], condition.into_conjuncts());
        let (available, mut computed) = (sides.each_ref().map(Rel::columns), [Vec::new(), Vec::new()]);
        let (mut keys, mut nearest, last) = (Vec::new(), Vec::new(), terms.len().saturating_sub(1));
        for (at, term) in terms.into_iter().enumerate() {
            let refusal = || Error::unsupported("this condition of an ASOF JOIN").with_hint(HINT);
            let (op, [left, right]) = between_sides(term, &sides).ok_or_else(refusal)?;
            let columns: [Column; 2] = [
                self.column_for(left, &available[0], &mut computed[0]),
                self.column_for(right, &available[1], &mut computed[1]),
            ];
            match op {
                Comparison::Eq if is_listed && at == last => nearest.push((Comparison::GtEq, columns)),
                Comparison::Eq => keys.push(columns),
                Comparison::Lt | Comparison::LtEq | Comparison::Gt | Comparison::GtEq => nearest.push((op, columns)),
                _ => return Err(refusal()),
            }
        }
        let [(op, times)] = nearest[..] else {
            return Err(error!(FEATURE_NOT_SUPPORTED, "an ASOF JOIN needs exactly one inequality").with_hint(HINT));
        };
        let ([left, right], [on_left, on_right]) = (sides, computed);
        let (left, right, is_outer) = (left.extend(on_left), right.extend(on_right), kind == JoinKind::Left);
        Ok(Rel::AsOf(Box::new(AsOf { left, right, is_outer, keys, times, op })))
    }
}
