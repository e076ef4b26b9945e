//! Evaluates expressions over batches, for pull queries, continuous queries and writes alike.
//!
//! An [`Expr`] is lowered to a tree of DataFusion's physical expressions. An operand of CASE, COALESCE, AND or OR is
//! evaluated only for the rows that reach it, and nothing at all is evaluated for a batch of no rows, so an error is
//! always the fault of some row.

mod amplifiers;
mod compare;
mod conditional;
mod expand;
mod lower;
mod node;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, new_empty_array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::concat;
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use datafusion::error::DataFusionError;
use datafusion::physical_expr::PhysicalExpr;
use freshet_types::{BATCH_BYTES, Context, Error, Result, SqlState, Type, Value, Widths, batch_of, error};

pub use expand::{Chunk, Expander, Expansion};

use crate::tree::{Column, Expr};

/// An expression that is ready to run.
#[derive(Clone, Debug)]
pub struct Evaluator {
    root: Arc<dyn PhysicalExpr>,
    ty: Type,
    /// Whether it computes values of varying length, and may be evaluated twice for a row.
    may_widen: bool,
    is_column: bool,
    /// Whether it moves a sequence, and whether it reads where one is.
    moves_sequence: bool,
    reads_sequence: bool,
    /// The parts of it that can give a narrow row a wide value, which may be gone again in the result.
    amplifiers: Vec<Self>,
}

impl Evaluator {
    /// `input` says which column is at each position of the batches to come.
    pub fn new(expr: &Expr, input: &[Column], parameters: &[Value], context: &Context) -> Result<Self> {
        let lowered = amplifiers::within(expr).into_iter().map(|part| Self::plain(&part, input, parameters, context));
        Ok(Self { amplifiers: lowered.flatten().collect(), ..Self::plain(expr, input, parameters, context)? })
    }

    fn plain(expr: &Expr, input: &[Column], parameters: &[Value], context: &Context) -> Result<Self> {
        let is_varying = matches!(expr.ty().arrow(), DataType::Utf8 | DataType::Binary | DataType::List(_));
        let may_widen = is_varying && expr.as_column().is_none() && !expr.is_volatile();
        let calls = |names: [&str; 2]| {
            expr.any(|part| matches!(part, Expr::Call { function, .. } if names.contains(&function.name)))
        };
        Ok(Self {
            root: lower::physical(expr, input, parameters, context)?,
            ty: expr.ty(),
            may_widen,
            is_column: expr.as_column().is_some(),
            moves_sequence: calls(["nextval", "setval"]),
            reads_sequence: calls(["currval", "lastval"]),
            amplifiers: Vec::new(),
        })
    }

    pub fn ty(&self) -> Type {
        self.ty
    }

    /// Whether it only passes on a column of its input.
    pub fn is_column(&self) -> bool {
        self.is_column
    }

    /// One value for each row.
    pub fn evaluate(&self, batch: &RecordBatch) -> Result<ArrayRef> {
        let rows = batch.num_rows();
        if rows == 0 {
            return Ok(new_empty_array(&self.ty.arrow()));
        }
        let each =
            if self.moves_sequence && self.reads_sequence { 1 } else { rows_at_once(self.amplifiers.iter(), batch) };
        if each >= rows {
            return node::evaluate_all(&self.root, batch);
        }
        let slices = (0..rows).step_by(each).map(|start| batch.slice(start, each.min(rows - start)));
        let parts = slices.map(|slice| node::evaluate_all(&self.root, &slice)).collect::<Result<Vec<_>>>()?;
        Ok(concat(&parts.iter().map(AsRef::as_ref).collect::<Vec<_>>())?)
    }

    /// Whether a predicate is true for each row. Where it is NULL the answer is false.
    pub fn test(&self, batch: &RecordBatch) -> Result<BooleanArray> {
        Ok(passing(booleans(&self.evaluate(batch)?)?).into())
    }
}

/// The rows that are true, and not NULL.
pub fn passing(flags: &BooleanArray) -> BooleanBuffer {
    flags.nulls().map_or_else(|| flags.values().clone(), |valid| flags.values() & valid.inner())
}

/// How many rows of `batch` to evaluate at once, judging by its first few. A constant, or `repeat()`, can give each of
/// many narrow rows a wide value. And `currval` must give what `nextval` gave for the same row.
pub fn rows_at_once<'a>(exprs: impl Iterator<Item = &'a Evaluator> + Clone, batch: &RecordBatch) -> usize {
    const SAMPLE: usize = 2;
    let rows = batch.num_rows();
    if exprs.clone().any(|expr| expr.reads_sequence) && exprs.clone().any(|expr| expr.moves_sequence) {
        return 1;
    }
    if rows <= 8 * SAMPLE || !exprs.clone().any(|expr| expr.may_widen) {
        return rows.max(1);
    }
    // A row that fails is reported when its turn comes.
    let sample = exprs.filter(|expr| expr.may_widen).filter_map(|expr| expr.evaluate(&batch.slice(0, SAMPLE)).ok());
    let each = Widths::of(&sample.collect::<Vec<_>>()).sum(0..SAMPLE) / SAMPLE;
    if each * rows <= 4 * BATCH_BYTES { rows } else { (BATCH_BYTES / each).max(1) }
}

fn booleans(array: &ArrayRef) -> Result<&BooleanArray> {
    array.as_boolean_opt().ok_or_else(|| Error::internal("a condition is not boolean"))
}

/// The value of an expression that reads no column.
pub fn constant(expr: &Expr, parameters: &[Value], context: &Context) -> Result<Value> {
    match expr {
        Expr::Literal(value, _) => Ok(value.clone()),
        Expr::Parameter(index, _) => parameter(*index, parameters).cloned(),
        Expr::Cast { input, to, is_explicit } => {
            let array = constant(input, parameters, context)?.to_array(input.ty(), 1)?;
            Ok(Value::at(&freshet_functions::cast(&array, input.ty(), *to, *is_explicit, context)?, 0))
        }
        _ => Ok(Value::at(&Evaluator::new(expr, &[], parameters, context)?.evaluate(&batch_of(Vec::new(), 1)?)?, 0)),
    }
}

fn parameter(index: usize, parameters: &[Value]) -> Result<&Value> {
    parameters.get(index).ok_or_else(|| error!(UNDEFINED_PARAMETER, "there is no parameter ${}", index + 1))
}

/// Wraps an error so that [`from_datafusion`] gives it back unchanged.
pub fn to_datafusion(error: Error) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}

/// Finds our own error inside one of DataFusion's, or else the nearest that PostgreSQL has.
pub fn from_datafusion(error: DataFusionError) -> Error {
    let first: &(dyn std::error::Error + 'static) = &error;
    for cause in std::iter::successors(Some(first), |cause| cause.source()) {
        if let Some(ours) = cause.downcast_ref::<Error>() {
            return ours.clone();
        }
    }
    match error.find_root() {
        DataFusionError::ResourcesExhausted(_) => {
            error!(OUT_OF_MEMORY, "out of memory").with_detail("The query needs more memory than the server allows it.")
        }
        DataFusionError::IoError(cause) => {
            let is_full = cause.kind() == std::io::ErrorKind::StorageFull;
            let state = if is_full { SqlState::DISK_FULL } else { SqlState::IO_ERROR };
            Error::new(state, format!("could not use a temporary file: {cause}"))
        }
        DataFusionError::ArrowError(cause, _) => match **cause {
            ArrowError::OffsetOverflowError(offset) => ArrowError::OffsetOverflowError(offset).into(),
            _ => Error::internal(cause),
        },
        other => Error::internal(other),
    }
}
