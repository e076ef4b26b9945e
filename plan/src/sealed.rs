//! Columns that hold the bounds of windows, such that no row changes once its window has been freed.
//!
//! An operator whose key has such a column can forget that key with the window: top-N in each window, a grouping of
//! windows' results, or a join of windows. Anything that could change an old window's rows, such as a sliding filter or a
//! join with a table, breaks the seal.

use std::cell::Cell;
use std::sync::Arc;

use freshet_types::Oid;

use crate::properties;
use crate::tree::{Column, ColumnId, Join, Query, Rel, ScanColumn, WindowShape};

/// Derived streams that each read the last twice would double the work at every level.
const MOST_VISITS: usize = 10_000;

/// Gives the query of a relation, if it is a derived stream.
pub type Upstream<'a> = dyn Fn(Oid) -> Option<Arc<Query>> + 'a;

pub struct Seal {
    /// For each of the operator's inputs, the sealed column of its key.
    pub columns: Vec<Column>,
    /// The windows' bounds, and the scanned columns that pass such on. A key is done when all have passed it.
    pub bounds: Vec<ColumnId>,
}

/// The seal on the key of the operator for `rel`, if it has one.
pub fn of(rel: &Rel, upstream: &Upstream<'_>) -> Option<Seal> {
    Search { upstream, visits: &Cell::new(0), is_ours: true }.key(rel, None)
}

#[derive(Clone, Copy)]
struct Search<'a> {
    upstream: &'a Upstream<'a>,
    visits: &'a Cell<usize>,
    /// Not so in the query of a derived stream further up.
    is_ours: bool,
}

impl Search<'_> {
    /// With `wanted`, only that column of the key will do.
    fn key(self, rel: &Rel, wanted: Option<Column>) -> Option<Seal> {
        let (input, key) = match rel {
            Rel::Aggregate(aggregate) if aggregate.window.is_none() => (&aggregate.input, &aggregate.groups),
            Rel::TopN(top) => (&top.input, &top.partition),
            Rel::Over(over) => (&over.input, &over.partition),
            Rel::Join(join) if !join.is_lookup => return self.join(join, wanted),
            _ => return None,
        };
        let mut candidates = key.iter().filter(|column| wanted.is_none_or(|wanted| wanted == **column));
        candidates.find_map(|&column| Some(Seal { columns: vec![column], bounds: self.bounds(input, column)? }))
    }

    fn join(self, join: &Join, wanted: Option<Column>) -> Option<Seal> {
        // What a derived stream tells of its progress takes in both sides only if they are joined by plain equality.
        join.keys.iter().filter(|key| self.is_ours || !key.nulls_equal).find_map(|key| {
            let columns = vec![key.left.as_column()?, key.right.as_column()?];
            if wanted.is_some_and(|wanted| !columns.contains(&wanted)) {
                return None;
            }
            let bounds = [self.bounds(&join.left, columns[0])?, self.bounds(&join.right, columns[1])?].concat();
            Some(Seal { columns, bounds })
        })
    }

    fn bounds(self, rel: &Rel, column: Column) -> Option<Vec<ColumnId>> {
        if !column.ty.is_timestamp() || self.visits.replace(self.visits.get() + 1) > MOST_VISITS {
            return None;
        }
        match rel {
            Rel::Scan(scan) => {
                let ScanColumn::Slot(slot) = scan.columns.iter().find(|(own, _)| *own == column)?.1 else {
                    return None;
                };
                let query = (self.upstream)(scan.relation)?;
                Self { is_ours: false, ..self }.bounds(&query.rel, *query.columns.get(slot)?).map(|_| vec![column.id])
            }
            Rel::Filter { input, .. } | Rel::Expand { input, .. } => self.bounds(input, column),
            Rel::Project { input, columns } => {
                self.bounds(input, columns.iter().find(|(own, _)| *own == column)?.1.as_column()?)
            }
            Rel::Union { columns, inputs } => {
                let at = columns.iter().position(|own| *own == column)?;
                let each = inputs.iter().map(|(input, sources)| self.bounds(input, sources[at]));
                each.collect::<Option<Vec<_>>>().map(|each| each.concat())
            }
            Rel::Aggregate(aggregate) if let Some(window) = &aggregate.window => {
                // A row can move a session's beginning back, and a retraction its end.
                let is_fixed = match window.shape {
                    WindowShape::Hop { .. } => column == window.begin || column == window.end,
                    WindowShape::Session { .. } => {
                        column == window.end && properties::append_only(&aggregate.input, Default::default())
                    }
                };
                is_fixed.then(|| vec![column.id])
            }
            Rel::Join(join) if join.is_lookup => self.bounds(&join.left, column),
            _ => self.key(rel, Some(column)).map(|seal| seal.bounds),
        }
    }
}
