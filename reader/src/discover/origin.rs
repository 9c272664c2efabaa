//! Where a value comes from, as far as the instructions just before its use show.

use regraft_ir::{Address, Base, Cfa, Memory, Operand, Operation, Register, Span, Width};

use super::Outline;
use crate::image::Image;
use crate::isa::Decoder;

/// How many bytes of earlier blocks are looked through, and of the use's own.
const FURTHEST: u64 = 256;
const LONGEST_BLOCK: u64 = 1 << 14;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// It is loaded from where a signal's context has the program counter, so it may be one. With `is_sure`, the
    /// address of that context is the third argument.
    Context { is_sure: bool, load: Address },
    /// The procedure's own return address.
    ReturnAddress,
    /// The word just below the stack pointer, where the last call left its return address.
    BelowStack,
    /// A constant, or an address in the image.
    Fixed,
    /// This instruction computes it.
    Made(Address),
    /// It was there before the instructions that were looked at.
    Given(Operand),
}

#[derive(Clone, Copy, Default)]
pub struct Fixed {
    pub value: i64,
    /// It is an address that an instruction states relative to its own.
    pub is_relative: bool,
}

impl Origin {
    pub fn may_be_program_counter(self) -> bool {
        matches!(self, Self::Context { .. } | Self::ReturnAddress | Self::BelowStack)
    }
}

/// The origin of an operand of the instruction at `at`. Branches are ignored, so this is a guess.
pub fn of(image: &Image, decoder: &mut dyn Decoder, outline: &Outline, at: Address, operand: Operand) -> Origin {
    let (mut tracer, earlier) = tracer(image, decoder, outline, at);
    tracer.trace(&earlier, at, operand)
}

/// The same guess at an operand's value, if that is fixed.
pub fn value(image: &Image, outline: &Outline, at: Address, operand: Operand) -> Option<Fixed> {
    let decoder = &mut *image.decoder(at);
    let (mut tracer, earlier) = tracer(image, decoder, outline, at);
    let (origin, sum) = tracer.without_additions(&earlier, at, operand);
    (origin == Origin::Fixed).then(|| Fixed { value: tracer.fixed.value.wrapping_add(sum), ..tracer.fixed })
}

/// Also gives the instructions before `at`.
fn tracer<'a>(
    image: &'a Image,
    decoder: &'a mut dyn Decoder,
    outline: &Outline,
    at: Address,
) -> (Tracer<'a>, Vec<Address>) {
    let before = &outline.blocks[..outline.blocks.partition_point(|block| outline.block_span(block).start <= at)];
    let is_near = |index: usize, start: Address| at - start <= if index == 0 { LONGEST_BLOCK } else { FURTHEST };
    let spans = before.iter().rev().map(|block| outline.block_span(block)).enumerate();
    let spans: Vec<_> = spans.take_while(|&(index, span)| is_near(index, span.start)).collect();
    let mut instructions = Vec::new();
    for (_, span) in spans.into_iter().rev() {
        instructions.extend(decoder.straight_through(Span::new(span.start, span.end.min(at))).map(|(at, _)| at));
    }
    _ = image.work.spend(instructions.len());
    let starts_at_entry = instructions.first().is_none_or(|&first| first == outline.entry);
    (Tracer { image, decoder, starts_at_entry, fixed: Fixed::default() }, instructions)
}

struct Tracer<'a> {
    image: &'a Image,
    decoder: &'a mut dyn Decoder,
    starts_at_entry: bool,
    /// The value behind the last [`Origin::Fixed`].
    fixed: Fixed,
}

impl Tracer<'_> {
    /// `earlier` are the instructions before the one at `at`, which reads `place`.
    fn trace(&mut self, mut earlier: &[Address], mut at: Address, mut place: Operand) -> Origin {
        let convention = self.image.convention();
        loop {
            match place {
                Operand::Immediate(value) => {
                    self.fixed = Fixed { value, is_relative: false };
                    return Origin::Fixed;
                }
                Operand::Memory(memory) if let Some(origin) = self.loaded(earlier, at, memory) => return origin,
                _ => {}
            }
            let Some(index) = earlier.iter().rposition(|&before| self.writes(before, place)) else {
                let is_link = self.starts_at_entry && convention.link.is_some_and(|link| place == link.into());
                return if is_link { Origin::ReturnAddress } else { Origin::Given(place) };
            };
            (at, earlier) = (earlier[index], &earlier[..index]);
            match self.decoder.operation(at) {
                Operation::Move { width: Width::W64, from, .. }
                | Operation::Move { from: from @ Operand::Immediate(_), .. } => place = from,
                Operation::AddressOf { of: Memory { base: Base::Target, .. }, .. } => {
                    let address = self.decoder.decode(at).and_then(|decoded| decoded.reference).unwrap_or_default();
                    self.fixed = Fixed { value: address.0 as i64, is_relative: true };
                    return Origin::Fixed;
                }
                // It signs the return address, or strips the signature.
                Operation::Native if convention.link.is_some_and(|link| place == link.into()) => {}
                _ => return Origin::Made(at),
            }
        }
    }

    fn writes(&mut self, at: Address, place: Operand) -> bool {
        let Some((decoded, effects)) = self.decoder.decode_with_effects(at) else { return false };
        match place {
            Operand::Register(register) if decoded.flow.is_call() => {
                !self.image.convention().preserved.contains(&register)
            }
            Operand::Memory(_) => {
                effects.writes_memory && matches!(self.decoder.operation(at), Operation::Move { to, .. } if to == place)
            }
            _ => effects.writes.intersects(place.registers()),
        }
    }

    /// `None` for a variable on the stack, whose last store tells more.
    fn loaded(&mut self, earlier: &[Address], at: Address, memory: Memory) -> Option<Origin> {
        let convention = self.image.convention();
        let (Base::Register(base), None) = (memory.base, memory.index) else { return Some(Origin::Made(at)) };
        if base == convention.stack_pointer && memory.displacement == -8 && convention.link.is_none() {
            return Some(Origin::BelowStack);
        }
        let in_context = self.image.isa().linux.context_program_counter;
        if (0..=in_context).contains(&memory.displacement) && base != convention.stack_pointer {
            // Only a few instructions, so that a chain of such loads ends.
            let recent = &earlier[earlier.len().saturating_sub(64)..];
            let (start, distance) = self.without_additions(recent, at, base.into());
            let is_sure = start == Origin::Given(convention.arguments[2].into());
            let is_whole = memory.displacement == in_context;
            if is_whole || (distance == in_context - memory.displacement && is_sure) {
                return Some(Origin::Context { is_sure: is_sure && (!is_whole || distance == 0), load: at });
            }
        }
        if base != convention.stack_pointer && base != convention.frame_pointer {
            return Some(Origin::Made(at));
        }
        self.holds_return_address(at, base, memory.displacement).then_some(Origin::ReturnAddress)
    }

    /// The origin of a pointer before constants were added to it, and their sum.
    fn without_additions(&mut self, mut earlier: &[Address], mut at: Address, mut place: Operand) -> (Origin, i64) {
        let mut sum = 0i64;
        loop {
            let origin = self.trace(earlier, at, place);
            let Origin::Made(maker) = origin else { return (origin, sum) };
            let Some(index) = earlier.iter().rposition(|&before| before == maker) else { return (origin, sum) };
            let Some((from, added)) = self.decoder.operation(maker).constant_sum() else { return (origin, sum) };
            (earlier, at, place, sum) = (&earlier[..index], maker, from.into(), sum.wrapping_add(added));
        }
    }

    fn holds_return_address(&self, at: Address, base: Register, displacement: i64) -> bool {
        let (image, architecture) = (self.image, self.image.architecture);
        let row = image.unwind.covering(at).and_then(|record| image.unwind.format.row_at(image, record, at));
        matches!(
            row.map(|row| (row.cfa, row.rule(architecture.return_address_column()))),
            Some((Cfa::Offset(column, frame), Some(regraft_ir::Rule::SavedAt(slot))))
                if column == architecture.column(base) && i64::from(frame) + i64::from(slot) == displacement
        )
    }
}
