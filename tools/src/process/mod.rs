//! Running processes, their copies and their dumps.

pub mod diagnose;
pub mod heap;
pub mod live;
pub mod reflect;
