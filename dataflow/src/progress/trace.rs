//! Follows a time down a plan to what supplies it: streams, and the bounds of windows.
//!
//! The time is carried down as an expression, through projections and unions, and into the query of any derived stream
//! that it meets. So a subquery and a derived stream of the same text have the same suppliers.

use freshet_plan::{Aggregate, Column, ColumnId, Expr, Query, Rel, Scan, ScanColumn, WindowShape, properties};
use freshet_types::{Micros, Oid};

use super::gauge::Gauge;
use super::tracer::{MOST_WORK, Provenance, Tracer};
use crate::band::Shifted;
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
    pub(super) is_table: bool,
    /// Whether it comes through a join under `final_only`.
    pub is_held: bool,
}

pub(super) fn shifted(supplies: Vec<Supply>, by: Micros) -> Vec<Supply> {
    supplies.into_iter().map(|supply| Supply { by: supply.by.saturating_add(by), ..supply }).collect()
}

pub(super) fn all(parts: impl IntoIterator<Item = Option<Vec<Supply>>>) -> Option<Vec<Supply>> {
    let mut distinct: Vec<Supply> = Vec::new();
    for supply in parts.into_iter().collect::<Option<Vec<_>>>()?.concat() {
        match distinct.iter_mut().find(|other| other.supplier == supply.supplier) {
            Some(other) => (other.by, other.is_held) = (other.by.min(supply.by), other.is_held || supply.is_held),
            None => distinct.push(supply),
        }
    }
    Some(distinct)
}

pub(super) fn replaced(time: &Expr, source: impl Fn(Column) -> Option<Expr>) -> Expr {
    let mut time = time.clone();
    time.transform(&mut |part| {
        if let Some(source) = part.as_column().and_then(&source) {
            *part = source;
        }
    });
    time
}

pub(super) fn only(columns: &[Column]) -> Option<Column> {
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
            Rel::AsOf(join) => self.asof(join, time),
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
