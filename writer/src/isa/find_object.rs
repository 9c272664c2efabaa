//! Recognising a static program's call of `_dl_find_object` without symbols.
//!
//! The unwinder passes it a structure on the stack, reads the address of `.eh_frame_hdr` from that, and compares the
//! header's version with 1. Each instruction set matches those instructions near a call.

use regraft_ir::Architecture;

/// Where `struct dl_find_object` has the address of `.eh_frame_hdr`.
pub const INDEX_FIELD: u32 = 32;
/// How far from the call the instructions that belong to it are looked for, in bytes.
pub const NEAR: usize = 32;

pub struct Call {
    /// From the call to its callee.
    pub distance: i64,
    /// Whether the instructions around it are those of the unwinder.
    pub is_typical: bool,
}

/// The direct calls in some code that may be those of `_dl_find_object`, each with its offset.
pub fn calls(architecture: Architecture, code: &[u8]) -> impl Iterator<Item = (usize, Call)> {
    let recognise = super::machine(architecture).constants().recognise_find_object;
    let offsets = (NEAR..code.len().saturating_sub(2 * NEAR)).step_by(architecture.instruction_alignment() as usize);
    offsets.filter_map(move |at| Some((at, recognise(&code[at - NEAR..at], &code[at..at + 2 * NEAR])?)))
}
