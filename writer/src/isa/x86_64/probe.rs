//! The inline probes: increments, flags, and the check that a thread is ready to count.
//!
//! A large program has a million of them, too many for the general encoder, so their bytes are written directly.

use iced_x86::Register::{R11, R11D, R11W, RSP};
use iced_x86::{Code, IcedError, Instruction, MemoryOperand};
use regraft_ir::{
    Condition, Counters, Memory, Operand, Operation, ProcedureId, Register, RegisterSet, Sharing, Shifted, Target,
    Test, Width,
};

use super::{X86, encode, relative};
use crate::assembler::Assembler;
use crate::isa::{BranchForm, Branches, LiveAfter, Probes, Site};

const RAX: Register = Register::general(0);
const STACK_POINTER: Register = Register::general(4);
pub const LOCK: u8 = 0xf0;
/// Each thread's GS base is the distance from the image's own counters to the thread's.
pub const GS: u8 = 0x65;
/// `inc qword gs:[rip + …]`, without the displacement.
pub const THREAD_INCREMENT: [u8; 4] = [GS, 0x48, 0xff, 0x05];
/// `lahf; seto al`, and `add al, 127; sahf`, which undoes that.
const READ_FLAGS: [u8; 4] = [0x9f, 0x0f, 0x90, 0xc0];
const WRITE_FLAGS: [u8; 3] = [0x04, 0x7f, 0x9e];
/// `mov [rsp - 104], rax`, and the reverse. Unlike `push`, they need no unwind rules.
const SPILL_RAX: [u8; 5] = [0x48, 0x89, 0x44, 0x24, 0x98];
const RELOAD_RAX: [u8; 5] = [0x48, 0x8b, 0x44, 0x24, 0x98];

/// The cookie's distance from the stack pointer of a caller, and of its callee. It is at the far end of the red zone,
/// since unwind tables still find popped registers at the near end. It is odd, so that no stale pointer lies there.
const CALLERS_COOKIE: i8 = -127;
const CALLEES_COOKIE: i8 = CALLERS_COOKIE + 8;
/// What a return leaves in the cookie. Storing `esp` clears it, since it is odd and the stack pointer never is.
const RETURNED: [u8; 4] = 0x9d6c_e3b5_u32.to_le_bytes();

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

    /// The second temporary is r11.
    fn count_elements(&self, code: &mut Assembler, shifted: Shifted, element_bytes: u8) -> Option<()> {
        let put = |code: &mut Assembler, it: Result<Instruction, IcedError>| encode::put(code, &it.ok()?).map(drop);
        put(code, Ok(Instruction::with(Code::Pushfq)))?;
        code.shift_stack(8);
        match shifted {
            Shifted::ByBit(_) => {
                match element_bytes {
                    2 => put(code, Instruction::with2(Code::Movsx_r64_rm16, R11, R11W))?,
                    4 => put(code, Instruction::with2(Code::Movsxd_r64_rm32, R11, R11D))?,
                    _ => {}
                }
                put(code, Instruction::with2(Code::Sar_rm64_imm8, R11, 3 + element_bytes.ilog2()))?;
            }
            Shifted::IfBackward(_) => {
                // The direction flag is bit 10 of the pushed flags. Unless it is set, the count is taken to be 1.
                put(code, Instruction::with2(Code::Test_rm8_imm8, MemoryOperand::with_base_displ(RSP, 1), 4))?;
                put(code, Instruction::with_branch(Code::Jne_rel8_64, 8))?;
                put(code, Instruction::with2(Code::Mov_r32_imm32, R11D, 1))?;
                put(code, Instruction::with1(Code::Neg_rm64, R11))?;
                put(code, Instruction::with1(Code::Inc_rm64, R11))?;
            }
        }
        put(code, Ok(Instruction::with(Code::Popfq)))?;
        code.shift_stack(-8);
        Some(())
    }

    fn check_thread(&self, code: &mut Assembler, counters: &Counters, site: Site) {
        match &self.mapped {
            Some(mapped) => mapped.check_thread(code, counters, site.live, false),
            None => check_thread(code, counters, counters.attach, site),
        }
    }

    fn check_thread_again(&self, code: &mut Assembler, counters: &Counters, site: Site) {
        match &self.mapped {
            Some(mapped) => mapped.check_thread(code, counters, site.live, true),
            None => check_thread(code, counters, counters.attach_again, site),
        }
    }

    fn without_cookie(&self) -> Option<BranchForm> {
        self.branch_form(Test::Flags(Condition::NotEqual)).filter(|_| self.mapped.is_none())
    }

    fn test_cookie(&self, code: &mut Assembler, old_entry: Option<Target>) {
        if let Some(old_entry) = old_entry {
            code.put(&SPILL_RAX);
            rip_relative(code, &[0x8d, 0x05], old_entry, &[]); // lea eax, [rip + old_entry]
            // Subtracting also clears the cookie, so that it serves only once.
            code.put(&[0x29, 0x44, 0x24, CALLEES_COOKIE as u8]); // sub [cookie], eax
            code.put(&RELOAD_RAX);
        } else {
            code.put(&[0x81, 0x7c, 0x24, CALLERS_COOKIE as u8]); // cmp dword [cookie], RETURNED
            code.put(&RETURNED);
        }
    }

    fn set_cookie(&self, code: &mut Assembler, transfer: Operation, target: Option<Target>) {
        match transfer {
            _ if self.mapped.is_some() => {}
            Operation::Return => {
                code.put(&[0xc7, 0x44, 0x24, CALLEES_COOKIE as u8]); // mov dword [cookie], RETURNED
                code.put(&RETURNED);
            }
            Operation::IndirectJump(callee) => _ = name_callee(code, CALLEES_COOKIE, callee, target),
            Operation::IndirectCall(callee) if name_callee(code, CALLERS_COOKIE, callee, target).is_some() => {}
            _ => code.put(&[0x89, 0x64, 0x24, CALLERS_COOKIE as u8]), // mov [cookie], esp
        }
    }

    fn as_atomic_increment(&self, bytes: &[u8]) -> Option<Vec<u8>> {
        bytes.starts_with(&THREAD_INCREMENT).then(|| [&[LOCK], &bytes[1..]].concat())
    }
}

/// Writes the low half of the pointer `callee` to the cookie, unless spilling a register could overwrite that pointer.
fn name_callee(code: &mut Assembler, cookie: i8, callee: Operand, target: Option<Target>) -> Option<()> {
    let cookie = Memory::at(STACK_POINTER, cookie.into()).into();
    let copy = |code: &mut _, to, from| {
        encode::Writer { code, target }.operation(&Operation::Move { width: Width::W32, to, from })
    };
    match callee {
        Operand::Memory(pointer) if pointer.registers().contains(STACK_POINTER) && pointer.displacement < 0 => None,
        Operand::Memory(_) => {
            code.put(&SPILL_RAX);
            copy(code, RAX.into(), callee)?;
            copy(code, cookie, RAX.into()).map(|()| code.put(&RELOAD_RAX))
        }
        _ => copy(code, cookie, callee),
    }
}

/// Appends an instruction whose memory operand is `[rip + target]`. `head` is all that precedes the displacement.
#[inline]
pub fn rip_relative(code: &mut Assembler, head: &[u8], target: Target, immediate: &[u8]) {
    code.put(head);
    code.put(&[0; 4]);
    code.field(4, relative(immediate.len()), target);
    code.put(immediate);
}

#[inline]
pub fn call(code: &mut Assembler, callee: ProcedureId) {
    rip_relative(code, &[0xe8], Target::Procedure(callee, 0), &[]);
}

/// `jne` over the [`call`] that follows.
pub const SKIP_CALL_UNLESS_EQUAL: [u8; 2] = [0x75, 5];

/// Puts `push` and `pop` of a register around `inner`.
#[inline]
pub fn saving<T>(code: &mut Assembler, register: u8, inner: impl FnOnce(&mut Assembler) -> T) -> T {
    let transfer = |code: &mut Assembler, opcode: u8, shift| {
        code.put(&[0x41, opcode | register & 7][usize::from(register < 8)..]);
        code.shift_stack(shift);
    };
    transfer(code, 0x50, 8);
    let result = inner(code);
    transfer(code, 0x58, -8);
    result
}
