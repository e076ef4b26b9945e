//! Joins: by hash if there are keys, else by nested loops. One side is held in memory, and the other streams past it.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{BinaryArray, RecordBatch};
use arrow::datatypes::{DataType, Schema};
use datafusion::common::{JoinSide, JoinType, NullEquality};
use datafusion::error::Result as FusionResult;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::joins::utils::{ColumnIndex, JoinFilter};
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec, PartitionMode};
use datafusion::physical_plan::{ColumnarValue, ExecutionPlan};
use freshet_types::{Interrupt, Result, key};

use super::bridge::{Feed, schema_of};
use super::lower::Run;
use super::rows::Rows;
use crate::eval::{Evaluator, from_datafusion, to_datafusion};
use crate::optimize::estimated_rows;
use crate::plan::{Expr, Join, JoinKind};

/// A right side this small is held whatever the left's size, which keeps the rows in the left's order.
const FEW_ROWS: f64 = 1000.0;

impl Run {
    pub fn join(&self, join: &Join) -> Result<Rows> {
        let (mut left, mut right) = (Feed::new(self.lower(&join.left)?), Feed::new(self.lower(&join.right)?));
        let holds_left = estimated_rows(&join.right) > estimated_rows(&join.left).max(FEW_ROWS);
        let all_match_nulls = join.keys.iter().all(|key| key.nulls_equal);
        let mut on = Vec::new();
        for key in &join.keys {
            let hides_nulls = key.nulls_equal && !all_match_nulls;
            let pair = (self.key(&mut left, &key.left, hides_nulls)?, self.key(&mut right, &key.right, hides_nulls)?);
            on.push(if holds_left { pair } else { (pair.1, pair.0) });
        }

        let (left_start, right_start) = if holds_left { (0, left.width()) } else { (right.width(), 0) };
        let mut columns = left.rows.columns.clone();
        let mut positions: Vec<_> = (0..columns.len()).collect();
        match join.kind {
            JoinKind::Semi | JoinKind::Anti => {}
            JoinKind::Mark(mark) => {
                columns.push(mark);
                positions.push(left.width());
            }
            JoinKind::Inner | JoinKind::Left | JoinKind::Right | JoinKind::Full => {
                positions.iter_mut().for_each(|position| *position += left_start);
                positions.extend((right_start..).take(right.rows.columns.len()));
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
        // DataFusion holds the side that it calls left.
        let (held, streamed, kind) = if holds_left { (left, right, kind) } else { (right, left, kind.swap()) };
        // Even with no condition, a loop that gives no rows for a long time must notice an interrupt.
        let always = Expr::boolean(true);
        let is_silent = on.is_empty() && matches!(join.kind, JoinKind::Semi | JoinKind::Anti | JoinKind::Mark(_));
        let condition = join.condition.as_ref().or(is_silent.then_some(&always));
        let filter = condition.map(|condition| self.condition(condition, &held, &streamed)).transpose()?;
        let (held, streamed) = (held.into_plan(true)?, streamed.into_plan(false)?);
        let plan: Box<dyn ExecutionPlan> = if on.is_empty() {
            Box::new(NestedLoopJoinExec::try_new(held, streamed, filter, &kind, None).map_err(from_datafusion)?)
        } else {
            let nulls = if all_match_nulls { NullEquality::NullEqualsNull } else { NullEquality::NullEqualsNothing };
            let mode = PartitionMode::CollectLeft;
            let plan = HashJoinExec::try_new(held, streamed, on, filter, &kind, None, mode, nulls, false);
            Box::new(plan.map_err(from_datafusion)?)
        };
        self.execute(plan.as_ref(), columns, positions)
    }

    /// If it `hides_nulls`, NULL becomes a key like any other.
    fn key(&self, side: &mut Feed, expr: &Expr, hides_nulls: bool) -> Result<Arc<dyn PhysicalExpr>> {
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

    fn condition(&self, expr: &Expr, held: &Feed, streamed: &Feed) -> Result<JoinFilter> {
        let columns = expr.columns();
        let source = |&column| match held.rows.position(column) {
            Ok(index) => Ok(ColumnIndex { index, side: JoinSide::Left }),
            Err(_) => Ok(ColumnIndex { index: streamed.rows.position(column)?, side: JoinSide::Right }),
        };
        let sources = columns.iter().map(source).collect::<Result<_>>()?;
        let test = Condition { test: self.evaluator(expr, &columns)?, interrupt: Arc::clone(&self.context.interrupt) };
        Ok(JoinFilter::new(Arc::new(test), sources, schema_of(columns.iter().map(|column| column.ty.arrow()))))
    }
}

/// A join's condition. It is all of ours that runs while pairs fail to match, so it also checks for an interrupt.
#[derive(Debug)]
struct Condition {
    test: Evaluator,
    interrupt: Arc<Interrupt>,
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

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("condition")
    }
}

impl PhysicalExpr for Condition {
    fn data_type(&self, _: &Schema) -> FusionResult<DataType> {
        Ok(DataType::Boolean)
    }

    fn nullable(&self, _: &Schema) -> FusionResult<bool> {
        Ok(false)
    }

    fn evaluate(&self, batch: &RecordBatch) -> FusionResult<ColumnarValue> {
        let matches = self.interrupt.check().and_then(|()| self.test.test(batch)).map_err(to_datafusion)?;
        Ok(ColumnarValue::Array(Arc::new(matches)))
    }

    fn children(&self) -> Vec<&Arc<dyn PhysicalExpr>> {
        Vec::new()
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Arc<dyn PhysicalExpr>>) -> FusionResult<Arc<dyn PhysicalExpr>> {
        Ok(self)
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
