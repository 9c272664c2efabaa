//! The data folder, where changed programs leave their results.
//!
//! Every file there has a header, a description that lets a report do without the binary, and slots of counters
//! (`slots`). A `.counts` file holds derived block counts (`counter_file`), and a `.results` file what any tool's probes
//! recorded. Both are read into [`results::Results`]. `docs/formats.md` has the layouts.

pub mod count_description;
pub mod counter_file;
pub mod folder;
pub mod framing;
pub mod lines;
pub mod log;
pub mod note;
pub mod profile;
pub mod reset;
pub mod results;
pub mod skipped;
pub mod slots;
