//! The inline probes: increments, flags, and the check that a thread is ready to count.

use regraft_ir::{Counters, ProcedureId, Register, RegisterSet, Sharing, Shifted, Target};

use super::emit::{SKIP_CALL_IF_EQUAL, SKIP_CALL_UNLESS_EQUAL, call, rip_relative, saving};
use super::{X86, shift};
use crate::assembler::Assembler;
use crate::isa::{LiveAfter, Probes, Site};

const RAX: Register = Register::general(0);
pub const LOCK: u8 = 0xf0;
/// Each thread's GS base is the distance from the image's own counters to the thread's.
pub const GS: u8 = 0x65;
/// `inc qword gs:[rip + …]`, without the displacement.
pub const THREAD_INCREMENT: [u8; 4] = [GS, 0x48, 0xff, 0x05];
/// `lahf; seto al`, and `add al, 127; sahf`, which undoes that.
const READ_FLAGS: [u8; 4] = [0x9f, 0x0f, 0x90, 0xc0];
const WRITE_FLAGS: [u8; 3] = [0x04, 0x7f, 0x9e];

/// The return cookie. Storing `esp` clears it, since it is odd and the stack pointer never is.
const COOKIE: [u8; 4] = 0x9d6c_e3b5_u32.to_le_bytes();

/// With counters for each thread, `check` does the testing too: that is too long to repeat everywhere.
fn check_thread(code: &mut Assembler, counters: &Counters, check: ProcedureId, site: Site) {
    below_red_zone(code, site, |code, site| {
        keeping_flags(code, site.live & RegisterSet::FLAGS, Site { live: RegisterSet::ALL, ..site }, |code| {
            if counters.sharing == Sharing::Atomic {
                let owner = Target::Data(counters.owner.0, counters.owner.1);
                rip_relative(code, &[0x80, 0x3d], owner, &[0]); // cmp byte [rip + owner], 0
                code.put(&SKIP_CALL_UNLESS_EQUAL);
            }
            call(code, check);
        });
    });
}

/// Runs `inner` with free space below the stack pointer.
pub fn below_red_zone<T>(code: &mut Assembler, site: Site, inner: impl FnOnce(&mut Assembler, Site) -> T) -> T {
    if site.has_free_stack {
        return inner(code, site);
    }
    code.put(&[0x48, 0x8d, 0x64, 0x24, 0x80]); // lea rsp, [rsp - 128]
    code.shift_stack(128);
    let result = inner(code, Site { has_free_stack: true, ..site });
    code.put(&[0x48, 0x8d, 0xa4, 0x24, 0x80, 0, 0, 0]); // lea rsp, [rsp + 128]
    code.shift_stack(-128);
    result
}

/// Keeps the flags in `ax` around `inner`, which must leave `rax` alone. That is far quicker than `pushf`.
pub fn keeping_flags(code: &mut Assembler, flags: RegisterSet, site: Site, inner: impl FnOnce(&mut Assembler)) {
    if flags.is_empty() {
        return inner(code);
    }
    let in_accumulator = |code: &mut Assembler| {
        let has_overflow = flags.contains(Register::OVERFLOW);
        code.put(if has_overflow { &READ_FLAGS } else { &READ_FLAGS[..1] });
        inner(code);
        code.put(if has_overflow { &WRITE_FLAGS } else { &WRITE_FLAGS[2..] });
    };
    if !site.live.contains(RAX) {
        return in_accumulator(code);
    }
    below_red_zone(code, site, |code, _| saving(code, RAX.number(), in_accumulator));
}

impl Probes for X86 {
    fn increment(&self, code: &mut Assembler, counters: &Counters, counter: Target, site: Site) {
        if let Some((mapped, offset)) = self.in_mapping(counter) {
            return mapped.increment(code, counters.sharing, offset, site.live);
        }
        let clobbered = RegisterSet::FLAGS - Register::CARRY;
        keeping_flags(code, site.live & clobbered, site, |code| {
            let prefix = if counters.sharing == Sharing::Atomic { LOCK } else { GS };
            let [_, rex, opcode, operand] = THREAD_INCREMENT;
            rip_relative(code, &[prefix, rex, opcode, operand], counter, &[]);
        });
    }

    fn counts_with_registers(&self) -> bool {
        self.mapped.is_some()
    }

    fn flag(&self, code: &mut Assembler, byte: Target, live: LiveAfter<'_>) {
        match self.in_mapping(byte) {
            Some((mapped, offset)) => mapped.flag(code, offset, live()),
            None => rip_relative(code, &[0xc6, 0x05], byte, &[1]), // mov byte [rip + byte], 1
        }
    }

    fn read_flags(&self, code: &mut Assembler, to: Register) {
        debug_assert_eq!(to, RAX);
        code.put(&READ_FLAGS);
    }

    fn write_flags(&self, code: &mut Assembler, from: Register) {
        debug_assert_eq!(from, RAX);
        code.put(&WRITE_FLAGS);
    }

    fn read_vector(&self, code: &mut Assembler, to: Register, from: Register) {
        let (to, from) = (to.number(), from.number());
        code.put(&[0x66, 0x48 | (from >> 3 & 1) << 2 | to >> 3, 0x0f, 0x7e, 0xc0 | (from & 7) << 3 | to & 7]); // movq
    }

    fn count_elements(&self, code: &mut Assembler, shifted: Shifted, element_bytes: u8) -> Option<()> {
        shift::count_elements(code, shifted, element_bytes)
    }

    fn check_thread(&self, code: &mut Assembler, counters: &Counters, site: Site) {
        match &self.mapped {
            Some(mapped) => mapped.check_thread(code, counters, site.live, false),
            None => check_thread(code, counters, counters.attach, site),
        }
    }

    fn check_thread_again(&self, code: &mut Assembler, counters: &Counters, site: Site, expects_cookie: bool) {
        match &self.mapped {
            Some(mapped) => mapped.check_thread(code, counters, site.live, true),
            None if expects_cookie && !site.live.intersects(RegisterSet::FLAGS) => {
                code.put(&[0x81, 0x7c, 0x24, 0x80]); // cmp dword [rsp - 128], COOKIE
                code.put(&COOKIE);
                code.put(&SKIP_CALL_IF_EQUAL);
                call(code, counters.attach_again);
            }
            None => check_thread(code, counters, counters.attach_again, site),
        }
    }

    /// The cookie goes at the far end of the caller's red zone, since unwind tables still find popped registers at the near
    /// end.
    fn set_cookie(&self, code: &mut Assembler, is_return: bool) {
        match self.mapped {
            Some(_) => {}
            None if is_return => {
                code.put(&[0xc7, 0x44, 0x24, 0x88]); // mov dword [rsp - 120], COOKIE
                code.put(&COOKIE);
            }
            None => code.put(&[0x89, 0x64, 0x24, 0x80]), // mov [rsp - 128], esp
        }
    }

    fn as_atomic_increment(&self, bytes: &[u8]) -> Option<Vec<u8>> {
        bytes.starts_with(&THREAD_INCREMENT).then(|| [&[LOCK], &bytes[1..]].concat())
    }
}
