//! One step up a stack, by the rules in `.eh_frame` or `.debug_frame`.

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, DebugFrame, EhFrame, EhFrameHdr, Encoding, EndianSlice, EvaluationResult,
    FrameDescriptionEntry, LittleEndian, Location, RegisterRule, UnwindContext, UnwindExpression, UnwindSection, Value,
    Vendor,
};
use object::LittleEndian as LE;
use object::read::elf::ProgramHeader;
use regraft_ir::{Address, Architecture, Span};

use super::{CodeFile, Registers, StackMemory, section};

type Bytes<'a> = EndianSlice<'a, LittleEndian>;
type Entry<'a> = FrameDescriptionEntry<Bytes<'a>>;

/// The code that each entry covers and its offset, by address, for a table that comes without such an index.
pub(super) type Index = Vec<(Span, usize)>;

const MOST_OPERATIONS: u32 = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Caller,
    /// The frame above made no call: a signal came.
    Interrupted,
    /// The frame is the thread's first.
    Outermost,
    /// The rules need a register or memory that is not known.
    Unknown,
    NoRules,
}

impl CodeFile {
    /// Unwinds a frame that runs the instruction at `address`. If there is one above it, `registers` become that one's.
    pub fn step(&self, address: Address, registers: &mut Registers, memory: &dyn StackMemory) -> Step {
        let frame = Frame { address, registers, memory };
        if let Some((table, bases, entry)) = self.eh_entry(address) {
            frame.step(&table, &bases, &entry)
        } else if let Some((table, entry)) = self.debug_entry(address) {
            frame.step(&table, &BaseAddresses::default(), &entry)
        } else {
            Step::NoRules
        }
    }

    /// Where the procedure around an address starts, as far as unwind rules tell.
    pub fn procedure_start(&self, address: Address) -> Option<Address> {
        let entry = self.eh_entry(address).map(|(.., entry)| entry).or_else(|| Some(self.debug_entry(address)?.1))?;
        Some(Address(entry.initial_address()))
    }

    fn vendor(&self) -> Vendor {
        if self.architecture == Architecture::Aarch64 { Vendor::AArch64 } else { Vendor::Default }
    }

    fn eh_entry(&self, address: Address) -> Option<(EhFrame<Bytes<'_>>, BaseAddresses, Entry<'_>)> {
        let open = |start: Address, bytes| {
            let mut table = EhFrame::new(bytes, LittleEndian);
            table.set_vendor(self.vendor());
            (table, BaseAddresses::default().set_eh_frame(start.0))
        };
        if let Some(segment) = self.segment(object::elf::PT_GNU_EH_FRAME) {
            let place = Address(segment.p_vaddr(LE));
            let own_bases = BaseAddresses::default().set_eh_frame_hdr(place.0);
            let header = EhFrameHdr::new(self.bytes_at(place), LittleEndian).parse(&own_bases, 8).ok()?;
            if let Some(index) = header.table() {
                // A rewritten file's entries lie in two tables, so the entry is parsed where the index points.
                let found = Address(index.lookup(address.0, &own_bases).ok()?.direct().ok()?);
                let segment = self.loaded().find(|it| found.0.wrapping_sub(it.p_vaddr(LE)) < it.p_filesz(LE))?;
                let start = Address(segment.p_vaddr(LE));
                let (table, bases) = open(start, self.bytes_at(start));
                let entry = entry_at(&table, &bases, (found - start) as usize)?;
                return entry.contains(address.0).then_some((table, bases, entry));
            }
        }
        let (start, bytes) = section(&self.bytes, ".eh_frame")?;
        let (table, bases) = open(start, bytes);
        let entry = search(self.indexes[0].get_or_init(|| index(&table, &bases)), &table, &bases, address)?;
        Some((table, bases, entry))
    }

    fn debug_entry(&self, address: Address) -> Option<(DebugFrame<Bytes<'_>>, Entry<'_>)> {
        let (_, bytes) = self.files().find_map(|file| section(file, ".debug_frame"))?;
        let (mut table, bases) = (DebugFrame::new(bytes, LittleEndian), BaseAddresses::default());
        table.set_vendor(self.vendor());
        let entry = search(self.indexes[1].get_or_init(|| index(&table, &bases)), &table, &bases, address)?;
        Some((table, entry))
    }
}

fn index<'a, T: UnwindSection<Bytes<'a>>>(table: &T, bases: &BaseAddresses) -> Index {
    let (mut entries, mut index) = (table.entries(bases), Index::new());
    while let Ok(Some(entry)) = entries.next() {
        if let CieOrFde::Fde(partial) = entry
            && let Ok(entry) = partial.parse(T::cie_from_offset)
        {
            index.push((Span::sized(Address(entry.initial_address()), entry.len()), entry.offset()));
        }
    }
    index.sort_unstable();
    index
}

fn search<'a>(
    index: &Index,
    table: &impl UnwindSection<Bytes<'a>>,
    bases: &BaseAddresses,
    address: Address,
) -> Option<Entry<'a>> {
    entry_at(table, bases, index[Span::search(index, address, |entry| entry.0)?].1)
}

fn entry_at<'a, T: UnwindSection<Bytes<'a>>>(table: &T, bases: &BaseAddresses, offset: usize) -> Option<Entry<'a>> {
    table.fde_from_offset(bases, offset.into(), T::cie_from_offset).ok()
}

struct Frame<'a> {
    address: Address,
    registers: &'a mut Registers,
    memory: &'a dyn StackMemory,
}

impl Frame<'_> {
    fn step<'a>(self, table: &impl UnwindSection<Bytes<'a>>, bases: &BaseAddresses, entry: &Entry<'a>) -> Step {
        let mut context = UnwindContext::new();
        let Ok(row) = entry.unwind_info_for_address(table, bases, &mut context, self.address.0) else {
            return Step::NoRules;
        };
        let return_column = entry.cie().return_address_register();
        if row.register(return_column) == Some(RegisterRule::Undefined) {
            return Step::Outermost;
        }
        let evaluate = |expression, initial| self.evaluate(table, entry.cie().encoding(), expression, initial);
        let base = match *row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => {
                self.registers.get(register.0).map(|value| value.wrapping_add_signed(offset))
            }
            CfaRule::Expression(expression) => evaluate(expression, None),
        };
        let Some(base) = base else { return Step::Unknown };

        let mut caller = *self.registers;
        caller.set(caller.stack_column(), Some(base));
        let mut return_address = self.registers.get(return_column.0);
        for &(column, ref rule) in row.registers() {
            let value = match *rule {
                RegisterRule::SameValue => continue,
                RegisterRule::Offset(offset) => self.memory.word(base.wrapping_add_signed(offset)),
                RegisterRule::ValOffset(offset) => Some(base.wrapping_add_signed(offset)),
                RegisterRule::Register(other) => self.registers.get(other.0),
                RegisterRule::Expression(place) => evaluate(place, Some(base)).and_then(|at| self.memory.word(at)),
                RegisterRule::ValExpression(value) => evaluate(value, Some(base)),
                _ => None,
            };
            caller.set(column.0, value);
            if column == return_column {
                return_address = value;
            }
        }
        match return_address.map(|address| caller.plain(address)) {
            None => Step::Unknown,
            Some(0) if !entry.is_signal_trampoline() => Step::Outermost,
            Some(address) => {
                caller.program_counter = address;
                *self.registers = caller;
                if entry.is_signal_trampoline() { Step::Interrupted } else { Step::Caller }
            }
        }
    }

    fn evaluate<'a>(
        &self,
        table: &impl UnwindSection<Bytes<'a>>,
        encoding: Encoding,
        expression: UnwindExpression<usize>,
        initial: Option<u64>,
    ) -> Option<u64> {
        let mut evaluation = expression.get(table).ok()?.evaluation(encoding);
        evaluation.set_max_iterations(MOST_OPERATIONS);
        initial.inspect(|&value| evaluation.set_initial_value(value));
        let mut state = evaluation.evaluate();
        loop {
            state = match state.ok()? {
                EvaluationResult::Complete => break,
                EvaluationResult::RequiresMemory { address, size, .. } => {
                    let mut bytes = [0; 8];
                    self.memory.read(address, bytes.get_mut(..size.into())?).then_some(())?;
                    evaluation.resume_with_memory(Value::Generic(u64::from_le_bytes(bytes)))
                }
                EvaluationResult::RequiresRegister { register, .. } => {
                    evaluation.resume_with_register(Value::Generic(self.registers.get(register.0)?))
                }
                _ => return None,
            };
        }
        match evaluation.as_result().first()?.location {
            Location::Address { address } => Some(address),
            _ => None,
        }
    }
}
