//! The ready tools and their reports.

pub(crate) mod cover;
pub(crate) mod optimize;
pub(crate) mod report;
pub(crate) mod trace;
