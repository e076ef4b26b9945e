//! How far apart two times of one row can be, by the joins and expressions that made the row.

use freshet_plan::{Column, Expr, Rel, ScanColumn};
use freshet_types::{Micros, Type};

use super::tracer::{MOST_WORK, Provenance, Tracer};
use crate::band::{Band, Shifted};

impl Tracer<'_> {
    /// The most by which `later` exceeds `earlier` in any row of `rel`.
    pub(super) fn lead(&self, rel: &Rel, earlier: Column, later: Column) -> Option<Micros> {
        if earlier == later {
            return Some(0);
        }
        if self.work.replace(self.work.get() + 1) > MOST_WORK {
            return None;
        }
        match rel {
            Rel::Scan(scan) => {
                let Provenance::Derived(query, context, _) = self.relations.provenance(scan.relation) else {
                    return None;
                };
                let source = |read| match scan.columns.iter().find(|(column, _)| *column == read)?.1 {
                    ScanColumn::Slot(slot) => query.columns.get(slot).copied(),
                    _ => None,
                };
                Tracer { context: &context, ..*self }.lead(&query.rel, source(earlier)?, source(later)?)
            }
            Rel::Project { input, columns } => {
                let source = |read| columns.iter().find(|(column, _)| *column == read).map(|(_, expr)| expr);
                let (earlier, later) =
                    (self.shifted(source(earlier)?)?, self.shifted(before_rounding(source(later)?))?);
                self.lead(input, earlier.column, later.column)?.checked_add(later.most)?.checked_sub(earlier.least)
            }
            Rel::Union { columns, inputs } => {
                let [earlier, later] = [earlier, later].map(|read| columns.iter().position(|column| *column == read));
                let leads = inputs.iter().map(|(input, sources)| self.lead(input, sources[earlier?], sources[later?]));
                leads.collect::<Option<Vec<_>>>()?.into_iter().max()
            }
            Rel::Join(join) if [&join.left, &join.right].iter().all(|side| !side.gives(&[earlier, later])) => {
                let (sides, from) = ([&join.left, &join.right], usize::from(join.right.gives(&[earlier])));
                let across = |band: Band| {
                    let before = self.lead(sides[from], earlier, band.columns[from])?;
                    let after = self.lead(sides[1 - from], band.columns[1 - from], later)?;
                    before.checked_add(band.partners(from).1?)?.checked_add(after)
                };
                Band::all(join, self.context).into_iter().filter_map(across).min()
            }
            _ => self.lead(rel.inputs().into_iter().find(|input| input.gives(&[earlier, later]))?, earlier, later),
        }
    }

    fn shifted(&self, expr: &Expr) -> Option<Shifted> {
        let bare = expr.as_column().map(|column| Shifted { column, least: 0, most: 0 });
        bare.or_else(|| Shifted::of(expr, self.context))
    }
}

/// A time that is rounded down is at most what it was.
fn before_rounding(time: &Expr) -> &Expr {
    match time {
        Expr::Call { function, args, ty }
            if matches!(function.name, "date_trunc" | "date_bin") && *ty != Type::INTERVAL =>
        {
            before_rounding(&args[1])
        }
        other => other,
    }
}
