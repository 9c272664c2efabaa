//! Running processes, their copies and their dumps.

pub mod diagnose;
pub mod heap;
pub mod live;
pub mod queries;
pub mod reflect;
pub mod session;
