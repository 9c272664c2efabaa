//! Linux.

mod calls;
mod process_traits;

pub use process_traits::process_traits_of_library;

pub static SYSTEM: super::System =
    super::System { note_process_traits: process_traits::note, has_signals: true, has_static_programs: true };
