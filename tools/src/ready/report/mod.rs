//! The forms in which results are shown.

pub mod callgrind;
pub mod calls;
pub mod chrome;
pub mod coverage;
pub mod dot;
pub mod drcov;
pub mod flamegraph;
pub mod folded;
pub mod heat;
pub mod hottest;
pub mod json;
pub mod lcov;
pub mod listing;
pub mod skipped;
