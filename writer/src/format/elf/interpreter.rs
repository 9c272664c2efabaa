//! Making a dynamic loader fit to have segments after its own.
//!
//! Before 6.7, Linux zeroes the end of only the last segment of a program's interpreter. So in the output, the
//! loader's own `.bss` must come from the file: each such segment is copied to the file's end, with its zeros.

use object::elf::{self, ProgramHeader64};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader};
use object::{LittleEndian as LE, bytes_of_slice};
use regraft_ir::{Address, Span};

use super::input::{Input, has};

/// No real loader has nearly as many zeros.
const MOST_ZEROS: u64 = 64 << 20;

/// An interpreter has an entry, needs nothing, and is not marked as a program.
fn is_interpreter(input: &Input<'_>) -> bool {
    let is_foreign = |(_, tag, value): (_, _, u64)| {
        tag == elf::DT_NEEDED || (tag == elf::DT_FLAGS_1 && value & elf::DF_1_PIE.0 != 0)
    };
    input.header.e_type(LE) == elf::ET_DYN
        && input.header.e_entry(LE) != 0
        && input.of_kind(elf::PT_INTERP).next().is_none()
        && !input.dynamic().any(is_foreign)
}

/// A file that loads as the input does, and leaves no zeroing to the kernel. `None` if the input will do.
pub fn with_stored_zeros(input: &Input<'_>, page: u64) -> Option<Vec<u8>> {
    let zeros = |load: &ProgramHeader64<LE>| load.p_memsz(LE).saturating_sub(load.p_filesz(LE));
    let total = input.of_kind(elf::PT_LOAD).map(zeros).fold(0, u64::saturating_add);
    if !(1..=MOST_ZEROS).contains(&total) || !is_interpreter(input) {
        return None;
    }
    let mut file = input.file.to_vec();
    let (mut programs, mut sections) = (input.programs.to_vec(), Vec::from_iter(input.sections.iter().copied()));
    for (index, load) in input.programs.iter().enumerate() {
        if load.p_type(LE) != elf::PT_LOAD || zeros(load) == 0 {
            continue;
        }
        let span = Span::sized(Address(load.p_vaddr(LE)), load.p_memsz(LE));
        let offset = (file.len() as u64).next_multiple_of(page) + span.start.0 % page;
        file.resize(offset as usize, 0);
        file.extend(if load.p_filesz(LE) == 0 { &[] } else { load.data(LE, input.file).ok()? });
        // glibc's loader allocates from the rest of its last page, and takes that to be zero too.
        file.resize((offset + span.size()).next_multiple_of(page) as usize, 0);

        let new_offset = |address: u64| span.contains(Address(address)).then(|| offset + (address - span.start.0));
        for program in &mut programs {
            program.p_offset.set(LE, new_offset(program.p_vaddr(LE)).unwrap_or(program.p_offset(LE)));
        }
        programs[index].p_filesz.set(LE, span.size());
        for section in sections.iter_mut().filter(|section| has(section, elf::SHF_ALLOC)) {
            let Some(offset) = new_offset(section.sh_addr(LE)) else { continue };
            section.sh_offset.set(LE, offset);
            // Otherwise `strip` would take the zeros out again.
            if section.sh_type(LE) == elf::SHT_NOBITS && !has(section, elf::SHF_TLS) {
                section.sh_type.set(LE, elf::SHT_PROGBITS);
            }
        }
    }
    let tables =
        [(input.header.e_phoff(LE), bytes_of_slice(&programs)), (input.header.e_shoff(LE), bytes_of_slice(&sections))];
    for (offset, bytes) in tables.into_iter().filter(|(_, bytes)| !bytes.is_empty()) {
        file.get_mut(offset as usize..)?.get_mut(..bytes.len())?.copy_from_slice(bytes);
    }
    Some(file)
}
