//! Code and tables that depend on the exact address of one of a procedure's instructions.

use crate::{Body, InstructionId};

/// A writer keeps each of these true for the moved code. Until it lifts them, a reader knows instructions by address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum AddressDependency<Instruction = InstructionId> {
    /// `user` states the return address of `call`, to compare it with the one that was left below the stack pointer.
    /// Speculative load hardening does that.
    ReturnAddress { user: Instruction, call: Instruction },
    /// `user` states the address that `signer` mixes into the signature of the return address. On AArch64, `signer`
    /// is `pacm` and the instruction after it, whose address counts.
    Signature { user: Instruction, signer: Instruction },
    /// The last byte of this call is a return. The callee, which extends a split stack, goes on after it, and comes
    /// back to it when the procedure is done.
    StackExtension(Instruction),
    /// The file tells tracers to put the breakpoint of a USDT probe on this instruction.
    ProbePoint(Instruction),
}

impl AddressDependency {
    /// The instructions that would misbehave in another procedure.
    pub fn bound(self) -> impl Iterator<Item = InstructionId> {
        let pair = match self {
            Self::ReturnAddress { user, call: other } | Self::Signature { user, signer: other } => {
                [Some(user), Some(other)]
            }
            Self::StackExtension(call) => [Some(call), None],
            Self::ProbePoint(_) => [None, None],
        };
        pair.into_iter().flatten()
    }
}

impl Body {
    /// Whether a dependency would break if this instruction went to another procedure.
    pub fn has_address_dependency(&self, id: InstructionId) -> bool {
        let mut all = self.address_dependencies.iter();
        all.any(|&it| it == AddressDependency::ProbePoint(id) || it.bound().any(|bound| bound == id))
    }
}
