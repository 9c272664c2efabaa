//! Reaching the counter file's mapping through a pointer, since Windows cannot map a file over part of an image.

use iced_x86::{Code, Decoder, DecoderOptions, Instruction, InstructionInfoFactory, Register as X86};
use regraft_ir::{Counters, DataId, Register, RegisterSet, Sharing, Target, Width};

use super::encode::{put, register};
use super::probe::{GS, LOCK, SKIP_CALL_UNLESS_EQUAL, below_red_zone, call, keeping_flags, rip_relative, saving};
use crate::assembler::Assembler;
use crate::isa::Site;

/// The registers that may hold the pointer, best first. None is `rax`, where flags are kept, or needs a longer
/// encoding as a base.
const CANDIDATES: [u8; 10] = [11, 10, 1, 2, 8, 9, 3, 6, 7, 14];

/// Targets in `data` from `start` on mean places in the mapping. The other fields are offsets in `data` too.
#[derive(Clone, Copy)]
pub struct Mapped {
    pub data: DataId,
    /// Where the mapping starts.
    pub start: i32,
    /// A word with the mapping's address.
    pub pointer: i32,
    /// A word whose low half is an offset in each thread's environment block. What is there, plus the word, is the
    /// address of that thread's own mapping.
    pub locator: i32,
}

/// The bytes of an instruction with a 64-bit operand size, up to its displacement.
fn head(opcode: u8, mode: u8, middle: u8, base: u8) -> [u8; 3] {
    [0x48 | middle >> 3 << 2 | base >> 3, opcode, mode << 6 | (middle & 7) << 3 | base & 7]
}

fn load(code: &mut Assembler, to: u8, from: Target) {
    rip_relative(code, &head(0x8b, 0, to, 5), from, &[]); // mov to, [rip + from]
}

/// Runs `inner` with a register that it may change, and that is not one of `used`.
fn with_spare<T>(
    code: &mut Assembler,
    site: Site,
    used: RegisterSet,
    inner: impl FnOnce(&mut Assembler, u8) -> T,
) -> T {
    let apart_from = |set: RegisterSet| CANDIDATES.into_iter().find(|&number| !set.contains(Register::general(number)));
    if let Some(dead) = apart_from(site.live | used) {
        return inner(code, dead);
    }
    let spare = apart_from(used).expect("no instruction uses ten registers");
    below_red_zone(code, site, |code, _| saving(code, spare, |code| inner(code, spare)))
}

/// A Windows program keeps nothing below its stack pointer.
fn in_program(live: RegisterSet) -> Site {
    Site { live, has_free_stack: true }
}

impl Mapped {
    /// Where in the mapping a target is, if it is there.
    pub fn offset(&self, target: Target) -> Option<i32> {
        match target {
            Target::Data(data, offset) if data == self.data && offset >= self.start => Some(offset - self.start),
            _ => None,
        }
    }

    /// The runtime recognises the per-thread form, and may rewrite its load through GS into a plain load and a lock.
    pub fn increment(&self, code: &mut Assembler, sharing: Sharing, offset: i32, live: RegisterSet) {
        keeping_flags(code, live & (RegisterSet::FLAGS - Register::CARRY), in_program(live), |code| {
            with_spare(code, in_program(live), RegisterSet::NONE, |code, base| {
                if sharing == Sharing::Atomic {
                    load(code, base, Target::Data(self.data, self.pointer));
                    code.put(&[LOCK]);
                } else {
                    load(code, base, Target::Data(self.data, self.locator));
                    code.put(&[GS, 0x67]);
                    code.put(&head(0x03, 0, base, base)); // add base, gs:[low half of base]
                }
                code.put(&head(0xff, 2, 0, base)); // inc qword [base + offset]
                code.put(&offset.to_le_bytes());
            });
        });
    }

    pub fn flag(&self, code: &mut Assembler, offset: i32, live: RegisterSet) {
        with_spare(code, in_program(live), RegisterSet::NONE, |code, base| {
            load(code, base, Target::Data(self.data, self.pointer));
            code.put(&head(0xc6, 2, 0, base)); // mov byte [base + offset], 1
            code.put(&offset.to_le_bytes());
            code.put(&[1]);
        });
    }

    /// The owner word is 0 at first, and then the offset of a word that is not 0 in each thread that is ready.
    pub fn check_thread(&self, code: &mut Assembler, counters: &Counters, live: RegisterSet, has_owner: bool) {
        keeping_flags(code, live & RegisterSet::FLAGS, in_program(live), |code| {
            with_spare(code, in_program(live), RegisterSet::NONE, |code, spare| {
                load(code, spare, Target::Data(counters.owner.0, counters.owner.1));
                if !has_owner {
                    code.put(&head(0x85, 3, spare, spare)); // test spare, spare
                    code.put(&[0x74, 5]); // je past the comparison
                }
                code.put(&[GS]);
                code.put(&head(0x83, 0, 7, spare)); // cmp qword gs:[spare], 0
                code.put(&[0]);
            });
            code.put(&SKIP_CALL_UNLESS_EQUAL);
            call(code, counters.attach);
        });
    }

    /// Copies the instructions of one operation, which has a target in the mapping.
    pub fn relocate_among(&self, code: &mut Assembler, bytes: &[u8], offset: i32) -> Option<()> {
        for instruction in Decoder::new(64, bytes, DecoderOptions::NONE) {
            let own = &bytes[instruction.ip() as usize..instruction.next_ip() as usize];
            if instruction.is_ip_rel_memory_operand() { self.relocate(code, own, offset)? } else { code.put(own) }
        }
        Some(())
    }

    /// Copies an instruction whose operand is in the mapping. Probes have those, and may use a red zone.
    pub fn relocate(&self, code: &mut Assembler, bytes: &[u8], offset: i32) -> Option<()> {
        let mut instruction = Decoder::new(64, bytes, DecoderOptions::NONE).decode();
        if instruction.memory_base() != X86::RIP || instruction.is_stack_instruction() {
            return None;
        }
        let through = |code: &mut Assembler, base: u8, instruction: &mut Instruction| {
            load(code, base, Target::Data(self.data, self.pointer));
            instruction.set_memory_base(register(Register::general(base), Width::W64)?);
            instruction.set_memory_displacement64(offset as u64);
            instruction.set_memory_displ_size(8);
            put(code, instruction).map(drop)
        };
        if instruction.code() == Code::Lea_r64_m {
            return through(code, instruction.op0_register().number() as u8, &mut instruction);
        }
        let mut factory = InstructionInfoFactory::new();
        let used = factory.info(&instruction).used_registers().iter().map(|used| used.register().full_register());
        let used = used.filter(|used| used.is_gpr64()).map(|used| Register::general(used.number() as u8));
        let used = used.fold(RegisterSet::NONE, |set, register| set | register);
        let site = Site { live: RegisterSet::ALL, has_free_stack: false };
        with_spare(code, site, used, |code, base| through(code, base, &mut instruction))
    }
}
