//! What the engine needs of clusters. To it, a step that waits for a worker is only a long one.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use freshet_dataflow::PhysicalPlan;
use freshet_dataflow::spread::Crew;
use freshet_types::{Context, Oid, Result};

/// The dataflow that a crew works for.
pub struct Client {
    pub stream: Oid,
    /// Its cluster until it has turns, and the catalog has its stream.
    pub made_on: Option<String>,
    pub has_turns: Arc<AtomicBool>,
}

pub trait Crews: Send + Sync {
    /// Whether it has a cluster, and so may be waiting for a worker.
    fn may_wait(&self, stream: Oid) -> bool;

    fn hire(self: Arc<Self>, client: Client, plan: &PhysicalPlan, context: &Context) -> Result<Box<dyn Crew>>;
}
