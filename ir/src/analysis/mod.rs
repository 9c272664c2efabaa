//! Facts derived from the IR. Each is a side table, which an edit of its subject outdates.

pub mod counting;

mod adjacency;
mod call_graph;
mod clobbers;
mod dominators;
mod flow_graph;
mod frequency;
mod imports;
mod liveness;
mod local_liveness;
mod loops;
mod page_uses;
pub mod results;
mod stack_use;

pub use call_graph::CallGraph;
pub use clobbers::Clobbers;
pub use dominators::Dominators;
pub use flow_graph::FlowGraph;
pub use frequency::Frequencies;
pub use imports::Returns;
pub use liveness::{BlockLiveness, Liveness};
pub use local_liveness::LocalLiveness;
pub use loops::{Loop, Loops};
pub use page_uses::paired_uses;
pub use stack_use::{StackUse, returns_to_caller};
