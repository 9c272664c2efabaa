//! What code does with an address of code soon after it gets one. Code that is read must not be changed.
//!
//! This looks a short way ahead, through copies, stack slots, initialised variables and direct calls.
//! `docs/limits.md` says what regraft assumes of the rest.

use std::collections::VecDeque;
use std::mem;
use std::ops::Range;

use regraft_ir::{
    Address, Base, BinaryOperator, Effects, Flow, Memory, Operand, Operation, Register, RegisterSet, Span, Step, Width,
};
use smallvec::SmallVec;

use super::outline::{AddressUses, Comparison, Escape};
use crate::image::Image;
use crate::isa::{Class, Decoded, Decoder};

const MOST_STEPS: usize = 64;
const MOST_STEPS_FOR_ARGUMENT: usize = 256;
/// These stand for the address of a signal's context, and for the program counter in it. No image reaches them.
pub const CONTEXT: Address = Address(1 << 60);
pub const PROGRAM_COUNTER: Address = Address(1 << 61);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Pointer,
    /// A pointer that a procedure was given, and so may keep across calls.
    Argument,
    /// Only the page of a pointer so far, or the place of some variables.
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
        _ if decoded.reference == Some(address) => {
            uses.loads.push((at, address));
            return uses.read.push(address);
        }
        _ => uses.constants.push(address),
    }
    Follower { image, decoder, uses, assigned: &|_| None }.follow(MOST_STEPS, at, Holders::new());
}

/// Notes an instruction that may load an address of code from a variable or the table of offsets, or start to.
#[inline]
pub fn note_slot(image: &Image, decoder: &mut dyn Decoder, at: Address, decoded: &Decoded, uses: &mut AddressUses) {
    let Some(slot) = decoded.reference else { return };
    let may_load = match decoded.class {
        Class::TakesPage if image.protected.overlaps(Span::sized(slot, 4096)) => true,
        // AArch64 code names the pages of its variables too often for each to be followed.
        Class::TakesPage if image.is_constant(slot) || image.bytes_at(slot).is_empty() => false,
        Class::TakesPage => first_words_in_page(decoder, at, slot).any(|it| code_pointer_in(image, it).is_some()),
        _ => decoded.class == Class::Ordinary && decoded.flow == Flow::Next && code_pointer_in(image, slot).is_some(),
    };
    if may_load {
        Follower { image, decoder, uses, assigned: &|_| None }.follow(MOST_STEPS, at, Holders::new());
    }
}

/// The variable that a page is first used for. If the code only takes its address, the next few words too.
pub fn first_words_in_page(
    decoder: &mut dyn Decoder,
    at: Address,
    page: Address,
) -> impl Iterator<Item = Address> + use<> {
    let register = if let Operation::AddressOf { to, .. } = decoder.operation(at) { Some(to) } else { None };
    let first_use = |to: Register| {
        (1..8).find_map(|step| match decoder.operation(at + 4 * step) {
            Operation::Binary { left, right: Operand::Immediate(offset), .. } if left == to.into() => Some((offset, 4)),
            other => other.accessed_memory().filter(|it| it.base == Base::Register(to)).map(|it| (it.displacement, 1)),
        })
    };
    let (offset, words) = register.and_then(first_use).unwrap_or_default();
    (0..words).map(move |index| page.offset(offset) + 8 * index)
}

/// The address of code, of its end or of the image's start that a slot holds at first.
fn code_pointer_in(image: &Image, slot: Address) -> Option<Address> {
    let is_data = slot.0.is_multiple_of(8) && !image.is_code(slot) && image.import_with_slot(slot).is_none();
    let pointer = (is_data || image.protected.contains(slot)).then(|| image.pointer_in_slot(slot))??;
    let is_bound =
        || pointer == image.segments[0].span.start || image.is_executable(pointer.offset(-1)) && image.is_edge(pointer);
    (image.is_code(pointer) || image.is_code(pointer.offset(-1)) || is_bound()).then_some(pointer)
}

/// Follows the address in a register from the instruction at `at` on.
pub fn follow(
    image: &Image,
    decoder: &mut dyn Decoder,
    at: Address,
    (register, address): (Register, Address),
    uses: &mut AddressUses,
) {
    let holders = Holders::from_elem((register.into(), Held::new(address, Kind::Pointer)), 1);
    Follower { image, decoder, uses, assigned: &|_| None }.follow(MOST_STEPS, at, holders);
}

/// What a procedure soon does with a signal's context, if it is a handler.
pub fn uses_of_context(image: &Image, entry: Address) -> AddressUses {
    let (decoder, mut uses) = (&mut *image.decoder(entry), AddressUses::default());
    let holders = Holders::from_elem((image.convention().arguments[2].into(), Held::new(CONTEXT, Kind::Argument)), 1);
    Follower { image, decoder, uses: &mut uses, assigned: &|_| None }.follow(MOST_STEPS_FOR_ARGUMENT, entry, holders);
    uses
}

/// What the code from `at` on does with the addresses that are `assigned` to variables at run time.
pub fn uses_of_variables(image: &Image, at: Address, assigned: &dyn Fn(Address) -> Option<Address>) -> AddressUses {
    let (decoder, mut uses) = (&mut *image.decoder(at), AddressUses::default());
    if image.work.spend(MOST_STEPS).is_ok() {
        Follower { image, decoder, uses: &mut uses, assigned }.follow(MOST_STEPS, at, Holders::new());
    }
    uses
}

struct Follower<'a> {
    image: &'a Image,
    decoder: &'a mut dyn Decoder,
    uses: &'a mut AddressUses,
    /// The address of code that a variable gets at run time.
    assigned: &'a dyn Fn(Address) -> Option<Address>,
}

fn held_in(holders: &Holders, operand: Operand) -> Option<Held> {
    holders.iter().find(|(holder, _)| *holder == operand).map(|&(_, held)| held)
}

fn held_among(holders: &Holders, registers: RegisterSet) -> impl Iterator<Item = Held> {
    let is_among =
        move |holder: &Operand| matches!(holder, Operand::Register(register) if registers.contains(*register));
    holders.iter().filter(move |(holder, _)| is_among(holder)).map(|&(_, held)| held)
}

/// Which arguments the commonest readers and hashes of libraries read or write through.
fn arguments_read_by(import: &str) -> Range<usize> {
    match import {
        "strlen" | "strnlen" | "strchr" | "strrchr" | "memchr" | "puts" | "fputs" | "fwrite" => 0..1,
        "memcmp" | "bcmp" | "strcmp" | "strncmp" | "memcpy" | "__memcpy_chk" | "memmove" | "mempcpy" => 0..2,
        "__memmove_chk" | "__mempcpy_chk" | "bcopy" | "CRYPTO_memcmp" => 0..2,
        "memmem" | "memrchr" | "fwrite_unlocked" | "EVP_Digest" | "MD5" | "SHA1" | "SHA256" | "SHA384" | "SHA512" => {
            0..1
        }
        "XXH32" | "XXH64" | "XXH3_64bits" | "XXH3_128bits" | "lzma_crc32" | "lzma_crc64" => 0..1,
        "strcpy" | "strncpy" | "write" | "pwrite" | "pwrite64" | "send" | "sendto" => 1..2,
        "crc32" | "crc32_z" | "adler32" | "adler32_z" | "gcry_md_write" | "crypto_hash_sha256" => 1..2,
        // Such as `SHA256_Update`, `EVP_DigestUpdate` and `nettle_sha256_update`.
        _ if import.ends_with("Update") || import.ends_with("_update") => 1..3,
        _ => 0..0,
    }
}

impl Follower<'_> {
    fn follow(&mut self, steps: usize, start: Address, mut holders: Holders) {
        let convention = self.image.convention();
        let mut paths = VecDeque::new();
        // The path that goes straight on, which comes before those in `paths`.
        let mut straight_on = Some(start);
        let mut steps = 0..steps;
        while steps.next().is_some() {
            let at = match straight_on.take() {
                Some(at) => at,
                None => {
                    let Some((at, held)) = paths.pop_front() else { return };
                    holders = held;
                    at
                }
            };
            let Some((decoded, effects)) = self.decoder.decode_with_effects(at) else { continue };
            if self.may_concern(&decoded, &effects, &holders) {
                self.step(at, &decoded, &effects, &mut holders);
            }
            if holders.is_empty() {
                continue;
            }
            let next = at + decoded.length.into();
            if !matches!(decoded.flow, Flow::Next | Flow::Branch) {
                let leaving = if decoded.flow == Flow::Return { convention.results } else { convention.arguments };
                held_among(&holders, RegisterSet::of(leaving)).for_each(|held| self.escape(at, held, None));
            }
            let (mut own_definition, mut returns) = (None, false);
            if (decoded.flow.is_call() || matches!(decoded.flow, Flow::Jump | Flow::IndirectJump))
                && let Some(import) = decoded.reference.and_then(|to| self.image.import_called_at(to))
            {
                let (read, own) = (arguments_read_by(&import.name), &self.image.own_slots);
                // Code that patches other code calls these first.
                returns = matches!(&*import.name, "mprotect" | "pkey_mprotect" | "sysconf" | "getpagesize");
                own_definition = own.binary_search_by_key(&import.slot, |it| it.slot).ok().map(|at| own[at].value);
                held_among(&holders, RegisterSet::of(&convention.arguments[read])).for_each(|held| self.read(held));
            }
            match (decoded.flow, decoded.reference) {
                (Flow::Next, _) => straight_on = Some(next),
                // That is where `write` and its kin take their buffer.
                (Flow::SystemCall, _) => {
                    held_among(&holders, RegisterSet::from(self.image.system_calls().arguments[1]))
                        .for_each(|held| self.read(held))
                }
                (Flow::Jump, Some(to)) => straight_on = Some(own_definition.unwrap_or(to)),
                (Flow::Branch, Some(to)) => paths.extend([(next, holders.clone()), (to, mem::take(&mut holders))]),
                (Flow::Call | Flow::IndirectCall, to) => {
                    let (mut passed, arguments) = (holders.clone(), RegisterSet::of(convention.arguments));
                    passed.retain(
                        |(holder, _)| matches!(holder, Operand::Register(register) if arguments.contains(*register)),
                    );
                    passed.retain(|(_, held)| !self.is_variable(*held));
                    let callee = own_definition.or(to.filter(|_| decoded.flow == Flow::Call));
                    if let Some(callee) = callee.filter(|_| !passed.is_empty()) {
                        // A hash may take a few more calls to reach its loop.
                        if passed.iter().any(|(_, held)| held.kind != Kind::Page && self.image.is_code(held.address)) {
                            steps.end = MOST_STEPS_FOR_ARGUMENT;
                        }
                        paths.push_back((callee, passed));
                    }
                    // The call may never return, and then what follows has other values in these registers. A page is
                    // still followed, since its use is where a pointer is first seen.
                    holders.retain(|(holder, held)| match holder {
                        Operand::Register(register) => {
                            (returns || matches!(held.kind, Kind::Page | Kind::Argument))
                                && convention.preserved.contains(register)
                        }
                        _ => true,
                    });
                    paths.extend((!holders.is_empty()).then(|| (next, mem::take(&mut holders))));
                }
                _ => {}
            }
        }
    }

    /// Whether an instruction may state an address or touch a holder. Most do neither, and need not be decoded in full.
    #[inline]
    fn may_concern(&self, decoded: &Decoded, effects: &Effects, holders: &Holders) -> bool {
        let image = self.image;
        let is_transfer = matches!(decoded.flow, Flow::Jump | Flow::Branch | Flow::Call);
        let may_hide_address = || !image.isa().reports_constants || image.segments[0].span.start.0 >> 16 == 0;
        let is_touched = |(holder, _): &(Operand, Held)| {
            holder.registers().intersects(effects.reads | effects.writes)
                || (matches!(holder, Operand::Memory(_)) && (effects.reads_memory || effects.writes_memory))
        };
        (decoded.reference.is_some() && !is_transfer)
            || (!image.is_position_independent && (decoded.constant.is_some() || may_hide_address()))
            || holders.iter().any(is_touched)
    }

    fn is_variable(&self, held: Held) -> bool {
        let segment = || self.image.segment(held.address);
        held.kind == Kind::Page && segment().is_some_and(|segment| segment.is_writable && !segment.is_executable)
    }

    fn read(&mut self, held: Held) {
        match held.kind {
            // A C++ pointer to a member function is tried as a table offset plus one.
            _ if held.address + 1 == held.first => {}
            Kind::Constant => self.uses.read_constants.push(held.address),
            Kind::Pointer | Kind::Argument | Kind::Page => self.uses.read.push(held.address),
        }
    }

    fn load(&mut self, at: Address, held: Held) {
        self.uses.loads.extend(self.image.is_code(held.address).then_some((at, held.address)));
        self.read(held);
    }

    fn escape(&mut self, at: Address, Held { address, kind, .. }: Held, stored_in: Option<Memory>) {
        if kind != Kind::Page && (self.image.is_code(address) || self.image.is_code(address.offset(-1))) {
            self.uses.escapes.push(Escape { at, address, stored_in });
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

    /// The address of code that an operand loads from a variable, the table of offsets or a signal's context.
    fn in_slot(&self, operand: Operand, decoded: &Decoded, holders: &Holders) -> Option<Held> {
        let Operand::Memory(slot) = operand else { return None };
        let (image, place) = (self.image, self.locate(slot, decoded, holders)?.address);
        if place == CONTEXT.offset(image.isa().linux.context_program_counter) {
            return Some(Held::new(PROGRAM_COUNTER, Kind::Argument));
        }
        if let Some(pointer) = (self.assigned)(place) {
            return Some(Held::new(pointer, Kind::Pointer));
        }
        let is_certain = image.is_position_independent || image.protected.contains(place);
        let pointer =
            code_pointer_in(image, place).filter(|_| slot.index.is_none() || image.protected.contains(place))?;
        Some(Held::new(pointer, if is_certain { Kind::Pointer } else { Kind::Constant }))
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

    fn add(&mut self, held: Held, distance: i64) -> Held {
        let address = held.address.offset(distance);
        if held.kind == Kind::Page {
            self.uses.taken.push(address);
            return Held::new(address, if self.is_variable(held) { Kind::Page } else { Kind::Pointer });
        }
        self.uses.has_adjusted |= held.kind != Kind::Constant;
        Held { address, ..held }
    }

    fn step(&mut self, at: Address, decoded: &Decoded, effects: &Effects, holders: &mut Holders) {
        let operation = self.decoder.operation(at);
        match operation.accessed_memory() {
            Some(memory) if memory.base == Base::Target => {}
            Some(memory) => self.locate(memory, decoded, holders).into_iter().for_each(|held| self.load(at, held)),
            None if operation == Operation::Native && effects.reads_memory => {
                let bases = if effects.writes_memory { effects.reads & effects.writes } else { effects.reads };
                held_among(holders, bases).filter(|held| held.kind != Kind::Page).for_each(|held| self.load(at, held));
            }
            // Such as a store of two registers.
            None if effects.writes_memory
                && held_among(holders, effects.reads).any(|held| held.kind == Kind::Pointer) =>
            {
                for step in self.decoder.expansion(at).unwrap_or_default() {
                    if let Step::Do(Operation::Move { to: Operand::Memory(memory), from, .. }) = step
                        && let Some(held) = held_in(holders, from)
                    {
                        self.escape(at, held, Some(memory));
                    }
                }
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
            Operation::Binary { operator: BinaryOperator::Add, to, left, right, .. } => {
                match (self.value(left, holders), right) {
                    (Some(held), Operand::Immediate(distance)) => Some((to, Some(self.add(held, distance)))),
                    (held, _) => Some((to, held.or(self.value(right, holders)))),
                }
            }
            // Compilers add 128 this way, as it is shorter.
            Operation::Binary {
                operator: BinaryOperator::Subtract, to, left, right: Operand::Immediate(by), ..
            } if let Some(held @ Held { kind: Kind::Argument, .. }) = held_in(holders, left) => {
                Some((to, Some(Held { address: held.address.offset(by.wrapping_neg()), ..held })))
            }
            Operation::Binary { operator: BinaryOperator::Subtract, width, left, right, .. } => {
                if width == Width::W64 {
                    self.note_comparison(at, decoded, right, left, holders);
                    if held_in(holders, left).is_some_and(|held| held.first == PROGRAM_COUNTER) {
                        self.note_comparison(at, decoded, left, right, holders);
                    }
                }
                let value = |operand| self.value(operand, holders).or_else(|| self.in_slot(operand, decoded, holders));
                if let (Some(end), Some(start)) = (value(left), value(right))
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
                let value = |operand| self.value(operand, holders).or_else(|| self.in_slot(operand, decoded, holders));
                if let (Some(left), Some(right)) = (value(left), value(right)) {
                    let end = left.first.max(right.first).max(left.address).max(right.address);
                    self.uses.compared.push(Span::new(left.first.min(right.first), end));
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
        if let Some((Operand::Memory(memory), Some(held))) = result {
            self.escape(at, held, Some(memory));
        }
        let is_lost = |holder: &Operand| match holder {
            Operand::Memory(_) if decoded.flow.is_call() => false,
            _ => holder.registers().intersects(effects.writes) || result.is_some_and(|(to, _)| to == *holder),
        };
        // A load that advances its base leaves that pointing into the same code.
        let advanced = if operation == Operation::Native && effects.reads_memory {
            effects.reads & effects.writes
        } else {
            RegisterSet::NONE
        };
        let is_advanced = |holder: &Operand, held: &Held| {
            held.kind == Kind::Pointer && holder.registers().intersects(advanced) && self.image.is_code(held.address)
        };
        holders.retain(|(holder, held)| !is_lost(holder) || is_advanced(holder, held));
        if let Some((to, Some(held))) = result
            && !matches!(to, Operand::Memory(memory) if memory.base == Base::Target)
        {
            let stated_at = if held.stated_at == Address(0) { at } else { held.stated_at };
            holders.push((to, Held { stated_at, ..held }));
        }
    }
}
