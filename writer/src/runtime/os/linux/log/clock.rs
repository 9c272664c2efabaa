//! Reading `CLOCK_MONOTONIC` beside the processor's ticks, through the vDSO. Only where there is none, as under an
//! emulator, is the kernel called.

use regraft_ir::Architecture;
use regraft_ir::Width::{W16, W32};

use super::super::kernel::{CLOCK_MONOTONIC, elf};
use super::super::{Routine, state};
use crate::codegen::{Convention, Place};

pub fn build(code: &Routine) {
    let (reading, convention) = (code.parameter(0), Convention::system_v(code.architecture()));
    reading.at(0).store(code.ticks());
    let (function, time) = (code.state(state::CLOCK).load(), reading.at(8));
    code.either(
        function.differs_from(0),
        || _ = code.call_system(convention, function, &[&CLOCK_MONOTONIC, &time]),
        || _ = system_call!(code, CLOCK_GETTIME, CLOCK_MONOTONIC, time),
    );
}

/// Looks `clock_gettime` up in the vDSO, which is a whole ELF file.
pub fn find(code: &Routine) {
    let name: &[u8] = match code.architecture() {
        Architecture::X86_64 => b"__vdso_clock_gettime\0",
        Architecture::Aarch64 => b"__kernel_clock_gettime\0",
    };
    let (base, done) = (code.state(state::VDSO).load(), code.label());
    code.jump_if(base.equals(0), done);
    let (sections, count) = (base + base.at(elf::SECTIONS).load(), base.at(elf::SECTION_COUNT).load_low(W16));
    let has_symbols = |section: Place<'_>| section.at(elf::KIND).load_low(W32).equals(elf::DYNAMIC_SYMBOLS);
    let table = code.find_entry(sections, count, elf::SECTION_SIZE, done, has_symbols);
    let names = base + (sections + table.at(elf::LINK).load_low(W32) * elf::SECTION_SIZE).at(elf::OFFSET).load();
    let symbols = base + table.at(elf::OFFSET).load();
    let (symbol, end) = (code.variable(symbols), symbols + table.at(elf::SIZE).load());
    code.repeat(|next, found| {
        symbol.advance(elf::SYMBOL_SIZE);
        code.jump_if(symbol.at_least(end), done);
        let own_name = names + symbol.at(0).load_low(W32);
        for offset in [0, 8, name.len() - 8] {
            let wanted = i64::from_le_bytes(*name[offset..].first_chunk().expect("the name is that long"));
            code.jump_if(own_name.at(offset as i64).load().differs_from(wanted), next);
        }
        code.jump(found);
    });
    // The table's place in memory and the address that it states give the distance between the two.
    code.state(state::CLOCK).store(symbols - table.at(elf::ADDRESS).load() + symbol.at(elf::VALUE).load());
    code.bind(done);
}
