//! Joins. DataFusion chooses the algorithm, and from our estimates which side to hold while the other streams past.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::BinaryArray;
use arrow::datatypes::DataType;
use datafusion::common::{JoinConstraint, JoinType, NullEquality};
use datafusion::error::Result as FusionResult;
use datafusion::logical_expr::{
    self, ColumnarValue, Expr as FusionExpr, LogicalPlan, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility,
};
use freshet_types::{Interrupt, Result, batch_of, key};

use super::bridge::Feed;
use super::lower::Run;
use super::rows::Rows;
use super::stage::rows_of;
use crate::eval::{Evaluator, from_datafusion, to_datafusion};
use crate::optimize::estimated_rows;
use crate::plan::{Expr, Join, JoinKind};

/// No left side is said to be smaller. So a right side this small is held, which keeps the rows in the left's order.
const FEW_ROWS: f64 = 1000.0;

impl Run {
    pub fn join(&self, join: &Join) -> Result<Rows> {
        let (mut left, mut right) = (Feed::new(self.lower(&join.left)?, 'l'), Feed::new(self.lower(&join.right)?, 'r'));
        left.estimated_rows = Some(estimated_rows(&join.left).max(FEW_ROWS) as usize);
        right.estimated_rows = Some(estimated_rows(&join.right) as usize);
        // DataFusion holds its first input unless the second is smaller, so our right side goes first.
        let all_match_nulls = join.keys.iter().all(|key| key.nulls_equal);
        let mut on = Vec::new();
        for key in &join.keys {
            let hides_nulls = key.nulls_equal && !all_match_nulls;
            let left_key = self.key(&mut left, &key.left, hides_nulls)?;
            on.push((self.key(&mut right, &key.right, hides_nulls)?, left_key));
        }

        let mut columns = left.rows.columns.clone();
        let mut positions: Vec<_> = (0..columns.len()).collect();
        match join.kind {
            JoinKind::Semi | JoinKind::Anti => {}
            JoinKind::Mark(mark) => {
                columns.push(mark);
                positions.push(left.width());
            }
            JoinKind::Inner | JoinKind::Left | JoinKind::Right | JoinKind::Full => {
                positions.iter_mut().for_each(|position| *position += right.width());
                positions.extend(0..right.rows.columns.len());
                columns.extend(&right.rows.columns);
            }
        }

        let kind = match join.kind {
            JoinKind::Inner => JoinType::Inner,
            JoinKind::Left => JoinType::Left,
            JoinKind::Right => JoinType::Right,
            JoinKind::Full => JoinType::Full,
            JoinKind::Semi => JoinType::LeftSemi,
            JoinKind::Anti => JoinType::LeftAnti,
            JoinKind::Mark(_) => JoinType::LeftMark,
        };
        // Even with no condition, a loop that gives no rows for a long time must notice an interrupt.
        let always = Expr::boolean(true);
        let is_silent = on.is_empty() && matches!(join.kind, JoinKind::Semi | JoinKind::Anti | JoinKind::Mark(_));
        let condition = join.condition.as_ref().or(is_silent.then_some(&always));
        let filter = condition.map(|condition| self.condition(condition, &left, &right)).transpose()?;
        let nulls = if all_match_nulls { NullEquality::NullEqualsNull } else { NullEquality::NullEqualsNothing };
        let is_left_smaller = left.estimated_rows < right.estimated_rows;
        let (first, second) = (right.into_plan(!is_left_smaller)?, left.into_plan(is_left_smaller)?);
        let plan =
            logical_expr::Join::try_new(first, second, on, filter, kind.swap(), JoinConstraint::On, nulls, false);
        Ok(rows_of(LogicalPlan::Join(plan.map_err(from_datafusion)?), columns, positions))
    }

    /// If it `hides_nulls`, NULL becomes a key like any other.
    fn key(&self, side: &mut Feed, expr: &Expr, hides_nulls: bool) -> Result<FusionExpr> {
        if let (Some(column), false) = (expr.as_column(), hides_nulls) {
            return side.comparable(column);
        }
        let (value, ty) = (self.evaluator(expr, &side.rows.columns)?, expr.ty());
        if !hides_nulls {
            return Ok(side.derive(key::array_type(ty), move |batch| key::to_array(ty, &value.evaluate(batch)?)));
        }
        Ok(side.derive(DataType::Binary, move |batch| {
            let keys = key::encode(&[ty], &[value.evaluate(batch)?], None, batch.num_rows())?;
            Ok(Arc::new(BinaryArray::from_iter_values(keys.iter())))
        }))
    }

    fn condition(&self, expr: &Expr, left: &Feed, right: &Feed) -> Result<FusionExpr> {
        let columns = expr.columns();
        let args = columns.iter().map(|&column| left.column(column).or_else(|_| right.column(column)));
        let signature = match columns.len() {
            0 => Signature::nullary(Volatility::Volatile),
            count => Signature::any(count, Volatility::Volatile),
        };
        let (test, interrupt) = (self.evaluator(expr, &columns)?, Arc::clone(&self.context.interrupt));
        Ok(ScalarUDF::new_from_impl(Condition { test, interrupt, signature }).call(args.collect::<Result<_>>()?))
    }
}

/// A join's condition. It is all of ours that runs while pairs fail to match, so it also checks for an interrupt.
#[derive(Debug)]
struct Condition {
    test: Evaluator,
    interrupt: Arc<Interrupt>,
    signature: Signature,
}

impl PartialEq for Condition {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for Condition {}

impl Hash for Condition {
    fn hash<H: Hasher>(&self, state: &mut H) {
        std::ptr::hash(self, state);
    }
}

impl ScalarUDFImpl for Condition {
    fn name(&self) -> &str {
        "condition"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> FusionResult<DataType> {
        Ok(DataType::Boolean)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> FusionResult<ColumnarValue> {
        let rows = call.number_rows;
        let columns = call.args.into_iter().map(|arg| arg.into_array(rows)).collect::<FusionResult<_>>()?;
        let matches = self.interrupt.check().and_then(|()| self.test.test(&batch_of(columns, rows)?));
        Ok(ColumnarValue::Array(Arc::new(matches.map_err(to_datafusion)?)))
    }
}
