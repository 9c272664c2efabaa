//! Code whose addresses are compared with a program counter, which would never lie there once the code had moved.
//!
//! A C library cancels a thread only if it was interrupted between two labels, and a fault handler forgives one load.
//! Nothing marks a value as a program counter, and most comparisons with addresses of code are of function pointers.
//! Those are for equality, with a procedure's entry. So what counts is a pair of bounds for one value, an address
//! inside a procedure, or a value that visibly comes from a signal's context or is a return address.

use regraft_ir::{Address, Condition, Flow, Operation, Register, RegisterSet, Span, Test};

use super::origin::{self, Origin};
use super::outline::Comparison;
use super::sweep::{Place, Sweeps};
use super::{Discovery, Outline};
use crate::isa::Decoder;

/// How far apart the comparisons with the two bounds of a range may be.
const FURTHEST_APART: u64 = 128;
/// Two integers that only look like addresses are believed for no more code than this.
const LARGEST_DOUBTFUL_RANGE: u64 = 4096;
/// A handler that forgives the first instruction of some assembly resumes it within this many bytes.
const NEAREST_CONTINUATION: u64 = 32;

/// The code that a procedure's comparisons depend on.
pub fn spans(discovery: &Discovery<'_>, outline: &Outline, sweeps: &mut Sweeps) -> Vec<Span> {
    let image = discovery.known.image;
    let mut comparisons = outline.addresses.comparisons.clone();
    comparisons.sort_by_cached_key(|comparison| comparison.at);
    comparisons.dedup_by_key(|comparison| comparison.at);
    let mut judge = Judge { discovery, outline, decoder: image.decoder(outline.entry) };
    let (mut spans, mut last_bound) = (Vec::new(), None);
    for comparison in comparisons {
        let Some(kind) = kind(discovery, comparison.address, sweeps) else { continue };
        let is_ordered = is_ordered(judge.decoder.as_mut(), comparison.at);
        if judge.knows_one_place(&comparison, kind, is_ordered) {
            // A return address belongs to the call before it.
            let before = comparison.address.offset(if kind == Kind::Inside { -1 } else { 0 });
            spans.push(Span::new(before, comparison.address + 1));
        }
        if is_ordered && let Some(first) = last_bound.replace((comparison, kind)) {
            spans.extend(judge.range([first, (comparison, kind)]));
        }
    }
    spans
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// The entry of a procedure whose extent the file states, so what a function pointer holds.
    Function,
    /// The entry of any other, or the end of some code.
    Landmark,
    /// Another instruction, of a procedure without labels.
    Inside,
    /// The same, where a computed `goto` may compare its labels.
    Label,
}

pub fn kind(discovery: &Discovery<'_>, address: Address, sweeps: &mut Sweeps) -> Option<Kind> {
    let (known, image) = (&discovery.known, discovery.known.image);
    if known.is_entry(address) {
        let is_bounded = known.procedure_at(address).is_some_and(|index| known.seeds[index].end.is_some());
        return Some(if is_bounded { Kind::Function } else { Kind::Landmark });
    }
    let outline = discovery.outline_at(address);
    if let Some((outline, block)) = outline.and_then(|outline| Some((outline, outline.block_around(address)?))) {
        let kind = if outline.has_open_jump { Kind::Label } else { Kind::Inside };
        return (sweeps.place(image, block.start, address) != Place::InsideInstruction).then_some(kind);
    }
    let is_end = discovery.outline_at(address.offset(-1)).is_some_and(|outline| outline.code_end == address);
    (is_end || image.is_edge(address)).then_some(Kind::Landmark)
}

/// Whether the code after a comparison asks which is the greater.
pub fn is_ordered(decoder: &mut dyn Decoder, mut at: Address) -> bool {
    const FURTHEST: usize = 8;
    for step in 0..FURTHEST {
        let Some((decoded, effects)) = decoder.decode_with_effects(at) else { break };
        if step != 0 && effects.reads.intersects(RegisterSet::FLAGS) {
            return match decoder.operation(at) {
                Operation::Branch(Test::Flags(condition)) | Operation::Select { condition, .. } => {
                    !matches!(condition, Condition::Equal | Condition::NotEqual)
                }
                _ => effects.reads.intersects(RegisterSet::of(&[Register::CARRY, Register::SIGN])),
            };
        }
        if decoded.flow != Flow::Next || (step != 0 && effects.writes.intersects(RegisterSet::FLAGS)) {
            break;
        }
        at += decoded.length.into();
    }
    false
}

struct Judge<'a> {
    discovery: &'a Discovery<'a>,
    outline: &'a Outline,
    decoder: Box<dyn Decoder + 'a>,
}

impl Judge<'_> {
    fn origin(&mut self, comparison: &Comparison) -> Origin {
        origin::of(self.discovery.known.image, self.decoder.as_mut(), self.outline, comparison.at, comparison.other)
    }

    /// Whether one comparison shows that the code at its address must stay there.
    fn knows_one_place(&mut self, comparison: &Comparison, kind: Kind, is_ordered: bool) -> bool {
        match kind {
            Kind::Inside if comparison.is_certain => self.origin(comparison) != Origin::Fixed,
            Kind::Inside | Kind::Label => self.origin(comparison).may_be_program_counter(),
            // It may be the end of a range.
            _ if is_ordered => false,
            Kind::Landmark if self.takes_continuation(comparison.address) => {
                self.origin(comparison).may_be_program_counter()
            }
            Kind::Function | Kind::Landmark => {
                let origin = self.origin(comparison);
                matches!(origin, Origin::Context { is_sure: true, .. } | Origin::ReturnAddress)
                    || matches!(origin, Origin::Made(at) if self.finds_enclosing_function(at))
                    || (kind == Kind::Function && self.takes_place_inside(comparison.address))
            }
        }
    }

    /// Whether an instruction asks the unwinder where the code around a program counter starts.
    fn finds_enclosing_function(&mut self, at: Address) -> bool {
        const NAME: &str = "_Unwind_FindEnclosingFunction";
        let image = self.discovery.known.image;
        self.decoder.decode(at).and_then(|decoded| decoded.reference).is_some_and(|to| {
            image.import_called_at(to).is_some_and(|import| &*import.name == NAME)
                || image.symbols_at(to).any(|symbol| &*symbol.name == NAME)
        })
    }

    fn takes_continuation(&self, entry: Address) -> bool {
        let near = Span::sized(entry + 1, NEAREST_CONTINUATION);
        let taken = &self.outline.addresses.taken;
        taken.len() <= 64 && taken.iter().any(|&other| near.contains(other))
    }

    fn takes_place_inside(&self, entry: Address) -> bool {
        let taken = &self.outline.addresses.taken;
        self.discovery.outline_at(entry).filter(|compared| !compared.has_open_jump).is_some_and(|compared| {
            taken.len() <= 64 && taken.iter().any(|&other| other != entry && compared.block_around(other).is_some())
        })
    }

    /// The code between two bounds, if they are those of a program counter.
    fn range(&mut self, bounds: [(Comparison, Kind); 2]) -> Option<Span> {
        let [(first, _), (second, _)] = bounds;
        let range = Span::new(first.address.min(second.address), first.address.max(second.address));
        if range.is_empty() || second.at - first.at > FURTHEST_APART {
            return None;
        }
        let origins = [first, second].map(|comparison| self.origin(&comparison));
        let is_program_counter = origins.iter().any(|origin| origin.may_be_program_counter());
        let is_address = |(comparison, kind): &(Comparison, Kind)| {
            comparison.is_certain || matches!(kind, Kind::Function | Kind::Landmark)
        };
        let are_addresses = bounds.iter().all(is_address);
        let is_one_value = origins[0] == origins[1] || bounds.iter().any(|&(_, kind)| kind != Kind::Function);
        // Programs ask that of pointers to functions and to constants.
        let largest = self.discovery.known.image.code.iter().max_by_key(|code| code.size());
        let is_all_code = largest.is_some_and(|code| range.start <= code.start && code.end <= range.end);
        let is_believed = match is_program_counter {
            true => are_addresses || range.size() <= LARGEST_DOUBTFUL_RANGE,
            false => are_addresses && is_one_value && !is_all_code,
        };
        is_believed.then_some(range)
    }
}
