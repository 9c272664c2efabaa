//! The inline probes. They keep the flags, and run on ARMv8.0 unless their name says otherwise.

use regraft_ir::{Counters, Operation, Register, RegisterSet, Shifted, Target};

use super::words::{ADD_IMMEDIATE, ADRP, CBNZ, LDXR, LINK, STXR, WIDE, copy, fields, number, skip};
use super::{Aarch64, branch, field, scratch};
use crate::assembler::Assembler;
use crate::isa::{LiveAfter, Probes, Site};

const LOAD: u32 = 0xf940_0000;
const MOVE_ONE: u32 = 0x5280_0020;
const READ_FLAGS: u32 = 0xd53b_4200;
const WRITE_FLAGS: u32 = 0xd51b_4200;

fn increment(code: &mut Assembler, counter: Target, live: RegisterSet) {
    scratch::borrow(code, live, RegisterSet::NONE, |code, lent, _| {
        let [address, count, failed] = lent.map(number);
        field::put_address(code, address, counter);
        code.word(LDXR | fields(count, address, 0));
        code.word(WIDE | ADD_IMMEDIATE | 1 << 10 | fields(count, count, 0));
        code.word(STXR | fields(count, address, failed));
        code.word(CBNZ | skip(-3) | failed);
    });
}

fn increment_with_lse(code: &mut Assembler, counter: Target, live: RegisterSet) {
    const STADD: u32 = 0xf820_001f;
    scratch::borrow(code, live, RegisterSet::NONE, |code, lent, _| {
        let [address, one] = lent.map(number);
        field::put_address(code, address, counter);
        code.word(MOVE_ONE | one);
        code.word(STADD | fields(0, address, one));
    });
}

/// The callee keeps every register, so the return address and the flags wait in registers.
fn attach_once(code: &mut Assembler, counters: &Counters, lent: Register, flags: Option<u32>) {
    let (owner, own) = (Target::Data(counters.owner.0, counters.owner.1), number(lent));
    field::put(code, ADRP | own, field::PAGE, owner);
    field::put(code, LOAD | fields(own, own, 0), field::SCALED_OFFSET, owner);
    code.word(WIDE | CBNZ | skip(if flags.is_some() { 6 } else { 4 }) | own);
    if let Some(flags) = flags {
        code.word(READ_FLAGS | flags);
    }
    code.word(copy(own, number(LINK)));
    code.change_state(|state| state.link_copy = Some(lent));
    field::put(code, branch::CALL.0, field::BRANCH, Target::Procedure(counters.attach, 0));
    code.word(copy(number(LINK), own));
    code.change_state(|state| state.link_copy = None);
    if let Some(flags) = flags {
        code.word(WRITE_FLAGS | flags);
    }
}

impl Probes for Aarch64 {
    fn increment(&self, code: &mut Assembler, counters: &Counters, counter: Target, site: Site) {
        (if counters.uses_lse { increment_with_lse } else { increment })(code, counter, site.live);
    }

    fn counts_with_registers(&self) -> bool {
        true
    }

    fn flag(&self, code: &mut Assembler, byte: Target, live: LiveAfter<'_>) {
        const STORE_BYTE: u32 = 0x3900_0000;
        scratch::borrow(code, live(), RegisterSet::NONE, |code, lent, _| {
            let [page, one] = lent.map(number);
            field::put(code, ADRP | page, field::PAGE, byte);
            code.word(MOVE_ONE | one);
            field::put(code, STORE_BYTE | fields(one, page, 0), field::OFFSET, byte);
        });
    }

    fn read_flags(&self, code: &mut Assembler, to: Register) {
        code.word(READ_FLAGS | number(to));
    }

    fn write_flags(&self, code: &mut Assembler, from: Register) {
        code.word(WRITE_FLAGS | number(from));
    }

    /// No access lies away from its operand.
    fn count_elements(&self, _: &mut Assembler, _: Shifted, _: u8) -> Option<()> {
        None
    }

    fn check_thread(&self, code: &mut Assembler, counters: &Counters, Site { live, .. }: Site) {
        if live.intersects(RegisterSet::FLAGS) {
            scratch::borrow(code, live, RegisterSet::NONE, |code, [own, flags], _| {
                attach_once(code, counters, own, Some(number(flags)));
            });
        } else {
            scratch::borrow(code, live, RegisterSet::NONE, |code, [own], _| attach_once(code, counters, own, None));
        }
    }

    fn check_thread_again(&self, code: &mut Assembler, counters: &Counters, site: Site) {
        self.check_thread(code, counters, site);
    }

    /// Threads share their counters, so a check is a single load.
    fn set_cookie(&self, _: &mut Assembler, _: Operation, _: Option<Target>) {}

    /// Every increment is atomic already.
    fn as_atomic_increment(&self, _: &[u8]) -> Option<Vec<u8>> {
        None
    }
}
