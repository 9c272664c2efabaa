//! Making room for more program headers.
//!
//! The table grows where it stands if it can, which every kernel and every `strip` understands. What follows it is
//! then *evicted* to the new read-only segment: the interpreter's name, notes, and the loader's own tables, if all
//! of it is found only through headers. Otherwise the table moves there itself, at the file offset that kernels
//! before 5.18 assume when they tell a program where its headers are.
//!
//! Room for one more entry stays free, since patchelf adds one and assumes that only the first section is in its way.
//!
//! In a program that is not position-independent, a section covers the bytes that are *vacated* either way. Otherwise
//! patchelf would put `.dynamic` there, where the loader cannot write, and GNU `strip` can misplace what follows them.

use std::ops::Range;

use object::elf::{self, DynamicTag, ProgramHeader64};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader};
use object::{LittleEndian as LE, U32, U64};
use regraft_ir::{Address, Span};

use super::input::Input;
use super::{Draft, Header, Pieces, Placement};
use crate::error::{Result, WriteError};

const ENTRY_SIZE: u64 = size_of::<ProgramHeader64<LE>>() as u64;
/// What Linux reads at most, on its smallest pages.
const LARGEST_TABLE: u64 = 4096;
/// Evicted bytes keep their alignment up to this.
const ALIGNMENT: u64 = 64;
pub const MOVABLE_TABLES: [DynamicTag; 7] =
    [elf::DT_HASH, elf::DT_GNU_HASH, elf::DT_SYMTAB, elf::DT_STRTAB, elf::DT_VERSYM, elf::DT_VERNEED, elf::DT_VERDEF];
pub const OTHER_TABLES: [DynamicTag; 4] = [elf::DT_RELA, elf::DT_JMPREL, elf::DT_RELR, elf::DT_INIT];

pub struct Growth {
    table_size: u64,
    /// Whether the table goes to the new read-only segment, as what follows it cannot make way.
    moves_table: bool,
    pub evicted: Span,
    /// Known once the addition is linked.
    pub evicted_to: Address,
    /// The vacated bytes that need a section, and their file offset.
    pub vacated: Option<(Span, u64)>,
    /// The first segment's address less its file offset.
    bias: u64,
}

impl Growth {
    pub fn plan(input: &Input<'_>, pinned: &[Address], has_writable: bool) -> Self {
        let added = 2 + u64::from(has_writable) + u64::from(input.of_kind(elf::PT_GNU_EH_FRAME).next().is_none());
        let table_size = (input.programs.len() as u64 + added) * ENTRY_SIZE;
        let first = input.of_kind(elf::PT_LOAD).next();
        let bias = first.map_or(0, |load| load.p_vaddr(LE).wrapping_sub(load.p_offset(LE)));
        let start = input.header.e_phoff(LE);
        let is_editable = !input.sections.is_empty() && input.of_kind(elf::PT_DYNAMIC).next().is_some();
        let spare = if is_editable { ENTRY_SIZE } else { 0 };
        let wanted = start + size_of_val(input.programs) as u64..start + table_size + spare;
        let with_header = first.filter(|load| load.p_offset(LE) == 0);
        let evicted = with_header
            .and_then(|load| eviction(input, wanted.clone(), bias, load.p_filesz(LE)))
            .filter(|evicted| !pinned.iter().any(|address| evicted.contains(&address.0.wrapping_sub(bias))));
        let vacated = evicted.as_ref().map_or(start..wanted.start, |it| start + table_size..it.end.max(wanted.end));
        let needs_section = is_editable
            && input.header.e_type(LE) == elf::ET_EXEC
            && with_header.is_some_and(|load| vacated.end <= load.p_filesz(LE));
        let span = |offsets: Range<u64>| Span::sized(Address(bias) + offsets.start, offsets.end - offsets.start);
        let (moves_table, vacated) = (evicted.is_none(), needs_section.then(|| (span(vacated.clone()), vacated.start)));
        Self {
            table_size,
            moves_table,
            evicted: span(evicted.unwrap_or_default()),
            evicted_to: Address(0),
            vacated,
            bias,
        }
    }

    pub fn place(&self, input: &Input<'_>, page: u64) -> Placement {
        let (address, offset) = (input.image_end().align_up(page), (input.file.len() as u64).next_multiple_of(page));
        if !self.moves_table || !self.bias.is_multiple_of(page) {
            return Placement { address, offset, page };
        }
        let offset = offset.max(address.0.saturating_sub(self.bias));
        Placement { address: Address(self.bias) + offset, offset, page }
    }

    /// The room that it needs at the start of the new read-only segment, and at its end.
    pub fn room(&self) -> (u64, u64) {
        if self.moves_table { (self.table_size, 0) } else { (0, self.evicted.size() + ALIGNMENT) }
    }

    /// Evicted bytes come last in the read-only segment, but for the loader's new tables.
    pub fn evict_after(&mut self, end: Address) {
        self.evicted_to = end + if self.evicted.is_empty() { 0 } else { (self.evicted.start - end) % ALIGNMENT };
    }

    pub fn new_address(&self, address: Address) -> Option<Address> {
        self.evicted.contains(address).then(|| self.evicted_to + (address - self.evicted.start))
    }

    pub fn new_offset(&self, offset: u64, placement: Placement) -> u64 {
        self.new_address(Address(self.bias) + offset).map_or(offset, |new| placement.offset_of(new))
    }

    pub fn write<'a>(&self, draft: &Draft<'_, 'a>, header: &mut Header, pieces: &mut Pieces<'a>) -> Result<()> {
        let Draft { input, placement, addition, tables, .. } = draft;
        if self.table_size > LARGEST_TABLE {
            return Err(WriteError::Damaged("it has too many program headers to add more"));
        }
        let segment = |kind, flags: &[elf::ProgramFlags], span: Span, alignment| ProgramHeader64 {
            p_type: U32::new(LE, kind),
            p_flags: U32::new(LE, elf::ProgramFlags(flags.iter().fold(elf::PF_R.0, |all, flag| all | flag.0))),
            p_offset: U64::new(LE, placement.offset_of(span.start)),
            p_vaddr: U64::new(LE, span.start.0),
            p_paddr: U64::new(LE, span.start.0),
            p_filesz: U64::new(LE, span.size()),
            p_memsz: U64::new(LE, span.size()),
            p_align: U64::new(LE, alignment),
        };
        let index = segment(elf::PT_GNU_EH_FRAME, &[], addition.unwind.index.span(), 4);
        if self.moves_table {
            log::debug!("the program headers move to the new segments: what follows them cannot make way");
            header.e_phoff.set(LE, placement.offset_of(addition.read_only_start));
        }

        let dynamic = tables.moved.iter().find(|it| it.kind == elf::SHT_DYNAMIC);
        let mut programs = input.programs.to_vec();
        for program in &mut programs {
            let old = Span::sized(Address(program.p_vaddr(LE)), program.p_filesz(LE));
            match (program.p_type(LE), self.new_address(old.start)) {
                (elf::PT_GNU_EH_FRAME, _) => *program = index,
                (elf::PT_DYNAMIC, _) if let Some(moved) = dynamic => {
                    *program = segment(elf::PT_DYNAMIC, &[elf::PF_W], moved.new, 8);
                }
                (elf::PT_PHDR, _) if self.moves_table => {
                    *program = segment(elf::PT_PHDR, &[], Span::sized(addition.read_only_start, self.table_size), 8);
                }
                (elf::PT_PHDR, _) => [program.p_filesz, program.p_memsz] = [U64::new(LE, self.table_size); 2],
                (kind @ (elf::PT_INTERP | elf::PT_NOTE | elf::PT_GNU_PROPERTY), Some(new)) => {
                    *program = segment(kind, &[], Span::sized(new, old.size()), program.p_align(LE));
                }
                _ => {}
            }
        }
        let read_only = Span::new(addition.read_only_start, tables.read_only.end());
        let mut loads = vec![
            segment(elf::PT_LOAD, &[elf::PF_X], addition.code_span, placement.page),
            segment(elf::PT_LOAD, &[], read_only, placement.page),
        ];
        let filled = Span::new(tables.writable.address, addition.variables.data.end());
        if !filled.is_empty() {
            let end = if addition.variables.zeroed.is_empty() { filled.end } else { addition.variables.zeroed.end };
            let writable = segment(elf::PT_LOAD, &[elf::PF_W], filled, placement.page);
            loads.push(ProgramHeader64 { p_memsz: U64::new(LE, end - filled.start), ..writable });
        } else if !addition.variables.zeroed.is_empty() {
            let zeroed = segment(elf::PT_LOAD, &[elf::PF_W], addition.variables.zeroed, placement.page);
            let p_offset = U64::new(LE, placement.offset_of(read_only.start));
            loads.push(ProgramHeader64 { p_filesz: U64::new(LE, 0), p_offset, ..zeroed });
        }
        let after_loads =
            programs.iter().rposition(|program| program.p_type(LE) == elf::PT_LOAD).map_or(0, |last| last + 1);
        programs.splice(after_loads..after_loads, loads);
        programs.extend(input.of_kind(elf::PT_GNU_EH_FRAME).next().is_none().then_some(index));
        header.e_phnum.set(LE, programs.len() as u16);
        pieces.push((header.e_phoff(LE), object::bytes_of_slice(&programs).to_vec().into()));

        pieces.push((placement.offset_of(self.evicted_to), input.bytes_at(self.evicted).unwrap_or_default().into()));
        Ok(())
    }
}

/// The whole things that cover the file offsets `wanted`, if all of them can move. They end before `limit`.
fn eviction(input: &Input<'_>, wanted: Range<u64>, bias: u64, limit: u64) -> Option<Range<u64>> {
    let mut things = movable(input, bias);
    things.sort_by_cached_key(|thing| Address(thing.start));
    let is_padding = |start: u64, end: u64| {
        input.file.get(start as usize..end as usize).is_some_and(|gap| gap.iter().all(|&byte| byte == 0))
    };
    let mut end = wanted.start;
    for thing in things.iter().filter(|thing| thing.end > wanted.start) {
        if thing.start >= wanted.end.max(end) {
            break;
        }
        let gap = thing.start.saturating_sub(end);
        if thing.start < wanted.start || gap >= ALIGNMENT || !is_padding(thing.start - gap, thing.start) {
            return None;
        }
        end = end.max(thing.end);
    }
    let is_covered = end + 8 > wanted.end && is_padding(end.min(wanted.end), wanted.end);
    let is_accounted_for = |section: &elf::SectionHeader64<LE>| {
        let (start, size) = section.file_range(LE).unwrap_or_default();
        let is_outside = size == 0 || start >= end.max(wanted.end) || start.saturating_add(size) <= wanted.start;
        let covers = |thing: &Range<u64>| thing.start <= start && start.saturating_add(size) <= thing.end;
        is_outside
            || (section.sh_type(LE) != elf::SHT_PROGBITS && things.iter().any(covers))
            || input.of_kind(elf::PT_INTERP).any(|interpreter| interpreter.p_offset(LE) == start)
    };
    (is_covered && end.max(wanted.end) <= limit && input.sections.iter().all(is_accounted_for))
        .then_some(wanted.start..end)
}

/// The file offsets of the things that are found only through headers.
fn movable(input: &Input<'_>, bias: u64) -> Vec<Range<u64>> {
    // Other makers' notes may hold distances to things outside them.
    let is_plain = |program| input.notes(program).all(|note| matches!(note.name(), b"GNU" | b"FDO"));
    let headers = input.programs.iter().filter(|&program| match program.p_type(LE) {
        elf::PT_INTERP | elf::PT_GNU_PROPERTY => true,
        elf::PT_NOTE => is_plain(program),
        _ => false,
    });
    let mut things: Vec<_> =
        headers.map(|program| program.file_range(LE)).map(|(start, size)| start..start.saturating_add(size)).collect();

    let starts_of = |tags: &'static [DynamicTag]| {
        input.dynamic().filter(|(_, tag, _)| tags.contains(tag)).map(move |(.., value)| value.wrapping_sub(bias))
    };
    let tables = starts_of(&MOVABLE_TABLES).chain(starts_of(&OTHER_TABLES));
    let all_starts: Vec<u64> = tables.chain(things.iter().map(|thing| thing.start)).collect();
    // Few of the loader's tables have a stated size, but linkers put them side by side.
    things.extend(starts_of(&MOVABLE_TABLES).take(MOVABLE_TABLES.len()).filter_map(|start| {
        let mut sections = input.sections.iter().filter_map(|section| section.file_range(LE));
        let section = sections.find(|&(offset, size)| offset == start && size != 0);
        let next = || all_starts.iter().copied().filter(|&other| other > start).min();
        Some(start..section.map(|(_, size)| start.saturating_add(size)).or_else(next)?)
    }));
    things
}
