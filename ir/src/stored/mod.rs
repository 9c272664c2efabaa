//! The layouts of what regraft stores in files and processes.

pub mod block_map;
pub mod counter_file;
pub mod event_log;
pub mod network;
pub mod patch;
pub mod varint;
