//! Decoding straight through some bytes, to judge whether a guessed address is where an instruction starts.

use regraft_ir::{Address, Flow, Span};
use rustc_hash::FxHashMap;

use crate::image::Image;
use crate::isa::decode::{Class, Decoded, Decoder};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    InsideInstruction,
    /// The instruction before runs on into it.
    Continuation,
    /// It follows a transfer that need not come back, or filler, so a procedure could start there.
    FreshStart,
}

/// Goes only as far as it has been asked about.
pub struct Sweep {
    start: Address,
    places: Vec<Place>,
}

impl Sweep {
    pub fn new(start: Address) -> Self {
        Self { start, places: vec![Place::FreshStart] }
    }

    pub fn place(&mut self, decoder: &mut dyn Decoder, address: Address) -> Place {
        let offset = (address - self.start) as usize;
        while self.places.len() <= offset {
            let (mut lengths, mut end) = ([0; 32], self.places.len() - 1);
            let count = decoder.plain_run(self.start + end as u64, Span::default(), &mut lengths);
            self.places
                .resize(end + 1 + lengths.iter().copied().map(usize::from).sum::<usize>(), Place::InsideInstruction);
            for &length in &lengths[..count] {
                end += usize::from(length);
                self.places[end] = Place::Continuation;
            }
            let (length, next) = match decoder.decode(self.start + (self.places.len() as u64 - 1)) {
                Some(decoded) if is_filler(decoded.class) || !matches!(decoded.flow, Flow::Next | Flow::Branch) => {
                    (decoded.length, Place::FreshStart)
                }
                Some(decoded) => (decoded.length, Place::Continuation),
                None => (1, Place::InsideInstruction),
            };
            self.places.extend(std::iter::repeat_n(Place::InsideInstruction, usize::from(length) - 1).chain([next]));
        }
        self.places[offset]
    }
}

/// Sweeps by their start.
#[derive(Default)]
pub struct Sweeps(FxHashMap<Address, Sweep>);

impl Sweeps {
    pub fn place(&mut self, image: &Image, start: Address, address: Address) -> Place {
        let sweep = self.0.entry(start).or_insert_with(|| Sweep::new(start));
        let known = sweep.places.get((address - start) as usize).copied();
        known.unwrap_or_else(|| sweep.place(image.decoder(start).as_mut(), address))
    }
}

pub fn is_filler(class: Class) -> bool {
    matches!(class, Class::Filler | Class::TrapFiller)
}

/// The end of the whole filler instructions at the start of a span.
pub fn skip_filler(decoder: &mut dyn Decoder, span: Span) -> Address {
    let mut at = span.start;
    while at < span.end {
        match decoder.decode(at) {
            Some(decoded) if is_filler(decoded.class) && at + decoded.length.into() <= span.end => {
                at += decoded.length.into()
            }
            _ => break,
        }
    }
    at
}

pub fn last_instruction(decoder: &mut dyn Decoder, block: Span) -> Option<Decoded> {
    let (mut at, mut last) = (block.start, None);
    while let Some(decoded) = decoder.decode(at).filter(|_| at < block.end) {
        (at, last) = (at + decoded.length.into(), Some(decoded));
    }
    last
}
