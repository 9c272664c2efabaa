//! Surveys and diagnoses as text and as graphs.

mod dot;
mod hang;
mod threads;
pub mod verdict;
pub mod words;
