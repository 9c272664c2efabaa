//! The IR through its public interface, as one test program.

mod call_graph;
mod editing;
mod graphs;
mod liveness;
mod samples;
mod text;
mod verifier;
