//! What code does with an address of code soon after it gets one. Code that is read must not be changed.
//!
//! This looks a short way ahead, through copies, stack slots and direct calls. It can miss a use.

use std::ops::Range;

use regraft_ir::{
    Address, Base, BinaryOperator, Effects, Flow, Id, Memory, Operand, Operation, Register, RegisterSet, Span, Width,
};
use smallvec::SmallVec;

use super::outline::{AddressUses, Comparison};
use crate::decode::{Class, Decoded, Decoder};
use crate::image::Image;

const MOST_STEPS: usize = 64;
const MOST_STEPS_FOR_ARGUMENT: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Pointer,
    /// A pointer that a procedure was given, and so may keep across calls.
    Argument,
    /// Only the page of a pointer so far.
    Page,
    /// An integer that may not be an address at all.
    Constant,
}

#[derive(Clone, Copy)]
struct Held {
    address: Address,
    /// What it was before any constant was added.
    first: Address,
    kind: Kind,
    /// The instruction that stated it.
    stated_at: Address,
}

impl Held {
    fn new(address: Address, kind: Kind) -> Self {
        Self { address, first: address, kind, stated_at: Address(0) }
    }
}

/// The registers and stack slots that hold an address, perhaps with something unknown added.
type Holders = SmallVec<[(Operand, Held); 4]>;

/// Notes an instruction's mention of an address in executable memory.
pub fn note(
    image: &Image,
    decoder: &mut dyn Decoder,
    at: Address,
    decoded: &Decoded,
    address: Address,
    uses: &mut AddressUses,
) {
    match decoded.class {
        Class::TakesAddress | Class::TakesPage => {}
        _ if decoded.reference == Some(address) => return uses.read.push(address),
        _ => uses.constants.push(address),
    }
    Follower { image, decoder, uses }.follow(at, Holders::new());
}

/// Notes an instruction that may load an address of code from the table of offsets, or start to.
#[inline]
pub fn note_slot(image: &Image, decoder: &mut dyn Decoder, at: Address, decoded: &Decoded, uses: &mut AddressUses) {
    let may_load = |slot| match decoded.class {
        Class::TakesPage => image.protected.overlaps(Span::sized(slot, 4096)),
        _ => decoded.class == Class::Ordinary && decoded.flow == Flow::Next && code_pointer_in(image, slot).is_some(),
    };
    if decoded.reference.is_some_and(may_load) {
        Follower { image, decoder, uses }.follow(at, Holders::new());
    }
}

/// The address of code, or of its end, that the loader stores in a slot for good.
fn code_pointer_in(image: &Image, slot: Address) -> Option<Address> {
    let pointer = image.protected.contains(slot).then(|| image.pointer_in_slot(slot))??;
    (image.is_code(pointer) || image.is_code(pointer.offset(-1))).then_some(pointer)
}

/// Follows the address in a register from the instruction at `at` on.
pub fn follow(
    image: &Image,
    decoder: &mut dyn Decoder,
    at: Address,
    (register, address): (Register, Address),
    uses: &mut AddressUses,
) {
    Follower { image, decoder, uses }
        .follow(at, Holders::from_elem((register.into(), Held::new(address, Kind::Pointer)), 1));
}

/// The addresses that a procedure soon accesses through an argument, if that is `address`.
pub fn read_through_argument(
    image: &Image,
    decoder: &mut dyn Decoder,
    entry: Address,
    (register, address): (Register, Address),
) -> Vec<Address> {
    let mut uses = AddressUses::default();
    let holders = Holders::from_elem((register.into(), Held::new(address, Kind::Argument)), 1);
    Follower { image, decoder, uses: &mut uses }.follow_for(MOST_STEPS_FOR_ARGUMENT, entry, holders);
    uses.read
}

struct Follower<'a> {
    image: &'a Image,
    decoder: &'a mut dyn Decoder,
    uses: &'a mut AddressUses,
}

fn held_in(holders: &Holders, operand: Operand) -> Option<Held> {
    holders.iter().find(|(holder, _)| *holder == operand).map(|&(_, held)| held)
}

fn held_among(holders: &Holders, registers: RegisterSet) -> impl Iterator<Item = Held> {
    let is_among =
        move |holder: &Operand| matches!(holder, Operand::Register(register) if registers.contains(*register));
    holders.iter().filter(move |(holder, _)| is_among(holder)).map(|&(_, held)| held)
}

/// Which arguments the C library's commonest readers read or write through.
fn arguments_read_by(import: &str) -> Range<usize> {
    match import {
        "strlen" | "strnlen" | "strchr" | "strrchr" | "memchr" | "puts" | "fputs" | "fwrite" => 0..1,
        "memcmp" | "bcmp" | "strcmp" | "strncmp" | "memcpy" | "__memcpy_chk" | "memmove" | "mempcpy" => 0..2,
        "strcpy" | "strncpy" | "write" => 1..2,
        _ => 0..0,
    }
}

impl Follower<'_> {
    fn follow(&mut self, start: Address, holders: Holders) {
        self.follow_for(MOST_STEPS, start, holders);
    }

    fn follow_for(&mut self, steps: usize, start: Address, holders: Holders) {
        let convention = self.image.convention();
        let mut paths = std::collections::VecDeque::from([(start, holders)]);
        for _ in 0..steps {
            let Some((at, mut holders)) = paths.pop_front() else { return };
            let Some((decoded, effects)) = self.decoder.decode_with_effects(at) else { continue };
            self.step(at, &decoded, &effects, &mut holders);
            if holders.is_empty() {
                continue;
            }
            let next = at + decoded.length.into();
            let arguments = RegisterSet::of(convention.arguments);
            if decoded.flow.is_call() || matches!(decoded.flow, Flow::Jump | Flow::IndirectJump) {
                let import = decoded
                    .reference
                    .and_then(|to| self.image.import_with_stub(to).or(self.image.import_with_slot(to)));
                if let Some(read) = import.map(|import| arguments_read_by(&self.image.imports[import.index()].name)) {
                    held_among(&holders, RegisterSet::of(&convention.arguments[read])).for_each(|held| self.read(held));
                }
            }
            match (decoded.flow, decoded.reference) {
                (Flow::Next, _) => paths.push_front((next, holders)),
                // That is where `write` and its kin take their buffer.
                (Flow::SystemCall, _) => held_among(&holders, RegisterSet::from(convention.system_call_arguments[1]))
                    .for_each(|held| self.read(held)),
                (Flow::Jump, Some(to)) => paths.push_front((to, holders)),
                (Flow::Branch, Some(to)) => paths.extend([(next, holders.clone()), (to, holders)]),
                (Flow::Call | Flow::IndirectCall, to) => {
                    let mut passed = holders.clone();
                    passed.retain(
                        |(holder, _)| matches!(holder, Operand::Register(register) if arguments.contains(*register)),
                    );
                    paths
                        .extend(to.filter(|_| decoded.flow == Flow::Call && !passed.is_empty()).map(|to| (to, passed)));
                    // The call may never return, and then what follows has other values in these registers. A page is
                    // still followed, since its use is where a pointer is first seen.
                    holders.retain(|(holder, held)| match holder {
                        Operand::Register(register) => {
                            matches!(held.kind, Kind::Page | Kind::Argument) && convention.preserved.contains(register)
                        }
                        _ => true,
                    });
                    paths.extend((!holders.is_empty()).then_some((next, holders)));
                }
                _ => {}
            }
        }
    }

    fn read(&mut self, held: Held) {
        match held.kind {
            // A C++ pointer to a member function is tried as a table offset plus one.
            _ if held.address + 1 == held.first => {}
            Kind::Constant => self.uses.read_constants.push(held.address),
            Kind::Pointer | Kind::Argument | Kind::Page => self.uses.read.push(held.address),
        }
    }

    /// The address that a memory operand is based on.
    fn locate(&self, memory: Memory, decoded: &Decoded, holders: &Holders) -> Option<Held> {
        if memory.base == Base::Target {
            let kind = if decoded.class == Class::TakesPage { Kind::Page } else { Kind::Pointer };
            return decoded.reference.map(|address| Held::new(address, kind));
        }
        let scaled =
            memory.index.filter(|index| index.shift != 0).map_or(RegisterSet::NONE, |index| index.register.into());
        match held_among(holders, memory.registers() - scaled).next() {
            Some(held) => Some(Held { address: held.address.offset(memory.displacement), ..held }),
            None => self.constant(memory.displacement),
        }
    }

    fn constant(&self, value: i64) -> Option<Held> {
        let address = Address(value as u64);
        let is_near_code = self.image.is_executable(address)
            || self.image.is_executable(address.offset(-1))
            || address == self.image.segments[0].span.start;
        (!self.image.is_position_independent && is_near_code).then_some(Held::new(address, Kind::Constant))
    }

    fn value(&self, operand: Operand, holders: &Holders) -> Option<Held> {
        match operand {
            Operand::Immediate(value) => self.constant(value),
            _ => held_in(holders, operand),
        }
    }

    /// The address of code that an operand loads from the table of offsets.
    fn in_slot(&self, operand: Operand, decoded: &Decoded, holders: &Holders) -> Option<Held> {
        let Operand::Memory(slot) = operand else { return None };
        let pointer = code_pointer_in(self.image, self.locate(slot, decoded, holders)?.address)?;
        Some(Held::new(pointer, Kind::Pointer))
    }

    /// Notes it if one operand is an address of code, and the other is unknown.
    fn note_comparison(&mut self, at: Address, decoded: &Decoded, operand: Operand, other: Operand, holders: &Holders) {
        let held = self.value(operand, holders).or_else(|| self.in_slot(operand, decoded, holders));
        if let Some(held) = held.filter(|held| held.kind != Kind::Page)
            && !matches!(other, Operand::Immediate(_))
            && held_in(holders, other).is_none()
        {
            let stated_at = if held.stated_at == Address(0) { at } else { held.stated_at };
            let is_certain = held.kind == Kind::Pointer;
            self.uses.comparisons.push(Comparison { at, address: held.address, stated_at, is_certain, other });
        }
    }

    fn step(&mut self, at: Address, decoded: &Decoded, effects: &Effects, holders: &mut Holders) {
        let operation = self.decoder.operation(at);
        match operation.accessed_memory() {
            Some(memory) if memory.base == Base::Target => {}
            Some(memory) => self.locate(memory, decoded, holders).into_iter().for_each(|held| self.read(held)),
            None if operation == Operation::Native && effects.reads_memory => {
                let bases = if effects.writes_memory { effects.reads & effects.writes } else { effects.reads };
                held_among(holders, bases).filter(|held| held.kind != Kind::Page).for_each(|held| self.read(held));
            }
            None => {}
        }
        let result = match operation {
            Operation::Move { width: Width::W64, to, from }
                if let held @ Some(_) = self.in_slot(from, decoded, holders) =>
            {
                Some((to, held))
            }
            Operation::Move { width: Width::W32 | Width::W64, to, from } => Some((to, self.value(from, holders))),
            Operation::AddressOf { to, of, .. } => Some((to.into(), self.locate(of, decoded, holders))),
            Operation::Binary { operator: BinaryOperator::Add, to, left, right, .. } => Some((
                to,
                match (self.value(left, holders), right) {
                    (Some(held), Operand::Immediate(distance)) => {
                        let address = held.address.offset(distance);
                        if held.kind == Kind::Constant {
                            Some(Held { address, ..held })
                        } else if held.kind == Kind::Page {
                            self.uses.taken.push(address);
                            Some(Held::new(address, Kind::Pointer))
                        } else {
                            self.uses.has_adjusted = true;
                            Some(Held { address, ..held })
                        }
                    }
                    (held, _) => held.or(self.value(right, holders)),
                },
            )),
            // Compilers add 128 this way, as it is shorter.
            Operation::Binary {
                operator: BinaryOperator::Subtract,
                to,
                left,
                right: Operand::Immediate(taken),
                ..
            } if let Some(held @ Held { kind: Kind::Argument, .. }) = held_in(holders, left) => {
                Some((to, Some(Held { address: held.address.offset(taken.wrapping_neg()), ..held })))
            }
            Operation::Binary { operator: BinaryOperator::Subtract, width, left, right, .. } => {
                if width == Width::W64 {
                    self.note_comparison(at, decoded, right, left, holders);
                }
                if let (Some(end), Some(start)) = (self.value(left, holders), self.value(right, holders))
                    && end.kind != Kind::Page
                {
                    self.uses.measured.push(Span::new(start.address, end.address));
                }
                None
            }
            Operation::Compare { width, left, right, .. } => {
                if width == Width::W64 {
                    self.note_comparison(at, decoded, left, right, holders);
                    self.note_comparison(at, decoded, right, left, holders);
                }
                if let (Some(left), Some(right)) = (self.value(left, holders), self.value(right, holders)) {
                    self.uses.compared.push(Span::new(left.first.min(right.first), left.first.max(right.first)));
                }
                None
            }
            // A conditional comparison.
            Operation::Native if effects.writes == RegisterSet::FLAGS && !effects.reads_memory => {
                if let [left, right] = Vec::from_iter((effects.reads - RegisterSet::FLAGS).iter())[..] {
                    self.note_comparison(at, decoded, left.into(), right.into(), holders);
                    self.note_comparison(at, decoded, right.into(), left.into(), holders);
                }
                None
            }
            _ => None,
        };
        if decoded.class == Class::TakesAddress {
            self.uses.taken.extend(decoded.reference);
        }
        let is_lost = |holder: &Operand| match holder {
            Operand::Memory(_) if decoded.flow.is_call() => false,
            _ => holder.registers().intersects(effects.writes) || result.is_some_and(|(to, _)| to == *holder),
        };
        holders.retain(|(holder, _)| !is_lost(holder));
        if let Some((to, Some(held))) = result
            && !matches!(to, Operand::Memory(memory) if memory.base == Base::Target)
        {
            let stated_at = if held.stated_at == Address(0) { at } else { held.stated_at };
            holders.push((to, Held { stated_at, ..held }));
        }
    }
}
