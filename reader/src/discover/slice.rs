//! Working out, backwards, how the destination of an indirect jump is computed.

use regraft_ir::{
    Address, Base, BinaryOperator, Extension, Index, Memory, Operand, Operation, Register, RegisterSet, Shift, Width,
};
use smallvec::{SmallVec, smallvec};

use super::backtrack::{Backtrack, Node, Seen};
use super::reached::Reached;
use crate::image::Image;
use crate::isa::{Class, Decoded, Decoder};

const DEEPEST: u32 = 10;
/// Paths through calls that only seem to return bring many values that never reach the jump.
const MOST_VALUES: usize = 24;
/// For all jumps of a procedure together, so that time stays linear in its size.
const STEPS_PER_INSTRUCTION: usize = 400;

/// The unknown value that a register has just before an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Opaque {
    pub register: Register,
    pub extension: Extension,
    pub at: Address,
}

/// `base + (extension(table[index]) << shift)`. An address that is `None` is unknown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TableEntry {
    pub load: Address,
    pub table: Option<u64>,
    pub index: Opaque,
    pub extension: Extension,
    pub shift: u8,
    pub base: Option<u64>,
    /// The load's base register, if its value is known.
    pub anchor: Option<(Register, Address)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value {
    Constant(u64),
    /// `base + (index << shift)`.
    Indexed {
        base: Option<u64>,
        index: Opaque,
        shift: u8,
    },
    Entry(TableEntry),
    /// Some other function of an address of code.
    NearCode,
    Unknown,
}

/// One for each way in which a value can come about.
pub type Values = SmallVec<[Value; 2]>;

pub struct Slicer<'a> {
    pub image: &'a Image,
    pub reached: &'a Reached,
    pub decoder: &'a mut dyn Decoder,
    /// Set when a value was followed through memory or a vector register, where something unseen may change it.
    pub has_guessed: bool,
    /// Set when a value was followed out of the block that uses it.
    pub has_left_block: bool,
    /// Set when a constant was read from the image, as a table's entry is if its index is known.
    pub has_read_entry: bool,
    /// How many more instructions may be walked back over.
    pub steps: usize,
    backtrack: Backtrack,
}

fn unknown() -> Values {
    smallvec![Value::Unknown]
}

fn add_to(values: &mut Values, value: Value) {
    let value = if values.len() < MOST_VALUES { value } else { Value::Unknown };
    if !values.contains(&value) {
        values.push(value);
    }
}

fn add_all(values: &mut Values, more: Values) {
    more.into_iter().for_each(|value| add_to(values, value));
}

impl<'a> Slicer<'a> {
    pub fn new(image: &'a Image, reached: &'a Reached, decoder: &'a mut dyn Decoder) -> Self {
        let (steps, backtrack) = (STEPS_PER_INSTRUCTION * reached.instruction_count, Backtrack::default());
        let (has_guessed, has_left_block, has_read_entry) = (false, false, false);
        Self { image, reached, decoder, has_guessed, has_left_block, has_read_entry, steps, backtrack }
    }

    /// The values that an operand can have just before the instruction at `at`.
    pub fn operand(&mut self, operand: Operand, width: Width, at: Address, depth: u32) -> Values {
        match operand {
            _ if depth > DEEPEST => unknown(),
            Operand::Immediate(value) => smallvec![Value::Constant(value as u64 & width.mask())],
            Operand::Register(_) => self.defined(operand, at, depth),
            Operand::Memory(memory) => self.load(memory, Extension::zero(width), at, depth),
            Operand::Extended(index) => self.scaled_term(index, at, depth),
            Operand::Shifted(register, Shift::Left, shift) => {
                self.scaled_term(Index { register, extension: Extension::NONE, shift }, at, depth)
            }
            Operand::Shifted(..) => unknown(),
        }
    }

    /// The values of a register or a stack slot, from each definition that reaches `at`.
    fn defined(&mut self, place: Operand, at: Address, depth: u32) -> Values {
        let preserved = RegisterSet::of(self.image.convention().preserved);
        let start = self.backtrack.node_at(at, self.reached, self.decoder);
        let (mut values, mut seen, mut pending) = (Values::new(), Seen::default(), vec![start]);
        while let Some(after) = pending.pop() {
            let Node { is_target, is_root, .. } = self.backtrack.nodes[after as usize];
            self.has_left_block |= is_target;
            if is_root {
                add_to(&mut values, Value::Unknown);
            }
            for edge in self.backtrack.predecessors(after, self.reached, self.decoder) {
                let node = self.backtrack.edges[edge];
                if !seen.insert(node) {
                    continue;
                }
                let Node { address: before, instruction, .. } = self.backtrack.nodes[node as usize];
                let Some(((decoded, effects), steps)) = instruction.zip(self.steps.checked_sub(1)) else {
                    self.has_guessed = true;
                    add_to(&mut values, Value::Unknown);
                    return values;
                };
                self.steps = steps;
                self.has_left_block |= decoded.flow.ends_block();
                match place {
                    // A table's offset from the image base is of use with no other base, so one path is proof enough.
                    Operand::Register(register) if effects.writes.contains(register) && self.takes_base(&decoded) => {
                        return smallvec![Value::Constant(0)];
                    }
                    Operand::Register(register) if effects.writes.contains(register) => {
                        add_all(&mut values, self.result(before, register, depth + 1));
                        continue;
                    }
                    // A compiler that knows the callee may keep the value there, so the search goes on.
                    Operand::Register(register) if decoded.flow.is_call() && !preserved.contains(register) => {
                        add_to(&mut values, Value::Unknown);
                        if self.image.convention().results.contains(&register) {
                            continue;
                        }
                    }
                    Operand::Memory(_) if effects.writes_memory => {
                        if let Operation::Move { width, to, from } = self.decoder.operation(before)
                            && to == place
                        {
                            add_all(&mut values, self.operand(from, width, before, depth + 1));
                            continue;
                        }
                    }
                    _ => {}
                }
                pending.push(node);
            }
        }
        if values.is_empty() { unknown() } else { values }
    }

    fn takes_base(&self, decoded: &Decoded) -> bool {
        decoded.class == Class::TakesAddress
            && decoded.reference == Some(Address(0))
            && self.image.format().counts_from_base
    }

    /// The values that the instruction at `at` leaves in a register.
    fn result(&mut self, at: Address, register: Register, depth: u32) -> Values {
        let is_result = |to: Operand| to == register.into();
        match self.decoder.operation(at) {
            Operation::Move { width: Width::W64, to, from } if is_result(to) => {
                self.operand(from, Width::W64, at, depth)
            }
            Operation::Move { width: Width::W32, to, from } if is_result(to) => {
                self.extended(from, Extension::zero(Width::W32), at, depth)
            }
            Operation::Extend { width, to, from, extension }
                if to == register && (width == Width::W64 || !extension.signed) =>
            {
                self.extended(from, extension, at, depth)
            }
            Operation::AddressOf { width: Width::W64, to, of } if to == register => self.address(of, at, depth, true),
            Operation::Binary { operator: BinaryOperator::Add, width: Width::W64, to, left, right, .. }
                if is_result(to) =>
            {
                let (lefts, rights) = (self.term(left, at, depth), self.term(right, at, depth));
                self.sums(&lefts, &rights)
            }
            Operation::Binary {
                operator: BinaryOperator::Shift(Shift::Left),
                left: Operand::Register(register),
                right: Operand::Immediate(shift @ 0..8),
                ..
            } => self.scaled(Index { register, extension: Extension::NONE, shift: shift as u8 }, at, depth),
            Operation::Binary { left, right, .. } => {
                let mut operands = [left, right].into_iter().filter(|operand| matches!(operand, Operand::Register(_)));
                let is_near_code = operands.any(|operand| {
                    self.operand(operand, Width::W64, at, depth + DEEPEST / 3)
                        .iter()
                        .any(|&value| self.is_near_code(value))
                });
                smallvec![if is_near_code { Value::NearCode } else { Value::Unknown }]
            }
            Operation::Select { width: Width::W64, then, otherwise, .. } => {
                let mut values = self.operand(then, Width::W64, at, depth);
                add_all(&mut values, self.operand(otherwise, Width::W64, at, depth));
                values
            }
            Operation::Native if let Some(source) = self.source_of_vector_copy(at) => {
                self.has_guessed = true;
                self.operand(source.into(), Width::W64, at, depth)
            }
            _ => unknown(),
        }
    }

    /// Short of registers, compilers park a table's address in a vector register.
    fn source_of_vector_copy(&mut self, at: Address) -> Option<Register> {
        let (_, effects) = self.decoder.decode_with_effects(at)?;
        let only = |set: RegisterSet| set.iter().next().filter(|&first| set == first.into());
        let (source, result) = (only(effects.reads)?, only(effects.writes)?);
        let crosses = RegisterSet::VECTORS.contains(source) != RegisterSet::VECTORS.contains(result);
        (crosses && !effects.reads_memory).then_some(source)
    }

    fn extended(&mut self, from: Operand, extension: Extension, at: Address, depth: u32) -> Values {
        if let Operand::Memory(memory) = from {
            return self.load(memory, extension, at, depth);
        }
        let extend = |value| match value {
            Value::Constant(constant) => Value::Constant(extension.apply(constant)),
            Value::Entry(entry)
                if entry.base == Some(0) && entry.shift == 0 && entry.extension.from <= extension.from =>
            {
                let is_widened = entry.extension.from < extension.from;
                match (is_widened, entry.extension.signed && !extension.signed) {
                    (false, _) => Value::Entry(TableEntry { extension, ..entry }),
                    (true, false) => value,
                    (true, true) => Value::Unknown,
                }
            }
            Value::Indexed { base: Some(0), .. } => value,
            _ => Value::Unknown,
        };
        self.operand(from, Width::W64, at, depth).into_iter().map(extend).collect()
    }

    /// The table entries among a register's values, scaled. If it may be anything else, the last value is an index.
    fn scaled_term(&mut self, index: Index, at: Address, depth: u32) -> Values {
        let Index { register, extension, shift } = index;
        let values = self.extended(register.into(), extension, at, depth);
        let shifted = |value: &Value| match *value {
            Value::Entry(entry) if entry.base == Some(0) && entry.extension.from < Width::W64 => {
                Some(Value::Entry(TableEntry { shift: entry.shift + shift, ..entry }))
            }
            _ => None,
        };
        let mut scaled: Values = values.iter().filter_map(shifted).collect();
        if scaled.len() < values.len() {
            scaled.push(Value::Indexed { base: Some(0), index: Opaque { register, extension, at }, shift });
        }
        scaled
    }

    /// What a shift on its own gives is taken for an index, unless it is an entry on every path.
    fn scaled(&mut self, index: Index, at: Address, depth: u32) -> Values {
        let values = self.scaled_term(index, at, depth);
        if let [.., index @ Value::Indexed { .. }] = values[..] { smallvec![index] } else { values }
    }

    /// An operand of a sum. An unknown register may be an index.
    fn term(&mut self, operand: Operand, at: Address, depth: u32) -> Values {
        let mut values = self.operand(operand, Width::W64, at, depth);
        if let (Operand::Register(register), [Value::Unknown]) = (operand, &values[..]) {
            values[0] =
                Value::Indexed { base: Some(0), index: Opaque { register, extension: Extension::NONE, at }, shift: 0 };
        }
        values
    }

    pub fn is_near_code(&self, value: Value) -> bool {
        match value {
            Value::Constant(address) | Value::Indexed { base: Some(address), .. } => {
                self.image.is_code(Address(address))
            }
            Value::NearCode => true,
            Value::Indexed { .. } | Value::Entry(_) | Value::Unknown => false,
        }
    }

    fn sums(&mut self, lefts: &Values, rights: &Values) -> Values {
        // If a register holds a table on some paths only, an entry is still added to the table that it came from.
        let is_mismatch = |entry: Value, base: Value, bases: &Values| match entry {
            Value::Entry(TableEntry { table: Some(table), base: Some(0), .. }) => {
                base != Value::Constant(table) && bases.contains(&Value::Constant(table))
            }
            Value::Entry(TableEntry { table: None, .. }) => bases.contains(&Value::Unknown) && base != Value::Unknown,
            _ => false,
        };
        let mut values = Values::new();
        for (&left, &right) in lefts.iter().flat_map(|left| rights.iter().map(move |right| (left, right))) {
            if is_mismatch(left, right, rights) || is_mismatch(right, left, lefts) {
                self.has_guessed = true;
                continue;
            }
            let sum = self.sum(left, right).or(self.sum(right, left)).unwrap_or(Value::Unknown);
            let is_lost = matches!(sum, Value::Unknown | Value::Indexed { base: None, .. });
            let is_near_code = is_lost && (self.is_near_code(left) || self.is_near_code(right));
            add_to(&mut values, if is_near_code { Value::NearCode } else { sum });
        }
        values
    }

    fn sum(&self, left: Value, right: Value) -> Option<Value> {
        let plus = |base: Option<u64>, constant| base.map(|base: u64| base.wrapping_add(constant));
        Some(match (left, right) {
            (Value::Constant(a), Value::Constant(b)) => Value::Constant(a.wrapping_add(b)),
            // A small number added to an index makes another index, not a table.
            (Value::Indexed { base: Some(0), shift: 0, .. }, Value::Constant(constant @ 1..))
                if self.image.segment(Address(constant)).is_none() =>
            {
                Value::Unknown
            }
            (Value::Indexed { base, index, shift }, Value::Constant(constant)) => {
                Value::Indexed { base: plus(base, constant), index, shift }
            }
            (Value::Entry(entry), Value::Constant(constant)) => {
                Value::Entry(TableEntry { base: plus(entry.base, constant), ..entry })
            }
            (Value::Entry(entry), Value::Unknown | Value::Indexed { .. }) => {
                Value::Entry(TableEntry { base: None, ..entry })
            }
            (Value::Indexed { index, shift: shift @ 1.., .. }, Value::Unknown | Value::Indexed { shift: 0, .. }) => {
                Value::Indexed { base: None, index, shift }
            }
            _ => return None,
        })
    }

    /// `may_scale_entry` says that the result is a value rather than a place to load from, so that a scaled register
    /// may be a table's entry and not just an index.
    fn address(&mut self, mut memory: Memory, at: Address, depth: u32, may_scale_entry: bool) -> Values {
        // The short way to double a register is to add it to itself.
        if let Some(index) = &mut memory.index
            && index.shift == 0
            && memory.base == Base::Register(index.register)
        {
            (memory.base, index.shift) = (Base::None, 1);
        }
        let base = match memory.base {
            Base::None => smallvec![Value::Constant(0)],
            Base::Register(register) => self.term(register.into(), at, depth),
            Base::Target => match self.decoder.decode(at).and_then(|decoded| decoded.reference) {
                Some(reference) => smallvec![Value::Constant(reference.0)],
                None => unknown(),
            },
            Base::Thread => unknown(),
        };
        let index = match memory.index {
            None => smallvec![Value::Constant(0)],
            Some(Index { register, extension: Extension::NONE, shift: 0 }) => self.term(register.into(), at, depth),
            Some(index) if may_scale_entry => self.scaled(index, at, depth),
            Some(Index { register, extension, shift }) => {
                smallvec![Value::Indexed { base: Some(0), index: Opaque { register, extension, at }, shift }]
            }
        };
        // An entry that is used as an address is a pointer to something unknown.
        let forget = |values: Values| -> Values {
            let is_pointer = |value: &Value| !may_scale_entry && matches!(value, Value::Entry(_));
            values.into_iter().map(|value| if is_pointer(&value) { Value::Unknown } else { value }).collect()
        };
        let registers = self.sums(&forget(base), &forget(index));
        self.sums(&registers, &smallvec![Value::Constant(memory.displacement as u64)])
    }

    fn load(&mut self, memory: Memory, extension: Extension, at: Address, depth: u32) -> Values {
        if let (Base::Register(base), None, Width::W64) = (memory.base, memory.index, extension.from)
            && self.is_frame_register(base, memory.displacement)
        {
            self.has_guessed = true;
            return self.defined(memory.into(), at, depth + 1);
        }
        let mut addresses = self.address(memory, at, depth + 1, false);
        if extension.from == Width::W8
            && !addresses.iter().any(|it| matches!(it, Value::Indexed { base: Some(1..), .. }))
        {
            addresses.extend(self.places_in_byte_tables(memory, at, depth + 1));
        }
        let anchor = match memory.base {
            Base::Register(register) if extension.from == Width::W64 && self.image.is_position_independent => {
                match self.defined(register.into(), at, depth + 1)[..] {
                    [Value::Constant(value)] => Some((register, Address(value))),
                    _ => None,
                }
            }
            _ => None,
        };
        let mut values = Values::new();
        for address in addresses {
            let value = match address {
                Value::Indexed { base: table, index, shift }
                    if 1 << shift == extension.from.bytes() && table != Some(0) =>
                {
                    Value::Entry(TableEntry { load: at, table, index, extension, shift: 0, base: Some(0), anchor })
                }
                // The large code model keeps the addresses of tables in a pool.
                Value::Constant(slot) if extension.from == Width::W64 && self.image.is_code(Address(slot)) => {
                    self.image.pointer_at(Address(slot)).map_or(Value::Unknown, |to| Value::Constant(to.0))
                }
                Value::Constant(slot) => self.fixed_entry(Address(slot), extension).unwrap_or(Value::Unknown),
                _ => Value::Unknown,
            };
            add_to(&mut values, value);
        }
        values
    }

    /// What a load from a known address gives, unless that is a pointer to a procedure or to data.
    fn fixed_entry(&mut self, slot: Address, extension: Extension) -> Option<Value> {
        let image = self.image;
        let value = match extension.from {
            _ if !image.is_constant(slot) => return None,
            Width::W64 => {
                let label = image.pointer_at(slot)?;
                let around = image.unwind.covering(label).map_or(self.reached.limit, |record| record.code);
                (around.contains(label) && label != around.start).then_some(label.0)?
            }
            width => extension.apply(image.read(slot, width)?),
        };
        self.has_read_entry = true;
        Some(Value::Constant(value))
    }

    /// What is added to the address of a table of bytes is an index, whatever else is known about it.
    fn places_in_byte_tables(&mut self, memory: Memory, at: Address, depth: u32) -> Values {
        let (Base::Register(base), Some(Index { register, extension, shift: 0 }), 0) =
            (memory.base, memory.index, memory.displacement)
        else {
            return Values::new();
        };
        let (image, index) = (self.image, Opaque { register, extension, at });
        let place = |value| match value {
            Value::Constant(table @ 1..) if image.is_constant(Address(table)) => {
                Some(Value::Indexed { base: Some(table), index, shift: 0 })
            }
            _ => None,
        };
        self.operand(base.into(), Width::W64, at, depth).into_iter().filter_map(place).collect()
    }

    /// The stack pointer, or the frame pointer. Variables are below that, unless GCC has saved a link register there.
    fn is_frame_register(&self, register: Register, displacement: i64) -> bool {
        let convention = self.image.convention();
        let may_be_variable = displacement < 0 || convention.link.is_some();
        register == convention.stack_pointer || (register == convention.frame_pointer && may_be_variable)
    }
}
