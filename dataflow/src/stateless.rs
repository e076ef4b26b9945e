//! The operators that keep nothing: each change in gives its changes out.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, new_null_array};
use arrow::datatypes::Int64Type;
use freshet_plan::eval::{self, Evaluator, Expander};
use freshet_plan::{Column, Expr};
use freshet_types::{BATCH_BYTES, Context, Delta, Result, Type, Value, batch_of, error};

use crate::cancel::reweighted;
use crate::failures::Failures;
use crate::operator::{Inputs, Operator, Sink, Step};
use crate::parallel::Slicer;
use crate::rows::{Selection, width};
use crate::sift::{self, sift, survivors};
use crate::state::stateless;

stateless!(Values, Filter, Project, Union, Expand, Repeat);

pub struct Values {
    pub columns: Vec<Column>,
    pub rows: Vec<Vec<Expr>>,
}

fn constants(row: &[Expr], context: &Context) -> Result<Vec<Value>> {
    row.iter().map(|expr| eval::constant(expr, &[], context)).collect()
}

impl Operator for Values {
    fn step(&mut self, _: &mut Inputs<'_>, step: &mut Step<'_>, out: &mut Sink<'_>) -> Result<()> {
        if !step.tick.is_first {
            return Ok(());
        }
        let (mut columns, mut rows) = (vec![Vec::new(); self.columns.len()], 0);
        for row in &self.rows {
            match constants(row, step.context) {
                Err(error) if error.state.is_caused_by_data() => {
                    step.failures.add(&Failures::encode(&error)?, "()", 1, &[])?
                }
                values => {
                    columns.iter_mut().zip(values?).for_each(|(column, value)| column.push(value));
                    rows += 1;
                }
            }
        }
        let arrays = self.columns.iter().zip(&columns).map(|(column, values)| Value::array_of(column.ty, values));
        out(step, Delta::inserts(batch_of(arrays.collect::<Result<_>>()?, rows)?))
    }

    fn describe(&self, detail: &str) -> String {
        format!("Values{detail}  [no state]")
    }
}

pub struct Filter {
    pub input: Vec<Type>,
    pub predicate: Evaluator,
    pub slicer: Slicer,
}

impl Operator for Filter {
    fn step(&mut self, inputs: &mut Inputs<'_>, step: &mut Step<'_>, out: &mut Sink<'_>) -> Result<()> {
        inputs.run(0, step, &mut |step, delta| {
            let passes = match self.slicer.run(&delta.batch, |rows| Ok(vec![Arc::new(self.predicate.test(rows)?)])) {
                Err(error) if error.state.is_caused_by_data() => {
                    sift::test(step, &self.input, &delta, &self.predicate)?
                }
                passes => passes?[0].as_boolean().clone(),
            };
            match passes.true_count() {
                0 => Ok(()),
                all if all == delta.len() => out(step, delta),
                _ => out(step, delta.filter(&passes)?),
            }
        })
    }

    fn describe(&self, detail: &str) -> String {
        format!("Filter{detail}  [no state]")
    }
}

pub struct Project {
    pub input: Vec<Type>,
    pub columns: Vec<Evaluator>,
    pub slicer: Slicer,
}

impl Project {
    /// Columns that are only passed on are not sliced, and so not copied.
    fn evaluate(&self, batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
        let computed = || self.columns.iter().filter(|column| !column.is_column());
        let mut computed =
            self.slicer.run(batch, |rows| computed().map(|column| column.evaluate(rows)).collect())?.into_iter();
        let column = |column: &Evaluator| {
            if column.is_column() { Some(column.evaluate(batch)) } else { computed.next().map(Ok) }
        };
        self.columns.iter().filter_map(column).collect()
    }

    fn project(&self, step: &mut Step<'_>, delta: Delta, out: &mut Sink<'_>) -> Result<()> {
        let evaluated = survivors(step, &self.input, delta, |batch| self.evaluate(batch))?;
        let Some((delta, columns)) = evaluated else { return Ok(()) };
        let (rows, delta) = (delta.len(), Delta { batch: batch_of(columns, delta.len())?, weights: delta.weights });
        // An expression can make rows far wider than its input, and what follows copies and queues whole chunks.
        match width(&delta, rows) / BATCH_BYTES {
            0 | 1 => out(step, delta),
            pieces => {
                let each = rows.div_ceil(pieces);
                (0..rows).step_by(each).try_for_each(|start| out(step, delta.slice(start, each.min(rows - start))))
            }
        }
    }
}

impl Operator for Project {
    fn step(&mut self, inputs: &mut Inputs<'_>, step: &mut Step<'_>, out: &mut Sink<'_>) -> Result<()> {
        inputs.run(0, step, &mut |step, delta| {
            let (rows, each) = (delta.len(), eval::rows_at_once(self.columns.iter(), &delta.batch));
            if each >= rows {
                return self.project(step, delta, out);
            }
            (0..rows)
                .step_by(each)
                .try_for_each(|start| self.project(step, delta.slice(start, each.min(rows - start)), out))
        })
    }

    fn describe(&self, detail: &str) -> String {
        format!("Project{detail}  [no state]")
    }
}

pub struct Union {
    pub inputs: Vec<Selection>,
}

impl Operator for Union {
    fn step(&mut self, inputs: &mut Inputs<'_>, step: &mut Step<'_>, out: &mut Sink<'_>) -> Result<()> {
        for (port, columns) in self.inputs.iter().enumerate() {
            inputs.run(port, step, &mut |step, delta| out(step, columns.project(delta)?))?;
        }
        Ok(())
    }

    fn describe(&self, detail: &str) -> String {
        format!("Union All{detail}  [no state]")
    }
}

/// Gives each row as many times as an expression says, by its weight. The numbers of the copies come out as NULL.
pub struct Repeat {
    pub input: Vec<Type>,
    pub copies: Evaluator,
}

impl Operator for Repeat {
    fn step(&mut self, inputs: &mut Inputs<'_>, step: &mut Step<'_>, out: &mut Sink<'_>) -> Result<()> {
        inputs.run(0, step, &mut |step, delta| {
            let evaluated = survivors(step, &self.input, delta, |batch| self.copies.evaluate(batch))?;
            let Some((delta, copies)) = evaluated else { return Ok(()) };
            let weight = |(row, copies): (usize, Option<i64>)| {
                let weight = copies.unwrap_or(0).max(0).checked_mul(delta.weight(row));
                weight.ok_or_else(|| error!(PROGRAM_LIMIT_EXCEEDED, "a row has too many copies"))
            };
            let weights =
                copies.as_primitive::<Int64Type>().iter().enumerate().map(weight).collect::<Result<Vec<_>>>()?;
            let columns = [delta.batch.columns(), &[new_null_array(copies.data_type(), delta.len())]].concat();
            let repeated =
                reweighted(&Delta::inserts(batch_of(columns, delta.len())?), &weights, |weight| weight != 0)?;
            repeated.map_or(Ok(()), |repeated| out(step, repeated))
        })
    }

    fn describe(&self, detail: &str) -> String {
        format!("Expand{detail}  [no state]")
    }
}

pub struct Expand {
    pub input: Vec<Type>,
    pub expander: Expander,
}

impl Expand {
    fn expand(&self, step: &mut Step<'_>, mut delta: Delta, out: &mut Sink<'_>) -> Result<()> {
        // A set may fail part of the way through, and what has been handed on cannot be taken back, so the rows are
        // tried first. Nearly always their expansion is one chunk, which is kept.
        let (mut only, mut chunks) = (None, 0);
        let tried = self.expander.expand(&delta.batch).and_then(|expansion| {
            for chunk in expansion {
                (only, chunks) = (Some(chunk?), chunks + 1);
                step.input.check()?;
            }
            Ok(())
        });
        let only = only.filter(|_| chunks == 1 && tried.is_ok());
        match tried {
            Err(error) if error.state.is_caused_by_data() => {
                let attempt = |batch: &_| self.expander.expand(batch)?.try_for_each(|chunk| chunk.map(drop));
                delta = delta.filter(&sift(step, &self.input, &delta, attempt)?)?;
            }
            tried => tried?,
        }
        let again = if only.is_some() || delta.is_empty() { None } else { Some(self.expander.expand(&delta.batch)?) };
        for chunk in only.map(Ok).into_iter().chain(again.into_iter().flatten()) {
            let chunk = chunk?;
            let rows = chunk.rows.values();
            let weights = delta.weights.as_ref().map(|all| rows.iter().map(|&row| all[row as usize]).collect());
            out(step, Delta { batch: self.expander.complete(&delta.batch, &chunk)?, weights })?;
            step.input.check()?;
        }
        Ok(())
    }
}

impl Operator for Expand {
    fn step(&mut self, inputs: &mut Inputs<'_>, step: &mut Step<'_>, out: &mut Sink<'_>) -> Result<()> {
        inputs.run(0, step, &mut |step, delta| self.expand(step, delta, out))
    }

    fn describe(&self, detail: &str) -> String {
        format!("Expand{detail}  [no state]")
    }
}
