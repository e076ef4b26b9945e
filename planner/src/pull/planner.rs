//! DataFusion's physical planner, with the only optimiser rules that it may apply.
//!
//! The rules that are left out would repartition, drop or reorder sorts, or move an expression to rows that it must
//! not see. The logical optimiser does not run: ours has, with PostgreSQL's semantics.

use std::path::Path;
use std::sync::Arc;

use datafusion::execution::config::SessionConfig;
use datafusion::execution::memory_pool::{FairSpillPool, MemoryPool};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SessionState, SessionStateBuilder, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::combine_partial_final_agg::CombinePartialFinalAggregate;
use datafusion::physical_optimizer::join_selection::JoinSelection;
use datafusion::physical_optimizer::limit_pushdown::LimitPushdown;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use freshet_types::Result;

use super::rows::{BatchStream, Rows};
use super::stage::{Input, StagePlanner};
use crate::eval::from_datafusion;

fn rules() -> Vec<Arc<dyn PhysicalOptimizerRule + Send + Sync>> {
    vec![
        // Holds the smaller side of each join.
        Arc::new(JoinSelection::new()),
        // Groups in one phase, which is the only way that our accumulators run.
        Arc::new(CombinePartialFinalAggregate::new()),
        // Turns a sort under a limit into a top-k.
        Arc::new(LimitPushdown::new()),
    ]
}

pub(super) struct Planner {
    physical: DefaultPhysicalPlanner,
    session: SessionState,
    task: Arc<TaskContext>,
}

impl Planner {
    pub fn new(memory_limit: usize, spill_dir: &Path) -> Result<Self> {
        let runtime = RuntimeEnvBuilder::new()
            .with_memory_pool(Arc::new(FairSpillPool::new(memory_limit)))
            .with_temp_file_path(spill_dir)
            .build_arc()
            .map_err(from_datafusion)?;
        // Every sort sets this much aside for merging, however few its rows, so it must let many run at once.
        let merge_bytes = (memory_limit / 256).min(1 << 20);
        let config = SessionConfig::new().with_target_partitions(1).with_sort_spill_reservation_bytes(merge_bytes);
        let session = SessionStateBuilder::new()
            .with_config(config)
            .with_runtime_env(runtime)
            .with_physical_optimizer_rules(rules())
            .build();
        let physical = DefaultPhysicalPlanner::with_extension_planners(vec![Arc::new(StagePlanner)]);
        Ok(Self { physical, task: session.task_ctx(), session })
    }

    pub fn memory_pool(&self) -> &Arc<dyn MemoryPool> {
        self.task.memory_pool()
    }

    pub async fn plan(&self, logical: &LogicalPlan) -> Result<Arc<dyn ExecutionPlan>> {
        self.physical.create_physical_plan(logical, &self.session).await.map_err(from_datafusion)
    }

    /// Plans and starts whatever `rows` read from. Rows that come straight from scans need neither.
    pub async fn start(&self, rows: Rows) -> Result<BatchStream> {
        for Input { plan, port } in rows.inputs {
            port.connect(self.plan(&plan).await?.as_ref(), &self.task).map_err(from_datafusion)?;
        }
        Ok(rows.batches)
    }
}
