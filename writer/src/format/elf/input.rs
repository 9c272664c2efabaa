//! The headers of the file that is rewritten.

use std::ops::Range;

use object::LittleEndian as LE;
use object::elf::{self, Dyn64, DynamicTag, FileHeader64, ProgramHeader64, SectionHeader64};
use object::read::elf::{FileHeader, Note, ProgramHeader, SectionHeader, SectionTable};
use regraft_ir::{Address, Span};

use crate::error::{Result, WriteError};
use crate::metadata::ProbeNote;

pub struct Input<'a> {
    pub file: &'a [u8],
    pub header: &'a FileHeader64<LE>,
    pub programs: &'a [ProgramHeader64<LE>],
    /// Empty if there are none, or they are damaged.
    pub sections: SectionTable<'a, FileHeader64<LE>>,
}

pub fn has(section: &SectionHeader64<LE>, flag: elf::SectionFlags) -> bool {
    section.sh_flags(LE).0 & flag.0 != 0
}

impl<'a> Input<'a> {
    pub fn parse(file: &'a [u8]) -> Result<Self> {
        let unreadable = |source| WriteError::Unreadable { what: "headers", source };
        let header = FileHeader64::<LE>::parse(file).map_err(unreadable)?;
        let programs = header.program_headers(LE, file).map_err(unreadable)?;
        Ok(Self { file, header, programs, sections: header.sections(LE, file).unwrap_or_default() })
    }

    pub fn of_kind(&self, kind: elf::ProgramType) -> impl Iterator<Item = &'a ProgramHeader64<LE>> + use<'a> {
        self.programs.iter().filter(move |program| program.p_type(LE) == kind)
    }

    pub fn image_end(&self) -> Address {
        let ends = self.of_kind(elf::PT_LOAD).map(|load| Span::sized(Address(load.p_vaddr(LE)), load.p_memsz(LE)));
        ends.filter(|span| !span.is_empty()).map(|span| span.end).max().unwrap_or_default()
    }

    /// The page size that the file was linked for. Larger alignments are for huge pages, and new segments need none.
    pub fn page(&self) -> u64 {
        let alignments =
            self.of_kind(elf::PT_LOAD).map(|load| load.p_align(LE)).filter(|alignment| alignment.is_power_of_two());
        alignments.max().unwrap_or(1).min(64 << 10)
    }

    pub fn offset_of(&self, span: Span) -> Option<u64> {
        let within = |load: &ProgramHeader64<LE>| {
            let filled = Span::sized(Address(load.p_vaddr(LE)), load.p_filesz(LE));
            (filled.contains(span.start) && span.end <= filled.end)
                .then(|| load.p_offset(LE).wrapping_add(span.start - filled.start))
        };
        self.of_kind(elf::PT_LOAD).find_map(within).or_else(|| self.offset_across_segments(span))
    }

    /// The loader maps whole pages, and patchelf lets a table run on from one segment into the next.
    fn offset_across_segments(&self, span: Span) -> Option<u64> {
        const SMALLEST_PAGE: u64 = 4096;
        let bias_at = |address: Address| {
            let is_mapping = |load: &&ProgramHeader64<LE>| {
                let filled = Span::sized(Address(load.p_vaddr(LE)), load.p_filesz(LE));
                load.p_filesz(LE) == load.p_memsz(LE)
                    && Span::new(filled.start, filled.end.align_up(SMALLEST_PAGE)).contains(address)
            };
            self.of_kind(elf::PT_LOAD).filter(is_mapping).last().map(|it| it.p_vaddr(LE).wrapping_sub(it.p_offset(LE)))
        };
        let bias = bias_at(span.start).filter(|&bias| bias_at(span.end.offset(-1)) == Some(bias))?;
        Some(span.start.0.wrapping_sub(bias))
    }

    pub fn bytes_at(&self, span: Span) -> Option<&'a [u8]> {
        if span.is_empty() {
            return Some(&[]);
        }
        self.file.get(self.offset_of(span)? as usize..)?.get(..span.size() as usize)
    }

    /// As [`Self::bytes_at`], with an error that calls the bytes `what`.
    pub fn table_at(&self, span: Span, what: &'static str) -> Result<&'a [u8]> {
        self.bytes_at(span).ok_or(WriteError::OutsideFile { what, address: span.start })
    }

    /// The dynamic section's entries before the terminator: the file offset, the tag and the value of each.
    pub fn dynamic(&self) -> impl Iterator<Item = (u64, DynamicTag, u64)> + use<'a> {
        let table = self.programs.iter().find_map(|it| Some((it.p_offset(LE), it.dynamic(LE, self.file).ok()??)));
        let (start, entries) = table.unwrap_or_default();
        let entries = (start..).step_by(size_of::<Dyn64<LE>>()).zip(entries);
        entries.map(|(offset, it)| (offset, it.d_tag.get(LE), it.d_val.get(LE))).take_while(|it| it.1 != elf::DT_NULL)
    }

    pub fn notes(&self, program: &ProgramHeader64<LE>) -> impl Iterator<Item = Note<'a, FileHeader64<LE>>> + use<'a> {
        program.notes(LE, self.file).ok().flatten().into_iter().flatten().map_while(Result::ok)
    }

    /// Where in the file the build id is. Empty if there is none.
    pub fn build_id(&self) -> Range<usize> {
        let mut notes = self.programs.iter().flat_map(|program| self.notes(program));
        let note = notes.find(|note| note.name() == elf::ELF_NOTE_GNU && note.n_type(LE) == elf::NT_GNU_BUILD_ID);
        note.filter(|note| !note.desc().is_empty()).map_or(0..0, |note| {
            let start = note.desc().as_ptr().addr() - self.file.as_ptr().addr();
            start..start + note.desc().len()
        })
    }

    pub fn probe_notes(&self) -> Vec<ProbeNote> {
        let section = self.sections.section_by_name(LE, b".note.stapsdt");
        let notes =
            section.and_then(|(_, it)| it.notes(LE, self.file).ok()?).into_iter().flatten().map_while(Result::ok);
        let notes = notes.filter(|note| note.name() == b"stapsdt").filter_map(|note| {
            let offset = (note.desc().as_ptr().addr() - self.file.as_ptr().addr()) as u64;
            Some(ProbeNote { offset, address: Address(u64::from_le_bytes(*note.desc().first_chunk()?)) })
        });
        notes.collect()
    }

    /// What follows everything that the headers describe.
    pub fn payload(&self) -> &'a [u8] {
        let header = self.header;
        let tables = [
            (header.e_phoff(LE), size_of_val(self.programs) as u64),
            (header.e_shoff(LE), u64::from(header.e_shnum(LE)) * u64::from(header.e_shentsize(LE))),
        ];
        let segments = self.programs.iter().map(|program| program.file_range(LE)).filter(|&(_, size)| size != 0);
        let ranges = segments.chain(self.sections.iter().filter_map(|section| section.file_range(LE))).chain(tables);
        let end = ranges.map(|(offset, size)| offset.saturating_add(size)).max().unwrap_or(0);
        self.file.get(end as usize..).unwrap_or_default()
    }
}
