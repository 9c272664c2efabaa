//! One step up a stack, by the rules in `.eh_frame` or `.debug_frame`. Only the entries that a walk needs are read.

use gimli::{BaseAddresses, EhFrameHdr, EndianSlice, EvaluationResult, Expression, LittleEndian, Location, Value};
use object::LittleEndian as LE;
use object::read::elf::ProgramHeader;
use regraft_ir::{Address, Cfa, Column, Rule, Span};

use super::{CodeFile, Registers, StackMemory, section};
use crate::metadata::eh_frame::entries::{Cie, Entry, Fde, Section};
use crate::metadata::eh_frame::fields::Fields;
use crate::metadata::eh_frame::rules::{EXPRESSION_ENCODING, Program};

/// The code that each FDE covers and the FDE's address, sorted, for a table that comes without such an index.
pub(super) type Index = Vec<(Span, Address)>;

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

/// An FDE and its CIE.
struct Description<'a> {
    code: Span,
    cie: Cie,
    instructions: [Fields<'a>; 2],
}

impl CodeFile {
    /// Unwinds a frame that runs the instruction at `address`. If there is one above it, `registers` become that one's.
    pub fn step(&self, address: Address, registers: &mut Registers, memory: &dyn StackMemory) -> Step {
        let Some(Description { code, cie, instructions }) = self.description(address) else { return Step::NoRules };
        let program = Program { architecture: self.architecture, cie: &cie, start: code.start, instructions };
        let (Ok((row, expressions)), Ok(return_column)) = (program.row_at(address), cie.return_column.try_into())
        else {
            return Step::NoRules;
        };
        if row.rule(Column(return_column)) == Some(Rule::Undefined) {
            return Step::Outermost;
        }
        let callee = *registers;
        let evaluate = |index: u32, initial| evaluate(&expressions[index as usize], initial, &callee, memory);
        let base = match row.cfa {
            Cfa::Offset(column, offset) => callee.get(column.0).map(|value| value.wrapping_add_signed(offset.into())),
            Cfa::Expression(index) => evaluate(index, None),
        };
        let Some(base) = base else { return Step::Unknown };
        let (mut caller, mut return_address) = (callee, callee.get(return_column));
        caller.set(caller.stack_column(), Some(base));
        for &(Column(column), rule) in &row.rules {
            let value = match rule {
                Rule::Same => continue,
                Rule::Undefined => None,
                Rule::SavedAt(offset) => memory.word(base.wrapping_add_signed(offset.into())),
                Rule::Value(offset) => Some(base.wrapping_add_signed(offset.into())),
                Rule::In(other) => callee.get(other.0),
                Rule::SavedAtExpression(index) => evaluate(index, Some(base)).and_then(|at| memory.word(at)),
                Rule::ValueExpression(index) => evaluate(index, Some(base)),
            };
            caller.set(column, value);
            if column == return_column {
                return_address = value;
            }
        }
        match return_address.map(|address| caller.without_signature(address)) {
            None => Step::Unknown,
            Some(0) if !cie.is_signal_frame => Step::Outermost,
            Some(address) => {
                caller.program_counter = address;
                *registers = caller;
                if cie.is_signal_frame { Step::Interrupted } else { Step::Caller }
            }
        }
    }

    /// Where the procedure around an address starts, as far as unwind rules tell.
    pub fn procedure_start(&self, address: Address) -> Option<Address> {
        Some(self.description(address)?.code.start)
    }

    fn description(&self, address: Address) -> Option<Description<'_>> {
        self.in_eh_frame(address).or_else(|| {
            let (_, bytes) = self.files().find_map(|file| section(file, ".debug_frame"))?;
            let bytes_at = |offset: Address| bytes.get(offset.0 as usize..).unwrap_or_default();
            let table = Table { section: Section::DebugFrame, bytes_at: &bytes_at };
            table.search(self.indexes[1].get_or_init(|| table.index(Fields::new(Address(0), bytes))), address)
        })
    }

    fn in_eh_frame(&self, address: Address) -> Option<Description<'_>> {
        let table = Table { section: Section::EhFrame, bytes_at: &|address| self.bytes_at(address) };
        if let Some(segment) = self.segment(object::elf::PT_GNU_EH_FRAME) {
            let place = Address(segment.p_vaddr(LE));
            let bases = BaseAddresses::default().set_eh_frame_hdr(place.0);
            let header = EhFrameHdr::new(self.bytes_at(place), LittleEndian).parse(&bases, 8).ok()?;
            if let Some(index) = header.table() {
                // A rewritten file's entries lie in two tables, so the entry is parsed where the index points.
                let found = Address(index.lookup(address.0, &bases).ok()?.direct().ok()?);
                return table.description(found).filter(|it| it.code.contains(address));
            }
        }
        let (start, bytes) = section(&self.bytes, ".eh_frame")?;
        table.search(self.indexes[0].get_or_init(|| table.index(Fields::new(start, bytes))), address)
    }
}

struct Table<'a, 'f> {
    section: Section,
    bytes_at: &'f dyn Fn(Address) -> &'a [u8],
}

impl<'a> Table<'a, '_> {
    fn description(&self, fde: Address) -> Option<Description<'a>> {
        let entry = |address| self.section.next_entry(&mut Fields::new(address, (self.bytes_at)(address)));
        let Entry::Fde { cie: address, fields } = entry(fde)? else { return None };
        let Entry::Cie(cie) = entry(address)? else { return None };
        let cie = Cie::parse(self.section, address, cie, &mut |fields, encoding| fields.pointer(encoding))?;
        let Fde { code, instructions, .. } = cie.parse_fde(fields, &mut |fields, encoding| fields.pointer(encoding))?;
        let instructions = [cie.instructions, instructions].map(|it| Fields::within(it, (self.bytes_at)(it.start)));
        Some(Description { code, cie, instructions })
    }

    fn index(&self, mut entries: Fields<'_>) -> Index {
        let mut index = Index::new();
        while let (address, Some(_)) = (entries.address(), self.section.next_entry(&mut entries)) {
            index.extend(self.description(address).filter(|it| !it.code.is_empty()).map(|it| (it.code, address)));
        }
        index.sort_unstable();
        index
    }

    fn search(&self, index: &Index, address: Address) -> Option<Description<'a>> {
        self.description(index[Span::search(index, address, |entry| entry.0)?].1)
    }
}

fn evaluate(expression: &[u8], initial: Option<u64>, registers: &Registers, memory: &dyn StackMemory) -> Option<u64> {
    let mut evaluation = Expression(EndianSlice::new(expression, LittleEndian)).evaluation(EXPRESSION_ENCODING);
    evaluation.set_max_iterations(MOST_OPERATIONS);
    initial.inspect(|&value| evaluation.set_initial_value(value));
    let mut state = evaluation.evaluate();
    loop {
        state = match state.ok()? {
            EvaluationResult::Complete => break,
            EvaluationResult::RequiresMemory { address, size, .. } => {
                let mut bytes = [0; 8];
                memory.read(address, bytes.get_mut(..size.into())?).then_some(())?;
                evaluation.resume_with_memory(Value::Generic(u64::from_le_bytes(bytes)))
            }
            EvaluationResult::RequiresRegister { register, .. } => {
                evaluation.resume_with_register(Value::Generic(registers.get(register.0)?))
            }
            _ => return None,
        };
    }
    match evaluation.as_result().first()?.location {
        Location::Address { address } => Some(address),
        _ => None,
    }
}
