//! Scans, and the ways by which they read fewer rows. Which is best is settled here, by the sizes that relations have
//! now, and changed on the way if the guess was wrong.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::{Array, RecordBatch};
use freshet_plan::{Access, Bounds, Expr, IndexRange, Join, Rel, Scan, TopN, Walk};
use freshet_types::{Error, Result, Value};
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};

use crate::lower::Run;
use crate::rows::{BatchStream, Picked, Rows};
use crate::way::{Page, Way};
use crate::{Batches, Narrowing};

/// Finding a row by an index costs about as much as scanning and hashing this many.
const LOOKUP_COST: u64 = 32;

/// The scan whose rows `rel` filters and projects, and with `through_joins` joins to others.
pub(crate) fn leftmost_scan(rel: &Rel, through_joins: bool) -> Option<&Scan> {
    match rel {
        Rel::Scan(scan) => Some(scan),
        Rel::Filter { input, .. } | Rel::Project { input, .. } => leftmost_scan(input, through_joins),
        Rel::Join(join) if through_joins => leftmost_scan(&join.left, true),
        _ => None,
    }
}

/// Ends `batches`, which are sorted by `keys`, at the first new key after the page is full.
fn until_full(mut batches: Batches, keys: Picked, page: Arc<Page>) -> Batches {
    let (mut last, mut given, mut rest) = (Vec::new(), 0, None::<RecordBatch>);
    let mut next = move || {
        let Some(mut batch) = rest.take().map(Ok).or_else(|| batches.next()).transpose()? else { return Ok(None) };
        let (keys, rows) = (keys.keys(&batch)?, batch.num_rows());
        let taken = match page.wanted.saturating_sub(given) {
            _ if page.passed.load(Relaxed) >= page.wanted => keys.iter().take_while(|key| *key == last).count(),
            0 => rows,
            missing => rows.min(missing),
        };
        if taken == 0 {
            return Ok((rows == 0).then_some(batch));
        }
        keys.get(taken - 1).clone_into(&mut last);
        (rest, batch, given) =
            ((taken < rows).then(|| batch.slice(taken, rows - taken)), batch.slice(0, taken), given + taken);
        Ok(Some(batch))
    };
    Box::new(std::iter::from_fn(move || next().transpose()))
}

impl Run {
    pub fn by(&self, way: Way) -> Self {
        Self { way, ..self.clone() }
    }

    pub fn scan(&self, scan: &Scan) -> Result<Rows> {
        let (columns, plain): (Vec<_>, _) =
            (scan.columns.iter().map(|&(column, _)| column).collect(), Access::default());
        let Access { lookup, bounds, walk, .. } = scan.access.as_deref().unwrap_or(&plain);
        let mut batches = match (&self.way, walk) {
            (Way::Walk(page), Some(Walk { range, is_backward, columns: keys })) => {
                let range = range.try_map(|value| self.constant(value))?;
                let batches = self.tables.walk(scan, range, *is_backward, page.wanted, page.gave_up.clone())?;
                until_full(
                    batches,
                    Rows::new(columns.clone(), stream::empty()).pick(keys.iter().copied())?,
                    page.clone(),
                )
            }
            (Way::Probe(range), _) => {
                self.tables.scan(scan, Narrowing { lookup: Some(range.clone()), ..Narrowing::default() })?
            }
            (way, _) => {
                // A value that fails does so in the filter, if a row gets there.
                let lookup = lookup.as_ref().and_then(|lookup| lookup.try_map(|value| self.constant(value)).ok());
                let number = |bound: &Option<Expr>| self.constant(bound.as_ref()?).ok()?.as_int();
                let range = |[least, greatest]: &Bounds<Expr>| {
                    number(least).unwrap_or(i64::MIN)..=number(greatest).unwrap_or(i64::MAX)
                };
                let bounds = bounds.iter().map(|(column, bounds)| (*column, range(bounds))).collect();
                let pieces = if let Way::Pieces(pieces) = way { Some(pieces.clone()) } else { None };
                self.tables.scan(scan, Narrowing { lookup, bounds, pieces })?
            }
        };
        let interrupt = Arc::clone(&self.context.interrupt);
        let batches =
            std::iter::from_fn(move || interrupt.check().and_then(|()| batches.next().transpose()).transpose());
        Ok(Rows::new(columns, stream::iter(batches.fuse())))
    }

    /// The first `wanted` rows of `top`'s input and perhaps more, sorted.
    pub fn first_sorted(&self, top: &TopN, wanted: usize) -> Result<Rows> {
        let sort = |run: &Self, top: &TopN, rows| run.sort(rows, &[], &top.order, wanted);
        let plain = self.by(Way::Plain);
        let is_worthwhile = |scan: &Scan| {
            scan.access.as_ref().is_some_and(|access| access.walk.is_some())
                && (wanted as u64).saturating_mul(LOOKUP_COST) < self.tables.size(scan.relation).0
        };
        if !leftmost_scan(&top.input, true).is_some_and(is_worthwhile) {
            return sort(&plain, top, plain.lower(&top.input)?);
        }
        let page = Arc::new(Page { wanted, passed: 0.into(), gave_up: Arc::default() });
        let (rows, counted) = (self.by(Way::Walk(page.clone())).lower(&top.input)?, page.clone());
        let (columns, top) = (rows.columns.clone(), top.clone());
        let count = move |batch: RecordBatch| {
            counted.passed.fetch_add(batch.num_rows(), Relaxed);
            Ok(batch)
        };
        let sorted = sort(&plain, &top, rows.map(columns.clone(), count))?;
        Ok(sorted.pipe(columns.clone(), |mut sorted| {
            let settle = async move {
                // The sort has read all its input by the time that it gives anything.
                let first = sorted.try_next().await?;
                if !page.gave_up.load(Relaxed) {
                    return Ok(stream::iter(first.map(Ok)).chain(sorted).boxed());
                }
                drop(sorted);
                let rows = plain.sort(plain.lower(&top.input)?, &[], &top.order, wanted)?.select(&columns)?;
                plain.planner.start(rows).await
            };
            settle.try_flatten_stream()
        }))
    }

    /// Joins each batch of `left` to its partners alone, for as long as that is cheaper than reading the whole right side.
    pub fn probing(&self, join: &Join, left: Rows) -> Result<Rows> {
        let (plain, scan) = (self.by(Way::Plain), leftmost_scan(&join.right, false));
        let probe = scan.and_then(|scan| {
            Some((scan.access.as_ref()?.probe.as_ref()?, self.tables.size(scan.relation).0 / LOOKUP_COST))
        });
        let Some((probe, allowance @ 1..)) = probe else {
            return plain.hash_join(join, left, plain.lower(&join.right)?, !matches!(self.way, Way::Walk(_)));
        };
        let keys = probe.keys.iter().map(|key| self.evaluator(key, &left.columns)).collect::<Result<Vec<_>>>()?;
        let (index, given, join) = (probe.index, left.columns.clone(), Arc::new(join.clone()));
        let columns = Rel::Join(Box::new(Join::clone(&join))).columns();
        let wanted = columns.clone();
        let joined = move |batches: BatchStream, batch: RecordBatch, is_last: bool| {
            let way = if is_last {
                Way::Plain
            } else {
                Way::Probe(IndexRange { index, prefixes: prefixes(&keys, &batch)?, bounds: [None, None] })
            };
            let left = Rows::new(given.clone(), stream::iter([Ok(batch)]).chain(batches));
            plain
                .hash_join(&join, left, plain.by(way).lower(&join.right)?, is_last)?
                .select(&wanted)
                .map(|rows| rows.batches)
        };
        let each = |batches| {
            stream::try_unfold(
                (Some(batches), allowance, joined),
                |(batches, allowance, joined): (Option<BatchStream>, _, _)| async move {
                    let Some(mut batches) = batches else { return Ok(None) };
                    let Some(batch) = batches.try_next().await? else { return Ok::<_, Error>(None) };
                    Ok(Some(match u64::checked_sub(allowance, batch.num_rows() as u64) {
                        Some(left) => (joined(stream::empty().boxed(), batch, false)?, (Some(batches), left, joined)),
                        None => (joined(batches, batch, true)?, (None, 0, joined)),
                    }))
                },
            )
        };
        Ok(left.pipe(columns, |batches| each(batches).try_flatten()))
    }
}

/// The keys of the rows that can have a partner.
fn prefixes(keys: &[freshet_plan::eval::Evaluator], batch: &RecordBatch) -> Result<Vec<Vec<Value>>> {
    let keys = keys.iter().map(|key| key.evaluate(batch)).collect::<Result<Vec<_>>>()?;
    let rows = (0..batch.num_rows()).filter(|&row| keys.iter().all(|key| key.is_valid(row)));
    Ok(rows.map(|row| keys.iter().map(|key| Value::at(key, row)).collect()).collect())
}
