//! Where our rows read from one of DataFusion's plans, once that has been executed.

use std::sync::Arc;

use datafusion::error::Result as FusionResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use futures::channel::oneshot;

/// A plan of DataFusion's that some of our rows read from.
pub(crate) struct Input {
    pub plan: LogicalPlan,
    pub port: Port,
}

pub(crate) struct Port(pub oneshot::Sender<SendableRecordBatchStream>);

impl Port {
    pub fn connect(self, plan: &dyn ExecutionPlan, task: &Arc<TaskContext>) -> FusionResult<()> {
        // This fails only if nothing is left to read the rows.
        drop(self.0.send(plan.execute(0, Arc::clone(task))?));
        Ok(())
    }
}
