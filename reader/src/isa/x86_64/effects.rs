//! What an x86-64 instruction reads and writes.

use std::cell::RefCell;

use iced_x86::{Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, RflagsBits};
use regraft_ir::{Architecture, Effects, Operation, Register, RegisterSet, SharedEffects};

thread_local!(static FACTORY: RefCell<InstructionInfoFactory> = RefCell::new(InstructionInfoFactory::new()));

pub fn of(instruction: &Instruction) -> SharedEffects {
    FACTORY.with_borrow_mut(|factory| compute(instruction, factory)).intern()
}

/// The neutral register that holds an x86-64 one.
pub fn neutral(register: iced_x86::Register) -> Register {
    let number = register.full_register().number() as u8;
    match () {
        () if register.is_gpr() => Register::general(number),
        () if register.is_vector_register() => Register::vector(number),
        () if register.is_k() => Register::mask(number),
        () => Register::OTHER,
    }
}

fn flags(bits: u32) -> RegisterSet {
    const NAMED: [(u32, Register); 6] = [
        (RflagsBits::CF, Register::CARRY),
        (RflagsBits::ZF, Register::ZERO),
        (RflagsBits::SF, Register::SIGN),
        (RflagsBits::OF, Register::OVERFLOW),
        (RflagsBits::PF, Register::PARITY),
        (RflagsBits::AF, Register::HALF_CARRY),
    ];
    let others = NAMED.iter().fold(bits, |rest, (bit, _)| rest & !bit);
    let named = NAMED.iter().filter(|(bit, _)| bits & bit != 0).fold(RegisterSet::NONE, |set, &(_, flag)| set | flag);
    if others == 0 { named } else { named | Register::OTHER }
}

pub fn reads(access: OpAccess) -> bool {
    matches!(access, OpAccess::Read | OpAccess::CondRead | OpAccess::ReadWrite | OpAccess::ReadCondWrite)
}

pub fn writes(access: OpAccess) -> bool {
    matches!(access, OpAccess::Write | OpAccess::CondWrite | OpAccess::ReadWrite | OpAccess::ReadCondWrite)
}

fn compute(instruction: &Instruction, factory: &mut InstructionInfoFactory) -> Effects {
    match instruction.mnemonic() {
        Mnemonic::Syscall => return Effects::of(&Operation::SystemCall, Architecture::X86_64),
        // Windows' way to end a process at once.
        Mnemonic::Int if instruction.immediate8() == 0x29 => {
            return Effects::of(&Operation::Trap, Architecture::X86_64);
        }
        Mnemonic::Int | Mnemonic::Sysenter => return Effects::UNKNOWN,
        _ => {}
    }
    let info = factory.info(instruction);
    let mut effects = Effects::NONE;
    for used in info.used_registers().iter().filter(|used| !used.register().is_segment_register()) {
        let register = neutral(used.register());
        if reads(used.access()) {
            effects.reads |= register;
        }
        if writes(used.access()) {
            effects.writes |= register;
            // iced names the whole register where a write clears its upper part.
            let is_whole = used.register() == used.register().full_register() && register != Register::OTHER;
            if is_whole && matches!(used.access(), OpAccess::Write | OpAccess::ReadWrite) {
                effects.overwrites |= register;
            }
        }
    }
    effects.reads_memory = info.used_memory().iter().any(|used| reads(used.access()));
    effects.writes_memory = info.used_memory().iter().any(|used| writes(used.access()));
    effects.reads |= flags(instruction.rflags_read());
    effects.writes |= flags(instruction.rflags_modified());
    if !may_keep_flags(instruction) {
        effects.overwrites |= flags(instruction.rflags_modified()) - Register::OTHER;
    }
    // `bsf` and `bsr` keep their destination when the source is 0, and code relies on it.
    if matches!(instruction.mnemonic(), Mnemonic::Bsf | Mnemonic::Bsr | Mnemonic::Tzcnt | Mnemonic::Lzcnt) {
        effects.overwrites -= RegisterSet::GENERAL;
    }
    if instruction.is_save_restore_instruction() {
        let state = RegisterSet::VECTORS | RegisterSet::MASKS | Register::OTHER;
        effects.reads |= state;
        effects.writes |= state;
    }
    effects
}

/// A shift by `cl` and a repeated comparison change no flag when their count is 0.
fn may_keep_flags(instruction: &Instruction) -> bool {
    use Mnemonic::{Rcl, Rcr, Rol, Ror, Sal, Sar, Shl, Shld, Shr, Shrd};
    match instruction.mnemonic() {
        Rcl | Rcr | Rol | Ror | Sal | Sar | Shl | Shr | Shld | Shrd => {
            instruction.op_kind(instruction.op_count() - 1) == OpKind::Register
        }
        _ => instruction.is_string_instruction() && (instruction.has_rep_prefix() || instruction.has_repne_prefix()),
    }
}
