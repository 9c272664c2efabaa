//! Keeping a procedure's [ties](Tie). Each has a label, after those of the blocks, at the place that it depends on.

use regraft_ir::{BlockId, Body, Form, Id, InstructionId, Target, Tie};
use rustc_hash::FxHashMap;

use super::Lowerer;
use crate::assembler::Label;
use crate::error::Unencodable;

#[derive(Clone, Copy)]
enum Role {
    /// It computes the label's address.
    TakesAddress(Label),
    /// It is a call that returns to the label.
    Calls(Label),
    /// It signs the return address with the label's.
    Signs(Label),
    ExtendsStack,
}

#[derive(Default)]
pub(super) struct Ties {
    roles: FxHashMap<InstructionId, Role>,
    /// Whether the code reads a return address again after the return.
    pub reads_below_stack: bool,
}

impl Ties {
    pub fn new(body: &Body) -> Self {
        let mut this = Self::default();
        for (&tie, label) in body.ties.iter().zip((body.blocks.len() as u32..).map(Label)) {
            let (user, place, role) = match tie {
                Tie::ReturnAddress { user, call } => (Some(user), call, Role::Calls(label)),
                Tie::Signature { user, signer } => (Some(user), signer, Role::Signs(label)),
                Tie::StackExtension(call) => (None, call, Role::ExtendsStack),
                // The table of USDT notes follows it through the map of instructions.
                Tie::ProbePoint(_) => continue,
            };
            // Several users may share one place.
            if let Role::Calls(label) | Role::Signs(label) = *this.roles.entry(place).or_insert(role) {
                this.roles.extend(user.map(|user| (user, Role::TakesAddress(label))));
            }
            this.reads_below_stack |= matches!(tie, Tie::ReturnAddress { .. });
        }
        this
    }
}

impl Lowerer<'_> {
    /// Does what must come before an instruction, and says whether it has lowered that too.
    #[cold]
    pub(super) fn begin_tied(&mut self, id: InstructionId) -> Result<bool, Unencodable> {
        // A tool that replaces an instruction says what it does.
        let (Some(&role), Form::Lifted { .. }) = (self.ties.roles.get(&id), self.body.form(id)) else {
            return Ok(false);
        };
        let bytes = self.bytes(id);
        match role {
            // In a running process, calls leave their old return addresses.
            Role::TakesAddress(_) if self.recorder.is_some() => return Ok(false),
            Role::TakesAddress(label) => {
                let place = Target::Block(BlockId::new(label.0 as usize));
                self.machine.restate(&mut self.code, bytes, place).ok_or_else(|| Unencodable::Bytes(bytes.to_vec()))?;
            }
            Role::Signs(label) => {
                let (prefix, signer) = bytes.split_at(self.body.architecture.instruction_alignment() as usize);
                self.code.put(prefix);
                self.code.bind(label);
                self.code.put(signer);
            }
            Role::Calls(_) | Role::ExtendsStack => return Ok(false),
        }
        Ok(true)
    }

    /// Does what must come right after an instruction.
    #[cold]
    pub(super) fn end_tied(&mut self, id: InstructionId) {
        match self.ties.roles.get(&id) {
            Some(&Role::Calls(label)) => self.code.bind(label),
            Some(Role::ExtendsStack) => {
                let old = self.old_bytes(self.body.original_bytes(id).unwrap_or_default());
                let call_size = self.machine.branch_size(self.machine.constants().call, 0);
                self.code.put(old.get(usize::from(call_size)..).unwrap_or_default());
            }
            Some(Role::TakesAddress(_) | Role::Signs(_)) | None => {}
        }
    }
}
