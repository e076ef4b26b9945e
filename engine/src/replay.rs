//! Reads one stream's changes by offset, through a filter and a projection.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::Int64Type;
use freshet_plan::eval::Evaluator;
use freshet_plan::properties::filter_and_project;
use freshet_plan::{Query, Rel, ScanColumn};
use freshet_storage::{Part, Scan, Version};
use freshet_types::{Context, Delta, Error, Offset, Oid, Result, batch_of, error, time};

use crate::{parts, with_proc_time};

enum Stage {
    Filter(Evaluator),
    Project(Vec<Evaluator>),
}

pub struct Replay {
    pub stream: Oid,
    columns: Vec<ScanColumn>,
    /// The scan's, and then the offset, which every stage passes on as its last column.
    parts: Vec<Part>,
    stages: Vec<Stage>,
}

/// The changes that passed the filter, out of those before `end`.
pub struct Piece {
    pub delta: Delta,
    pub offsets: Int64Array,
    pub end: Offset,
}

/// `+` or `-` for each row.
pub fn states(delta: &Delta) -> ArrayRef {
    Arc::new(StringArray::from_iter_values((0..delta.len()).map(|row| if delta.weight(row) > 0 { "+" } else { "-" })))
}

impl Piece {
    pub fn first(&self, rows: usize) -> Self {
        let end = if rows < self.offsets.len() { self.offsets.value(rows) as Offset } else { self.end };
        let rows = rows.min(self.offsets.len());
        Self { delta: self.delta.slice(0, rows), offsets: self.offsets.slice(0, rows), end }
    }

    /// The rows as a subscription gives them: `stream_offset`, `pg_state`, and the query's columns.
    pub fn with_offsets(&self) -> Result<RecordBatch> {
        let leading: [ArrayRef; 2] = [Arc::new(self.offsets.clone()), states(&self.delta)];
        batch_of([&leading, self.delta.batch.columns()].concat(), self.delta.len())
    }
}

impl Replay {
    /// `query` is optimised, and has its parameters bound.
    pub fn new(query: &Query, context: &Context) -> Result<Self> {
        let scan = filter_and_project(&query.rel).ok_or_else(|| {
            error!(FEATURE_NOT_SUPPORTED, "offsets need a query that only filters and projects one stream")
                .with_hint("Derive a stream from the query with CREATE STREAM ... AS, and read that.")
        })?;
        let compile = |expr, input: &Rel| Evaluator::new(expr, &input.columns(), &[], context);
        let outputs: Vec<_> = query.columns.iter().map(|column| freshet_plan::Expr::Column(*column)).collect();
        let mut stages =
            vec![Stage::Project(outputs.iter().map(|expr| compile(expr, &query.rel)).collect::<Result<_>>()?)];
        let mut rel = &query.rel;
        loop {
            let (stage, input) = match rel {
                Rel::Filter { input, predicate } => (Stage::Filter(compile(predicate, input)?), input),
                Rel::Project { input, columns } => (
                    Stage::Project(columns.iter().map(|(_, expr)| compile(expr, input)).collect::<Result<_>>()?),
                    input,
                ),
                _ => break,
            };
            stages.insert(0, stage);
            rel = input;
        }
        // A retraction must have the time that its row had, whenever each is read.
        let mut scan = scan.clone();
        for (_, source) in scan.columns.iter_mut().filter(|own| own.1 == ScanColumn::ProcTime && !scan.append_only) {
            *source = ScanColumn::IngestTime;
        }
        let columns = scan.columns.iter().map(|(_, column)| *column).chain([ScanColumn::Offset]).collect();
        Ok(Self { stream: scan.relation, columns, parts: [parts(&scan), vec![Part::Offset]].concat(), stages })
    }

    /// The stream's current rows, to be given to [`convert`](Self::convert).
    pub fn rows(&self, version: &Version) -> Scan {
        version.scan(self.parts.clone())
    }

    pub fn convert(&self, mut delta: Delta, end: Offset) -> Result<Piece> {
        delta.batch = with_proc_time(&self.columns, delta.batch, time::now())?;
        let split = |batch: &RecordBatch| {
            let (offsets, columns) = batch.columns().split_last().ok_or_else(|| Error::internal("no offsets"))?;
            Ok::<_, Error>((batch_of(columns.to_vec(), batch.num_rows())?, offsets.clone()))
        };
        for stage in &self.stages {
            let (input, offsets) = split(&delta.batch)?;
            match stage {
                Stage::Filter(predicate) => delta = delta.filter(&predicate.test(&input)?)?,
                Stage::Project(exprs) => {
                    let columns = exprs.iter().map(|expr| expr.evaluate(&input)).chain([Ok(offsets)]);
                    delta.batch = batch_of(columns.collect::<Result<_>>()?, input.num_rows())?;
                }
            }
        }
        let (batch, offsets) = split(&delta.batch)?;
        Ok(Piece { delta: Delta { batch, ..delta }, offsets: offsets.as_primitive::<Int64Type>().clone(), end })
    }

    /// The next of the changes in `offsets`. It stops before a change that fails, and fails if that is the first.
    pub fn read(&self, version: &Version, offsets: Range<Offset>) -> Result<Option<Piece>> {
        let Some(changes) = version.changes_to(offsets, &self.parts)? else { return Ok(None) };
        let mut rows = changes.delta.len();
        loop {
            match self.convert(changes.delta.slice(0, rows), changes.offsets.end - (changes.delta.len() - rows) as u64)
            {
                Err(error) if rows > 1 && error.state.is_caused_by_data() => rows /= 2,
                piece => return piece.map(Some),
            }
        }
    }
}
