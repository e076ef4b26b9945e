//! DataFusion's physical planner, with the only optimiser rules that it may apply.
//!
//! The rules that are left out would repartition, drop or reorder sorts, or move an expression to rows that it must
//! not see. The logical optimiser does not run: ours has, with PostgreSQL's semantics.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use datafusion::execution::config::SessionConfig;
use datafusion::execution::memory_pool::MemoryPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SessionState, SessionStateBuilder, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::combine_partial_final_agg::CombinePartialFinalAggregate;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use freshet_types::Result;

use crate::pool::Pool;
use crate::port::Input;
use crate::rows::{BatchStream, Rows};
use crate::stage::StagePlanner;
use freshet_plan::eval::from_datafusion;

fn rules() -> Vec<Arc<dyn PhysicalOptimizerRule + Send + Sync>> {
    // Groups in one phase, which is the only way that our accumulators run.
    vec![Arc::new(CombinePartialFinalAggregate::new())]
}

pub(crate) struct Planner {
    physical: DefaultPhysicalPlanner,
    session: SessionState,
    task: Arc<TaskContext>,
    spill_dir: PathBuf,
}

impl Planner {
    pub fn new(memory_limit: usize, spill_dir: &Path) -> Result<Self> {
        let runtime = RuntimeEnvBuilder::new()
            .with_memory_pool(Arc::new(Pool::new(memory_limit)))
            .with_temp_file_path(spill_dir)
            .build_arc()
            .map_err(from_datafusion)?;
        let config = SessionConfig::new().with_target_partitions(1);
        let session = SessionStateBuilder::new()
            .with_config(config)
            .with_runtime_env(runtime)
            .with_physical_optimizer_rules(rules())
            .build();
        let physical = DefaultPhysicalPlanner::with_extension_planners(vec![Arc::new(StagePlanner)]);
        Ok(Self { physical, task: session.task_ctx(), session, spill_dir: spill_dir.to_owned() })
    }

    pub fn spill_dir(&self) -> &Path {
        &self.spill_dir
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
