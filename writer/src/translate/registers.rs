//! The target's registers, as the allocator names them.

use regalloc2::{MachineEnv, PReg, PRegSet, RegClass};
use regraft_ir::{Architecture, Register, RegisterSet};

pub fn physical(register: Register) -> PReg {
    let class = if RegisterSet::VECTORS.contains(register) { RegClass::Float } else { RegClass::Int };
    PReg::new(register.number().into(), class)
}

pub fn neutral(register: PReg) -> Register {
    let number = register.hw_enc() as u8;
    if register.class() == RegClass::Int { Register::general(number) } else { Register::vector(number) }
}

fn set(registers: impl Iterator<Item = Register>) -> PRegSet {
    registers.map(physical).fold(PRegSet::empty(), PRegSet::with)
}

/// The general and the vector registers that need no saving. AArch64's x18 belongs to the platform.
fn free(architecture: Architecture) -> [PRegSet; 2] {
    let preserved = architecture.convention().preserved;
    let general =
        architecture.general_registers().filter(|register| register.number() < 18 && !preserved.contains(register));
    let vectors = match architecture {
        Architecture::X86_64 => set((0..16).map(Register::vector)),
        Architecture::Aarch64 => set((0..8).chain(16..32).map(Register::vector)),
    };
    [set(general), vectors]
}

pub fn clobbered_by_calls(architecture: Architecture) -> PRegSet {
    let [mut all, vectors] = free(architecture);
    all.union_from(vectors);
    all
}

/// Holds where an indirect call leads. It carries no argument, and AArch64 lets a jump through it land on an entry.
pub fn destination(architecture: Architecture) -> Register {
    Register::general(if architecture == Architecture::X86_64 { 11 } else { 16 })
}

pub fn environment(architecture: Architecture, has_frame_pointer: bool) -> MachineEnv {
    let ([general, vectors], convention) = (free(architecture), architecture.convention());
    let is_usable = |&register: &Register| !has_frame_pointer || register != convention.frame_pointer;
    let preserved = set(convention.preserved.iter().copied().filter(is_usable));
    MachineEnv {
        preferred_regs_by_class: [general, vectors, PRegSet::empty()],
        non_preferred_regs_by_class: [preserved, PRegSet::empty(), PRegSet::empty()],
        scratch_by_class: [None; 3],
        fixed_stack_slots: Vec::new(),
    }
}
