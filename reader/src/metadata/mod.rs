//! Tables that are keyed by code address.
//!
//! Those that describe stack frames and exceptions (`.eh_frame`, `.pdata`) implement [`unwind::UnwindFormat`]. Those
//! that describe the source (DWARF, PDB) implement [`lines::DebugFormat`]. A file's format chooses among them.

pub mod dwarf;
pub mod eh_frame;
pub mod lines;
pub mod pdata;
pub mod pdb;
pub mod unwind;
