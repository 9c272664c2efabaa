//! Carrying probes into a target from the *probe file*: the tool's own executable, or a cross-built copy of it.
//!
//! Code is lifted procedure by procedure (`extract`), and followed to all the code and data that it needs, the
//! *payload*. Data has no known bounds in a stripped file, so a section that is needed at all is carried whole. Code and
//! data are then given the target's ids, and each probe gets a stub (`install`).

mod extract;
mod install;
mod payload;
mod probe_file;
mod references;
mod switch;
mod translated;

pub(crate) use install::{Environment, Installer, in_store, place_in_store, statics_in_store};
pub(crate) use payload::Payload;
pub(crate) use probe_file::ProbeFile;

const PAGE: u64 = 4096;

/// Why some code cannot be carried, as the rest of a sentence that starts with "it".
type Refusal = String;
