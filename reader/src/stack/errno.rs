//! Where a C library keeps each thread's `errno`.

use object::LittleEndian as LE;
use object::elf;
use object::read::elf::{ProgramHeader, Rela, SectionHeader, Sym};
use regraft_ir::{Address, Architecture};

use super::{CodeFile, StackMemory, sections};

/// musl's `__errno_location` on x86-64, up to the offset that it adds: `mov rax, fs:0` and `add rax`.
const MUSL_X86_64: &[u8] = b"\x64\x48\x8b\x04\x25\0\0\0\0\x48\x83\xc0";
/// On AArch64 it is `mrs x0, tpidr_el0`, then `sub x0, x0` with the offset.
const MUSL_AARCH64: [u32; 2] = [0xd53b_d040, 0xd100_0000];
const IMMEDIATE: u32 = 0xfff << 10;

impl CodeFile {
    /// The distance from a thread's pointer to its `errno`, if this file defines that. It is loaded with `bias`.
    pub fn errno_offset(&self, bias: u64, memory: &dyn StackMemory) -> Option<i64> {
        let (mut variable, mut accessor) = (None, None);
        self.for_each_symbol(|symbol, strings| match (symbol.st_type(), symbol.name(LE, strings)) {
            (elf::STT_TLS, Ok(b"errno" | b"__libc_errno")) => variable = Some(symbol.st_value(LE)),
            (elf::STT_FUNC, Ok(b"__errno_location")) => accessor = Some(Address(symbol.st_value(LE))),
            _ => {}
        });
        let Some(offset) = variable else { return self.offset_in_code(accessor?) };
        match self.slot_of_thread_variable(offset) {
            Some(slot) => memory.word(slot.0.wrapping_add(bias)).map(|word| word as i64),
            None => self.offset_in_program(offset),
        }
    }

    /// Where the loader puts the distance to one of a library's own thread variables.
    fn slot_of_thread_variable(&self, offset: u64) -> Option<Address> {
        let kind = match self.architecture {
            Architecture::X86_64 => elf::R_X86_64_TPOFF64,
            Architecture::Aarch64 => elf::R_AARCH64_TLS_TPREL,
        };
        let sections = sections(&self.bytes);
        let mut relocations = sections.iter().filter_map(|it| it.rela(LE, &*self.bytes).ok()?).flat_map(|(all, _)| all);
        let found = relocations
            .find(|it| it.r_type(LE, false) == kind && it.r_sym(LE, false) == 0 && it.r_addend(LE) as u64 == offset)?;
        Some(Address(found.r_offset(LE)))
    }

    /// A static program's variables lie where the ABI says.
    fn offset_in_program(&self, offset: u64) -> Option<i64> {
        let segment = self.segment(elf::PT_TLS)?;
        let aligned = |size: u64| size.checked_next_multiple_of(segment.p_align(LE).max(1));
        Some(match self.architecture {
            Architecture::X86_64 => offset.wrapping_sub(aligned(segment.p_memsz(LE))?),
            Architecture::Aarch64 => offset.wrapping_add(aligned(16)?),
        } as i64)
    }

    fn offset_in_code(&self, accessor: Address) -> Option<i64> {
        let code = self.bytes_at(accessor);
        match self.architecture {
            Architecture::X86_64 => Some(i64::from(*code.strip_prefix(MUSL_X86_64)?.first()? as i8)),
            Architecture::Aarch64 => {
                let [first, second] = code.as_chunks().0.first_chunk()?.map(u32::from_le_bytes);
                ([first, second & !IMMEDIATE] == MUSL_AARCH64).then(|| -i64::from((second & IMMEDIATE) >> 10))
            }
        }
    }
}
