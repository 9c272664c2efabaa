//! What a file says about itself, in terms that do not depend on its format.

use std::borrow::Cow;
use std::ops::Range;

use regraft_ir::stored::block_map::BlockMap;
use regraft_ir::{
    Address, Architecture, Convention, Export, Format, Id, Import, ImportId, OperatingSystem, Span, Width,
};

use crate::FileBytes;
use crate::format::{self, FileFormat};
use crate::isa::{self, Class, Decoder, InstructionSet};
use crate::limits::Budget;
use crate::metadata::unwind::UnwindInfo;
use crate::os::{self, System};

pub struct Segment {
    pub span: Span,
    /// The bytes of the file that fill its start.
    pub file: Range<usize>,
    pub is_executable: bool,
    pub is_writable: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SymbolKind {
    Code,
    /// Code that returns the address of what the name stands for.
    Resolver,
    Data,
    Untyped,
}

pub struct Symbol {
    pub name: Box<str>,
    pub span: Span,
    pub kind: SymbolKind,
    pub is_local: bool,
}

impl Symbol {
    /// What a procedure that starts here is called.
    pub fn procedure_name(&self) -> Option<Cow<'_, str>> {
        match self.kind {
            // Such names only mark where AArch64 code and data begin.
            _ if self.name.starts_with('$') => None,
            SymbolKind::Code | SymbolKind::Untyped => Some(Cow::from(&*self.name)),
            SymbolKind::Resolver => Some(format!("{}.resolver", self.name).into()),
            SymbolKind::Data => None,
        }
    }
}

/// A word that holds an address in the image.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct StoredPointer {
    pub slot: Address,
    pub value: Address,
    /// The word of the image that states the value: the slot itself, or a relocation's addend.
    pub stated_at: Option<Address>,
}

/// Every list is sorted by address, and lists of spans do not overlap.
#[derive(Default)]
pub struct Image {
    pub bytes: FileBytes,
    pub architecture: Architecture,
    pub os: OperatingSystem,
    pub format: Format,
    pub is_position_independent: bool,
    pub is_dynamic_program: bool,
    pub entry: Option<Address>,
    pub segments: Vec<Segment>,
    /// Named parts of the segments.
    pub sections: Vec<(Box<str>, Span)>,
    /// Where procedures may be.
    pub code: Vec<Span>,
    /// Where the linker put the stubs that jump to imports.
    pub stub_areas: Vec<Span>,
    /// What a writer may want to move: ELF's notes, its interpreter's name, and the start of its dynamic section.
    pub metadata: Vec<Span>,
    /// Writable memory that the loader protects once it has relocated it.
    pub protected: Span,
    /// The relocations that yield an address in the image.
    pub relocated: Vec<StoredPointer>,
    /// The slots of imports that the component itself defines, with what they hold unless another's definition wins.
    pub own_slots: Vec<StoredPointer>,
    /// Places in executable memory that the loader writes to.
    pub text_relocations: Vec<Address>,
    /// The instructions where tracers put the breakpoints of USDT probes.
    pub probe_points: Vec<Address>,
    /// Procedures that the loader or the C library calls.
    pub called_by_loader: Vec<Address>,
    /// The first procedure that runs when it is loaded as a library, and the last that runs when it is unloaded.
    pub initializer: Option<Address>,
    pub finalizer: Option<Address>,
    /// What `DT_INIT` names.
    pub init_function: Option<Address>,
    /// The symbols that name something in executable memory.
    pub symbols: Vec<Symbol>,
    /// Sorted by slot.
    pub imports: Vec<Import>,
    pub stubs: Vec<(Address, ImportId)>,
    pub exports: Vec<Export>,
    pub unwind: UnwindInfo,
    /// The block maps of earlier rewrites, oldest first.
    pub block_maps: Vec<BlockMap>,
    /// The work that finding its code may still take.
    pub work: Budget,
}

impl Image {
    pub fn isa(&self) -> &'static InstructionSet {
        isa::of(self.architecture)
    }

    pub fn format(&self) -> &'static FileFormat {
        format::of(self.format)
    }

    pub fn system(&self) -> &'static System {
        os::of(self.os)
    }

    pub fn system_calls(&self) -> &'static regraft_ir::SystemCallConvention {
        self.os.system_calls(self.architecture)
    }

    pub fn convention(&self) -> &'static Convention {
        self.os.convention(self.architecture)
    }

    #[inline]
    pub fn segment(&self, address: Address) -> Option<&Segment> {
        Span::search(&self.segments, address, |segment| segment.span).map(|index| &self.segments[index])
    }

    /// The file's bytes from `address` to the end of their segment. Empty if there are none.
    pub fn bytes_at(&self, address: Address) -> &[u8] {
        let rest = |segment: &Segment| self.bytes[segment.file.clone()].get((address - segment.span.start) as usize..);
        self.segment(address).and_then(rest).unwrap_or_default()
    }

    pub fn read(&self, address: Address, width: Width) -> Option<u64> {
        let bytes = self.bytes_at(address);
        match bytes.first_chunk() {
            Some(&word) => Some(u64::from_le_bytes(word) & width.mask()),
            None => Some(
                bytes.get(..width.bytes() as usize)?.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte)),
            ),
        }
    }

    /// The address that a word holds once the image is loaded, if that is one of its own.
    pub fn pointer_at(&self, slot: Address) -> Option<Address> {
        self.pointer_in(slot, || self.read(slot, Width::W64))
    }

    /// Like [`pointer_at`](Self::pointer_at), or the component's own definition of the import that has this slot.
    pub fn pointer_in_slot(&self, slot: Address) -> Option<Address> {
        let own = self.own_slots.binary_search_by_key(&slot, |pointer| pointer.slot);
        own.map_or_else(|_| self.pointer_at(slot), |index| Some(self.own_slots[index].value))
    }

    /// Like [`pointer_at`](Self::pointer_at), given the word as the file has it.
    #[inline]
    pub fn pointer_in(&self, slot: Address, word: impl FnOnce() -> Option<u64>) -> Option<Address> {
        match self.relocated.binary_search_by_key(&slot, |pointer| pointer.slot) {
            Ok(index) => Some(self.relocated[index].value),
            Err(_) if self.is_position_independent => None,
            Err(_) => word().filter(|&value| value != 0).map(Address),
        }
    }

    #[inline]
    pub fn code_region(&self, address: Address) -> Option<Span> {
        Span::search(&self.code, address, |&span| span).map(|index| self.code[index])
    }

    #[inline]
    pub fn is_code(&self, address: Address) -> bool {
        self.code_region(address).is_some()
    }

    /// From the first segment to the end of the last, inclusive.
    pub fn hull(&self) -> Span {
        let ends = self.segments.first().zip(self.segments.last());
        ends.map(|(first, last)| Span::new(first.span.start, last.span.end + 1)).unwrap_or_default()
    }

    /// Whether a segment or a region of code starts or ends here.
    pub fn is_edge(&self, address: Address) -> bool {
        let mut spans = self.code.iter().chain(self.segments.iter().map(|segment| &segment.span));
        spans.any(|span| span.start == address || span.end == address)
    }

    pub fn has_metadata_in(&self, span: Span) -> bool {
        self.metadata.iter().any(|metadata| metadata.overlaps(span))
    }

    pub fn is_executable(&self, address: Address) -> bool {
        self.segment(address).is_some_and(|segment| segment.is_executable)
    }

    /// Whether the bytes keep their value while the program runs.
    pub fn is_constant(&self, address: Address) -> bool {
        self.protected.contains(address) || self.segment(address).is_some_and(|segment| !segment.is_writable)
    }

    pub fn symbols_at(&self, address: Address) -> impl Iterator<Item = &Symbol> {
        let from_here = &self.symbols[self.symbols.partition_point(|symbol| symbol.span.start < address)..];
        from_here.iter().take_while(move |symbol| symbol.span.start == address)
    }

    pub fn import_with_slot(&self, slot: Address) -> Option<ImportId> {
        let is_near = (self.imports.first()?.slot..=self.imports.last()?.slot).contains(&slot);
        is_near.then(|| self.imports.binary_search_by_key(&slot, |import| import.slot).ok())?.map(ImportId::new)
    }

    pub fn import_with_stub(&self, stub: Address) -> Option<ImportId> {
        let last = self.stubs.last().filter(|&&(last, _)| stub <= last);
        last.and(self.stubs.binary_search_by_key(&stub, |&(address, _)| address).ok()).map(|index| self.stubs[index].1)
    }

    /// The import that a call or a jump leads to, given the stub or the slot that it names.
    pub fn import_called_at(&self, address: Address) -> Option<&Import> {
        self.import_with_stub(address).or_else(|| self.import_with_slot(address)).map(|id| &self.imports[id.index()])
    }

    pub fn imports_any(&self, names: &[&str]) -> bool {
        self.imports.iter().any(|import| names.contains(&&*import.name))
    }

    /// Whether all its imports are its own indirect functions, as in a static program.
    pub fn has_no_libraries(&self) -> bool {
        self.imports.iter().all(|import| import.name.starts_with("ifunc_"))
    }

    /// Whether read-only memory holds some text.
    pub fn has_constant_text(&self, text: &str) -> bool {
        let mut segments = self.segments.iter().filter(|segment| !segment.is_writable);
        segments.any(|segment| memchr::memmem::find(&self.bytes[segment.file.clone()], text.as_bytes()).is_some())
    }

    pub fn has_class_at(&self, address: Address, class: Class) -> bool {
        self.decoder(address).decode(address).is_some_and(|decoded| decoded.class == class)
    }

    /// Where each word from `table` on leads, taken as a 32-bit offset from there. That is the usual jump table.
    pub fn offsets_from(&self, table: Address) -> impl Iterator<Item = Address> {
        self.bytes_at(table).as_chunks().0.iter().map(move |&word| table.offset(i32::from_le_bytes(word).into()))
    }

    /// A decoder for the segment that holds `address`.
    pub fn decoder(&self, address: Address) -> Box<dyn Decoder + '_> {
        let start = self.segment(address).map_or(address, |segment| segment.span.start);
        (self.isa().decoder)(start, self.bytes_at(start))
    }
}

/// Sorts by address, and puts first the name that a user would expect among aliases.
pub fn sort_symbols(symbols: &mut Vec<Symbol>) {
    fn rank(symbol: &Symbol) -> impl Ord {
        let underscores = symbol.name.bytes().take_while(|&byte| byte == b'_').count();
        // Microsoft's decorated names start with a question mark.
        (symbol.kind as u8, symbol.name.starts_with('?'), underscores, symbol.is_local, symbol.name.len(), &symbol.name)
    }
    symbols.sort_by(|a, b| a.span.start.cmp(&b.span.start).then_with(|| rank(a).cmp(&rank(b))));
    symbols.dedup_by(|a, b| a.span.start == b.span.start && a.name == b.name);
}
