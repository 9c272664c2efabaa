//! Bytes that know their address.

use regraft_ir::{Address, Span};

#[derive(Default)]
pub struct Placed {
    pub address: Address,
    pub bytes: Vec<u8>,
}

impl Placed {
    pub fn at(address: Address) -> Self {
        Self { address, bytes: Vec::new() }
    }

    pub fn end(&self) -> Address {
        self.address + self.bytes.len() as u64
    }

    pub fn span(&self) -> Span {
        Span::new(self.address, self.end())
    }

    pub fn set_word(&mut self, address: Address, value: u64) {
        self.bytes[(address - self.address) as usize..][..8].copy_from_slice(&value.to_le_bytes());
    }

    /// Pads with zeros up to a multiple of `alignment`, and returns that address.
    pub fn align(&mut self, alignment: u64) -> Address {
        self.bytes.resize((self.end().align_up(alignment) - self.address) as usize, 0);
        self.end()
    }
}
