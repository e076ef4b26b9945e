//! Our own nodes inside DataFusion's plans. A run of them is one extension node, a stage, which runs once.
//!
//! A stage's stream is put together while the query is lowered, before the operators that it reads from exist. It reads
//! each through a port, which is connected when the stage is executed. Errors cross in both directions unchanged.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::Schema;
use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DFSchema, DFSchemaRef};
use datafusion::error::Result as FusionResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{Expr, Extension, LogicalPlan, UserDefinedLogicalNode, UserDefinedLogicalNodeCore};
use datafusion::physical_expr::{EquivalenceProperties, Partitioning, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use datafusion::physical_planner::{ExtensionPlanner, PhysicalPlanner};
use freshet_types::{Error, Result, batch_of};
use futures::channel::oneshot;
use futures::{StreamExt, TryFutureExt, TryStreamExt};

use crate::port::{Input, Port};
use crate::rows::{BatchStream, Rows};
use freshet_plan::Column;
use freshet_plan::eval::{from_datafusion, to_datafusion};

/// The rows of `plan`, which has `columns` at `positions`.
pub(crate) fn rows_of(plan: LogicalPlan, columns: Vec<Column>, positions: Vec<usize>) -> Rows {
    let (sender, receiver) = oneshot::channel::<SendableRecordBatchStream>();
    let batches = receiver
        .map_ok(|batches| batches.map_err(from_datafusion))
        .map_err(|_| Error::internal("an operator was read before it was planned"))
        .try_flatten_stream()
        .map(move |batch| {
            let batch = batch?;
            batch_of(positions.iter().map(|&position| batch.column(position).clone()).collect(), batch.num_rows())
        });
    Rows { inputs: vec![Input { plan, port: Port(sender) }], ..Rows::new(columns, batches.fuse()) }
}

/// The plan that gives `batches`, which read from `inputs`.
pub(crate) fn plan_of(batches: BatchStream, inputs: Vec<Input>, schema: Schema) -> Result<LogicalPlan> {
    let schema = Arc::new(DFSchema::try_from(schema).map_err(from_datafusion)?);
    let (inputs, ports) = inputs.into_iter().map(|input| (input.plan, input.port)).unzip();
    let work = Arc::new(StageInputs { stream: Mutex::new(Some((batches, ports))) });
    Ok(LogicalPlan::Extension(Extension { node: Arc::new(Stage { work, inputs, schema }) }))
}

/// What all copies of a stage share, logical and physical. It is equal only to itself.
struct StageInputs {
    stream: Mutex<Option<(BatchStream, Vec<Port>)>>,
}

impl fmt::Debug for StageInputs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Stage")
    }
}

impl PartialEq for StageInputs {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for StageInputs {}

impl Hash for StageInputs {
    fn hash<H: Hasher>(&self, state: &mut H) {
        std::ptr::hash(self, state);
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Stage {
    work: Arc<StageInputs>,
    inputs: Vec<LogicalPlan>,
    schema: DFSchemaRef,
}

impl PartialOrd for Stage {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        (self == other).then_some(Ordering::Equal)
    }
}

impl UserDefinedLogicalNodeCore for Stage {
    fn name(&self) -> &str {
        "Stage"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        self.inputs.iter().collect()
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.work, f)
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, inputs: Vec<LogicalPlan>) -> FusionResult<Self> {
        Ok(Self { work: Arc::clone(&self.work), inputs, schema: Arc::clone(&self.schema) })
    }
}

pub(crate) struct StagePlanner;

#[async_trait]
impl ExtensionPlanner for StagePlanner {
    async fn plan_extension(
        &self,
        _: &dyn PhysicalPlanner,
        node: &dyn UserDefinedLogicalNode,
        _: &[&LogicalPlan],
        inputs: &[Arc<dyn ExecutionPlan>],
        _: &dyn Session,
        _: &PhysicalPlanningContext,
    ) -> FusionResult<Option<Arc<dyn ExecutionPlan>>> {
        let Some(stage) = node.as_any().downcast_ref::<Stage>() else { return Ok(None) };
        let properties = Arc::new(PlanProperties::new(
            EquivalenceProperties::new(Arc::clone(stage.schema.inner())),
            Partitioning::UnknownPartitioning(1),
            EmissionType::Incremental,
            Boundedness::Bounded,
        ));
        Ok(Some(Arc::new(StageExec { work: Arc::clone(&stage.work), inputs: inputs.to_vec(), properties })))
    }
}

#[derive(Debug)]
struct StageExec {
    work: Arc<StageInputs>,
    inputs: Vec<Arc<dyn ExecutionPlan>>,
    properties: Arc<PlanProperties>,
}

impl DisplayAs for StageExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.work, f)
    }
}

impl ExecutionPlan for StageExec {
    fn name(&self) -> &str {
        "Stage"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        self.inputs.iter().collect()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> FusionResult<TreeNodeRecursion>,
    ) -> FusionResult<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, inputs: Vec<Arc<dyn ExecutionPlan>>) -> FusionResult<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self { work: Arc::clone(&self.work), inputs, properties: Arc::clone(&self.properties) }))
    }

    fn execute(&self, _: usize, task: Arc<TaskContext>) -> FusionResult<SendableRecordBatchStream> {
        let schema = self.schema();
        let Some((batches, ports)) = self.work.stream.lock().unwrap_or_else(PoisonError::into_inner).take() else {
            return Err(to_datafusion(Error::internal("a stage was run twice")));
        };
        for (port, input) in ports.into_iter().zip(&self.inputs) {
            port.connect(input.as_ref(), &task)?;
        }
        let named = batches.map(move |batch| {
            let (_, columns, rows) = batch.map_err(to_datafusion)?.into_parts();
            let options = RecordBatchOptions::new().with_row_count(Some(rows));
            Ok(RecordBatch::try_new_with_options(Arc::clone(&schema), columns, &options)?)
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), named)))
    }
}
