//! Incremental operators: changes to a query's inputs in, changes to its result out.
//!
//! A [`Dataflow`] is a tree of operators made from a [`PhysicalPlan`]. It is synchronous and deterministic: the same steps give the
//! same changes in the same order, whatever was cached, evicted or reopened between them, so replaying the log gives a
//! derived stream the same offsets. The work of a step follows the size of its changes, and a step may exceed memory.
//!
//! Start with `dataflow.rs` and `operator.rs`. Each other module is one operator, or something that several share.

mod aggregate;
mod apart;
mod band;
mod build;
mod cancel;
mod dataflow;
mod exchange;
mod failures;
mod helpers;
mod input;
mod join;
mod lifetime;
mod mapping;
mod net;
mod node;
mod operator;
mod outcome;
mod over;
mod parallel;
mod physical;
mod progress;
mod relay;
mod reuse;
mod rows;
mod sequel;
mod shards;
mod sift;
mod sliding_filter;
mod source;
pub mod spread;
mod state;
mod stateless;
#[cfg(test)]
mod tests;
mod top_n;
mod window;

pub use dataflow::Dataflow;
pub use freshet_window::Frontier;
pub use helpers::{cpu_time, start_helpers};
pub use input::{Input, LateRow, SourceClock, StepReport};
pub use net::difference;
pub use operator::Closer;
pub use physical::{Influence, PhysicalPlan};
pub use progress::{Provenance, Relations};
