//! A run of instructions that is entered only at its start and left only at its end, or a run of data among them.

use std::ops::Range;

use crate::{Address, FrameId, Target};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BlockKind {
    Code,
    /// Bytes that no known path runs. They stay where they are.
    Data,
}

#[derive(Clone, Debug)]
pub struct Block {
    pub kind: BlockKind,
    /// Where the block stood in the original file, and its size there. An added block has size 0.
    address: Address,
    pub(crate) size: u32,
    /// Where control goes if it runs off the end. The linker adds a jump when that is not the next block in order.
    pub next: Option<Target>,
    /// The unwinder's view at the block's start.
    pub frame: FrameId,
    /// The block prefers an address that is a multiple of this.
    pub alignment: u8,
    /// The block's part of the body's instruction order.
    pub(crate) order: Range<u32>,
}

impl Block {
    /// An empty block that the original file did not have.
    pub fn added(frame: FrameId) -> Self {
        Self { kind: BlockKind::Code, address: Address(0), size: 0, next: None, frame, alignment: 1, order: 0..0 }
    }

    pub fn original(kind: BlockKind, address: Address, size: u32, frame: FrameId) -> Self {
        Self { kind, address, size, ..Self::added(frame) }
    }

    /// Where the block stood in the original file, unless it was added.
    pub fn address(&self) -> Option<Address> {
        (self.size != 0).then_some(self.address)
    }

    /// Its size in the original file.
    pub fn size(&self) -> u32 {
        self.size
    }

    pub fn is_code(&self) -> bool {
        self.kind == BlockKind::Code
    }
}
