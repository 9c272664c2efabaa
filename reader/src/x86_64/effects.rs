//! What an x86-64 instruction reads and writes.

use std::cell::RefCell;

use iced_x86::{EncodingKind, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, RflagsBits};
use regraft_ir::{Architecture, Effects, Operation, Register, RegisterSet};

const CACHE_BITS: u32 = 13;

/// Asking iced costs more than decoding does, and programs repeat a few thousand shapes.
struct Cache {
    factory: InstructionInfoFactory,
    known: Vec<(u64, &'static Effects)>,
}

thread_local! {
    static CACHE: RefCell<Cache> =
        RefCell::new(Cache { factory: InstructionInfoFactory::new(), known: vec![(0, &Effects::UNKNOWN); 1 << CACHE_BITS] });
}

pub fn of(instruction: &Instruction) -> &'static Effects {
    CACHE.with_borrow_mut(|Cache { factory, known }| {
        let Some(shape) = shape(instruction) else { return compute(instruction, factory).intern() };
        let entry = &mut known[(shape.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - CACHE_BITS)) as usize];
        if entry.0 != shape {
            *entry = (shape, compute(instruction, factory).intern());
        }
        entry.1
    })
}

/// All that the effects of a legacy instruction without unusual prefixes depend on. It is never 0.
#[inline]
fn shape(instruction: &Instruction) -> Option<u64> {
    if instruction.encoding() != EncodingKind::Legacy
        || instruction.has_segment_prefix()
        || instruction.is_string_instruction()
        || instruction.mnemonic() == Mnemonic::Int
    {
        return None;
    }
    // A shift's count decides which flags it changes.
    let has_count = instruction.op1_kind() == OpKind::Immediate8 || instruction.op2_kind() == OpKind::Immediate8;
    let count = if has_count { instruction.immediate8() } else { 0 };
    let [code_low, code_high] = (instruction.code() as u16).to_le_bytes();
    let [first, second, third] = [instruction.op0_register(), instruction.op1_register(), instruction.op2_register()];
    let (base, index) = (instruction.memory_base(), instruction.memory_index());
    Some(u64::from_le_bytes([
        code_low,
        code_high,
        first as u8,
        second as u8,
        third as u8,
        base as u8,
        index as u8,
        count,
    ]))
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
