//! Surveys and diagnoses as text, as JSON and as graphs.

mod dot;
mod hang;
pub mod json;
mod threads;
pub mod verdict;
pub mod words;
