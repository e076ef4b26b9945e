//! What the engine needs of clusters. To it, a step that waits for a worker is only a long one.

use std::sync::Arc;

use freshet_dataflow::PhysicalPlan;
use freshet_dataflow::spread::Crew;
use freshet_types::{Context, Oid, Result};

pub trait Crews: Send + Sync {
    /// Whether the stream should run on workers now. It is asked before each step.
    fn is_placed(&self, stream: Oid) -> bool;

    /// `cluster` is where the plan runs until its crew is told to follow the catalog.
    fn hire(
        self: Arc<Self>,
        stream: Oid,
        cluster: Option<String>,
        plan: &PhysicalPlan,
        context: &Context,
    ) -> Result<Box<dyn Crew>>;
}
