//! Keeping AArch64's scalable vectors across system calls, which zero the predicates and all but 128 bits of a vector.

use regraft_ir::BinaryOperator::And;
use regraft_ir::Condition::{Equal, NotEqual};
use regraft_ir::{Architecture, Cfa, Register};

use super::routine::{RIGHT, Routine};
use super::{linux, state};

/// The values of [`state::VECTORS`].
const UNKNOWN: i64 = 0;
const NONE: i64 = 1;
const PRESENT: i64 = 2;

const STACK_POINTER: u32 = 31;

fn has_them(code: &Routine<'_>) -> bool {
    match code.plan.architecture {
        Architecture::X86_64 => false,
        Architecture::Aarch64 => true,
    }
}

/// Where a process starts or a library is loaded, no vector holds anything. It changes `t`.
pub fn assume_none_in_use(code: &mut Routine<'_>) {
    if has_them(code) {
        let (t, attached) = (code.registers.t, code.label());
        code.jump_if_set(state::IS_ATTACHED, attached);
        code.copy(t, NONE);
        code.set(state::VECTORS, t);
        code.bind(attached);
    }
}

pub fn forget(code: &mut Routine<'_>) {
    code.set(state::VECTORS, UNKNOWN);
}

/// Takes `AT_HWCAP`, and changes its register.
pub fn learn(code: &mut Routine<'_>, capabilities: Register) {
    if has_them(code) {
        code.update(capabilities, And, linux::HWCAP_SVE);
        code.update(capabilities, RIGHT, i64::from(linux::HWCAP_SVE.ilog2()));
        code.offset(capabilities, capabilities, PRESENT - NONE);
        code.set(state::VECTORS, capabilities);
    }
}

/// `inner` must end where it falls through. `t` is changed before it, and `u` after it.
pub fn keep(code: &mut Routine<'_>, inner: impl FnOnce(&mut Routine<'_>)) {
    if !has_them(code) {
        return inner(code);
    }
    let architecture = code.plan.architecture;
    let (t, u) = (code.registers.t, code.registers.u);
    let (stack_pointer, frame_pointer) =
        (architecture.convention().stack_pointer, architecture.convention().frame_pointer);
    let [save, saved, restored] = std::array::from_fn(|_| code.label());
    code.save(frame_pointer);
    let without_pointer = code.frame();
    code.copy(frame_pointer, stack_pointer);
    code.change_row(|row| {
        if let Cfa::Offset(_, depth) = row.cfa {
            row.cfa = Cfa::Offset(architecture.column(frame_pointer), depth);
        }
    });
    code.get(t, state::VECTORS);
    code.jump_if(t, Equal, NONE, saved);
    code.jump_if(t, NotEqual, UNKNOWN, save);
    word(code, 0xd538_0400 | u32::from(t.number())); // mrs t, id_aa64pfr0_el1, which the kernel answers
    code.update(t, RIGHT, 32);
    code.update(t, And, 0xf);
    code.jump_if(t, Equal, 0, saved);
    code.bind(save);
    transfer(code, true);
    code.bind(saved);

    inner(code);

    code.offset(u, stack_pointer, 0);
    code.jump_if(u, Equal, frame_pointer, restored);
    transfer(code, false);
    code.copy(stack_pointer, frame_pointer);
    code.bind(restored);
    code.set_frame(without_pointer);
    code.restore(frame_pointer);
}

/// From the stack pointer up lie the predicates and the first-fault register, in the room of three vectors, and then the
/// vectors.
fn transfer(code: &mut Routine<'_>, is_saving: bool) {
    const READ_FIRST_FAULT: u32 = 0x2519_f000;
    const WRITE_FIRST_FAULT: u32 = 0x2528_9000;
    let access = |is_vector: bool, register: u32, index: u32| {
        let opcode = if is_saving { 0xe580_0000 } else { 0x8580_0000 } | u32::from(is_vector) << 14;
        opcode | index >> 3 << 16 | (index & 7) << 10 | STACK_POINTER << 5 | register
    };
    let mut words = Vec::new();
    if is_saving {
        // addvl sp, sp, -32; addvl sp, sp, -3
        words.extend([-32i32, -3].map(|n| 0x0420_5000 | STACK_POINTER << 16 | (n as u32 & 63) << 5 | STACK_POINTER));
    } else {
        words.extend([access(false, 0, 16), WRITE_FIRST_FAULT]);
    }
    words.extend((0..16).map(|number| access(false, number, number)));
    words.extend((0..32).map(|number| access(true, number, 3 + number)));
    if is_saving {
        words.extend([READ_FIRST_FAULT, access(false, 0, 16)]);
    }
    words.into_iter().for_each(|it| word(code, it));
}

fn word(code: &mut Routine<'_>, word: u32) {
    code.encoded(&word.to_le_bytes());
}
