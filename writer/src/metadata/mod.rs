//! Tables that are keyed by code address, written again for the new code.

pub(crate) mod eh_frame;
