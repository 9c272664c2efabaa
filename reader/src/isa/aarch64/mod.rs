//! The AArch64 decoder.
//!
//! Flow and effects come straight from bit masks: they are asked of every word, and must cover extensions that
//! yaxpeax rejects. Operations and text, which are asked of few, come through yaxpeax.

mod abi;
mod accesses;
mod effects;
mod expand;
mod flow;
mod lift;
mod patterns;
#[cfg(test)]
mod tests;
mod word;
pub use abi::INSTRUCTION_SET;

use regraft_ir::{Access, Address, Operation, Register, SharedEffects, Span};
use yaxpeax_arch::{Decoder as _, U8Reader};
use yaxpeax_arm::armv8::a64::{InstDecoder, Instruction, Opcode};

use self::flow::PLAIN;
use self::word::Word;
use super::{Class, Decoded, Decoder};

const PACM: u32 = 0xd503_24ff;

pub struct Aarch64Decoder<'a> {
    start: Address,
    bytes: &'a [u8],
}

impl<'a> Aarch64Decoder<'a> {
    pub fn new(start: Address, bytes: &'a [u8]) -> Self {
        Self { start, bytes }
    }

    #[inline]
    fn word(&self, address: Address) -> Option<Word> {
        let offset = usize::try_from(address - self.start).ok()?;
        let bytes = self.bytes.get(offset..)?.first_chunk()?;
        address.0.is_multiple_of(4).then(|| Word(u32::from_le_bytes(*bytes)))
    }

    /// `pacm` changes only the very next instruction, so the two are taken for one. This gives the second as well.
    #[cold]
    fn prefixed(&self, address: Address) -> Option<(Decoded, Word)> {
        let word = self.word(address + 4)?;
        let class = match word.0 {
            // `paciasp` and `pacibsp`; then `autiasp`, `autibsp`, `retaa` and `retab`.
            0xd503_233f | 0xd503_237f => Class::SignsWithAddress,
            0xd503_23bf | 0xd503_23ff | 0xd65f_0bff | 0xd65f_0fff => Class::AuthenticatesWithAddress,
            _ => return None,
        };
        Some((Decoded { length: 8, class, ..flow::decode(word, address + 4)? }, word))
    }
}

impl Decoder for Aarch64Decoder<'_> {
    #[inline]
    fn decode(&mut self, address: Address) -> Option<Decoded> {
        let word = self.word(address)?;
        if word.0 == PACM
            && let Some((pair, _)) = self.prefixed(address)
        {
            return Some(pair);
        }
        flow::decode(word, address)
    }

    fn plain_run(&mut self, address: Address, _: Span, lengths: &mut [u8]) -> usize {
        let count =
            (0..lengths.len()).take_while(|&index| self.decode(address + 4 * index as u64) == Some(PLAIN)).count();
        lengths[..count].fill(PLAIN.length);
        count
    }

    fn decode_with_effects(&mut self, address: Address) -> Option<(Decoded, SharedEffects)> {
        let word = self.word(address)?;
        if word.0 == PACM
            && let Some((pair, second)) = self.prefixed(address)
        {
            let mut effects = *effects::interned(second).get();
            if pair.class == Class::AuthenticatesWithAddress {
                effects.reads |= Register::general(16);
            }
            return Some((pair, effects.intern()));
        }
        Some((flow::decode(word, address)?, effects::interned(word)))
    }

    fn operation(&mut self, address: Address) -> Operation {
        self.word(address).filter(|word| word.0 != PACM).and_then(lift::operation).unwrap_or(Operation::Native)
    }

    fn expansion(&mut self, address: Address) -> Option<Vec<regraft_ir::Step>> {
        self.word(address).filter(|word| word.0 != PACM).and_then(expand::of)
    }

    fn accesses(&mut self, address: Address) -> Option<Vec<Access>> {
        self.word(address).and_then(accesses::of)
    }

    fn disassemble(&mut self, address: Address) -> String {
        let Some(word) = self.word(address) else { return "(bad)".to_owned() };
        if word.0 == PACM && self.prefixed(address).is_some() {
            return format!("pacm; {}", self.disassemble(address + 4));
        }
        parse(word).map_or_else(|| format!(".inst {:#010x}", word.0), |instruction| instruction.to_string())
    }
}

fn parse(word: Word) -> Option<Instruction> {
    let instruction = InstDecoder::default().decode(&mut U8Reader::new(&word.0.to_le_bytes())).ok()?;
    // Some words that yaxpeax does not know, such as `stgp`, come back as a success.
    (instruction.opcode != Opcode::Invalid).then_some(instruction)
}
