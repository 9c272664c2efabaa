//! Making the unwinder ask a patch about its code.
//!
//! From glibc 2.35 on, unwinders call `_dl_find_object`, which jumps through a word of the loader's. Each patch has a
//! hook that passes on what is not its own, so that word starts a list, and one write adds or removes a patch.

use std::ops::Range;

use object::LittleEndian as LE;
use object::elf::{self, Dyn64, Sym64};
use object::read::elf::ProgramHeader;

use crate::error::Result;
use crate::linux::component::Headers;
use crate::linux::isa;
use crate::linux::memory::Memory;
use crate::requests::{Region, State};
use crate::{Mapping, ProcessAddress};

/// No C library has more bytes of dynamic symbols, or of their names.
const LARGEST_TABLE: u64 = 1 << 20;

pub struct Unwinder {
    first: ProcessAddress,
    /// The code that holds a word of the list in a register, and is about to jump there.
    readers: Vec<Range<ProcessAddress>>,
    regions: Vec<Region>,
}

impl Unwinder {
    /// `None` if the process has no such C library.
    pub fn find(memory: &Memory, mappings: &[Mapping], regions: Vec<Region>) -> Option<Self> {
        let is_libc = |mapping: &&Mapping| {
            mapping.offset == 0 && mapping.path().file_name().is_some_and(|name| name == "libc.so.6")
        };
        // `dlmopen` loads further instances, which lead nowhere until they are relocated.
        let (entry, first) = mappings.iter().filter(is_libc).find_map(|libc| {
            let entry = export(memory, libc.start, b"\0_dl_find_object\0")?;
            let code = memory.bytes(entry, 32).ok()?;
            let (table, offset) = isa::jump_through_table(&code, entry)
                .or_else(|| isa::jump_through_table(&without_edits(code, entry, memory, &regions), entry))?;
            let first = ProcessAddress(memory.word(table).ok()?) + offset;
            let procedure = Mapping::at(mappings, ProcessAddress(memory.word(first).ok()?))?;
            procedure.protection.execute.then_some((entry, first))
        })?;
        let hooks = regions.iter().map(|region| region.hook..region.hook + 256);
        Some(Self { first, readers: hooks.chain([entry..entry + 32]).collect(), regions })
    }

    /// The word of the list that leads to a region's hook, if one does.
    fn word_before(&self, memory: &Memory, region: &Region) -> Option<ProcessAddress> {
        let leads_to = |word| memory.word(word).ok().map(ProcessAddress);
        let next = |&word: &ProcessAddress| {
            self.regions.iter().find(|other| Some(other.hook) == leads_to(word)).map(|other| other.next_hook)
        };
        std::iter::successors(Some(self.first), next)
            .take(self.regions.len() + 1)
            .find(|&word| leads_to(word) == Some(region.hook))
    }

    pub fn add(&self, memory: &Memory, region: &Region) -> Result<()> {
        if region.hook.0 != 0 && self.word_before(memory, region).is_none() {
            memory.write(region.next_hook, &memory.bytes(self.first, 8)?)?;
            memory.write(self.first, &region.hook.0.to_ne_bytes())?;
        }
        Ok(())
    }

    pub fn remove(&self, memory: &Memory, region: &Region) -> Result<()> {
        self.word_before(memory, region).map_or(Ok(()), |word| memory.write(word, &memory.bytes(region.next_hook, 8)?))
    }

    /// Whether a thread that is here may yet go to a hook that has been removed.
    pub fn is_being_read_at(&self, address: ProcessAddress) -> bool {
        self.readers.iter().any(|code| code.contains(&address))
    }
}

/// A patch may have moved that very procedure.
fn without_edits(mut code: Vec<u8>, start: ProcessAddress, memory: &Memory, regions: &[Region]) -> Vec<u8> {
    for patch in regions.iter().filter(|it| it.state == State::Applied).filter_map(|it| it.patch(memory).ok()) {
        for edit in &patch.edits {
            let offset = ProcessAddress::of(edit.address, patch.bias).0.wrapping_sub(start.0) as usize;
            for (index, &old) in edit.old.iter().enumerate() {
                code.get_mut(offset.wrapping_add(index)).into_iter().for_each(|byte| *byte = old);
            }
        }
    }
    code
}

/// `name` has a zero byte at each end. The symbols lie just before their names, as GNU linkers put them.
fn export(memory: &Memory, base: ProcessAddress, name: &[u8]) -> Option<ProcessAddress> {
    let dynamic = *Headers::read(memory, base)?.of_kind(elf::PT_DYNAMIC).next()?;
    let entries = memory.bytes(base + dynamic.p_vaddr(LE), dynamic.p_memsz(LE).min(LARGEST_TABLE)).ok()?;
    let entries: &[Dyn64<LE>] = object::slice_from_all_bytes(&entries).ok()?;
    let value = |tag| entries.iter().find(|entry| entry.d_tag.get(LE) == tag).map(|entry| entry.d_val.get(LE));
    let (symbols, names) = (ProcessAddress(value(elf::DT_SYMTAB)?), ProcessAddress(value(elf::DT_STRTAB)?));
    let text = memory.bytes(names, value(elf::DT_STRSZ)?.min(LARGEST_TABLE)).ok()?;
    let offset = memchr::memmem::find(&text, name)? as u32 + 1;
    let table = memory.bytes(symbols, (names - symbols).min(LARGEST_TABLE)).ok()?;
    let (table, _) = object::slice_from_bytes::<Sym64<LE>>(&table, table.len() / size_of::<Sym64<LE>>()).ok()?;
    table.iter().find(|symbol| symbol.st_name.get(LE) == offset).map(|symbol| base + symbol.st_value.get(LE))
}
