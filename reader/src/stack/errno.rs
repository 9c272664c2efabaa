//! Where a C library keeps each thread's `errno`.

use object::LittleEndian as LE;
use object::elf;
use object::read::elf::{ProgramHeader, Rela, SectionHeader, Sym};
use regraft_ir::Address;

use super::{CodeFile, StackMemory, sections};
use crate::isa;

impl CodeFile {
    /// The distance from a thread's pointer to its `errno`, if this file defines that. It is loaded with `bias`.
    pub fn errno_offset(&self, bias: u64, memory: &dyn StackMemory) -> Option<i64> {
        let (mut variable, mut accessor) = (None, None);
        self.for_each_symbol(|symbol, strings| match (symbol.st_type(), symbol.name(LE, strings)) {
            (elf::STT_TLS, Ok(b"errno" | b"__libc_errno")) => variable = Some(symbol.st_value(LE)),
            (elf::STT_FUNC, Ok(b"__errno_location")) => accessor = Some(Address(symbol.st_value(LE))),
            _ => {}
        });
        let Some(offset) = variable else {
            return (isa::of(self.architecture).linux.musl_errno_offset)(self.bytes_at(accessor?));
        };
        match self.slot_of_thread_variable(offset) {
            Some(slot) => memory.word(slot.0.wrapping_add(bias)).map(|word| word as i64),
            None => self.offset_in_program(offset),
        }
    }

    /// Where the loader puts the distance to one of a library's own thread variables.
    fn slot_of_thread_variable(&self, offset: u64) -> Option<Address> {
        let kind = isa::of(self.architecture).elf.thread_offset;
        let sections = sections(&self.bytes);
        let mut relocations = sections.iter().filter_map(|it| it.rela(LE, &*self.bytes).ok()?).flat_map(|(all, _)| all);
        let found = relocations
            .find(|it| it.r_type(LE, false) == kind && it.r_sym(LE, false) == 0 && it.r_addend(LE) as u64 == offset)?;
        Some(Address(found.r_offset(LE)))
    }

    /// A static program's variables lie where the ABI says.
    fn offset_in_program(&self, offset: u64) -> Option<i64> {
        let segment = self.segment(elf::PT_TLS)?;
        let storage =
            (isa::of(self.architecture).elf.thread_storage_offset)(segment.p_memsz(LE), segment.p_align(LE).max(1))?;
        Some(offset.wrapping_add(storage) as i64)
    }
}
