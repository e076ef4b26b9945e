//! Which operators need to tell a row from an equal one.

use freshet_plan::{Column, ColumnIds, Expr, Rel, ScanColumn, SortKey};
use freshet_types::Type;

use crate::aggregate::is_first_or_last;

/// Adds row ids where an operator must give a retraction what it gave that very row, and not an equal one.
pub(super) fn identify_rows(rel: &mut Rel, ids: &mut ColumnIds) {
    rel.inputs_mut().into_iter().for_each(|input| identify_rows(input, ids));
    match rel {
        Rel::Scan(scan) if scan.columns.iter().any(|(_, source)| *source == ScanColumn::ProcTime) => row_id(rel, ids),
        Rel::Join(join) if join.is_lookup => row_id(&mut join.left, ids),
        Rel::Aggregate(aggregate) => {
            // The id joins the order of `first` and `last`, which break ties by it.
            for (_, call) in aggregate.calls.iter_mut().filter(|(_, call)| is_first_or_last(call)) {
                call.order.extend(row_id(&mut aggregate.input, ids).map(|column| SortKey {
                    column,
                    descending: false,
                    nulls_first: false,
                }));
            }
            None
        }
        _ => None,
    };
}

/// Makes `rel` give the id of the stored row that each of its rows comes from, if there is one that can be retracted.
fn row_id(rel: &mut Rel, ids: &mut ColumnIds) -> Option<Column> {
    match rel {
        Rel::Scan(scan) if !scan.append_only => {
            if !scan.columns.iter().any(|(_, source)| *source == ScanColumn::RowId) {
                scan.columns.push((ids.column(Type::INT8), ScanColumn::RowId));
            }
            scan.columns.iter().find(|(_, source)| *source == ScanColumn::RowId).map(|(id, _)| *id)
        }
        Rel::Project { input, columns } => {
            let id = row_id(input, ids)?;
            if columns.iter().all(|(column, _)| *column != id) {
                columns.push((id, Expr::Column(id)));
            }
            Some(id)
        }
        Rel::Filter { input, .. } | Rel::Expand { input, .. } => row_id(input, ids),
        Rel::SlidingFilter(filter) => row_id(&mut filter.input, ids),
        Rel::Join(join) => row_id(&mut join.left, ids),
        _ => None,
    }
}
