//! Reading `CLOCK_MONOTONIC` beside the processor's ticks, through the vDSO. Only where there is none, as under an
//! emulator, is the kernel called.

use regraft_ir::BinaryOperator::{Add, Subtract};
use regraft_ir::Condition::{AboveOrEqual, Equal, NotEqual};
use regraft_ir::{Architecture, Extension, Memory, Operation, Register, Width};

use super::native;
use crate::runtime::linux::elf;
use crate::runtime::routine::{LEFT, Registers, Routine, system_call};
use crate::runtime::{Home, Plan, linux, state};

/// A thread that was in the vDSO would not be seen to be in a live patch. So the injector reads the clocks for those.
pub fn is_read(plan: &Plan) -> bool {
    matches!(plan.home, Home::Folder(_))
}

pub fn build(code: &mut Routine<'_>) {
    code.keeping_registers(|code| {
        let Registers { a: reading, b: function, .. } = code.registers;
        let architecture = code.plan.architecture;
        let arguments = architecture.convention().arguments;
        let [without_vdso, done] = std::array::from_fn(|_| code.label());
        code.copy(reading, arguments[2]);
        native::ticks(code);
        code.copy(Memory::at(reading, 0), native::temporaries(architecture).ticks);
        code.offset(reading, reading, 8);
        code.get(function, state::CLOCK);
        code.jump_if(function, Equal, 0, without_vdso);
        code.copy(arguments[0], linux::CLOCK_MONOTONIC);
        code.copy(arguments[1], reading);
        native::call_unmarked(code, function);
        code.jump(done);
        code.bind(without_vdso);
        system_call!(code, linux::CLOCK_GETTIME, linux::CLOCK_MONOTONIC, reading);
        code.bind(done);
    });
}

/// Looks `clock_gettime` up in the vDSO, which is a whole ELF file. It keeps `file`.
pub fn find(code: &mut Routine<'_>) {
    let Registers { a: base, b: section, c: end, d: symbol, result: names, t, u, .. } = code.registers;
    let name: &[u8] = match code.plan.architecture {
        Architecture::X86_64 => b"__vdso_clock_gettime\0",
        Architecture::Aarch64 => b"__kernel_clock_gettime\0",
    };
    let load = |code: &mut Routine<'_>, to: Register, from: Memory, width| {
        let (from, extension) = (from.into(), Extension::zero(width));
        code.emit(Operation::Extend { width: Width::W64, to, from, extension }, None);
    };
    let done = code.label();
    code.get(base, state::VDSO);
    code.jump_if(base, Equal, 0, done);
    code.copy(names, Memory::at(base, elf::SECTIONS));
    code.update(names, Add, base);
    load(code, end, Memory::at(base, elf::SECTION_COUNT), Width::W16);
    code.update(end, LEFT, i64::from(elf::SECTION_SIZE.ilog2()));
    code.update(end, Add, names);
    code.copy(section, names);
    let next_section = code.here();
    code.offset(section, section, elf::SECTION_SIZE);
    code.jump_if(section, AboveOrEqual, end, done);
    load(code, t, Memory::at(section, elf::KIND), Width::W32);
    code.jump_if(t, NotEqual, elf::DYNAMIC_SYMBOLS, next_section);

    load(code, t, Memory::at(section, elf::LINK), Width::W32);
    code.update(t, LEFT, i64::from(elf::SECTION_SIZE.ilog2()));
    code.update(names, Add, t);
    code.copy(names, Memory::at(names, elf::OFFSET));
    code.update(names, Add, base);
    code.copy(symbol, Memory::at(section, elf::OFFSET));
    code.update(symbol, Add, base);
    code.copy(end, Memory::at(section, elf::SIZE));
    code.update(end, Add, symbol);
    let next_symbol = code.here();
    code.offset(symbol, symbol, elf::SYMBOL_SIZE);
    code.jump_if(symbol, AboveOrEqual, end, done);
    for offset in [0, 8, name.len() - 8] {
        load(code, t, Memory::at(symbol, 0), Width::W32);
        code.update(t, Add, names);
        code.copy(t, Memory::at(t, offset as i64));
        code.copy(u, i64::from_le_bytes(*name[offset..].first_chunk().expect("the name is that long")));
        code.jump_if(t, NotEqual, u, next_symbol);
    }
    // The table's own address and offset give the distance between the two.
    code.copy(t, Memory::at(section, elf::OFFSET));
    code.update(base, Add, t);
    code.copy(t, Memory::at(section, elf::ADDRESS));
    code.update(base, Subtract, t);
    code.copy(t, Memory::at(symbol, elf::VALUE));
    code.update(base, Add, t);
    code.set(state::CLOCK, base);
    code.bind(done);
}
