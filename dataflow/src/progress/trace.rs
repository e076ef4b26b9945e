//! Follows a time down a plan to what supplies it: streams, and the bounds of windows.
//!
//! The time is carried down as an expression, through projections and unions, and into the query of any derived stream
//! that it meets. So a subquery and a derived stream of the same text have the same suppliers.

use freshet_plan::{
    Aggregate, AsOf, Column, ColumnId, Expr, Join, JoinKind, Query, Rel, Scan, ScanColumn, WindowShape, properties,
};
use freshet_types::{Interval, Micros, Oid, Type, Value};

use super::gauge::Gauge;
use super::named::with_named_times;
use super::tracer::{MOST_WORK, Provenance, Tracer};
use crate::band::{Band, Shifted};
use crate::mapping::{Mapping, rises};

#[derive(Clone, PartialEq)]
pub enum Supplier {
    /// A column that one of the plan's own scans reads.
    Column(ColumnId),
    /// A window's bound, or a column of a derived stream that passes one's progress on.
    Bound(ColumnId),
    /// A time that is computed from one of those.
    Mapped(Box<Mapping>),
    Gauge(Box<Gauge>),
}

/// The time has come as far as the least of its suppliers, each plus its `by`.
#[derive(Clone)]
pub struct Supply {
    pub supplier: Supplier,
    pub by: Micros,
    is_table: bool,
    /// Whether it comes through a join under `final_only`.
    pub is_held: bool,
}

fn shifted(supplies: Vec<Supply>, by: Micros) -> Vec<Supply> {
    supplies.into_iter().map(|supply| Supply { by: supply.by.saturating_add(by), ..supply }).collect()
}

/// The same, past a join that sends its rows `delay` behind the newest time.
fn held(supplies: Vec<Supply>, delay: Micros) -> Vec<Supply> {
    shifted(supplies, -delay).into_iter().map(|supply| Supply { is_held: true, ..supply }).collect()
}

fn all(parts: impl IntoIterator<Item = Option<Vec<Supply>>>) -> Option<Vec<Supply>> {
    let mut distinct: Vec<Supply> = Vec::new();
    for supply in parts.into_iter().collect::<Option<Vec<_>>>()?.concat() {
        match distinct.iter_mut().find(|other| other.supplier == supply.supplier) {
            Some(other) => (other.by, other.is_held) = (other.by.min(supply.by), other.is_held || supply.is_held),
            None => distinct.push(supply),
        }
    }
    Some(distinct)
}

fn replaced(time: &Expr, source: impl Fn(Column) -> Option<Expr>) -> Expr {
    let mut time = time.clone();
    time.transform(&mut |part| {
        if let Some(source) = part.as_column().and_then(&source) {
            *part = source;
        }
    });
    time
}

fn only(columns: &[Column]) -> Option<Column> {
    columns.first().copied().filter(|first| columns.iter().all(|column| column == first))
}

/// The supply of `time`, given that of the one `column` that it reads.
fn mapped(supply: Supply, column: Column, time: &Expr) -> Option<Supply> {
    match supply.supplier {
        _ if time.as_column().is_some() => Some(supply),
        Supplier::Bound(source) if rises(time) => {
            let mapping = Mapping { source, by: supply.by, column, time: time.clone() };
            Some(Supply { supplier: Supplier::Mapped(Box::new(mapping)), by: 0, ..supply })
        }
        _ => None,
    }
}

impl Tracer<'_> {
    /// `time` reads the columns of `rel`. `None` if some of its values come from elsewhere, such as a sum.
    pub fn trace(&self, rel: &Rel, time: &Expr) -> Option<Vec<Supply>> {
        time.visit(&mut |_| self.work.set(self.work.get() + 1));
        if self.work.get() > MOST_WORK {
            return None;
        }
        if time.columns().is_empty() {
            return Some(Vec::new());
        }
        if let Some(plus) = Shifted::of(time, self.context).filter(|_| time.as_column().is_none()) {
            return Some(shifted(self.trace(rel, &plus.column.into())?, plus.least));
        }
        self.below(rel, time).or_else(|| match time {
            Expr::Coalesce(choices) => all(choices.iter().map(|choice| self.trace(rel, choice))),
            Expr::Call { function, args, .. } if matches!(function.name, "least" | "greatest") => {
                all(args.iter().map(|choice| self.trace(rel, choice)))
            }
            _ => None,
        })
    }

    fn below(&self, rel: &Rel, time: &Expr) -> Option<Vec<Supply>> {
        let read = time.columns();
        match rel {
            Rel::Scan(scan) => self.scan(scan, time),
            Rel::Values { .. } => Some(Vec::new()),
            Rel::Project { input, columns } => {
                let source = |read| columns.iter().find(|(column, _)| *column == read).map(|(_, expr)| expr.clone());
                self.trace(input, &replaced(time, source))
            }
            Rel::Union { columns, inputs } => all(inputs.iter().map(|(input, sources)| {
                let source = |read| Some((*sources.get(columns.iter().position(|column| *column == read)?)?).into());
                self.trace(input, &replaced(time, source))
            })),
            Rel::Aggregate(aggregate) if read.iter().all(|column| aggregate.groups.contains(column)) => {
                self.trace(&aggregate.input, time)
            }
            Rel::Aggregate(aggregate) => {
                let column = only(&read).filter(|_| !self.is_format_1 || time.as_column().is_some())?;
                self.window(aggregate, column)?.into_iter().map(|supply| mapped(supply, column, time)).collect()
            }
            Rel::Join(join) => self.join(join, time),
            Rel::AsOf(join) if join.left.gives(&read) => self.asof(join, time),
            _ => self.trace(rel.inputs().into_iter().find(|input| input.gives(&read))?, time),
        }
    }

    fn scan(&self, scan: &Scan, time: &Expr) -> Option<Vec<Supply>> {
        let provenance = self.relations.provenance(scan.relation);
        if let Provenance::Derived(query, context, options) = &provenance
            && let Some(supplies) =
                self.through(scan, time, query, Tracer { context, options: *options, is_upstream: true, ..*self })
        {
            return Some(supplies);
        }
        let supplier = match time.as_column().filter(|_| !self.is_upstream) {
            Some(column) => Supplier::Column(column.id),
            None if time.as_column().is_none() && !self.relations.is_readable(scan.relation) => return None,
            None => Supplier::Gauge(Box::new(Gauge::new(scan, time, self.context)?)),
        };
        Some(vec![Supply { supplier, by: 0, is_table: matches!(provenance, Provenance::Table), is_held: false }])
    }

    /// Goes on in the query of the derived stream that `scan` reads.
    fn through(&self, scan: &Scan, time: &Expr, query: &Query, upstream: Tracer<'_>) -> Option<Vec<Supply>> {
        let context = upstream.context;
        let source = |read| match scan.columns.iter().find(|(column, _)| *column == read)?.1 {
            ScanColumn::Slot(slot) => query.columns.get(slot).map(|&column| Expr::from(column)),
            _ => None,
        };
        let is_alike = (context.zone.name(), context.date_style) == (self.context.zone.name(), self.context.date_style);
        if !(is_alike || time.as_column().is_some()) || time.columns().into_iter().any(|read| source(read).is_none()) {
            return None;
        }
        all(upstream.trace(&query.rel, &replaced(time, source))?.into_iter().map(|supply| {
            Some(vec![match supply.supplier {
                Supplier::Bound(_) | Supplier::Mapped(_) => {
                    let column = only(&time.columns())?;
                    mapped(Supply { supplier: Supplier::Bound(column.id), by: 0, ..supply }, column, time)?
                }
                _ => supply,
            }])
        }))
    }

    /// A window still to be emitted begins no earlier than the progress of `window_begin`, and so do all its rows.
    fn window(&self, aggregate: &Aggregate, time: Column) -> Option<Vec<Supply>> {
        let window = aggregate.window.as_ref()?;
        let bound =
            |column: Column, by| Supply { supplier: Supplier::Bound(column.id), by, is_table: false, is_held: false };
        let gap = if let WindowShape::Session { gap } = window.shape { Some(gap) } else { None };
        let may_split = !self.is_format_1 && !properties::append_only(&aggregate.input, Default::default());
        if time == window.end {
            let halves = gap.filter(|_| may_split).map(|gap| bound(window.begin, gap));
            return Some([bound(window.end, 0)].into_iter().chain(halves).collect());
        }
        if time == window.begin {
            return Some(vec![bound(window.begin, 0)]);
        }
        let (_, call) = aggregate.calls.iter().find(|(column, _)| *column == time).filter(|_| !self.is_format_1)?;
        match (call.function.name(), gap) {
            _ if call.args.first() != Some(&window.time) => None,
            ("max", Some(gap)) if !may_split && call.filter.is_none() => Some(vec![bound(window.end, -gap)]),
            ("min" | "max" | "first" | "last", _) => Some(vec![bound(window.begin, 0)]),
            _ => None,
        }
    }

    /// A row that has already come may yet be joined to one that the other side has still to send.
    fn join(&self, join: &Join, time: &Expr) -> Option<Vec<Supply>> {
        let (join, time) = &with_named_times(join, time);
        let (sides, read) = ([&join.left, &join.right], time.columns());
        let side = sides.into_iter().position(|side| side.gives(&read))?;
        let own = self.trace(sides[side], time)?;
        let other = Band::all(join, self.context).into_iter().find_map(|band| {
            let (column, partner) = (only(&read)?, band.columns[1 - side]);
            let reach = self.lead(sides[side], column, band.columns[side])?.checked_add(band.partners(side).1?)?;
            let other = match time.as_column() {
                Some(_) => shifted(self.trace(sides[1 - side], &partner.into())?, reach.saturating_neg()),
                None => {
                    let earliest = minus(partner, reach)?.cast(column.ty);
                    self.trace(sides[1 - side], &replaced(time, |_| Some(earliest.clone())))?
                }
            };
            // A table of validity periods does not move through time.
            (band.holds_back || own.iter().chain(&other).all(|supply| !supply.is_table)).then_some((other, reach))
        });
        let (other, reach) = other.unwrap_or_default();
        match self.holds_rows_for().filter(|_| !matches!(join.kind, JoinKind::Inner | JoinKind::Semi)) {
            // A row that has no partner comes out only when the join's own watermark has passed the last that it could have.
            Some(delay) => Some(held(all([Some(shifted(own, reach.saturating_neg())), Some(other)])?, delay)),
            None => all([Some(own), Some(other)]),
        }
    }

    /// How far behind the newest time a join's rows come out, under `final_only`.
    fn holds_rows_for(&self) -> Option<Micros> {
        self.options.watermark.filter(|_| self.options.final_only)
    }

    /// A left row may yet get a nearer partner, until the right side has come as far as it.
    fn asof(&self, join: &AsOf, time: &Expr) -> Option<Vec<Supply>> {
        let own = self.trace(&join.left, time)?;
        let lead = time.as_column().filter(|_| join.looks_back() && join.times[0].ty.is_timestamp());
        let Some(lead) = lead.and_then(|column| self.lead(&join.left, column, join.times[0])) else { return Some(own) };
        let other = self.trace(&join.right, &join.times[1].into()).filter(|all| all.iter().all(|one| !one.is_table));
        let other = shifted(other.unwrap_or_default(), lead.saturating_neg());
        match self.holds_rows_for() {
            Some(delay) => Some(held(all([Some(shifted(own, lead.saturating_neg())), Some(other)])?, delay)),
            None => all([Some(own), Some(other)]),
        }
    }

    /// Whether the clock takes rows out of `rel`.
    pub fn slides(&self, rel: &Rel) -> bool {
        let (mut slides, mut inputs, mut next) = (false, Vec::new(), 0);
        let mut look = |rel: &Rel, inputs: &mut Vec<Oid>| {
            rel.visit(&mut |node| match node {
                Rel::SlidingFilter(filter) => slides |= filter.lets_rows_leave(),
                Rel::Scan(scan) if !inputs.contains(&scan.relation) => inputs.push(scan.relation),
                _ => {}
            });
        };
        look(rel, &mut inputs);
        while let Some(&input) = inputs.get(next) {
            if let Provenance::Derived(query, ..) = self.relations.provenance(input) {
                look(&query.rel, &mut inputs);
            }
            next += 1;
        }
        slides
    }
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
