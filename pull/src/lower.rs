//! From a plan's nodes to streams, and to the logical plans that those read from. The nodes that keep no rows are all here.

use std::sync::Arc;

use arrow::array::{ArrayBuilder, BooleanBuilder, RecordBatch};
use arrow::compute::filter_record_batch;
use freshet_types::{ColumnBuilder, Context, Error, Result, Value, batch_of};
use futures::{StreamExt, TryStreamExt, stream};

use crate::Tables;
use crate::planner::Planner;
use crate::rows::{Rows, pieces};
use crate::way::Way;
use freshet_plan::eval::{self, Evaluator, Expander};
use freshet_plan::{Column, Expr, Rel, SetCall};

/// One run of one query.
#[derive(Clone)]
pub(crate) struct Run {
    pub planner: Arc<Planner>,
    pub parameters: Arc<[Value]>,
    pub context: Context,
    pub tables: Arc<dyn Tables>,
    /// The last round of each enclosing recursive query, by its id.
    pub work_tables: Vec<(u32, Vec<RecordBatch>)>,
    /// How the leftmost scan of the node at hand is read.
    pub way: Way,
}

/// Where a projection gets a column.
enum ScanState {
    Position(usize),
    Computed(Evaluator),
}

impl Run {
    pub fn lower(&self, rel: &Rel) -> Result<Rows> {
        if let Some(rows) = self.on_every_core(rel) {
            return Ok(rows.interruptible(&self.context.interrupt));
        }
        let rows = match rel {
            Rel::Filter { input, predicate } => return self.filter(self.lower(input)?, predicate),
            Rel::Project { input, columns } => {
                let input = match &**input {
                    Rel::Expand { input, calls, ordinality } => {
                        self.expand(input, calls, *ordinality, rel.selected_from_expansion())?
                    }
                    other => self.lower(other)?,
                };
                return self.project(input, columns);
            }
            Rel::Scan(scan) => self.scan(scan),
            Rel::Values { columns, rows } => self.values(columns, rows),
            Rel::Join(join) => self.join(join),
            Rel::AsOf(join) => self.asof(join),
            Rel::Aggregate(aggregate) => self.aggregate(aggregate),
            Rel::Over(over) => self.over(over),
            Rel::TopN(top) => self.top(top),
            Rel::Union { columns, inputs } => self.union(columns, inputs),
            Rel::Expand { input, calls, ordinality } => self.expand(input, calls, *ordinality, None),
            Rel::Recursive(recursive) => self.recursive(recursive),
            Rel::WorkTable { id, columns } => self.work_table(*id, columns),
            Rel::SlidingFilter(_) => Err(Error::internal("a pull query has a sliding filter")),
        };
        Ok(rows?.interruptible(&self.context.interrupt))
    }

    /// The first rows of `rel`. Its projections see no others, since they may fail or have effects. Nor does a filter that has effects.
    pub fn head(&self, rel: &Rel, count: usize) -> Result<Rows> {
        match rel {
            Rel::Project { input, columns } if rel.selected_from_expansion().is_none() => {
                self.project(self.head(input, count)?, columns)
            }
            Rel::Filter { input, predicate } if predicate.has_effects() => {
                let (input, mut wanted) = (self.lower(input)?, count);
                let (predicate, columns) = (self.evaluator(predicate, &input.columns)?, input.columns.clone());
                let kept = input.map(columns, move |batch| {
                    let mut flags = BooleanBuilder::with_capacity(batch.num_rows());
                    while let rows @ 1.. = wanted.min(batch.num_rows() - flags.len()) {
                        let passed = predicate.test(&batch.slice(flags.len(), rows))?;
                        wanted -= passed.true_count();
                        flags.append_array(&passed);
                    }
                    Ok(filter_record_batch(&batch.slice(0, flags.len()), &flags.finish())?)
                });
                Ok(kept.limit(0, count))
            }
            _ => Ok(self.lower(rel)?.limit(0, count)),
        }
    }

    pub fn evaluator(&self, expr: &Expr, input: &[Column]) -> Result<Evaluator> {
        Evaluator::new(expr, input, &self.parameters, &self.context)
    }

    pub fn constant(&self, expr: &Expr) -> Result<Value> {
        eval::constant(expr, &self.parameters, &self.context)
    }

    fn values(&self, columns: &[Column], rows: &[Vec<Expr>]) -> Result<Rows> {
        let mut builders: Vec<_> = columns.iter().map(|column| ColumnBuilder::new(column.ty, rows.len())).collect();
        for row in rows {
            self.context.interrupt.check()?;
            for (builder, expr) in builders.iter_mut().zip(row) {
                builder.push(&self.constant(expr)?)?;
            }
        }
        let batch = batch_of(builders.iter_mut().map(ColumnBuilder::finish).collect(), rows.len())?;
        Ok(Rows::new(columns.to_vec(), pieces(batch)))
    }

    fn filter(&self, input: Rows, predicate: &Expr) -> Result<Rows> {
        let (predicate, columns) = (self.evaluator(predicate, &input.columns)?, input.columns.clone());
        Ok(input.map(columns, move |batch| Ok(filter_record_batch(&batch, &predicate.test(&batch)?)?)))
    }

    fn project(&self, input: Rows, columns: &[(Column, Expr)]) -> Result<Rows> {
        let source = |(_, expr): &(Column, Expr)| match expr.as_column() {
            Some(column) => input.position(column).map(ScanState::Position),
            None => self.evaluator(expr, &input.columns).map(ScanState::Computed),
        };
        let sources: Arc<[ScanState]> = columns.iter().map(source).collect::<Result<_>>()?;
        let project = move |batch: RecordBatch| {
            let computed = sources.iter().filter_map(|source| match source {
                ScanState::Position(_) => None,
                ScanState::Computed(evaluator) => Some(evaluator),
            });
            let (rows, each, sources) = (batch.num_rows(), eval::rows_at_once(computed, &batch), sources.clone());
            stream::iter((0..rows).step_by(each).map(move |start| {
                let piece = if each >= rows { batch.clone() } else { batch.slice(start, each.min(rows - start)) };
                let arrays = sources.iter().map(|source| match source {
                    ScanState::Position(position) => Ok(piece.column(*position).clone()),
                    ScanState::Computed(evaluator) => evaluator.evaluate(&piece),
                });
                batch_of(arrays.collect::<Result<_>>()?, piece.num_rows())
            }))
        };
        let columns = columns.iter().map(|&(column, _)| column).collect();
        Ok(input.pipe(columns, |batches| batches.map_ok(project).try_flatten()))
    }

    fn union(&self, columns: &[Column], inputs: &[(Rel, Vec<Column>)]) -> Result<Rows> {
        let (mut streams, mut plans) = (Vec::new(), Vec::new());
        for (rel, columns) in inputs {
            let rows = self.lower(rel)?.select(columns)?;
            streams.push(rows.batches);
            plans.extend(rows.inputs);
        }
        Ok(Rows { inputs: plans, ..Rows::new(columns.to_vec(), stream::iter(streams).flatten()) })
    }

    fn expand(
        &self,
        input: &Rel,
        calls: &[SetCall],
        ordinality: Option<Column>,
        is_carried: Option<Vec<bool>>,
    ) -> Result<Rows> {
        let input = self.lower(input)?.select(&input.columns())?;
        let mut columns = input.columns.clone();
        let expander = Expander::new(calls, ordinality.is_some(), &columns, &self.parameters, &self.context)?;
        let expander = expander.carrying(is_carried);
        columns.extend(calls.iter().flat_map(|call| &call.columns).chain(&ordinality));
        let expand = move |batch: Result<RecordBatch>| -> Result<_> {
            let (batch, expander) = (batch?, expander.clone());
            Ok(stream::iter(expander.expand(&batch)?.map(move |chunk| expander.complete(&batch, &chunk?))))
        };
        Ok(input.pipe(columns, |batches| batches.map(expand).try_flatten()).interruptible(&self.context.interrupt))
    }
}
