//! Operating systems: what a program's code may do to its own process. Each has a [`System`] table.

pub mod linux;

use regraft_ir::{Component, OperatingSystem};

use crate::image::Image;

pub struct System {
    /// Notes in a component what its code is likely to do to its process.
    pub note_process_traits: fn(&Image, &mut Component),
    /// Whether a handler may get the context that a signal interrupted.
    pub has_signals: bool,
    /// Whether a program may have its C library linked in, so that no import shows what it uses of that.
    pub has_static_programs: bool,
}

static WINDOWS: System = System { note_process_traits: |_, _| {}, has_signals: false, has_static_programs: false };

pub fn of(os: OperatingSystem) -> &'static System {
    match os {
        OperatingSystem::Linux => &linux::SYSTEM,
        OperatingSystem::Windows => &WINDOWS,
    }
}
