//! Reads a stream for someone who may leave and come back: its rows as of one offset, and then its changes.
//!
//! A row's id is the offset at which it was added, so the rows as of `base` have ids below it, and the changes since have
//! offsets from it on. Together they are one rising sequence, in which two numbers mark a [`Place`]:
//!
//! ```text
//! changes:  0 +a   1 +b   2 -a   3 +c | 4 -b   5 +d
//! base = 4:        1 +b          3 +c | 4 -b   5 +d
//! ```
//!
//! A reader that comes back for row 1 after change 4 still gets it: a retraction holds the row that it takes away.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Int64Array, RecordBatch};
use arrow::compute::interleave_record_batch;
use freshet_engine::resume_offset;
use freshet_storage::{Part, RowId, Scan, Version, as_ids};
use freshet_types::{Delta, Error, Offset, Result, bail, batch_of};

/// How many retracted rows are remembered at a time. For more, the changes are read again.
const MOST_GONE: usize = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub base: Offset,
    /// The least id or offset that the reader lacks.
    pub next: Offset,
}

impl Place {
    pub fn at_change(next: Offset) -> Self {
        Self { base: next, next }
    }

    pub fn before_rows(version: &Version) -> Self {
        Self { base: version.next_offset(), next: 0 }
    }

    pub fn is_in_rows(self) -> bool {
        self.next < self.base
    }

    /// The first change that the reader lacks.
    pub fn change(self) -> Offset {
        self.base.max(self.next)
    }
}

/// Rows, or changes, with the id or offset of each.
pub struct Chunk {
    pub delta: Delta,
    pub offsets: Int64Array,
}

pub struct Cursor {
    place: Place,
    /// The reader's, and then the offset.
    parts: Vec<Part>,
    rows: Option<RowsAsOf>,
}

impl Cursor {
    pub fn new(place: Place, parts: impl IntoIterator<Item = Part>) -> Self {
        Self { place, parts: parts.into_iter().chain([Part::Offset]).collect(), rows: None }
    }

    pub fn place(&self) -> Place {
        self.place
    }

    pub fn move_to(&mut self, place: Place) {
        (self.place, self.rows) = (place, None);
    }

    /// Up to `most` rows or changes, not both, with offsets below `until`. `name` is the stream's, for errors.
    pub fn read(&mut self, version: &Arc<Version>, name: &str, most: usize, until: Offset) -> Result<Option<Chunk>> {
        while self.place.is_in_rows() && self.place.next < until {
            let rows = match self.rows.take().filter(|rows| self.place.next < rows.horizon) {
                Some(rows) => rows,
                None => RowsAsOf::new(version, name, self.place, &self.parts)?,
            };
            let rows = self.rows.insert(rows);
            let end = until.min(rows.horizon);
            match rows.read(most, end, &self.parts)? {
                Some(batch) => return self.advance(Delta::inserts(batch)).map(Some),
                None => self.place.next = end,
            }
        }
        while self.place.next < until {
            self.move_to(Place::at_change(resume_offset(version, name, self.place.next)?));
            let Some(changes) = version.changes_to(self.place.next..until, &self.parts)? else { break };
            if !changes.delta.is_empty() {
                return self.advance(changes.delta.slice(0, most.min(changes.delta.len()))).map(Some);
            }
            self.place.next = changes.offsets.end;
        }
        Ok(None)
    }

    fn advance(&mut self, delta: Delta) -> Result<Chunk> {
        let (offsets, columns) = delta.batch.columns().split_last().ok_or_else(|| Error::internal("no offsets"))?;
        let (offsets, batch) = (as_ids(offsets).clone(), batch_of(columns.to_vec(), delta.len())?);
        self.place.next = offsets.values().last().map_or(self.place.next, |last| *last as Offset + 1);
        Ok(Chunk { delta: Delta { batch, ..delta }, offsets })
    }
}

fn ids(rows: &RecordBatch) -> &[i64] {
    as_ids(rows.column(rows.num_columns() - 1)).values()
}

/// The rows that a later version has kept, merged with those that it has lost.
struct RowsAsOf {
    version: Arc<Version>,
    scan: Scan,
    /// Scanned, and not yet given.
    held: Option<RecordBatch>,
    from: RowId,
    /// The offset of the first retraction of each row that has gone, for ids below `horizon`.
    gone: BTreeMap<RowId, Offset>,
    horizon: RowId,
}

impl RowsAsOf {
    fn new(version: &Arc<Version>, name: &str, place: Place, parts: &[Part]) -> Result<Self> {
        let (mut gone, mut horizon) = (BTreeMap::new(), place.base);
        let mut next = resume_offset(version, name, place.base)?;
        if version.status.retypes.iter().any(|(slot, start)| {
            (place.base..version.next_offset()).contains(start) && parts.contains(&Part::Slot(*slot))
        }) {
            bail!(
                INVALID_PARAMETER_VALUE,
                "a column of \"{name}\" has been given another type since its rows were first read"
            );
        }
        while let Some(changes) = version.changes(next..Offset::MAX, &[Part::RowId])? {
            for (row, id) in ids(&changes.delta.batch).iter().map(|id| *id as RowId).enumerate() {
                if changes.delta.weight(row) < 0 && (place.next..horizon).contains(&id) {
                    gone.entry(id).or_insert(changes.offsets.start + row as u64);
                }
                if gone.len() > MOST_GONE
                    && let Some((last, _)) = gone.pop_last()
                {
                    horizon = last;
                }
            }
            next = changes.offsets.end;
        }
        let scan = version.scan_from(place.next, parts.to_vec());
        Ok(Self { version: version.clone(), scan, held: None, from: place.next, gone, horizon })
    }

    /// The next kept rows, which are none at the end.
    fn kept(&mut self) -> Result<Option<RecordBatch>> {
        while let Some(rows) = self.held.take().map(Ok).or_else(|| self.scan.next()).transpose()? {
            let given = ids(&rows).partition_point(|id| (*id as RowId) < self.from);
            if given < rows.num_rows() {
                return Ok(Some(self.held.insert(rows.slice(given, rows.num_rows() - given)).clone()));
            }
        }
        Ok(None)
    }

    fn read(&mut self, most: usize, end: RowId, parts: &[Part]) -> Result<Option<RecordBatch>> {
        let kept = self.kept()?;
        let kept_ids = kept.as_ref().map_or(&[][..], ids);
        let end = kept_ids.last().map_or(end, |last| end.min(*last as RowId + 1));
        let wanted = &kept_ids[..kept_ids.partition_point(|id| (*id as RowId) < end).min(most)];
        let gone: Vec<_> = self.gone.range(self.from.min(end)..end).take(most).collect();
        let rows = if gone.is_empty() {
            kept.as_ref().filter(|_| !wanted.is_empty()).map(|rows| rows.slice(0, wanted.len()))
        } else {
            // A rewritten row is both kept and gone, and its retraction has the values that it had.
            let mut picks: BTreeMap<_, _> =
                wanted.iter().enumerate().map(|(row, id)| (*id as RowId, (0, row))).collect();
            let mut sources = Vec::from_iter(kept.clone());
            let by_id = [&parts[..parts.len() - 1], &[Part::RowId]].concat();
            for run in gone.chunk_by(|a, b| a.1 + 1 == *b.1) {
                let mut run = run;
                while let Some(&(_, &first)) = run.first() {
                    let changes = self.version.changes(first..first + run.len() as u64, &by_id)?;
                    let rows = changes.ok_or_else(|| Error::internal("a retraction is missing"))?.delta.batch;
                    picks.extend(ids(&rows).iter().enumerate().map(|(row, id)| (*id as RowId, (sources.len(), row))));
                    run = &run[rows.num_rows()..];
                    sources.push(rows);
                }
            }
            let picks: Vec<_> = picks.into_values().take(most).collect();
            Some(interleave_record_batch(&sources.iter().collect::<Vec<_>>(), &picks)?)
        };
        self.from = rows.as_ref().and_then(|rows| ids(rows).last()).map_or(end, |last| *last as RowId + 1);
        Ok(rows)
    }
}
