//! Running processes, their copies and their dumps.

#[cfg(feature = "diagnosis")]
pub mod diagnose;
#[cfg(feature = "diagnosis")]
pub mod heap;
pub mod live;
#[cfg(feature = "diagnosis")]
pub mod queries;
pub mod reflect;
pub mod session;
