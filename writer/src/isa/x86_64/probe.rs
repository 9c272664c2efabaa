//! The inline probes. They are written as bytes, since there are a million of them in a large program.

use regraft_ir::{Counters, ProcedureId, Register, RegisterSet, Sharing, Target};

use super::relative;
use crate::assembler::Assembler;
use crate::isa::machine::Site;

const RAX: Register = Register::general(0);
pub const LOCK: u8 = 0xf0;
/// Each thread's GS base is the distance from the image's own counters to the thread's.
pub const GS: u8 = 0x65;
/// `inc qword gs:[rip + …]`, without the displacement.
pub const THREAD_INCREMENT: [u8; 4] = [GS, 0x48, 0xff, 0x05];

pub fn increment(code: &mut Assembler, sharing: Sharing, counter: Target, site: Site) {
    let clobbered = RegisterSet::FLAGS - Register::CARRY;
    keeping_flags(code, site.live & clobbered, site, |code| {
        let prefix = if sharing == Sharing::Atomic { LOCK } else { GS };
        let [_, rex, opcode, operand] = THREAD_INCREMENT;
        code.put(&[prefix, rex, opcode, operand, 0, 0, 0, 0]);
        code.field(4, relative(0), counter);
    });
}

pub fn flag(code: &mut Assembler, byte: Target) {
    code.put(&[0xc6, 0x05, 0, 0, 0, 0, 1]); // mov byte [rip + byte], 1
    code.field(5, relative(1), byte);
}

pub fn read_flags(code: &mut Assembler, to: Register) {
    debug_assert_eq!(to, RAX);
    code.put(&[0x9f, 0x0f, 0x90, 0xc0]); // lahf; seto al
}

pub fn write_flags(code: &mut Assembler, from: Register) {
    debug_assert_eq!(from, RAX);
    code.put(&[0x04, 0x7f, 0x9e]); // add al, 127; sahf
}

pub fn read_vector(code: &mut Assembler, to: Register, from: Register) {
    let (to, from) = (to.number(), from.number());
    code.put(&[0x66, 0x48 | (from >> 3 & 1) << 2 | to >> 3, 0x0f, 0x7e, 0xc0 | (from & 7) << 3 | to & 7]); // movq
}

/// It is odd, so the stack pointer is never equal to it.
const RECEIPT: [u8; 4] = 0x9d6c_e3b5_u32.to_le_bytes();

/// It goes at the far end of the caller's red zone. Unwind tables still find registers that were popped at the near end.
pub fn set_receipt(code: &mut Assembler, is_return: bool) {
    if is_return {
        code.put(&[0xc7, 0x44, 0x24, 0x88]); // mov dword [rsp - 120], RECEIPT
        code.put(&RECEIPT);
    } else {
        code.put(&[0x89, 0x64, 0x24, 0x80]); // mov [rsp - 128], esp
    }
}

/// It changes the flags.
pub fn check_without_receipt(code: &mut Assembler, check: ProcedureId) {
    code.put(&[0x81, 0x7c, 0x24, 0x80]); // cmp dword [rsp - 128], RECEIPT
    code.put(&RECEIPT);
    code.put(&[0x74, 5, 0xe8, 0, 0, 0, 0]); // je past the call; call check
    code.field(4, relative(0), Target::Procedure(check, 0));
}

/// With counters for each thread, `check` does the testing too: that is too long to repeat everywhere.
pub fn check_thread(code: &mut Assembler, counters: &Counters, check: ProcedureId, site: Site) {
    const SKIP_CALL_UNLESS_EQUAL: [u8; 2] = [0x75, 5];
    below_red_zone(code, site, |code, site| {
        keeping_flags(code, site.live & RegisterSet::FLAGS, Site { live: RegisterSet::ALL, ..site }, |code| {
            if counters.sharing == Sharing::Atomic {
                code.put(&[0x80, 0x3d, 0, 0, 0, 0, 0]); // cmp byte [rip + owner], 0
                code.field(5, relative(1), Target::Data(counters.owner.0, counters.owner.1));
                code.put(&SKIP_CALL_UNLESS_EQUAL);
            }
            code.put(&[0xe8, 0, 0, 0, 0]); // call check
            code.field(4, relative(0), Target::Procedure(check, 0));
        });
    });
}

/// Runs `inner` with free space below the stack pointer.
pub fn below_red_zone(code: &mut Assembler, site: Site, inner: impl FnOnce(&mut Assembler, Site)) {
    if site.has_free_stack {
        return inner(code, site);
    }
    code.put(&[0x48, 0x8d, 0x64, 0x24, 0x80]); // lea rsp, [rsp - 128]
    code.shift_stack(128);
    inner(code, Site { has_free_stack: true, ..site });
    code.put(&[0x48, 0x8d, 0xa4, 0x24, 0x80, 0, 0, 0]); // lea rsp, [rsp + 128]
    code.shift_stack(-128);
}

/// Keeps the flags in `ax` around `inner`, which must leave `rax` alone. That is far quicker than `pushf`.
pub fn keeping_flags(code: &mut Assembler, flags: RegisterSet, site: Site, inner: impl FnOnce(&mut Assembler)) {
    if flags.is_empty() {
        return inner(code);
    }
    let in_accumulator = |code: &mut Assembler| {
        let has_overflow = flags.contains(Register::OVERFLOW);
        code.put(if has_overflow { &[0x9f, 0x0f, 0x90, 0xc0] } else { &[0x9f] }); // lahf; seto al
        inner(code);
        code.put(if has_overflow { &[0x04, 0x7f, 0x9e] } else { &[0x9e] }); // add al, 127; sahf
    };
    if !site.live.contains(RAX) {
        return in_accumulator(code);
    }
    below_red_zone(code, site, |code, _| {
        code.put(&[0x50]); // push rax
        code.shift_stack(8);
        in_accumulator(code);
        code.put(&[0x58]); // pop rax
        code.shift_stack(-8);
    });
}
