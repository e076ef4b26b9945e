//! Reads a relation's rows by an index, for as long as that is quicker than a scan.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use freshet_plan::IndexRange;
use freshet_storage::{Direction, Part, Span};
use freshet_txn::{RowScan, View};
use freshet_types::key::{self, Packed};
use freshet_types::{BATCH_ROWS, Result, Type, Value};

/// An index is read for at most one row in this many. Past that, a scan is quicker.
const SCANNED_FOR_EACH: u64 = 128;

/// Or for this many, in any relation.
const FEW_ROWS: usize = 256;

fn allowance(view: &View) -> usize {
    FEW_ROWS + (view.rows() / SCANNED_FOR_EACH) as usize
}

/// `types` may go on beyond the values.
fn encode(types: &[Type], rows: &[Vec<Value>]) -> Result<Packed> {
    let types = &types[..rows.first().map_or(0, Vec::len)];
    let column =
        |(at, ty): (usize, &Type)| Value::array_of(*ty, &rows.iter().map(|row| row[at].clone()).collect::<Vec<_>>());
    key::encode(types, &types.iter().enumerate().map(column).collect::<Result<Vec<_>>>()?, None, rows.len())
}

/// One for each prefix.
fn spans(types: &[Type], range: &IndexRange<Value>) -> Result<Vec<Span>> {
    let next = &types[range.prefixes.first().map_or(0, Vec::len)..];
    let bound =
        |bound: &Option<Value>| match bound.as_ref().filter(|value| !value.is_null() && !range.prefixes.is_empty()) {
            Some(value) => encode(next, &[vec![value.clone()]]).map(|key| key.get(0).to_vec()),
            None => Ok(Vec::new()),
        };
    let (least, greatest) = (bound(&range.bounds[0])?, bound(&range.bounds[1])?);
    let span = |prefix: &[u8]| Span::between([prefix, &least].concat(), &[prefix, &greatest].concat());
    Ok(encode(types, &range.prefixes)?.iter().map(span).collect())
}

/// At least the rows of `range`, in stored order. `None` if they should be found by a scan.
pub fn lookup(view: &View, range: &IndexRange<Value>, parts: Vec<Part>) -> Result<Option<RowScan>> {
    let Some(index) = view.layout().index(range.index) else { return Ok(None) };
    if range.prefixes.iter().all(|prefix| prefix.len() == index.types().len()) {
        return view.lookup(range.index, encode(index.types(), &range.prefixes)?.iter(), parts).map(Some);
    }
    view.lookup_spans(
        range.index,
        spans(index.types(), range)?.into_iter(),
        allowance(view) + range.prefixes.len(),
        parts,
    )
}

/// As [`Tables::walk`](freshet_pull::Tables::walk).
pub fn walk(
    view: &View,
    range: &IndexRange<Value>,
    is_backward: bool,
    wanted: usize,
    parts: Vec<Part>,
    gave_up: Arc<AtomicBool>,
) -> Result<RowScan> {
    let types = view.layout().index(range.index).map(|index| index.types());
    let span = types.map(|types| spans(types, range)).transpose()?.and_then(|mut spans| spans.pop());
    let direction = if is_backward { Direction::Backward } else { Direction::Forward };
    let mut span = span.map(|span| Span { direction, ..span });
    let (view, index, mut limit, mut left) =
        (view.clone(), range.index, BATCH_ROWS.min(wanted + 1), allowance(view) + 2 * wanted);
    let mut next = move || -> Result<Option<RowScan>> {
        let ids = span.as_mut().filter(|_| left > 0).map(|span| view.walk(index, span, limit)).transpose()?.flatten();
        gave_up.fetch_or(ids.is_none(), Relaxed);
        (left, limit) = (left.saturating_sub(limit), BATCH_ROWS.min(2 * limit));
        Ok(ids.filter(|ids| !ids.is_empty()).map(|ids| view.fetch_all(ids, parts.clone())))
    };
    let chunks = std::iter::from_fn(move || next().transpose()).fuse();
    Ok(Box::new(chunks.flat_map(|chunk| chunk.unwrap_or_else(|error| Box::new(std::iter::once(Err(error)))))))
}
