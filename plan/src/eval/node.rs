//! The one physical expression of our own: it does all that DataFusion's would not do as PostgreSQL does.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, OnceLock};

use arrow::array::{Array, ArrayRef, RecordBatch, new_empty_array, new_null_array};
use arrow::compute::concat;
use arrow::datatypes::{DataType, Schema};
use datafusion::common::ScalarValue;
use datafusion::error::Result as DataFusionResult;
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::PhysicalExpr;
use freshet_functions::{Arg, Call, FunctionRef, Volatility};
use freshet_types::{ColumnType, Context, Error, Result, Type, batch_of, key};

use super::{compare, conditional, from_datafusion, to_datafusion};
use crate::tree::Comparison;

pub(super) type Physical = Arc<dyn PhysicalExpr>;

#[derive(Debug)]
pub(super) enum Operation {
    /// Remembers its operand, which reads no column, from the first time that a row needs it.
    Once(OnceLock<ScalarValue>),
    Call {
        function: FunctionRef,
        args: Vec<Type>,
        result: Type,
        context: Arc<Context>,
    },
    Cast {
        from: Type,
        to: ColumnType,
        is_explicit: bool,
        context: Arc<Context>,
    },
    TryCast {
        from: Type,
        to: ColumnType,
        context: Arc<Context>,
    },
    /// Gives values that Arrow compares as SQL compares the operand's.
    Key(Type),
    CompareNumeric(Comparison),
    CompareArray {
        op: Comparison,
        is_all: bool,
        element: Type,
    },
    /// AND is decided by a false operand and OR by a true one. A cheap operand cannot fail, and costs less to evaluate
    /// for all rows than to pick out the undecided ones.
    Connective {
        decided_by: bool,
        is_cheap: Vec<bool>,
    },
    Coalesce {
        is_cheap: Vec<bool>,
    },
}

#[derive(Debug)]
pub(super) struct Node {
    operation: Arc<Operation>,
    operands: Vec<Physical>,
    result: DataType,
}

/// An operand's values. A constant has one element, which stands for every row.
pub(super) struct Operand {
    pub array: ArrayRef,
    pub is_constant: bool,
}

impl Operand {
    fn of(expr: &Physical, batch: &RecordBatch) -> Result<Self> {
        Ok(match expr.evaluate(batch).map_err(from_datafusion)? {
            ColumnarValue::Array(array) => Self { array, is_constant: false },
            ColumnarValue::Scalar(value) => {
                Self { array: value.to_array().map_err(from_datafusion)?, is_constant: true }
            }
        })
    }

    /// Where the value for a row is.
    #[inline]
    pub fn index(&self, row: usize) -> usize {
        if self.is_constant { 0 } else { row }
    }

    fn map(self, f: impl FnOnce(&ArrayRef) -> Result<ArrayRef>) -> Result<ColumnarValue> {
        let array = f(&self.array)?;
        Ok(if self.is_constant { ColumnarValue::Scalar(scalar(&array)?) } else { ColumnarValue::Array(array) })
    }
}

/// The first element.
pub(super) fn scalar(array: &ArrayRef) -> Result<ScalarValue> {
    ScalarValue::try_from_array(array, 0).map_err(from_datafusion)
}

/// One value for each row.
pub(super) fn evaluate_all(expr: &Physical, batch: &RecordBatch) -> Result<ArrayRef> {
    expr.evaluate(batch).and_then(|value| value.into_array(batch.num_rows())).map_err(from_datafusion)
}

impl Node {
    pub fn physical(operation: Operation, operands: Vec<Physical>, result: DataType) -> Physical {
        Arc::new(Self { operation: Arc::new(operation), operands, result })
    }

    fn run(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        let rows = batch.num_rows();
        let operand = |expr| Operand::of(expr, batch);
        let array = match (&*self.operation, self.operands.as_slice()) {
            _ if rows == 0 => new_empty_array(&self.result),
            (Operation::Once(known), [input]) => {
                if let Some(value) = known.get() {
                    return Ok(ColumnarValue::Scalar(value.clone()));
                }
                let value = scalar(&evaluate_all(input, &batch_of(Vec::new(), 1)?)?)?;
                return Ok(ColumnarValue::Scalar(known.get_or_init(|| value).clone()));
            }
            (Operation::Call { function, args, result, context }, inputs) => {
                let arg =
                    |(input, &ty)| operand(input).map(|Operand { array, is_constant }| Arg { array, ty, is_constant });
                let args = inputs.iter().zip(args).map(arg).collect::<Result<Vec<_>>>()?;
                (function.kernel)(&Call { args: &args, rows, result: *result, context })?
            }
            (Operation::Cast { from, to, is_explicit, context }, [input]) => {
                return operand(input)?.map(|array| freshet_functions::cast(array, *from, *to, *is_explicit, context));
            }
            (Operation::TryCast { from, to, context }, [input]) => {
                return operand(input)?.map(|array| try_cast(array, *from, *to, context));
            }
            (Operation::Key(ty), [input]) => return operand(input)?.map(|array| key::to_array(*ty, array)),
            (Operation::CompareNumeric(op), [left, right]) => {
                compare::numerics(*op, &operand(left)?, &operand(right)?, rows)?
            }
            (Operation::CompareArray { op, is_all, element }, [left, array]) => {
                compare::with_array(*op, *is_all, *element, &operand(left)?, &operand(array)?, rows)?
            }
            (Operation::Connective { decided_by, is_cheap }, [first, rest @ ..]) => {
                conditional::connective(*decided_by, first, rest.iter().zip(is_cheap.iter().skip(1)), batch)?
            }
            (Operation::Coalesce { is_cheap }, [first, rest @ ..]) => {
                conditional::coalesce(first, rest.iter().zip(is_cheap.iter().skip(1)), batch)?
            }
            _ => return Err(Error::internal("an expression has the wrong number of operands")),
        };
        Ok(ColumnarValue::Array(array))
    }
}

/// Halves the array until the values that cannot be cast stand alone.
fn try_cast(array: &ArrayRef, from: Type, to: ColumnType, context: &Context) -> Result<ArrayRef> {
    match freshet_functions::cast(array, from, to, true, context) {
        Err(error) if error.state.is_caused_by_data() => {
            if array.len() <= 1 {
                return Ok(new_null_array(&to.ty.arrow(), array.len()));
            }
            let half = array.len() / 2;
            let front = try_cast(&array.slice(0, half), from, to, context)?;
            let back = try_cast(&array.slice(half, array.len() - half), from, to, context)?;
            Ok(concat(&[&front, &back])?)
        }
        outcome => outcome,
    }
}

impl PartialEq for Node {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.operation, &other.operation) && self.operands == other.operands
    }
}

impl Eq for Node {}

impl Hash for Node {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.operation).hash(state);
    }
}

/// DataFusion names a field after its expression, and nobody sees those names.
impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("expression")
    }
}

impl PhysicalExpr for Node {
    fn data_type(&self, _: &Schema) -> DataFusionResult<DataType> {
        Ok(self.result.clone())
    }

    fn nullable(&self, _: &Schema) -> DataFusionResult<bool> {
        Ok(true)
    }

    fn evaluate(&self, batch: &RecordBatch) -> DataFusionResult<ColumnarValue> {
        self.run(batch).map_err(to_datafusion)
    }

    fn children(&self) -> Vec<&Physical> {
        self.operands.iter().collect()
    }

    fn with_new_children(self: Arc<Self>, operands: Vec<Physical>) -> DataFusionResult<Physical> {
        Ok(Arc::new(Self { operation: Arc::clone(&self.operation), operands, result: self.result.clone() }))
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }

    fn is_volatile_node(&self) -> bool {
        matches!(&*self.operation, Operation::Call { function, .. } if matches!(function.volatility, Volatility::Volatile))
    }
}
