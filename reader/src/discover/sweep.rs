//! Decoding straight through some bytes, to judge whether a guessed address is where an instruction starts.

use regraft_ir::{Address, Flow, Span};
use rustc_hash::FxHashMap;

use crate::image::Image;
use crate::isa::{Class, Decoded, Decoder};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    InsideInstruction,
    /// The instruction before runs on into it.
    Continuation,
    /// It follows a transfer that need not come back, or filler, so a procedure could start there.
    FreshStart,
}

/// By where a sweep starts, what each byte from there on is. A sweep goes only as far as it has been asked about.
#[derive(Default)]
pub struct Sweeps(FxHashMap<Address, Vec<Place>>);

impl Sweeps {
    pub fn place(&mut self, image: &Image, start: Address, address: Address) -> Place {
        let (places, offset) =
            (self.0.entry(start).or_insert_with(|| vec![Place::FreshStart]), (address - start) as usize);
        let mut decoder = None;
        while places.len() <= offset {
            let decoder = decoder.get_or_insert_with(|| image.decoder(start));
            let (mut lengths, mut end) = ([0; 32], places.len() - 1);
            let count = decoder.plain_run(start + end as u64, Span::default(), &mut lengths);
            places.resize(end + 1 + lengths.iter().copied().map(usize::from).sum::<usize>(), Place::InsideInstruction);
            for &length in &lengths[..count] {
                end += usize::from(length);
                places[end] = Place::Continuation;
            }
            let (length, next) = match decoder.decode(start + (places.len() as u64 - 1)) {
                Some(decoded) if is_filler(decoded.class) || !matches!(decoded.flow, Flow::Next | Flow::Branch) => {
                    (decoded.length, Place::FreshStart)
                }
                Some(decoded) => (decoded.length, Place::Continuation),
                None => (1, Place::InsideInstruction),
            };
            places.extend(std::iter::repeat_n(Place::InsideInstruction, usize::from(length) - 1).chain([next]));
        }
        places[offset]
    }
}

pub fn is_filler(class: Class) -> bool {
    matches!(class, Class::Filler | Class::TrapFiller)
}

/// The end of the whole filler instructions at the start of a span.
pub fn skip_filler(decoder: &mut dyn Decoder, span: Span) -> Address {
    let ends = decoder.straight_through(span).map(|(at, decoded)| (decoded.class, at + decoded.length.into()));
    ends.take_while(|&(class, end)| is_filler(class) && end <= span.end).last().map_or(span.start, |(_, end)| end)
}

pub fn last_instruction(decoder: &mut dyn Decoder, block: Span) -> Option<Decoded> {
    decoder.straight_through(block).last().map(|(_, decoded)| decoded)
}
