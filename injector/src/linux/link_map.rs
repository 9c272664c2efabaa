//! What a process's loader knows of its components: which is the program, and in what order names are looked up.

use std::cmp::Reverse;

use object::LittleEndian as LE;
use object::elf::{self, Dyn64, DynamicTag};
use object::read::elf::{FileHeader, ProgramHeader};

use crate::linux::component::Headers;
use crate::linux::memory::Memory;
use crate::{Loaded, ProcessAddress};

const LARGEST_DYNAMIC_SECTION: u64 = 16 << 10;
/// The fields that glibc and musl keep for debuggers: `r_map` of `r_debug`, then `l_ld` and `l_next` of `link_map`.
const FIRST_LINK: u64 = 8;
const DYNAMIC_SECTION: u64 = 16;
const NEXT_LINK: u64 = 24;

/// What a component's dynamic section says of its role.
struct Role {
    is_program: bool,
    /// The loader stores its record in the program alone.
    record: Option<ProcessAddress>,
}

fn role(memory: &Memory, component: &Loaded) -> Option<Role> {
    let headers = Headers::read(memory, component.first.start)?;
    let bytes = headers.of_kind(elf::PT_DYNAMIC).next().and_then(|dynamic| {
        let start = ProcessAddress(component.bias) + dynamic.p_vaddr(LE);
        memory.bytes(start, dynamic.p_memsz(LE).min(LARGEST_DYNAMIC_SECTION) & !15).ok()
    });
    let entries: &[Dyn64<LE>] = object::slice_from_all_bytes(bytes.as_deref().unwrap_or_default()).unwrap_or_default();
    let value = |tag: DynamicTag| {
        let mut entries = entries.iter().take_while(|entry| entry.d_tag.get(LE) != elf::DT_NULL);
        entries.find(|entry| entry.d_tag.get(LE) == tag).map(|entry| entry.d_val.get(LE))
    };
    let is_program = headers.file.e_type(LE) == elf::ET_EXEC
        || value(elf::DT_DEBUG).is_some()
        || value(elf::DT_FLAGS_1).is_some_and(|flags| flags & elf::DF_1_PIE.0 != 0);
    Some(Role { is_program, record: value(elf::DT_DEBUG).filter(|&record| record != 0).map(ProcessAddress) })
}

/// Takes components by address, with the one that the kernel started as the main one. Leaves them from the last that
/// the loader searches to the first.
pub fn arrange(memory: &Memory, components: &mut [Loaded]) {
    let Some(started) = components.iter().position(|component| component.is_main) else { return };
    let mut main = role(memory, &components[started]);
    // The kernel started the loader, which was told what program to load.
    if main.as_ref().is_some_and(|role| !role.is_program) {
        let roles = components.iter().enumerate().filter_map(|(index, it)| Some((index, role(memory, it)?)));
        let program = roles.filter(|(_, role)| role.is_program).max_by_key(|(_, role)| role.record.is_some());
        if let Some((index, role)) = program {
            (components[started].is_main, components[index].is_main, main) = (false, true, Some(role));
        }
    }
    let record = main.and_then(|role| role.record);
    let sections = record.map_or_else(Vec::new, |record| dynamic_sections(memory, record, 2 * components.len()));
    // Without the list, the loader has mapped each library below the one before, and itself comes last.
    components.sort_by_cached_key(|component| {
        let rank = sections.iter().position(|section| (component.first.start..component.end).contains(section));
        let is_loader =
            component.first.path().file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"ld-"));
        Reverse((rank.unwrap_or(usize::MAX), is_loader))
    });
}

/// The dynamic section of each entry in the loader's list. The list may be changing, so at most `most` are read.
fn dynamic_sections(memory: &Memory, record: ProcessAddress, most: usize) -> Vec<ProcessAddress> {
    let pointer = |at: ProcessAddress| memory.word(at).ok().filter(|&word| word != 0).map(ProcessAddress);
    let links = std::iter::successors(pointer(record + FIRST_LINK), |&link| pointer(link + NEXT_LINK));
    links.take(most).filter_map(|link| pointer(link + DYNAMIC_SECTION)).collect()
}
