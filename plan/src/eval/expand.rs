//! Runs set-returning functions over a batch. One row may give any number of rows, so they come in bounded chunks.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, UInt32Array, new_null_array};
use arrow::compute::take;
use freshet_functions::SetFunctionRef;
use freshet_types::{BATCH_BYTES, BATCH_ROWS, ColumnBuilder, Context, Result, Type, Value, Widths, batch_of};

use super::Evaluator;
use crate::tree::{Column, SetCall};

type SetRows = Box<dyn Iterator<Item = Result<Vec<Value>>> + Send>;

struct BoundSet {
    function: SetFunctionRef,
    args: Vec<Evaluator>,
    arg_types: Vec<Type>,
    column_types: Vec<Type>,
}

/// The calls of a [`Rel::Expand`](crate::tree::Rel::Expand), ready to run.
#[derive(Clone)]
pub struct Expander {
    sources: Arc<[BoundSet]>,
    has_ordinality: bool,
    /// For each column of the input, whether it is passed on. The others are NULL.
    is_carried: Arc<[bool]>,
    context: Context,
}

/// Some of the rows that a batch expands to.
pub struct Chunk {
    /// The input row that each comes from, ascending.
    pub rows: UInt32Array,
    /// The calls' columns, then the ordinality if it was asked for.
    pub columns: Vec<ArrayRef>,
}

impl Expander {
    pub fn new(
        calls: &[SetCall],
        has_ordinality: bool,
        input: &[Column],
        parameters: &[Value],
        context: &Context,
    ) -> Result<Self> {
        let source = |call: &SetCall| {
            let args = call.args.iter().map(|arg| Evaluator::new(arg, input, parameters, context));
            let args = args.collect::<Result<Vec<_>>>()?;
            let arg_types = args.iter().map(Evaluator::ty).collect();
            let column_types = call.columns.iter().map(|column| column.ty).collect();
            Ok(BoundSet { function: call.function, args, arg_types, column_types })
        };
        Ok(Self {
            sources: calls.iter().map(source).collect::<Result<_>>()?,
            has_ordinality,
            is_carried: vec![true; input.len()].into(),
            context: context.clone(),
        })
    }

    pub fn carrying(self, is_carried: Option<Vec<bool>>) -> Self {
        Self { is_carried: is_carried.map_or(self.is_carried, Arc::from), ..self }
    }

    /// The chunk's rows, with the columns of the `batch` that they come from.
    pub fn complete(&self, batch: &RecordBatch, chunk: &Chunk) -> Result<RecordBatch> {
        let rows = chunk.rows.len();
        let carry = |(array, is_carried): (&ArrayRef, &bool)| match is_carried {
            true => take(array, &chunk.rows, None),
            false => Ok(new_null_array(array.data_type(), rows)),
        };
        let carried = batch.columns().iter().zip(self.is_carried.iter()).map(carry).collect::<Result<Vec<_>, _>>()?;
        batch_of([carried, chunk.columns.clone()].concat(), rows)
    }

    pub fn expand(&self, batch: &RecordBatch) -> Result<Expansion> {
        let args = self.sources.iter().map(|source| source.args.iter().map(|arg| arg.evaluate(batch)).collect());
        let args = args.collect::<Result<_>>()?;
        let carried = batch.columns().iter().zip(self.is_carried.iter()).filter(|(_, is_carried)| **is_carried);
        let widths = Widths::of(&carried.map(|(array, _)| array.clone()).collect::<Vec<_>>());
        Ok(Expansion {
            expander: self.clone(),
            widths,
            args,
            rows: batch.num_rows(),
            row: 0,
            running: Vec::new(),
            ordinal: 0,
        })
    }
}

/// The chunks of one batch. It ends at the first error.
pub struct Expansion {
    expander: Expander,
    /// Of what is copied from an input row to each of its rows.
    widths: Widths,
    /// For each call.
    args: Vec<Vec<ArrayRef>>,
    rows: usize,
    row: usize,
    /// What each call has yet to give for `row`; empty until that row is begun.
    running: Vec<std::iter::Fuse<SetRows>>,
    ordinal: i64,
}

impl Expansion {
    fn begin_row(&mut self) -> Result<()> {
        self.ordinal = 0;
        for (source, args) in self.expander.sources.iter().zip(&self.args) {
            let args: Vec<_> = args.iter().map(|array| Value::at(array, self.row)).collect();
            self.running.push(source.function.rows(&args, &source.arg_types, &self.expander.context)?.fuse());
        }
        Ok(())
    }

    fn chunk(&mut self) -> Result<Option<Chunk>> {
        self.expander.context.interrupt.check()?;
        let sources = Arc::clone(&self.expander.sources);
        let builders_for =
            |source: &BoundSet| source.column_types.iter().map(|&ty| ColumnBuilder::new(ty, 0)).collect();
        let mut builders: Vec<Vec<ColumnBuilder>> = sources.iter().map(builders_for).collect();
        let (mut rows, mut ordinals, mut next, mut bytes) = (Vec::new(), Vec::new(), Vec::new(), 0);
        while self.row < self.rows && rows.len() < BATCH_ROWS && bytes < BATCH_BYTES {
            if self.running.is_empty() {
                self.begin_row()?;
            }
            next.clear();
            for running in &mut self.running {
                next.push(running.next().transpose()?);
            }
            if next.iter().all(Option::is_none) {
                self.running.clear();
                self.row += 1;
                continue;
            }
            for (builders, values) in builders.iter_mut().zip(&next) {
                for (at, builder) in builders.iter_mut().enumerate() {
                    let value = values.as_ref().and_then(|values| values.get(at)).unwrap_or(&Value::Null);
                    bytes += value.as_str().map_or(0, str::len);
                    builder.push(value)?;
                }
            }
            bytes += self.widths.get(self.row);
            self.ordinal += 1;
            ordinals.push(self.ordinal);
            rows.push(self.row as u32);
        }
        let mut columns: Vec<_> = builders.iter_mut().flatten().map(ColumnBuilder::finish).collect();
        if self.expander.has_ordinality {
            columns.push(Arc::new(Int64Array::from(ordinals)));
        }
        Ok((!rows.is_empty()).then(|| Chunk { rows: rows.into(), columns }))
    }
}

impl Iterator for Expansion {
    type Item = Result<Chunk>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.row == self.rows {
            return None;
        }
        self.chunk().inspect_err(|_| self.row = self.rows).transpose()
    }
}
