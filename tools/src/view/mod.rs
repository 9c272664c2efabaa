//! The forms in which results are shown.

pub mod dot;
pub mod heap;
pub mod hottest;
pub mod json;
pub mod listing;
pub mod numbers;
pub mod skipped;
