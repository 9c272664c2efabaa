//! What a caller and a callee agree on.

use regraft_ir::{Architecture, OperatingSystem, Register, RegisterSet};

use super::isa;

/// Where an argument or a result is passed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Slot {
    Register(Register),
    /// A word at this offset from the caller's stack pointer.
    Stack(i64),
}

/// No convention keeps the flags.
#[derive(Clone, Copy, Debug)]
pub struct Convention {
    pub architecture: Architecture,
    arguments: &'static [Register],
    /// The registers that the callee may change.
    pub(super) clobbers: RegisterSet,
    /// The bytes below the stack arguments that belong to the callee.
    pub(super) home_area: i64,
    /// Whether the callee counts on an aligned stack. If not, even a procedure with no frame can call it.
    pub(super) aligns_stack: bool,
}

impl Convention {
    /// The one that the system's own code follows.
    pub fn of(os: OperatingSystem, architecture: Architecture) -> Self {
        let roles = os.convention(architecture);
        let clobbers = isa::allocatable(architecture) - RegisterSet::of(roles.preserved);
        let home_area = roles.home_area.into();
        Self { architecture, arguments: roles.arguments, clobbers, home_area, aligns_stack: true }
    }

    pub fn system_v(architecture: Architecture) -> Self {
        Self::of(OperatingSystem::Linux, architecture)
    }

    /// For code that is called from anywhere. It takes System V's arguments, and changes only `clobbers` and its result.
    pub fn clobbering(architecture: Architecture, clobbers: RegisterSet) -> Self {
        Self { clobbers: clobbers & RegisterSet::GENERAL, aligns_stack: false, ..Self::system_v(architecture) }
    }

    pub fn keeping_all(architecture: Architecture) -> Self {
        Self::clobbering(architecture, RegisterSet::NONE)
    }

    /// The same, with the first argument where the one at `index` usually is.
    pub fn with_arguments_from(self, index: usize) -> Self {
        Self { arguments: &self.arguments[index..], ..self }
    }

    pub(super) fn argument(&self, index: usize) -> Slot {
        let on_stack = || Slot::Stack(self.home_area + 8 * (index - self.arguments.len()) as i64);
        self.arguments.get(index).map_or_else(on_stack, |&register| Slot::Register(register))
    }

    pub(super) fn result(&self) -> Slot {
        Slot::Register(self.architecture.convention().results[0])
    }
}
