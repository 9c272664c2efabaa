//! The addresses that instructions mention without going there.

use regraft_ir::{Address, Span};

use super::outline::{AddressUses, Mention};
use super::{Outline, address_use};
use crate::image::Image;
use crate::isa::{Class, Decoded, Decoder};

pub struct Mentions<'a> {
    image: &'a Image,
    /// From the first code to the end of the last, inclusive.
    code: Span,
    /// No other constant is an address.
    pub addresses: Span,
}

impl<'a> Mentions<'a> {
    pub fn new(image: &'a Image) -> Self {
        let code = image.code.first().zip(image.code.last()).map(|(first, last)| Span::new(first.start, last.end + 1));
        let addresses = if image.is_position_independent { Span::default() } else { image.hull() };
        Self { image, code: code.unwrap_or_default(), addresses }
    }

    /// For an instruction that is no direct transfer.
    #[inline]
    pub fn note(&self, decoder: &mut dyn Decoder, at: Address, decoded: &Decoded, outline: &mut Outline) {
        if decoded.reference.is_some() | decoded.constant.is_some_and(|it| self.addresses.contains(it)) {
            self.note_addresses(decoder, at, decoded, outline);
        }
    }

    #[inline(never)]
    fn note_addresses(&self, decoder: &mut dyn Decoder, at: Address, decoded: &Decoded, outline: &mut Outline) {
        let image = self.image;
        let constant = if image.is_position_independent { None } else { decoded.constant };
        for address in decoded.reference.into_iter().chain(constant) {
            let meant = Span::sized(address, if decoded.class == Class::TakesPage { 4096 } else { 1 });
            if image.has_metadata_in(meant) {
                note_metadata(image, decoder, at, decoded, meant, outline);
            }
            let is_near_code = match decoded.class {
                Class::TakesPage => self.code.overlaps(meant),
                // The large code model finds its data from the address of the instruction that asks.
                Class::TakesAddress if address == at => false,
                _ => self.code.contains(address) || address == image.segments[0].span.start,
            };
            if is_near_code {
                address_use::note(image, decoder, at, decoded, address, &mut outline.addresses);
            }
            // In a rewritten file, the data lies between the old code and the new.
            let may_be_slot = !is_near_code || decoded.class == Class::Ordinary;
            if may_be_slot && decoded.reference == Some(address) {
                address_use::note_slot(image, decoder, at, decoded, &mut outline.addresses);
            }
            let (is_page, is_constant) = (decoded.class == Class::TakesPage, image.is_constant(address));
            if is_page || !is_constant {
                outline.variables.push(Mention { address, offset: (at - outline.span.start) as u32, is_page });
            }
            if is_constant && address >= image.segments[0].span.start {
                outline.data_references.push(address);
                if decoded.class == Class::Ordinary && decoded.reference == Some(address) {
                    outline.data_loads.push(address);
                }
            }
        }
    }
}

/// The instructions of a procedure that name one of some words, or its page, each with the word. `words` is sorted.
pub fn of_words(image: &Image, outline: &Outline, words: &[Address]) -> Vec<(Address, Address)> {
    let mut found = Vec::new();
    let (Some(&first), Some(&last)) = (words.first(), words.last()) else { return found };
    for &Mention { address, offset, is_page } in &outline.variables {
        if address > last || address + 4096 <= first {
            continue;
        }
        let (at, next) = (outline.span.start + offset.into(), words.get(words.partition_point(|&it| it < address)));
        if is_page && next.is_some_and(|&next| next - address < 4096) {
            let used = address_use::first_words_in_page(image.decoder(at).as_mut(), at, address);
            found.extend(used.filter(|word| words.binary_search(word).is_ok()).map(|word| (at, word)));
        } else if next == Some(&address) {
            found.push((at, address));
        }
    }
    found
}

/// The addresses in `wanted` that a procedure mentions. It is decoded again, so this is for rare questions.
pub fn mentioned_in(image: &Image, outline: &Outline, wanted: Span) -> Vec<Address> {
    let (decoder, mut uses) = (&mut *image.decoder(outline.entry), AddressUses::default());
    if image.work.spend(outline.instruction_count).is_err() {
        return Vec::new();
    }
    for block in outline.blocks.iter().map(|block| outline.block_span(block)) {
        let mut at = block.start;
        while let Some(decoded) = decoder.decode(at).filter(|_| at < block.end) {
            match decoded.reference {
                Some(page) if decoded.class == Class::TakesPage && wanted.overlaps(Span::sized(page, 4096)) => {
                    address_use::note(image, decoder, at, &decoded, page, &mut uses);
                }
                Some(address) if decoded.class != Class::TakesPage && wanted.contains(address) => {
                    uses.taken.push(address);
                }
                _ => {}
            }
            uses.taken.extend(decoded.constant.filter(|&it| !image.is_position_independent && wanted.contains(it)));
            at += decoded.length.into();
        }
    }
    uses.taken.into_iter().chain(uses.read).filter(|&address| wanted.contains(address)).collect()
}

#[cold]
fn note_metadata(
    image: &Image,
    decoder: &mut dyn Decoder,
    at: Address,
    decoded: &Decoded,
    meant: Span,
    outline: &mut Outline,
) {
    let mut uses = AddressUses::default();
    address_use::note(image, decoder, at, decoded, meant.start, &mut uses);
    let all = [uses.taken, uses.read, uses.constants].concat();
    outline.mentioned_metadata.extend(all.into_iter().filter(|&it| image.has_metadata_in(Span::sized(it, 1))));
}
